//! Builds the subquery that takes a table's place.

use std::collections::BTreeSet;

use super::clauses::{columns_read, has_immovable_part, remove_sublinks_of, replace_item};
use super::index_order::{Arrangement, pinned_columns};
use super::ranked::within_bound;
use crate::optimizer::decision::{Bound, RankFunction};
use crate::optimizer::factory::{Factory, NewExpression};
use crate::optimizer::plan::facts::Facts;
use crate::optimizer::plan::{
    Block, Column, Definition, Distinct, Filter, FilterKind, Key, Limit, Logical, Plan, Scalar, Scan, Source, Sublink,
    Subquery,
};
use crate::optimizer::report::Decline;
use crate::optimizer::rules::Outcome;

/// Of the rows that pass `filter`, those that rank within the bound.
#[derive(Clone, PartialEq)]
pub struct Cut {
    pub filter: Vec<Scalar>,
    /// They are compared as their types do by default.
    pub partition: Vec<Scalar>,
    pub order: Vec<Key>,
    pub function: RankFunction,
    pub bound: Bound<Scalar>,
}

impl Cut {
    /// Any one row.
    pub const ONE_ROW: Self = Self {
        filter: Vec::new(),
        partition: Vec::new(),
        order: Vec::new(),
        function: RankFunction::RowNumber,
        bound: Bound::One,
    };

    /// The same cut without the keys that change nothing.
    pub fn simplified(self) -> Self {
        let mut seen = BTreeSet::new();
        let partition = self.partition.into_iter().filter(|value| seen.insert(value.clone())).collect();
        let order = self.order.into_iter().filter(|key| !key.standard || seen.insert(key.value.clone())).collect();
        Self { partition, order, ..self }
    }
}

/// A FROM item that a subquery can stand for.
pub struct Table<'a> {
    pub plan: &'a Plan,
    pub scan: &'a Scan,
    block: &'a Block,
    /// The columns that the subquery must return. A scan that computes the others too, even as NULLs, takes longer.
    read: Vec<Column>,
}

impl<'a> Table<'a> {
    pub fn of(block: &'a Block, item: &'a Plan) -> Result<Self, Decline> {
        Self::reading(block, item, &block.output.columns)
    }

    /// Of the block's results, only `results` are read.
    pub fn reading(block: &'a Block, item: &'a Plan, results: &[Column]) -> Result<Self, Decline> {
        let Some(Logical::Scan(scan)) = item.logical() else { return Err(Decline::NoTable) };
        if scan.facts.any(Facts::UNREPEATABLE) && scan.remote_role.is_none() {
            return Err(Decline::NoTable);
        }
        if block.clone().into_plan().is_none_or(|block| reads_row_itself(&block, scan.source)) {
            return Err(Decline::WholeRowReference);
        }
        // A leakproof condition comes before a policy, and the subquery may be left without it.
        if scan.policies.iter().any(Scalar::can_raise_on_row) {
            return Err(Decline::CouldRaise);
        }
        // With a column in place of a dropped one, the block's joins must be made anew.
        if !scan.relation.dropped.is_empty() && block.items().nth(1).is_some() && has_immovable_part(block) {
            return Err(Decline::PartsNotModelled);
        }
        let table = Self { plan: item, scan, block, read: Vec::from_iter(columns_read(block, scan.source, results)) };
        // SQL lets a block read any column of a table whose key it groups by, but not of a subquery.
        let groups = block.aggregate.iter().flat_map(|aggregate| &aggregate.keys).map(|key| &key.value);
        if table.is_unique_on(&groups.filter_map(Scalar::as_column).collect()) {
            return Err(Decline::GroupsAreRows);
        }
        Ok(table)
    }

    /// The same table, of which the subquery also returns what the conditions read.
    pub fn also_reading(&self, conditions: &[Scalar]) -> Self {
        let read = BTreeSet::from_iter(self.read.iter().copied().chain(conditions.iter().flat_map(Scalar::columns)));
        Self { read: Vec::from_iter(read), ..*self }
    }

    pub fn column(&self, position: i32) -> Column {
        Column { source: self.scan.source, position }
    }

    /// The columns that are not NULL in any row which passes the conditions.
    pub fn not_null(&self, conditions: &[Scalar]) -> BTreeSet<Column> {
        let filter = Filter { kind: FilterKind::Where, conditions: conditions.to_vec() };
        self.plan.under(Logical::Filter(filter)).properties().not_null.clone()
    }

    /// Whether no two rows are equal in all of these columns. NULLs are not equal.
    pub fn is_unique_on(&self, columns: &BTreeSet<Column>) -> bool {
        let keys = &self.scan.relation.unique_keys;
        keys.iter().any(|key| key.iter().all(|&position| columns.contains(&self.column(position))))
    }

    /// Whether each partition of the cut has one row, apart from those with a NULL key.
    pub fn has_single_rows(&self, cut: &Cut) -> bool {
        self.is_unique_on(
            &cut.partition.iter().filter_map(Scalar::as_column).chain(pinned_columns(&cut.filter)).collect(),
        )
    }

