//! Hashes and compares key values: in Rust for common built-in operators, and otherwise through the function manager.
//!
//! A fast path is chosen by the function behind the clause's own operator, and not by the type. So another operator
//! class on the same type takes the general path.

use std::cmp::Ordering;
use std::hash::BuildHasher;

use pgrx::pg_sys::{self, Datum, FunctionCallInfo, Oid, SortSupport};

use super::datum::Scratch;
use super::key_spec::KeySpec;
use super::row::{Fields, StoredColumn};
use crate::algo::topn::numeric::Numeric;
use crate::pg::ffi::errors::protect;
use crate::pg::ffi::lsyscache;
use crate::pg::ffi::raw::PrepareSortSupportFromOrderingOp;

#[derive(Clone, Copy, PartialEq)]
enum FastPath {
    /// A signed integer in the low bits of the datum. The field is the number of unused high bits.
    Integer(u32),
    Float4,
    Float8,
    Uuid,
    Bytes,
    Numeric,
}

/// The functions behind `=`, `<` and `>` for types that are signed integers inside.
const INTEGERS: [[u32; 3]; 8] = [
    [pg_sys::F_BOOLEQ, pg_sys::F_BOOLLT, pg_sys::F_BOOLGT],
    [pg_sys::F_INT2EQ, pg_sys::F_INT2LT, pg_sys::F_INT2GT],
    [pg_sys::F_INT4EQ, pg_sys::F_INT4LT, pg_sys::F_INT4GT],
    [pg_sys::F_INT8EQ, pg_sys::F_INT8LT, pg_sys::F_INT8GT],
    [pg_sys::F_DATE_EQ, pg_sys::F_DATE_LT, pg_sys::F_DATE_GT],
    [pg_sys::F_TIME_EQ, pg_sys::F_TIME_LT, pg_sys::F_TIME_GT],
    [pg_sys::F_TIMESTAMP_EQ, pg_sys::F_TIMESTAMP_LT, pg_sys::F_TIMESTAMP_GT],
    [pg_sys::F_TIMESTAMPTZ_EQ, pg_sys::F_TIMESTAMPTZ_LT, pg_sys::F_TIMESTAMPTZ_GT],
];

impl FastPath {
    fn find(operator: Oid, collation: Oid, column: StoredColumn) -> Option<Self> {
        let function = lsyscache::get_opcode(operator).to_u32();
        let deterministic = || collation != Oid::INVALID && lsyscache::get_collation_isdeterministic(collation);
        let integer = column.by_value.then(|| Self::Integer(64 - 8 * column.length as u32));
        match function {
            _ if INTEGERS.as_flattened().contains(&function) => integer,
            pg_sys::F_OIDEQ | pg_sys::F_ENUM_EQ | pg_sys::F_CHAREQ => integer,
            pg_sys::F_FLOAT4EQ | pg_sys::F_FLOAT4LT | pg_sys::F_FLOAT4GT => Some(Self::Float4),
            pg_sys::F_FLOAT8EQ | pg_sys::F_FLOAT8LT | pg_sys::F_FLOAT8GT => column.by_value.then_some(Self::Float8),
            pg_sys::F_UUID_EQ | pg_sys::F_UUID_LT | pg_sys::F_UUID_GT => Some(Self::Uuid),
            pg_sys::F_NUMERIC_EQ | pg_sys::F_NUMERIC_LT | pg_sys::F_NUMERIC_GT => Some(Self::Numeric),
            pg_sys::F_BYTEAEQ | pg_sys::F_BYTEALT | pg_sys::F_BYTEAGT => Some(Self::Bytes),
            pg_sys::F_TEXTEQ if deterministic() => Some(Self::Bytes),
            pg_sys::F_TEXT_LT | pg_sys::F_TEXT_GT if collation == pg_sys::C_COLLATION_OID => Some(Self::Bytes),
            _ => None,
        }
    }

