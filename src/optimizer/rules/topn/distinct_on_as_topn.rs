//! `distinct_on_as_topn`
//!
//! ```sql
//! SELECT DISTINCT ON (g) * FROM t ORDER BY g, v
//! ```
//!
//! becomes Distinct(PartitionTopN(t)) with a bound of one row. The cut sits on the very rows that PostgreSQL would
//! sort, after all that it evaluates for them, so it is always legal.

use super::window_cut::is_already_cut;
use crate::optimizer::decision::{Bound, Hazards, RankFunction, TopNClause};
use crate::optimizer::plan::{Distinct, Logical, PartitionTopN};
use crate::optimizer::report::Decline;
use crate::optimizer::rules::{Action, Context, Family, Feature, Match, Outcome, Rule, Trigger, operator};

pub const RULE: Rule = Rule {
    name: "distinct_on_as_topn",
    family: Family::TopN,
    trigger: Trigger::any_of(&[&[Feature::Rank]]),
    pattern: operator!(Distinct),
    action: Action::PushDown(apply),
};

fn apply(matched: &Match, context: &Context) -> Outcome {
    let (Distinct { keys, first_by }, [input]) = (matched.operator()?, matched.leaves()?);
    let order = first_by.clone().filter(|_| !is_already_cut(matched.plan())).ok_or(Decline::NotApplicable)?;
    Ok(matched.plan().with_input(input.under(Logical::PartitionTopN(PartitionTopN {
        clause: TopNClause::DistinctOn,
        function: RankFunction::RowNumber,
        partition: keys.clone(),
        order,
        bound: Bound::One,
        lower_bound: None,
        order_use: context.place()?.demand.order.of_partitions(keys),
        counting_windows: Vec::new(),
        hazards: Hazards::default(),
    }))))
}
