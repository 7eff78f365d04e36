//! Describes a reader's conditions to [`qual_order`], which makes each a filter, a key or a recheck.

use pgrx::pg_sys::{self, NodeTag, Oid, OpExpr, ParamPathInfo, PlaceHolderVar, QualCost, RestrictInfo};

use super::reader::CteReader;
use crate::optimizer::analysis::qual_order::{self, Condition, Role, Shape};
use crate::optimizer::plan::facts::Facts;
use crate::pg::catalog::expr_facts::facts_of;
use crate::pg::ffi::node::Node;
use crate::pg::ffi::walk::{descendants, parameters_in, variables_in};
use crate::pg::ffi::{guc, lsyscache};

#[derive(Clone, Copy)]
pub struct Clause {
    pub info: Node<RestrictInfo>,
    pub expression: Node,
    /// For an equality, whether the left operand is the one that reads the row.
    pub row_is_left: bool,
    pub condition: Condition,
}

/// A reader's conditions with their roles, in the order of evaluation. Pseudoconstant ones are left to a gating Result.
pub struct Conditions {
    clauses: Vec<(Clause, Role)>,
    /// Whether a join clause that has moved into the scan can raise an error.
    pub join_can_raise: bool,
}

impl Conditions {
    /// The reader's own conditions, and then those of a join. `None` if the scan cannot take them all.
    pub fn of(reader: CteReader, join: Option<Node<ParamPathInfo>>) -> Option<Self> {
        let mut clauses = describe_in_order(reader, reader.rel.restrictions());
        let mut moved = describe_in_order(reader, join.map(|join| join.conditions()).unwrap_or_default());
        if !qual_order::order_join_conditions(&mut moved, |clause| clause.condition) {
            return None;
        }
        let join_can_raise = moved.iter().any(|clause| !clause.condition.is_harmless());
        clauses.append(&mut moved);
        let conditions: Vec<Condition> = clauses.iter().map(|clause| clause.condition).collect();
        // The rule cannot see all volatility: the planner may have pulled up an expression with a volatile default
        // argument. The outputs count for a join, since changing the join method changes how often they are computed.
        let outputs = reader.rel.outputs().filter(|_| join.is_some()).map(facts_of);
        let mut facts = conditions.iter().map(|condition| condition.facts).chain(outputs);
        if facts.any(|facts| facts.any(Facts::VOLATILE)) {
            return None;
        }
        Some(Self { clauses: clauses.into_iter().zip(qual_order::assign_roles(&conditions)).collect(), join_can_raise })
    }

    pub fn with_role(&self, wanted: Role) -> impl Iterator<Item = &Clause> {
        self.clauses.iter().filter(move |(_, role)| *role == wanted).map(|(clause, _)| clause)
    }

    /// The conditions that the node tests on each row that it finds: all but the child's filters.
    pub fn rechecks(&self) -> impl Iterator<Item = &Clause> {
        self.clauses.iter().filter(|(_, role)| *role != Role::Filter).map(|(clause, _)| clause)
    }

    pub fn key_count(&self) -> usize {
        self.with_role(Role::Key).count()
    }
}

pub fn evaluation_cost(reader: CteReader, condition: Node<RestrictInfo>) -> f64 {
    let mut cost = QualCost::default();
    // SAFETY: the condition belongs to the reader's query.
    unsafe { pg_sys::cost_qual_eval_node(&raw mut cost, condition.as_ptr(), reader.root.as_ptr()) };
    cost.per_tuple
}

/// Mirrors `order_qual_clauses`: by security level, from which cheap leakproof conditions are exempt, and then by cost.
fn describe_in_order(reader: CteReader, conditions: Vec<Node<RestrictInfo>>) -> Vec<Clause> {
    let cheap = 10.0 * guc::cpu_operator_cost();
    let rank = |info: Node<RestrictInfo>| {
        let cost = evaluation_cost(reader, info);
        (if info.leakproof && cost < cheap { 0 } else { info.security_level }, cost, info)
    };
    let mut ranked: Vec<_> = conditions.into_iter().filter(|info| !info.pseudoconstant).map(rank).collect();
    ranked.sort_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
    ranked.into_iter().filter_map(|(_, cost, info)| describe(reader, info, cost >= cheap)).collect()
}

