//! Builds the block in which a [`KeyPass`] has been made.

use super::passes::{KeyPass, PassKind, conditions_of, join_tree_of};
use crate::optimizer::factory::{Factory, NewExpression};
use crate::optimizer::plan::facts::Facts;
use crate::optimizer::plan::{Block, BlockId, Column, Join, JoinKind, KeyCache, Logical, Plan, Scalar, Sublink};
use crate::optimizer::report::Decline;
use crate::optimizer::rules::Outcome;

impl KeyPass<'_> {
    /// `block` is the one that holds the clause.
    pub(super) fn applied_to(&self, block: &Plan, factory: &dyn Factory) -> Outcome {
        let (id, old_ranked) = (block.origin().block, self.keys.first().ok_or(Decline::NotApplicable)?.1.block);
        if self.passed().any(|condition| condition.facts().any(Facts::IMMOVABLE)) {
            return Err(Decline::Immovable);
        }
        let mut ranked = Block::of(old_ranked).ok_or(Decline::NotApplicable)?;
        let outer = if self.kind == PassKind::SemiJoin {
            self.move_sublinks(block, &mut ranked)?
        } else {
            self.copy_conditions(id, &mut ranked, factory).ok_or(Decline::NotApplicable)?;
            if self.reads_later_item() { self.with_subquery_last(block)? } else { block.clone() }
        };
        Ok(outer.with_replaced(old_ranked, &ranked.into_plan().ok_or(Decline::NotApplicable)?))
    }

    fn passed(&self) -> impl Iterator<Item = &Scalar> {
        self.conditions.iter().filter_map(|&index| conditions_of(self.clause).get(index))
    }

    /// The ranked block's name for a column of the subquery.
    fn key_for(&self, column: Column) -> Option<Column> {
        self.keys.iter().find(|&&(known, _)| known == column).map(|(_, key)| key.column)
    }

    /// An expression of the block `outer`, as the ranked block must write it.
    fn seen_from_inside(&self, value: &Scalar, outer: BlockId) -> Option<Scalar> {
        let read = |column| self.key_for(column).map_or(Scalar::Outer { block: outer, column }, Scalar::Column);
        value.substitute(&|column| Some(read(column)))
    }

    /// The ranked block then runs for each outer row, so it gets a cache: a key that repeats is ranked once.
    fn copy_conditions(&self, outer: BlockId, ranked: &mut Block, factory: &dyn Factory) -> Option<()> {
        for condition in self.passed() {
            let copy = if self.kind == PassKind::IntoSublink {
                let test = &self.seen_from_inside(condition.arguments().first()?, outer)?;
                let value = &Scalar::Column(self.keys.first()?.1.column);
                factory.expression(NewExpression::SublinkTest { test, value }, &ranked.join_tree()?)
            } else {
                self.seen_from_inside(condition, outer)
            };
            ranked.filter.push(copy?);
        }
        let may_be_unique =
            ranked.distinct.is_some() || ranked.aggregate.as_ref().is_some_and(|it| !it.keys.is_empty());
        let is_read_to_end = self.kind == PassKind::Lateral && !may_be_unique;
        ranked.output.cache = Some(match is_read_to_end {
            true => KeyCache::AsRead,
            false if ranked.has_one_group() => KeyCache::OneRow,
            false => KeyCache::Drained,
        });
        Some(())
    }

    /// Moves the IN and EXISTS tests into `ranked`, and returns `block` without them.
    fn move_sublinks(&self, block: &Plan, ranked: &mut Block) -> Outcome {
        let rest = self.clause.keeping_conditions(|index, _| !self.conditions.contains(&index));
        let rest = rest.and_then(|rest| Block::of(&block.with_replaced(self.clause, &rest)));
        let mut outer = rest.ok_or(Decline::NotApplicable)?;
        let offset = ranked.sublinks.iter().map(|sublink| sublink.number).max().unwrap_or(0);
        let (numbers, from, to) = (Vec::from_iter(self.passed().flat_map(Scalar::sublinks)), outer.id, ranked.id);
        for Sublink { number, usage, plan } in outer.sublinks.extract_if(.., |it| numbers.contains(&it.number)) {
            let moved = plan.with_outer_columns(&|block, column| match self.key_for(column) {
                Some(key) if block == from => Scalar::Outer { block: to, column: key },
                _ => Scalar::Outer { block, column },
            });
            if !moved.is(&plan) && plan.facts().any(Facts::IMMOVABLE) {
                return Err(Decline::Immovable);
            }
            ranked.sublinks.push(Sublink { number: number + offset, usage, plan: moved });
        }
        for condition in self.passed() {
            let moved = self.seen_from_inside(condition, from).ok_or(Decline::NotApplicable)?;
            ranked.filter.push(moved.with_sublinks_renumbered(offset));
        }
        outer.into_plan().ok_or(Decline::NotApplicable)
    }

    /// Whether the conditions read a FROM item that is written after the subquery. LATERAL cannot see one.
    fn reads_later_item(&self) -> bool {
        let Some(subquery) = self.subquery.source() else { return false };
        let sources = join_tree_of(self.clause).sources();
        let later = sources.rsplit(|&source| source == subquery).next().unwrap_or_default();
        self.passed().flat_map(Scalar::columns).any(|column| later.contains(&column.source))
    }

    /// `block`, with the inner joins below the clause reordered so that the subquery is written last.
    fn with_subquery_last(&self, block: &Plan) -> Outcome {
        let mut outer = Block::of(block).ok_or(Decline::NotApplicable)?;
        // Another pass has made an item LATERAL, which may rely on the order as it is.
        if outer.has_lateral_item() {
            return Err(Decline::CannotBeLateral);
        }
        if matches!(self.clause.logical(), Some(Logical::Join(_))) {
            return Ok(block.with_replaced(self.clause, &self.moved_right(self.clause)));
        }
        outer.from.sort_by_key(|tree| self.is_in(tree));
        outer.from = outer.from.iter().map(|tree| self.moved_right(tree)).collect();
        outer.into_plan().ok_or(Decline::NotApplicable)
    }

    fn is_in(&self, tree: &Plan) -> bool {
        tree.items().iter().any(|item| item.is(self.subquery))
    }

    /// Commutes each inner join of the tree that has the subquery on its left.
    fn moved_right(&self, tree: &Plan) -> Plan {
        let (Some(Logical::Join(Join { kind, .. })), [left, right]) = (tree.logical(), tree.children()) else {
            return tree.clone();
        };
        let mut sides = vec![self.moved_right(left), self.moved_right(right)];
        if *kind == JoinKind::Inner && self.is_in(left) {
            sides.reverse();
        }
        tree.with_children(sides)
    }
}
