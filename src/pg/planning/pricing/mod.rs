//! Prices a finished plan, by outlining it for [`crate::optimizer::pricing`].

mod aggregates;
mod expressions;
mod filter_calls;
mod foreign;
mod kinds;
mod scans;
mod skew;

use std::collections::{HashMap, HashSet};
use std::ffi::c_int;

use pgrx::pg_sys::{self, Const, NodeTag, Oid, Plan, PlannedStmt, SubLinkType, SubPlan};

use super::cursor;
use crate::optimizer::pricing::Price;
use crate::optimizer::pricing::outline::{Estimate, Kind, Outline, Rows, Step, Subplan, SubplanRole};
use crate::pg::catalog::table_columns;
use crate::pg::ffi::compat::plans::disabled_cost;
use crate::pg::ffi::errors::{check_interrupts, depth_limit};
use crate::pg::ffi::node::Node;
use crate::pg::ffi::plan_tree::{all_nodes, children, scanned_table, subplan, subplans};
use crate::pg::ffi::{guc, lsyscache};
use crate::pg::report::setback::Setback;
use crate::pg::scan::partition_topn::{is_partition_topn, is_remote_cut};
use crate::pg::scan::shared_cte::{GUESSED_ROWS, is_guessed_at_one_row};

/// The limit on the recursion over a plan, at the default `max_stack_depth`.
const DEEPEST_PRICED_PLAN: usize = 400;
/// The bytes that a tuplestore adds to each row: its header and its length.
const ROW_OVERHEAD_BYTES: f64 = 24.0;
/// The cost of storing a CTE in memory, as a share of that of writing it to disk. It is a judgement: at zero, sharing a
/// subquery would look free, and at one, no cheaper than spilling.
const IN_MEMORY_SHARE: f64 = 0.25;
/// The share of `seq_page_cost` that a second scan of a table saves by finding the pages cached. It is a judgement: at
/// zero, a plan that reads a table twice is charged for I/O that it does not do, and at one, for no page access at all.
const CACHED_PAGE_SAVING: f64 = 0.5;
/// The cost of JIT compilation for each plan node, without and with optimization. These stand for the order of one and
/// of ten milliseconds.
const COMPILING_NODE: f64 = 200.0;
const OPTIMIZING_NODE: f64 = 2500.0;

/// `options` are the cursor options that the statement was planned with.
pub fn price(statement: Node<PlannedStmt>, options: c_int) -> Result<Price, Setback> {
    let mut outliner = Outliner {
        statement,
        ctes: HashMap::new(),
        called: HashSet::new(),
        scanned: HashSet::new(),
        sources: HashMap::new(),
        steps: 0.0,
    };
    let root = statement.top().ok_or(Setback::Unsupported("a plan without a node"))?;
    let top = outliner.step(root, Place::TOP)?;
    let mut other_subplans = Vec::new();
    for (id, plan) in subplans(statement) {
        if outliner.called.insert(id) {
            other_subplans.push(outliner.step(plan, Place::TOP)?);
        }
    }
    let has_flag = |flag: u32| statement.jitFlags & flag as c_int != 0;
    let for_each_step = match (has_flag(pg_sys::PGJIT_PERFORM), has_flag(pg_sys::PGJIT_OPT3)) {
        (false, _) => 0.0,
        (true, false) => COMPILING_NODE,
        (true, true) => OPTIMIZING_NODE,
    };
    let outline = Outline { top, other_subplans, compilation: outliner.steps * for_each_step };
    let price = Price::of(&outline, cursor::expected_share(options));
    let cuts = all_nodes(statement).filter(|&plan| is_partition_topn(plan) || is_remote_cut(plan)).count();
    let is_incomplete = all_nodes(statement)
        .any(|plan| plan.is::<pg_sys::CustomScan>() && plan.total_cost == 0.0 && children(plan).is_empty());
    Ok(Price { expected: price.expected + disabled_cost(root), cuts, is_incomplete, ..price })
}

/// Whether no node costs as much as `limit`, even if it runs to its end. It is far quicker than [`price`].
pub fn is_cheaper_throughout(statement: Node<PlannedStmt>, limit: f64) -> bool {
    let cost =
        |plan: Node<Plan>| plan.total_cost * loops_in_doubt(statement, plan) + foreign::surcharge(statement, plan);
    all_nodes(statement).all(|plan| cost(plan) < limit)
}

/// By what factor a loop may run more often than estimated, if it starts over for each row of a CTE that is guessed at
/// one.
fn loops_in_doubt(statement: Node<PlannedStmt>, plan: Node<Plan>) -> f64 {
    let plain_loop = plan.cast::<pg_sys::NestLoop>().filter(|join| join.nestParams.is_null());
    let mut outer_sides = std::iter::successors(plain_loop.and(plan.input()), |side| side.input());
    let reader = outer_sides.find_map(|side| side.cast::<pg_sys::CteScan>());
    let producer = reader.and_then(|reader| subplan(statement, reader.ctePlanId as usize));
    if producer.is_some_and(is_guessed_at_one_row) { GUESSED_ROWS } else { 1.0 }
}

#[derive(Clone, Copy)]
struct Place {
    depth: usize,
    /// Below a Gather, estimates are for one of so many processes.
    processes: f64,
}

impl Place {
    const TOP: Self = Self { depth: 0, processes: 1.0 };
}

struct Outliner {
    statement: Node<PlannedStmt>,
    /// The rows of each CTE that has been outlined, by `plan_id`.
    ctes: HashMap<usize, Rows>,
    /// The subplans that have been outlined, and the tables that a Seq Scan has read.
    called: HashSet<usize>,
    scanned: HashSet<Oid>,
    sources: skew::ParameterSources,
    /// The number of nodes so far, for the cost of JIT.
    steps: f64,
}