fn describe(reader: CteReader, info: Node<RestrictInfo>, costly: bool) -> Option<Clause> {
    let expression = info.condition()?;
    let (shape, row_is_left) = if !Inputs::of(reader, expression).varies(reader) {
        (Shape::Constant, false)
    } else {
        expression.cast().and_then(|equality| as_key(reader, equality)).unwrap_or((Shape::Other, false))
    };
    let facts = facts_of(expression) | Facts::COSTLY.when(costly);
    Some(Clause { info, expression, row_is_left, condition: Condition { shape, facts } })
}

/// Accepts a hashable equality with only the CTE's row on one side, and no part of it on the other. Also returns
/// whether the row is on the left.
fn as_key(reader: CteReader, equality: Node<OpExpr>) -> Option<(Shape, bool)> {
    let [left, right] = equality.arguments()[..] else { return None };
    let (of_left, of_right) = (Inputs::of(reader, left), Inputs::of(reader, right));
    let row_is_left = of_left.row;
    let (row, probe) = if row_is_left { (of_left, of_right) } else { (of_right, of_left) };
    let separates = row == Inputs { row: true, ..Inputs::default() } && !probe.row && !probe.opaque;
    (separates && can_hash(equality, left) && can_hash(equality, right))
        .then(|| (Shape::Equality { operands: facts_of(left) | facts_of(right) }, row_is_left))
}

/// Whether the operator is strict, and its hash function is sure to accept this operand.
fn can_hash(equality: Node<OpExpr>, operand: Node) -> bool {
    // SAFETY: the expressions are well formed, and the type cache always returns an entry.
    unsafe {
        let kind = pg_sys::exprType(operand.as_ptr());
        let (declared, _) = lsyscache::op_input_types(equality.opno);
        // An operator on `anyarray`, `anyrange` or `record` can hash only if the element or field types can.
        let parts_hash = pg_sys::get_typtype(declared) as u8 != pg_sys::TYPTYPE_PSEUDO
            || (*pg_sys::lookup_type_cache(kind, pg_sys::TYPECACHE_HASH_PROC as i32)).hash_proc != Oid::INVALID;
        pg_sys::op_hashjoinable(equality.opno, kind)
            && parts_hash
            && lsyscache::get_op_hash_functions(equality.opno).is_some()
            && pg_sys::op_strict(equality.opno)
            && (equality.inputcollid != Oid::INVALID || !pg_sys::type_is_collatable(kind))
    }
}

/// What an expression's value depends on.
#[derive(Clone, Copy, Default, PartialEq)]
struct Inputs {
    row: bool,
    other_relation: bool,
    parameter: bool,
    /// A SubPlan or a PlaceHolderVar. Its inputs are not all visible, and it must not be evaluated twice.
    opaque: bool,
}

impl Inputs {
    fn of(reader: CteReader, expression: Node) -> Self {
        let mut inputs = Self { parameter: !parameters_in(expression).is_empty(), ..Self::default() };
        for column in variables_in([expression]) {
            let is_own = column.varno == reader.rel.relid as i32;
            inputs.row |= is_own;
            inputs.other_relation |= !is_own;
        }
        for (node, _) in descendants([expression]) {
            inputs.opaque |= matches!(node.tag(), NodeTag::T_SubPlan | NodeTag::T_AlternativeSubPlan);
            if let Some(placeholder) = node.cast::<PlaceHolderVar>() {
                inputs.opaque = true;
                // SAFETY: both are sets of relations.
                inputs.other_relation |= !unsafe { pg_sys::bms_is_subset(placeholder.phrels, reader.rel.relids) };
            }
        }
        inputs
    }

    /// Whether the value may differ between probes. If a parameter that is taken for constant does change, the index is
    /// rebuilt.
    fn varies(self, reader: CteReader) -> bool {
        self.other_relation || reader.correlated && (self.parameter || self.opaque)
    }
}
