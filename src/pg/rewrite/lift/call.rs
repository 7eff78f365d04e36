//! Lifts one operator, function or test: its template, its meaning and its facts.

use std::rc::Rc;

use pgrx::pg_sys::{
    self, Aggref, BooleanTest, CaseExpr, NodeTag, NullTest, Oid, OpExpr, Param, RowCompareExpr, ScalarArrayOpExpr,
    SubscriptingRef, TargetEntry,
};

use crate::optimizer::plan::facts::Facts;
use crate::optimizer::plan::{Call, Compare, Comparison, Handle, Meaning, Scalar};
use crate::pg::catalog::expr_facts::{Invocation, facts_above, integer_constant, literal};
use crate::pg::catalog::types::{ValueType, unlabelled};
use crate::pg::ffi::compat::parse::reads_changed_row;
use crate::pg::ffi::node::{Node, cells, list_of};
use crate::pg::ffi::walk::{children, copy_replacing, descendants};
use crate::pg::rewrite::templates::{Templates, hole};

const CALENDAR_BUCKETS: &[&str] = &["date", "date_bin", "date_part", "date_trunc", "extract"];

/// Nodes whose value comes from rows.
fn reads_rows(node: Node) -> bool {
    matches!(
        node.tag(),
        NodeTag::T_Var | NodeTag::T_Aggref | NodeTag::T_GroupingFunc | NodeTag::T_WindowFunc | NodeTag::T_SubLink
    ) || reads_changed_row(node)
}

fn is_constant(node: Node) -> bool {
    !descendants([node]).any(|(node, _)| reads_rows(node))
}

/// A call whose template is only a text. It has no meaning for the rules, and cannot be built.
pub(super) fn described(template: Handle, facts: Facts, arguments: Vec<Scalar>) -> Scalar {
    Scalar::Call(Rc::new(Call { template, meaning: Meaning::Other, facts, strict: false, arguments }))
}

/// A call whose operands are yet to be lifted.
pub struct OpenCall<'a> {
    pub operands: Vec<Node>,
    /// It has no arguments and no template yet.
    call: Call,
    template: Node,
    templates: &'a Templates,
    keeps_order: bool,
}

impl<'a> OpenCall<'a> {
    /// An operator, a function or a test gets a hole for each operand. Anything else gets one for each use of a row.
    /// `a = b` and `b = a` become one condition, unless it `keeps_order`.
    pub fn of(node: Node, templates: &'a Templates, keeps_order: bool) -> Self {
        let node = if keeps_order { node } else { in_standard_order(node) };
        let is_simple = has_plain_operands(node) && !is_constant(node);
        let mut plain: Vec<_> = if is_simple { operands_of(node).map(unlabelled).collect() } else { Vec::new() };
        plain.retain(|operand| operand.tag() != NodeTag::T_NamedArgExpr);
        let is_hole = |child: Node| reads_rows(child) || plain.contains(&child) || first_elements(child).is_some();

        let mut operands = Vec::new();
        let template = copy_replacing(node, &mut |child| {
            is_hole(child).then(|| {
                operands.push(node.is::<Aggref>().then(|| as_searched_case(child)).flatten().unwrap_or(child));
                hole(operands.len() - 1, ValueType { modifier: -1, ..ValueType::of(child) })
            })
        });
        let invocation = Invocation::of(node);
        let meaning = match is_simple {
            true => meaning_of(node, invocation.as_ref()),
            false => literal(node)
                .map(Meaning::Literal)
                .or_else(|| first_elements(node))
                .or(sublink_column(node))
                .or_else(|| coalesce(node)),
        };
        let meaning = meaning.unwrap_or(Meaning::Other);
        let is_image_sensitive =
            operands.iter().any(|&it| !is_constant(it) && may_tell_apart(it, meaning, node, invocation.as_ref()));
        let facts = facts_above(node, &is_hole) | Facts::IMAGE_SENSITIVE.when(is_image_sensitive);
        let strict = is_simple && is_strict(node, invocation.as_ref());
        let call = Call { template: Handle::default(), meaning, facts, strict, arguments: Vec::new() };
        Self { operands, call, template, templates, keeps_order }
    }

    /// `arguments` are the lifted operands.
    pub fn close(self, mut arguments: Vec<Scalar>) -> Call {
        if matches!(self.call.meaning, Meaning::Compare(Compare { test: Comparison::Equal, interchangeable: true, .. }))
            && !self.keeps_order
        {
            arguments.sort();
        }
        Call { template: self.templates.expression(self.template), arguments, ..self.call }
    }
}

fn has_plain_operands(node: Node) -> bool {
    match node.tag() {
        NodeTag::T_OpExpr
        | NodeTag::T_FuncExpr
        | NodeTag::T_ScalarArrayOpExpr
        | NodeTag::T_BoolExpr
        | NodeTag::T_NullTest
        | NodeTag::T_BooleanTest
        | NodeTag::T_RowCompareExpr
        | NodeTag::T_WindowFunc => true,
        NodeTag::T_Aggref => node.cast::<Aggref>().is_some_and(Node::is_plain),
        // The branches of `CASE x WHEN` mean nothing apart from it.
        _ => node.cast::<CaseExpr>().is_some_and(|case| case.arg.is_null()),
    }
}

