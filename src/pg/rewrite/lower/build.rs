//! Builds the small queries that edits wrap around, or put in place of, a block.

use pgrx::pg_sys::{self, Alias, FromExpr, Query, RTEKind, RangeTblEntry, RangeTblRef, SubscriptingRef, TargetEntry};

use crate::optimizer::plan::{Column, Source};
use crate::pg::catalog::types::ValueType;
use crate::pg::ffi::node::{Node, c_string, list_of, or_null};

/// Shifts each reference that leaves the tree from `from_level` up by `levels`, in place.
pub fn shift_outer_references<T>(tree: Node<T>, levels: i32, from_level: i32) {
    // SAFETY: the tree is a well-formed query or expression.
    unsafe { pg_sys::IncrementVarSublevelsUp(tree.as_ptr(), levels, from_level) }
}

pub fn column_names(body: Node<Query>) -> *mut pg_sys::List {
    let name = |target: Node<TargetEntry>| {
        let text = if target.resname.is_null() { c_string("?column?") } else { target.resname };
        // SAFETY: makeString keeps the C string, which lives as long as the query.
        unsafe { Node::from_ptr(pg_sys::makeString(text)) }
    };
    list_of(body.results().into_iter().filter_map(name))
}

/// The lists of types, modifiers and collations that describe a CTE's columns.
pub fn type_lists(body: Node<Query>) -> [*mut pg_sys::List; 3] {
    body.result_types().into_iter().fold([std::ptr::null_mut(); 3], |[oids, modifiers, collations], column| {
        // SAFETY: each list is NIL or the result of the same function.
        unsafe {
            [
                pg_sys::lappend_oid(oids, column.oid),
                pg_sys::lappend_int(modifiers, column.modifier),
                pg_sys::lappend_oid(collations, column.collation),
            ]
        }
    })
}

/// A FROM item with the result columns of `body`. `fill` says where its rows come from.
pub fn from_item(name: &str, body: Node<Query>, fill: impl FnOnce(&mut RangeTblEntry)) -> Node<RangeTblEntry> {
    let names =
        Node::make(|names: &mut Alias| (names.aliasname, names.colnames) = (c_string(name), column_names(body)));
    Node::make(|entry: &mut RangeTblEntry| {
        (entry.eref, entry.alias, entry.inFromCl) = (names.as_ptr(), names.deep_copy().as_ptr(), true);
        fill(entry);
    })
}

/// `body` as a FROM item, one level further in than it was.
pub fn subquery_item(name: &str, body: Node<Query>) -> Node<RangeTblEntry> {
    shift_outer_references(body, 1, 1);
    from_item(name, body, |entry| (entry.rtekind, entry.subquery) = (RTEKind::RTE_SUBQUERY, body.as_ptr()))
}

/// Reads a column of the only FROM item, whose columns have these types.
pub fn column_reference(types: &[ValueType], column: Column) -> Option<Node> {
    let ValueType { oid, modifier, collation } = *types.get(column.index()?)?;
    // SAFETY: makeVar returns a well-formed node.
    unsafe { Node::from_ptr(pg_sys::makeVar(1, column.position as i16, oid, modifier, collation, 0).cast()) }
}

/// A NULL of the type. As SQL, `NULL::domain` would meet the domain's constraints, so that is `(NULL::domain[])[1]`.
fn null_of(of_type: ValueType) -> Option<Node> {
    let ValueType { oid, modifier, collation } = of_type;
    // SAFETY: catalog lookups of a valid type, and the constructors return well-formed nodes.
    unsafe {
        let array = if of_type.base().oid == oid { pg_sys::InvalidOid } else { pg_sys::get_array_type(oid) };
        if array == pg_sys::InvalidOid {
            return Node::from_ptr(pg_sys::makeNullConst(oid, modifier, collation).cast());
        }
        let first =
            Node::from_ptr(pg_sys::makeConst(pg_sys::INT4OID, -1, pg_sys::InvalidOid, 4, 1.into(), false, true));
        let element = Node::make(|element: &mut SubscriptingRef| {
            (element.refcontainertype, element.refelemtype, element.refrestype) = (array, oid, oid);
            (element.reftypmod, element.refcollid, element.refupperindexpr) = (modifier, collation, list_of(first));
            element.refexpr = pg_sys::makeNullConst(array, modifier, collation).cast();
        });
        Some(element.erase())
    }
}

/// `SELECT columns FROM item WHERE condition`, with the result columns of `body` and NULL for the pruned ones.
pub fn select(
    item: Node<RangeTblEntry>,
    body: Node<Query>,
    pruned: &[Column],
    condition: Option<Node>,
) -> Option<Node<Query>> {
    let types = body.result_types();
    let target = |(index, (original, of_type)): (usize, (Node<TargetEntry>, &ValueType))| {
        let column = Source::OUTPUT.column(index + 1);
        let value = match pruned.contains(&column) {
            true => null_of(*of_type),
            false => column_reference(&types, column),
        }?;
        Some(Node::make(|target: &mut TargetEntry| {
            (target.expr, target.resno, target.resname) = (value.as_ptr(), column.position as i16, original.resname);
        }))
    };
    let targets: Vec<_> = body.results().into_iter().zip(&types).enumerate().map(target).collect::<Option<_>>()?;
    Some(query(item, targets, condition))
}

/// `SELECT targets FROM item WHERE condition`
pub fn query(item: Node<RangeTblEntry>, targets: Vec<Node<TargetEntry>>, condition: Option<Node>) -> Node<Query> {
    let join_tree = Node::make(|from: &mut FromExpr| {
        from.fromlist = list_of([Node::make(|reference: &mut RangeTblRef| reference.rtindex = 1)]);
        from.quals = or_null(condition);
    });
    Node::make(|query: &mut Query| {
        (query.commandType, query.canSetTag) = (pg_sys::CmdType::CMD_SELECT, true);
        (query.rtable, query.jointree, query.targetList) = (list_of([item]), join_tree.as_ptr(), list_of(targets));
    })
}

pub fn truth() -> Option<Node> {
    // SAFETY: makeBoolConst returns a well-formed node.
    unsafe { Node::from_ptr(pg_sys::makeBoolConst(true, false)) }
}

pub fn bigint(value: i64) -> Option<Node> {
    // SAFETY: the arguments describe a bigint, which is passed by value on every supported platform.
    unsafe {
        Node::from_ptr(pg_sys::makeConst(pg_sys::INT8OID, -1, pg_sys::InvalidOid, 8, value.into(), false, true).cast())
    }
}

/// `SELECT`, of no column and from nothing.
pub fn empty_select() -> Node<Query> {
    let join_tree = Node::make(|_: &mut FromExpr| {});
    Node::make(|query: &mut Query| {
        (query.commandType, query.jointree) = (pg_sys::CmdType::CMD_SELECT, join_tree.as_ptr())
    })
}

/// Adds `OFFSET 0`, through which PostgreSQL pushes no condition.
pub fn fence(query: Node<Query>) {
    let zero = or_null(bigint(0));
    query.edit(|query| (query.limitOffset, query.limitOption) = (zero, pg_sys::LimitOption::LIMIT_OPTION_COUNT));
}
