//! Which rows of a table match a subquery that finds the first of each of its groups.

use std::collections::BTreeSet;

use crate::optimizer::decision::{Bound, RankFunction};
use crate::optimizer::factory::Factory;
use crate::optimizer::plan::{
    AggregateCall, Block, BlockId, Column, Compare, Comparison, GroupReach, Key, Limit, Scalar, Source,
};
use crate::optimizer::report::Decline;
use crate::optimizer::rules::first_rows::thinning::keeps_rows_apart;
use crate::optimizer::rules::first_rows::{Cut, Table, ranked};
use crate::optimizer::rules::spellings::grouping::{check_is_plain, extreme_first};
use crate::optimizer::rules::spellings::partner::Partner;

/// `column <test> result`, between the table and the subquery's result with this index.
pub struct Link {
    pub column: Column,
    pub compare: Compare,
    pub index: usize,
}

pub struct Lookup {
    pub subquery: Block,
    pub links: Vec<Link>,
    /// A second row of the subquery is an error.
    pub is_scalar: bool,
}

/// The rows that the subquery picks in each group, in terms of the table.
struct Pick {
    /// The column by which the table's rows are matched with those.
    value: Column,
    /// Whether that is by equality.
    is_equal: bool,
    /// The keys of the subquery's GROUP BY.
    groups: Vec<Column>,
    cut: Cut,
}

impl Lookup {
    fn result(&self, link: &Link) -> Option<Column> {
        self.subquery.output.columns.get(link.index).copied()
    }

    /// The first link to a minimum or maximum, with that call and whether it is a maximum.
    fn extreme(&self) -> Option<(&Link, &AggregateCall, bool)> {
        let calls = &self.subquery.aggregate.as_ref()?.calls;
        self.links.iter().find_map(|link| {
            let call = calls.iter().find(|call| Some(call.definition.column) == self.result(link))?;
            if let GroupReach::Extreme { descending } = call.reach { Some((link, call, descending)) } else { None }
        })
    }

    /// Declines without a word unless the subquery is compared by an extreme, or has ORDER BY and LIMIT.
    pub fn check_is_one(&self) -> Result<(), Decline> {
        let Block { aggregate, order, limit, .. } = &self.subquery;
        let is_limited = aggregate.is_none() && !order.is_empty() && limit.is_some() && self.links.len() == 1;
        (is_limited || self.extreme().is_some()).then_some(()).ok_or(Decline::NotApplicable)
    }

    /// The table's column that is identical, in a matching row, to this column of the subquery.
    pub fn stand_in_for(&self, column: Column, table: Source) -> Option<Column> {
        let index = column.index()?;
        let link = self.links.iter().find(|link| link.index == index && link.compare.interchangeable);
        let is_result =
            |key: &&Key| key.is_equalimage && key.value.as_column() == self.subquery.output.columns.get(index).copied();
        let key = || self.subquery.aggregate.as_ref()?.keys.iter().find(is_result)?.standard_column();
        link.map(|link| link.column).or_else(|| Some(Column { source: table, ..key()? }))
    }

    /// The cut of the table that keeps exactly the rows which match. They must also pass `filters`, in the block
    /// `outer`.
    pub fn cut(
        &self,
        table: &Table,
        outer: BlockId,
        filters: &[Scalar],
        factory: &dyn Factory,
    ) -> Result<Cut, Decline> {
        let partner =
            Partner::in_subquery(&self.subquery, self.extreme().and_then(|(_, call, _)| call.filter()), outer)?;
        let mut pairing = partner.paired_with(table, filters)?;
        let pick = match self.extreme() {
            Some(extreme) => self.pick_of_extreme(extreme, table, factory)?,
            None => self.pick_of_limit(table, &table.not_null(&pairing.filter), factory)?,
        };
        let correlated = pairing.keys.clone();
        pairing.keys.extend(self.links.iter().map(|link| link.column).filter(|&column| column != pick.value));
        if pairing.keys.is_empty() && pick.groups.is_empty() {
            return Err(Decline::NotApplicable);
        }
        if !pairing.others.is_empty() {
            return Err(Decline::OuterValueIsNoKey);
        }
        pairing.check_remote_filters(table, filters)?;
        let has_one_group = pick.groups.iter().all(|key| correlated.contains(key));
        let limits_groups = self.subquery.aggregate.is_some() && self.subquery.limit.is_some();
        if !has_one_group && (self.is_scalar || limits_groups) {
            return Err(Decline::SubqueryDoesMore);
        }
        let names_its_row =
            pick.is_equal && table.is_unique_on(&pairing.keys.iter().copied().chain([pick.value]).collect());
        let picks_among_ties = pick.cut.function == RankFunction::RowNumber;
        if !names_its_row && (picks_among_ties || !pick.groups.iter().all(|key| pairing.keys.contains(key))) {
            return Err(Decline::NotJoinedOnKeys);
        }
        // A row that fails a filter of the subquery can still tie with the maximum, and would have no rank.
        let holds = |condition: &Scalar| filters.contains(condition) || pairing.is_about_keys(condition, table);
        if !names_its_row && !pairing.filter.iter().all(holds) {
            return Err(Decline::OtherFilters);
        }
        let columns = |columns: &[Column]| Vec::from_iter(columns.iter().copied().map(Scalar::Column));
        let cut = Cut { filter: pairing.filter, partition: columns(&[correlated, pick.groups].concat()), ..pick.cut };
        let cut =
            table.without_nulls(cut.simplified(), &columns(&[pairing.keys, vec![pick.value]].concat()), factory)?;
        if table.has_single_rows(&cut) { Err(Decline::GroupsAreRows) } else { Ok(cut) }
    }