/// An aggregate wraps its arguments in targets, and lists its sort keys among them.
fn operands_of(node: Node) -> impl Iterator<Item = Node> {
    let parts = children(node).into_iter().filter(|part| part.tag() != NodeTag::T_SortGroupClause);
    parts.filter_map(|part| part.cast::<TargetEntry>().map_or(Some(part), Node::<TargetEntry>::value))
}

/// `CASE n WHEN 1 THEN ...` as `CASE WHEN n = 1 THEN ...`, for an integer column. It is for the operands of aggregates,
/// which need match no index and no GROUP BY key.
fn as_searched_case(node: Node) -> Option<Node> {
    let case = node.cast::<CaseExpr>()?;
    let column = case.subject().filter(|&it| it.is::<pg_sys::Var>() && ValueType::of(it).is_integer())?;
    let searched = |branch: Node<pg_sys::CaseWhen>| {
        let test = branch.condition()?.cast::<OpExpr>()?;
        let [subject, value] = test.arguments()[..] else { return None };
        (subject.tag() == NodeTag::T_CaseTestExpr).then_some(())?;
        let (branch, test) = (branch.shallow_copy(), test.shallow_copy());
        test.edit(|test| test.args = list_of([column, value]));
        branch.edit(|branch| branch.expr = test.as_ptr());
        Some(branch)
    };
    let (branches, case) =
        (case.branches().into_iter().map(searched).collect::<Option<Vec<_>>>()?, case.shallow_copy());
    case.edit(|case| (case.arg, case.args) = (std::ptr::null_mut(), list_of(branches)));
    Some(case.erase())
}

/// For `(aggregate)[3]` and `(aggregate)[1:3]`.
fn first_elements(node: Node) -> Option<Meaning> {
    let subscript = node.cast::<SubscriptingRef>().filter(|subscript| subscript.refassgnexpr.is_null())?;
    let container = subscript.container().filter(|container| container.is::<Aggref>())?;
    // SAFETY: the field is a list, in which a bound that is left out is a null.
    let is_flat = unsafe { cells(subscript.refupperindexpr) }.len() == 1;
    let has_fixed_bounds = children(node).into_iter().all(|part| part == container || is_constant(part));
    let last = *subscript.upper_bounds().first().filter(|_| is_flat && has_fixed_bounds)?;
    integer_constant(last).map(Meaning::FirstElements)
}

fn coalesce(node: Node) -> Option<Meaning> {
    let first = node.is::<pg_sys::CoalesceExpr>().then(|| children(node))?.into_iter().next()?;
    reads_rows(first).then_some(Meaning::Coalesce)
}

fn sublink_column(node: Node) -> Option<Meaning> {
    let column = node.cast::<Param>().filter(|it| it.paramkind == pg_sys::ParamKind::PARAM_SUBLINK)?;
    Some(Meaning::SublinkColumn(column.paramid as usize))
}

/// An equality between two types, with the operand of the lower type first.
fn in_standard_order(node: Node) -> Node {
    let Some((call, operands)) = node.cast::<OpExpr>().map(|call| (call, call.arguments())) else { return node };
    let &[left, right] = operands.as_slice() else { return node };
    let left_type = ValueType::of(left);
    if left_type.oid.to_u32() <= ValueType::of(right).oid.to_u32()
        || left_type.comparison(call.opno) != Some(Comparison::Equal)
    {
        return node;
    }
    // SAFETY: a catalog lookup of a valid operator.
    let commutator = unsafe { pg_sys::get_commutator(call.opno) };
    if commutator == pg_sys::InvalidOid {
        return node;
    }
    let commuted = call.shallow_copy();
    commuted.edit(|call| {
        // SAFETY: a catalog lookup of a valid operator.
        (call.opno, call.opfuncid) = (commutator, unsafe { pg_sys::get_opcode(commutator) });
        call.args = list_of([right, left]);
    });
    commuted.erase()
}

