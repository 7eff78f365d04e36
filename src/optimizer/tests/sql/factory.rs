//! Makes expressions with the templates that the same SQL gets from this lifter. It knows no types.

use std::rc::Rc;

use super::Labels;
use super::scalar::meaning_of_constant;
use crate::optimizer::factory::{Factory, NewExpression};
use crate::optimizer::plan::facts::Facts;
use crate::optimizer::plan::{BlockId, Call, Compare, Comparison, Handle, Key, Meaning, Plan, Scalar, SublinkKind};

/// Far above the id of any block that a test writes.
pub const FIRST_NEW_BLOCK: u32 = 1 << 20;

impl Factory for Labels {
    fn expression(&self, wanted: NewExpression, _: &Plan) -> Option<Scalar> {
        let symbol = |test| match test {
            Comparison::Less => "<",
            Comparison::LessOrEqual => "<=",
            Comparison::Greater => ">",
            other => panic!("{other:?}"),
        };
        let call = |text: &str, meaning, facts, arguments: Vec<Scalar>| {
            Some(Scalar::Call(Rc::new(Call { template: self.handle(text), meaning, facts, strict: false, arguments })))
        };
        let (text, arguments) = match wanted {
            NewExpression::CountRows => ("count()".to_owned(), vec![]),
            NewExpression::IsTrue(condition) => ("({}) IS TRUE".to_owned(), vec![condition]),
            NewExpression::Coalesce(first, second) => ("coalesce({}, {})".to_owned(), vec![first, second]),
            NewExpression::OnlyIf { condition, value } => {
                let otherwise = call("NULL", meaning_of_constant("NULL"), Facts::NONE, vec![])?;
                return call(
                    "CASE",
                    Meaning::Choice,
                    Facts::SKIPS_ARGUMENTS,
                    vec![condition.clone(), value.clone(), otherwise],
                );
            }
            // No test gives an aggregate a second FILTER.
            NewExpression::Filtered { aggregate: Scalar::Call(aggregate), condition } => {
                let arguments = [&aggregate.arguments[..], std::slice::from_ref(condition)].concat();
                let name = self.text(aggregate.template).split('(').next()?.to_owned();
                let text = format!("{name}({})", vec!["{}"; arguments.len()].join(", "));
                return call(&text, Meaning::Other, aggregate.facts, arguments);
            }
            NewExpression::In(value, sublink) => {
                let theirs = call("its column", Meaning::SublinkColumn(1), Facts::NONE, vec![])?;
                let test = Compare {
                    test: Comparison::Equal,
                    numbers: true,
                    standard: true,
                    interchangeable: true,
                    transitive: true,
                };
                let test = call("{} = {}", Meaning::Compare(test), Facts::NONE, vec![value.clone(), theirs])?;
                return call("sublink", Meaning::Sublink(SublinkKind::Any, sublink.number), Facts::SUBLINK, vec![test]);
            }
            NewExpression::Bigint(value) => (value.to_string(), vec![]),
            NewExpression::False => ("false".to_owned(), vec![]),
            NewExpression::RowsToLimit(count, _) => ("harmless({})".to_owned(), vec![count]),
            NewExpression::IsNull(value) => ("{} IS NULL".to_owned(), vec![value]),
            NewExpression::IsNotNull(value) => ("{} IS NOT NULL".to_owned(), vec![value]),
            NewExpression::NullLike(_) => ("NULL".to_owned(), vec![]),
            // A literal with a point is no integer.
            NewExpression::Compare(_, _, Scalar::Call(it)) if self.text(it.template).contains('.') => return None,
            NewExpression::CompareAny(..) | NewExpression::InBigint(_) => return None,
            NewExpression::Compare(left, test, right) => (format!("{{}} {} {{}}", symbol(test)), vec![left, right]),
            NewExpression::Rank(function, _) => (format!("{}()", function.name()), vec![]),
            NewExpression::SublinkTest { test, value } => {
                let is_result =
                    |side: &&Scalar| matches!(side, Scalar::Call(it) if self.text(it.template) == "its column");
                ("{} = {}".to_owned(), vec![test.arguments().iter().find(|side| !is_result(side))?, value])
            }
            _ => panic!("no test has needed this expression"),
        };
        let (meaning, strict) = match wanted {
            NewExpression::IsNull(_) => (Meaning::IsNull, false),
            NewExpression::IsNotNull(_) => (Meaning::IsNotNull, false),
            _ => (meaning_of_constant(&text), true),
        };
        let (template, arguments) = (self.handle(&text), arguments.into_iter().cloned().collect());
        Some(Scalar::Call(Rc::new(Call { template, meaning, facts: Facts::NONE, strict, arguments })))
    }

    fn key(&self, value: &Scalar, descending: bool, _: &Plan) -> Option<Key> {
        Some(super::block::default_key(value.clone(), descending))
    }

    fn default_frame(&self) -> Handle {
        self.handle("None")
    }

    fn new_block(&self) -> BlockId {
        BlockId(FIRST_NEW_BLOCK + self.new_blocks.replace(self.new_blocks.get() + 1))
    }
}
