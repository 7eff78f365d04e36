//! Lifts expressions.

use std::rc::Rc;

use pgrx::pg_sys::{
    self, Aggref, BoolExpr, BoolExprType, BooleanTest, CaseExpr, GroupingFunc, NodeTag, NullTest, OpExpr, RTEKind,
    ScalarArrayOpExpr, SubLink, SubLinkType, Var, WindowFunc,
};

use super::{Label, Lifter};
use crate::optimizer::plan::facts::Facts;
use crate::optimizer::plan::{Call, Column, Compare, Comparison, Definition, Handle, Meaning, Scalar, Use};
use crate::pg::catalog::expr_facts::{Function, Invocation, facts_above, integer_constant, literal};
use crate::pg::catalog::relation::is_virtual;
use crate::pg::catalog::types::{ValueType, unlabelled};
use crate::pg::ffi::compat::parse::{aliased_expressions, reads_changed_row};
use crate::pg::ffi::errors::check_recursion;
use crate::pg::ffi::node::{Node, list_of, rust_string};
use crate::pg::ffi::walk::{children, copy_replacing, descendants};
use crate::pg::report::setback::Setback;
use crate::pg::rewrite::templates::hole;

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

/// A call that is only described, and so can never be moved or copied.
pub(super) fn described(template: Handle, facts: Facts, arguments: Vec<Scalar>) -> Scalar {
    Scalar::Call(Rc::new(Call { template, meaning: Meaning::Other, facts, strict: false, arguments }))
}

