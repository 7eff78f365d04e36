//! Safe access to the children of parse-tree nodes.

use std::ffi::CStr;

use pgrx::pg_sys::{self, Alias, CommonTableExpr, PlannerInfo, Query, RangeTblEntry, TargetEntry};

use super::node::{Node, accessors, cells, members, rust_string};

accessors!(Query {
    range_table: list(rtable) -> RangeTblEntry,
    targets: list(targetList) -> TargetEntry,
    ctes: list(cteList) -> CommonTableExpr,
    windows: list(windowClause) -> WindowClause,
    group_keys: list(groupClause) -> SortGroupClause,
    distinct_keys: list(distinctClause) -> SortGroupClause,
    sort_keys: list(sortClause) -> SortGroupClause,
    join_tree: node(jointree) -> FromExpr,
    having: node(havingQual) -> Node,
    limit_count: node(limitCount) -> Node,
    limit_offset: node(limitOffset) -> Node,
    grouping_sets: node(groupingSets) -> List,
    set_operation: node(setOperations) -> SetOperationStmt,
});
accessors!(RangeTblEntry {
    query: node(subquery) -> Query,
    names: node(eref) -> Alias,
    policies: list(securityQuals) -> Node,
    sample: node(tablesample) -> Node,
    function_calls: list(functions) -> Node,
    table_function: node(tablefunc) -> Node,
    join_columns: list(joinaliasvars) -> Node,
});
accessors!(Alias { columns: list(colnames) -> Node });
accessors!(Aggref {
    arguments: list(args) -> TargetEntry,
    filter: node(aggfilter) -> Node,
    sort_keys: list(aggorder) -> SortGroupClause,
    distinct_keys: list(aggdistinct) -> SortGroupClause,
});
accessors!(CaseExpr { subject: node(arg) -> Node, branches: list(args) -> CaseWhen });
accessors!(CaseWhen { condition: node(expr) -> Node });
accessors!(RowCompareExpr { left: list(largs) -> Node, right: list(rargs) -> Node });
accessors!(SubscriptingRef { container: node(refexpr) -> Node, upper_bounds: list(refupperindexpr) -> Node });
accessors!(RangeTblFunction { call: node(funcexpr) -> Node });
accessors!(CommonTableExpr { query: node(ctequery) -> Query, columns: list(ctecolnames) -> Node });
accessors!(FromExpr { items: list(fromlist) -> Node, condition: node(quals) -> Node });
accessors!(JoinExpr { left: node(larg) -> Node, right: node(rarg) -> Node, condition: node(quals) -> Node });
accessors!(SetOperationStmt { left: node(larg) -> Node, right: node(rarg) -> Node });
accessors!(WindowClause {
    partition_keys: list(partitionClause) -> SortGroupClause,
    order_keys: list(orderClause) -> SortGroupClause,
    start_offset: node(startOffset) -> Node,
    end_offset: node(endOffset) -> Node,
});
accessors!(TargetEntry { value: node(expr) -> Node });
accessors!(SubLink { query: node(subselect) -> Query, test: node(testexpr) -> Node });
accessors!(OpExpr { arguments: list(args) -> Node });
accessors!(ScalarArrayOpExpr { arguments: list(args) -> Node });
accessors!(WindowFunc { arguments: list(args) -> Node, filter: node(aggfilter) -> Node });
accessors!(RelabelType { argument: node(arg) -> Node });
accessors!(PlannerInfo { query: node(parse) -> Query, enclosing_query: node(parent_root) -> PlannerInfo });
accessors!(RelOptInfo {
    paths: list(pathlist) -> Path,
    partial_paths: list(partial_pathlist) -> Path,
    cheapest_path: node(cheapest_total_path) -> Path,
    subquery_root: node(subroot) -> PlannerInfo,
    indexes: list(indexlist) -> IndexOptInfo,
});
accessors!(WindowAggPath { clause: node(winclause) -> WindowClause });
accessors!(RestrictInfo { condition: node(clause) -> Node });

