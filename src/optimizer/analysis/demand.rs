//! What the rest of a query needs from each part of it: which rows, which columns, and for what.
//!
//! A rewrite may drop some of the rows that fail the demand's conditions, and keep others. Most operators then simply
//! pass on fewer rows, but some make rows that PostgreSQL alone never does: an outer join null-extends a row whose
//! partner is gone, and a group that has lost rows gets another sum. Such a row fails the conditions too, so it never
//! reaches the result, yet an expression could raise an error on it first. Where one could, the conditions stop.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::lineage;
use super::predicate::{implied, implied_where, never_evaluated, takes_whole_groups, tidy, with_equal_columns};
use super::restriction::add_restricted_columns;
use crate::optimizer::plan::facts::Facts;
use crate::optimizer::plan::{
    Column, Compare, Comparison, CteId, CteKind, Join, JoinKind, Key, Logical, Meaning, Origin, Plan, Scalar, Source,
    UnionKind, Use,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Demand {
    pub columns: BTreeMap<Column, Use>,
    /// A row that fails these conditions has no effect on the result, whether it is produced or not.
    pub rows: Vec<Scalar>,
    pub volatile: Option<Volatile>,
    /// An expression that can raise stands between here and the place where one of `rows` is tested.
    raises_before_test: bool,
    /// An expression on that stretch may turn a NULL into a value, or let a row pass because of one.
    accepts_nulls: bool,
    /// The columns on which PostgreSQL may push some condition down to here, whether `rows` lists it or not.
    pub restricted: BTreeSet<Column>,
    /// The columns with a use that no folding of constants takes away, as it does from `x > 0 OR true`.
    pub never_folded: BTreeSet<Column>,
}

/// Why rows that the result does not use must be produced all the same.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Volatile {
    Column,
    /// PostgreSQL may evaluate it before any condition further down, so none of those counts.
    Condition,
}

const WHOLE_ROW: Column = Column { source: Source::OUTPUT, position: 0 };

impl Demand {
    /// Every row and result column of a block or set operation.
    fn everything(plan: &Plan, usage: Option<Use>) -> Self {
        let width = if let Some(Logical::Output(output)) = plan.logical() { output.columns.len() } else { 0 };
        let columns = (1..=width).filter_map(|position| Some((Source::OUTPUT.column(position), usage?)));
        let columns = BTreeMap::from_iter(columns);
        Self { never_folded: columns.keys().copied().collect(), columns, ..Self::default() }
    }

    pub fn needs(&self, column: Column) -> bool {
        self.columns.contains_key(&column)
    }

    pub fn uses(&self, column: Column, least: Use) -> bool {
        self.columns.get(&column) >= Some(&least)
    }

    pub fn has_use(&self, least: Use) -> bool {
        self.columns.values().any(|&usage| usage >= least)
    }

    /// Whether a row that fails `rows` may meet an expression that can raise before it is rejected.
    pub fn may_raise_on_unwanted_row(&self) -> bool {
        self.raises_before_test || self.has_use(Use::RaisingTest)
    }

    /// The demand on a sublink's subquery. PostgreSQL may turn IN into a join, and drops most clauses of an EXISTS.
    fn on_sublink(plan: &Plan, usage: Option<Use>) -> Self {
        let mut demand = Self::everything(plan, usage);
        demand.restrict_tested_columns();
        demand.restricted.extend(usage.is_none().then_some(WHOLE_ROW));
        demand
    }

    /// The columns that a condition reads.
    pub fn tested_columns(&self) -> Vec<Column> {
        self.columns.iter().filter(|&(_, &usage)| usage >= Use::Tested).map(|(&column, _)| column).collect()
    }

    /// Takes every tested column as restricted, where the conditions are another block's and cannot be followed.
    fn restrict_tested_columns(&mut self) {
        self.restricted.extend(self.tested_columns());
    }

    fn add(&mut self, column: Column, usage: Use) {
        self.columns.entry(column).and_modify(|old| *old = usage.max(*old)).or_insert(usage);
    }

