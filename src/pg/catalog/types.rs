//! What the rules need to know about a value's type.

use std::ffi::c_int;

use pgrx::pg_sys::{self, Oid};

use crate::optimizer::plan::Comparison;
use crate::pg::ffi::node::Node;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ValueType {
    pub oid: Oid,
    pub modifier: i32,
    pub collation: Oid,
}

/// Objects below this number come with the server, so their names say what they do.
pub fn is_built_in(object: Oid) -> bool {
    object.to_u32() < pg_sys::FirstGenbkiObjectId
}

pub fn is_deterministic(collation: Oid) -> bool {
    // SAFETY: a catalog lookup of a valid collation.
    collation != pg_sys::InvalidOid && unsafe { pg_sys::get_collation_isdeterministic(collation) }
}

/// The expression below any casts that change only its label, as from varchar to text.
pub fn unlabelled(mut expression: Node) -> Node {
    while let Some(inner) = expression.cast::<pg_sys::RelabelType>().and_then(Node::<pg_sys::RelabelType>::argument) {
        expression = inner;
    }
    expression
}

impl ValueType {
    pub fn of(expression: Node) -> Self {
        let node = expression.as_ptr();
        // SAFETY: the node is an expression.
        unsafe {
            Self {
                oid: pg_sys::exprType(node),
                modifier: pg_sys::exprTypmod(node),
                collation: pg_sys::exprCollation(node),
            }
        }
    }

    /// The type below any domains.
    pub fn base(mut self) -> Self {
        if !is_built_in(self.oid) {
            // SAFETY: a catalog lookup of a valid type.
            self.oid = unsafe { pg_sys::getBaseTypeAndTypmod(self.oid, &raw mut self.modifier) };
        }
        self
    }

    /// The type of an array's elements.
    pub fn element(self) -> Self {
        // SAFETY: a catalog lookup. It gives no type for one that is not an array.
        Self { oid: unsafe { pg_sys::get_element_type(self.oid) }, ..self }
    }

    pub fn is_integer(self) -> bool {
        matches!(self.oid, pg_sys::INT2OID | pg_sys::INT4OID | pg_sys::INT8OID)
    }

    pub fn is_exact_number(self) -> bool {
        self.is_integer() || self.oid == pg_sys::NUMERICOID
    }

    pub fn is_number(self) -> bool {
        self.is_exact_number() || matches!(self.oid, pg_sys::FLOAT4OID | pg_sys::FLOAT8OID)
    }

    pub fn is_moment(self) -> bool {
        matches!(self.oid, pg_sys::DATEOID | pg_sys::TIMESTAMPOID | pg_sys::TIMESTAMPTZOID)
    }

    /// Whether work on a value is bounded by its type, as it is not for text, JSON or arrays.
    pub fn is_small(self) -> bool {
        // SAFETY: a catalog lookup of a valid type.
        self.is_number() || unsafe { pg_sys::get_typlen(self.oid) } > 0
    }

    /// Whether values that compare equal are identical, as 1.0 and 1.00 are not.
    pub fn is_equalimage(self) -> bool {
        let base = self.base();
        match base.oid {
            pg_sys::BOOLOID | pg_sys::UUIDOID | pg_sys::OIDOID | pg_sys::TIMEOID | pg_sys::BYTEAOID => true,
            pg_sys::TEXTOID | pg_sys::VARCHAROID | pg_sys::NAMEOID => is_deterministic(self.collation),
            pg_sys::BPCHAROID => base.modifier >= 0 && is_deterministic(self.collation),
            pg_sys::NUMERICOID => base.modifier >= 0,
            // SAFETY: a catalog lookup of a valid type.
            _ => base.is_integer() || base.is_moment() || unsafe { pg_sys::type_is_enum(base.oid) },
        }
    }

    /// What `operator` tests, if it is one of the type's default comparisons.
    pub fn comparison(self, operator: Oid) -> Option<Comparison> {
        // SAFETY: catalog lookups, and type cache entries are never freed.
        let strategy = |operator| unsafe {
            let family = (*pg_sys::lookup_type_cache(self.oid, pg_sys::TYPECACHE_BTREE_OPFAMILY as c_int)).btree_opf;
            pg_sys::get_op_opfamily_strategy(operator, family) as u32
        };
        Some(match strategy(operator) {
            pg_sys::BTLessStrategyNumber => Comparison::Less,
            pg_sys::BTLessEqualStrategyNumber => Comparison::LessOrEqual,
            pg_sys::BTEqualStrategyNumber => Comparison::Equal,
            pg_sys::BTGreaterEqualStrategyNumber => Comparison::GreaterOrEqual,
            pg_sys::BTGreaterStrategyNumber => Comparison::Greater,
            // SAFETY: a catalog lookup.
            _ if strategy(unsafe { pg_sys::get_negator(operator) }) == pg_sys::BTEqualStrategyNumber => {
                Comparison::NotEqual
            }
            _ => return None,
        })
    }
}
