//! What we know about PostgreSQL's built-in functions beyond what the catalog says.

use std::cell::OnceCell;

use pgrx::pg_sys::{self, Oid};

use super::Invocation;
use super::constant::{integer_constant, text_constant};
use crate::optimizer::plan::facts::Facts;
use crate::pg::catalog::types::{ValueType, is_built_in, is_deterministic, unlabelled};
use crate::pg::ffi::lsyscache;
use crate::pg::ffi::node::{Node, list_of, members, rust_string};
use crate::pg::ffi::walk::children;

/// `SQLlanguageId`
const SQL_LANGUAGE: Oid = Oid::from_u32(14);

pub struct Function {
    pub oid: Oid,
    name: OnceCell<String>,
}

impl Function {
    pub fn new(oid: Oid) -> Self {
        Self { oid, name: OnceCell::new() }
    }

    pub fn name(&self) -> &str {
        // SAFETY: `get_func_name` returns null or a C string.
        self.name.get_or_init(|| unsafe { rust_string(pg_sys::get_func_name(self.oid)) }.unwrap_or_default())
    }

    /// Empty for a user's function, whose name means nothing.
    pub fn built_in_name(&self) -> &str {
        if is_built_in(self.oid) { self.name() } else { "" }
    }

    fn volatility(&self) -> u8 {
        lsyscache::func_volatile(self.oid) as u8
    }

    pub fn is_immutable(&self) -> bool {
        self.volatility() == pg_sys::PROVOLATILE_IMMUTABLE
    }

    pub fn is_volatile(&self) -> bool {
        self.volatility() == pg_sys::PROVOLATILE_VOLATILE
    }

    pub fn is_strict(&self) -> bool {
        lsyscache::func_strict(self.oid)
    }

    /// Whether it is a SQL function, whose body `inline_function` may put in place of a call.
    pub fn may_be_inlined(&self) -> bool {
        // SAFETY: the catalog row is read before it is released.
        unsafe {
            let row = pg_sys::SearchSysCache1(pg_sys::SysCacheIdentifier::PROCOID as i32, self.oid.into());
            !row.is_null() && {
                let language = (*pg_sys::heap_tuple_get_struct::<pg_sys::FormData_pg_proc>(row)).prolang;
                pg_sys::ReleaseSysCache(row);
                language == SQL_LANGUAGE
            }
        }
    }

    fn is_leakproof(&self) -> bool {
        lsyscache::get_func_leakproof(self.oid)
    }

    /// The default arguments of a call that gives only `written`. The planner adds them, so a parse tree lacks them.
    pub fn default_arguments(&self, written: &[Node], result: ValueType) -> Vec<Node> {
        // SAFETY: the catalog row is read before it is released, and the arguments are those of a valid call.
        unsafe {
            let row = pg_sys::SearchSysCache1(pg_sys::SysCacheIdentifier::PROCOID as i32, self.oid.into());
            if row.is_null() {
                return Vec::new();
            }
            let declared = (*pg_sys::heap_tuple_get_struct::<pg_sys::FormData_pg_proc>(row)).pronargs as usize;
            let mut all = std::ptr::null_mut();
            if written.len() < declared {
                all = pg_sys::expand_function_arguments(list_of(written.iter().copied()), false, result.oid, row);
            }
            pg_sys::ReleaseSysCache(row);
            let is_written = |argument: &Node| {
                let is_named = |it: Node| it.tag() == pg_sys::NodeTag::T_NamedArgExpr && children(it) == [*argument];
                written.iter().any(|&given| given == *argument || is_named(given))
            };
            members(all).filter(|argument| !is_written(argument)).collect()
        }
    }
}

/// Functions of text that always succeed, and take about as long as a comparison.
const PLAIN_TEXT_FUNCTIONS: &[&str] = &[
    "btrim",
    "char_length",
    "hashtext",
    "left",
    "length",
    "lower",
    "ltrim",
    "right",
    "rtrim",
    "text",
    "textcat",
    "upper",
];
/// Functions that take about as long as a comparison, but can raise an error.
const CHEAP_FUNCTIONS: &[&str] = &[
    "bpchar",
    "concat",
    "date_part",
    "date_trunc",
    "extract",
    "starts_with",
    "substr",
    "substring",
    "timezone",
    "varchar",
];
const LIKE_FUNCTIONS: &[&str] = &["textlike", "textnlike", "texticlike", "texticnlike", "bpcharlike", "bpcharnlike"];
/// The units that `extract` accepts for both dates and timestamps.
const CALENDAR_UNITS: &[&str] = &["year", "quarter", "month", "week", "day"];

