//! Lifts FROM items, joins and set operations.

use std::collections::HashSet;
use std::rc::Rc;

use pgrx::pg_sys::{
    self, FromExpr, JoinExpr, JoinType, Oid, Query, RTEKind, RangeTblEntry, RangeTblRef, SetOperation, SetOperationStmt,
};

use super::call::described;
use super::{Entry, Lifter};
use crate::optimizer::plan::facts::Facts;
use crate::optimizer::plan::{
    BlockId, CteConsumer, CteId, Join, JoinKind, Logical, Opaque, Plan, Relation, Scalar, Scan, Source, Subquery,
    Union, UnionKind, WORK_TABLE,
};
use crate::optimizer::rules::CatalogDetail;
use crate::pg::catalog::expr_facts::Invocation;
use crate::pg::catalog::foreign::{is_remote, locks_or_changes_foreign_rows};
use crate::pg::catalog::relation::{
    dropped_columns, has_foreign_descendant, has_virtual_columns, indexes_of, is_never_null, unique_keys,
};
use crate::pg::catalog::types::ValueType;
use crate::pg::ffi::compat::privileges::checked_role;
use crate::pg::ffi::compat::privileges::{own_entry_of_view, privilege_check};
use crate::pg::ffi::errors::check_recursion;
use crate::pg::ffi::node::{Node, cells};
use crate::pg::ffi::walk::{conjuncts, descendants};
use crate::pg::report::setback::Setback;
use crate::pg::rewrite::blocks::mix;
use crate::pg::rewrite::carrier;

