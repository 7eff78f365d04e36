//! `merge_sibling_aggregates`
//!
//! ```sql
//! SELECT (SELECT count(*) FROM t WHERE a), (SELECT sum(v) FROM t WHERE b)   -- becomes
//! WITH pass AS MATERIALIZED (SELECT count(*) FILTER (WHERE a) AS n, sum(v) FILTER (WHERE b) AS s FROM t WHERE a OR b)
//! SELECT (SELECT n FROM pass), (SELECT s FROM pass)
//! ```
//!
//! *Siblings* are uncorrelated blocks, anywhere in the statement, that aggregate the same inputs by the same keys. Each
//! stays where it is, as a sublink, a FROM item or a branch of a UNION, and reads its values from [one
//! pass](super::one_pass). That runs when the first of them does, in parallel if PostgreSQL finds that cheaper.

use std::collections::{BTreeSet, HashMap};

use super::add_to_family;
use super::one_pass::{self, Member, Share};
use super::reading::Reading;
use crate::optimizer::analysis::certainty::blocks_read_in_full;
use crate::optimizer::analysis::walk::walk;
use crate::optimizer::factory::Factory;
use crate::optimizer::plan::facts::Facts;
use crate::optimizer::plan::{Block, BlockId, GroupReach, Logical, Plan, Scalar, Source, Use};
use crate::optimizer::report::{Decline, Subject};
use crate::optimizer::rules::stacking::{above_groups, as_result, moved_onto, return_groups};
use crate::optimizer::rules::{
    Action, CatalogDetail, Context, Family, Feature, Match, Outcome, Proposal, Round, Rule, Trigger, operator,
};

pub const RULE: Rule = Rule {
    name: "merge_sibling_aggregates",
    family: Family::Cte,
    trigger: Trigger::any_of(&[&[Feature::SiblingAggregates]]).reading(CatalogDetail::INDEXES),
    pattern: operator!(Output),
    action: Action::Offer {
        round: Round::Siblings,
        summary: "compute {subject} in one pass with its siblings",
        propose,
    },
};

/// The planner takes a condition for cheap beside a page, and the pass tests each one twice.
const HANDICAP: f64 = 1.2;

/// It rewrites the whole statement, once for each family of siblings.
fn propose(matched: &Match, context: &Context) -> Vec<Proposal> {
    if !context.place().is_ok_and(|place| place.enclosing.is_empty()) {
        return Vec::new();
    }
    let (statement, mut proposals) = (matched.plan(), Vec::new());
    let subject = |member: &Member| Subject::Rewrite(RULE.name, member.reading.block.id);
    for family in families(statement).into_iter().filter(|family| family.len() > 1) {
        let mut members = Vec::new();
        for member in family {
            match member.check_alone() {
                Ok(()) => members.push(member),
                Err(reason) => proposals.push(Proposal::new(subject(&member), Err(reason))),
            }
        }
        // The pass keeps the first one's privilege check, which PostgreSQL skips in a branch that it folds away.
        members.sort_by_key(|member| !member.is_certain);
        if let [first, _, ..] = members.as_slice() {
            let proposal = Proposal::new(subject(first), merged(statement, &members, context));
            proposals.push(Proposal { handicap: HANDICAP, ..proposal }.for_variant(first.reading.block.id));
        }
    }
    proposals
}

fn families(statement: &Plan) -> Vec<Vec<Member>> {
    let (certain, mut families) = (blocks_read_in_full(statement), Vec::<Vec<Member>>::new());
    let is_uncorrelated =
        |plan: &&Plan| matches!(plan.logical(), Some(Logical::Output(output)) if output.self_contained);
    let readings = statement.distinct_descendants().filter(is_uncorrelated).filter_map(Reading::of);
    let member = |reading: Reading| {
        let is_run_in_full = certain.contains(&reading.block.id);
        Member::of(reading, is_run_in_full)
    };
    // One sorted aggregate would keep all the others from running in parallel.
    let is_sorted = |member: &Member| member.calls().iter().any(|call| call.is_sorted);
    for member in readings.filter_map(member).filter(|member| !is_read_from_index(member)) {
        add_to_family(&mut families, member, |one, other| {
            is_sorted(one) == is_sorted(other) && one.can_merge_with(other)
        });
    }
    families
}