pub fn facts_of_call(call: &Invocation, result: ValueType) -> Facts {
    let function = &call.function;
    let types: Vec<_> = call.arguments.iter().map(|&argument| ValueType::of(argument)).collect();
    let lacks_collation = call.collation == pg_sys::InvalidOid
        && types.iter().any(|argument| !argument.is_number() && lsyscache::type_is_collatable(argument.oid));
    let always = Facts::VOLATILE.when(function.is_volatile())
        | Facts::RETURNS_SET.when(call.returns_set)
        | Facts::LEAKS.when(!types.is_empty() && !function.is_leakproof())
        | Facts::CAN_RAISE.when(lacks_collation);
    if cannot_raise(call, &types) {
        return always;
    }
    let name = function.built_in_name();
    let is_cheap = CHEAP_FUNCTIONS.contains(&name)
        || LIKE_FUNCTIONS.contains(&name)
        || is_built_in(function.oid) && result.is_small() && types.iter().all(|argument| argument.is_small());
    always | Facts::CAN_RAISE | Facts::COSTLY.when(!is_cheap)
}

/// Whether it is a leakproof comparison, or a leakproof cast that widens or truncates silently. Those never fail. Being
/// leakproof is not enough: it allows an error that does not depend on the arguments, as `md5` raises under FIPS.
fn is_total_and_leakproof(function: &Function) -> bool {
    let name = function.built_in_name();
    let compares = ["eq", "ne", "lt", "le", "gt", "ge"]
        .iter()
        .any(|test| name.ends_with(test) || name == format!("name{test}text") || name == format!("text{test}name"));
    let casts =
        matches!(name, "bool" | "int4" | "int8" | "float4" | "float8" | "numeric" | "name" | "text" | "varchar");
    (compares || casts) && function.is_leakproof()
}

/// Whether the call succeeds on every value of its arguments, short of a result too large to store.
fn cannot_raise(call: &Invocation, types: &[ValueType]) -> bool {
    let name = call.function.built_in_name();
    let words: Vec<_> = name.split('_').collect();
    let is_text = |argument: &ValueType| matches!(argument.oid, pg_sys::TEXTOID | pg_sys::BPCHAROID | pg_sys::INT4OID);
    let integer = |index: usize| call.arguments.get(index).copied().and_then(integer_constant);
    match (words.as_slice(), call.arguments.as_slice()) {
        _ if is_total_and_leakproof(&call.function) => true,
        // In a cross-type comparison, a value that the other type cannot hold compares as beyond its range, without an
        // error.
        (
            ["numeric" | "enum" | "date" | "timestamp" | "timestamptz", "eq" | "ne" | "lt" | "le" | "gt" | "ge", ..],
            _,
        ) => true,
        // `->` and `->>` give NULL for anything but an object with that field.
        (["now"] | ["jsonb", "object", "field", ..], _) => true,
        // The range of dates contains that of timestamps.
        (["date"], [_]) => types.iter().all(|argument| argument.is_moment()),
        (["numeric", "add" | "sub" | "mul" | "uminus"], operands) => {
            operands.iter().all(|&value| is_far_from_overflow(value))
        }
        (["numeric", "div"], &[dividend, divisor]) => {
            is_far_from_overflow(dividend) && is_far_from_overflow(divisor) && is_never_zero(divisor)
        }
        (["round" | "trunc" | "abs"], &[value, ..]) => {
            types[0].oid == pg_sys::NUMERICOID
                && is_far_from_overflow(value)
                && (types.len() == 1 || integer(1).is_some())
        }
        // No sum or product of two 32-bit integers leaves the range of 64 bits.
        (["int84pl" | "int84mi" | "int84mul"], &[left, _]) => {
            Invocation::of(left).is_some_and(|cast| cast.function.oid.to_u32() == pg_sys::F_INT8_INT4)
        }
        // Only zero and -1 are divisors that can fail, and only a negative length fails a substring.
        (["int4div" | "int4mod" | "int8div" | "int8mod" | "int84div"], _) => integer(1).is_some_and(|n| n > 0),
        (["substr" | "substring"], [_, _, _]) => types.iter().all(is_text) && integer(2).is_some_and(|n| n >= 0),
        // Every date and timestamp has these fields. `date_trunc` is not here, since its result can be below the type's
        // range.
        (["extract"] | ["date", "part"], &[unit, _]) => {
            let is_known =
                |unit: Vec<u8>| CALENDAR_UNITS.iter().any(|known| unit.eq_ignore_ascii_case(known.as_bytes()));
            let is_safe_type = |t: &ValueType| t.is_moment() && (name != "date_part" || t.oid != pg_sys::DATEOID);
            types.get(1).is_some_and(is_safe_type) && text_constant(unit).is_some_and(is_known)
        }
        // Matching fails under a nondeterministic collation, and on a pattern that ends in the escape character.
        (["starts", "with"], _) => is_deterministic(call.collation),
        (_, &[_, pattern]) if LIKE_FUNCTIONS.contains(&name) => {
            is_deterministic(call.collation) && text_constant(pattern).is_some_and(|text| !text.ends_with(b"\\"))
        }
        _ => PLAIN_TEXT_FUNCTIONS.contains(&name) && types.iter().all(is_text),
    }
}

