//! Where a column's value comes from.

use crate::optimizer::plan::facts::Facts;
use crate::optimizer::plan::{Column, FilterKind, Logical, Plan, Reach, Scalar, Source};

#[derive(Clone, Copy, Debug, Default)]
pub struct Lineage {
    /// The facts of the expressions that a condition on the column would come to contain, once PostgreSQL has pushed it
    /// as far down as it goes.
    pub exposed: Facts,
    /// The facts of everything that computes the column.
    pub whole: Facts,
    /// A condition on the column cannot reach a scan: an aggregate, a window or a limit is in the way.
    pub late: bool,
    /// A condition on the column would compute it a second time.
    pub computed: bool,
    /// The column passes a window whose partition key is not equalimage. A condition could then split a partition.
    pub splittable: bool,
    /// The column is computed from a rank.
    pub ranked: bool,
    /// The column is an unchanged table column that is a key of an index.
    pub indexed: bool,
}

impl Lineage {
    fn of_facts(facts: Facts) -> Self {
        Self { exposed: facts, whole: facts, ..Self::default() }
    }

    fn merge(self, other: Self) -> Self {
        Self {
            exposed: self.exposed | other.exposed,
            whole: self.whole | other.whole,
            late: self.late || other.late,
            computed: self.computed || other.computed,
            splittable: self.splittable || other.splittable,
            ranked: self.ranked || other.ranked,
            indexed: self.indexed || other.indexed,
        }
    }

    /// The lineage of the same value above an operator that no condition on it is pushed through.
    fn sealed(self) -> Self {
        Self { whole: self.whole, ranked: self.ranked, late: true, ..Self::default() }
    }
}

/// The lineage of one of the plan's columns.
pub fn of_column(plan: &Plan, column: Column) -> Lineage {
    of_columns(plan, vec![column])
}

/// The lineage of an expression over the plan's columns.
pub fn of_value(plan: &Plan, value: &Scalar) -> Lineage {
    of_columns(plan, value.columns()).merge(Lineage::of_facts(value.facts()))
}

/// Follows all columns down together, so that each operator is visited once however often they are combined.
fn of_columns(plan: &Plan, mut columns: Vec<Column>) -> Lineage {
    columns.sort_unstable();
    columns.dedup();

    let Some(operator) = plan.logical().filter(|_| !columns.is_empty()) else { return Lineage::default() };
    let below = |columns: Vec<Column>| {
        let inputs = match operator {
            Logical::Join(_) | Logical::Union(_) => plan.children().iter().collect(),
            _ => Vec::from_iter(plan.input()),
        };
        inputs.into_iter().map(|input| of_columns(input, columns.clone())).fold(Lineage::default(), Lineage::merge)
    };
    if let Some(source) = operator.source() {
        columns.retain(|column| column.source == source);
    }
    match operator {
        _ if columns.is_empty() => Lineage::default(),
        Logical::Scan(scan) => Lineage {
            indexed: columns.iter().any(|c| scan.relation.indexed.contains(&c.position)),
            ..Lineage::default()
        },
        Logical::CteConsumer(consumer) => Lineage::of_facts(consumer.facts),
        Logical::Opaque(opaque) => Lineage { whole: operator.facts(), late: true, ..Lineage::of_facts(opaque.facts) },
        Logical::Subquery(_) => below(columns.iter().map(|&c| Column { source: Source::OUTPUT, ..c }).collect()),
        Logical::Output(output) => {
            below(columns.iter().filter_map(|column| output.columns.get(column.index()?).copied()).collect())
        }
        Logical::Union(union) if !columns.iter().all(|&column| union.passes_unchanged(column)) => {
            below(columns).merge(Lineage::of_facts(Facts::CAN_RAISE | Facts::IMAGE_SENSITIVE))
        }
        Logical::TopN(..) | Logical::Limit(_) => below(columns).sealed(),
        // A LATERAL item's column may be any of those that it reads from the others.
        Logical::Apply(apply) if !apply.hidden.is_empty() => {
            let read = below(apply.hidden.iter().flat_map(Scalar::columns).collect());
            below(columns).merge(Lineage { late: false, ranked: false, indexed: false, ..read })
        }
        _ => through_definitions(operator, columns, below),
    }
}

/// The lineage above an operator that may compute some of the columns. `below` gives that of its input's columns.
fn through_definitions(
    operator: &Logical,
    mut columns: Vec<Column>,
    below: impl Fn(Vec<Column>) -> Lineage,
) -> Lineage {
    let mut own = Lineage::default();
    let mut arguments = Vec::new();
    let asked = columns.len();
    for definition in operator.definitions() {
        if let Ok(index) = columns.binary_search(&definition.column) {
            columns.remove(index);
            arguments.extend(definition.value.columns());
            let facts = definition.value.facts();
            let computed = !definition.value.reads_no_column();
            own = own.merge(Lineage { computed, late: facts.any(Facts::RETURNS_SET), ..Lineage::of_facts(facts) });
            own.ranked |= is_rank(operator, definition.column);
        }
    }
    let defines_any = columns.len() < asked;
    match operator {
        Logical::Project(_) => {
            let inputs = below([columns, arguments].concat());
            own.merge(Lineage { indexed: inputs.indexed && !own.computed, ..inputs })
        }
        _ => {
            let mut passed = below(columns.clone());
            passed.late |= !columns.iter().all(|&column| is_in_every_key_list(operator, column));
            // If a key groups by another equality than the default, even a plain comparison may split a group.
            passed.exposed |= Facts::IMAGE_SENSITIVE.when(operator.keys().iter().any(|key| !key.standard));
            if let (Logical::Window(windows), false) = (operator, columns.is_empty()) {
                passed.splittable |= windows.iter().flat_map(|w| &w.partition).any(|key| !key.is_equalimage);
            }
            if defines_any { passed.merge(own.merge(below(arguments)).sealed()) } else { passed }
        }
    }
}

