//! The description of a key that passes from the planner to the executor.

use pgrx::pg_sys::{self, Oid};
use serde::{Deserialize, Serialize};

use crate::pg::ffi::node::rust_string;

/// A partition key or an order key: a `SortGroupClause`, resolved to a column.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct KeySpec {
    /// A position in the node's output, from 0.
    pub column: usize,
    pub sort_operator: Oid,
    pub equality_operator: Oid,
    pub collation: Oid,
    pub nulls_first: bool,
}

impl KeySpec {
    pub fn is_descending(&self) -> bool {
        let mut descending = false;
        // SAFETY: the output is writable.
        unsafe { pg_sys::get_equality_op_for_ordering_op(self.sort_operator, &raw mut descending) };
        descending
    }

    /// What follows the key in an ORDER BY, such as ` DESC NULLS LAST`. Mirrors `show_sortorder_options`.
    pub fn sort_options(&self, type_id: Oid) -> String {
        // SAFETY: type cache entries are never freed, and `get_opname` returns null or a C string.
        let operator = unsafe {
            let defaults =
                pg_sys::lookup_type_cache(type_id, (pg_sys::TYPECACHE_LT_OPR | pg_sys::TYPECACHE_GT_OPR) as _);
            if self.sort_operator == (*defaults).lt_opr {
                String::new()
            } else if self.sort_operator == (*defaults).gt_opr {
                " DESC".into()
            } else {
                format!(" USING {}", rust_string(pg_sys::get_opname(self.sort_operator)).unwrap_or_default())
            }
        };
        match (self.nulls_first, self.is_descending()) {
            (true, false) => operator + " NULLS FIRST",
            (false, true) => operator + " NULLS LAST",
            _ => operator,
        }
    }
}
