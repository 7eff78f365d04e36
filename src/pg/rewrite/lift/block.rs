//! Lifts one query block, clause by clause in the order in which SQL evaluates them.

use pgrx::pg_sys::{self, CTEMaterialize, CmdType, CommonTableExpr, Query, RTEKind, SortGroupClause, TargetEntry};

use super::aggregate::grouping_call;
use super::call::described;
use super::{DEEPEST_EXPRESSION, Label, Lifter, MOST_EXPRESSION_NODES, Scope};
use crate::optimizer::DEEPEST_PLAN;
use crate::optimizer::plan::facts::Facts;
use crate::optimizer::plan::{
    Aggregate, Block, Column, Comparison, CteId, CteKind, CteProducer, Definition, Distinct, Handle, Key, Limit,
    Logical, Opaque, OperatorId, Output, Plan, Scalar, Source,
};
use crate::pg::catalog::types::ValueType;
use crate::pg::ffi::compat::parse::take_merge_condition;
use crate::pg::ffi::compat::privileges::{own_entry_of_view, privilege_check};
use crate::pg::ffi::errors::{check_recursion, depth_limit};
use crate::pg::ffi::node::{Node, rust_string};
use crate::pg::ffi::walk::{conjuncts, descendants, expressions_of};
use crate::pg::report::setback::Setback;
use crate::pg::rewrite::blocks::is_live;
use crate::pg::rewrite::carrier;

pub(super) struct Target {
    entry: Node<TargetEntry>,
    pub value: Scalar,
    /// Holds the value above the block's projection.
    column: Column,
}

pub(super) type Targets = [Target];

