//! Keeps a window's block from computing, for a row past the bound, a column that can raise an error.
//!
//! A cut lets some such rows through, and which ones is a matter of chance. PostgreSQL computes the block's columns
//! before it tests the rank, so it could meet a row, or a `lag`, that it never meets without the cut.

use super::demand::Demand;
use super::edit::{Edit, Shield};
use super::facts::Facts;
use super::plan::{Logical, Plan, Source, Use};
use super::rules::{bound, ranking};

/// The edit for `block`, after it has been cut. `demand` is on its result columns.
pub fn edit_for(block: &Plan, demand: &Demand) -> Option<Edit> {
    let Logical::Output(output) = block.logical()? else { return None };
    let own = std::iter::successors(block.input(), |plan| plan.input());
    let mut own = own.take_while(|plan| plan.origin() == block.origin());
    let project = own.find(|plan| matches!(plan.logical(), Some(Logical::Project(_))))?;
    let window = project.input().filter(|plan| matches!(plan.logical(), Some(Logical::Window(_))))?;
    let Logical::PartitionTopN(cut) = window.input()?.logical()? else { return None };

    let ranks: Vec<_> = ranking::ranks_of(window).into_iter().map(|(.., column)| column).collect();
    let definitions = project.logical()?.definitions();
    let needs_shield = |&position: &usize| {
        let (result, column) = (Source::OUTPUT.column(position), output.columns[position - 1]);
        let value = definitions.iter().find(|definition| definition.column == column).map(|it| &it.value);
        // A condition that can raise might do so on the NULL that takes the column's place.
        demand.needs(result)
            && !demand.uses(result, Use::Risked)
            && value.is_some_and(|value| {
                value.facts().any(Facts::CAN_RAISE)
                    && !value.facts().any(Facts::VOLATILE | Facts::RETURNS_SET)
                    && !value.reads_only(&|column| ranks.contains(&column))
            })
    };
    let columns: Vec<_> = (1..=output.columns.len()).filter(needs_shield).collect();
    let bound = bound::as_filter(&cut.bound).filter(|_| !columns.is_empty())?;
    let (block, ranking, function) = (block.origin().block, cut.clause, cut.function);
    Some(Edit::Shield(Shield { block, ranking, function, bound, columns }))
}
