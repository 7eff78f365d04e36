//! A bound with its expressions: its value at plan time and at run time, and its text for EXPLAIN.

use pgrx::pg_sys::{self, Const, Datum, ExprContext, Oid, OpExpr, WindowFunc};

use crate::algo::topn::numeric::Numeric;
use crate::optimizer::decision::Bound;
use crate::pg::ffi::errors::protect;
use crate::pg::ffi::lsyscache;
use crate::pg::ffi::node::Node;
use crate::pg::scan::child::Expression;
use crate::pg::scan::explain::Explain;
use crate::pg::scan::tuple::datum::Scratch;

/// The guess for a bound that is not a constant. Top-N queries usually ask for few rows. If the guess is far too low,
/// the node passes rows through.
const ASSUMED_VALUE: f64 = 10.0;

/// The upper limits that a window's run conditions put on the function that `is_ranking` accepts.
pub fn of_run_conditions(conditions: &[Node], is_ranking: impl Fn(Node<WindowFunc>) -> bool) -> Bound<Node> {
    Bound::Least(conditions.iter().filter_map(|condition| upper_limit(condition.cast()?, &is_ranking)).collect())
}

/// Puts `limits` in place of [`Bound::RunCondition`].
pub fn resolve(bound: &Bound<Node>, limits: &Bound<Node>) -> Bound<Node> {
    let each = |parts: &[Bound<Node>]| parts.iter().map(|part| resolve(part, limits)).collect();
    match bound {
        Bound::RunCondition => limits.clone(),
        Bound::Least(parts) => Bound::Least(each(parts)),
        Bound::Greatest(parts) => Bound::Greatest(each(parts)),
        other => other.clone(),
    }
}

fn upper_limit(condition: Node<OpExpr>, is_ranking: &impl Fn(Node<WindowFunc>) -> bool) -> Option<Bound<Node>> {
    let [left, right] = condition.arguments()[..] else { return None };
    let ranks = |side: Node| side.cast().is_some_and(is_ranking);
    let strategy = lsyscache::get_op_opfamily_strategy(condition.opno, pg_sys::INTEGER_BTREE_FAM_OID);
    match strategy as u32 {
        pg_sys::BTLessStrategyNumber if ranks(left) => Some(Bound::Value { value: right, strict: true }),
        pg_sys::BTLessEqualStrategyNumber if ranks(left) => Some(Bound::Value { value: right, strict: false }),
        pg_sys::BTGreaterStrategyNumber if ranks(right) => Some(Bound::Value { value: left, strict: true }),
        pg_sys::BTGreaterEqualStrategyNumber if ranks(right) => Some(Bound::Value { value: left, strict: false }),
        _ => None,
    }
}

pub fn depth(bound: &Bound<Node>) -> usize {
    match bound {
        Bound::Least(parts) | Bound::Greatest(parts) => 1 + parts.iter().map(depth).max().unwrap_or(0),
        _ => 1,
    }
}

/// The bound's value, with a guess for each part that is not a constant. `None` if it is unlimited.
pub fn estimate(bound: &Bound<Node>) -> Option<u64> {
    bound.evaluate(&mut |value| value.cast().map_or(Some(ASSUMED_VALUE), constant))
}

/// A constant's value, in the form that [`Bound::evaluate`] takes.
pub fn constant(value: Node<Const>) -> Option<f64> {
    // SAFETY: a constant holds a value of its type.
    (!value.constisnull).then(|| unsafe { number(value.constvalue, value.consttype) }).flatten()
}

/// The value as a float, or for an array its largest element. Any other type gives infinity, and so no limit.
///
/// # Safety
/// `value` is a live value of the type.
unsafe fn number(value: Datum, type_id: Oid) -> Option<f64> {
    // SAFETY: `value` is a live datum of the type, and each arm reads the type that it names.
    unsafe {
        Some(match pg_sys::getBaseType(type_id) {
            pg_sys::INT2OID => f64::from(value.value() as i16),
            pg_sys::INT4OID => f64::from(value.value() as i32),
            pg_sys::INT8OID => pgrx::FromDatum::from_datum(value, false).map(|value: i64| value as f64)?,
            pg_sys::FLOAT4OID => pgrx::FromDatum::from_datum(value, false).map(|value: f32| f64::from(value))?,
            pg_sys::FLOAT8OID => pgrx::FromDatum::from_datum(value, false)?,
            pg_sys::NUMERICOID => {
                let plain = pg_sys::pg_detoast_datum_packed(value.cast_mut_ptr());
                Numeric::parse(pgrx::varlena::varlena_to_byte_slice(plain)).to_halves()
            }
            other if pg_sys::get_element_type(other) != Oid::INVALID => {
                let (element_type, elements) = crate::pg::scan::tuple::datum::array_elements(value);
                let numbers = elements.iter().filter_map(|element| number(*element, element_type));
                numbers.reduce(|a, b| if a.is_nan() || a > b { a } else { b })?
            }
            _ => f64::INFINITY,
        })
    }
}

/// The bound of a running node.
pub struct CompiledBound {
    written: Bound<Node>,
    compiled: Bound<(Expression, Oid)>,
}

impl CompiledBound {
    pub fn new(node: Node<pg_sys::CustomScanState>, written: Bound<Node>) -> Self {
        // SAFETY: each value is a well-formed expression.
        let type_of = |value: &Node| unsafe { pg_sys::exprType(value.as_ptr()) };
        Self { compiled: written.map(&mut |value| (Expression::compile(node, *value), type_of(value))), written }
    }

    /// The largest rank to keep. Call it only once there is a row: the expressions may raise an error, and stock's plan
    /// would not evaluate them for an empty input.
    ///
    /// # Safety
    /// `context` is the node's, and its scan slot holds a row. setrefs.c turns any part of the bound that equals an
    /// output column into a reference to that slot.
    pub unsafe fn evaluate(&self, context: *mut ExprContext) -> Option<u64> {
        // SAFETY: the scan slot holds a row, each value has its expression's type, and neither closure has anything to
        // drop.
        self.compiled.evaluate(&mut |&(expression, type_id)| unsafe {
            let value = protect(|| expression.evaluate(context))?;
            Scratch::new(context).call(|| number(value, type_id))
        })
    }

    pub fn describe(&self, explain: &Explain) -> String {
        describe(&self.written, explain)
    }
}

fn describe(bound: &Bound<Node>, explain: &Explain) -> String {
    let mut constant = true;
    bound.map(&mut |value| constant &= value.is::<Const>());
    let combine = |name: &str, parts: &[Bound<Node>]| {
        let mut texts: Vec<String> = Vec::new();
        for text in parts.iter().map(|part| describe(part, explain)) {
            if !texts.contains(&text) && (text != "none" || name != "LEAST") {
                texts.push(text);
            }
        }
        if texts.len() == 1 { texts.concat() } else { format!("{name}({})", texts.join(", ")) }
    };
    match bound {
        Bound::Value { value, strict: true } if !constant => format!("below {}", explain.sql(*value)),
        Bound::Value { value, .. } | Bound::Limit { count: value, offset: None } if !constant => explain.sql(*value),
        Bound::Limit { count, offset: Some(offset) } if !constant => {
            format!("{} + {}", explain.sql(*count), explain.sql(*offset))
        }
        Bound::Least(parts) if !constant => combine("LEAST", parts),
        Bound::Greatest(parts) if !constant => combine("GREATEST", parts),
        _ => estimate(bound).map_or("none".into(), |ranks| ranks.to_string()),
    }
}
