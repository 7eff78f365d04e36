//! Makes expressions for the rules.
//!
//! It builds PostgreSQL's nodes over stand-in Vars and lifts those, so that the result has the facts and the meaning
//! that the same SQL would have.

use std::cell::Cell;
use std::ptr::null_mut;
use std::rc::Rc;

use pgrx::pg_sys::{
    self, Aggref, BoolExpr, BoolExprType, CoalesceExpr, NullTest, NullTestType, OpExpr, Param, ParamKind,
    ScalarArrayOpExpr, SortGroupClause, SubscriptingRef, Var, WindowClause, WindowFunc,
};

use super::lift::{Lifted, OpenCall, lifted_key, sublink_call};
use super::templates::{Templates, boolean};
use crate::optimizer::factory::{Factory, NewExpression};
use crate::optimizer::plan::facts::Facts;
use crate::optimizer::plan::{
    Block, BlockId, Column, Comparison, Handle, Key, Logical, Meaning, Plan, Scalar, Source, Sublink, SublinkKind,
};
use crate::pg::catalog::rank_functions;
use crate::pg::catalog::types::ValueType;
use crate::pg::ffi::compat::columns::column_reference;
use crate::pg::ffi::lsyscache;
use crate::pg::ffi::node::{Node, list_of, or_null};
use crate::pg::ffi::walk::{children, copy_replacing};

/// `RANGE BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW`, left unsaid.
const DEFAULT_FRAME: u32 =
    pg_sys::FRAMEOPTION_RANGE | pg_sys::FRAMEOPTION_START_UNBOUNDED_PRECEDING | pg_sys::FRAMEOPTION_END_CURRENT_ROW;

/// No table has this many rows, and two such counts add up without overflow.
const MORE_THAN_ALL_ROWS: i64 = 1 << 60;

pub struct QueryFactory<'a> {
    lifted: &'a Lifted,
    templates: &'a Templates,
    new_blocks: Cell<u32>,
}

impl<'a> QueryFactory<'a> {
    pub fn new(lifted: &'a Lifted, templates: &'a Templates) -> Self {
        Self { lifted, templates, new_blocks: Cell::new(0) }
    }

    /// The type of an expression over the columns of `input`.
    fn type_of(&self, value: &Scalar, input: &Plan) -> Option<ValueType> {
        match (value, value.meaning()) {
            (&Scalar::Column(column), _) => self.type_of_column(column, input),
            (&Scalar::Outer { block, column }, _) => self.type_of_lifted(block, column),
            (_, Meaning::Sublink(SublinkKind::Scalar, number)) => {
                self.type_of_result(input.own_subplans().find_map(|apply| Block::sublink_of(apply, number))?.0, 0)
            }
            (_, Meaning::Sublink(SublinkKind::Array, _)) => None,
            (Scalar::And(_) | Scalar::Or(_), _) | (_, Meaning::Sublink(..)) => Some(ValueType::BOOLEAN),
            (Scalar::Call(_), _) => Some(ValueType::of(Operands::new(self, input).node(value)?)),
        }
    }

    fn type_of_column(&self, column: Column, input: &Plan) -> Option<ValueType> {
        if column.source == Source::COMPUTED {
            let mut definitions = input.own_subplans().filter_map(Plan::logical).flat_map(Logical::definitions);
            return self.type_of(&definitions.find(|definition| definition.column == column)?.value, input);
        }
        let item = input.own_subplans().find(|item| item.source() == Some(column.source))?;
        // A UNION ALL that a rule has made has the types of its first branch.
        let is_made = || self.lifted.plan_of(item.origin().block).is_none();
        let body = item.input().and_then(|body| match body.logical()? {
            Logical::Union(_) if is_made() => body.input(),
            operator => matches!(operator, Logical::Output(_)).then_some(body),
        });
        match body {
            Some(body) => self.type_of_result(body, column.index()?),
            None => self.type_of_lifted(item.origin().block, column),
        }
    }

    fn type_of_result(&self, block: &Plan, index: usize) -> Option<ValueType> {
        let (id, Logical::Output(output)) = (block.origin().block, block.logical()?) else { return None };
        if self.lifted.plan_of(id).is_some_and(|lifted| Rc::ptr_eq(lifted.operator(), block.operator())) {
            return self.lifted.blocks.block(id).query.target_at(index + 1)?.value().map(ValueType::of);
        }
        let clauses = std::iter::successors(block.input(), |plan| plan.input());
        self.type_of_column(*output.columns.get(index)?, { clauses }.find(|it| it.input_index() == 0)?)
    }

