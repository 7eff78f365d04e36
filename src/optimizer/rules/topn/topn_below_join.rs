//! `topn_below_join`
//!
//! ```sql
//! SELECT DISTINCT ON (s.id) * FROM s JOIN r ON r.sensor = s.id ORDER BY s.id, r.at DESC   -- reads, in place of r,
//! SELECT * FROM (SELECT *, row_number() OVER (PARTITION BY sensor ORDER BY at DESC) AS n FROM r) x WHERE n <= 1
//! ```
//!
//! Rows of a table that agree on every column which joins or partitions them get the same partners, and land in the
//! same partitions. A row that ranks past the bound among them therefore ranks past it above the join too, where the
//! first cut stays. Alone, the table can be read by jumping through an index, or be cut on its foreign server. The
//! search decides by cost.

use std::collections::BTreeSet;

use crate::optimizer::analysis::rank_bound::as_filter;
use crate::optimizer::decision::Hazards;
use crate::optimizer::factory::Factory;
use crate::optimizer::plan::facts::Facts;
use crate::optimizer::plan::{
    Block, Column, Definition, Filter, FilterKind, Join, Key, Logical, Origin, PartitionTopN, Plan, Scalar, Scan,
    Source,
};
use crate::optimizer::report::{Decline, Subject};
use crate::optimizer::rules::first_rows::{Cut, Table};
use crate::optimizer::rules::implement::INDEX_TOPN;
use crate::optimizer::rules::{
    Action, CatalogDetail, Context, Family, Feature, Match, Outcome, Proposal, Round, Rule, Trigger, operator,
};

pub const RULE: Rule = Rule {
    name: "topn_below_join",
    family: Family::TopN,
    trigger: Trigger::any_of(&[&[Feature::Rank, Feature::SeveralItems]]).reading(CatalogDetail::INDEXES),
    pattern: operator!(PartitionTopN),
    action: Action::Offer { round: Round::AfterCuts, summary: "cut a table below its join in {block}", propose },
};

fn propose(matched: &Match, context: &Context) -> Vec<Proposal> {
    let is_joined = matched.plan().own_subplans().any(|plan| matches!(plan.logical(), Some(Logical::Join(_))));
    let subject = Subject::Rewrite(RULE.name, matched.plan().origin().block);
    Vec::from_iter(is_joined.then(|| Proposal::new(subject, apply(matched, context))))
}

fn apply(matched: &Match, context: &Context) -> Outcome {
    let (outer, [input]) = (matched.operator::<PartitionTopN>()?, matched.leaves()?);
    if input.facts().any(Facts::VOLATILE | Facts::RETURNS_SET) {
        return Err(Decline::Volatile);
    }
    if outer.needs_dropped_rows() {
        return Err(Decline::NeedsDroppedRows);
    }
    // Cutting a table changes the joined rows past the bound. If those can raise an error, an exact cut must drop them.
    let is_input_cut = outer.hazards.needs_exact_cut;
    if is_input_cut {
        context.has_our_nodes.then_some(()).ok_or(Decline::NotApplicable)?;
        INDEX_TOPN.allowed(context.settings)?;
    }
    let cut = TableCut::find(outer, &input)?;
    let block = context.place()?.enclosing.last().and_then(Block::of).ok_or(Decline::NotApplicable)?;
    let table = Table::of(&block, cut.table)?;
    let joined = cut.applied_to(&input, &table.item_for(cut.best_rows(&table, outer, context.factory)?));
    let outer = PartitionTopN { hazards: Hazards { is_input_cut, ..outer.hazards.clone() }, ..outer.clone() };
    Ok(matched.replaced_by(Logical::PartitionTopN(outer), [joined.ok_or(Decline::NotApplicable)?]))
}

/// The cut of one table that follows from a cut above its joins.
struct TableCut<'a> {
    table: &'a Plan,
    scan: &'a Scan,
    partition: BTreeSet<Column>,
    order: Vec<Key>,
    /// The conditions that move below the cut, each with its WHERE or ON clause.
    moved: Vec<(Origin, &'a Scalar)>,
    is_joined: bool,
    /// Whether a join that has been passed on the way up can null-extend the table's rows.
    is_nullable: bool,
}

impl<'a> TableCut<'a> {
    /// Tries the table of each order key in turn.
    fn find(outer: &PartitionTopN, input: &'a Plan) -> Result<Self, Decline> {
        let (definitions, rows) = match (input.logical(), input.input()) {
            (Some(Logical::Project(definitions)), Some(rows)) => (definitions.as_slice(), rows),
            _ => (&[][..], input),
        };
        let sorted_by = outer.order.iter().filter_map(|key| key.value_among(definitions).as_column());
        let cuts = sorted_by.map(|column| Self::of_table(outer, definitions, rows, column.source));
        cuts.reduce(|first, next| if first.is_err() && next.is_ok() { next } else { first })
            .unwrap_or(Err(Decline::NoOrderKeyOfTable))
    }

