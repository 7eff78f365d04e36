//! `winnow.rewrite`: the rewritten query as SQL for a server without the extension.

use std::ffi::c_char;

use pgrx::pg_sys::{self, NodeTag, Oid, Query, RTEKind, RangeTblEntry, TargetEntry};

use super::statement::{Statement, reported};
use crate::optimizer::Settings;
use crate::optimizer::rules::spellings::is_spelling;
use crate::optimizer::rules::{Phase, RULES};
use crate::pg::catalog::types::ValueType;
use crate::pg::ffi::compat::parse::aliased_expressions;
use crate::pg::ffi::compat::privileges::expanded_view;
use crate::pg::ffi::node::{Node, list_of, members, rust_string};
use crate::pg::ffi::raw::pg_get_querydef;
use crate::pg::ffi::subtransaction;
use crate::pg::ffi::walk::{descendants, expressions_of};
use crate::pg::planning::pipeline::optimize;
use crate::pg::rewrite::blocks::QueryBlocks;
use crate::pg::rewrite::lower::{Purpose, build};
use crate::pg::settings;

/// The statement as it was given, if no rule changes anything that SQL can say.
pub fn rewrite(sql: &str) -> String {
    let (statement, stock) = Statement::checked(sql, None);
    let settings = settings::settings();
    let Ok(stock) = &stock else { return sql.to_owned() };
    let (spelled, others) = (with_offers(&settings, is_spelling), with_offers(&settings, |rule| !is_spelling(rule)));
    // Whether another spelling pays depends on our nodes, so it is chosen as the planner hook would.
    let respelled = statement.optimize(&spelled, Purpose::Planning, stock).ok().and_then(|it| it.searched_blocks());
    let is_respelled = respelled.is_some();
    let optimized = match respelled {
        Some(blocks) => reported(optimize(blocks, &others, statement.request(), Purpose::Printing, None)),
        None => statement.optimize(&others, Purpose::Printing, stock),
    };
    let Some(optimized) = optimized.ok().filter(|optimized| is_respelled || optimized.changes_sql()) else {
        return sql.to_owned();
    };
    let printed = reported(optimized.query()).ok().and_then(|query| print(query, &statement));
    printed.filter(|printed| Statement::is_valid(printed)).unwrap_or_else(|| {
        pgrx::notice!(
            "the query is returned unchanged, because its rewritten form cannot be written as SQL with the same meaning and rights"
        );
        sql.to_owned()
    })
}

/// The settings, under which only the rules that `is_allowed` picks may make offers.
fn with_offers(settings: &Settings, is_allowed: impl Fn(&str) -> bool) -> Settings {
    let others = RULES.iter().filter(|rule| matches!(rule.phase(), Phase::Offer(_)) && !is_allowed(rule.name));
    let disabled_rules = others.map(|rule| rule.name.to_owned()).chain(settings.disabled_rules.clone()).collect();
    Settings { disabled_rules, ..settings.clone() }
}

fn print(query: Node<Query>, statement: &Statement) -> Option<String> {
    // If the rewriter has replaced the target, a view or a table with a rule, then SQL cannot express its checks.
    let target =
        |query: Node<Query>| Some(query.range_table().get((query.resultRelation as usize).checked_sub(1)?)?.relid);
    if statement.analyzed.commandType != query.commandType || target(statement.analyzed) != target(query) {
        return None;
    }
    restore_assignments(query, statement.analyzed)?;
    name_untouched_views(query, &views_of(statement.query)?)?;
    for block in QueryBlocks::of(query)?.all {
        qualify_sort_keys(block.query)?;
        descendants(expressions_of(block.query)).all(|(node, _)| !has_field_names(node)).then_some(())?;
        for entry in block.query.range_table().into_iter().filter(|entry| entry.rtekind == RTEKind::RTE_SUBQUERY) {
            // Written out, a view would lose its barrier, and its owner's row policies.
            let has_policies =
                || Some(QueryBlocks::of(entry.query()?)?.all.iter().any(|inner| inner.query.hasRowSecurity));
            if expanded_view(entry).is_some() && (entry.security_barrier || has_policies()?) {
                return None;
            }
            if entry.alias.is_null() {
                let names = entry.names()?.deep_copy();
                entry.edit(|entry| entry.alias = names.as_ptr());
            }
        }
    }
    // SAFETY: the query is well formed and ours to scribble on, and the result is a C string.
    unsafe { rust_string(subtransaction::attempt(|| pg_get_querydef(query.as_ptr(), true))?) }
        .map(|sql| sql.trim().to_owned())
}

/// PostgreSQL prints assignments rightly only as the parser left them. Its rewriter sorts, merges and adds to them.
fn restore_assignments(query: Node<Query>, analyzed: Node<Query>) -> Option<()> {
    if query.commandType == pg_sys::CmdType::CMD_INSERT {
        let targets: Vec<_> = analyzed.targets().into_iter().map(Node::deep_copy).collect();
        // A subquery in this copy would lack our rewrites.
        descendants(targets.iter().map(|target| target.erase())).all(|(node, _)| !node.is::<Query>()).then_some(())?;
        query.edit(|query| query.targetList = list_of(targets));
    }
    let is_unprintable = |(node, _): (Node, usize)| match node.tag() {
        NodeTag::T_FieldStore | NodeTag::T_NextValueExpr => true,
        // SAFETY: the tag tells the type.
        NodeTag::T_SubscriptingRef => unsafe { !(*node.as_ptr::<pg_sys::SubscriptingRef>()).refassgnexpr.is_null() },
        _ => node.cast::<pg_sys::Param>().is_some_and(|it| it.paramkind == pg_sys::ParamKind::PARAM_MULTIEXPR),
    };
    (!query.hasModifyingCTE && !descendants(expressions_of(query)).any(is_unprintable)).then_some(())
}

