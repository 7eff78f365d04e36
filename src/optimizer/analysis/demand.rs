//! What the rest of a query needs from each part of it: which rows, which columns, and for what.
//!
//! A rewrite may drop some of the rows that fail the demand's conditions, and keep others. Most operators then simply
//! pass on fewer rows, but some make rows that PostgreSQL alone never does: an outer join null-extends a row whose
//! partner is gone, and a group that has lost rows gets another sum. Such a row fails the conditions too, so it never
//! reaches the result, yet an expression could raise an error on it first. Where one could, the conditions stop.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::lineage;
use super::order_use::OrderDemand;
use super::predicate::{implied, implied_where, never_evaluated, takes_whole_groups, tidy, with_equal_columns};
use super::restriction::add_restricted_columns;
use crate::optimizer::plan::facts::Facts;
use crate::optimizer::plan::{
    Column, Compare, Comparison, CteKind, Definition, Join, JoinKind, Key, Logical, Meaning, Plan, Scalar, Source,
    Subquery, Union, UnionKind, Use,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Demand {
    /// The columns that are used further up, each with its least harmless use.
    pub columns: BTreeMap<Column, Use>,
    /// A row that fails these conditions has no effect on the result, whether it is produced or not.
    pub rows: Vec<Scalar>,
    pub order: OrderDemand,
    pub volatile: Option<Volatile>,
    /// An expression that can raise stands between here and the place where one of `rows` is tested.
    raises_before_test: bool,
    /// An expression between here and that place is not strict: it may turn a NULL into a value, or let a row pass
    /// because of one.
    accepts_nulls: bool,
    /// The columns on which PostgreSQL may push some condition down to here, whether `rows` lists it or not.
    pub restricted: BTreeSet<Column>,
    /// The columns that are certain to be computed. Constant folding can remove a use, as it does in `x > 0 OR true`.
    pub never_folded: BTreeSet<Column>,
}

/// Why rows that the result does not use must be produced all the same.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Volatile {
    /// A volatile expression is computed for each of them.
    Column,
    /// A volatile condition is tested on them. PostgreSQL may test it before any condition further down, so those
    /// conditions make no row unnecessary.
    Condition,
}

/// Stands in `restricted` for a condition that needs no column, as EXISTS does when it stops at its first row.
const WHOLE_ROW: Column = Column { source: Source::OUTPUT, position: 0 };

impl Demand {
    /// Every row and result column of a block or set operation.
    fn everything(plan: &Plan, usage: Option<Use>) -> Self {
        let width = if let Some(Logical::Output(output)) = plan.logical() { output.columns.len() } else { 0 };
        let columns = (1..=width).filter_map(|position| Some((Source::OUTPUT.column(position), usage?)));
        let columns = BTreeMap::from_iter(columns);
        Self { never_folded: columns.keys().copied().collect(), columns, ..Self::default() }
    }

    pub fn on_statement(root: &Plan) -> Self {
        Self::everything(root, Some(Use::Read))
    }