    fn of_table(
        outer: &PartitionTopN,
        definitions: &[Definition],
        rows: &'a Plan,
        source: Source,
    ) -> Result<Self, Decline> {
        let mut cut = Self::trace(rows, source)?;
        cut.order = keys_on_table(&outer.order, definitions, source)?;
        for key in keys_on_table(&outer.partition, definitions, source)? {
            cut.partition.insert(key.standard_column().ok_or(Decline::KeyIsNoColumn)?);
        }
        let ranks_within_groups = cut.order.iter().any(|key| !key.value.reads_only(&|it| cut.partition.contains(&it)));
        if !cut.is_joined || !ranks_within_groups {
            return Err(Decline::NoOrderKeyOfTable);
        }
        let has_index = cut.partition.iter().any(|column| cut.scan.relation.indexed.contains(&column.position));
        if has_index || cut.scan.remote_role.is_some() { Ok(cut) } else { Err(Decline::NoIndex) }
    }

    /// Finds the table below `plan`, and takes in each condition on the way that reads it.
    fn trace(plan: &'a Plan, source: Source) -> Result<Self, Decline> {
        let below = |side: usize| Self::trace(plan.children().get(side).ok_or(Decline::NotApplicable)?, source);
        match plan.logical().ok_or(Decline::NotApplicable)? {
            Logical::Scan(scan) if scan.source == source => {
                if !scan.policies.is_empty() || scan.relation.has_virtual_columns {
                    return Err(Decline::NoPlainTable);
                }
                let (partition, order, moved) = Default::default();
                Ok(Self { table: plan, scan, partition, order, moved, is_joined: false, is_nullable: false })
            }
            Logical::Apply(apply) if apply.hidden.iter().all(|it| it.reads_only(&|c| c.source != source)) => below(0),
            Logical::Filter(Filter { kind: FilterKind::Where, .. }) => below(0)?.with_conditions(plan, true),
            Logical::Join(Join { kind, .. }) => {
                let holds_table = |input: &Plan| input.sources().contains(&source);
                let side = plan.children().iter().position(holds_table).ok_or(Decline::NoPlainTable)?;
                let is_preserved = kind.null_extends(1 - side.min(1));
                let cut = below(side)?.with_conditions(plan, !is_preserved)?;
                Ok(Self { is_joined: true, is_nullable: cut.is_nullable || kind.null_extends(side), ..cut })
            }
            _ => Err(Decline::NoPlainTable),
        }
    }

    /// A condition that only drops rows of the table moves below the cut. Any other that reads the table decides which
    /// partners a row gets, so its columns become partition keys.
    fn with_conditions(mut self, clause: &'a Plan, drops_failing_rows: bool) -> Result<Self, Decline> {
        let is_own = |column: Column| column.source == self.scan.source;
        for condition in clause.logical().into_iter().flat_map(Logical::conditions) {
            if condition.reads_only(&|column| !is_own(column)) {
                continue;
            }
            if drops_failing_rows && !self.is_nullable && condition.reads_only(&is_own) && condition.is_self_contained()
            {
                self.moved.push((clause.origin(), condition));
            } else if condition.facts().any(Facts::IMAGE_SENSITIVE) {
                return Err(Decline::KeyIsNoColumn);
            } else {
                self.partition.extend(condition.columns().into_iter().filter(|&column| is_own(column)));
            }
        }
        Ok(self)
    }

    /// `SELECT columns FROM (SELECT columns, rank FROM table WHERE moved) ranked WHERE rank <= bound`
    fn best_rows(&self, table: &Table, outer: &PartitionTopN, factory: &dyn Factory) -> Outcome {
        let cut = Cut {
            filter: self.moved.iter().map(|&(_, condition)| condition.clone()).collect(),
            partition: self.partition.iter().copied().map(Scalar::Column).collect(),
            order: self.order.clone(),
            function: outer.function,
            bound: as_filter(&outer.bound).ok_or(Decline::BoundIsNoInteger)?,
        };
        table.appended(vec![table.ranked_rows(&cut, factory)?], factory)
    }

    /// `input`, with `best_rows` in place of the table, and without the conditions that have moved.
    fn applied_to(&self, input: &Plan, best_rows: &Plan) -> Option<Plan> {
        input.transformed(&mut |plan| {
            if plan.is(self.table) {
                return Some(best_rows.clone());
            }
            plan.keeping_conditions(|_, condition| !self.moved.contains(&(plan.origin(), condition)))
        })
    }
}

/// The keys that read the table. Each must be a plain column of it.
fn keys_on_table(keys: &[Key], definitions: &[Definition], source: Source) -> Result<Vec<Key>, Decline> {
    let values = keys.iter().map(|key| (key, key.value_among(definitions)));
    let own = values.filter(|(_, value)| !value.reads_only(&|column| column.source != source));
    own.map(|(key, value)| Ok(key.of_column(value.as_column().ok_or(Decline::KeyIsNoColumn)?))).collect()
}