    /// An integer that sorts and equals as the float does in PostgreSQL: -0 is 0, and NaN is the largest value.
    #[inline]
    fn float(self, value: Datum) -> i64 {
        let bits = value.value() as u64;
        let value = if self == Self::Float4 { f32::from_bits(bits as u32).into() } else { f64::from_bits(bits) };
        let magnitude = value.abs().to_bits() as i64;
        if value.is_nan() {
            i64::MAX
        } else if value < 0.0 {
            -magnitude
        } else {
            magnitude
        }
    }

    /// # Safety
    /// Both values are live, and of the type that the fast path was found for.
    #[inline(always)]
    unsafe fn compare(self, left: Datum, right: Datum, scratch: Scratch) -> Ordering {
        // SAFETY: both values are live, and each arm reads the type that it was chosen for.
        unsafe {
            match self {
                Self::Integer(unused) => integer(left, unused).cmp(&integer(right, unused)),
                Self::Float4 | Self::Float8 => self.float(left).cmp(&self.float(right)),
                Self::Uuid => uuid(left).cmp(&uuid(right)),
                Self::Bytes => scratch.contents(left).cmp(scratch.contents(right)),
                Self::Numeric => {
                    Numeric::parse(scratch.contents(left)).compare(&Numeric::parse(scratch.contents(right)))
                }
            }
        }
    }
}

#[inline]
fn integer(value: Datum, unused_bits: u32) -> i64 {
    (value.value() as i64) << unused_bits >> unused_bits
}

/// # Safety
/// `value` points to 16 bytes.
#[inline]
unsafe fn uuid(value: Datum) -> u128 {
    // SAFETY: `value` points to 16 bytes, and a byte array needs no alignment.
    u128::from_be_bytes(unsafe { *value.cast_mut_ptr::<[u8; 16]>() })
}

/// A strict function with a reusable `FunctionCallInfo`, in the query's memory.
#[derive(Clone, Copy)]
struct PreparedCall(FunctionCallInfo);

impl PreparedCall {
    fn prepare(function: Oid, collation: Oid, arguments: usize) -> Self {
        let bytes = size_of::<pg_sys::FunctionCallInfoBaseData>() + arguments * size_of::<pg_sys::NullableDatum>();
        // SAFETY: both structures are allocated at their full size, and start as zeroes.
        unsafe {
            let call: FunctionCallInfo = pg_sys::palloc0(bytes).cast();
            (*call).flinfo = pg_sys::palloc0(size_of::<pg_sys::FmgrInfo>()).cast();
            pg_sys::fmgr_info(function, (*call).flinfo);
            (*call).fncollation = collation;
            (*call).nargs = arguments as i16;
            Self(call)
        }
    }

    /// A NULL result reads as zero.
    ///
    /// # Safety
    /// The arguments are live, and of the number and the types that the function takes.
    unsafe fn call<const N: usize>(self, arguments: [Datum; N], scratch: Scratch) -> usize {
        // SAFETY: `prepare` made room for these arguments, they have the function's types, and the closure has nothing
        // to drop.
        unsafe {
            let frame = arguments.map(|value| pg_sys::NullableDatum { value, isnull: false });
            (*self.0).args.as_mut_slice(N).copy_from_slice(&frame);
            (*self.0).isnull = false;
            let result = scratch.call(|| (*(*self.0).flinfo).fn_addr.map(|function| function(self.0)));
            result.filter(|_| !(*self.0).isnull).map_or(0, Datum::value)
        }
    }
}

#[derive(Clone, Copy)]
enum Equality {
    FastPath(FastPath),
    General { hash: PreparedCall, equal: PreparedCall },
}

/// A partition key of the hash strategy.
pub struct HashedKey {
    pub column: StoredColumn,
    equality: Equality,
}

impl HashedKey {
    /// Call it while the node starts. The key's equality operator must be hashable.
    pub fn new(key: &KeySpec, column: StoredColumn) -> Self {
        let general = || {
            let (hash, _) =
                lsyscache::get_op_hash_functions(key.equality_operator).unwrap_or((Oid::INVALID, Oid::INVALID));
            let equal = lsyscache::get_opcode(key.equality_operator);
            Equality::General {
                hash: PreparedCall::prepare(hash, key.collation, 1),
                equal: PreparedCall::prepare(equal, key.collation, 2),
            }
        };
        let fast_path = FastPath::find(key.equality_operator, key.collation, column);
        Self { column, equality: fast_path.map_or_else(general, Equality::FastPath) }
    }