/// A literal other than zero, or `NULLIF(x, 0)`, perhaps cast from an integer to numeric.
fn is_never_zero(value: Node) -> bool {
    match Invocation::of(value) {
        Some(call) if value.tag() == pg_sys::NodeTag::T_NullIfExpr => {
            is_built_in(call.function.oid) && call.arguments.get(1).copied().and_then(integer_constant) == Some(0)
        }
        Some(call) => match (call.function.built_in_name(), call.arguments.as_slice()) {
            ("numeric", &[inner]) => ValueType::of(inner).is_integer() && is_never_zero(inner),
            _ => false,
        },
        None => integer_constant(value).is_some_and(|number| number != 0),
    }
}

/// Whether a numeric value cannot come near the limit of 131,072 digits: it is computed in a few steps from integers,
/// short literals and columns of a declared precision.
fn is_far_from_overflow(value: Node) -> bool {
    const STEPS: &[&str] = &[
        "numeric",
        "numeric_add",
        "numeric_sub",
        "numeric_mul",
        "numeric_div",
        "numeric_eq",
        "round",
        "trunc",
        "abs",
        "sum",
        "avg",
        "min",
        "max",
    ];
    let mut pending = vec![value];
    for _ in 0..64 {
        let Some(node) = pending.pop().map(unlabelled) else { return true };
        let of_type = ValueType::of(node).base();
        let is_numeric = of_type.oid == pg_sys::NUMERICOID;
        if of_type.is_integer() || is_numeric && (of_type.modifier >= 0 || is_short_literal(node)) {
            continue;
        }
        let (function, arguments) = match (Invocation::of(node), node.cast::<pg_sys::Aggref>()) {
            (Some(call), _) => (call.function, call.arguments),
            (_, Some(call)) => {
                let arguments = call.arguments().into_iter().filter_map(Node::<pg_sys::TargetEntry>::value);
                (Function::new(call.aggfnoid), arguments.collect())
            }
            _ => return false,
        };
        if !is_numeric || !STEPS.contains(&function.built_in_name()) {
            return false;
        }
        pending.extend(arguments);
    }
    false
}

fn is_short_literal(node: Node) -> bool {
    let Some(literal) = node.cast::<pg_sys::Const>() else { return false };
    // SAFETY: the caller has checked that the constant is a numeric.
    let number = unsafe { <pgrx::AnyNumeric as pgrx::FromDatum>::from_datum(literal.constvalue, literal.constisnull) };
    number.is_none_or(|number| number.to_string().len() <= 1000)
}

pub fn facts_of_aggregate(function: &Function, arguments: Vec<Node>, is_distinct: bool) -> Facts {
    let input = arguments.first().map(|&argument| ValueType::of(argument).base());
    let is_equalimage = input.is_some_and(ValueType::is_equalimage);
    let is_exact = input.is_some_and(ValueType::is_exact_number);
    match function.built_in_name() {
        // Comparing records or arrays fails if a part of them has no operator.
        "count" if is_distinct => Facts::CAN_RAISE.when(!is_equalimage && !input.is_some_and(ValueType::is_small)),
        "count" | "bool_and" | "bool_or" | "every" => Facts::NONE,
        "min" | "max" => {
            Facts::UNREPEATABLE.when(!is_equalimage)
                | Facts::CAN_RAISE.when(!is_equalimage && !input.is_some_and(ValueType::is_number))
        }
        "sum" | "avg" | "stddev" | "stddev_pop" | "stddev_samp" | "variance" | "var_pop" | "var_samp" if is_exact => {
            let squares = !matches!(function.name(), "sum" | "avg");
            Facts::UNREPEATABLE.when(is_distinct && !is_equalimage)
                | Facts::CAN_RAISE.when(squares && !arguments.into_iter().all(is_far_from_overflow))
        }
        _ => Facts::UNREPEATABLE | Facts::CAN_RAISE | Facts::COSTLY.when(!is_built_in(function.oid)),
    }
}

pub fn facts_of_window_function(function: &Function) -> Facts {
    match function.built_in_name() {
        "rank" | "dense_rank" | "percent_rank" | "cume_dist" => Facts::NONE,
        "row_number" | "lag" | "lead" | "first_value" | "last_value" => Facts::UNREPEATABLE,
        _ => Facts::UNREPEATABLE | Facts::CAN_RAISE,
    }
}
