//! `topn_below_join`
//!
//! ```sql
//! SELECT DISTINCT ON (s.id) * FROM s JOIN r ON r.sensor = s.id ORDER BY s.id, r.at DESC   -- reads, in place of r,
//! SELECT * FROM (SELECT *, row_number() OVER (PARTITION BY sensor ORDER BY at DESC) AS n FROM r) x WHERE n <= 1
//! ```
//!
//! Rows of a table that agree on every column which joins or partitions them get the same partners, and land in the same
//! partitions. A row that ranks past the bound among them therefore ranks past it above the join too, where the first
//! cut stays. Alone, the table can be read by jumping through an index. The search decides by cost.

use crate::optimizer::analysis::rank_bound::as_filter;
use crate::optimizer::decision::Hazards;
use crate::optimizer::edit::EarlyCut;
use crate::optimizer::plan::facts::Facts;
use crate::optimizer::plan::{
    Column, Definition, Filter, FilterKind, Join, Key, Logical, PartitionTopN, Plan, Scalar, Source,
};
use crate::optimizer::report::Decline;
use crate::optimizer::rules::implement::INDEX_TOPN;
use crate::optimizer::rules::pattern::operator;
use crate::optimizer::rules::{Context, Family, Outcome, Phase, Rule};

pub const RULE: Rule = Rule {
    name: "topn_below_join",
    phase: Phase::OfferCut,
    family: Family::TopN,
    pattern: operator!(PartitionTopN),
    apply,
};

fn apply(plan: &Plan, context: &Context) -> Outcome {
    let (Some(Logical::PartitionTopN(outer)), Some(cut)) = (plan.logical(), early_cut(plan)) else {
        return Err(Decline::NotApplicable);
    };
    // The exact cut above the join must exist, and push-down leaves out a cut that has no allowed strategy.
    if cut.needs_exact_cut_above {
        INDEX_TOPN.allowed(context.settings)?;
    }
    let inner = PartitionTopN {
        partition: cut.partition.iter().map(|&column| Key::by_default_equality(column)).collect(),
        order: cut.order.iter().map(|&(column, index)| outer.order[index].of_column(column)).collect(),
        bound: cut.bound.clone(),
        ..outer.clone()
    };
    Ok(with_table_cut(plan, &cut, &inner))
}

fn with_table_cut(plan: &Plan, cut: &EarlyCut, inner: &PartitionTopN) -> Plan {
    if plan.origin() != cut.table {
        return plan.with_children(plan.children().iter().map(|child| with_table_cut(child, cut, inner)).collect());
    }
    let filter = Filter { kind: FilterKind::Moved, conditions: cut.filter.clone(), passes_keys: false };
    plan.under(Logical::Filter(filter)).under(Logical::PartitionTopN(inner.clone()))
}

/// Whether the windows above a cut depend on the rows that it drops, so that none may go any earlier.
pub fn needs_dropped_rows(counting_windows: &[u32], hazards: &Hazards) -> bool {
    !counting_windows.is_empty() || !hazards.spoiled_functions.is_empty()
}

/// The cut of one table that follows from the PartitionTopN `plan`.
pub fn early_cut(plan: &Plan) -> Option<EarlyCut> {
    let Logical::PartitionTopN(outer) = plan.logical()? else { return None };
    let counts_calls = plan.facts().any(Facts::VOLATILE | Facts::RETURNS_SET);
    if counts_calls || needs_dropped_rows(&outer.counting_windows, &outer.hazards) {
        return None;
    }
    let (definitions, rows) = match plan.input()?.logical()? {
        Logical::Project(definitions) => (definitions.as_slice(), plan.input()?.input()?),
        _ => (&[][..], plan.input()?),
    };
    let mut sorted_by = outer.order.iter().filter_map(|key| value_of(key, definitions).as_column());
    sorted_by.find_map(|column| cut_of_table(outer, definitions, rows, column.source))
}

