//! Decides whether a btree lists each partition's rows together and best first, and builds the scan of it.

use std::collections::HashSet;
use std::ptr;

use pgrx::pg_sys::{
    self, IndexClause, IndexOptInfo, IndexPath, NullTest, Oid, OpExpr, PlannerInfo, RelOptInfo, RestrictInfo,
    ScalarArrayOpExpr, ScanDirection,
};

use super::request::{PlannedKey, TopNRequest};
use crate::pg::catalog::types::{is_built_in, unlabelled};
use crate::pg::ffi::errors::protect;
use crate::pg::ffi::lsyscache;
use crate::pg::ffi::node::{Node, list_of, members};
use crate::pg::ffi::pathkeys::PathKeys;
use crate::pg::ffi::raw::{create_index_path, create_index_paths};
use crate::pg::scan::partition_topn::spec::{IndexColumn, KeyList};
use crate::pg::scan::tuple::key_spec::KeySpec;

/// The keys that an index must have: all but those that are constant or repeat an earlier one.
pub struct EssentialKeys {
    pub partition: Vec<KeySpec>,
    pub order: Vec<KeySpec>,
}

impl EssentialKeys {
    pub fn of(request: &TopNRequest) -> Self {
        let (root, mut seen) = (request.root, HashSet::new());
        let mut essential = |keys: &[PlannedKey]| {
            // A constant gets no pathkey, and keys that are known to be equal share an EquivalenceClass.
            let adds_order = |key: &&PlannedKey| {
                PathKeys::for_clauses(root, &[key.clause]).first().is_some_and(|order| seen.insert(order.pk_eclass))
            };
            keys.iter().filter(adds_order).map(|key| key.key).collect()
        };
        Self { partition: essential(&request.partition), order: essential(&request.order) }
    }
}

/// An index scan that returns each partition's rows together and in order.
pub struct IndexMatch {
    pub index: Node<IndexOptInfo>,
    pub scan: Node<IndexPath>,
    /// The index columns that hold the partition keys, in index order. The one that `list` fixes is left out.
    pub columns: Vec<IndexColumn>,
    /// The IN or = ANY condition on the first partition key, and the expression that gives its array.
    pub list: Option<(KeyList, Node)>,
    /// The conditions that the scan tests on each row, and not in the index.
    pub filters: Vec<Node<RestrictInfo>>,
    /// Whether the index has conditions on columns after the partition keys.
    pub has_later_conditions: bool,
}

/// One key column of a btree.
#[derive(Clone, Copy)]
struct BtreeColumn {
    position: usize,
    expression: Node,
    family: Oid,
    input_type: Oid,
    collation: Oid,
    descending: bool,
    nulls_first: bool,
}

impl BtreeColumn {
    fn all(index: Node<IndexOptInfo>) -> Vec<Self> {
        // SAFETY: a btree has an entry in each array for each key column, and its target list starts with them.
        unsafe {
            let entries = members::<pg_sys::TargetEntry>(index.indextlist).take(index.nkeycolumns as usize);
            let column = |(position, expression)| Self {
                position,
                expression: unlabelled(expression),
                family: *index.sortopfamily.add(position),
                input_type: *index.opcintype.add(position),
                collation: *index.indexcollations.add(position),
                descending: *index.reverse_sort.add(position),
                nulls_first: *index.nulls_first.add(position),
            };
            entries.filter_map(|entry| entry.value()).enumerate().map(column).collect()
        }
    }

    fn operator(self, type_id: Oid, strategy: u32) -> Oid {
        lsyscache::get_opfamily_member(self.family, type_id, type_id, strategy as i16)
    }

    /// The operator that sorts values of the type as the scan meets them.
    fn sort_operator(self, type_id: Oid) -> Oid {
        self.operator(
            type_id,
            if self.descending { pg_sys::BTGreaterStrategyNumber } else { pg_sys::BTLessStrategyNumber },
        )
    }

    fn reversed(self) -> Self {
        Self { descending: !self.descending, nulls_first: !self.nulls_first, ..self }
    }

    /// Whether the operator is an equality that pairs each value with at most one of the column's, and the reverse.
    /// Across types it may not: on the day that clocks go forward, two timestamps equal one timestamptz.
    fn is_equality(self, operator: Oid) -> bool {
        let (left, right) = lsyscache::op_input_types(operator);
        let strategy = lsyscache::get_op_opfamily_strategy(operator, self.family) as u32;
        let converts_by_time_zone = left != right && [left, right].contains(&pg_sys::TIMESTAMPTZOID);
        strategy == pg_sys::BTEqualStrategyNumber && (left == right || is_built_in(operator) && !converts_by_time_zone)
    }