impl Lifter<'_> {
    pub(super) fn scalars(&mut self, nodes: impl IntoIterator<Item = Node>) -> Option<Vec<Scalar>> {
        nodes.into_iter().map(|node| self.scalar(node)).collect()
    }

    pub(super) fn scalar(&mut self, node: Node) -> Option<Scalar> {
        if let Some(var) = node.cast::<Var>().filter(|_| !reads_changed_row(node)) {
            return self.var(var, 0);
        }
        check_recursion();
        if let Some(sublink) = node.cast::<SubLink>() {
            return self.sublink(sublink);
        }
        if let Some(function) = node.cast::<WindowFunc>() {
            return self.window_function(function);
        }
        if reads_changed_row(node) {
            self.tie_to(0);
            let arguments = match node.cast::<Var>() {
                Some(var) => vec![self.var(var, 0)?],
                None => self.scalars(children(node))?,
            };
            let facts = Facts::OUTER_REFERENCE | Facts::CAN_RAISE | Facts::IMAGE_SENSITIVE;
            return Some(described(self.templates.unique("changed_row({})"), facts, arguments));
        }
        let aggregate_level = node.cast::<Aggref>().map(|call| call.agglevelsup);
        if let Some(levels) = aggregate_level.or(node.cast::<GroupingFunc>().map(|call| call.agglevelsup)) {
            return self.aggregate(node, levels as usize);
        }
        match node.cast::<BoolExpr>().map(|combined| combined.boolop) {
            Some(BoolExprType::AND_EXPR) => Some(Scalar::And(self.scalars(children(node))?)),
            Some(BoolExprType::OR_EXPR) => Some(Scalar::Or(self.scalars(children(node))?)),
            _ => self.call(node).map(|call| Scalar::Call(Rc::new(call))),
        }
    }

    /// `skipped` counts the levels between the current block and the one whose expression holds the Var.
    fn var(&mut self, var: Node<Var>, skipped: u32) -> Option<Scalar> {
        let levels = var.varlevelsup + skipped;
        let depth = self.scopes.len().checked_sub(levels as usize + 1)?;
        let entry = *self.scopes[depth].entries.get(usize::try_from(var.varno - 1).ok()?)?;
        if let Some(aliased) = aliased_expressions(entry.node) {
            return self.alias(var, levels, aliased);
        }
        let mut read = |position: i32| {
            let column = Column { source: entry.source, position };
            if levels == 0 {
                return Scalar::Column(column);
            }
            self.tie_to(depth);
            self.scopes[depth].read_from_inside.push((column, ValueType::of(var.erase()).is_equalimage()));
            Scalar::Outer { levels, column }
        };
        if var.varattno != 0 || entry.node.rtekind == RTEKind::RTE_RELATION {
            let column = read(var.varattno.into());
            if !is_virtual(entry.node, var.varattno) {
                return Some(column);
            }
            return Some(described(self.templates.description("{}".to_owned()), Facts::CAN_RAISE, vec![column]));
        }
        let names = entry.node.names()?;
        let columns = (1..=names.columns().len() as i32).map(read).collect();
        // A whole row carries its type and its columns' names, as `to_json` shows.
        // SAFETY: the list is well formed, and its text is a C string.
        let names = unsafe { rust_string(pg_sys::nodeToString(names.colnames.cast())) };
        let shape = self.templates.description(format!("{:?} {names:?}", var.vartype));
        let template = self.templates.labelled(Some(shape), "ROW({})".to_owned());
        Some(described(template, Facts::CAN_RAISE | Facts::IMAGE_SENSITIVE, columns))
    }

    /// A column of a join or of a GROUP BY, which stands for an expression of the block `levels` out.
    fn alias(&mut self, var: Node<Var>, levels: u32, aliased: Vec<Option<Node>>) -> Option<Scalar> {
        let is_whole_row = var.varattno == 0;
        let expressions: Vec<_> = match is_whole_row {
            true => aliased.into_iter().flatten().collect(),
            false => vec![aliased.get(usize::try_from(var.varattno - 1).ok()?).copied()??],
        };
        if let ([only], false) = (expressions.as_slice(), is_whole_row) {
            match only.cast::<Var>() {
                Some(inner) => return self.var(inner, levels),
                None if levels == 0 => return self.scalar(*only),
                None => {}
            }
        }
        let nodes: Vec<_> = descendants(expressions.iter().copied()).map(|(node, _)| node).collect();
        if nodes.iter().any(|node| node.is::<SubLink>()) {
            return self.step_aside(Setback::Unsupported("a subquery that reads a grouping key with a sublink"));
        }
        let columns =
            nodes.into_iter().filter_map(Node::cast).map(|inner| self.var(inner, levels)).collect::<Option<_>>()?;
        let template = self.templates.unique(if is_whole_row { "ROW({})" } else { "COALESCE({})" });
        self.tie_to(self.scopes.len().checked_sub(levels as usize + 1)?);
        Some(described(
            template,
            Facts::CAN_RAISE | Facts::IMAGE_SENSITIVE | Facts::OUTER_REFERENCE.when(levels > 0),
            columns,
        ))
    }

    fn aggregate(&mut self, node: Node, levels: usize) -> Option<Scalar> {
        let mut call = self.call(node)?;
        if levels > 0 {
            self.tie_to(self.scopes.len().checked_sub(levels + 1)?);
            call.facts |= Facts::OUTER_REFERENCE;
            return Some(Scalar::Call(Rc::new(call)));
        }
        let value = Scalar::Call(Rc::new(call));
        if let Some(known) = self.scope()?.aggregates.iter().find(|known| known.value == value) {
            return Some(Scalar::Column(known.column));
        }
        let column = self.new_column(Label::Value(value.clone()))?;
        self.scope()?.aggregates.push(Definition { column, value });
        Some(Scalar::Column(column))
    }

    /// Lifts a block inside the current one, and lists the columns of the current one that it reads.
    pub(super) fn inner_block(
        &mut self,
        query: Node<pg_sys::Query>,
    ) -> Option<(crate::optimizer::plan::Plan, Vec<Scalar>, Facts)> {
        let before = self.scope()?.read_from_inside.len();
        let plan = self.block(query)?;
        let mut read = self.scope()?.read_from_inside.split_off(before);
        read.sort_unstable();
        read.dedup();
        let facts = Facts::IMAGE_SENSITIVE.when(read.iter().any(|&(_, is_equalimage)| !is_equalimage));
        Some((plan, read.into_iter().map(|(column, _)| Scalar::Column(column)).collect(), facts))
    }

    fn sublink(&mut self, sublink: Node<SubLink>) -> Option<Scalar> {
        if let Some(known) = self.scope()?.lifted_sublinks.get(&sublink.erase()) {
            return Some(known.clone());
        }
        let mut arguments = self.scalars(sublink.test())?;
        let test_can_raise = arguments.iter().any(|test| test.facts().any(Facts::CAN_RAISE));
        let (plan, read, mut facts) = self.inner_block(sublink.query()?)?;
        arguments.extend(read);
        let (word, usage) = match sublink.subLinkType {
            SubLinkType::EXISTS_SUBLINK => ("EXISTS ", None),
            SubLinkType::ANY_SUBLINK => ("ANY ", Some(if test_can_raise { Use::RaisingTest } else { Use::Tested })),
            SubLinkType::ALL_SUBLINK => ("ALL ", Some(Use::Read)),
            SubLinkType::ARRAY_SUBLINK => {
                facts |= Facts::UNREPEATABLE | Facts::CAN_RAISE;
                ("ARRAY ", Some(Use::Read))
            }
            // A second row is an error.
            _ => {
                facts |= Facts::CAN_RAISE;
                ("", Some(Use::Read))
            }
        };
        facts |= Facts::SUBLINK | plan.facts().difference(Facts::RETURNS_SET | Facts::IMAGE_SENSITIVE);
        let scope = self.scopes.last_mut()?;
        scope.sublinks.push((plan, usage));
        let number = scope.sublinks.len();
        let template = self.templates.description(format!("{word}(subquery {number}: {{}})"));
        let lifted = Scalar::Call(Rc::new(Call {
            template,
            meaning: Meaning::Sublink(number),
            facts,
            strict: false,
            arguments,
        }));
        scope.lifted_sublinks.insert(sublink.erase(), lifted.clone());
        Some(lifted)
    }

    /// An operator, a function or a test gets a hole for each operand. Anything else gets one for each use of a row.
    pub(super) fn call(&mut self, node: Node) -> Option<Call> {
        let node = in_standard_order(node);
        let is_simple = has_plain_operands(node) && !is_constant(node);
        let mut operands: Vec<_> =
            if is_simple { children(node).into_iter().map(unlabelled).collect() } else { Vec::new() };
        operands.retain(|operand| operand.tag() != NodeTag::T_NamedArgExpr);
        let is_hole = |child: Node| reads_rows(child) || operands.contains(&child);

        let mut holes = Vec::new();
        let template = copy_replacing(node, &mut |child| {
            is_hole(child).then(|| {
                holes.push(child);
                hole(holes.len() - 1, ValueType { modifier: -1, ..ValueType::of(child) })
            })
        });
        let invocation = Invocation::of(node);
        let meaning = match is_simple {
            true => meaning_of(node, invocation.as_ref()),
            false => literal(node).map_or(Meaning::Other, Meaning::Literal),
        };
        let tells_apart =
            holes.iter().any(|&hole| !is_constant(hole) && may_tell_apart(hole, meaning, node, invocation.as_ref()));

        let mut call = Call {
            facts: facts_above(node, &is_hole) | Facts::IMAGE_SENSITIVE.when(tells_apart),
            strict: is_simple && is_strict(node, invocation.as_ref()),
            arguments: self.scalars(holes)?,
            template: self.templates.expression(template),
            meaning,
        };
        // `a = b` and `b = a` are one condition.
        if let Meaning::Compare(Compare { test: Comparison::Equal, interchangeable: true, .. }) = meaning {
            call.arguments.sort();
        }
        Some(call)
    }
}