impl Lifter<'_> {
    pub(super) fn block(&mut self, query: Node<Query>) -> Option<Plan> {
        check_recursion();
        for (_, depth) in descendants(expressions_of(query)) {
            self.nodes += 1;
            if depth > depth_limit(DEEPEST_EXPRESSION) || self.nodes > MOST_EXPRESSION_NODES {
                return self.step_aside(Setback::TooLarge);
            }
        }
        let id = self.blocks.id_of(query)?;

        let entries = self.name_entries(id, query);
        self.scopes.push(Scope {
            id,
            query,
            entries,
            computed_columns: 0,
            aggregates: Vec::new(),
            window_functions: Vec::new(),
            sublinks: Vec::new(),
            is_in_sublink_test: false,
            lifted_sublinks: Default::default(),
            hidden: Vec::new(),
            read_from_inside: Vec::new(),
            // A block that returns a literal which still lacks a type cannot become a CTE.
            self_contained: query.result_types().iter().all(|column| column.oid != pg_sys::UNKNOWNOID),
        });
        let ctes = query.ctes().into_iter().filter(is_live).map(|cte| self.producer(cte)).collect::<Option<_>>()?;
        let block = match query.commandType {
            CmdType::CMD_SELECT => self.select(query)?,
            _ => self.modification(query)?,
        };
        let (checks, cache) = (self.other_checks()?, carrier::find_key_cache(query));
        let Scope { entries, sublinks, hidden, self_contained, .. } = self.scopes.pop()?;
        let output = Output { checks, self_contained, cache, ..block.output };
        // Dropping a plan recurses, so one that is too deep must not even be built.
        let is_shallow = |depth: usize| depth < depth_limit(DEEPEST_PLAN);
        let block = Block { id, ctes, sublinks, hidden, output, ..block };
        let plan = if is_shallow(block.ctes.len()) { Some(block.into_plan()?) } else { None };
        let Some(plan) = plan.filter(|plan| is_shallow(plan.depth())) else {
            return self.step_aside(Setback::TooLarge);
        };
        self.parts.insert(id, (plan.clone(), entries.iter().map(|entry| entry.source).collect()));
        Some(plan)
    }

    fn producer(&mut self, cte: Node<CommonTableExpr>) -> Option<Plan> {
        let query = cte.query()?;
        let (body, id) = (self.block(query)?, self.blocks.id_of(query)?);
        let explicitly = cte.ctematerialized == CTEMaterialize::CTEMaterializeNever;
        let reads_work_table = || body.operators().any(Logical::is_work_table);
        // This mirrors `SS_process_ctes` in subselect.c, which inlines a CTE whose only volatile call is a default
        // argument.
        let has_side_effects = body.operators().any(|it| matches!(it, Logical::Opaque(o) if o.facts.any(Facts::VOLATILE)))
            // SAFETY: the query is well formed.
            || unsafe { pg_sys::contain_volatile_functions(query.as_ptr()) };
        let kind = match cte.ctematerialized {
            _ if cte.cterecursive => CteKind::Recursive,
            _ if has_side_effects => CteKind::SideEffects,
            CTEMaterialize::CTEMaterializeAlways if !body.facts().any(Facts::VOLATILE) => CteKind::Materialized,
            CTEMaterialize::CTEMaterializeAlways => CteKind::SideEffects,
            _ if cte.cterefcount == 1 => CteKind::Inlined { explicitly },
            CTEMaterialize::CTEMaterializeNever if reads_work_table() => CteKind::Materialized,
            CTEMaterialize::CTEMaterializeNever => CteKind::Inlined { explicitly },
            _ if body.facts().any(Facts::VOLATILE) => CteKind::SideEffects,
            _ => CteKind::Stored,
        };
        let if_inlined = body.facts() | Facts::CAN_RAISE | Facts::IMAGE_SENSITIVE;
        self.reader_facts.insert(id, if_inlined.when(matches!(kind, CteKind::Inlined { .. })));
        let (width, references) = (cte.columns().len(), self.blocks.block(id).references);
        let producer = CteProducer { cte: CteId::Written(id), kind, width, references, pruned: Vec::new() };
        Some(Plan::new(Logical::CteProducer(producer), vec![body], self.origin(0)))
    }

    fn select(&mut self, query: Node<Query>) -> Option<Block> {
        let (join_tree, mut block) = (query.join_tree()?, Block::default());
        block.from = match query.set_operation() {
            Some(operation) => vec![self.set_operation(operation)?],
            None => self.members_of_from(join_tree.items())?,
        };
        block.filter = self.scalars(conjuncts(join_tree.condition()))?;
        let targets = self.targets(query)?;
        block.having = self.scalars(conjuncts(query.having()))?;
        block.windows = self.windows(&targets)?;
        let limit = Limit {
            count: self.scalars(query.limit_count())?.pop(),
            offset: self.scalars(query.limit_offset())?.pop(),
            with_ties: query.limitOption == pg_sys::LimitOption::LIMIT_OPTION_WITH_TIES,
        };
        block.limit = Some(limit).filter(|limit| limit.count.is_some() || limit.offset.is_some());
        if query.hasAggs || !query.groupClause.is_null() || !query.groupingSets.is_null() || !block.having.is_empty() {
            block.aggregate = Some(self.aggregation(query, &targets)?);
        }
        let computed = targets.iter().filter(|target| target.value.as_column().is_none());
        block.projections = computed.map(|it| Definition { column: it.column, value: it.value.clone() }).collect();
        block.order = self.keys(query.sort_keys(), &targets, |target| Scalar::Column(target.column))?;
        if !query.distinctClause.is_null() {
            block.distinct = Some(self.distinct(query, &targets, &block.order)?);
        }
        block.side_effects = (!query.rowMarks.is_null()).then(|| self.side_effects("LockRows", Vec::new()));
        block.output.columns = targets.iter().filter(|it| !it.entry.resjunk).map(|target| target.column).collect();
        Some(block)
    }

    /// INSERT, UPDATE, DELETE or MERGE. Only the rows that it reads are modelled.
    fn modification(&mut self, query: Node<Query>) -> Option<Block> {
        let join_tree = query.join_tree()?;
        let from = self.members_of_from(join_tree.items())?;
        let rest = query.shallow_copy();
        // A source row that fails a MERGE's join condition is still used, so that condition is no filter.
        let merge_condition = self.scalars(take_merge_condition(rest))?;
        self.scope()?.hidden.extend(merge_condition);
        let filter =
            self.scalars(conjuncts(join_tree.condition().filter(|_| query.commandType != CmdType::CMD_MERGE)))?;
        rest.edit(|rest| (rest.jointree, rest.rtable) = (std::ptr::null_mut(), std::ptr::null_mut()));
        let unread =
            self.scope()?.entries.iter().filter(|entry| !entry.is_lifted).flat_map(|entry| entry.node.policies());
        let expressions: Vec<_> = expressions_of(rest).into_iter().chain(unread).collect();
        let arguments = self.scalars(expressions.into_iter().flat_map(outermost_expressions))?;
        Some(Block { from, filter, side_effects: Some(self.side_effects("Modify", arguments)), ..Block::default() })
    }

    fn side_effects(&self, label: &'static str, arguments: Vec<Scalar>) -> Opaque {
        let identity = self.templates.unique(label);
        Opaque { label, source: Source::OUTPUT, width: 0, identity, arguments, facts: Facts::VOLATILE }
    }

    fn targets(&mut self, query: Node<Query>) -> Option<Vec<Target>> {
        let entries = query.targets();
        let values = self.scalars(entries.iter().map(|entry| entry.value()).collect::<Option<Vec<_>>>()?)?;
        // A grouping set that lacks a key puts NULL in its place, even if the key is a literal or a COALESCE.
        let is_key = |entry: &Node<TargetEntry>| {
            query.group_keys().iter().any(|key| key.tleSortGroupRef == entry.ressortgroupref)
        };
        let may_hide_null = !query.groupingSets.is_null()
            && entries.iter().zip(&values).any(|(entry, value)| value.as_column().is_none() && is_key(entry));
        let grouping_set = if may_hide_null { Some(self.current_grouping_set()?) } else { None };
        let lift = |(entry, mut value): (Node<TargetEntry>, Scalar)| {
            if let Some(set) = grouping_set.filter(|_| value.as_column().is_none()) {
                let template = self.templates.description("by_grouping_set({})".to_owned());
                value = described(template, Facts::IMMOVABLE, vec![value, Scalar::Column(set)]);
            }
            let label = || if entry.resname.is_null() { Label::Value(value.clone()) } else { Label::Named(entry) };
            let column = match value.as_column() {
                Some(column) if column.source != Source::COMPUTED || entry.resname.is_null() => column,
                Some(column) => self.computed.insert((self.origin(0).block, column), label()).map(|_| column)?,
                None => self.new_column(label())?,
            };
            Some(Target { entry, value, column })
        };
        entries.into_iter().zip(values).map(lift).collect()
    }

    /// A column of the block's Aggregate that stands for the grouping set which a row belongs to.
    fn current_grouping_set(&mut self) -> Option<Column> {
        let value = described(self.templates.description("GROUPING()".to_owned()), Facts::IMMOVABLE, Vec::new());
        let column = self.new_column(Label::Value(value.clone()))?;
        self.scope()?.aggregates.push(grouping_call(Definition { column, value }));
        Some(column)
    }

    fn aggregation(&mut self, query: Node<Query>, targets: &Targets) -> Option<Aggregate> {
        let grouping_sets = query.grouping_sets().map(|sets| {
            // The sets name their keys by `tleSortGroupRef`, which a `Key` leaves out. The text omits only locations.
            let references: Vec<_> = query.group_keys().iter().map(|key| key.tleSortGroupRef).collect();
            // SAFETY: the list is well formed, and its text is a C string.
            let text = unsafe { rust_string(pg_sys::nodeToString(sets.as_ptr())) }.unwrap_or_default();
            let shape: Vec<_> = text
                .split(":location")
                .map(|part| part.trim_start_matches([' ', '-']).trim_start_matches(|c: char| c.is_ascii_digit()))
                .collect();
            self.templates.description(format!("{shape:?} {references:?} {}", query.groupDistinct))
        });
        Some(Aggregate {
            keys: self.keys(query.group_keys(), targets, |target| target.value.clone())?,
            grouping_sets,
            calls: std::mem::take(&mut self.scope()?.aggregates),
        })
    }

    fn distinct(&mut self, query: Node<Query>, targets: &Targets, order: &[Key]) -> Option<Distinct> {
        let keys = self.keys(query.distinct_keys(), targets, |target| Scalar::Column(target.column))?;
        let rest = order.iter().filter(|key| !keys.iter().any(|distinct| distinct.groups_like(key)));
        let first_by = query.hasDistinctOn.then(|| rest.cloned().collect());
        Some(Distinct { keys, first_by })
    }

    pub(super) fn keys(
        &mut self,
        clauses: Vec<Node<SortGroupClause>>,
        targets: &Targets,
        value: impl Fn(&Target) -> Scalar,
    ) -> Option<Vec<Key>> {
        let key = |clause: Node<SortGroupClause>| {
            let target = target_of(clause, targets)?;
            Some(lifted_key(value(target), clause, ValueType::of(target.entry.value()?)))
        };
        clauses.into_iter().map(key).collect()
    }

    /// The privilege checks on entries that the join tree does not read.
    fn other_checks(&mut self) -> Option<Vec<Handle>> {
        let scope = self.scopes.last()?;
        let unread = scope.entries.iter().filter(|entry| !entry.is_lifted && entry.node.rtekind != RTEKind::RTE_JOIN);
        if unread.clone().any(|entry| entry.node.rtekind == RTEKind::RTE_CTE) {
            return self.step_aside(Setback::Unsupported("a reference to a CTE outside its FROM lists"));
        }
        // A view's own check names the columns that one reader uses, so it is no part of what the body computes.
        let own = own_entry_of_view(scope.query);
        let checks =
            unread.filter(|entry| Some(entry.node) != own).filter_map(|entry| privilege_check(scope.query, entry.node));
        Some(checks.map(|check| self.templates.description(check)).collect())
    }
}

