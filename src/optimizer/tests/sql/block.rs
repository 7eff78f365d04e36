//! Query blocks, clause by clause.

use sqlparser::ast::{self, CteAsMaterialized, Expr, OrderByExpr, OrderByOptions, Query, Select, SelectItem, SetExpr};

use super::{Cte, Lifter, Scope};
use crate::optimizer::plan::facts::Facts;
use crate::optimizer::plan::{
    Aggregate, Block, BlockId, Column, CteId, CteKind, CteProducer, Definition, Distinct, Key, Limit, Logical,
    OperatorId, Output, Plan, Scalar, Source,
};

const ASCENDING: OrderByOptions = OrderByOptions { asc: None, nulls_first: None };

struct Target {
    /// `None` if it is only there to sort by.
    name: Option<String>,
    definition: Definition,
}

pub(super) fn default_key(value: Scalar, descending: bool) -> Key {
    let (equality, order) = (OperatorId(1), OperatorId(if descending { 3 } else { 2 }));
    Key {
        value,
        equality,
        order,
        descending,
        nulls_first: descending,
        standard: true,
        is_equalimage: true,
        is_collatable: false,
        hashable: true,
    }
}

impl Lifter {
    pub(super) fn query(&mut self, name: &str, query: &Query) -> Plan {
        self.block(name, &query.body, Some(query))
    }

    /// `query` has the clauses around the body. A bare branch of a set operation has none.
    pub(super) fn block(&mut self, name: &str, body: &SetExpr, query: Option<&Query>) -> Plan {
        let id = BlockId(self.labels.blocks.len() as u32);
        self.labels.blocks.push(name.to_owned());
        self.scopes.push(Scope { id, ..Scope::default() });
        let ctes = query.and_then(|query| query.with.as_ref());
        let ctes = ctes.iter().flat_map(|with| with.cte_tables.iter().map(|cte| (cte, with.recursive)));
        let ctes = ctes.map(|(cte, recursive)| self.producer(cte, recursive)).collect();
        let (block, targets) = match body {
            SetExpr::Select(select) => self.select(select, query),
            _ => (Block { from: vec![self.set_operation(body)], ..Block::default() }, self.all_columns()),
        };

        let mut columns = Vec::new();
        for (name, column) in targets.into_iter().filter_map(|target| Some((target.name?, target.definition.column))) {
            columns.push(column);
            self.labels.columns.insert((id, Source::OUTPUT.column(columns.len())), name);
        }
        let Scope { is_tied, sublinks, hidden, .. } = self.scopes.pop().unwrap();
        let output = Output { columns, self_contained: !is_tied, ..Output::default() };
        Block { id, ctes, sublinks, hidden, output, ..block }.into_plan().unwrap()
    }

    fn producer(&mut self, cte: &ast::Cte, recursive: bool) -> Plan {
        let (name, id) = (cte.alias.name.to_string(), BlockId(self.labels.blocks.len() as u32));
        if recursive {
            let columns = cte.alias.columns.iter().map(|column| column.name.to_string()).collect();
            self.scope().ctes.push(Cte { name: name.clone(), body: id, columns, reader_facts: None });
        }
        let body = self.query(&name, &cte.query);
        let references = self.references.get(&id).copied().unwrap_or(0);
        let explicitly = cte.materialized == Some(CteAsMaterialized::NotMaterialized);
        let kind = match cte.materialized {
            _ if recursive => CteKind::Recursive,
            _ if body.facts().any(Facts::VOLATILE) => CteKind::SideEffects,
            Some(CteAsMaterialized::Materialized) => CteKind::Materialized,
            _ if explicitly || references == 1 => CteKind::Inlined { explicitly },
            _ => CteKind::Stored,
        };
        let if_inlined = body.facts() | Facts::CAN_RAISE | Facts::IMAGE_SENSITIVE;
        let reader_facts = Some(if_inlined.when(matches!(kind, CteKind::Inlined { .. })));
        let columns = self.labels.results(id);
        let producer =
            CteProducer { cte: CteId::Written(id), kind, width: columns.len(), references, pruned: Vec::new() };
        self.scope().ctes.push(Cte { name, body: id, columns, reader_facts });
        self.node(Logical::CteProducer(producer), vec![body])
    }

