//! The FROM and WHERE clauses of a block, in a form in which two blocks can be compared.

use std::collections::BTreeSet;

use crate::optimizer::analysis::equivalence::have_same_rows;
use crate::optimizer::analysis::lineage;
use crate::optimizer::plan::facts::Facts;
use crate::optimizer::plan::{Block, JoinKind, Logical, Output, Plan, Scalar, Scan};

/// What a block reads: the inputs of its topmost inner joins, and the conditions of those joins and of WHERE.
pub struct Reading {
    pub plan: Plan,
    pub block: Block,
    /// In the order of their names.
    pub inputs: Vec<Plan>,
    pub conditions: Vec<Scalar>,
}

impl Reading {
    /// `None` for a block that cannot be taken apart, or that reads no rows.
    pub fn of(plan: &Plan) -> Option<Self> {
        let block =
            Block::of(plan).filter(|it| it.ctes.is_empty() && it.side_effects.is_none() && !it.is_set_operation())?;
        let tree = block.join_tree().filter(|_| !plan.facts().any(Facts::IMMOVABLE) && !block.returns_sets())?;
        tree.operators().any(|it| matches!(it, Logical::Scan(_) | Logical::CteConsumer(_))).then_some(())?;
        let (mut inputs, on) = tree.inner_join_cluster();
        inputs.sort_by_cached_key(|input| input.sources());
        let (inputs, conditions) =
            (inputs.into_iter().cloned().collect(), on.into_iter().chain(&block.filter).cloned().collect());
        Some(Self { plan: plan.clone(), block, inputs, conditions })
    }

    pub fn only_table(&self) -> Option<&Scan> {
        let [input] = self.inputs.as_slice() else { return None };
        if let Logical::Scan(scan) = input.logical()? { Some(scan) } else { None }
    }

    /// Whether the two have the same inputs, and the same conditions among those that `must_agree` picks. So must all
    /// that hold a sublink.
    pub fn agrees_with(&self, other: &Self, must_agree: impl Fn(&Scalar) -> bool) -> bool {
        let same = |(first, second): (&Plan, &Plan)| have_same_rows(first, second, (self.block.id, other.block.id));
        let picked = |of: &'_ Self| {
            BTreeSet::from_iter(
                of.conditions.iter().filter(|it| it.facts().any(Facts::SUBLINK) || must_agree(it)).cloned(),
            )
        };
        let same_sublinks = |conditions: &BTreeSet<Scalar>| {
            let in_inputs =
                self.inputs.iter().flat_map(Plan::own_subplans).filter_map(Plan::logical).flat_map(Logical::scalars);
            let mut numbers = conditions.iter().chain(in_inputs).flat_map(Scalar::sublinks);
            numbers.all(|it| {
                self.block.sublink(it).zip(other.block.sublink(it)).is_some_and(|(a, b)| same((&a.plan, &b.plan)))
            })
        };
        self.inputs.len() == other.inputs.len()
            && self.inputs.iter().zip(&other.inputs).all(same)
            && Some(picked(self)).is_some_and(|own| own == picked(other) && same_sublinks(&own))
    }

    /// `SELECT FROM inputs WHERE` the conditions that pass `keep`. It has the block's id, so it may read a view.
    pub fn rows(&self, keep: &impl Fn(&Scalar) -> bool) -> Option<Block> {
        fn keeping(tree: &Plan, keep: &impl Fn(&Scalar) -> bool) -> Option<Plan> {
            match tree.logical()? {
                Logical::Join(join) if join.kind == JoinKind::Inner => {
                    let sides = tree.children().iter().map(|side| keeping(side, keep)).collect::<Option<_>>()?;
                    tree.with_children(sides).keeping_conditions(|_, condition| keep(condition))
                }
                _ => Some(tree.clone()),
            }
        }
        let Block { id, sublinks, hidden, mut filter, output, .. } = self.block.clone();
        filter.retain(keep);
        let from = self.block.from.iter().map(|tree| keeping(tree, keep)).collect::<Option<_>>()?;
        let output = Output { columns: Vec::new(), ..output };
        Some(Block { id, from, sublinks, hidden, filter, output, ..Block::default() })
    }

    /// The facts of what the inputs evaluate, given that these expressions are read from them.
    pub fn facts_of_inputs<'a>(&self, read: impl IntoIterator<Item = &'a Scalar>) -> Facts {
        let columns: Vec<_> = read.into_iter().flat_map(Scalar::columns).collect();
        let of_input = |input: &Plan| {
            let computed = columns.iter().map(|&column| lineage::of_column(input, column).whole);
            lineage::unavoidable_facts(input) | computed.collect()
        };
        self.inputs.iter().filter(|input| input.facts() != Facts::NONE).map(of_input).collect()
    }

    /// Whether the condition reads a column of a block around this one, perhaps in a subquery.
    pub fn reads_outer_row(&self, condition: &Scalar) -> bool {
        let subqueries = condition.sublinks().into_iter().filter_map(|number| self.block.sublink(number));
        !condition.outer_columns().is_empty()
            || subqueries.flat_map(|it| &it.plan.properties().outer).any(|&(block, _)| block != self.block.id)
    }
}