    /// Adds `IS NOT NULL` to the cut's filter for each of the values that needs it.
    pub fn without_nulls(&self, mut cut: Cut, values: &[Scalar], factory: &dyn Factory) -> Result<Cut, Decline> {
        let not_null = self.not_null(&cut.filter);
        for value in values.iter().filter(|value| !value.as_column().is_some_and(|it| not_null.contains(&it))) {
            let test = factory.expression(NewExpression::IsNotNull(value), self.plan);
            cut.filter.push(test.ok_or(Decline::KeyIsNoColumn)?);
        }
        Ok(cut)
    }

    /// `SELECT columns FROM table WHERE conditions`
    pub fn rows_where(&self, conditions: &[Scalar], factory: &dyn Factory) -> Result<Block, Decline> {
        let block = Block::select(factory.new_block(), self.plan.clone(), self.read.iter().copied());
        Ok(Block { filter: conditions.to_vec(), sublinks: self.sublinks_of(conditions, &block)?, ..block })
    }

    /// The sublinks of the conditions and of the table's row policies, as they must stand in the table's new block.
    fn sublinks_of(&self, conditions: &[Scalar], new: &Block) -> Result<Vec<Sublink>, Decline> {
        let moved = |number| {
            let old = self.block.sublink(number).ok_or(Decline::NotApplicable)?;
            let read =
                |block, column| Scalar::Outer { block: if block == self.block.id { new.id } else { block }, column };
            let plan = old.plan.with_outer_columns(&read);
            let is_stuck = !plan.is(&old.plan) && plan.facts().any(Facts::IMMOVABLE);
            if is_stuck { Err(Decline::Immovable) } else { Ok(Sublink { plan, ..old.clone() }) }
        };
        self.scan.policies.iter().chain(conditions).flat_map(Scalar::sublinks).map(moved).collect()
    }

    /// A block that returns the rows of the cut, by `DISTINCT ON` where that can say it.
    pub fn first_rows(&self, cut: &Cut, factory: &dyn Factory) -> Result<Block, Decline> {
        if cut.bound != Bound::One || cut.function != RankFunction::RowNumber && !self.has_no_ties(cut) {
            return self.ranked_rows(cut, factory);
        }
        let (partition, order) = self.keys(cut, factory)?;
        first_of_each(self.rows_where(&cut.filter, factory)?, partition, order, factory).ok_or(Decline::NotApplicable)
    }

    /// `SELECT columns FROM (SELECT columns, rank FROM table WHERE filter) ranked WHERE rank <= bound`
    pub fn ranked_rows(&self, cut: &Cut, factory: &dyn Factory) -> Result<Block, Decline> {
        let (mut block, (partition, order)) = (self.rows_where(&cut.filter, factory)?, self.keys(cut, factory)?);
        let rank = block.unused_column();
        let window = factory.ranking((rank, cut.function), partition, order, self.plan);
        block.windows.push(window.ok_or(Decline::KeyIsNoColumn)?);
        block.output.columns.push(rank);
        within_bound(block, &cut.bound, factory)
    }

    /// The partition keys and the order keys.
    fn keys(&self, cut: &Cut, factory: &dyn Factory) -> Result<(Vec<Key>, Vec<Key>), Decline> {
        // The planner does not sort by a column that equals a constant, although two timestamps can equal one
        // timestamptz.
        let equalities =
            || cut.filter.iter().flat_map(Scalar::equalities).filter(|(_, it, _)| !it.numbers && !it.interchangeable);
        if cut.order.iter().any(|key| equalities().any(|(value, ..)| *value == key.value)) {
            return Err(Decline::KeyIsNoColumn);
        }
        let Arrangement { partition, order } = self.arrangement(cut);
        let key = |(value, descending, nulls_first): (Scalar, bool, bool)| {
            Some(Key { nulls_first, ..factory.key(&value, descending, self.plan)? })
        };
        let partition: Vec<_> = partition.into_iter().map(key).collect::<Option<_>>().ok_or(Decline::KeyIsNoColumn)?;
        check_new_keys(partition.iter().chain(&order), self.plan)?;
        Ok((partition, order))
    }

    fn has_no_ties(&self, cut: &Cut) -> bool {
        let order = cut.order.iter().filter_map(Key::standard_column);
        let keys: BTreeSet<_> = cut.partition.iter().filter_map(Scalar::as_column).chain(order).collect();
        self.is_unique_on(&(&keys & &self.not_null(&cut.filter)))
    }

    /// A block to take the table's place, which returns the rows of all `parts`.
    pub fn appended(&self, parts: Vec<Block>, factory: &dyn Factory) -> Outcome {
        let parts: Option<Vec<_>> = parts.into_iter().map(Block::into_plan).collect();
        let mut parts = parts.ok_or(Decline::NotApplicable)?;
        let conditions = parts.iter().flat_map(Plan::operators).flat_map(Logical::conditions);
        if conditions.map(Scalar::facts).collect::<Facts>().any(Facts::UNREPEATABLE) && parts.len() > 1 {
            return Err(Decline::Unrepeatable);
        }
        let whole =
            if parts.len() > 1 { Block::union_all(factory.new_block(), parts).into_plan() } else { parts.pop() };
        let subquery =
            Subquery { source: Source::INNER, alias: Some("first_rows"), is_cut_table: true, ..Subquery::default() };
        let (id, whole) = (factory.new_block(), whole.ok_or(Decline::NotApplicable)?);
        let widened = self.widened(Plan::new(Logical::Subquery(subquery), vec![whole], id.into()), &[], factory);
        widened.and_then(Block::into_plan).ok_or(Decline::NotApplicable)
    }

