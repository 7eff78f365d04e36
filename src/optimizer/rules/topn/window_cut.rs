//! When rows may be cut below a window. Every window rule ends here.

use crate::optimizer::analysis::order_use::OrderDemand;
use crate::optimizer::decision::{Bound, FunctionOutline, Hazards, RankFunction, TopNClause};
use crate::optimizer::plan::facts::Facts;
use crate::optimizer::plan::{Column, Logical, PartitionTopN, Plan, Reach, Scalar, Use, Window, WindowFunction};
use crate::optimizer::report::Decline;
use crate::optimizer::rules::{Match, Outcome};

/// A bound on one ranking function of one window.
pub struct BoundedRank<'a> {
    pub window: &'a Window,
    pub function: RankFunction,
    pub bound: Bound<Scalar>,
}

pub fn is_already_cut(plan: &Plan) -> bool {
    matches!(plan.input().and_then(Plan::logical), Some(Logical::PartitionTopN(_)))
}

/// Each ranking function of the windows, with its window and its column.
pub fn ranks_of(windows: &[Window]) -> impl Iterator<Item = (&Window, RankFunction, Column)> {
    windows.iter().flat_map(|window| window.ranks().map(move |(rank, call)| (window, rank, call.definition.column)))
}

/// Puts a PartitionTopN below the Window operator `plan`, for the first cut that is legal. `usage` tells how a
/// function's column is used further up, and `raises_above` whether a row past the bound could raise an error there.
pub fn cut_below<'a>(
    plan: &Plan,
    cuts: impl IntoIterator<Item = BoundedRank<'a>>,
    usage: impl Fn(Column) -> Option<Use>,
    raises_above: bool,
    order: OrderDemand,
) -> Outcome {
    let (Some(operator @ Logical::Window(windows)), Some(input)) = (plan.logical(), plan.input()) else {
        return Err(Decline::NotApplicable);
    };
    let mut reason = Decline::NotApplicable;
    for cut in cuts.into_iter().filter(|_| !is_already_cut(plan)) {
        if operator.facts().any(Facts::VOLATILE) {
            return Err(Decline::Volatile);
        }
        match effect_on_functions(&cut, windows, &usage) {
            Ok(Effect { counting_windows, spoiled_functions }) => {
                let needs_exact_cut = raises_above || operator.facts().any(Facts::CAN_RAISE);
                return Ok(plan.with_input(input.under(Logical::PartitionTopN(PartitionTopN {
                    clause: TopNClause::Window(cut.window.number),
                    function: cut.function,
                    partition: cut.window.partition.clone(),
                    order: cut.window.order.clone(),
                    bound: cut.bound,
                    lower_bound: None,
                    order_use: order.of_partitions(&cut.window.partition),
                    counting_windows,
                    hazards: Hazards { needs_exact_cut, spoiled_functions, is_input_cut: false },
                }))));
            }
            Err(declined) => reason = declined,
        }
    }
    Err(reason)
}

/// What a cut does to the functions that would not get their true values from the kept rows alone.
#[derive(Default)]
struct Effect {
    counting_windows: Vec<u32>,
    spoiled_functions: Vec<FunctionOutline>,
}

/// Declines if the cut would change a value that the result uses.
fn effect_on_functions(
    cut: &BoundedRank,
    windows: &[Window],
    usage: &impl Fn(Column) -> Option<Use>,
) -> Result<Effect, Decline> {
    match (cut.window.partition.is_empty(), cut.window.order.is_empty()) {
        (_, true) if cut.function != RankFunction::RowNumber => return Err(Decline::AllRowsTie),
        (true, true) => return Err(Decline::NothingToSort),
        _ => {}
    }
    let mut effect = Effect::default();
    for window in windows {
        let usage_of = |function: &WindowFunction| {
            let can_raise = function.definition.value.facts().any(Facts::CAN_RAISE);
            usage(function.definition.column).or(can_raise.then_some(Use::Incidental))
        };
        let mut functions = window.functions.iter().filter_map(|it| Some((it, usage_of(it)?))).peekable();
        let only_counts = window.functions.iter().all(|function| function.reach == Reach::PartitionCount);
        if functions.peek().is_some() && only_counts && cut.window.partitions_within(window) {
            effect.counting_windows.push(window.number);
            continue;
        }
        for (function, usage) in functions {
            match keeps_its_value(cut, window, function) {
                Err(_) if usage == Use::Incidental => {
                    let (name, order_keys) = (function.name.clone(), window.order.len());
                    effect.spoiled_functions.push(FunctionOutline { name, order_keys });
                }
                verdict => verdict?,
            }
        }
    }
    Ok(effect)
}

/// Checks that a function of `window` gives its true value on the rows within the bound.
fn keeps_its_value(cut: &BoundedRank, window: &Window, function: &WindowFunction) -> Result<(), Decline> {
    // The kept rows come first in this window's order too, if that is a prefix of the cut's order, or if it extends the
    // order of a cut that keeps all ties.
    let is_coarser = cut.window.order.starts_with(&window.order);
    let is_finer = cut.function != RankFunction::RowNumber && window.order.starts_with(&cut.window.order);
    match function.reach {
        Reach::Later | Reach::PartitionCount | Reach::Extreme { .. } => {
            Err(Decline::NeedsLaterRows(function.name.clone()))
        }
        _ if !window.partitions_within(cut.window) || !(is_coarser || is_finer) => {
            Err(Decline::OtherWindow(function.name.clone()))
        }
        Reach::Peers if !is_finer => Err(Decline::NeedsLaterRows(function.name.clone())),
        Reach::Rank(_) | Reach::First | Reach::Earlier | Reach::Peers => Ok(()),
    }
}

/// Whether an operator between the matched LIMIT and the matched Window can raise an error.
pub fn can_raise_above_window(matched: &Match) -> bool {
    let mut between = matched.above_last().iter().skip(1).filter_map(Plan::logical);
    between.any(|operator| operator.facts().any(Facts::CAN_RAISE))
}

/// Whether the operator passes on each row of its input once and in order, with no side effect.
pub fn only_projects(operator: &Logical) -> bool {
    match operator {
        Logical::Project(_) => !operator.facts().any(Facts::VOLATILE | Facts::RETURNS_SET),
        Logical::Subquery(_) | Logical::Output(_) | Logical::Apply(_) | Logical::CteAnchor(_) => true,
        _ => false,
    }
}
