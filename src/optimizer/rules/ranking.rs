//! When rows may be cut below a window. Every window rule ends here.

use super::Outcome;
use crate::optimizer::decision::{Bound, RankFunction, TopNClause};
use crate::optimizer::facts::Facts;
use crate::optimizer::plan::{BlockId, Column, Logical, PartitionTopN, Plan, Reach, Scalar, Window};
use crate::optimizer::report::{Decline, Subject};

/// A bound on one ranking function of one window.
pub struct Cut<'a> {
    pub window: &'a Window,
    pub function: RankFunction,
    pub bound: Bound<Scalar>,
}

pub fn subject(clause: TopNClause, block: BlockId) -> Subject {
    if clause == TopNClause::DistinctOn { Subject::DistinctOn(block) } else { Subject::Window(block) }
}

pub fn is_already_cut(plan: &Plan) -> bool {
    matches!(plan.input().and_then(|input| input.resolved().logical()), Some(Logical::PartitionTopN(_)))
}

/// Each ranking function of a Window operator, with its window and its column.
pub fn ranks_of(plan: &Plan) -> Vec<(&Window, RankFunction, Column)> {
    let Some(Logical::Window(windows)) = plan.logical() else { return Vec::new() };
    let ranks =
        windows.iter().flat_map(|window| window.ranks().map(move |(rank, f)| (window, rank, f.definition.column)));
    ranks.collect()
}

/// Puts a PartitionTopN below the Window operator `plan`, for the first cut that is legal.
/// Functions whose column is not `needed` may get any value.
pub fn cut_below<'a>(plan: &Plan, cuts: impl IntoIterator<Item = Cut<'a>>, needed: impl Fn(Column) -> bool) -> Outcome {
    let (Some(operator @ Logical::Window(windows)), Some(input)) = (plan.logical(), plan.input()) else {
        return Err(Decline::NotApplicable);
    };
    let mut reason = Decline::NotApplicable;
    for cut in cuts.into_iter().filter(|_| !is_already_cut(plan)) {
        if operator.facts().any(Facts::VOLATILE) {
            return Err(Decline::Volatile);
        }
        match counting_windows(&cut, windows, &needed) {
            Ok(counting_windows) => {
                return Ok(plan.with_input(input.under(Logical::PartitionTopN(PartitionTopN {
                    clause: TopNClause::Window(cut.window.number),
                    function: cut.function,
                    partition: cut.window.partition.clone(),
                    order: cut.window.order.clone(),
                    bound: cut.bound,
                    counting_windows,
                }))));
            }
            Err(declined) => reason = declined,
        }
    }
    Err(reason)
}

/// Checks that every function gives its true value on the kept rows, and lists the windows that need weights for it.
fn counting_windows(cut: &Cut, windows: &[Window], needed: &impl Fn(Column) -> bool) -> Result<Vec<u32>, Decline> {
    let keeps_peers = cut.function != RankFunction::RowNumber;
    match (cut.window.partition.is_empty(), cut.window.order.is_empty()) {
        (_, true) if keeps_peers => return Err(Decline::AllRowsTie),
        (true, true) => return Err(Decline::NothingToSort),
        _ => {}
    }
    let mut counting = Vec::new();
    for window in windows {
        let mut functions = window.functions.iter().filter(|function| needed(function.definition.column)).peekable();
        let only_counts = window.functions.iter().all(|function| function.reach == Reach::PartitionCount);
        if functions.peek().is_some() && only_counts && cut.window.partitions_within(window) {
            counting.push(window.number);
            continue;
        }
        // In either case the kept rows come first in this window's order too, or may be taken to.
        let is_coarser = cut.window.order.starts_with(&window.order);
        let is_finer = keeps_peers && window.order.starts_with(&cut.window.order);
        for function in functions {
            match function.reach {
                Reach::Later | Reach::PartitionCount => return Err(Decline::NeedsLaterRows(function.name.clone())),
                _ if !window.partitions_within(cut.window) || !(is_coarser || is_finer) => {
                    return Err(Decline::OtherWindow(function.name.clone()));
                }
                Reach::Peers if !is_finer => return Err(Decline::NeedsLaterRows(function.name.clone())),
                Reach::Rank(_) | Reach::Earlier | Reach::Peers => {}
            }
        }
    }
    Ok(counting)
}

/// Whether the operator passes on each row of its input once and in order, with no side effect.
pub fn only_projects(operator: &Logical) -> bool {
    match operator {
        Logical::Project(_) => !operator.facts().any(Facts::VOLATILE | Facts::RETURNS_SET),
        Logical::Subquery(_) | Logical::Output(_) | Logical::Apply(_) | Logical::CteAnchor(_) => true,
        _ => false,
    }
}

/// Rebuilds `plan` with `change` applied to the first Window operator among its inputs.
pub fn at_window(plan: &Plan, change: impl FnOnce(&Plan) -> Outcome) -> Outcome {
    match plan.logical() {
        Some(Logical::Window(_)) => change(plan),
        _ => Ok(plan.with_input(at_window(plan.input().ok_or(Decline::NotApplicable)?, change)?)),
    }
}