    /// The demand on a CTE's producer, given that on each reader. Rules decide what follows from the readers'
    /// conditions.
    pub fn on_producer<'a>(readers: impl Iterator<Item = &'a Demand>) -> Self {
        let mut merged = Self { order: OrderDemand::IGNORED, ..Self::default() };
        for reader in readers {
            merged.order = merged.order.and(reader.order);
            reader.columns.iter().for_each(|(&column, &usage)| merged.add(column, usage));
            merged.raises_before_test |= reader.raises_before_test;
            merged.accepts_nulls |= reader.accepts_nulls;
        }
        merged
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

    /// Records how the columns of `value` are used, given how `value` itself is.
    fn add_value(&mut self, value: &Scalar, usage: Use) {
        // A hash join computes each side of an equality on its own input. So an error on one side says nothing about
        // the columns of the other.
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

    /// Records that `value` is certain to be computed. So are its columns, unless it may skip an argument.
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
        renamed.order.sorted_by = self.order.sorted_by.and_then(&rename);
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
        if matches!(operator, Logical::Window(_)) {
            // What stands above a window is computed only for the rows that it returns, and a run condition ends those.
            below.columns.values_mut().filter(|usage| **usage == Use::Read).for_each(|usage| *usage = Use::Conditional);
        }
        for definition in operator.definitions() {
            below.replace_by_inputs(definition, matches!(operator, Logical::Project(_)));
        }
        for key in operator.keys() {
            below.add_value(&key.value, Use::Read);
            below.keep_columns_of(&key.value);
        }
        operator.conditions().iter().for_each(|condition| below.add_condition(condition));
        below.stop_conditions_if_noticed(operator, self);
        below
    }

    /// Turns the demand on a computed column into a demand on the columns that it is computed from. PostgreSQL pushes a
    /// condition through a projection, but not through an aggregate or a window function.
    fn replace_by_inputs(&mut self, Definition { column, value }: &Definition, is_projection: bool) {
        let usage = self.columns.remove(column);
        self.accepts_nulls |= (usage >= Some(Use::Tested) || !self.rows.is_empty()) && !value.propagates_nulls();
        if self.restricted.remove(column) && is_projection {
            self.restricted.extend(value.columns());
        }
        if self.never_folded.remove(column) {
            self.keep_columns_of(value);
        }
        match usage {
            Some(usage) if is_projection => self.add_value(value, usage),
            // PostgreSQL computes an unused expression under a row mark, or in a set operation that it does not
            // flatten. We do not predict where: any that could fail or be noticed keeps its true inputs.
            None if !value.facts().any(Facts::VOLATILE | Facts::RETURNS_SET | Facts::CAN_RAISE) => {}
            None | Some(Use::Incidental) => self.add_value(value, Use::Incidental),
            Some(_) => self.add_value(value, Use::Read),
        }
    }

    fn add_condition(&mut self, condition: &Scalar) {
        self.add_value(condition, Use::Tested);
        self.keep_columns_of(condition);
        // `x IS NOT NULL` is not strict, yet lets no null-extended row pass. For a condition on several columns that is
        // not enough, since an outer join may make only some of them NULL.
        let only_rejects_nulls = BTreeSet::from_iter(condition.columns()).len() == 1
            && condition.rejects_nulls()
            && !condition.facts().any(Facts::CAN_RAISE);
        self.accepts_nulls |= !condition.propagates_nulls() && !only_rejects_nulls;
    }

    /// Forgets `rows` if dropping a row below `operator` could be noticed. `above` is the demand on the operator.
    fn stop_conditions_if_noticed(&mut self, operator: &Logical, above: &Self) {
        let (is_condition, facts) = (operator.tests_rows(), operator.facts());
        // A condition that can raise has marked the columns that it reads as `RaisingTest` instead.
        self.raises_before_test |= facts.any(Facts::CAN_RAISE) && !is_condition && !self.rows.is_empty();
        // A user's aggregate, which counts as costly, may refuse a part of a group that it accepts whole.
        let may_raise_itself = facts.any(Facts::CAN_RAISE) && facts.any(Facts::COSTLY);
        if combines_rows(operator) && (above.may_raise_on_unwanted_row() || may_raise_itself) {
            self.rows.clear();
        }
        if facts.any(Facts::VOLATILE) {
            self.rows.clear();
            self.volatile =
                if is_condition { Some(Volatile::Condition) } else { self.volatile.or(Some(Volatile::Column)) };
        }
    }

    /// The demand on each child of `plan`.
    pub(super) fn on_children(&self, plan: &Plan) -> Vec<Demand> {
        let mut demands = self.on_rows_and_columns(plan);
        (0..).zip(&mut demands).for_each(|(index, it)| it.order = self.order.on_child(plan, index, it.order.sorted_by));
        demands
    }

    fn on_rows_and_columns(&self, plan: &Plan) -> Vec<Demand> {
        let Some(operator) = plan.logical() else { return vec![self.clone(); plan.children().len()] };
        let mut below = self.below_expressions(operator);
        // `restricted` only decides whether a block that can raise may be shared, so other plans skip the work.
        if operator.tests_rows() && plan.facts().any(Facts::CAN_RAISE) {
            add_restricted_columns(plan, &mut below.restricted);
        }
        match operator {
            Logical::Join(join) => below.on_join_inputs(self, join, plan),
            Logical::Apply(apply) => {
                apply.hidden.iter().for_each(|value| below.add_value(value, Use::Tested));
                below.accepts_nulls |= !apply.hidden.is_empty();
                let sublinks = plan.children().iter().skip(1).zip(&apply.sublinks);
                let sublinks = sublinks.map(|(sublink, &(_, usage))| Self::on_sublink(sublink, usage));
                std::iter::once(below).chain(sublinks).collect()
            }
            _ => {
                below.pass_through(operator);
                vec![below; plan.children().len()]
            }
        }
    }

    /// Makes this the demand on the input of an operator that is no Join or Apply.
    fn pass_through(&mut self, operator: &Logical) {
        match operator {
            Logical::Subquery(subquery) => self.enter_subquery(subquery),
            Logical::Output(output) => {
                self.restrict_tested_columns();
                *self = self.renamed(|column| output.columns.get(column.index()?).copied());
            }
            Logical::Filter(filter) => self.rows = self.rows_with(&filter.conditions, self.rows.clone()),
            Logical::Project(definitions) => self.expand_projections(definitions),
            Logical::Aggregate(aggregate) if aggregate.grouping_sets.is_none() && !aggregate.keys.is_empty() => {
                self.keep_whole_groups(std::iter::once(&aggregate.keys));
            }
            Logical::Window(windows) => {
                self.keep_whole_groups(windows.iter().map(|window| &window.partition));
                // As in `check_output_expressions`, PostgreSQL pushes a condition only onto a key of every window.
                if windows.iter().any(|window| window.partition.is_empty()) {
                    self.restricted.clear();
                }
            }
            Logical::Distinct(distinct) => self.keep_whole_groups(std::iter::once(&distinct.keys)),
            // Every row decides which rows are the first, and no condition from above is pushed below a LIMIT.
            Logical::TopN(..) | Logical::Limit(_) => {
                let Self { mut columns, never_folded, .. } = std::mem::take(self);
                columns.values_mut().for_each(|usage| *usage = Use::Conditional.min(*usage));
                (self.columns, self.never_folded) = (columns, never_folded);
            }
            Logical::Union(union) => self.enter_set_operation(union),
            Logical::CteProducer(producer) => {
                self.rows.clear();
                let stored = producer.columns().filter(|column| !producer.pruned.contains(column));
                let usage = if matches!(producer.kind, CteKind::Inlined { .. }) { Use::Incidental } else { Use::Read };
                stored.for_each(|column| self.add(column, usage));
            }
            Logical::Opaque(opaque) => {
                self.rows.clear();
                opaque.arguments.iter().for_each(|value| self.add_value(value, Use::Read));
            }
            Logical::Aggregate(_) | Logical::Scan(_) | Logical::CteConsumer(_) => self.rows.clear(),
            Logical::Sort(_)
            | Logical::PartitionTopN(_)
            | Logical::CteAnchor(_)
            | Logical::Join(_)
            | Logical::Apply(_) => {}
        }
    }

    /// A condition that is not leakproof must not be run behind a security barrier, though it still tells a bound
    /// there.
    fn enter_subquery(&mut self, subquery: &Subquery) {
        *self = self.on_source(subquery.source);
        if subquery.security_barrier {
            let guarded =
                |test: &Scalar| if test.facts().any(Facts::LEAKS) { never_evaluated(test) } else { test.clone() };
            self.rows = implied(&self.rows, &|test| Some(guarded(test)));
        }
    }

    /// Restates `rows` in terms of what the projections read.
    fn expand_projections(&mut self, definitions: &[Definition]) {
        let expand = |column| match definitions.iter().find(|definition| definition.column == column) {
            Some(definition) if definition.value.facts().any(Facts::RETURNS_SET) => None,
            Some(definition) => Some(definition.value.clone()),
            None => Some(Scalar::Column(column)),
        };
        self.rows = implied(&self.rows, &|test| test.substitute(&expand));
    }

    fn enter_set_operation(&mut self, union: &Union) {
        self.restrict_tested_columns();
        self.rows = implied_where(&self.rows, |test| {
            (union.only_appends() || !test.facts().any(Facts::IMAGE_SENSITIVE))
                && test.reads_only(&|column| union.passes_unchanged(column))
        });
        for column in Source::OUTPUT.columns(union.coerced.len()) {
            // Coercing a branch's column can raise an error, and all but UNION ALL compare every column.
            match union.passes_unchanged(column) {
                true if union.only_appends() => {}
                false if self.uses(column, Use::Tested) => self.add(column, Use::RaisingTest),
                false if union.only_appends() => self.add(column, Use::Incidental),
                _ => self.add(column, Use::Read),
            }
        }
    }

    /// The conditions and the `others`, with what follows from their equalities. None counts below a volatile
    /// condition.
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
            // Dropping a row of the nullable side makes a null-extended row, on which an expression above could raise.
            // Strict expressions cannot: they give NULL without calling anything.
            if is_nullable && above.may_raise_on_unwanted_row() && above.accepts_nulls {
                demand.rows.clear();
            }
            // A row with a wrong value joins other rows than it should. A condition that reads only those rows can then
            // raise because of it too.
            demand.raises_before_test = self.may_raise_on_unwanted_row();
            let wanted = std::mem::take(&mut demand.rows);
            let mut rows = if join.kind == JoinKind::Inner { wanted.clone() } else { about(&wanted, input) };
            if is_nullable {
                // The null-extended row that takes the place of a dropped one must fail the condition too.
                rows.retain(Scalar::rejects_nulls);
                // PostgreSQL computes a column of the nullable side as a PlaceHolderVar, perhaps before any condition.
                let used = demand.columns.values_mut().filter(|usage| **usage > Use::Incidental);
                used.for_each(|usage| *usage = Use::Tested.max(*usage));
            }
            // The ON clause drops rows of any side that is not preserved, and carries the other side's conditions over.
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