    fn membership(&self, value: &Scalar, sublink: &Sublink, input: &Plan) -> Option<Scalar> {
        let (mut operands, of_type) = (Operands::new(self, input), self.type_of_result(&sublink.plan, 0)?);
        let result = Node::make(|result: &mut Param| {
            (result.paramkind, result.paramid, result.location) = (ParamKind::PARAM_SUBLINK, 1, -1);
            (result.paramtype, result.paramtypmod, result.paramcollid) =
                (of_type.oid, of_type.modifier, of_type.collation);
        });
        let test = comparison(operands.node(value)?, Comparison::Equal, result.erase())?;
        let test = OpenCall::of(test, self.templates, true);
        let arguments = test.operands.iter().map(|&operand| operands.lift(operand)).collect::<Option<_>>()?;
        let test = Scalar::Call(Rc::new(test.close(arguments)));
        Some(sublink_call(self.templates, SublinkKind::Any, sublink, Facts::NONE, vec![test]))
    }

    fn type_of_lifted(&self, block: BlockId, column: Column) -> Option<ValueType> {
        let var = column_reference(self.lifted.entry(block, column.source)?, 1, column.position, 0)?;
        Some(ValueType::of(var.erase()))
    }
}

impl Factory for QueryFactory<'_> {
    fn expression(&self, wanted: NewExpression, input: &Plan) -> Option<Scalar> {
        let mut operands = Operands::new(self, input);
        let mut node = |value| operands.node(value);
        let made = match wanted {
            NewExpression::Bigint(value) => bigint(value)?,
            NewExpression::False => by_value(pg_sys::BOOLOID, 1, 0)?,
            NewExpression::RowsToLimit(count, None) => at_most_all_rows(node(count)?)?,
            NewExpression::RowsToLimit(count, Some(offset)) => rows_to_limit(node(count)?, node(offset)?)?,
            NewExpression::NullLike(value) => null_of(self.type_of(value, input)?)?,
            NewExpression::Compare(left, test, right) => comparison(node(left)?, test, node(right)?)?,
            NewExpression::CompareAny(left, test, array) => comparison_with_any(node(left)?, test, node(array)?)?,
            NewExpression::InBigint(value) => in_bigint(node(value)?.cast()?)?,
            NewExpression::IsNull(value) => null_test(node(value)?, NullTestType::IS_NULL),
            NewExpression::IsNotNull(value) => null_test(node(value)?, NullTestType::IS_NOT_NULL),
            NewExpression::IsTrue(condition) => is_true(node(condition)?),
            NewExpression::OnlyIf { condition, value } => only_if(node(condition)?, node(value)?)?,
            NewExpression::In(value, sublink) => return self.membership(value, sublink, input),
            NewExpression::Coalesce(first, second) => coalesce([node(first)?, node(second)?])?,
            NewExpression::CountRows => count_rows(),
            NewExpression::Filtered { aggregate, condition } => filtered(node(aggregate)?.cast()?, node(condition)?),
            NewExpression::Rank(function, window) => {
                let call = Node::make(|call: &mut WindowFunc| {
                    (call.winfnoid, call.wintype) = (rank_functions::oid_of(function), pg_sys::INT8OID);
                    (call.winref, call.location) = (window, -1);
                });
                let lifted = OpenCall::of(call.erase(), self.templates, false).close(Vec::new());
                return Some(Scalar::Call(Rc::new(self.templates.as_window_function(lifted, function.name(), false))));
            }
            NewExpression::SublinkTest { test, value } => {
                let (test, value) = (node(test)?, node(value)?);
                let is_result =
                    |it: Node| it.cast::<Param>().is_some_and(|it| it.paramkind == ParamKind::PARAM_SUBLINK);
                copy_replacing(test, &mut |node| is_result(node).then_some(value))
            }
        };
        operands.lift(made)
    }

    fn key(&self, value: &Scalar, descending: bool, input: &Plan) -> Option<Key> {
        let of_type = self.type_of(value, input)?;
        let (order, equality, hashable) = of_type.sort_operators(descending)?;
        let clause = Node::make(|key: &mut SortGroupClause| {
            (key.sortop, key.eqop, key.hashable, key.nulls_first) = (order, equality, hashable, descending);
        });
        Some(lifted_key(value.clone(), clause, of_type))
    }

    fn default_frame(&self) -> Handle {
        self.templates.frame_of(Node::make(|window: &mut WindowClause| window.frameOptions = DEFAULT_FRAME as i32))
    }

    fn new_block(&self) -> BlockId {
        BlockId(self.lifted.blocks.all.len() as u32 + self.new_blocks.replace(self.new_blocks.get() + 1))
    }
}

/// The columns and sublinks in the operands of one new expression. A Var whose `varno` is n stands for the n-th of
/// them.
struct Operands<'a> {
    factory: &'a QueryFactory<'a>,
    input: &'a Plan,
    leaves: Vec<Scalar>,
}

