//! `distinct_on_as_topn`
//!
//! ```sql
//! SELECT DISTINCT ON (g) * FROM t ORDER BY g, v
//! ```
//!
//! becomes Distinct(PartitionTopN(t)) with a bound of one row. The cut sits on the very rows that PostgreSQL would sort,
//! after all that it evaluates for them, so it is always legal.

use super::window_cut::is_already_cut;
use crate::optimizer::decision::{Bound, Hazards, RankFunction, TopNClause};
use crate::optimizer::plan::{Distinct, Logical, PartitionTopN, Plan};
use crate::optimizer::report::Decline;
use crate::optimizer::rules::pattern::operator;
use crate::optimizer::rules::{Context, Family, Outcome, Phase, Rule};

pub const RULE: Rule = Rule {
    name: "distinct_on_as_topn",
    phase: Phase::PushDown,
    family: Family::TopN,
    pattern: operator!(Distinct),
    apply,
};

fn apply(plan: &Plan, _: &Context) -> Outcome {
    match (plan.logical(), plan.input()) {
        (Some(Logical::Distinct(Distinct { keys, first_by: Some(order) })), Some(input)) if !is_already_cut(plan) => {
            Ok(plan.with_input(input.under(Logical::PartitionTopN(PartitionTopN {
                clause: TopNClause::DistinctOn,
                function: RankFunction::RowNumber,
                partition: keys.clone(),
                order: order.clone(),
                bound: Bound::One,
                counting_windows: Vec::new(),
                hazards: Hazards::default(),
            }))))
        }
        _ => Err(Decline::NotApplicable),
    }
}