/// Whether it only asks for the ends of indexes.
fn is_read_from_index(member: &Member) -> bool {
    let Some(scan) = member.reading.only_table() else { return false };
    let starts_index = |value: &Scalar| value.as_column().is_some_and(|it| scan.relation.starts_index(it.position));
    member.reading.block.aggregates_to_one_row()
        && member
            .calls()
            .iter()
            .all(|it| matches!(it.reach, GroupReach::Extreme { .. }) && it.operands().iter().all(starts_index))
}

fn merged(statement: &Plan, members: &[Member], context: &Context) -> Outcome {
    // Without SharedCteScan, a loop over the stored groups could be far slower than one over a subquery.
    if context.ctes.have_volatile_neighbours {
        return Err(Decline::Volatile);
    }
    let (mut pass, shares) = one_pass::merge(members, context.factory)?;
    let results = return_groups(&mut pass);
    let pass = Pass { plan: pass.into_plan().ok_or(Decline::NotApplicable)?, results, factory: context.factory };
    let shares: HashMap<_, _> = members.iter().map(|member| member.reading.block.id).zip(shares).collect();
    let (tested, mut reason) = (blocks_with_raising_test(statement), Decline::NotApplicable);
    let rewritten = statement.transformed(&mut |plan| {
        let id = plan.origin().block;
        let Some((share, block)) = shares.get(&id).and_then(|share| Some((share, Block::of(&plan)?))) else {
            return Some(plan);
        };
        pass.reader(&block, share, tested.contains(&id)).map_err(|declined| reason = declined).ok()
    });
    let mut top = rewritten.as_ref().and_then(Block::of).ok_or(reason)?;
    top.ctes.push(pass.plan.stored(top.id, Source::INNER).0);
    top.into_plan().ok_or(Decline::NotApplicable)
}

/// The blocks with a result that a condition reads which can raise an error.
fn blocks_with_raising_test(statement: &Plan) -> BTreeSet<BlockId> {
    let mut blocks = BTreeSet::new();
    walk(statement, &mut |plan, place| {
        let is_tested = matches!(plan.logical(), Some(Logical::Output(_))) && place.demand.has_use(Use::RaisingTest);
        blocks.extend(is_tested.then_some(plan.origin().block));
        plan.clone()
    });
    blocks
}

struct Pass<'a> {
    plan: Plan,
    results: Vec<Scalar>,
    factory: &'a dyn Factory,
}

impl Pass<'_> {
    /// What takes a sibling's place.
    fn reader(&self, sibling: &Block, share: &Share, is_tested: bool) -> Outcome {
        let (id, source) = (self.factory.new_block(), sibling.unused_source());
        let stored = |value: &Scalar| as_result(value, &self.results, source);
        let read = |value: &Scalar| match value.as_column().filter(|column| column.source == Source::COMPUTED) {
            Some(column) => stored(&Scalar::Column(*share.columns.get(&column)?)),
            None => stored(value),
        };
        let has_group = share.has_group.as_ref().map(|test| test.with_parts(&stored));
        let mut reader = moved_onto(above_groups(sibling), id, self.plan.stored(id, source).1, &read)?;
        // No expression that can raise may overtake the test, and meet the zeros of a group that the sibling lacks.
        match has_group {
            Some(test) if is_tested || reader.scalars().iter().any(|it| it.facts().any(Facts::CAN_RAISE)) => {
                reader.from = vec![self.fenced(test, source).ok_or(Decline::NotApplicable)?.as_item(id, source, None)];
            }
            test => reader.filter.extend(test),
        }
        reader.into_plan().ok_or(Decline::NotApplicable)
    }

    /// `SELECT * FROM pass WHERE test OFFSET 0`
    fn fenced(&self, test: Scalar, source: Source) -> Option<Plan> {
        let id = self.factory.new_block();
        let all = Block::select(id, self.plan.stored(id, source).1, source.columns(self.results.len()));
        Block { filter: vec![test], limit: Some(self.factory.fence(&self.plan)?), ..all }.into_plan()
    }
}
