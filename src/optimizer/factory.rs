//! How rules make expressions. Only the server knows types and operators, so it implements the trait.

use super::decision::RankFunction;
use super::plan::{
    BlockId, Column, Comparison, Definition, Handle, Key, Limit, Plan, Reach, Scalar, Sublink, Window, WindowFunction,
};

/// An expression for the [`Factory`] to make.
#[derive(Clone, Copy)]
pub enum NewExpression<'a> {
    Bigint(i64),
    False,
    /// The most rows that a LIMIT with this count and offset reads. It does not fail where the LIMIT does not.
    RowsToLimit(&'a Scalar, Option<&'a Scalar>),
    /// A NULL that has the operand's type.
    NullLike(&'a Scalar),
    /// By the default btree operator family of the left operand's type. `<>` is not in one.
    Compare(&'a Scalar, Comparison, &'a Scalar),
    /// `value <test> ANY (array)`
    CompareAny(&'a Scalar, Comparison, &'a Scalar),
    /// The sum, difference or product of two values of type integer, computed as a bigint so that it cannot overflow.
    InBigint(&'a Scalar),
    IsNull(&'a Scalar),
    IsNotNull(&'a Scalar),
    IsTrue(&'a Scalar),
    /// `CASE WHEN condition THEN value END`
    OnlyIf {
        condition: &'a Scalar,
        value: &'a Scalar,
    },
    /// Both operands must have one type.
    Coalesce(&'a Scalar, &'a Scalar),
    /// `count(*)`
    CountRows,
    /// The aggregate with the condition added to the start of its FILTER clause.
    Filtered {
        aggregate: &'a Scalar,
        condition: &'a Scalar,
    },
    /// A call of the function over the block's window with this number.
    Rank(RankFunction, u32),
    /// The test of an IN or ANY sublink with one column, applied to `value` in place of that column.
    SublinkTest {
        test: &'a Scalar,
        value: &'a Scalar,
    },
    /// `value IN (subquery)`, for a sublink with one column that reads no outer row.
    In(&'a Scalar, &'a Sublink),
}

/// What it makes has the facts and the meaning that lifting would give the same SQL.
pub trait Factory {
    /// The operands read the columns of `input`. `None` if their types do not allow the expression.
    fn expression(&self, wanted: NewExpression, input: &Plan) -> Option<Scalar>;

    /// The key that `ORDER BY value` would have. `None` if the type cannot be sorted.
    fn key(&self, value: &Scalar, descending: bool, input: &Plan) -> Option<Key>;

    /// The frame of a window that names none.
    fn default_frame(&self) -> Handle;

    /// An id that no block has yet.
    fn new_block(&self) -> BlockId;

    /// `OFFSET 0`, which keeps PostgreSQL from pulling a subquery up, or pushing a condition into it.
    fn fence(&self, input: &Plan) -> Option<Limit> {
        Some(Limit { count: None, offset: Some(self.expression(NewExpression::Bigint(0), input)?), with_ties: false })
    }

    /// A block's only window, which computes `function` as `column`.
    fn ranking(
        &self,
        (column, function): (Column, RankFunction),
        partition: Vec<Key>,
        order: Vec<Key>,
        input: &Plan,
    ) -> Option<Window> {
        let number = 1;
        let functions = vec![self.rank((column, function), number, input)?];
        Some(Window { number, partition, order, frame: self.default_frame(), offsets: Vec::new(), functions })
    }

    /// `function` over the block's window with this number, as `column`.
    fn rank(&self, (column, function): (Column, RankFunction), window: u32, input: &Plan) -> Option<WindowFunction> {
        let definition = Definition { column, value: self.expression(NewExpression::Rank(function, window), input)? };
        Some(WindowFunction { name: function.name().to_owned(), definition, reach: Reach::Rank(function) })
    }
}
