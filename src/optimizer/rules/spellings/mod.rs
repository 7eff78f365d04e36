//! Other ways to write "the first rows of each group". Each rule offers the query with a rank or a `DISTINCT ON` in it,
//! on which the rules in [`topn`](super::topn) do the rest. With few rows in a group that loses, so cost decides.

pub mod distinct_first_value;
pub mod first_of_array_agg;
mod grouping;
pub mod index_walks;
pub mod lateral_limit;
pub mod max_joined_back;
mod newness;
pub mod no_newer_row;
mod partner;
pub mod pivot_of_ranks;
pub mod window_max_as_rank;

use super::{Match, Proposal};
use crate::optimizer::plan::Block;
use crate::optimizer::plan::facts::Facts;
use crate::optimizer::report::{Decline, Subject};

/// The least handicap of any spelling. Its gain rests on the estimated number of groups, so where the costs are close, it
/// loses as often as it wins.
const HANDICAP: f64 = 1.3;
/// The handicap of ranking a table once, in place of looking up each outer row's key. A unit of cost takes one or two
/// microseconds in a scan or an index probe that is repeated, and five to ten in a cut that keeps many rows and its sort.
const LOOP_HANDICAP: f64 = 4.0;

/// The proposals of `rule` for the matched block, or the reason why it has none. No rule here fires on a block that is
/// volatile, locks rows or changes data, since each has fewer rows computed.
fn offer(
    rule: &'static str,
    matched: &Match,
    propose: impl FnOnce(Block, Subject) -> Result<Vec<Proposal>, Decline>,
) -> Vec<Proposal> {
    let Some(block) = Block::of(matched.plan()) else { return Vec::new() };
    let (subject, has_side_effects) = (Subject::Rewrite(rule, block.id), block.side_effects.is_some());
    let proposals = propose(block, subject).unwrap_or_else(|reason| vec![Proposal::new(subject, Err(reason))]);
    let mut proposals = with_handicap(HANDICAP, proposals);
    if matched.plan().facts().any(Facts::VOLATILE) {
        proposals.retain(|proposal| !matches!(proposal.outcome, Err(Decline::NotApplicable)));
        let reason = if has_side_effects { Decline::SideEffects } else { Decline::Volatile };
        proposals.iter_mut().for_each(|proposal| proposal.outcome = Err(reason.clone()));
    }
    proposals
}

fn with_handicap(least: f64, mut proposals: Vec<Proposal>) -> Vec<Proposal> {
    proposals.iter_mut().for_each(|proposal| proposal.handicap = proposal.handicap.max(least));
    proposals
}

/// The one proposal to have `block` in place of the match.
fn only(subject: Subject, block: Block) -> Vec<Proposal> {
    vec![Proposal::new(subject, block.into_plan().ok_or(Decline::NotApplicable))]
}

/// The rules whose plans do more work than the query as written, unless a PartitionTopN drops rows in them.
pub const NEED_A_CUT: &[&str] = &[
    index_walks::MIN_MAX.name,
    index_walks::LOOSE_SCAN.name,
    window_max_as_rank::RULE.name,
    first_of_array_agg::RULE.name,
    distinct_first_value::RULE.name,
    pivot_of_ranks::RULE.name,
];

pub fn is_spelling(rule: &str) -> bool {
    NEED_A_CUT.contains(&rule)
        || [max_joined_back::RULE.name, no_newer_row::RULE.name, lateral_limit::RULE.name].contains(&rule)
}
