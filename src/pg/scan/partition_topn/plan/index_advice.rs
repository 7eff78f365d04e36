//! Writes the `CREATE INDEX` that would allow the index strategy.

use pgrx::pg_sys::{self, RangeTblEntry, Var};

use super::index_match::EssentialKeys;
use super::request::TopNRequest;
use crate::pg::catalog::relation::qualified_name;
use crate::pg::catalog::types::unlabelled;
use crate::pg::ffi::node::{Node, members, rust_string};
use crate::pg::scan::tuple::key_spec::KeySpec;

/// `None` if no ordinary index on the table could hold the keys.
pub fn create_index(request: &TopNRequest, table: Node<RangeTblEntry>, keys: &EssentialKeys) -> Option<String> {
    let kinds = [pg_sys::RELKIND_RELATION, pg_sys::RELKIND_MATVIEW, pg_sys::RELKIND_PARTITIONED_TABLE];
    if table.rtekind != pg_sys::RTEKind::RTE_RELATION
        || !kinds.contains(&(table.relkind as u8))
        || !table.tablesample.is_null()
    {
        return None;
    }
    let name = qualified_name(table.relid)?;
    // SAFETY: the table is locked, so it has a name.
    let names = unsafe { pg_sys::deparse_context_for(pg_sys::get_rel_name(table.relid), table.relid) };
    let outputs = request.target.columns();
    let keys = keys.partition.iter().chain(&keys.order);
    // SAFETY: `names` is the deparse context that was just made for the table.
    let keys = keys
        .map(|key| unsafe { index_column(request, outputs[key.column], key, names) })
        .collect::<Option<Vec<_>>>()?;
    (1..=pg_sys::INDEX_MAX_KEYS as usize)
        .contains(&keys.len())
        .then(|| format!("CREATE INDEX ON {name} ({});", keys.join(", ")))
}

/// One column of the `CREATE INDEX`, or `None` if the expression cannot be indexed.
///
/// # Safety
/// `names` is a deparse context for the input's table alone.
unsafe fn index_column(request: &TopNRequest, output: Node, key: &KeySpec, names: *mut pg_sys::List) -> Option<String> {
    let expression = unlabelled(output).deep_copy();
    let tree = expression.as_ptr();
    // SAFETY: the copy is well formed, and by the time it is printed it reads only the table that `names` describes.
    unsafe {
        let mut variables =
            members::<pg_sys::Node>(pg_sys::pull_var_clause(tree, pg_sys::PVC_INCLUDE_PLACEHOLDERS as _));
        let indexable = variables.all(|variable| variable.cast::<Var>().is_some_and(|column| column.varattno > 0))
            && !pg_sys::contain_mutable_functions(tree)
            && !pg_sys::contain_subplans(tree)
            && pg_sys::pull_paramids(tree.cast()).is_null();
        let direction = key.sort_options(pg_sys::exprType(tree));
        if !indexable || direction.contains("USING") {
            return None;
        }
        pg_sys::ChangeVarNodes(tree, request.input.relid as _, 1, 0);
        let text = rust_string(pg_sys::deparse_expression(tree, names, false, false))?;
        let text = if expression.is::<Var>() { text } else { format!("({text})") };
        let collation = if key.collation == pg_sys::exprCollation(tree) {
            String::new()
        } else {
            format!(" COLLATE {}", rust_string(pg_sys::generate_collation_name(key.collation))?)
        };
        Some(text + &collation + &direction)
    }
}
