//! Lifts windows, and works out how far each function looks.

use std::rc::Rc;

use pgrx::pg_sys::{self, JoinType, Query, RTEKind, RangeTblEntry, Var, WindowClause, WindowFunc};

use super::aggregate::extreme_direction;
use super::block::Targets;
use super::{Label, Lifter};

use crate::optimizer::plan::facts::Facts;
use crate::optimizer::plan::{Call, Definition, Reach, Scalar, Window, WindowFunction};
use crate::pg::catalog::expr_facts::{Function, integer_constant};
use crate::pg::catalog::rank_functions::rank_function;
use crate::pg::catalog::relation::is_never_null;
use crate::pg::ffi::node::Node;
use crate::pg::report::setback::Setback;

impl Lifter<'_> {
    pub(super) fn window_function(&mut self, node: Node<WindowFunc>) -> Option<Scalar> {
        let clause = self.scope()?.query.windows().into_iter().find(|clause| clause.winref == node.winref)?;
        let (function, frame) = (Function::new(node.winfnoid), Frame::of(clause));
        let lifted = self.templates.as_window_function(self.call(node.erase())?, function.name(), node.winstar);
        // A frame that counts rows takes whichever of the tied ones come first.
        let counts_rows = node.winagg && frame.has(pg_sys::FRAMEOPTION_ROWS) && !frame.is_whole_partition();
        // Adding a RANGE frame's offset to a key can overflow.
        let has_range_offset = [clause.startInRangeFunc, clause.endInRangeFunc] != [pg_sys::InvalidOid; 2];
        let value = Scalar::Call(Rc::new(Call {
            facts: lifted.facts | Facts::UNREPEATABLE.when(counts_rows) | Facts::CAN_RAISE.when(has_range_offset),
            ..lifted
        }));
        if let Some((_, known)) =
            self.scope()?.window_functions.iter().find(|(_, known)| known.definition.value == value)
        {
            return Some(Scalar::Column(known.definition.column));
        }
        let column = self.new_column(Label::Value(value.clone()))?;
        let lifted = WindowFunction {
            name: function.name().to_owned(),
            definition: Definition { column, value },
            reach: reach(node, &function, &frame, self.scope()?.query),
        };
        self.scope()?.window_functions.push((node.winref, lifted));
        Some(Scalar::Column(column))
    }

    /// The windows that some function uses.
    pub(super) fn windows(&mut self, targets: &Targets) -> Option<Vec<Window>> {
        let (mut windows, mut frames) = (Vec::new(), Vec::new());
        for clause in self.scope()?.query.windows() {
            let offsets = self.scalars(clause.start_offset().into_iter().chain(clause.end_offset()))?;
            let own = self.scope()?.window_functions.iter().filter(|(number, _)| *number == clause.winref);
            let functions: Vec<_> = own.map(|(_, function)| function.clone()).collect();
            let window = Window {
                number: clause.winref,
                partition: self.keys(clause.partition_keys(), targets, |target| target.value.clone())?,
                order: self.keys(clause.order_keys(), targets, |target| target.value.clone())?,
                frame: self.templates.frame_of(clause),
                offsets,
                functions,
            };
            if !window.functions.is_empty() {
                frames.push(clause.frameOptions as u32);
                windows.push(window);
            } else if reads_what_a_rule_may_remove(&window) {
                return self.step_aside(Setback::Unsupported("an unused window that reads a row, or an outer query"));
            }
        }
        if cfg!(feature = "pg16") && may_be_merged(&windows, &frames) {
            return self.step_aside(Setback::Unsupported("two windows that PostgreSQL 16 may merge"));
        }
        Some(windows)
    }
}

/// An unused window stays in the Query, unseen by the rules. They keep the plain columns of a block's FROM items, but
/// not a system column, a whole row, or a column of an enclosing block.
fn reads_what_a_rule_may_remove(window: &Window) -> bool {
    let mut columns = window.partition.iter().chain(&window.order).filter_map(|key| key.value.as_column());
    columns.any(|column| column.position <= 0) || window.offsets.iter().any(|it| it.facts().any(Facts::OUTER_REFERENCE))
}