    /// `value` is used in this way, so its columns are too.
    fn add_value(&mut self, value: &Scalar, usage: Use) {
        // A hash join computes the sides of an equality apart, so neither shields the other.
        if let (Scalar::Call(call), Use::Tested) = (value, usage)
            && matches!(call.meaning, Meaning::Compare(Compare { test: Comparison::Equal, .. }))
            && !call.facts.any(Facts::CAN_RAISE)
            && !call.arguments.iter().any(Scalar::reads_no_column)
        {
            return call.arguments.iter().for_each(|side| self.add_value(side, usage));
        }
        let usage = match usage {
            Use::Tested if value.facts().any(Facts::CAN_RAISE) => Use::RaisingTest,
            Use::Read if value.facts().any(Facts::SKIPS_ARGUMENTS | Facts::SUBLINK) => Use::Conditional,
            _ => usage,
        };
        value.columns().into_iter().for_each(|column| self.add(column, usage));
    }

    /// `value` is never folded away, so its columns are not either, unless it may skip some.
    fn keep_columns_of(&mut self, value: &Scalar) {
        if !value.facts().any(Facts::SKIPS_ARGUMENTS | Facts::SUBLINK) {
            self.never_folded.extend(value.columns());
        }
    }

    /// The same demand in terms of other columns. It leaves out those that have no counterpart.
    fn renamed(&self, rename: impl Fn(Column) -> Option<Column>) -> Self {
        let rows = implied(&self.rows, &|test| test.substitute(&|column| rename(column).map(Scalar::Column)));
        let [restricted, never_folded] = [&self.restricted, &self.never_folded]
            .map(|columns| columns.iter().filter_map(|&column| rename(column)).collect());
        let mut renamed = Self { rows, restricted, never_folded, columns: BTreeMap::new(), ..*self };
        for (&column, &usage) in &self.columns {
            rename(column).into_iter().for_each(|column| renamed.add(column, usage));
        }
        renamed
    }

    /// The demand on one FROM item, in terms of its result columns.
    pub fn on_source(&self, source: Source) -> Self {
        self.renamed(|column| (column.source == source).then_some(Column { source: Source::OUTPUT, ..column }))
    }