    /// Combines the key with the `hash` of those before it. The result is well mixed in all bits, and every process
    /// gets the same.
    ///
    /// # Safety
    /// `fields` is a row of the child, deformed as far as this key.
    #[inline(always)]
    pub unsafe fn hash(&self, fields: Fields, hash: u64, scratch: Scratch) -> u64 {
        let state = foldhash::quality::FixedState::with_seed(hash);
        // SAFETY: the key's column is deformed, and its value has the type that `equality` was chosen for.
        unsafe {
            let Some(value) = fields.get(self.column.source) else { return state.hash_one(i64::MIN) };
            match self.equality {
                Equality::FastPath(FastPath::Integer(unused)) => state.hash_one(integer(value, unused)),
                Equality::FastPath(kind @ (FastPath::Float4 | FastPath::Float8)) => state.hash_one(kind.float(value)),
                Equality::FastPath(FastPath::Uuid) => state.hash_one(uuid(value)),
                Equality::FastPath(FastPath::Bytes) => state.hash_one(scratch.contents(value)),
                Equality::FastPath(FastPath::Numeric) => state.hash_one(Numeric::parse(scratch.contents(value))),
                Equality::General { hash, .. } => state.hash_one(hash.call([value], scratch) as u32),
            }
        }
    }

    /// Whether `value` equals the key of the stored row. NULL equals NULL.
    ///
    /// # Safety
    /// `value` is live and of the key's type, and `stored` has the layout that this key's column belongs to.
    #[inline(always)]
    pub unsafe fn equals(&self, value: Option<Datum>, stored: &[u64], scratch: Scratch) -> bool {
        // SAFETY: both values are live and of the key's type.
        unsafe {
            match (value, self.column.read(stored), self.equality) {
                (Some(a), Some(b), Equality::FastPath(FastPath::Bytes)) => scratch.contents(a) == scratch.contents(b),
                (Some(a), Some(b), Equality::FastPath(fast_path)) => fast_path.compare(a, b, scratch).is_eq(),
                (Some(a), Some(b), Equality::General { equal, .. }) => equal.call([a, b], scratch) != 0,
                (a, b, _) => a.is_none() && b.is_none(),
            }
        }
    }
}

/// Whether a row belongs to the partition of the stored one.
///
/// # Safety
/// `value` gives a live value of the column's type, and `stored` has the layout that the keys' columns belong to.
#[inline(always)]
pub unsafe fn is_in_partition(
    keys: &[HashedKey],
    value: impl Fn(&StoredColumn) -> Option<Datum>,
    stored: &[u64],
    scratch: Scratch,
) -> bool {
    for key in keys {
        // SAFETY: the value is live and of the key's type, and `stored` has its column.
        if !unsafe { key.equals(value(&key.column), stored, scratch) } {
            return false;
        }
    }
    true
}

/// A key with a sort order: a direction, and a place for NULLs.
pub struct SortedKey {
    pub column: StoredColumn,
    fast_path: Option<FastPath>,
    support: SortSupport,
    descending: bool,
    nulls_first: bool,
}

impl SortedKey {
    /// Call it while the node starts.
    pub fn new(key: &KeySpec, column: StoredColumn) -> Self {
        // SAFETY: the structure starts as zeroes, gets the fields that the server asks for, and lives with the query.
        let (support, descending) = unsafe {
            let support: SortSupport = pg_sys::palloc0(size_of::<pg_sys::SortSupportData>()).cast();
            (*support).ssup_cxt = pg_sys::CurrentMemoryContext;
            (*support).ssup_collation = key.collation;
            protect(|| PrepareSortSupportFromOrderingOp(key.sort_operator, support));
            (support, (*support).ssup_reverse)
        };
        // An operator class may list a built-in `>` as its "less than", and so mean the opposite order.
        let fast_path = FastPath::find(key.sort_operator, key.collation, column)
            .filter(|_| is_greater_than(key.sort_operator) == descending);
        Self { column, fast_path, support, descending, nulls_first: key.nulls_first }
    }