impl<'a> Operands<'a> {
    fn new(factory: &'a QueryFactory, input: &'a Plan) -> Self {
        Self { factory, input, leaves: Vec::new() }
    }

    fn node(&mut self, value: &Scalar) -> Option<Node> {
        self.factory.templates.build(value, &mut |leaf| {
            let ValueType { oid, modifier, collation } = self.factory.type_of(leaf, self.input)?;
            self.leaves.push(leaf.clone());
            let var = Node::make(|var: &mut Var| {
                (var.varno, var.varattno) = (self.leaves.len() as i32, 1);
                (var.vartype, var.vartypmod, var.varcollid) = (oid, modifier, collation);
            });
            Some(var.erase())
        })
    }

    fn lift(&self, node: Node) -> Option<Scalar> {
        if let Some(var) = node.cast::<Var>() {
            return self.leaves.get(var.varno as usize - 1).cloned();
        }
        let each = |nodes: &[Node]| nodes.iter().map(|&node| self.lift(node)).collect::<Option<_>>();
        match node.cast::<BoolExpr>().map(|combined| combined.boolop) {
            Some(BoolExprType::AND_EXPR) => each(&children(node)).map(Scalar::And),
            Some(BoolExprType::OR_EXPR) => each(&children(node)).map(Scalar::Or),
            _ => {
                let call = OpenCall::of(node, self.factory.templates, false);
                let arguments = each(&call.operands)?;
                Some(Scalar::Call(Rc::new(call.close(arguments))))
            }
        }
    }
}

fn by_value(of_type: pg_sys::Oid, bytes: i32, value: i64) -> Option<Node> {
    // SAFETY: the arguments describe an integer or a Boolean, which is passed by value on every supported platform.
    unsafe {
        Node::from_ptr(pg_sys::makeConst(of_type, -1, pg_sys::InvalidOid, bytes, value.into(), false, true).cast())
    }
}

fn bigint(value: i64) -> Option<Node> {
    by_value(pg_sys::INT8OID, 8, value)
}

/// `LEAST(count, MORE_THAN_ALL_ROWS)`, which is the second if the first is NULL.
fn at_most_all_rows(count: Node) -> Option<Node> {
    let operands = list_of([count, bigint(MORE_THAN_ALL_ROWS)?]);
    let least = Node::make(|least: &mut pg_sys::MinMaxExpr| {
        (least.minmaxtype, least.op, least.args) = (pg_sys::INT8OID, pg_sys::MinMaxOp::IS_LEAST, operands);
        least.location = -1;
    });
    (ValueType::of(count).oid == pg_sys::INT8OID).then_some(least.erase())
}

/// A NULL count is no limit, and a NULL offset is zero.
fn rows_to_limit(count: Node, offset: Node) -> Option<Node> {
    let operands = [at_most_all_rows(count)?, at_most_all_rows(coalesce([offset, bigint(0)?])?)?];
    Some(bigint_call(pg_sys::F_INT8PL, operands))
}

fn bigint_call(function: u32, arguments: impl IntoIterator<Item = Node>) -> Node {
    let arguments = list_of(arguments);
    let call = Node::make(|call: &mut pg_sys::FuncExpr| {
        (call.funcid, call.funcresulttype, call.args, call.location) =
            (function.into(), pg_sys::INT8OID, arguments, -1);
    });
    call.erase()
}

fn in_bigint(arithmetic: Node<OpExpr>) -> Option<Node> {
    let function = match lsyscache::get_opcode(arithmetic.opno).to_u32() {
        pg_sys::F_INT4PL => pg_sys::F_INT84PL,
        pg_sys::F_INT4MI => pg_sys::F_INT84MI,
        pg_sys::F_INT4MUL => pg_sys::F_INT84MUL,
        _ => return None,
    };
    let [left, right] = arithmetic.arguments()[..] else { return None };
    Some(bigint_call(function, [bigint_call(pg_sys::F_INT8_INT4, [left]), right]))
}

/// A NULL of the type. As SQL, `NULL::domain` would meet the domain's constraints, so that is `(NULL::domain[])[1]`.
fn null_of(of_type: ValueType) -> Option<Node> {
    let ValueType { oid, modifier, collation } = of_type;
    // SAFETY: makeNullConst looks up a valid type, and returns a well-formed node.
    let null = |oid| unsafe { Node::from_ptr(pg_sys::makeNullConst(oid, modifier, collation).cast()) };
    let Some(array) = of_type.array().filter(|_| of_type.base().oid != oid) else { return null(oid) };
    let (array_value, first) = (null(array)?, by_value(pg_sys::INT4OID, 4, 1)?);
    let element = Node::make(|element: &mut SubscriptingRef| {
        (element.refcontainertype, element.refelemtype, element.refrestype) = (array, oid, oid);
        (element.reftypmod, element.refcollid) = (modifier, collation);
        (element.refexpr, element.refupperindexpr) = (array_value.as_ptr(), list_of([first]));
    });
    Some(element.erase())
}