impl Lifter<'_> {
    /// Names each range table entry after what it reads, and how many before it read the same.
    pub(super) fn name_entries(&mut self, id: BlockId, query: Node<Query>) -> Vec<Entry> {
        let mut taken = HashSet::new();
        let name = |node: Node<RangeTblEntry>| {
            let body = match node.rtekind {
                RTEKind::RTE_SUBQUERY => {
                    node.query().and_then(|body| self.blocks.id_of(body)).map(|id| self.blocks.block(id).signature)
                }
                RTEKind::RTE_RELATION => Some(node.relid.to_u32().into()),
                _ => self.blocks.cte_read_by(id, node).map(|cte| cte.0.into()),
            };
            let mut source = Source(mix(u64::from(node.rtekind) + 1, body.unwrap_or(0)));
            while source <= Source::COMPUTED || !taken.insert(source) {
                source.0 = source.0.wrapping_add(1);
            }

            Entry { node, source, is_lifted: false }
        };
        query.range_table().into_iter().map(name).collect()
    }

    /// The members of a FROM list. An empty one gets an item that has one row.
    pub(super) fn members_of_from(&mut self, members: Vec<Node>) -> Option<Vec<Plan>> {
        if !members.is_empty() {
            return members.into_iter().map(|member| self.join_tree(member)).collect();
        }
        Some(vec![Plan::one_row(self.origin(0).block)])
    }

    fn join_tree(&mut self, node: Node) -> Option<Plan> {
        check_recursion();
        if let Some(reference) = node.cast::<RangeTblRef>() {
            return self.item(reference.rtindex as usize);
        }
        if node.is::<FromExpr>() {
            return self.step_aside(Setback::Unsupported("a FROM list that the rewriter has nested in another"));
        }
        let join = node.cast::<JoinExpr>()?;
        let inputs = vec![self.join_tree(join.left()?)?, self.join_tree(join.right()?)?];
        let kind = match join.jointype {
            JoinType::JOIN_INNER => JoinKind::Inner,
            JoinType::JOIN_LEFT => JoinKind::Left,
            JoinType::JOIN_RIGHT => JoinKind::Right,
            JoinType::JOIN_FULL => JoinKind::Full,
            _ => return self.step_aside(Setback::Unsupported("a join that SQL cannot spell")),
        };
        let conditions = self.scalars(conjuncts(join.condition()))?;
        let operator = Logical::Join(Join { kind, conditions });
        Some(Plan::new(operator, inputs, self.origin(join.rtindex as usize)))
    }

    fn take_entry(&mut self, item: usize) -> Option<Entry> {
        let entry = self.scope()?.entries.get_mut(item.checked_sub(1)?)?;
        entry.is_lifted = true;
        Some(*entry)
    }

    pub(super) fn item(&mut self, item: usize) -> Option<Plan> {
        let Entry { node, source, .. } = self.take_entry(item)?;
        let query = self.scope()?.query;
        // `securityQuals` holds row policies, and the barrier conditions of a view that the statement changes.
        let policies = self.scalars(node.policies())?;
        let (operator, children) = match node.rtekind {
            RTEKind::RTE_RELATION => (Logical::Scan(self.scan(node, source, policies)?), Vec::new()),
            _ if !policies.is_empty() => return self.step_aside(Setback::Unsupported("a row policy on a subquery")),
            RTEKind::RTE_SUBQUERY => {
                let (body, read, _) = self.inner_block(node.query()?)?;
                self.note_lateral(read, body.facts())?;
                let inner = node.query()?;
                let check = privilege_check(query, node).or_else(|| privilege_check(inner, own_entry_of_view(inner)?));
                let subquery = Subquery {
                    source,
                    view: check.map(|check| self.templates.description(check)),
                    security_barrier: node.security_barrier,
                    may_become_lateral: query.commandType == pg_sys::CmdType::CMD_SELECT
                        && query.rowMarks.is_null()
                        && !self.scope()?.entries.iter().any(|entry| entry.node.lateral || is_named_join(entry.node)),
                    is_cut_table: carrier::is_cut_table(node),
                    alias: None,
                };
                (Logical::Subquery(subquery), vec![body])
            }
            RTEKind::RTE_CTE => (self.reader(node, source)?, Vec::new()),
            _ => (Logical::Opaque(self.other_item(node, source)?), Vec::new()),
        };
        Some(Plan::new(operator, children, self.origin(item)))
    }

    /// Records what a FROM item reads from the others.
    fn note_lateral(&mut self, read: Vec<Scalar>, facts: Facts) -> Option<()> {
        if !read.is_empty() {
            let template = self.templates.description("LATERAL({})".to_owned());
            let facts = [Facts::VOLATILE, Facts::CAN_RAISE].into_iter().filter(|&fact| facts.any(fact)).collect();
            self.scope()?.hidden.push(described(template, facts, read));
        }
        Some(())
    }

    fn arguments(&mut self, expressions: Vec<Node>) -> Option<Vec<Scalar>> {
        let arguments = self.scalars(expressions)?;
        let read = arguments.iter().flat_map(Scalar::columns).map(Scalar::Column).collect();
        self.note_lateral(read, arguments.iter().map(Scalar::facts).collect())?;
        Some(arguments)
    }

    fn scan(&mut self, node: Node<RangeTblEntry>, source: Source, mut policies: Vec<Scalar>) -> Option<Scan> {
        let rights = self.templates.description(privilege_check(self.scope()?.query, node).unwrap_or_default());
        let is_local_table = matches!(
            node.relkind as u8,
            pg_sys::RELKIND_RELATION | pg_sys::RELKIND_PARTITIONED_TABLE | pg_sys::RELKIND_MATVIEW
        );
        let mut is_unrepeatable = !is_local_table || node.inh && has_foreign_descendant(node.relid);
        let (table, detail) =
            ((node.relid, node.inh), if is_local_table { self.catalog_detail } else { CatalogDetail::empty() });
        let mut relation = self.relations.get(&table).cloned().unwrap_or_else(|| Rc::new(self.relation(node, detail)));
        self.relations.insert(table, relation.clone());
        if let Some(sample) = node.sample() {
            policies.extend(self.arguments(vec![sample])?);
            (Rc::make_mut(&mut relation).id, is_unrepeatable) = (self.templates.unique("sample"), true);
        }
        let may_be_cut_remotely = is_unrepeatable
            && node.sample().is_none()
            && is_remote(node)
            && !self.scopes.iter().any(|scope| locks_or_changes_foreign_rows(scope.query));
        let query = self.scope()?.query;
        let role = may_be_cut_remotely.then(|| checked_role(query, node));
        let remote_role = role.map(|role| self.templates.description(format!("role {role:?}")));
        Some(Scan { source, relation, rights, policies, facts: Facts::UNREPEATABLE.when(is_unrepeatable), remote_role })
    }

    fn relation(&self, table: Node<RangeTblEntry>, detail: CatalogDetail) -> Relation {
        let width = width_of(table);
        let mut relation = Relation {
            id: self.templates.description(format!("{:?} {}", table.relid, table.inh)),
            width,
            has_virtual_columns: has_virtual_columns(table.relid),
            dropped: dropped_columns(table.relid),
            ..Relation::default()
        };
        if detail.contains(CatalogDetail::INDEXES) {
            let indexes = indexes_of(table.relid);
            relation.indexed = indexes.iter().flat_map(|index| &index.columns).copied().filter(|&it| it > 0).collect();
            relation.indexes = indexes.into_iter().filter_map(|index| index.btree_keys).collect();
        }
        if detail.contains(CatalogDetail::CONSTRAINTS) {
            relation.not_null = (1..=width as i32).filter(|&it| is_never_null(table, it as i16)).collect();
            relation.unique_keys = unique_keys(table);
        }
        relation
    }

    fn reader(&mut self, node: Node<RangeTblEntry>, source: Source) -> Option<Logical> {
        let owner = self.scopes.len().checked_sub(node.ctelevelsup as usize + 1)?;
        if owner > 0 || node.self_reference {
            self.tie_to(owner);
        }
        if node.self_reference {
            let identity = self.templates.unique(WORK_TABLE);
            return Some(Logical::Opaque(Opaque {
                label: WORK_TABLE,
                source,
                width: width_of(node),
                identity,
                arguments: Vec::new(),
                facts: Facts::UNREPEATABLE,
            }));
        }
        let body = self.blocks.cte_read_by(self.origin(0).block, node)?;
        Some(Logical::CteConsumer(CteConsumer {
            source,
            cte: CteId::Written(body),
            width: width_of(node),
            facts: *self.reader_facts.get(&body)?,
        }))
    }

    fn other_item(&mut self, node: Node<RangeTblEntry>, source: Source) -> Option<Opaque> {
        let (label, expressions) = match node.rtekind {
            RTEKind::RTE_FUNCTION => ("Function", node.function_calls()),
            RTEKind::RTE_VALUES => ("Values", node.rows()),
            RTEKind::RTE_TABLEFUNC => ("TableFunction", Vec::from_iter(node.table_function())),
            _ => ("Rows", Vec::new()),
        };
        let identity = match label {
            "Rows" => self.templates.unique(label),
            _ => self.templates.description(format!("{label} {}", node.funcordinality)),
        };
        // PostgreSQL may inline a SQL function here, and push conditions into a query that we cannot see.
        let hides_query = node.rtekind == RTEKind::RTE_FUNCTION
            && descendants(node.function_calls())
                .filter_map(|(node, _)| Invocation::of(node))
                .any(|call| call.returns_set && call.function.may_be_inlined());
        let hidden = Facts::CAN_RAISE | Facts::IMAGE_SENSITIVE | Facts::UNREPEATABLE | Facts::SUBLINK;
        let arguments = self.arguments(expressions)?;
        // A user's function promises its rows, not their order.
        let is_numbered_freely = node.funcordinality && arguments.iter().any(|call| call.facts().any(Facts::COSTLY));
        let facts = hidden.when(hides_query) | Facts::UNREPEATABLE.when(is_numbered_freely);
        Some(Opaque { label, source, width: width_of(node), identity, arguments, facts })
    }

    /// A set operation, named after its leftmost branch as the block's target list expects.
    pub(super) fn set_operation(&mut self, operation: Node<SetOperationStmt>) -> Option<Plan> {
        let plan = self.branches(operation)?;
        let leftmost =
            std::iter::successors(Some(operation.erase()), |node| node.cast::<SetOperationStmt>()?.left()).last()?;
        let Entry { source, .. } = self.take_entry(leftmost.cast::<RangeTblRef>()?.rtindex as usize)?;
        Some(plan.under(Logical::Subquery(Subquery { source, ..Subquery::default() })))
    }

    fn branches(&mut self, operation: Node<SetOperationStmt>) -> Option<Plan> {
        check_recursion();
        let types = column_types(operation);
        let kind = match operation.op {
            SetOperation::SETOP_UNION => UnionKind::Union,
            SetOperation::SETOP_INTERSECT => UnionKind::Intersect,
            _ => UnionKind::Except,
        };
        let mut coerced = vec![false; types.len()];
        let (mut inputs, mut pending) = (Vec::new(), vec![operation.right()?, operation.left()?]);
        while let Some(branch) = pending.pop() {
            let branch_types = match branch.cast::<SetOperationStmt>() {
                Some(inner)
                    if kind == UnionKind::Union
                        && (inner.op, inner.all) == (operation.op, operation.all)
                        && column_types(inner) == types =>
                {
                    pending.extend([inner.right()?, inner.left()?]);
                    continue;
                }
                Some(inner) => {
                    inputs.push(self.branches(inner)?);
                    column_types(inner)
                }
                None => {
                    let body = self.take_entry(branch.cast::<RangeTblRef>()?.rtindex as usize)?.node.query()?;
                    inputs.push(self.block(body)?);
                    body.result_types()
                }
            };
            for ((is_coerced, wanted), given) in coerced.iter_mut().zip(&types).zip(branch_types) {
                *is_coerced |= (wanted.oid, wanted.collation) != (given.oid, given.collation);
            }
        }
        let picks_one_of_equals =
            (kind != UnionKind::Union || !operation.all) && !types.iter().all(|column| column.is_equalimage());
        let facts = Facts::UNREPEATABLE.when(picks_one_of_equals) | Facts::CAN_RAISE.when(coerced.contains(&true));
        Some(Plan::new(Logical::Union(Union { kind, all: operation.all, coerced, facts }), inputs, self.origin(0)))
    }
}

fn width_of(entry: Node<RangeTblEntry>) -> usize {
    entry.names().map_or(0, |names| names.columns().len())
}

fn is_named_join(entry: Node<RangeTblEntry>) -> bool {
    entry.rtekind == RTEKind::RTE_JOIN && !entry.alias.is_null()
}

fn column_types(operation: Node<SetOperationStmt>) -> Vec<ValueType> {
    // SAFETY: the three lists hold oids, integers and oids, one for each column.
    unsafe {
        let oids = |list| cells(list).iter().map(|cell| -> Oid { cell.oid_value });
        let columns = oids(operation.colTypes).zip(cells(operation.colTypmods)).zip(oids(operation.colCollations));
        columns.map(|((oid, modifier), collation)| ValueType { oid, modifier: modifier.int_value, collation }).collect()
    }
}