    /// Keeps the conditions that take or drop whole groups of every one of these key lists.
    fn keep_whole_groups<'a>(&mut self, lists: impl Iterator<Item = &'a Vec<Key>> + Clone) {
        self.rows = implied_where(&self.rows, |test| lists.clone().all(|keys| takes_whole_groups(test, keys)));
    }

    /// The demand below an operator's own conditions, keys and new columns.
    fn below_expressions(&self, operator: &Logical) -> Self {
        let mut below = self.clone();
        let is_project = matches!(operator, Logical::Project(_));
        if matches!(operator, Logical::Window(_)) {
            // A window computes what is above it only for the rows that it returns, and may stop early.
            below.columns.values_mut().filter(|usage| **usage == Use::Read).for_each(|usage| *usage = Use::Conditional);
        }
        for definition in operator.definitions() {
            let value = &definition.value;
            let usage = below.columns.remove(&definition.column);
            // PostgreSQL computes an unused expression under a row mark, or in a set operation that it does not flatten.
            // We do not predict where: any that could fail or be noticed keeps its true inputs.
            let is_harmless = || !value.facts().any(Facts::VOLATILE | Facts::RETURNS_SET | Facts::CAN_RAISE);
            below.accepts_nulls |= (usage >= Some(Use::Tested) || !self.rows.is_empty()) && !value.propagates_nulls();
            if below.restricted.remove(&definition.column) && is_project {
                below.restricted.extend(value.columns());
            }
            if below.never_folded.remove(&definition.column) {
                below.keep_columns_of(value);
            }
            match usage {
                Some(usage) if is_project => below.add_value(value, usage),
                None if is_harmless() => {}
                None | Some(Use::Incidental) => below.add_value(value, Use::Incidental),
                Some(_) => below.add_value(value, Use::Read),
            }
        }
        for key in operator.keys() {
            below.add_value(&key.value, Use::Read);
            below.keep_columns_of(&key.value);
        }
        for condition in operator.conditions() {
            below.add_value(condition, Use::Tested);
            below.keep_columns_of(condition);
            // Of several columns, an outer join may make only some NULL.
            let only_rejects_nulls = BTreeSet::from_iter(condition.columns()).len() == 1
                && condition.rejects_nulls()
                && !condition.facts().any(Facts::CAN_RAISE);
            below.accepts_nulls |= !condition.propagates_nulls() && !only_rejects_nulls;
        }
        let is_condition = operator.tests_rows();
        let facts = operator.facts();
        // A condition that can raise has marked the columns that it reads instead.
        below.raises_before_test |= facts.any(Facts::CAN_RAISE) && !is_condition && !self.rows.is_empty();
        // A user's aggregate, which counts as costly, may refuse a part of a group that it accepts whole.
        let may_raise_itself = facts.any(Facts::CAN_RAISE) && facts.any(Facts::COSTLY);
        if combines_rows(operator) && (self.may_raise_on_unwanted_row() || may_raise_itself) {
            below.rows.clear();
        }
        if facts.any(Facts::VOLATILE) {
            below.rows.clear();
            below.volatile =
                if is_condition { Some(Volatile::Condition) } else { self.volatile.or(Some(Volatile::Column)) };
        }
        below
    }

    /// The demand on each child of `plan`.
    fn on_children(&self, plan: &Plan) -> Vec<Demand> {
        let Some(operator) = plan.logical() else { return vec![self.clone(); plan.children().len()] };
        let mut below = self.below_expressions(operator);
        // `restricted` only decides whether a block that can raise may be shared, so other plans skip the work.
        if operator.tests_rows() && plan.facts().any(Facts::CAN_RAISE) {
            add_restricted_columns(plan, &mut below.restricted);
        }
        match operator {
            Logical::Join(join) => return below.on_join_inputs(self, join, plan),
            Logical::Apply(apply) => {
                apply.hidden.iter().for_each(|value| below.add_value(value, Use::Tested));
                below.accepts_nulls |= !apply.hidden.is_empty();
                let sublinks = plan.children().iter().skip(1).zip(&apply.sublinks);
                let sublinks = sublinks.map(|(sublink, &(_, usage))| Self::on_sublink(sublink, usage));
                return std::iter::once(below).chain(sublinks).collect();
            }
            Logical::Subquery(subquery) => {
                below = below.on_source(subquery.source);
                if subquery.security_barrier {
                    let leaks = |test: &Scalar| test.facts().any(Facts::LEAKS);
                    below.rows = implied(&below.rows, &|test| {
                        Some(if leaks(test) { never_evaluated(test) } else { test.clone() })
                    });
                }
            }
            Logical::Output(output) => {
                below.restrict_tested_columns();
                below = below.renamed(|column| output.columns.get(column.index()?).copied());
            }
            Logical::Filter(filter) => below.rows = below.rows_with(&filter.conditions, below.rows.clone()),
            Logical::Project(definitions) => {
                let expand = |column| match definitions.iter().find(|definition| definition.column == column) {
                    Some(definition) if definition.value.facts().any(Facts::RETURNS_SET) => None,
                    Some(definition) => Some(definition.value.clone()),
                    None => Some(Scalar::Column(column)),
                };
                below.rows = implied(&below.rows, &|test| test.substitute(&expand));
            }
            Logical::Aggregate(aggregate) if aggregate.grouping_sets.is_none() && !aggregate.keys.is_empty() => {
                below.keep_whole_groups(std::iter::once(&aggregate.keys));
            }
            Logical::Window(windows) => {
                below.keep_whole_groups(windows.iter().map(|window| &window.partition));
                // PostgreSQL pushes down conditions only on a key that partitions every window.
                if windows.iter().any(|window| window.partition.is_empty()) {
                    below.restricted.clear();
                }
            }
            Logical::Distinct(distinct) => below.keep_whole_groups(std::iter::once(&distinct.keys)),
            Logical::TopN(..) | Logical::Limit(_) => {
                below.columns.values_mut().for_each(|usage| *usage = Use::Conditional.min(*usage));
                below = Self { columns: below.columns, never_folded: below.never_folded, ..Self::default() };
            }
            Logical::Union(union) => {
                below.restrict_tested_columns();
                below.rows = implied_where(&below.rows, |test| {
                    (union.only_appends() || !test.facts().any(Facts::IMAGE_SENSITIVE))
                        && test.reads_only(&|column| union.passes_unchanged(column))
                });
                for column in (1..=union.coerced.len()).map(|position| Source::OUTPUT.column(position)) {
                    match union.passes_unchanged(column) {
                        true if union.only_appends() => {}
                        false if below.uses(column, Use::Tested) => below.add(column, Use::RaisingTest),
                        false if union.only_appends() => below.add(column, Use::Incidental),
                        _ => below.add(column, Use::Read),
                    }
                }
            }
            Logical::CteProducer(producer) => {
                below.rows.clear();
                let stored = producer.columns().filter(|column| !producer.pruned.contains(column));
                let usage = if matches!(producer.kind, CteKind::Inlined { .. }) { Use::Incidental } else { Use::Read };
                stored.for_each(|column| below.add(column, usage));
            }
            Logical::Sort(_) | Logical::PartitionTopN(_) | Logical::CteAnchor(_) => {}
            Logical::Opaque(opaque) => {
                below.rows.clear();
                opaque.arguments.iter().for_each(|value| below.add_value(value, Use::Read));
            }
            Logical::Aggregate(_) | Logical::Scan(_) | Logical::CteConsumer(_) => below.rows.clear(),
        }
        vec![below; plan.children().len()]
    }

    fn rows_with(&self, conditions: &[Scalar], others: Vec<Scalar>) -> Vec<Scalar> {
        if self.volatile == Some(Volatile::Condition) {
            return Vec::new();
        }
        with_equal_columns([conditions.to_vec(), others].concat())
    }

    /// `above` is the demand on the join's result. `self` adds what the join's own conditions read.
    fn on_join_inputs(&self, above: &Self, join: &Join, plan: &Plan) -> Vec<Demand> {
        let about = |conditions: &[Scalar], input: &Plan| {
            let sources = input.sources();
            implied_where(conditions, |test| test.reads_only(&|column| sources.contains(&column.source)))
        };
        let on_input = |(index, input): (usize, &Plan)| {
            let (is_nullable, is_preserved) = (join.kind.null_extends(index), join.kind.null_extends(1 - index.min(1)));
            let mut demand = self.clone();
            // Strict expressions give NULL on a null-extended row, without calling anything.
            if is_nullable && above.may_raise_on_unwanted_row() && above.accepts_nulls {
                demand.rows.clear();
            }
            // A changed row finds other partners, so a condition that reads only those can raise because of it too.
            demand.raises_before_test = self.may_raise_on_unwanted_row();
            let wanted = std::mem::take(&mut demand.rows);
            let mut rows = if join.kind == JoinKind::Inner { wanted.clone() } else { about(&wanted, input) };
            if is_nullable {
                // Dropping a row here can turn its partner into a padded row, which the condition must reject too.
                rows.retain(Scalar::rejects_nulls);
                // PostgreSQL may compute a padded column before the conditions below it.
                let used = demand.columns.values_mut().filter(|usage| **usage > Use::Incidental);
                used.for_each(|usage| *usage = Use::Tested.max(*usage));
            }
            if !is_preserved {
                let partner = plan.children().get(1 - index.min(1)).filter(|_| is_nullable);
                rows.extend(partner.into_iter().flat_map(|partner| about(&wanted, partner)));
                rows = with_known_values(self.rows_with(&join.conditions, rows), plan);
            }
            demand.rows = about(&rows, input);
            demand
        };
        plan.children().iter().enumerate().map(on_input).collect()
    }
}

