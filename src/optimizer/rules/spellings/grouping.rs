//! What GROUP BY and DISTINCT need of their input.

use crate::optimizer::factory::Factory;
use crate::optimizer::plan::facts::Facts;
use crate::optimizer::plan::{Aggregate, Block, Key, Plan, Scalar, Source, Use};
use crate::optimizer::report::Decline;
use crate::optimizer::rules::Context;
use crate::optimizer::rules::first_rows::Cut;
use crate::optimizer::rules::first_rows::thinning::Needs;

/// Declines unless `aggregate` lists all that depends on the rows of a group.
pub fn check_is_plain(aggregate: &Aggregate, block: &Block) -> Result<(), Decline> {
    // A sublink can hold an aggregate of this block.
    let may_hide_aggregate = block.sublinks.iter().any(|sublink| sublink.plan.facts().any(Facts::IMMOVABLE));
    if aggregate.grouping_sets.is_some() || may_hide_aggregate { Err(Decline::PartsNotModelled) } else { Ok(()) }
}

/// The needs of a block that groups by `keys`, and reads the rows of `cuts` in each group.
pub fn needs_of(block: &Block, keys: &[Key], cuts: Vec<Cut>, context: &Context) -> Result<Needs, Decline> {
    keys.iter().all(|key| key.standard).then_some(()).ok_or(Decline::KeyIsNoColumn)?;
    let demand = context.place()?.demand;
    // PostgreSQL moves a HAVING condition without an aggregate to WHERE.
    let reads_aggregate = |condition: &Scalar| condition.reads(Source::COMPUTED);
    if block.having.iter().any(|it| !reads_aggregate(it) && it.facts().any(Facts::IMAGE_SENSITIVE)) {
        return Err(Decline::KeyIsNoColumn);
    }
    let may_raise = demand.restricted.is_empty()
        && !demand.columns.values().any(|&usage| usage == Use::Conditional)
        && block.limit.is_none()
        && block.having.iter().all(reads_aggregate);
    Ok(Needs { groups: keys.iter().map(|key| block.expanded(&key.value).clone()).collect(), cuts, may_raise })
}

/// The order in which the first value is the least, or if `descending` the greatest, unless all are NULL.
pub fn extreme_first(value: &Scalar, descending: bool, input: &Plan, factory: &dyn Factory) -> Result<Key, Decline> {
    Ok(Key { nulls_first: false, ..factory.key(value, descending, input).ok_or(Decline::KeyIsNoColumn)? })
}
