//! Builds tests of a rank against its bound.

use pgrx::pg_sys::{self, BoolExprType, CaseExpr, CaseWhen, Oid, WindowFunc};

use super::{Editor, build};
use crate::optimizer::decision::{Bound, RankFunction, TopNClause};
use crate::optimizer::edit::Shield;
use crate::optimizer::plan::Scalar;
use crate::pg::node::{Node, list_of};
use crate::pg::templates::boolean;
use crate::pg::types::ValueType;
use crate::pg::walk::descendants;

pub fn function_oid(function: RankFunction) -> Oid {
    Oid::from(match function {
        RankFunction::RowNumber => pg_sys::F_ROW_NUMBER,
        RankFunction::Rank => pg_sys::F_RANK_,
        RankFunction::DenseRank => pg_sys::F_DENSE_RANK_,
    })
}

impl Editor<'_> {
    /// Turns each column into `CASE WHEN rank <= bound THEN column END`, unless rows are sorted or grouped by it.
    pub(super) fn shield(&self, shield: &Shield) -> Option<()> {
        let query = self.query(shield.block);
        let values = query.targets().into_iter().filter_map(|target| target.value());
        let rank = descendants(values).filter_map(|(node, _)| node.cast::<WindowFunc>()).find(|call| {
            TopNClause::Window(call.winref) == shield.ranking && call.winfnoid == function_oid(shield.function)
        })?;
        let Some(test) = self.rank_test(rank.erase(), &shield.bound) else { return Some(()) };
        let results = query.results();
        let targets = shield.columns.iter().filter_map(|position| results.get(position - 1));
        for target in targets.filter(|target| target.ressortgroupref == 0) {
            let ValueType { oid, modifier, collation } = ValueType::of(target.value()?);
            let arm = Node::make(|arm: &mut CaseWhen| {
                (arm.expr, arm.result, arm.location) = (test.deep_copy().as_ptr(), target.expr, -1);
            });
            // SAFETY: the type is that of an expression.
            let null = unsafe { pg_sys::makeNullConst(oid, modifier, collation) };
            let case = Node::make(|case: &mut CaseExpr| {
                (case.casetype, case.casecollid, case.location) = (oid, collation, -1);
                (case.args, case.defresult) = (list_of([arm]), null.cast());
            });
            target.edit(|target| target.expr = case.as_ptr());
        }
        Some(())
    }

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