fn meaning_of(node: Node, invocation: Option<&Invocation>) -> Option<Meaning> {
    let name = invocation.map_or("", |call| call.function.built_in_name());
    match (node.tag(), children(node).as_slice()) {
        (NodeTag::T_OpExpr, _) if matches!(name, "int4mi" | "int84mi" | "int8mi") => Some(Meaning::Minus),
        (NodeTag::T_OpExpr, &[left, right]) => {
            compare(node.cast::<OpExpr>()?.opno, [left, right], ValueType::of(right), invocation?.collation)
                .map(Meaning::Compare)
        }
        (NodeTag::T_ScalarArrayOpExpr, &[left, list]) => {
            let call = node.cast::<ScalarArrayOpExpr>()?;
            let compare = compare(call.opno, [left, list], ValueType::of(list).element(), invocation?.collation)?;
            Some(if call.useOr { Meaning::CompareAny(compare) } else { Meaning::CompareAll })
        }
        (NodeTag::T_FuncExpr, _) if CALENDAR_BUCKETS.contains(&name) => Some(Meaning::CalendarBucket),
        (NodeTag::T_FuncExpr, operands) => is_number_cast(name, operands).then_some(Meaning::NumberCast),
        (NodeTag::T_RowCompareExpr, _) => compare_rows(node.cast()?).map(Meaning::CompareRows),
        (NodeTag::T_CaseExpr, _) => Some(Meaning::Choice),
        (NodeTag::T_BoolExpr, _) => Some(Meaning::Not),
        (NodeTag::T_NullTest, _) => match node.cast::<NullTest>()? {
            test if test.nulltesttype == pg_sys::NullTestType::IS_NOT_NULL => Some(Meaning::IsNotNull),
            test => (!test.argisrow).then_some(Meaning::IsNull),
        },
        (NodeTag::T_BooleanTest, _) => match node.cast::<BooleanTest>()?.booltesttype {
            pg_sys::BoolTestType::IS_TRUE => Some(Meaning::IsTrue),
            pg_sys::BoolTestType::IS_FALSE => Some(Meaning::IsFalse),
            _ => None,
        },
        _ => None,
    }
}

/// `None` unless the operator is a default comparison of the left operand's type.
fn compare(operator: Oid, [left, right]: [Node; 2], right_type: ValueType, collation: Oid) -> Option<Compare> {
    let (left_type, test) = (ValueType::of(left), ValueType::of(left).comparison(operator)?);
    let (inner_left, inner_right) = (ValueType::of(unlabelled(left)), ValueType::of(unlabelled(right)));
    let has_one_type = left_type.oid == right_type.oid && inner_left == inner_right;
    // A relabelled value may be compared in another way than its own type would, as a varchar is when cast to char.
    let compares_as = |labelled: ValueType, own: ValueType| {
        let own_oid = own.base().oid;
        collation == own.collation
            && (labelled.oid == own_oid || own_oid == pg_sys::VARCHAROID && labelled.oid == pg_sys::TEXTOID)
    };
    let numbers = [left_type, right_type, inner_left.base()].into_iter().all(ValueType::is_number);
    Some(Compare {
        test,
        numbers,
        transitive: numbers || left_type.oid == right_type.oid,
        standard: compares_as(left_type, inner_left) && compares_as(ValueType::of(right), inner_right),
        interchangeable: has_one_type && compares_as(left_type, inner_left) && inner_left.is_equalimage(),
    })
}

fn compare_rows(node: Node<RowCompareExpr>) -> Option<Comparison> {
    let pairs = node.left().into_iter().zip(node.right()).zip(node.operators());
    let mut tests = pairs.map(|((left, right), (operator, collation))| {
        let compare = compare(operator, [left, right], ValueType::of(right), collation)?;
        (compare.standard && (compare.interchangeable || compare.numbers)).then_some(compare.test)
    });
    tests.next()?.filter(|&first| tests.all(|test| test == Some(first)))
}

fn is_number_cast(function: &str, operands: &[Node]) -> bool {
    match (function, operands) {
        ("int2" | "int4" | "int8" | "numeric" | "float4" | "float8", &[operand]) => {
            ValueType::of(operand).is_number() && ValueType::of(unlabelled(operand)).base().is_number()
        }
        // The low 11 bits of the type modifier hold the scale. A negative scale rounds integers.
        ("numeric", &[_, modifier]) => integer_constant(modifier).is_some_and(|modifier| (modifier - 4) & 0x400 == 0),
        _ => false,
    }
}

fn is_strict(node: Node, invocation: Option<&Invocation>) -> bool {
    match node.tag() {
        NodeTag::T_BoolExpr => true,
        NodeTag::T_OpExpr | NodeTag::T_FuncExpr => invocation.is_some_and(|call| {
            call.function.is_strict() && call.arguments.iter().all(|argument| argument.tag() != NodeTag::T_NamedArgExpr)
        }),
        _ => false,
    }
}

/// Whether `node` may give different results for two values of `operand` that its own type and collation call equal.
fn may_tell_apart(operand: Node, meaning: Meaning, node: Node, invocation: Option<&Invocation>) -> bool {
    let of_type = ValueType::of(operand);
    let compares_as_its_type = || {
        invocation.is_some_and(|call| call.collation == of_type.collation)
            && children(node)
                .iter()
                .any(|&child| unlabelled(child) == operand && ValueType::of(child).oid == of_type.base().oid)
    };
    match meaning {
        Meaning::IsNull | Meaning::IsNotNull => false,
        Meaning::NumberCast if ValueType::of(node).is_integer() => false,
        Meaning::Compare(_) | Meaning::CompareAny(_) | Meaning::CompareAll if compares_as_its_type() => false,
        _ => !of_type.is_equalimage(),
    }
}
