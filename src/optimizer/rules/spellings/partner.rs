//! A second reading of a table, with which each of the table's rows is compared.

use crate::optimizer::plan::facts::Facts;
use crate::optimizer::plan::{Block, BlockId, Column, Logical, Plan, Scalar, Scan, Source, Use};
use crate::optimizer::report::Decline;
use crate::optimizer::rules::Context;
use crate::optimizer::rules::first_rows::Table;

/// The name of the partner's columns in the table's block. No FROM item beside a table has it.
pub const PARTNER: Source = Source::OUTPUT;

pub struct Partner<'a> {
    pub scan: &'a Scan,
    /// What makes a row a partner, as an expression of the table's block.
    conditions: Vec<Scalar>,
}

/// A partner's conditions, sorted by what they say about one table.
pub struct Pairing {
    /// The table's columns in which a partner is equal to it.
    pub keys: Vec<Column>,
    /// The conditions on the partner alone, as they would be written for the table.
    pub filter: Vec<Scalar>,
    pub others: Vec<Scalar>,
}

pub fn scan_of(item: &Plan) -> Option<&Scan> {
    if let Logical::Scan(scan) = item.logical()? { Some(scan) } else { None }
}

/// Whether the item is a table that the plan reads too.
pub fn is_read_by(item: &Plan, plan: &Plan) -> bool {
    scan_of(item).is_some_and(|own| plan.descendants().filter_map(scan_of).any(|it| it.relation.id == own.relation.id))
}

impl<'a> Partner<'a> {
    /// A FROM item of the table's own block, which is joined on `conditions`.
    pub fn joined(scan: &'a Scan, conditions: &[Scalar]) -> Self {
        let as_partner = |it: Column| if it.source == scan.source { Column { source: PARTNER, ..it } } else { it };
        Self { scan, conditions: conditions.iter().map(|condition| condition.renamed(&as_partner)).collect() }
    }

    /// The only FROM item of a subquery inside the block `outer`. `filter` is that of its aggregate.
    pub fn in_subquery(subquery: &'a Block, filter: Option<&Scalar>, outer: BlockId) -> Result<Self, Decline> {
        let [item] = subquery.from.as_slice() else { return Err(Decline::NotTheSameTable) };
        // PostgreSQL checks no privileges for an unread part, and lowering would keep those of all that is removed.
        if !subquery.sublinks.is_empty() || !subquery.ctes.is_empty() {
            return Err(Decline::ConditionsNotComparable);
        }
        if filter.is_some_and(|filter| filter.facts().any(Facts::OUTER_REFERENCE)) {
            return Err(Decline::OuterValueIsNoKey);
        }
        let conditions: Vec<_> = subquery.filter.iter().chain(filter).cloned().collect();
        let mut partner = Self::joined(scan_of(item).ok_or(Decline::NotTheSameTable)?, &conditions);
        let as_own =
            |block, column| if block == outer { Scalar::Column(column) } else { Scalar::Outer { block, column } };
        partner.conditions.iter_mut().for_each(|condition| *condition = condition.with_outer_columns(&as_own));
        Ok(partner)
    }

    /// `filters` are the conditions that each row of the table must pass.
    pub fn paired_with(&self, table: &Table, filters: &[Scalar]) -> Result<Pairing, Decline> {
        let for_table = |value: &Scalar| value.renamed(&|column| table.column(column.position));
        if (self.scan.relation.id, self.scan.remote_role) != (table.scan.relation.id, table.scan.remote_role) {
            return Err(Decline::NotTheSameTable);
        }
        // Two sublinks can look the same and not be, since a sublink only names its subquery.
        let is_comparable = |condition: &Scalar| !condition.facts().any(Facts::SUBLINK | Facts::IMMOVABLE);
        if !self.conditions.iter().chain(&self.scan.policies).all(is_comparable) {
            return Err(Decline::ConditionsNotComparable);
        }
        if !self.scan.policies.iter().map(for_table).eq(table.scan.policies.iter().cloned()) {
            return Err(Decline::OtherFilters);
        }
        let mut pairing = Pairing { keys: Vec::new(), filter: Vec::new(), others: Vec::new() };
        for condition in &self.conditions {
            if condition.reads_only(&|column| column.source == PARTNER) {
                pairing.filter.push(for_table(condition));
            } else if let Some(key) = shared_key(condition, table, filters) {
                pairing.keys.push(key);
            } else {
                pairing.others.push(condition.clone());
            }
        }
        // The subquery in the table's place tests them on every row, and a join may have spared some.
        if pairing.filter.iter().any(Scalar::can_raise_on_row) { Err(Decline::CouldRaise) } else { Ok(pairing) }
    }
}

/// The table's column that the condition equates with the partner's, directly or through a value that both equal.
fn shared_key(condition: &Scalar, table: &Table, filters: &[Scalar]) -> Option<Column> {
    condition.equalities().find_map(|(key, compare, value)| {
        let own = Scalar::Column(table.column(key.as_column().filter(|key| key.source == PARTNER)?.position));
        let is_transitive = compare.transitive && !value.reads(PARTNER);
        let mut equalities = filters.iter().flat_map(Scalar::equalities);
        let is_shared = *value == own || is_transitive && equalities.any(|(it, _, other)| (it, other) == (&own, value));
        own.as_column().filter(|_| is_shared)
    })
}

impl Pairing {
    /// A filter that is neither the partner's too, nor about the keys, comes to stand above the cut. A foreign server
    /// may have had an index for it, and its other rows may lie behind a view that raises an error.
    pub fn check_remote_filters(&self, table: &Table, filters: &[Scalar]) -> Result<(), Decline> {
        let stays_below = |filter: &Scalar| self.filter.contains(filter) || self.is_about_keys(filter, table);
        let mut own = filters.iter().filter(|filter| filter.reads_just(table.scan.source));
        (table.scan.remote_role.is_none() || own.all(stays_below)).then_some(()).ok_or(Decline::WidensRemoteScan)
    }

    /// Whether the condition gives one answer for all rows of the table that have the same keys.
    pub fn is_about_keys(&self, condition: &Scalar, table: &Table) -> bool {
        condition.reads_only(&|column| column.source != table.scan.source || self.keys.contains(&column))
            && !(condition.reads(table.scan.source) && condition.facts().any(Facts::IMAGE_SENSITIVE))
    }
}

/// PostgreSQL moves a condition on the partition keys below a cut, and so ahead of one on other columns that may have
/// guarded it. This declines if such a condition could raise an error.
pub fn check_keys_are_safe(block: &Block, keys: &[Scalar], context: &Context) -> Result<(), Decline> {
    let reads_key = |value: &Scalar| value.columns().into_iter().any(|column| keys.contains(&Scalar::Column(column)));
    let plan = block.clone().into_plan().ok_or(Decline::NotApplicable)?;
    let mut conditions = plan.own_subplans().filter_map(Plan::logical).flat_map(Logical::conditions);
    let demand = context.place()?.demand;
    let is_tested_above = |(result, &column): (Column, &Column)| {
        let column = Scalar::Column(column);
        let value = block.expanded(&column);
        let least = if value.facts().any(Facts::CAN_RAISE) { Use::Tested } else { Use::RaisingTest };
        reads_key(value) && demand.uses(result, least)
    };
    let could_raise = conditions.any(|condition| condition.can_raise_on_row() && reads_key(condition))
        || Source::OUTPUT.columns(plan.width()).zip(&block.output.columns).any(is_tested_above);
    if could_raise { Err(Decline::CouldRaise) } else { Ok(()) }
}