    /// `SELECT columns FROM item WHERE conditions`, where the item has the columns that are read, and the conditions
    /// name them as the table does. Each column keeps its number in the table, so those between become NULLs.
    pub fn widened(&self, item: Plan, conditions: &[Scalar], factory: &dyn Factory) -> Option<Block> {
        let in_item = |column| Some(item.source()?.column(self.read.binary_search(&column).ok()? + 1));
        let filter = conditions.iter().map(|it| it.substitute(&|column| in_item(column).map(Scalar::Column)));
        let mut block = Block::select(item.origin().block, item.clone(), []);
        block.filter = filter.collect::<Option<_>>()?;
        for column in self.scan.source.columns(self.scan.relation.width) {
            let result = in_item(column).unwrap_or(Source::COMPUTED.column(block.projections.len() + 1));
            if result.source == Source::COMPUTED {
                let is_dropped = self.scan.relation.dropped.contains(&column.position);
                let like = if is_dropped {
                    factory.expression(NewExpression::Bigint(0), self.plan)?
                } else {
                    Scalar::Column(column)
                };
                let value = factory.expression(NewExpression::NullLike(&like), self.plan)?;
                block.projections.push(Definition { column: result, value });
            }
            block.output.columns.push(result);
        }
        Some(block)
    }

    /// The FROM item that has the table's name, and returns the rows of `body`.
    pub fn item_for(&self, body: Plan) -> Plan {
        let subquery = Subquery { source: self.scan.source, ..Subquery::default() };
        Plan::new(Logical::Subquery(subquery), vec![body], self.plan.origin())
    }

    /// The table's block, with `body` in the table's place.
    pub fn replaced_by(&self, body: Plan) -> Block {
        let mut block = self.block.clone();
        replace_item(&mut block, &self.item_for(body));
        remove_sublinks_of(&mut block, &self.scan.policies);
        block
    }
}

/// For keys by which the query as written does not sort these rows. postgres_fdw may send the new ORDER BY, and a
/// column that is declared as text often has another collation on its server, or is an enum or json there.
pub fn check_new_keys<'a>(keys: impl IntoIterator<Item = &'a Key>, rows: &Plan) -> Result<(), Decline> {
    let is_foreign =
        |operator: &Logical| matches!(operator, Logical::Scan(scan) if scan.facts.any(Facts::UNREPEATABLE));
    let is_risky = keys.into_iter().any(|key| key.is_collatable) && rows.operators().any(is_foreign);
    if is_risky { Err(Decline::RemoteTextOrder) } else { Ok(()) }
}

/// Adds `DISTINCT ON (partition) ... ORDER BY partition, order` to the block, or `LIMIT 1` if there is one partition.
fn first_of_each(mut block: Block, partition: Vec<Key>, order: Vec<Key>, factory: &dyn Factory) -> Option<Block> {
    let mut targets = |keys: Vec<Key>| {
        let target =
            |key: Key| key.of_column(key.value.as_column().unwrap_or_else(|| block.project(key.value.clone())));
        Vec::from_iter(keys.into_iter().map(target))
    };
    let (keys, order) = (targets(partition), targets(order));
    block.order = [keys.clone(), order.clone()].concat();
    if keys.is_empty() {
        let count = factory.expression(NewExpression::Bigint(1), &block.join_tree()?)?;
        block.limit = Some(Limit { count: Some(count), offset: None, with_ties: false });
    } else {
        block.distinct = Some(Distinct { keys, first_by: Some(order) });
    }
    Some(block)
}

/// Whether the block reads a system column or the whole row of the table, or of a join around it. A subquery has
/// neither.
fn reads_row_itself(block: &Plan, table: Source) -> bool {
    let is_special = |column: &Column| column.source == table && column.position <= 0;
    let reads_it = |value: &Scalar| {
        let is_whole_join = value.facts().any(Facts::IMMOVABLE) && value.reads(table);
        is_whole_join || value.columns().iter().any(is_special)
    };
    let is_read_here = block.own_subplans().filter_map(Plan::logical).any(|operator| match operator {
        Logical::Output(output) => output.columns.iter().any(is_special),
        _ => operator.scalars().into_iter().any(reads_it),
    });
    // A sublink lists the columns that it reads, but not whether it reads them as the row of a join.
    let is_whole_join_from_inside = |value: &Scalar| {
        value.facts().any(Facts::IMMOVABLE)
            && value
                .outer_columns()
                .iter()
                .any(|&(read, column)| (read, column.source) == (block.origin().block, table))
    };
    is_read_here || block.operators().flat_map(Logical::scalars).any(is_whole_join_from_inside)
}
