//! `inline_cte`
//!
//! ```sql
//! WITH c AS (SELECT ...) SELECT * FROM c   -- becomes   SELECT * FROM (SELECT ...) c
//! ```
//!
//! for a CTE that is NOT MATERIALIZED, or has at most `winnow.inline_cte_referenced_threshold` references. PostgreSQL
//! would inline some of these itself. Doing it first lets the other rules see through them.

use crate::optimizer::Settings;
use crate::optimizer::analysis::cte_catalog::{Cte, Ctes};
use crate::optimizer::analysis::demand::Demand;
use crate::optimizer::edit::Edit;
use crate::optimizer::plan::{CteKind, Logical, Plan, Subquery};
use crate::optimizer::report::Decline;
use crate::optimizer::rules::pattern::operator;
use crate::optimizer::rules::{CTE_REUSE_IS_OFF, Context, Family, Outcome, Phase, Rule};

pub const RULE: Rule =
    Rule { name: "inline_cte", phase: Phase::Settle, family: Family::Either, pattern: operator!(CteConsumer), apply };

/// The most operators that the copies of one CTE may add up to. It stops a chain of CTEs from doubling at each link.
const MOST_COPIED: usize = 2000;

fn apply(plan: &Plan, context: &Context) -> Outcome {
    let cte = cte_of(plan, context.ctes)?;
    qualifies(cte, context.settings)?;
    if cte.producer.kind == CteKind::Stored && context.ctes.iter().any(|other| is_due(other, context)) {
        // A fence depends on what the body reads, so that must be settled first.
        return Err(Decline::NotApplicable);
    }
    if cte.producer.references > 1 && !fits(cte, copy_size(cte, context)) {
        return Err(Decline::TooLarge);
    }
    copy_for(plan, cte)
}

fn qualifies(cte: &Cte, settings: &Settings) -> Result<(), Decline> {
    match cte.producer.kind {
        CteKind::Inlined { explicitly: true } => Ok(()),
        _ if cte.producer.references > settings.inline_threshold => Err(Decline::NotApplicable),
        CteKind::Inlined { .. } => Ok(()),
        // PostgreSQL also counts a reference from a CTE that nothing reads, so it has seen two or more.
        CteKind::Stored if settings.inline_threshold < 2 => Err(Decline::NotApplicable),
        _ if !settings.cte_reuse => Err(CTE_REUSE_IS_OFF),
        _ => cte.is_inlinable(),
    }
}

/// Whether PostgreSQL would inline the CTE, and this rule is about to.
fn is_due(cte: &Cte, context: &Context) -> bool {
    matches!(cte.producer.kind, CteKind::Inlined { .. })
        && cte.producer.references > 0
        && qualifies(cte, context.settings).is_ok()
        && (cte.producer.references == 1 || fits(cte, copy_size(cte, context)))
}

fn fits(cte: &Cte, copy_size: usize) -> bool {
    cte.producer.references <= 1 || copy_size.saturating_mul(cte.producer.references) <= MOST_COPIED
}

fn copy_size(cte: &Cte, context: &Context) -> usize {
    let mut is_inlined = |_, read: &Cte, size| fits(read, size) && qualifies(read, context.settings).is_ok();
    *cte.size_of_copy.get_or_init(|| context.ctes.size_after_inlining(&cte.body.plan, &mut is_inlined))
}

pub fn cte_of<'a>(reader: &Plan, ctes: &'a Ctes) -> Result<&'a Cte, Decline> {
    let Some(Logical::CteConsumer(consumer)) = reader.logical() else { return Err(Decline::NotApplicable) };
    ctes.get(consumer.cte)
}

/// The plan that takes the place of `reader`.
pub fn copy_for(reader: &Plan, cte: &Cte) -> Outcome {
    let source = reader.logical().and_then(Logical::source).ok_or(Decline::NotApplicable)?;
    let subquery = Subquery { source, inlined_from: Some(cte.producer.cte), ..Subquery::default() };
    Ok(Plan::new(Logical::Subquery(subquery), vec![cte.body.plan.clone()], reader.origin()))
}

/// The edit that inlines `reader`. `demand` is in terms of the CTE's columns.
pub fn edit_for(reader: &Plan, cte: &Cte, demand: &Demand) -> Edit {
    let is_fenced = cte.producer.kind == CteKind::Stored && cte.body.needs_fence(demand);
    Edit::Inline { reader: reader.origin(), cte: cte.block(), fence: is_fenced.then(|| cte.body.movable(&demand.rows)) }
}