/// The key that `clause` makes of a value of this type.
pub fn lifted_key(value: Scalar, clause: Node<SortGroupClause>, of_type: ValueType) -> Key {
    let direction = of_type.comparison(clause.sortop);
    let standard = direction.is_some() && of_type.comparison(clause.eqop) == Some(Comparison::Equal);
    Key {
        value,
        equality: OperatorId(clause.eqop.to_u32()),
        order: OperatorId(clause.sortop.to_u32()),
        descending: direction == Some(Comparison::Greater),
        nulls_first: clause.nulls_first,
        standard,
        is_equalimage: standard && of_type.is_equalimage(),
        is_collatable: of_type.collation != pg_sys::InvalidOid,
        hashable: clause.hashable,
    }
}

fn target_of(clause: Node<SortGroupClause>, targets: &Targets) -> Option<&Target> {
    targets.iter().find(|target| target.entry.ressortgroupref == clause.tleSortGroupRef)
}

/// The expressions inside the clauses of a statement that changes data.
fn outermost_expressions(node: Node) -> Vec<Node> {
    use pg_sys::NodeTag::{T_InferenceElem, T_MergeAction, T_OnConflictExpr, T_TargetEntry, T_WithCheckOption};
    match node.tag() {
        T_TargetEntry | T_OnConflictExpr | T_InferenceElem | T_MergeAction | T_WithCheckOption => {
            crate::pg::ffi::walk::children(node).into_iter().flat_map(outermost_expressions).collect()
        }
        _ => vec![node],
    }
}