impl Outliner {
    /// Outlines a node and everything below it. Its InitPlans come first, so that a CTE's rows are known to its
    /// readers.
    fn step(&mut self, plan: Node<Plan>, place: Place) -> Result<Step, Setback> {
        check_interrupts();
        if place.depth > depth_limit(DEEPEST_PRICED_PLAN) {
            return Err(Setback::TooLarge);
        }
        self.steps += 1.0;
        let below =
            Place { depth: place.depth + 1, processes: kinds::processes_below(plan).unwrap_or(place.processes) };
        self.sources.extend(skew::sources_of(self.statement, plan));
        let mut subplans = Vec::new();
        let conditional = expressions::conditional_init_plans(plan);
        for call in plan.init_plans() {
            let role = if conditional.contains(&call) { SubplanRole::Conditional } else { SubplanRole::Init };
            subplans.extend(self.subplan(call, Some(role), place)?);
        }
        let scan = scans::kind(self.statement, plan, &self.ctes, place.processes);
        let (mut inputs, cached) = (Vec::new(), skew::take_cached(plan, &mut self.sources));
        for child in children(plan).into_iter().filter(|_| scan.is_none()) {
            inputs.push(self.step(child, below)?);
        }
        let cache = kinds::our_cache(plan, &cached);
        self.sources.extend(cached);
        let kind = scan.or(cache).unwrap_or_else(|| kinds::above_inputs(self.statement, plan, &inputs));
        let estimate = Estimate { startup: plan.startup_cost, total: plan.total_cost, rows: plan.plan_rows };
        let mut step = Step::new(kind, estimate, inputs);
        let found = expressions::examine(self.statement, plan, &step, place.processes);
        for call in found.subplans {
            self.sources.extend(skew::arguments_of(self.statement, plan, call));
            let in_filter = filter_calls::of(self.statement, plan, kind, call)
                .or_else(|| aggregates::calls_in_argument(plan, call));
            subplans.extend(self.subplan(call, None, place)?.map(|subplan| Subplan { in_filter, ..subplan }));
        }
        step.surcharge = found.surcharge
            + self.scan_surcharge(plan, kind)
            + aggregates::surcharge(self.statement, plan)
            + foreign::surcharge(self.statement, plan);
        step.skew = skew::cost(self.statement, plan, &self.sources).unwrap_or(0.0);
        step.subplans = subplans;
        Ok(step)
    }

    /// Outlines a subplan. `None` if that has been done already.
    fn subplan(
        &mut self,
        call: Node<SubPlan>,
        as_init_plan: Option<SubplanRole>,
        place: Place,
    ) -> Result<Option<Subplan>, Setback> {
        let id = call.plan_id as usize;
        let Some(plan) = subplan(self.statement, id).filter(|_| self.called.insert(id)) else { return Ok(None) };
        let mut step = self.step(plan, Place { depth: place.depth + 1, ..Place::TOP })?;
        let is_cte = call.subLinkType == SubLinkType::CTE_SUBLINK;
        if is_cte {
            let rows = if kinds::is_collapsed_join(plan) { step.rows_if_keys_match() } else { step.rows };
            self.ctes.insert(id, if is_guessed_at_one_row(plan) { rows.raised_to(GUESSED_ROWS) } else { rows });
            let (pages, spills) = stored_pages(plan);
            step.surcharge += pages * if spills { 1.0 } else { IN_MEMORY_SHARE };
        }
        let role = match as_init_plan {
            Some(_) if is_cte && plan.type_ != NodeTag::T_ModifyTable => SubplanRole::Cte(id),
            Some(role) => role,
            None if call.useHashTable || call.parParam.is_null() => SubplanRole::Hashed,
            None => SubplanRole::PerRow,
        };
        let stops_at_first = call.subLinkType == SubLinkType::EXISTS_SUBLINK;
        Ok(Some(Subplan { role, stops_at_first, in_filter: None, plan: step }))
    }

    /// Corrects a scan's cost. The planner charges nothing for reading a CTE from disk, and charges each scan of a
    /// table as if it were the first.
    fn scan_surcharge(&mut self, plan: Node<Plan>, kind: Kind) -> f64 {
        if let (Kind::CteScan { cte, .. }, true) = (kind, plan.is::<pg_sys::CteScan>()) {
            return subplan(self.statement, cte)
                .map(stored_pages)
                .map_or(0.0, |(pages, spills)| pages * f64::from(spills));
        }
        let table = scanned_table(self.statement, plan).filter(|_| plan.is::<pg_sys::SeqScan>());
        let Some(table) = table.filter(|&table| !self.scanned.insert(table)) else { return 0.0 };
        let pages = table_columns::size_of_table(table).pages;
        let (cache_pages, page_cost) = (guc::effective_cache_size(), guc::seq_page_cost());
        if pages <= cache_pages.into() { -pages * page_cost * CACHED_PAGE_SAVING } else { 0.0 }
    }
}

/// The cost of the pages that a CTE's rows fill, and whether they exceed `work_mem`. Columns pruned to NULL take no
/// space.
fn stored_pages(producer: Node<Plan>) -> (f64, bool) {
    let constants = producer.outputs().into_iter().filter_map(|entry| entry.value()?.cast::<Const>());
    let pruned = constants.filter(|constant| constant.constisnull);
    let unused: i32 = pruned.map(|null| lsyscache::get_typavgwidth(null.consttype, null.consttypmod)).sum();
    let bytes = producer.plan_rows * (f64::from((producer.plan_width - unused).max(0)) + ROW_OVERHEAD_BYTES);
    (bytes / f64::from(pg_sys::BLCKSZ) * guc::seq_page_cost(), bytes > f64::from(guc::work_mem()) * 1024.0)
}