fn cut_of_table(outer: &PartitionTopN, definitions: &[Definition], rows: &Plan, source: Source) -> Option<EarlyCut> {
    let mut cut = EarlyCut {
        table: Default::default(),
        ranking: outer.clause,
        function: outer.function,
        partition: Vec::new(),
        order: own_keys(&outer.order, definitions, source)?,
        bound: as_filter(&outer.bound)?,
        filter: Vec::new(),
        moved: Vec::new(),
        needs_exact_cut_above: outer.hazards.needs_exact_cut,
    };
    let own_partition = own_keys(&outer.partition, definitions, source)?;
    if !own_partition.iter().all(|&(_, index)| outer.partition[index].standard) {
        return None;
    }
    cut.partition.extend(own_partition.into_iter().map(|(column, _)| column));
    let found = trace(rows, source, &mut cut)?;
    cut.partition.sort_unstable();
    cut.partition.dedup();
    let mut columns = cut.partition.iter().chain(cut.order.iter().map(|(column, _)| column));
    let ranks_within_groups = cut.order.iter().any(|(column, _)| !cut.partition.contains(column));
    let has_index = cut.partition.iter().any(|column| found.indexed.contains(&column.position));
    (found.is_joined && has_index && ranks_within_groups && columns.all(|column| column.position > 0)).then_some(cut)
}

fn value_of<'a>(key: &'a Key, definitions: &'a [Definition]) -> &'a Scalar {
    let defined = definitions.iter().find(|definition| key.value.as_column() == Some(definition.column));
    defined.map_or(&key.value, |definition| &definition.value)
}

/// The keys that read the table, with their places. `None` unless each is a plain column.
fn own_keys(keys: &[Key], definitions: &[Definition], source: Source) -> Option<Vec<(Column, usize)>> {
    let values = keys.iter().map(|key| value_of(key, definitions)).enumerate();
    let own = values.filter(|(_, value)| !value.reads_only(&|column| column.source != source));
    own.map(|(index, value)| Some((value.as_column()?, index))).collect()
}

/// The table, as seen from an operator above it.
struct Found<'a> {
    indexed: &'a [i32],
    is_joined: bool,
    is_nullable: bool,
}

/// Finds the table below `plan`. Each condition on the way that reads it moves below the cut, or adds partition keys.
fn trace<'a>(plan: &'a Plan, source: Source, cut: &mut EarlyCut) -> Option<Found<'a>> {
    let (found, filters_table) = match plan.logical()? {
        Logical::Scan(scan) if scan.source == source && scan.policies.is_empty() && !scan.has_virtual_columns => {
            cut.table = plan.origin();
            return Some(Found { indexed: &scan.indexed, is_joined: false, is_nullable: false });
        }
        Logical::Apply(apply) if apply.hidden.iter().all(|value| value.reads_only(&|c| c.source != source)) => {
            return trace(plan.input()?, source, cut);
        }
        Logical::Filter(Filter { kind: FilterKind::Where, .. }) => {
            let found = trace(plan.input()?, source, cut)?;
            let filters_table = !found.is_nullable;
            (found, filters_table)
        }
        Logical::Join(Join { kind, .. }) => {
            let side = plan.children().iter().position(|input| input.sources().contains(&source))?;
            let below = trace(&plan.children()[side], source, cut)?;
            let is_nullable = below.is_nullable || kind.null_extends(side);
            (Found { is_joined: true, is_nullable, ..below }, !below.is_nullable && !kind.null_extends(1 - side.min(1)))
        }
        _ => return None,
    };
    for (index, condition) in plan.logical()?.conditions().iter().enumerate() {
        let own: Vec<_> = condition.columns().into_iter().filter(|column| column.source == source).collect();
        if own.is_empty() {
            continue;
        }
        if filters_table && condition.reads_only(&|column| column.source == source) && condition.is_self_contained() {
            cut.filter.push(condition.clone());
            cut.moved.push((plan.origin(), index));
        } else if condition.facts().any(Facts::IMAGE_SENSITIVE) {
            return None;
        } else {
            cut.partition.extend(own);
        }
    }
    Some(found)
}
