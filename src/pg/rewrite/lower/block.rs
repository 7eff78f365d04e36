//! Brings one Query in line with its block of the plan.

use pgrx::pg_sys::{self, Query};

use super::copy::BlockCopy;
use super::union::appended_branches;
use super::vars::mark_vars;
use super::{Lowerer, Scope, build};
use crate::optimizer::plan::{Block, BlockId, Logical, Plan};
use crate::pg::ffi::errors::check_recursion;
use crate::pg::ffi::node::{Node, or_null};
use crate::pg::rewrite::carrier;

/// One block, as it was lifted and as the plan has it.
pub(super) struct Revision<'a> {
    /// Empty for a block that a rule has made.
    pub old: Block,
    pub new: Block,
    /// It holds the Query of `old`, and those of the blocks inside.
    pub copy: Option<&'a BlockCopy>,
}

impl Lowerer<'_> {
    pub(super) fn statement(&mut self, plan: &Plan) -> Option<Node<Query>> {
        let (root, copy) = (BlockId(0), self.copy_of(BlockId(0))?);
        self.block_in_place_of(root, plan, &copy)?;
        copy.query(root)
    }

    /// A Query for the block, which is to stand right inside the innermost scope.
    pub(super) fn block(&mut self, plan: &Plan) -> Option<Node<Query>> {
        let id = plan.origin().block;
        let copy = if self.lifted.plan_of(id).is_some() { Some(self.copy_of(id)?) } else { None };
        if let (None, Some(branches)) = (&copy, appended_branches(plan)) {
            return self.union_all(id, branches);
        }
        let query = copy.as_ref().map_or(Some(build::empty_select()), |copy| copy.query(id))?;
        self.revise(query, plan, copy.as_ref())?;
        Some(query)
    }

    /// Overwrites the copy of the lifted block `old` with the Query for `plan`, so that whatever points to it is kept.
    pub(super) fn block_in_place_of(&mut self, old: BlockId, plan: &Plan, copy: &BlockCopy) -> Option<()> {
        let query = copy.query(old)?;
        if plan.origin().block == old {
            return self.revise(query, plan, Some(copy));
        }
        let replacement = self.block(plan)?;
        take_over_results(replacement, query)?;
        if self.scopes.is_empty() {
            take_over_statement(replacement, query);
        }
        self.replaced_blocks.insert(old);
        self.keep_checks(replacement, self.checks_of_dropped_block(old))?;
        query.edit(|query| *query = *replacement);
        Some(())
    }

    fn revise(&mut self, query: Node<Query>, plan: &Plan, copy: Option<&BlockCopy>) -> Option<()> {
        let (id, lifted) = (plan.origin().block, self.lifted.plan_of(plan.origin().block));
        let reads_cte = || plan.operators().any(|operator| matches!(operator, Logical::CteConsumer(_)));
        if lifted.is_some_and(|lifted| lifted.is(plan)) && !(copy?.has_moved && reads_cte()) {
            return Some(());
        }
        check_recursion();
        let old = lifted.map_or(Some(Block::default()), Block::of)?;
        let revision = Revision { old, new: Block::of(plan)?, copy };
        let items = self.lifted.sources_of(id).iter().copied().zip(1..).collect();
        self.scopes.push(Scope { id, query, items, ctes: Vec::new(), has_new_vars: false });

        self.with_clause(&revision)?;
        let have_items_same_columns = self.items(&revision)?;
        self.sublinks(&revision)?;
        let unused_joins = self.joins(&revision, have_items_same_columns)?;
        self.filters(&revision)?;
        let has_new_targets = self.targets(&revision)?;
        self.limit(&revision)?;
        if revision.new.output.cache != revision.old.output.cache {
            carrier::attach_key_cache(query, revision.new.output.cache?);
        }

        // These copy the blocks inside, so they come after all that looks those up in `copy`.
        self.retire_aliases(&unused_joins, has_new_targets)?;
        self.retire_items(&revision)?;
        if self.scope()?.has_new_vars {
            mark_vars(query)?;
        }
        self.keep_checks(query, self.checks_of_dropped_parts(&revision))?;
        self.scopes.pop().map(drop)
    }

    /// The subqueries of the sublinks that the block had. One whose expression has changed is lowered with that
    /// instead.
    fn sublinks(&mut self, Revision { old, new, copy }: &Revision) -> Option<()> {
        for sublink in &new.sublinks {
            if let Some(lifted) = old.sublink(sublink.number) {
                self.block_in_place_of(lifted.plan.origin().block, &sublink.plan, (*copy)?)?;
            }
        }
        self.query()?.edit(|query| query.hasSubLinks |= !new.sublinks.is_empty());
        Some(())
    }

    /// WHERE and HAVING.
    fn filters(&mut self, Revision { old, new, .. }: &Revision) -> Option<()> {
        let (query, from) = (self.query()?, self.query()?.join_tree()?);
        let filter = or_null(self.conditions(&new.filter, &old.filter, from.condition(), new)?);
        from.edit(|from| from.quals = filter);
        let having = or_null(self.conditions(&new.having, &old.having, query.having(), new)?);
        query.edit(|query| query.havingQual = having);
        Some(())
    }

    fn limit(&mut self, Revision { old, new, .. }: &Revision) -> Option<()> {
        if new.limit == old.limit {
            return Some(());
        }
        let mut values = [std::ptr::null_mut(); 2];
        for (value, scalar) in values.iter_mut().zip(new.limit.iter().flat_map(|limit| [&limit.count, &limit.offset])) {
            if let Some(scalar) = scalar {
                *value = self.expression(scalar, new)?.as_ptr();
            }
        }
        let option = match new.limit.as_ref().is_some_and(|limit| limit.with_ties) {
            true => pg_sys::LimitOption::LIMIT_OPTION_WITH_TIES,
            false => pg_sys::LimitOption::LIMIT_OPTION_COUNT,
        };
        self.query()?.edit(|query| ([query.limitCount, query.limitOffset], query.limitOption) = (values, option));
        Some(())
    }
}

/// Gives the results of `query` the names of those of `old`. Whatever read `old` relies on their types.
fn take_over_results(query: Node<Query>, old: Node<Query>) -> Option<()> {
    let types = |query: Node<Query>| query.result_types().into_iter().map(|it| (it.oid, it.collation));
    types(query).eq(types(old)).then_some(())?;
    for (result, old) in query.results().into_iter().zip(old.results()) {
        result.edit(|it| (it.resname, it.resorigtbl, it.resorigcol) = (old.resname, old.resorigtbl, old.resorigcol));
    }
    Some(())
}

/// The fields that only the top Query of a statement uses.
fn take_over_statement(query: Node<Query>, old: Node<Query>) {
    query.edit(|query| {
        (query.queryId, query.querySource, query.canSetTag) = (old.queryId, old.querySource, old.canSetTag);
        (query.stmt_location, query.stmt_len) = (old.stmt_location, old.stmt_len);
        (query.hasRowSecurity, query.hasModifyingCTE) = (old.hasRowSecurity, old.hasModifyingCTE);
    });
}
