//! Splits a block in two, so that some of its results are computed only for its finished rows: after WHERE, GROUP BY,
//! DISTINCT ON and LIMIT.
//!
//! ```sql
//! SELECT id, f(x) FROM t WHERE a ORDER BY v LIMIT 20   -- becomes
//! SELECT id, f(x) FROM (SELECT id, x, v FROM t WHERE a ORDER BY v LIMIT 20) page ORDER BY v
//! ```
//!
//! PostgreSQL sees that the subquery's rows are in order, and does not sort them again.

use std::collections::BTreeSet;

use crate::optimizer::factory::Factory;
use crate::optimizer::plan::{Block, Definition, Plan, Scalar};
use crate::optimizer::report::Decline;
use crate::optimizer::rules::stacking::{as_result, columns_needed, moved_onto};

pub struct Page<'a> {
    block: &'a Block,
    /// The projections with a sublink that nothing but the block's results depend on.
    late: Vec<&'a Definition>,
}

impl<'a> Page<'a> {
    /// `None` if the block's CTEs or set-returning functions would have to move too.
    pub fn of(block: &'a Block) -> Option<Self> {
        (block.ctes.is_empty() && !block.returns_sets()).then_some(())?;
        let others = Block { projections: Vec::new(), ..block.clone() }.scalars();
        let (columns, sublinks): (BTreeSet<_>, BTreeSet<_>) =
            (others.iter().flat_map(Scalar::columns).collect(), others.iter().flat_map(Scalar::sublinks).collect());
        let is_late = |it: &&Definition| {
            let own = it.value.sublinks();
            !own.is_empty() && !columns.contains(&it.column) && !own.iter().any(|number| sublinks.contains(number))
        };
        Some(Self { block, late: block.projections.iter().filter(is_late).collect() })
    }

    /// The sublinks that can wait for the finished rows.
    pub fn sublinks(&self) -> BTreeSet<usize> {
        self.late.iter().flat_map(|projection| projection.value.sublinks()).collect()
    }

    /// The outer block, which computes the results that hold one of these sublinks, and what it calls the old block's
    /// columns.
    pub fn split(
        self,
        sublinks: &BTreeSet<usize>,
        factory: &dyn Factory,
    ) -> Result<(Block, impl Fn(&Scalar) -> Option<Scalar> + use<>), Decline> {
        let Block { id, order, output, .. } = self.block.clone();
        let moves = |projection: &&Definition| projection.value.sublinks().iter().any(|it| sublinks.contains(it));
        let projections: Vec<_> = self.late.into_iter().filter(moves).cloned().collect();
        let mut inner = self.block.clone();
        inner.projections.retain(|projection| !projections.contains(projection));
        let sublinks = self.block.sublinks.clone();
        let upper =
            Block { id, from: vec![Plan::one_row(id)], sublinks, projections, order, output, ..Block::default() };
        inner.output.columns = columns_needed(&upper);
        // A moved result may read a key of GROUP BY that is an expression, whose columns the page cannot return.
        let has_computed_key =
            inner.aggregate.iter().flat_map(|it| &it.keys).any(|key| key.value.as_column().is_none());
        if has_computed_key && !inner.reads_only_groups() {
            return Err(Decline::ReadsUngroupedColumn);
        }
        inner.drop_unused_sublinks();
        let (results, source) =
            (Vec::from_iter(inner.output.columns.iter().copied().map(Scalar::Column)), inner.unused_source());
        let (outer, plan) = (factory.new_block(), inner.clone().into_plan().ok_or(Decline::NotApplicable)?);
        inner.limit = inner.limit.or_else(|| factory.fence(&plan));
        let page = inner.into_plan().ok_or(Decline::NotApplicable)?.as_item(outer, source, Some("page"));
        let read = move |value: &Scalar| as_result(value, &results, source);
        Ok((moved_onto(upper, outer, page, &read)?, read))
    }
}