/// Whether it is the row of a USING alias or of a JOIN that is gone, which `ROW(...)` would print without its names.
fn has_field_names(node: Node) -> bool {
    let row = node.cast::<pg_sys::RowExpr>().filter(|row| row.row_typeid == pg_sys::RECORDOID);
    // SAFETY: the field lists String nodes, each of which holds a C string.
    let names = row.map(|row| unsafe { members::<pg_sys::String>(row.colnames).map(|name| rust_string(name.sval)) });
    names.into_iter().flatten().zip(1..).any(|(name, number)| name != Some(format!("f{number}")))
}

/// In `ORDER BY` and `DISTINCT ON`, a bare name means the output column of that name. The deparser may print a table's
/// column bare all the same, so this makes it qualify them, and gives up where it cannot.
fn qualify_sort_keys(query: Node<Query>) -> Option<()> {
    let keys = [query.sort_keys(), query.distinct_keys()].concat();
    let is_key = |target: &Node<TargetEntry>| keys.iter().any(|key| key.tleSortGroupRef == target.ressortgroupref);
    let entries = query.range_table();
    for key in query.targets().into_iter().filter(is_key) {
        let Some(name) = unqualifiable_name(key.value()?, &entries) else { continue };
        // SAFETY: the result lists String nodes, as an alias does.
        let names = unsafe { members::<pg_sys::Node>(build::column_names(query)) };
        let mut namesakes = query.results().into_iter().zip(names).filter(|(_, own)| own.equals(name));
        namesakes.all(|(output, _)| output == key).then_some(())?;
    }
    // Columns are qualified only if the range table has several entries. This one is not printed.
    if let ([only], [_, ..]) = (&entries[..], &keys[..]) {
        let unused = build::from_item("unused", std::ptr::null_mut(), |entry| {
            (entry.rtekind, entry.inFromCl) = (RTEKind::RTE_RESULT, false);
        });
        let entries = list_of([*only, unused]);
        query.edit(|query| query.rtable = entries);
    }
    Some(())
}

/// The name of `value`, if it is a merged column of a join without an alias, as a `FULL JOIN ... USING` makes.
fn unqualifiable_name(value: Node, entries: &[Node<RangeTblEntry>]) -> Option<Node> {
    let column = value.cast::<pg_sys::Var>().filter(|column| column.varlevelsup == 0)?;
    let (entry, index) = (*entries.get(column.varno as usize - 1)?, usize::try_from(column.varattno - 1).ok()?);
    if entry.rtekind != RTEKind::RTE_JOIN {
        return unqualifiable_name((*aliased_expressions(entry)?.get(index)?)?, entries);
    }
    entry.names()?.columns().get(index).copied().filter(|_| entry.alias.is_null())
}

fn views_of(query: Node<Query>) -> Option<Vec<(Oid, Node<Query>)>> {
    let entries = QueryBlocks::of(query)?.all.into_iter().flat_map(|block| block.query.range_table());
    Some(entries.filter_map(|entry| Some((expanded_view(entry)?, entry.query()?))).collect())
}

/// Puts a view's name back wherever its body is still as the rewriter left it.
fn name_untouched_views(query: Node<Query>, views: &[(Oid, Node<Query>)]) -> Option<()> {
    let view_with = |body: Node<Query>, named: Option<Oid>| {
        views
            .iter()
            .find(|(view, original)| named.is_none_or(|named| named == *view) && original.equals(body))
            .map(|&(view, _)| view)
    };
    let read_view = |entry: &mut RangeTblEntry, view: Oid| {
        (entry.rtekind, entry.relid, entry.relkind) = (RTEKind::RTE_RELATION, view, pg_sys::RELKIND_VIEW as c_char);
        (entry.rellockmode, entry.inh, entry.subquery) = (pg_sys::AccessShareLock as i32, true, std::ptr::null_mut());
    };
    for block in QueryBlocks::of(query)?.all {
        for entry in block.query.range_table().into_iter().filter(|_| block.query.setOperations.is_null()) {
            if let Some(view) = entry.query().and_then(|body| view_with(body, expanded_view(entry))) {
                entry.edit(|entry| read_view(entry, view));
            }
        }
        if let Some((cte, view)) = block.cte.zip(view_with(block.query, None)) {
            let item = build::from_item(&cte.name(), build::column_names(block.query), |entry| read_view(entry, view));
            let reader = select_all(item, block.query);
            cte.edit(|cte| cte.ctequery = reader.as_ptr());
        }
    }
    Some(())
}

/// `SELECT * FROM item`, where the item has the columns of `body`.
fn select_all(item: Node<RangeTblEntry>, body: Node<Query>) -> Node<Query> {
    let target = |(result, of_type): (Node<TargetEntry>, ValueType)| {
        // SAFETY: the arguments describe a column of the only FROM item.
        let column = unsafe { pg_sys::makeVar(1, result.resno, of_type.oid, of_type.modifier, of_type.collation, 0) };
        Node::make(|it: &mut TargetEntry| {
            (it.expr, it.resno, it.resname) = (column.cast(), result.resno, result.resname)
        })
    };
    let (query, from) = (build::empty_select(), Node::make(|it: &mut pg_sys::RangeTblRef| it.rtindex = 1));
    query.join_tree().into_iter().for_each(|tree| tree.edit(|tree| tree.fromlist = list_of([from])));
    let targets = list_of(body.results().into_iter().zip(body.result_types()).map(target));
    query.edit(|query| (query.rtable, query.targetList) = (list_of([item]), targets));
    query
}
