//! The names of a lifted query's tables, columns and CTEs, for printing.

use std::collections::BTreeSet;

use pgrx::pg_sys::{self, RTEKind, TargetEntry};

use super::{Label, Lifted};
use crate::optimizer::plan::print::{Names, Printer};
use crate::optimizer::plan::{BlockId, Column, Handle, Source};
use crate::optimizer::report::IndexAdvice;
use crate::pg::catalog::hypothetical::{HypotheticalIndex, IndexColumn};
use crate::pg::ffi::compat::columns::column_reference;
use crate::pg::ffi::node::{Node, rust_string};
use crate::pg::rewrite::templates::Templates;

pub struct QueryNames<'a> {
    pub lifted: &'a Lifted,
    pub templates: &'a Templates,
}

fn name_of(target: Node<TargetEntry>) -> Option<String> {
    // SAFETY: the field is null or a C string.
    unsafe { rust_string(target.resname) }
}

impl QueryNames<'_> {
    fn find_column(&self, block: BlockId, column: Column) -> Option<String> {
        match column.source {
            Source::OUTPUT => name_of(*self.lifted.blocks.block(block).query.results().get(column.index()?)?),
            Source::COMPUTED => match self.lifted.computed.get(&(block, column))? {
                Label::Named(target) => name_of(*target),
                Label::Value(value) => Some(Printer { names: self, block }.scalar(value)),
            },
            source => {
                let entry = self.lifted.entry(block, source)?;
                // SAFETY: the position is one that the query reads, and the result is a C string.
                let name =
                    unsafe { rust_string(pg_sys::get_rte_attribute_name(entry.as_ptr(), column.position as i16)) }?;
                let has_neighbours = self
                    .lifted
                    .blocks
                    .block(block)
                    .query
                    .range_table()
                    .iter()
                    .any(|other| *other != entry && other.inFromCl && other.rtekind != RTEKind::RTE_JOIN);
                Some(if has_neighbours { format!("{}.{name}", entry.names()?.name()) } else { name })
            }
        }
    }

    /// The indexes that the advice asks for, if all can be made.
    pub fn wanted_indexes(&self, IndexAdvice { table, indexes }: &IndexAdvice) -> Option<Vec<HypotheticalIndex>> {
        let entry = self.lifted.blocks.block(table.block).query.entry_at(table.item)?;
        let column = |&(position, descending): &(i32, bool)| {
            let value = column_reference(entry, 1, position, 0)?;
            Some(IndexColumn::new(entry, 1, value.erase(), value.varcollid)?.in_order(descending, descending))
        };
        let index =
            |columns: &Vec<_>| HypotheticalIndex::new(entry, columns.iter().map(column).collect::<Option<_>>()?);
        indexes.iter().map(index).collect()
    }

    /// What each block of the query is called.
    pub fn blocks(&self) -> BTreeSet<String> {
        (0..self.lifted.blocks.all.len() as u32).map(|id| self.block(BlockId(id))).collect()
    }

    /// What a block is called where it is used.
    pub fn block(&self, id: BlockId) -> String {
        let Some(block) = self.lifted.blocks.all.get(id.0 as usize) else { return "a new subquery".to_owned() };
        let Some(parent) = block.parent else { return "the main query".to_owned() };
        let entry = self
            .lifted
            .blocks
            .block(parent)
            .query
            .range_table()
            .into_iter()
            .find(|entry| entry.query() == Some(block.query));
        match (block.cte, entry.and_then(|entry| entry.names())) {
            (Some(_), _) => format!("CTE {}", self.cte(id)),
            (_, Some(names)) => format!("subquery {}", names.name()),
            _ => format!("a subquery of {}", self.block(parent)),
        }
    }
}

impl Names for QueryNames<'_> {
    fn column(&self, block: BlockId, column: Column) -> String {
        self.find_column(block, column).unwrap_or_else(|| "?column?".to_owned())
    }

    fn outer_column(&self, block: BlockId, column: Column) -> String {
        let name = self.column(block, column);
        if name.contains('.') { name } else { format!("outer.{name}") }
    }

    fn source(&self, block: BlockId, source: Source) -> String {
        let Some(entry) = self.lifted.entry(block, source) else { return String::new() };
        let alias = entry.names().map(Node::<pg_sys::Alias>::name).unwrap_or_default();
        // SAFETY: a catalog lookup, and a field that is null or a C string.
        let name = unsafe {
            rust_string(if entry.rtekind == RTEKind::RTE_RELATION {
                pg_sys::get_rel_name(entry.relid)
            } else {
                entry.ctename
            })
        };
        name.filter(|name| *name != alias).map_or(alias.clone(), |name| format!("{name} AS {alias}"))
    }

    fn cte(&self, body: BlockId) -> String {
        self.lifted.blocks.block(body).cte.map(Node::<pg_sys::CommonTableExpr>::name).unwrap_or_default()
    }

    fn call(&self, template: Handle, arguments: &[String]) -> String {
        self.templates.print(template, arguments)
    }
}
