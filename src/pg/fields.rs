//! Safe access to the children of parse-tree nodes.

use super::node::accessors;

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
    set_operation: node(setOperations) -> SetOperationStmt,
});
accessors!(RangeTblEntry { query: node(subquery) -> Query, names: node(eref) -> Alias });
accessors!(CommonTableExpr { query: node(ctequery) -> Query });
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
accessors!(BoolExpr { arguments: list(args) -> Node });
accessors!(OpExpr { arguments: list(args) -> Node });
accessors!(ScalarArrayOpExpr { arguments: list(args) -> Node });
accessors!(FuncExpr { arguments: list(args) -> Node });
accessors!(WindowFunc { arguments: list(args) -> Node, filter: node(aggfilter) -> Node });
accessors!(RelabelType { argument: node(arg) -> Node });
accessors!(PlannerInfo { query: node(parse) -> Query });
accessors!(RelOptInfo {
    paths: list(pathlist) -> Path,
    partial_paths: list(partial_pathlist) -> Path,
    cheapest_path: node(cheapest_total_path) -> Path,
    subquery_root: node(subroot) -> PlannerInfo,
    indexes: list(indexlist) -> IndexOptInfo,
});
accessors!(WindowAggPath { clause: node(winclause) -> WindowClause });
accessors!(RestrictInfo { condition: node(clause) -> Node });