/// Whether one row of the operator's result depends on several rows of its input.
fn combines_rows(operator: &Logical) -> bool {
    match operator {
        Logical::Aggregate(_) | Logical::Window(_) => true,
        Logical::Distinct(distinct) => distinct.first_by.is_some(),
        Logical::Union(union) => union.kind == UnionKind::Except,
        _ => false,
    }
}

/// Adds `a < 3` to `a < p.n`, where `p` is a FROM item such as `(SELECT 3 AS n)`.
fn with_known_values(conditions: Vec<Scalar>, join: &Plan) -> Vec<Scalar> {
    let known: HashMap<_, _> = join.non_nullable_items().into_iter().flat_map(lineage::constant_columns).collect();
    if known.is_empty() {
        return conditions;
    }
    let value_of = |column| Some(known.get(&column).map_or(Scalar::Column(column), |&value| value.clone()));
    let copies = implied(&conditions, &|test| test.substitute(&value_of));
    tidy([conditions, copies].concat())
}

/// One reader of a CTE, with its demand in terms of the CTE's columns.
#[derive(Clone, Debug)]
pub struct ReaderDemand {
    pub origin: Origin,
    pub demand: Demand,
}

/// Where a walk has got to.
pub struct Place<'a> {
    pub demand: &'a Demand,
    /// At a producer, all of its readers.
    pub readers: &'a [ReaderDemand],
    /// The blocks around the operator, outermost first.
    pub enclosing: &'a [Plan],
}

