//! A node's own lines in EXPLAIN, in every output format.

use std::ffi::CStr;
use std::ptr;

use pgrx::pg_sys::{self, CustomScanState, ExplainState, List};

use crate::pg::ffi::errors::protect;
use crate::pg::ffi::node::{Node, c_string, cells, list_of, members, rust_string};

pub struct Explain {
    output: Node<ExplainState>,
    /// Resolves the node's columns, and the parameters that its ancestors supply.
    names: *mut List,
}

impl Explain {
    /// # Safety
    /// `ancestors` and `output` are what EXPLAIN passed for `node`, and the value does not outlive that call.
    pub unsafe fn new(node: Node<CustomScanState>, ancestors: *mut List, output: Node<ExplainState>) -> Self {
        // SAFETY: `ancestors` are those of this plan node, in the statement that `output` describes.
        let names = unsafe { pg_sys::set_deparse_context_plan(output.deparse_cxt, node.ss.ps.plan, ancestors) };
        Self { output, names }
    }

    /// Whether the plan was run, so that counters mean something.
    pub fn analyze(&self) -> bool {
        self.output.analyze
    }

    /// Text output may leave out a line whose value is zero. The structured formats always have the same keys.
    pub fn is_text(&self) -> bool {
        self.output.format == pg_sys::ExplainFormat::EXPLAIN_FORMAT_TEXT
    }

    /// The range table entry with this index, from 1.
    pub fn range_entry(&self, index: pg_sys::Index) -> Option<Node<pg_sys::RangeTblEntry>> {
        // SAFETY: the field is the statement's range table.
        unsafe { members(self.output.rtable) }.nth((index as usize).checked_sub(1)?)
    }

    /// An ASCII value. Anything from the catalog goes through [`Self::server_text`] or an expression.
    pub fn text(&self, label: &CStr, value: &str) {
        // SAFETY: `c_string` makes a C string.
        unsafe { self.server_text(label, CStr::from_ptr(c_string(value))) }
    }

    /// A value in the database's encoding.
    pub fn server_text(&self, label: &CStr, value: &CStr) {
        // SAFETY: both are C strings, and the output is live.
        unsafe { pg_sys::ExplainPropertyText(label.as_ptr(), value.as_ptr(), self.output.as_ptr()) }
    }

    /// Mirrors `explain_get_index_name`: only another extension's hook knows the name of a hypothetical index.
    pub fn index_name(&self, label: &CStr, index: pg_sys::Oid) {
        // SAFETY: both calls give null or a C string, and the closure has nothing to drop.
        unsafe {
            let given =
                protect(|| pg_sys::explain_get_index_name_hook.map(|hook| hook(index))).filter(|name| !name.is_null());
            let name = given.unwrap_or_else(|| pg_sys::get_rel_name(index));
            if !name.is_null() {
                self.server_text(label, CStr::from_ptr(name));
            }
        }
    }

    pub fn count(&self, label: &CStr, value: u64) {
        // SAFETY: the label is a C string, the unit may be null, and the output is live.
        unsafe { pg_sys::ExplainPropertyUInteger(label.as_ptr(), ptr::null(), value, self.output.as_ptr()) }
    }

    /// A size, rounded up to kilobytes.
    pub fn kilobytes(&self, label: &CStr, bytes: u64) {
        let value = bytes.div_ceil(1024);
        // SAFETY: the label and the unit are C strings, and the output is live.
        unsafe { pg_sys::ExplainPropertyUInteger(label.as_ptr(), c"kB".as_ptr(), value, self.output.as_ptr()) }
    }

    /// A list of the node's expressions, each followed by its suffix (such as " DESC"), or nothing if it is empty.
    pub fn expressions(&self, label: &CStr, items: impl IntoIterator<Item = (Node, String)>) {
        // As in a Sort Key, columns name their table whenever there are several.
        // SAFETY: the field lists the statement's tables.
        let qualified = self.output.verbose || unsafe { cells(self.output.rtable) }.len() > 1;
        let items = items.into_iter().map(|(expression, suffix)| {
            let text = [self.deparse(expression, qualified).to_bytes(), suffix.as_bytes()].concat();
            // SAFETY: pnstrdup reads at most `len` bytes and adds the terminator.
            unsafe { pg_sys::pnstrdup(text.as_ptr().cast(), text.len()) }
        });
        self.server_list(label, items);
    }

    /// The AND of the node's conditions, or nothing if there are none.
    pub fn conditions(&self, label: &CStr, conditions: impl IntoIterator<Item = Node>) {
        let conditions = list_of(conditions);
        // SAFETY: the list holds boolean expressions, and so does the result.
        let all = unsafe { Node::from_ptr(pg_sys::make_ands_explicit(conditions)) };
        if let Some(all) = all.filter(|_| !conditions.is_null()) {
            self.server_text(label, self.deparse(all.erase(), self.output.verbose));
        }
    }

    /// An expression of the node as SQL, with anything that is not UTF-8 replaced.
    pub fn sql(&self, expression: Node) -> String {
        // SAFETY: the pointer comes from a live `CStr`.
        unsafe { rust_string(self.deparse(expression, self.output.verbose).as_ptr()) }.unwrap_or_default()
    }

    fn deparse(&self, expression: Node, qualified: bool) -> &CStr {
        // SAFETY: the expression belongs to the node, and the text lives as long as EXPLAIN's memory.
        unsafe { CStr::from_ptr(pg_sys::deparse_expression(expression.as_ptr(), self.names, qualified, false)) }
    }

    fn server_list(&self, label: &CStr, values: impl Iterator<Item = *mut std::ffi::c_char>) {
        // SAFETY: each value is a C string, which is what the list must hold.
        unsafe {
            let values = values.fold(ptr::null_mut(), |list, value| pg_sys::lappend(list, value.cast()));
            if !values.is_null() {
                pg_sys::ExplainPropertyList(label.as_ptr(), values, self.output.as_ptr());
            }
        }
    }
}