    fn select(&mut self, select: &Select, query: Option<&Query>) -> (Block, Vec<Target>) {
        let from = self.product(&select.from);
        let filter = self.conjuncts(select.selection.as_ref());
        let mut targets: Vec<_> = select.projection.iter().flat_map(|item| self.targets(item)).collect();
        let having = self.conjuncts(select.having.as_ref());
        let order: Vec<_> =
            order_of(query).iter().map(|by| self.sort_key(&by.expr, by.options, &mut targets)).collect();
        let distinct = select.distinct.as_ref().map(|distinct| self.distinct(distinct, &order, &mut targets));
        let limit = query.and_then(|query| self.limit(query));
        let ast::GroupByExpr::Expressions(group_by, _) = &select.group_by else { panic!("{select}") };
        let keys = self.group_keys(group_by);

        let calls = std::mem::take(&mut self.scope().aggregates);
        let aggregate =
            (!calls.is_empty() || !keys.is_empty()).then_some(Aggregate { keys, grouping_sets: None, calls });
        let windows = std::mem::take(&mut self.scope().windows);
        let computed = targets.iter().map(|target| target.definition.clone());
        let projections = computed.filter(|definition| definition.value.as_column().is_none()).collect();
        (
            Block { from, filter, aggregate, having, windows, projections, distinct, order, limit, ..Block::default() },
            targets,
        )
    }

    fn all_columns(&mut self) -> Vec<Target> {
        let target = |column| Target {
            name: Some(self.labels.columns[&(self.block_id(), column)].clone()),
            definition: Definition { column, value: Scalar::Column(column) },
        };
        self.scopes.last().unwrap().columns.iter().copied().map(target).collect()
    }

    fn targets(&mut self, item: &SelectItem) -> Vec<Target> {
        let (expr, name) = match item {
            SelectItem::ExprWithAlias { expr, alias } => (expr, alias.to_string()),
            SelectItem::UnnamedExpr(expr @ Expr::CompoundIdentifier(parts)) => (expr, parts[1].to_string()),
            SelectItem::UnnamedExpr(expr) => (expr, expr.to_string()),
            SelectItem::Wildcard(_) => return self.all_columns(),
            SelectItem::QualifiedWildcard(..) => panic!("{item}"),
        };
        let definition = self.definition(expr);
        if definition.column.source == Source::COMPUTED {
            self.labels.columns.insert((self.block_id(), definition.column), name.clone());
        }
        vec![Target { name: Some(name), definition }]
    }

    fn definition(&mut self, expr: &Expr) -> Definition {
        let value = self.scalar(expr);
        Definition { column: value.as_column().unwrap_or_else(|| self.new_column(expr.to_string())), value }
    }

    fn sort_key(&mut self, expr: &Expr, options: OrderByOptions, targets: &mut Vec<Target>) -> Key {
        let index = targets.iter().position(|target| target.name == Some(expr.to_string())).unwrap_or_else(|| {
            targets.push(Target { name: None, definition: self.definition(expr) });
            targets.len() - 1
        });
        self.key(targets[index].definition.column, options)
    }

    pub(super) fn group_keys(&mut self, exprs: &[Expr]) -> Vec<Key> {
        exprs.iter().map(|expr| self.column_key(expr, ASCENDING)).collect()
    }

    pub(super) fn column_key(&mut self, expr: &Expr, options: OrderByOptions) -> Key {
        let column = self.scalar(expr).as_column().expect("a plain column");
        self.key(column, options)
    }

    fn key(&mut self, column: Column, options: OrderByOptions) -> Key {
        let (value, descending) = (Scalar::Column(column), options.asc == Some(false));
        Key {
            nulls_first: options.nulls_first.unwrap_or(descending),
            is_equalimage: !self.is_called(&value, "n"),
            is_collatable: false,
            hashable: !self.is_called(&value, "bits"),
            ..default_key(value, descending)
        }
    }

    fn distinct(&mut self, distinct: &ast::Distinct, order: &[Key], targets: &mut Vec<Target>) -> Distinct {
        let ast::Distinct::On(on) = distinct else {
            let keys = targets.iter().map(|target| self.key(target.definition.column, ASCENDING)).collect();
            return Distinct { keys, first_by: None };
        };
        let keys: Vec<_> = on.iter().map(|expr| self.sort_key(expr, ASCENDING, targets)).collect();
        let rest = order.iter().filter(|key| !keys.iter().any(|distinct| distinct.groups_like(key)));
        Distinct { first_by: Some(rest.cloned().collect()), keys }
    }

    fn limit(&mut self, query: &Query) -> Option<Limit> {
        let (count, offset) = match &query.limit_clause {
            Some(ast::LimitClause::LimitOffset { limit, offset, .. }) => (limit.as_ref(), offset.as_ref()),
            _ => (None, None),
        };
        let fetch = query.fetch.as_ref();
        let count = count.or(fetch.and_then(|fetch| fetch.quantity.as_ref())).map(|count| self.scalar(count));
        let offset = offset.map(|offset| self.scalar(&offset.value));
        let with_ties = fetch.is_some_and(|fetch| fetch.with_ties);
        (count.is_some() || offset.is_some()).then_some(Limit { count, offset, with_ties })
    }
}

fn order_of(query: Option<&Query>) -> &[OrderByExpr] {
    match query.and_then(|query| query.order_by.as_ref()).map(|order| &order.kind) {
        Some(ast::OrderByKind::Expressions(keys)) => keys,
        _ => &[],
    }
}
