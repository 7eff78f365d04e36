//! Safe forms of the catalog look-ups in PostgreSQL's `lsyscache.c`, under the same names.
//!
//! They take and return plain values. For an OID that does not exist, each returns a default or raises an error, which
//! pgrx turns into unwinding. Like any catalog access, they need a transaction.

use pgrx::pg_sys::{self, Oid};

macro_rules! lookups {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {
        $(pub fn $name($($argument: $type),*) -> $result {
            // SAFETY: no pointer goes in or out, and the function checks that the catalog has the row.
            unsafe { pg_sys::$name($($argument),*) }
        })*
    };
}

lookups! {
    fn func_strict(function: Oid) -> bool;
    fn func_volatile(function: Oid) -> std::ffi::c_char;
    fn get_collation_isdeterministic(collation: Oid) -> bool;
    fn get_func_leakproof(function: Oid) -> bool;
    fn get_op_opfamily_strategy(operator: Oid, family: Oid) -> i32;
    fn get_opcode(operator: Oid) -> Oid;
    fn get_opfamily_member(family: Oid, left: Oid, right: Oid, strategy: i16) -> Oid;
    fn get_oprrest(operator: Oid) -> Oid;
    fn get_rel_relkind(relation: Oid) -> std::ffi::c_char;
    fn get_typavgwidth(type_id: Oid, modifier: i32) -> i32;
    fn type_is_collatable(type_id: Oid) -> bool;
}

/// The types of an operator's left and right operands.
pub fn op_input_types(operator: Oid) -> (Oid, Oid) {
    let (mut left, mut right) = (Oid::INVALID, Oid::INVALID);
    // SAFETY: both outputs are local variables.
    unsafe { pg_sys::op_input_types(operator, &raw mut left, &raw mut right) };
    (left, right)
}

/// The functions that hash an equality's left and right operands, so that equal values get equal hashes.
pub fn get_op_hash_functions(operator: Oid) -> Option<(Oid, Oid)> {
    let (mut left, mut right) = (Oid::INVALID, Oid::INVALID);
    // SAFETY: both outputs are local variables.
    unsafe { pg_sys::get_op_hash_functions(operator, &raw mut left, &raw mut right) }.then_some((left, right))
}

/// Reads the fixed fields of a catalog row.
///
/// # Safety
/// `row` is null, or a row from the system cache with these fields, which this releases.
pub unsafe fn read_cached<T, R>(row: pg_sys::HeapTuple, read: impl FnOnce(&T) -> R) -> Option<R> {
    // SAFETY: the row is not null here, starts with a `T`, and is not read after its release.
    (!row.is_null()).then(|| unsafe {
        let result = read(&*pg_sys::heap_tuple_get_struct::<T>(row));
        pg_sys::ReleaseSysCache(row);
        result
    })
}