fn has_plain_operands(node: Node) -> bool {
    match node.tag() {
        NodeTag::T_OpExpr
        | NodeTag::T_FuncExpr
        | NodeTag::T_ScalarArrayOpExpr
        | NodeTag::T_BoolExpr
        | NodeTag::T_NullTest
        | NodeTag::T_BooleanTest => true,
        // The branches of `CASE x WHEN` mean nothing apart from it.
        _ => node.cast::<CaseExpr>().is_some_and(|case| case.arg.is_null() && children(node).len() == 3),
    }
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

fn meaning_of(node: Node, invocation: Option<&Invocation>) -> Meaning {
    let operands = children(node);
    let compare = |operator, left: Node, right: Node, right_type: ValueType| {
        let left_type = ValueType::of(left);
        let (inner_left, inner_right) = (ValueType::of(unlabelled(left)), ValueType::of(unlabelled(right)));
        Some(Compare {
            test: left_type.comparison(operator)?,
            numbers: [left_type, right_type, inner_left.base()].into_iter().all(ValueType::is_number),
            interchangeable: left_type.oid == right_type.oid
                && inner_left == inner_right
                && inner_left.is_equalimage()
                && invocation.is_some_and(|call| call.collation == inner_left.collation)
                && (left_type.oid == inner_left.base().oid
                    || inner_left.oid == pg_sys::VARCHAROID && left_type.oid == pg_sys::TEXTOID),
        })
    };
    let meaning = match (node.tag(), operands.as_slice()) {
        (NodeTag::T_OpExpr, _)
            if invocation
                .is_some_and(|call| matches!(call.function.built_in_name(), "int4mi" | "int84mi" | "int8mi")) =>
        {
            Some(Meaning::Minus)
        }
        (NodeTag::T_CaseExpr, _) => Some(Meaning::Choice),
        (NodeTag::T_OpExpr, &[left, right]) => node
            .cast::<OpExpr>()
            .and_then(|call| compare(call.opno, left, right, ValueType::of(right)).map(Meaning::Compare)),
        (NodeTag::T_ScalarArrayOpExpr, &[left, list]) => node.cast::<ScalarArrayOpExpr>().and_then(|call| {
            let compare = compare(call.opno, left, list, ValueType::of(list).element())?;
            Some(if call.useOr { Meaning::CompareAny(compare) } else { Meaning::CompareAll })
        }),
        (NodeTag::T_FuncExpr, &[operand]) => {
            let is_cast = |function: &Function| {
                matches!(function.built_in_name(), "int2" | "int4" | "int8" | "numeric" | "float4" | "float8")
            };
            let is_number = ValueType::of(operand).is_number() && ValueType::of(unlabelled(operand)).base().is_number();
            (is_number && invocation.is_some_and(|call| is_cast(&call.function))).then_some(Meaning::NumberCast)
        }
        (NodeTag::T_FuncExpr, &[_, modifier])
            if invocation.is_some_and(|call| call.function.built_in_name() == "numeric") =>
        {
            // The low 11 bits hold the scale. A negative one rounds integers.
            integer_constant(modifier).filter(|modifier| (modifier - 4) & 0x400 == 0).map(|_| Meaning::NumberCast)
        }
        (NodeTag::T_BoolExpr, _) => Some(Meaning::Not),
        (NodeTag::T_NullTest, _) => node.cast::<NullTest>().map(|test| match test.nulltesttype {
            pg_sys::NullTestType::IS_NOT_NULL => Meaning::IsNotNull,
            _ => Meaning::IsNull,
        }),
        (NodeTag::T_BooleanTest, _) => node.cast::<BooleanTest>().and_then(|test| match test.booltesttype {
            pg_sys::BoolTestType::IS_TRUE => Some(Meaning::IsTrue),
            pg_sys::BoolTestType::IS_FALSE => Some(Meaning::IsFalse),
            _ => None,
        }),
        _ => None,
    };
    meaning.unwrap_or(Meaning::Other)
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