/// Visits each operator from the top with its demand, and goes on into whatever `visit` puts in its place.
/// A producer is visited after all of its readers.
pub fn walk(plan: &Plan, visit: &mut dyn FnMut(&Plan, &Place) -> Plan) -> Plan {
    let mut walk = Walk { visit, readers: HashMap::new(), enclosing: Vec::new() };
    walk.descend(plan, &Demand::everything(plan, Some(Use::Read)))
}

struct Walk<'a> {
    visit: &'a mut dyn FnMut(&Plan, &Place) -> Plan,
    readers: HashMap<CteId, Vec<ReaderDemand>>,
    enclosing: Vec<Plan>,
}

impl Walk<'_> {
    fn descend(&mut self, plan: &Plan, demand: &Demand) -> Plan {
        let mut readers = Vec::new();
        let mut merged = Demand::default();
        let demand = match plan.logical() {
            Some(Logical::CteProducer(producer)) => {
                readers = self.readers.remove(&producer.cte).unwrap_or_default();
                let uses = readers.iter().flat_map(|reader| &reader.demand.columns);
                uses.for_each(|(&column, &usage)| merged.add(column, usage));
                merged.raises_before_test = readers.iter().any(|reader| reader.demand.raises_before_test);
                merged.accepts_nulls = readers.iter().any(|reader| reader.demand.accepts_nulls);
                &merged
            }
            Some(Logical::CteConsumer(consumer)) => {
                let reader = ReaderDemand { origin: plan.origin(), demand: demand.on_source(consumer.source) };
                self.readers.entry(consumer.cte).or_default().push(reader);
                demand
            }
            _ => demand,
        };
        let plan = (self.visit)(plan, &Place { demand, readers: &readers, enclosing: &self.enclosing });
        if plan.children().is_empty() {
            return plan;
        }
        let depth = self.enclosing.len();
        if matches!(plan.logical(), Some(Logical::Output(_))) {
            self.enclosing.push(plan.clone());
        }
        let mut children = plan.children().to_vec();
        let mut order: Vec<_> = children.iter_mut().zip(demand.on_children(&plan)).collect();
        order.rotate_left(plan.input_index());
        for (child, demand) in order {
            *child = self.descend(child, &demand);
        }
        self.enclosing.truncate(depth);
        plan.with_children(children)
    }
}