fn is_rank(operator: &Logical, column: Column) -> bool {
    let Logical::Window(windows) = operator else { return false };
    let mut functions = windows.iter().flat_map(|window| &window.functions);
    functions.any(|function| function.definition.column == column && matches!(function.reach, Reach::Rank(_)))
}

/// Whether a window or DISTINCT ON lets a condition on the column through. Other operators always do.
fn is_in_every_key_list(operator: &Logical, column: Column) -> bool {
    let lists = match operator {
        Logical::Window(windows) => windows.iter().map(|window| &window.partition).collect(),
        Logical::Distinct(distinct) => vec![&distinct.keys],
        _ => Vec::new(),
    };
    lists.iter().all(|keys| keys.iter().any(|key| key.value.as_column().is_none_or(|key| key == column)))
}

/// The operators from the top of the plan down through their inputs.
pub fn spine(plan: &Plan) -> impl Iterator<Item = &Logical> {
    std::iter::successors(Some(plan), |plan| plan.input()).filter_map(|plan| plan.logical())
}

/// The columns of a subquery such as `(SELECT 3 AS n)` that have one value throughout the statement, and those values.
pub fn constant_columns(item: &Plan) -> Vec<(Column, &Scalar)> {
    let mut operators = spine(item);
    let (Some(Logical::Subquery(subquery)), Some(Logical::Output(output)), Some(Logical::Project(definitions))) =
        (operators.next(), operators.next(), operators.next())
    else {
        return Vec::new();
    };
    // Grouping sets can turn even a literal into NULL.
    if matches!(operators.next(), Some(Logical::Aggregate(_) | Logical::Window(_) | Logical::Filter(_))) {
        return Vec::new();
    }
    let varies = Facts::VOLATILE | Facts::OUTER_REFERENCE | Facts::SUBLINK | Facts::RETURNS_SET;
    let constant = |(position, column): (usize, &Column)| {
        let value = &definitions.iter().find(|definition| definition.column == *column)?.value;
        (value.reads_no_column() && !value.facts().any(varies)).then(|| (subquery.source.column(position), value))
    };
    (1..).zip(&output.columns).filter_map(constant).collect()
}

/// Whether the plan may leave out a row of something that it reads.
pub fn drops_rows(plan: &Plan) -> bool {
    plan.operators().any(|operator| match operator {
        Logical::Filter(filter) => filter.kind != FilterKind::Implied,
        Logical::Scan(scan) => !scan.policies.is_empty(),
        Logical::Distinct(distinct) => distinct.first_by.is_some(),
        Logical::Union(union) => !union.only_appends(),
        Logical::Project(_) => operator.facts().any(Facts::RETURNS_SET),
        Logical::CteConsumer(consumer) => consumer.facts != Facts::NONE,
        Logical::Opaque(opaque) => opaque.facts.any(Facts::CAN_RAISE),
        Logical::Join(_) | Logical::TopN(..) | Logical::Limit(_) => true,
        _ => false,
    })
}

/// Whether the plan treats rows that compare equal as one group.
pub fn groups_rows(plan: &Plan) -> bool {
    plan.operators().any(|operator| match operator {
        Logical::Aggregate(_) | Logical::Window(_) | Logical::Distinct(_) => true,
        Logical::Union(union) => !union.only_appends(),
        Logical::CteConsumer(consumer) => consumer.facts != Facts::NONE,
        Logical::Opaque(opaque) => opaque.facts.any(Facts::IMAGE_SENSITIVE),
        _ => false,
    })
}

/// The facts of what the plan evaluates even if none of its columns is used.
pub fn unavoidable_facts(plan: &Plan) -> Facts {
    let own = |plan: &Plan| {
        let Some(operator) = plan.logical() else { return Facts::NONE };
        let keys = operator.keys().into_iter().map(|key| &key.value);
        let values = operator.conditions().iter().chain(keys);
        let lineages = values.flat_map(|value| plan.children().iter().map(|child| of_value(child, value).whole));
        match operator {
            Logical::Project(_) | Logical::Aggregate(_) | Logical::Window(_) => lineages.collect(),
            Logical::Union(union) if !union.only_appends() => plan.facts(),
            _ => operator.facts() | lineages.collect(),
        }
    };
    plan.descendants().map(own).collect()
}
