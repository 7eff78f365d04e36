//! `inline_cte`
//!
//! ```sql
//! WITH c AS (SELECT ...) SELECT * FROM c   -- becomes   SELECT * FROM (SELECT ...) c
//! ```
//!
//! for a CTE that is NOT MATERIALIZED, or has at most `winnow.inline_cte_referenced_threshold` references. PostgreSQL
//! would inline some of these itself. Doing it first lets the other rules see through them.

use crate::optimizer::Settings;
use crate::optimizer::analysis::cte_catalog::Cte;
use crate::optimizer::plan::{Block, CteConsumer, CteKind, Logical, Plan, Scalar, Subquery};
use crate::optimizer::report::Decline;
use crate::optimizer::rules::{Action, CTE_REUSE_IS_OFF, Context, Family, Match, Outcome, Rule, Trigger, operator};

pub const RULE: Rule = Rule {
    name: "inline_cte",
    family: Family::Either,
    trigger: Trigger::NEVER,
    pattern: operator!(CteConsumer),
    action: Action::Settle(apply),
};

/// The most operators that the copies of one CTE may add up to. It stops a chain of CTEs from doubling at each link.
const MOST_COPIED: usize = 2000;

fn apply(matched: &Match, context: &Context) -> Outcome {
    let cte = context.ctes.get(matched.operator::<CteConsumer>()?.cte)?;
    qualifies(cte, context.settings)?;
    if cte.producer.kind == CteKind::Stored && context.ctes.iter().any(|other| is_due(other, context)) {
        // Whether a copy needs a fence depends on the CTEs that its body reads, so those are inlined first, in a round
        // of their own.
        return Err(Decline::NotApplicable);
    }
    if cte.producer.references > 1 && !fits(cte, copy_size(cte, context)) {
        return Err(Decline::TooLarge);
    }
    copy_for(matched, cte, context)
}

/// Checks that the reference count, the settings and the body allow inlining.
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
    let mut is_inlined = |read: &Cte, size| fits(read, size) && qualifies(read, context.settings).is_ok();
    *cte.size_of_copy.get_or_init(|| context.ctes.size_after_inlining(&cte.body.plan, &mut is_inlined))
}

/// The subquery that takes the place of the matched reader.
pub fn copy_for(matched: &Match, cte: &Cte, context: &Context) -> Outcome {
    let source = matched.operator::<CteConsumer>()?.source;
    let mut copy = cte.body.plan.clone();
    if cte.producer.kind == CteKind::Stored {
        let demand = context.place()?.demand.on_source(source);
        if cte.body.needs_fence(&demand) {
            copy = fenced(&copy, &cte.body.movable(&demand.rows), context).ok_or(Decline::NotApplicable)?;
        }
    }
    Ok(matched.replaced_by(Logical::Subquery(Subquery { source, ..Subquery::default() }), [copy]))
}

/// `SELECT * FROM (body) WHERE conditions OFFSET 0`, through which PostgreSQL pushes no other condition.
fn fenced(body: &Plan, conditions: &[Scalar], context: &Context) -> Option<Plan> {
    let limit = Some(context.factory.fence(body)?);
    Block { limit, ..Block::filtering(context.factory.new_block(), body, conditions)? }.into_plan()
}