    /// A number that sorts like the stored row's key, except that different keys may get the same.
    ///
    /// # Safety
    /// `stored` has the layout that this key's column belongs to.
    #[inline(always)]
    pub unsafe fn abbreviate(&self, stored: &[u64], scratch: Scratch) -> u64 {
        let Some(value) = self.column.read(stored) else { return if self.nulls_first { 0 } else { u64::MAX } };
        // SAFETY: the value is live, and each arm reads the type that it was chosen for.
        let ascending = unsafe {
            match self.fast_path {
                Some(FastPath::Integer(unused)) => integer(value, unused).abs_diff(i64::MIN),
                Some(kind @ (FastPath::Float4 | FastPath::Float8)) => kind.float(value).abs_diff(i64::MIN),
                Some(FastPath::Uuid) => (uuid(value) >> 64) as u64,
                Some(FastPath::Bytes) => {
                    let bytes = scratch.contents(value);
                    u64::from_be_bytes(std::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0)))
                }
                Some(FastPath::Numeric) => Numeric::parse(scratch.contents(value)).abbreviate(),
                None => 0,
            }
        };
        if self.descending { !ascending } else { ascending }
    }

    /// Mirrors `ApplySortComparator`.
    ///
    /// # Safety
    /// Both values are live, and of the key's type.
    #[inline(always)]
    pub unsafe fn compare(&self, left: Option<Datum>, right: Option<Datum>, scratch: Scratch) -> Ordering {
        let (Some(left), Some(right)) = (left, right) else {
            let order = left.is_none().cmp(&right.is_none());
            return if self.nulls_first { order.reverse() } else { order };
        };
        let support = self.support;
        // SAFETY: both values are live and of the key's type, and the closure has nothing to drop.
        let order = unsafe {
            match self.fast_path {
                Some(fast_path) => fast_path.compare(left, right, scratch),
                None => {
                    scratch.call(|| (*support).comparator.map_or(0, |compare| compare(left, right, support))).cmp(&0)
                }
            }
        };
        if self.descending { order.reverse() } else { order }
    }
}

fn is_greater_than(operator: Oid) -> bool {
    let function = lsyscache::get_opcode(operator).to_u32();
    INTEGERS.iter().any(|[_, _, greater]| *greater == function)
        || matches!(function, pg_sys::F_FLOAT4GT | pg_sys::F_FLOAT8GT)
        || matches!(function, pg_sys::F_UUID_GT | pg_sys::F_NUMERIC_GT | pg_sys::F_BYTEAGT | pg_sys::F_TEXT_GT)
}

/// How a row of the child sorts against a stored row.
///
/// # Safety
/// `fields` is deformed as far as the keys, and `stored` has the layout that their columns belong to.
#[inline(always)]
pub unsafe fn compare_row(keys: &[SortedKey], fields: Fields, stored: &[u64], scratch: Scratch) -> Ordering {
    // SAFETY: each key's column is deformed in `fields`.
    unsafe { compare_values(keys, |key| fields.get(key.column.source), stored, scratch) }
}

/// # Safety
/// Both rows have the layout that the keys' columns belong to.
#[inline(always)]
pub unsafe fn compare_stored(keys: &[SortedKey], left: &[u64], right: &[u64], scratch: Scratch) -> Ordering {
    // SAFETY: both rows have each key's column.
    unsafe { compare_values(keys, |key| key.column.read(left), right, scratch) }
}

/// # Safety
/// `value` gives a live value of the key's type, and `stored` has the layout that the keys' columns belong to.
#[inline(always)]
unsafe fn compare_values(
    keys: &[SortedKey],
    value: impl Fn(&SortedKey) -> Option<Datum>,
    stored: &[u64],
    scratch: Scratch,
) -> Ordering {
    for key in keys {
        // SAFETY: both values are live, and of the key's type.
        let order = unsafe { key.compare(value(key), key.column.read(stored), scratch) };
        if order.is_ne() {
            return order;
        }
    }
    Ordering::Equal
}
