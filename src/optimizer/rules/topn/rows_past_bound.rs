//! `rows_past_bound`
//!
//! ```sql
//! SELECT id FROM (SELECT id, row_number() OVER (PARTITION BY g ORDER BY v) AS rn FROM t) x WHERE rn > 1
//! ```
//!
//! becomes Filter(Window(PartitionTopN(t))), with a lower bound and no upper one. Every row of the input still counts
//! toward the ranks, so only the exact strategy can run it: that computes them itself, and drops rows afterward.

use super::window_cut::{is_already_cut, ranks_of};
use crate::optimizer::analysis::rank_bound;
use crate::optimizer::decision::{Bound, Hazards, TopNClause};
use crate::optimizer::plan::{Filter, Logical, PartitionTopN, Reach, Window};
use crate::optimizer::report::Decline;
use crate::optimizer::rules::implement::check_exact;
use crate::optimizer::rules::{Action, Context, Family, Feature, Match, Outcome, Rule, Trigger, operator};

pub const RULE: Rule = Rule {
    name: "rows_past_bound",
    family: Family::TopN,
    trigger: Trigger::any_of(&[&[Feature::Rank]]),
    pattern: operator!(Filter, [operator!(Window)]),
    action: Action::PushDown(apply),
};

fn apply(matched: &Match, context: &Context) -> Outcome {
    let (Filter { conditions, .. }, windows) = (matched.operator()?, matched.operator::<[Window]>()?);
    let (plan, demand) = (matched.last(), context.place()?.demand);
    let mut bounded = ranks_of(windows).filter_map(|(window, function, column)| {
        Some((window, function, rank_bound::lower_of_conditions(conditions, column)?))
    });
    let (window, function, lower_bound) =
        bounded.next().filter(|_| context.has_our_nodes && !is_already_cut(plan)).ok_or(Decline::NotApplicable)?;
    for other in windows {
        let is_alike = other.partition == window.partition && other.order == window.order;
        let mut used = other.functions.iter().filter(|function| demand.needs(function.definition.column));
        if let Some(function) = used.find(|function| !is_alike || !matches!(function.reach, Reach::Rank(_))) {
            return Err(Decline::NotOnlyRanks(function.name.clone()));
        }
    }
    let cut = PartitionTopN {
        clause: TopNClause::Window(window.number),
        function,
        partition: window.partition.clone(),
        order: window.order.clone(),
        bound: Bound::NONE,
        lower_bound: Some(lower_bound),
        order_use: demand.order.of_partitions(&window.partition),
        counting_windows: Vec::new(),
        hazards: Hazards::default(),
    };
    check_exact(&cut, matched.plan(), context)?;
    let input = plan.input().ok_or(Decline::NotApplicable)?;
    Ok(matched.with_last(&plan.with_input(input.under(Logical::PartitionTopN(cut)))))
}