/// The operand as the type that its operator takes, as a varchar is compared as text.
fn relabelled(operand: Node, wanted: pg_sys::Oid) -> Node {
    let of_type = ValueType::of(operand);
    if of_type.oid == wanted || (ValueType { oid: wanted, ..of_type }).is_pseudo() {
        return operand;
    }
    let relabel = Node::make(|cast: &mut pg_sys::RelabelType| {
        (cast.arg, cast.resulttype, cast.resulttypmod) = (operand.as_ptr(), wanted, -1);
        (cast.resultcollid, cast.relabelformat) = (of_type.collation, pg_sys::CoercionForm::COERCE_IMPLICIT_CAST);
        cast.location = -1;
    });
    relabel.erase()
}

fn comparison(left: Node, test: Comparison, right: Node) -> Option<Node> {
    let operator = ValueType::of(left).operator_for(test, ValueType::of(right))?;
    let call = Node::make(|call: &mut OpExpr| {
        (call.opno, call.opfuncid, call.inputcollid) = (operator.oid, operator.function, ValueType::of(left).collation);
        call.args = list_of([relabelled(left, operator.left), relabelled(right, operator.right)]);
        (call.opresulttype, call.location) = (pg_sys::BOOLOID, -1);
    });
    Some(call.erase())
}

fn comparison_with_any(left: Node, test: Comparison, array: Node) -> Option<Node> {
    let element = ValueType::of(array).element();
    let operator = ValueType::of(left).operator_for(test, element).filter(|operator| operator.right == element.oid)?;
    let call = Node::make(|call: &mut ScalarArrayOpExpr| {
        (call.opno, call.opfuncid, call.inputcollid) = (operator.oid, operator.function, element.collation);
        (call.args, call.useOr, call.location) = (list_of([relabelled(left, operator.left), array]), true, -1);
    });
    Some(call.erase())
}

/// It tests the value itself, and not the fields of a row.
fn null_test(value: Node, kind: NullTestType::Type) -> Node {
    Node::make(|test: &mut NullTest| (test.arg, test.nulltesttype, test.location) = (value.as_ptr(), kind, -1)).erase()
}

fn is_true(condition: Node) -> Node {
    let test = Node::make(|test: &mut pg_sys::BooleanTest| {
        (test.arg, test.booltesttype, test.location) = (condition.as_ptr(), pg_sys::BoolTestType::IS_TRUE, -1);
    });
    test.erase()
}

fn only_if(condition: Node, value: Node) -> Option<Node> {
    let (of_type, otherwise) = (ValueType::of(value), null_of(ValueType::of(value))?);
    let branch = Node::make(|branch: &mut pg_sys::CaseWhen| {
        (branch.expr, branch.result, branch.location) = (condition.as_ptr(), value.as_ptr(), -1);
    });
    let case = Node::make(|case: &mut pg_sys::CaseExpr| {
        (case.casetype, case.casecollid, case.location) = (of_type.oid, of_type.collation, -1);
        (case.args, case.defresult) = (list_of([branch]), otherwise.as_ptr());
    });
    Some(case.erase())
}

fn coalesce(operands: [Node; 2]) -> Option<Node> {
    let [first, second] = operands.map(ValueType::of);
    ((first.oid, first.collation) == (second.oid, second.collation)).then_some(())?;
    let call = Node::make(|call: &mut CoalesceExpr| {
        (call.coalescetype, call.coalescecollid) = (first.oid, first.collation);
        (call.args, call.location) = (list_of(operands), -1);
    });
    Some(call.erase())
}

fn count_rows() -> Node {
    let call = Node::make(|call: &mut Aggref| {
        (call.aggfnoid, call.aggtype, call.aggstar) = (pg_sys::F_COUNT_.into(), pg_sys::INT8OID, true);
        (call.aggkind, call.aggargtypes) = (b'n' as std::ffi::c_char, null_mut());
        (call.aggno, call.aggtransno, call.location) = (-1, -1, -1);
    });
    call.erase()
}

fn filtered(aggregate: Node<Aggref>, condition: Node) -> Node {
    let both = boolean(BoolExprType::AND_EXPR, [condition].into_iter().chain(aggregate.filter()).collect());
    aggregate.edit(|aggregate| aggregate.aggfilter = or_null(both));
    aggregate.erase()
}
