//! Prices each index that a rule or a cut lacks, by planning the statement again as if it existed.

use pgrx::pg_sys::{Oid, Plan, PlannedStmt};
use serde::Serialize;

use super::forecast::Forecast;
use super::times;
use crate::optimizer::Settings;
use crate::optimizer::pricing::UNNOTICED_COST;
use crate::pg::catalog::hypothetical::{HypotheticalIndex, assuming};
use crate::pg::ffi::node::Node;
use crate::pg::ffi::plan_tree::{all_nodes, scanned_index};
use crate::pg::functions::statement::Statement;
use crate::pg::scan::partition_topn::is_index_topn;

/// An index slows every write down, and a smaller gain is within the error of a price.
const LEAST_GAIN: f64 = 2.0;
/// Trying a candidate index takes as long as planning the statement.
const MOST_CANDIDATES: usize = 8;

/// Indexes that pay together.
#[derive(Serialize)]
pub struct Advice {
    pub statements: Vec<String>,
    expected_gain: f64,
    bytes: u64,
}

impl Advice {
    /// Each line is a statement that can be run as it is.
    pub fn lines(&self) -> Vec<String> {
        let together = if self.statements.len() > 1 { "together, " } else { "" };
        let megabytes = (self.bytes as f64 / f64::from(1 << 20)).ceil();
        let note = format!("-- {together}{} as fast, and about {megabytes} MB", times(self.expected_gain));
        self.statements.iter().map(|statement| format!("{statement}  {note}")).collect()
    }
}

/// The best comes first. `cost` is that of the plan that runs now.
pub fn priced(
    candidates: &[Vec<HypotheticalIndex>],
    statement: &Statement,
    settings: &Settings,
    cost: f64,
) -> Vec<Advice> {
    let price = |indexes: &Vec<HypotheticalIndex>| {
        let (outcome, assumed) = assuming(indexes, || {
            let stock = statement.stock_plan().ok()?;
            let forecast = Forecast::new(statement, &stock, settings).ok()?;
            Some((forecast.cost(), forecast.inspect(indexes_that_narrow)))
        });
        let (new_cost, used) = outcome.filter(|&(new, _)| new * LEAST_GAIN <= cost && new + UNNOTICED_COST <= cost)?;
        let used = Vec::from_iter(assumed.iter().filter(|it| used.contains(&it.oid)));
        let statements = used.iter().map(|it| it.index.statement()).collect::<Option<Vec<_>>>()?;
        let bytes = used.iter().map(|it| it.bytes()).sum::<f64>() as u64;
        (!used.is_empty()).then_some(Advice { statements, expected_gain: cost / new_cost, bytes })
    };
    let mut all = Vec::from_iter(candidates.iter().take(MOST_CANDIDATES).filter_map(price));
    all.sort_by(|a, b| b.expected_gain.total_cmp(&a.expected_gain));
    all.dedup_by(|a, b| a.statements == b.statements);
    all
}

/// The indexes that spare the plan rows. One that is read from end to end only saves a sort, and often loses that
/// again.
fn indexes_that_narrow(statement: Node<PlannedStmt>) -> Vec<Oid> {
    // A Bitmap Heap Scan has the conditions, and its input the index.
    let narrows = |plan: &Node<Plan>| is_index_topn(*plan) || !plan.index_conditions().is_empty();
    all_nodes(statement).filter(narrows).filter_map(|plan| scanned_index(plan.input().unwrap_or(plan))).collect()
}