    /// Whether the column holds the key, and groups its values as the key does.
    fn groups(self, key: &KeySpec, outputs: &[Node]) -> bool {
        self.expression.equals(unlabelled(outputs[key.column]))
            && self.collation == key.collation
            && self.operator(self.input_type, pg_sys::BTEqualStrategyNumber) == key.equality_operator
    }

    fn sorts(self, key: &KeySpec, outputs: &[Node]) -> bool {
        self.groups(key, outputs)
            && self.sort_operator(self.input_type) == key.sort_operator
            && self.nulls_first == key.nulls_first
    }

    /// Whether an index clause fixes the column to one value, by `=` or `IS NULL`.
    fn is_pinned(self, clauses: &[Node<IndexClause>]) -> bool {
        let own = clauses.iter().filter(|clause| clause.indexcol as usize == self.position);
        own.flat_map(|clause| conditions(*clause)).any(|condition| {
            condition.cast::<OpExpr>().is_some_and(|comparison| self.is_equality(comparison.opno))
                || condition.cast::<NullTest>().is_some_and(|test| test.nulltesttype == pg_sys::NullTestType::IS_NULL)
        })
    }

    /// The clause as a key list, with its array, if it is an `= ANY` on this column whose elements the index can sort.
    fn key_list(self, clause: Node<IndexClause>, key: KeySpec) -> Option<(KeyList, Node)> {
        let [condition] = conditions(clause)[..] else { return None };
        let list = condition.cast::<ScalarArrayOpExpr>()?;
        let (_, element_type) = lsyscache::op_input_types(list.opno);
        let sort_operator = self.sort_operator(element_type);
        let usable =
            clause.indexcol as usize == self.position && self.is_equality(list.opno) && sort_operator != Oid::INVALID;
        usable.then_some((KeyList { key: KeySpec { sort_operator, ..key }, element_type }, *list.arguments().last()?))
    }
}

/// The conditions that the index evaluates for a clause.
fn conditions(clause: Node<IndexClause>) -> Vec<Node> {
    // SAFETY: an index clause lists RestrictInfos.
    unsafe { members::<RestrictInfo>(clause.indexquals) }.filter_map(|condition| condition.condition()).collect()
}

/// Matches the index's columns to the partition keys, in any order, and then to the order keys. Columns that are pinned
/// to one value may lie between. Returns the columns of the partition keys, each with its key in the scan's direction.
fn align(
    columns: impl Iterator<Item = BtreeColumn>,
    keys: &EssentialKeys,
    outputs: &[Node],
    clauses: &[Node<IndexClause>],
) -> Option<Vec<(BtreeColumn, KeySpec)>> {
    let (mut partition, mut order) = (keys.partition.clone(), &keys.order[..]);
    let mut found = Vec::new();
    for column in columns {
        if let Some(position) = partition.iter().position(|key| column.groups(key, outputs)) {
            let sort_operator = column.sort_operator(column.input_type);
            if sort_operator == Oid::INVALID || column.reversed().sort_operator(column.input_type) == Oid::INVALID {
                return None;
            }
            found.push((
                column,
                KeySpec { sort_operator, nulls_first: column.nulls_first, ..partition.remove(position) },
            ));
        } else if let Some((_, rest)) =
            order.split_first().filter(|(key, _)| partition.is_empty() && column.sorts(key, outputs))
        {
            order = rest;
        } else if !column.is_pinned(clauses) {
            break;
        }
    }
    (partition.is_empty() && order.is_empty()).then_some(found)
}

/// The index clauses that the planner finds, and whether an index-only scan is possible. The functions that decide both
/// are static in indxpath.c, so this runs `create_index_paths` on a copy of the table that has only this index.
fn usable_clauses(
    root: Node<PlannerInfo>,
    table: Node<RelOptInfo>,
    index: Node<IndexOptInfo>,
) -> (Vec<Node<IndexClause>>, bool) {
    let (table, indexes) = (table.shallow_copy(), list_of([index]));
    table.edit(|table| {
        (table.indexlist, table.pathlist, table.joininfo) = (indexes, ptr::null_mut(), ptr::null_mut());
        (table.has_eclass_joins, table.consider_parallel) = (false, false);
    });
    // SAFETY: the copy is the same table with one index and no paths, and the closure has nothing to drop.
    unsafe { protect(|| create_index_paths(root.as_ptr(), table.as_ptr())) };
    let scans = table.paths().into_iter().filter_map(Node::cast::<IndexPath>);
    // SAFETY: an index path lists index clauses.
    let clauses = |scan: Node<IndexPath>| unsafe { members(scan.indexclauses) }.collect::<Vec<_>>();
    let described = scans.map(|scan| (clauses(scan), scan.path.pathtype == pg_sys::NodeTag::T_IndexOnlyScan));
    described.max_by_key(|(clauses, _)| clauses.len()).unwrap_or_default()
}

