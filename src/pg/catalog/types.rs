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

impl Node<pg_sys::Query> {
    pub fn result_types(self) -> Vec<ValueType> {
        self.results().into_iter().filter_map(Node::<pg_sys::TargetEntry>::value).map(ValueType::of).collect()
    }
}

/// A member of a btree operator family, with the types that it takes.
pub struct BtreeOperator {
    pub oid: Oid,
    pub function: Oid,
    pub left: Oid,
    pub right: Oid,
}

impl ValueType {
    pub const BOOLEAN: Self = Self { oid: pg_sys::BOOLOID, modifier: -1, collation: pg_sys::InvalidOid };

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

    /// The type of an array of this one, if there is any.
    pub fn array(self) -> Option<Oid> {
        // SAFETY: a catalog lookup, which gives no type if there is none.
        Some(unsafe { pg_sys::get_array_type(self.oid) }).filter(|&array| array != pg_sys::InvalidOid)
    }

    /// Whether it stands for other types, as `anyenum` and `record` do.
    pub fn is_pseudo(self) -> bool {
        // SAFETY: a catalog lookup, which gives no kind for an unknown type.
        unsafe { pg_sys::get_typtype(self.oid) as u8 == pg_sys::TYPTYPE_PSEUDO }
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

    fn btree_entry(self) -> &'static pg_sys::TypeCacheEntry {
        // SAFETY: the type is valid, and entries of the type cache are never freed.
        unsafe { &*pg_sys::lookup_type_cache(self.oid, pg_sys::TYPECACHE_BTREE_OPFAMILY as c_int) }
    }

    /// The operator family that sorts the type by default.
    pub fn btree_family(self) -> Oid {
        self.btree_entry().btree_opf
    }

    /// The member of the type's default family that makes this test against a value of the type `right`.
    pub fn operator_for(self, test: Comparison, right: Self) -> Option<BtreeOperator> {
        let strategy = match test {
            Comparison::Less => pg_sys::BTLessStrategyNumber,
            Comparison::LessOrEqual => pg_sys::BTLessEqualStrategyNumber,
            Comparison::Equal => pg_sys::BTEqualStrategyNumber,
            Comparison::GreaterOrEqual => pg_sys::BTGreaterEqualStrategyNumber,
            Comparison::Greater => pg_sys::BTGreaterStrategyNumber,
            Comparison::NotEqual => return None,
        };
        (self.collation == right.collation).then_some(())?;
        let left = self.btree_entry().btree_opintype;
        let right = if right.oid == self.oid { left } else { right.oid };
        // SAFETY: catalog lookups, which give no OID for what does not exist.
        let (oid, function) = unsafe {
            let operator = pg_sys::get_opfamily_member(self.btree_family(), left, right, strategy as i16);
            (operator, pg_sys::get_opcode(operator))
        };
        (oid != pg_sys::InvalidOid).then_some(BtreeOperator { oid, function, left, right })
    }

    /// The default operators that order the type and that find it equal, and whether the second can hash.
    pub fn sort_operators(self, descending: bool) -> Option<(Oid, Oid, bool)> {
        let ([mut less, mut equal, mut greater], mut hashable) = ([pg_sys::InvalidOid; 3], false);
        let operators = (&raw mut less, &raw mut equal, &raw mut greater);
        // SAFETY: a catalog lookup that requires no operator, and so raises no error, into live variables.
        unsafe {
            let (oid, (less, equal, greater)) = (self.oid, operators);
            pg_sys::get_sort_group_operators(oid, false, false, false, less, equal, greater, &raw mut hashable);
        }
        let order = if descending { greater } else { less };
        (order != pg_sys::InvalidOid && equal != pg_sys::InvalidOid).then_some((order, equal, hashable))
    }

    /// What `operator` tests, if it is one of the type's default comparisons.
    pub fn comparison(self, operator: Oid) -> Option<Comparison> {
        let family = self.btree_family();
        // SAFETY: a catalog lookup, which gives no strategy for an operator outside the family.
        let strategy = |operator| unsafe { pg_sys::get_op_opfamily_strategy(operator, family) as u32 };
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
