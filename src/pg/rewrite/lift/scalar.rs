//! Lifts expressions.

use std::rc::Rc;

use pgrx::pg_sys::{
    self, Aggref, BoolExpr, BoolExprType, GroupingFunc, RTEKind, SubLink, SubLinkType, Var, WindowFunc,
};

use super::aggregate::aggregate_call;
use super::call::{OpenCall, described};
use super::{Label, Lifter};
use crate::optimizer::plan::facts::Facts;
use crate::optimizer::plan::{Call, Column, Definition, Meaning, Plan, Scalar, Sublink, SublinkKind, Use};
use crate::pg::catalog::relation::is_virtual;
use crate::pg::catalog::types::ValueType;
use crate::pg::ffi::compat::parse::{aliased_expressions, reads_changed_row};
use crate::pg::ffi::errors::check_recursion;
use crate::pg::ffi::node::{Node, rust_string};
use crate::pg::ffi::walk::{children, descendants};
use crate::pg::report::setback::Setback;
use crate::pg::rewrite::templates::Templates;

/// The facts of a value that the plan only describes, such as a whole row.
const UNKNOWN_VALUE: Facts = Facts::IMMOVABLE.union(Facts::CAN_RAISE).union(Facts::IMAGE_SENSITIVE);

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
            let facts = UNKNOWN_VALUE | Facts::OUTER_REFERENCE;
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
            let value = self.alias(var, levels, aliased)?;
            // From 18, only a Var of the RTE_GROUP says that a grouping set can put NULL in place of its key.
            let is_nullable_key =
                entry.node.rtekind != RTEKind::RTE_JOIN && self.scopes[depth].query.grouping_sets().is_some();
            return Some(if is_nullable_key && levels > 0 { self.immovable(value, Facts::NONE) } else { value });
        }
        let mut read = |position: i32| {
            let column = Column { source: entry.source, position };
            if levels == 0 {
                return Scalar::Column(column);
            }
            self.tie_to(depth);
            self.scopes[depth].read_from_inside.push((column, ValueType::of(var.erase()).is_equalimage()));
            Scalar::Outer { block: self.scopes[depth].id, column }
        };
        if var.varattno != 0 || entry.node.rtekind == RTEKind::RTE_RELATION {
            let column = read(var.varattno.into());
            if !is_virtual(entry.node, var.varattno) {
                return Some(column);
            }
            return Some(self.immovable(column, Facts::CAN_RAISE));
        }
        let names = entry.node.names()?;
        let columns = (1..=names.columns().len() as i32).map(read).collect();
        // A whole row carries its type and its columns' names, as `to_json` shows.
        // SAFETY: the list is well formed, and its text is a C string.
        let names = unsafe { rust_string(pg_sys::nodeToString(names.colnames.cast())) };
        let shape = self.templates.description(format!("{:?} {names:?}", var.vartype));
        let template = self.templates.labelled(Some(shape), "ROW({})".to_owned());
        Some(described(template, UNKNOWN_VALUE, columns))
    }

    /// Stands for a Var that lowering could not make again from `value`.
    fn immovable(&self, value: Scalar, facts: Facts) -> Scalar {
        described(self.templates.description("{}".to_owned()), facts | Facts::IMMOVABLE, vec![value])
    }

    /// Lifts a Var of an RTE_JOIN or an RTE_GROUP, which stands for an expression of the block `levels` out.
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
        Some(described(template, UNKNOWN_VALUE | Facts::OUTER_REFERENCE.when(levels > 0), columns))
    }

    fn aggregate(&mut self, node: Node, levels: usize) -> Option<Scalar> {
        let mut call = self.call(node)?;
        if levels > 0 {
            self.tie_to(self.scopes.len().checked_sub(levels + 1)?);
            call.facts |= Facts::OUTER_REFERENCE | Facts::IMMOVABLE;
            return Some(Scalar::Call(Rc::new(call)));
        }
        let value = Scalar::Call(Rc::new(call));
        if let Some(known) = self.scope()?.aggregates.iter().find(|known| known.definition.value == value) {
            return Some(Scalar::Column(known.definition.column));
        }
        let column = self.new_column(Label::Value(value.clone()))?;
        self.scope()?.aggregates.push(aggregate_call(node, Definition { column, value }));
        Some(Scalar::Column(column))
    }

    /// Lifts a block inside the current one, and lists the columns of the current one that it reads.
    pub(super) fn inner_block(&mut self, query: Node<pg_sys::Query>) -> Option<(Plan, Vec<Scalar>, Facts)> {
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
        let was_in_test = std::mem::replace(&mut self.scope()?.is_in_sublink_test, true);
        let mut arguments = self.scalars(sublink.test())?;
        self.scope()?.is_in_sublink_test = was_in_test;
        let test_can_raise = arguments.iter().any(|test| test.facts().any(Facts::CAN_RAISE));
        let (plan, read, facts) = self.inner_block(sublink.query()?)?;
        arguments.extend(read);
        let read = Some(Use::Read);
        let (kind, usage, own_facts) = match sublink.subLinkType {
            SubLinkType::EXISTS_SUBLINK => (SublinkKind::Exists, None, Facts::NONE),
            SubLinkType::ANY_SUBLINK if test_can_raise => (SublinkKind::Any, Some(Use::RaisingTest), Facts::NONE),
            SubLinkType::ANY_SUBLINK => (SublinkKind::Any, Some(Use::Tested), Facts::NONE),
            SubLinkType::ALL_SUBLINK => (SublinkKind::All, read, Facts::NONE),
            SubLinkType::ARRAY_SUBLINK => (SublinkKind::Array, read, Facts::UNREPEATABLE | Facts::CAN_RAISE),
            // In the others, a second row is an error.
            SubLinkType::ROWCOMPARE_SUBLINK => (SublinkKind::RowCompare, read, Facts::CAN_RAISE),
            SubLinkType::EXPR_SUBLINK => (SublinkKind::Scalar, read, Facts::CAN_RAISE),
            _ => (SublinkKind::Scalar, read, Facts::CAN_RAISE | Facts::IMMOVABLE),
        };
        let (templates, scope) = (self.templates, self.scope()?);
        let subquery = Sublink { number: scope.sublinks.len() + 1, usage, plan };
        let lifted = sublink_call(templates, kind, &subquery, facts | own_facts, arguments);
        scope.sublinks.push(subquery);
        scope.lifted_sublinks.insert(sublink.erase(), lifted.clone());
        Some(lifted)
    }

    pub(super) fn call(&mut self, node: Node) -> Option<Call> {
        let call = OpenCall::of(node, self.templates, self.scope()?.is_in_sublink_test);
        let arguments = self.scalars(call.operands.iter().copied())?;
        Some(call.close(arguments))
    }
}

/// The expression that names a sublink. It has `facts`, and those of the subquery that matter outside it.
pub fn sublink_call(
    templates: &Templates,
    kind: SublinkKind,
    of: &Sublink,
    facts: Facts,
    arguments: Vec<Scalar>,
) -> Scalar {
    let stay_inside = Facts::RETURNS_SET | Facts::IMAGE_SENSITIVE | Facts::IMMOVABLE;
    let facts = facts | Facts::SUBLINK | of.plan.facts().difference(stay_inside);
    let (template, meaning) = (templates.description("sublink".to_owned()), Meaning::Sublink(kind, of.number));
    Scalar::Call(Rc::new(Call { template, meaning, facts, strict: false, arguments }))
}