impl Node<Query> {
    /// The targets that a SELECT returns.
    pub fn results(self) -> Vec<Node<TargetEntry>> {
        self.targets().into_iter().filter(|target| !target.resjunk).collect()
    }

    /// The target with this `resno`, which counts from 1.
    pub fn target_at(self, number: usize) -> Option<Node<TargetEntry>> {
        // SAFETY: the field lists targets.
        unsafe { Node::from_ptr(cells(self.targetList).get(number.checked_sub(1)?)?.ptr_value.cast()) }
    }

    /// The range table, without allocating. It must not grow meanwhile.
    pub fn entries(self) -> impl Iterator<Item = Node<RangeTblEntry>> {
        // SAFETY: the field lists range table entries.
        unsafe { members(self.rtable) }
    }

    /// The entry with this range table index, which counts from 1.
    pub fn entry_at(self, index: usize) -> Option<Node<RangeTblEntry>> {
        self.entries().nth(index.checked_sub(1)?)
    }
}

impl Node<RangeTblEntry> {
    /// The rows of a VALUES list. In a table's entry, Citus keeps integers in that field.
    pub fn rows(self) -> Vec<Node> {
        let rows = if self.rtekind == pg_sys::RTEKind::RTE_VALUES { self.values_lists } else { std::ptr::null_mut() };
        // SAFETY: a VALUES entry lists its rows.
        unsafe { members(rows) }.collect()
    }
}

impl Node {
    /// Whether it is a String node without a character, as the name of a dropped column is.
    pub fn is_empty_string(self) -> bool {
        // SAFETY: the tag tells the type, and a String node holds a C string.
        self.tag() == pg_sys::NodeTag::T_String && unsafe { *(*self.as_ptr::<pg_sys::String>()).sval == 0 }
    }
}

impl Node<pg_sys::Aggref> {
    /// Whether it is an ordinary aggregate, and not one with WITHIN GROUP.
    pub fn is_plain(self) -> bool {
        self.aggkind as u8 == b'n'
    }
}

impl Node<pg_sys::RowCompareExpr> {
    /// The operator and the collation for each pair of fields.
    pub fn operators(self) -> Vec<(pg_sys::Oid, pg_sys::Oid)> {
        // SAFETY: both fields list OIDs.
        let oids = |list| unsafe { cells(list).iter().map(|cell| cell.oid_value) };
        oids(self.opnos).zip(oids(self.inputcollids)).collect()
    }
}

impl Node<PlannerInfo> {
    /// The queries around this one, from the nearest.
    pub fn enclosing_queries(self) -> impl Iterator<Item = Self> {
        std::iter::successors(self.enclosing_query(), |outer| outer.enclosing_query())
    }

    /// Whether the subquery that is being planned inside this query reads values of its rows.
    pub fn passes_values(self) -> bool {
        !self.plan_params.is_null()
    }

    /// Whether enclosing queries pass in values. It tells only while this query is being planned.
    pub fn is_correlated(self) -> bool {
        self.enclosing_queries().any(Self::passes_values)
    }
}

impl Node<Alias> {
    pub fn name(self) -> String {
        // SAFETY: the field is a C string.
        unsafe { rust_string(self.aliasname) }.unwrap_or_default()
    }
}

impl Node<CommonTableExpr> {
    pub fn name(self) -> String {
        // SAFETY: the field is a C string.
        unsafe { rust_string(self.ctename) }.unwrap_or_default()
    }

    /// Whether the range table entry reads a CTE of this name.
    pub fn is_named_by(self, reader: Node<RangeTblEntry>) -> bool {
        // SAFETY: both fields are C strings, once the entry is known to have a name.
        !reader.ctename.is_null() && unsafe { CStr::from_ptr(self.ctename) == CStr::from_ptr(reader.ctename) }
    }
}