    fn pick_of_extreme(
        &self,
        (link, call, descending): (&Link, &AggregateCall, bool),
        table: &Table,
        factory: &dyn Factory,
    ) -> Result<Pick, Decline> {
        let Block { aggregate: Some(aggregate), having, windows, distinct, limit, .. } = &self.subquery else {
            return Err(Decline::NotApplicable);
        };
        check_is_plain(aggregate, &self.subquery)?;
        let keeps_groups =
            having.is_empty() && windows.is_empty() && distinct.is_none() && !self.subquery.returns_sets();
        if !keeps_groups || limit.as_ref().is_some_and(|limit| rows_of(limit).is_none()) {
            return Err(Decline::SubqueryDoesMore);
        }
        let is_same = |own: Column, theirs: Option<Column>| theirs.is_some_and(|it| table.column(it.position) == own);
        let keys: Option<Vec<_>> = aggregate.keys.iter().map(Key::standard_column).collect();
        let keys = keys.ok_or(Decline::KeyIsNoColumn)?;
        let links_key = |it: &Link| {
            it.compare.test == Comparison::Equal && is_same(it.column, self.result(it).filter(|key| keys.contains(key)))
        };
        // No row of the group lies beyond its extreme.
        let or_beyond = if descending { Comparison::GreaterOrEqual } else { Comparison::LessOrEqual };
        let links_value = [Comparison::Equal, or_beyond].contains(&link.compare.test)
            && is_same(link.column, call.operands().first().and_then(Scalar::as_column))
            && !keys.iter().any(|&key| is_same(link.column, Some(key)));
        if !links_value || !self.links.iter().all(|it| std::ptr::eq(it, link) || links_key(it)) {
            return Err(Decline::NotJoinedOnKeys);
        }
        let order = vec![extreme_first(&Scalar::Column(link.column), descending, table.plan, factory)?];
        Ok(Pick {
            value: link.column,
            is_equal: link.compare.test == Comparison::Equal,
            groups: keys.iter().map(|key| table.column(key.position)).collect(),
            cut: Cut { order, function: RankFunction::Rank, ..Cut::ONE_ROW },
        })
    }

    /// For `SELECT value ... ORDER BY ... LIMIT n`. `not_null` are the columns that no row of the subquery has a NULL
    /// in.
    fn pick_of_limit(
        &self,
        table: &Table,
        not_null: &BTreeSet<Column>,
        factory: &dyn Factory,
    ) -> Result<Pick, Decline> {
        let (subquery, link) = (&self.subquery, self.links.first().ok_or(Decline::NotApplicable)?);
        let rows = subquery.limit.as_ref().and_then(rows_of).filter(|&rows| rows == 1 || !self.is_scalar);
        let rows = rows.filter(|_| subquery.distinct.is_none() && keeps_rows_apart(subquery));
        let rows = rows.ok_or(Decline::SubqueryDoesMore)?;
        let own = |column: Column| {
            (column.source != Source::COMPUTED && column.position > 0).then(|| table.column(column.position))
        };
        let order = subquery.order.iter().map(|key| Some(key.of_column(own(key.standard_column()?)?)));
        let mut order: Vec<_> = order.collect::<Option<_>>().ok_or(Decline::KeyIsNoColumn)?;
        if link.compare.test != Comparison::Equal || self.result(link).and_then(own) != Some(link.column) {
            return Err(Decline::NotJoinedOnKeys);
        }
        let has_no_nulls = not_null.contains(&link.column);
        let is_extreme = |key: &Key| key.value.as_column() == Some(link.column) && (has_no_nulls || !key.nulls_first);
        let cut = if rows == 1 && order.first().is_some_and(is_extreme) {
            order.truncate(1);
            Cut { order, function: RankFunction::Rank, bound: Bound::One, ..Cut::ONE_ROW }
        } else if has_no_nulls {
            Cut { order, bound: ranked::first(rows, table.plan, factory)?, ..Cut::ONE_ROW }
        } else {
            return Err(Decline::NullsComeFirst);
        };
        Ok(Pick { value: link.column, is_equal: true, groups: Vec::new(), cut })
    }
}

/// The count of a plain LIMIT that lets a row through.
fn rows_of(limit: &Limit) -> Option<i64> {
    limit.count.as_ref()?.as_integer().filter(|&count| count > 0 && limit.offset.is_none() && !limit.with_ties)
}
