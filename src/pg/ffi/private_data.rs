//! Stores a Rust value in a PostgreSQL node, as JSON.
//!
//! The server copies nodes, caches them and sends them to parallel workers, so a node cannot point into Rust's heap.
//! A C string survives all three.

use std::ffi::c_char;
use std::ptr;

use pgrx::pg_sys::{self, List};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::node::{c_string, cells, rust_string};

/// `prefix` and then the value's JSON, as a C string in the current memory context.
pub fn encode(prefix: &str, value: &impl Serialize) -> *mut c_char {
    c_string(&format!("{prefix}{}", serde_json::to_string(value).unwrap_or_default()))
}

/// The value that [`encode`] wrote, or `None` if `text` is anything else.
///
/// # Safety
/// `text` is null or a live C string.
pub unsafe fn decode<T: DeserializeOwned>(prefix: &str, text: *const c_char) -> Option<T> {
    // SAFETY: `text` is null or a live C string.
    serde_json::from_str(unsafe { rust_string(text) }?.strip_prefix(prefix)?).ok()
}

/// A `custom_private` list: a String node that holds `value`, and then `attachments`, each a list of nodes.
pub fn pack(value: &impl Serialize, attachments: &[*mut List]) -> *mut List {
    let json = encode("", value);
    // SAFETY: `json` is a C string. `lappend` gets NIL or its own result, and stores an attachment without reading it.
    unsafe {
        let head = pg_sys::lappend(ptr::null_mut(), pg_sys::makeString(json).cast());
        attachments.iter().fold(head, |list, attachment| pg_sys::lappend(list, attachment.cast()))
    }
}

/// The value and the first `N` attachments, or `None` if the JSON is not that of a `T`.
///
/// # Safety
/// `private` came from [`pack`], or is a copy of such a list.
pub unsafe fn unpack<T: DeserializeOwned, const N: usize>(private: *mut List) -> Option<(T, [*mut List; N])> {
    // SAFETY: `pack` makes a list of pointers, of which the first is a String node.
    unsafe {
        let member = |index: usize| cells(private).get(index).map_or(ptr::null_mut(), |cell| cell.ptr_value);
        let value = decode("", member(0).cast::<pg_sys::String>().as_ref()?.sval)?;
        Some((value, std::array::from_fn(|index| member(index + 1).cast())))
    }
}
