//! Makes expressions with the templates that the same SQL gets from this lifter. It knows no types.

use std::rc::Rc;

use super::Labels;
use super::scalar::meaning_of_constant;
use crate::optimizer::factory::{Factory, NewExpression};
use crate::optimizer::plan::facts::Facts;
use crate::optimizer::plan::{BlockId, Call, Comparison, Handle, Key, Meaning, Plan, Scalar};

/// Far above the id of any block that a test writes.
pub const FIRST_NEW_BLOCK: u32 = 1 << 20;

impl Factory for Labels {
    fn expression(&self, wanted: NewExpression, _: &Plan) -> Option<Scalar> {
        let symbol = |test| match test {
            Comparison::Less => "<",
            Comparison::LessOrEqual => "<=",
            other => panic!("{other:?}"),
        };
        let (text, arguments) = match wanted {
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