/// The index's usable scans, forward and backward. `outputs` are the input's columns as this table computes them.
pub fn find(
    root: Node<PlannerInfo>,
    table: Node<RelOptInfo>,
    index: Node<IndexOptInfo>,
    keys: &EssentialKeys,
    outputs: &[Node],
) -> Vec<IndexMatch> {
    if index.relam != pg_sys::BTREE_AM_OID || index.sortopfamily.is_null() || !(index.indpred.is_null() || index.predOK)
    {
        return Vec::new();
    }
    let columns = BtreeColumn::all(index);
    if !keys.partition.iter().chain(&keys.order).all(|key| columns.iter().any(|column| column.groups(key, outputs))) {
        return Vec::new();
    }
    // Pseudoconstant quals are left out, as they would put a gating Result between the node and its scan. The planner
    // still tests them above the node.
    // SAFETY: the index lists RestrictInfos.
    let restrictions =
        unsafe { members::<RestrictInfo>(index.indrestrictinfo) }.filter(|clause| !clause.pseudoconstant);
    let (index, restrictions) = (index.shallow_copy(), list_of(restrictions));
    index.edit(|index| (index.indrestrictinfo, index.amhasgetbitmap) = (restrictions, false));
    let (clauses, index_only) = usable_clauses(root, table, index);

    let forward = align(columns.iter().copied(), keys, outputs, &clauses);
    let backward = align(columns.iter().map(|column| column.reversed()), keys, outputs, &clauses);
    [(forward, ScanDirection::ForwardScanDirection), (backward, ScanDirection::BackwardScanDirection)]
        .into_iter()
        .filter_map(|(partition, direction)| build(root, index, &partition?, &clauses, direction, index_only))
        .collect()
}

/// Builds the index path, with the clauses that stay valid when the scan is restarted for each partition.
fn build(
    root: Node<PlannerInfo>,
    index: Node<IndexOptInfo>,
    partition: &[(BtreeColumn, KeySpec)],
    clauses: &[Node<IndexClause>],
    direction: ScanDirection::Type,
    index_only: bool,
) -> Option<IndexMatch> {
    let listed = partition
        .first()
        .and_then(|(column, key)| clauses.iter().find_map(|clause| Some((*clause, column.key_list(*clause, *key)?))));
    // After each restart, a btree would begin any other array or a row comparison anew. So those become filters.
    let is_simple = |condition: &Node| condition.is::<OpExpr>() || condition.is::<NullTest>();
    let is_kept = |clause: &Node<IndexClause>| {
        listed.is_some_and(|(list, _)| list == *clause) || conditions(*clause).iter().all(is_simple)
    };
    let clauses: Vec<_> = clauses.iter().copied().filter(is_kept).collect();
    let (root, kept, none) = (root.as_ptr(), list_of(clauses.iter().copied()), ptr::null_mut());
    // SAFETY: the clauses are this index's, in column order, and the closure has nothing to drop.
    let scan = unsafe {
        let order = pg_sys::build_index_pathkeys(root, index.as_ptr(), direction);
        let order = pg_sys::truncate_useless_pathkeys(root, index.rel, order);
        let index = index.as_ptr();
        Node::from_ptr(protect(|| {
            create_index_path(root, index, kept, none, none, order, direction, index_only, ptr::null_mut(), 1.0, false)
        }))?
    };

    let columns: Vec<_> = partition[usize::from(listed.is_some())..]
        .iter()
        .map(|&(column, key)| IndexColumn {
            number: column.position as i16 + 1,
            key,
            descending: column.descending,
            later_operator: column.reversed().sort_operator(column.input_type),
            input_type: column.input_type,
        })
        .collect();
    // SAFETY: the index lists RestrictInfos, and `kept` index clauses.
    let filters = unsafe {
        members::<RestrictInfo>(index.indrestrictinfo)
            .filter(|filter| !pg_sys::is_redundant_with_indexclauses(filter.as_ptr(), kept))
    };
    Some(IndexMatch {
        index,
        scan,
        has_later_conditions: columns
            .last()
            .is_some_and(|last| clauses.iter().any(|clause| clause.indexcol >= last.number)),
        columns,
        list: listed.map(|(_, list)| list),
        filters: filters.collect(),
    })
}