/// Whether the planner may give a ranking window the frame of another, and then merge the two. PostgreSQL 16 loses the
/// run condition of that window and with it the filter, so no rule may bring one there.
fn may_be_merged(windows: &[Window], frames: &[u32]) -> bool {
    const ROWS_SO_FAR: u32 = pg_sys::FRAMEOPTION_NONDEFAULT
        | pg_sys::FRAMEOPTION_ROWS
        | pg_sys::FRAMEOPTION_START_UNBOUNDED_PRECEDING
        | pg_sys::FRAMEOPTION_END_CURRENT_ROW;
    const IGNORE_THEIR_FRAME: [&str; 6] = ["row_number", "rank", "dense_rank", "percent_rank", "cume_dist", "ntile"];
    let ranks = |window: &Window| window.functions.iter().any(|it| IGNORE_THEIR_FRAME.contains(&it.name.as_str()));
    let framed = || windows.iter().zip(frames.iter().copied());
    framed().filter(|&(window, frame)| ranks(window) && frame != ROWS_SO_FAR).any(|(window, _)| {
        framed().any(|(other, frame)| {
            other.number != window.number
                && (ranks(other) || frame == ROWS_SO_FAR)
                && (&other.partition, &other.order) == (&window.partition, &window.order)
        })
    })
}

struct Frame {
    options: u32,
    is_ordered: bool,
}

impl Frame {
    fn of(clause: Node<WindowClause>) -> Self {
        Self { options: clause.frameOptions as u32, is_ordered: !clause.orderClause.is_null() }
    }

    fn has(&self, options: u32) -> bool {
        self.options & options != 0
    }

    fn starts_with_partition(&self) -> bool {
        self.has(pg_sys::FRAMEOPTION_START_UNBOUNDED_PRECEDING) && !self.has(pg_sys::FRAMEOPTION_EXCLUSION)
    }

    fn is_whole_partition(&self) -> bool {
        let all_are_peers = !self.is_ordered && !self.has(pg_sys::FRAMEOPTION_ROWS);
        self.starts_with_partition()
            && (self.has(pg_sys::FRAMEOPTION_END_UNBOUNDED_FOLLOWING)
                || all_are_peers && self.has(pg_sys::FRAMEOPTION_END_CURRENT_ROW))
    }

    fn reach(&self) -> Reach {
        if self.has(pg_sys::FRAMEOPTION_END_UNBOUNDED_FOLLOWING | pg_sys::FRAMEOPTION_END_OFFSET_FOLLOWING) {
            Reach::Later
        } else if self.has(pg_sys::FRAMEOPTION_ROWS) {
            Reach::Earlier
        } else {
            // Even `0 PRECEDING` ends at the last peer.
            Reach::Peers
        }
    }
}

/// Whether `value` is a literal other than NULL, or a NOT NULL column that nothing in the block null-extends.
fn always_has_value(value: Node, query: Node<Query>) -> bool {
    let Some(column) = value.cast::<Var>().filter(|column| column.varlevelsup == 0) else {
        return value.cast::<pg_sys::Const>().is_some_and(|value| !value.constisnull);
    };
    let entries = query.range_table();
    let is_outer_join =
        |entry: &Node<RangeTblEntry>| entry.rtekind == RTEKind::RTE_JOIN && entry.jointype != JoinType::JOIN_INNER;
    query.groupingSets.is_null()
        && !entries.iter().any(is_outer_join)
        && entries.get(column.varno as usize - 1).is_some_and(|&table| is_never_null(table, column.varattno))
}

fn reach(node: Node<WindowFunc>, function: &Function, frame: &Frame, query: Node<Query>) -> Reach {
    let arguments = node.arguments();
    let counts_every_row = || node.filter().is_none() && arguments.iter().all(|&value| always_has_value(value, query));
    match function.built_in_name() {
        "count" if frame.is_whole_partition() && counts_every_row() => Reach::PartitionCount,
        _ if node.winagg => extreme_direction(node.winfnoid, &arguments)
            .filter(|_| frame.is_whole_partition() && node.filter().is_none())
            .map_or(frame.reach(), |descending| Reach::Extreme { descending }),
        "lag" if arguments.get(1).is_none_or(|&offset| integer_constant(offset) >= Some(0)) => Reach::Earlier,
        "first_value" if frame.starts_with_partition() && !frame.has(pg_sys::FRAMEOPTION_END_OFFSET_PRECEDING) => {
            Reach::First
        }
        "first_value" | "last_value" | "nth_value" => frame.reach(),
        _ => rank_function(node.winfnoid).map_or(Reach::Later, Reach::Rank),
    }
}
