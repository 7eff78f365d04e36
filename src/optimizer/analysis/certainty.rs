//! What PostgreSQL is certain to evaluate. A rewrite may evaluate the same, even if it can raise an error.
//!
//! Everything here errs on the side of "not certain".

use std::collections::BTreeSet;

use crate::optimizer::plan::facts::Facts;
use crate::optimizer::plan::{Block, BlockId, Column, Limit, Logical, Meaning, Plan, Scalar, Source, SublinkKind};

/// The columns and the scalar sublinks that a block evaluates for each row that it returns, if all results are read.
#[derive(Default)]
pub struct Evaluated {
    pub columns: BTreeSet<Column>,
    pub sublinks: BTreeSet<usize>,
}

impl Evaluated {
    pub fn by(block: &Block) -> Self {
        let mut evaluated = Self::default();
        block.output.columns.iter().for_each(|&column| evaluated.add(&Scalar::Column(column), block));
        evaluated
    }

    fn add(&mut self, value: &Scalar, block: &Block) {
        // Constant folding drops a strict call that has a NULL argument, as a parameter may turn out to be.
        let may_be_null =
            |it: &Scalar| it.facts().any(Facts::SKIPS_ARGUMENTS) && it.reads_no_column() && it.sublinks().is_empty();
        match (value, value.meaning()) {
            (&Scalar::Column(column), _) if self.columns.insert(column) => self.add(block.expanded(value), block),
            (_, Meaning::Sublink(SublinkKind::Scalar, number)) => drop(self.sublinks.insert(number)),
            (_, Meaning::Coalesce) => value.arguments().iter().take(1).for_each(|first| self.add(first, block)),
            (Scalar::Call(call), _) if call.facts.any(Facts::SKIPS_ARGUMENTS | Facts::SUBLINK) => {}
            (Scalar::Call(call), _) if !call.arguments.iter().any(may_be_null) => {
                call.arguments.iter().for_each(|argument| self.add(argument, block));
            }
            _ => {}
        }
    }
}

/// The blocks that each complete run of the statement reads to their end, with all of their results.
pub fn blocks_read_in_full(statement: &Plan) -> BTreeSet<BlockId> {
    let (mut found, mut blocks) = (BTreeSet::new(), vec![statement.clone()]);
    while let Some(plan) = blocks.pop() {
        if matches!(plan.logical(), Some(Logical::Union(union)) if union.only_appends()) {
            blocks.extend_from_slice(plan.children());
        }
        let Some(block) = Block::of(&plan).filter(reads_all_rows) else { continue };
        found.insert(block.id);
        blocks.extend(inner_blocks_read_in_full(&block));
    }
    found
}

/// A HAVING condition may move to WHERE, or be found false while planning.
fn reads_all_rows(block: &Block) -> bool {
    let takes_the_row = |limit: &Limit| has_one_row(block) && limit.takes_first_row();
    block.side_effects.is_none() && block.having.is_empty() && block.limit.as_ref().is_none_or(takes_the_row)
}

fn inner_blocks_read_in_full(block: &Block) -> Vec<Plan> {
    let (evaluated, has_one_input_row) = (Evaluated::by(block), has_one_input_row(block));
    if !block.filter.is_empty() {
        return Vec::new();
    }
    let is_read = |item: &&Plan| {
        item.source().is_some_and(|source| source.columns(item.width()).all(|it| evaluated.columns.contains(&it)))
    };
    let sublinks = block.sublinks.iter().filter(|it| has_one_input_row && evaluated.sublinks.contains(&it.number));
    let items = match block.from.as_slice() {
        _ if has_one_input_row => block.items().collect(),
        [tree] => preserved_items(tree),
        _ => Vec::new(),
    };
    items.into_iter().filter(is_read).filter_map(Plan::input).chain(sublinks.map(|it| &it.plan)).cloned().collect()
}

/// The items of which every row reaches the top of the join tree.
fn preserved_items(tree: &Plan) -> Vec<&Plan> {
    let Some(Logical::Join(join)) = tree.logical() else { return vec![tree] };
    let sides = tree.children().iter().enumerate().filter(|&(side, _)| join.kind.null_extends(1 - side));
    sides.flat_map(|(_, side)| preserved_items(side)).collect()
}

fn has_one_row(block: &Block) -> bool {
    block.aggregates_to_one_row() || has_one_input_row(block) && !block.returns_sets()
}

/// Whether the FROM list is empty, or a cross join of aggregates without GROUP BY.
fn has_one_input_row(block: &Block) -> bool {
    fn is_one_row(tree: &Plan) -> bool {
        match tree.logical() {
            Some(Logical::Join(join)) => join.conditions.is_empty() && tree.children().iter().all(is_one_row),
            Some(Logical::Subquery(_)) => {
                tree.input().and_then(Block::of).is_some_and(|it| it.aggregates_to_one_row() && reads_all_rows(&it))
            }
            _ => tree.source() == Some(Source::OUTPUT),
        }
    }
    block.from.iter().all(is_one_row)
}
