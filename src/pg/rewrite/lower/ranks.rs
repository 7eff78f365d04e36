//! Builds tests of a rank against its bound.

use pgrx::pg_sys::{self, BoolExprType, Oid};

use super::{Editor, build};
use crate::optimizer::decision::{Bound, RankFunction};
use crate::optimizer::plan::Scalar;
use crate::pg::catalog::types::ValueType;
use crate::pg::ffi::node::{Node, list_of};
use crate::pg::rewrite::templates::boolean;

pub fn function_oid(function: RankFunction) -> Oid {
    Oid::from(match function {
        RankFunction::RowNumber => pg_sys::F_ROW_NUMBER,
        RankFunction::Rank => pg_sys::F_RANK_,
        RankFunction::DenseRank => pg_sys::F_DENSE_RANK_,
    })
}

impl Editor<'_> {
    /// Only integers and their arrays: compared with a float, a large rank would be rounded differently.
    pub(super) fn rank_test(&self, rank: Node, bound: &Bound<Scalar>) -> Option<Node> {
        let each = |parts: &[Bound<Scalar>]| parts.iter().map(|part| self.rank_test(rank, part)).collect::<Option<_>>();
        let (limit, strict) = match bound {
            Bound::Least(parts) => return boolean(BoolExprType::AND_EXPR, each(parts)?),
            Bound::Greatest(parts) => return boolean(BoolExprType::OR_EXPR, each(parts)?),
            Bound::One => (build::bigint(1)?, false),
            Bound::Value { value, strict } => (self.templates.build(value, &|_| None)?, *strict),
            Bound::Limit { .. } | Bound::RunCondition => return None,
        };
        let (limit_type, element) = (ValueType::of(limit).oid, ValueType::of(limit).element().oid);
        let strategy = if strict { pg_sys::BTLessStrategyNumber } else { pg_sys::BTLessEqualStrategyNumber } as i16;
        let is_array = element != pg_sys::InvalidOid && element != limit_type;
        let (family, right) = (pg_sys::INTEGER_BTREE_FAM_OID, if is_array { element } else { limit_type });
        // SAFETY: catalog lookups, the second of an operator that exists.
        let (opno, opfuncid) = unsafe {
            let operator = pg_sys::get_opfamily_member(family, pg_sys::INT8OID, right, strategy);
            (operator != pg_sys::InvalidOid).then(|| (operator, pg_sys::get_opcode(operator)))?
        };
        let args = list_of([rank.deep_copy(), limit]);
        Some(match is_array {
            true => Node::make(|test: &mut pg_sys::ScalarArrayOpExpr| {
                (test.opno, test.opfuncid, test.args, test.useOr, test.location) = (opno, opfuncid, args, true, -1);
            })
            .erase(),
            false => Node::make(|test: &mut pg_sys::OpExpr| {
                (test.opno, test.opfuncid, test.args, test.location) = (opno, opfuncid, args, -1);
                test.opresulttype = pg_sys::BOOLOID;
            })
            .erase(),
        })
    }
}
