//! Indexes that `winnow.explain` might advise, and a scope in which planning takes them to exist.

use std::cell::RefCell;

use pgrx::pg_sys::{self, Oid, RangeTblEntry, Var};

use super::relation::{inheritors, qualified_name};
use super::table_columns::{TableColumn, size_of_table};
use super::types::{ValueType, unlabelled};
use crate::optimizer::plan::IndexKey;
use crate::pg::ffi::lsyscache;
use crate::pg::ffi::node::{Node, c_string, members, rust_string};

/// What a btree adds to each key: a tuple header, and a line pointer. A duplicate takes only a TID.
const TUPLE_HEADER_BYTES: f64 = 8.0;
const LINE_POINTER_BYTES: f64 = 4.0;
const TID_BYTES: f64 = 6.0;
/// A btree's default `fillfactor`, less what each page keeps for itself.
const PAGE_FILL: f64 = 0.89;

#[derive(Clone, Debug, PartialEq)]
pub struct IndexColumn {
    /// The expression as `nodeToString` gives it, with the table as relation 1. It outlives the trial that found it.
    tree: String,
    position: i32,
    sql: String,
    pub collation: Oid,
    pub descending: bool,
    pub nulls_first: bool,
    bytes: f64,
    /// Infinite if it is unknown, or if a btree would not merge duplicates of this type.
    distinct_values: f64,
}

impl IndexColumn {
    /// `value` reads only the table, as relation `index`. `None` if a btree cannot hold it, or if a column in it has no
    /// statistics, so that any gain would be a guess.
    pub fn new(table: Node<RangeTblEntry>, index: pg_sys::Index, value: Node, collation: Oid) -> Option<Self> {
        let (table, value) = (table.shallow_copy(), unlabelled(value).deep_copy());
        // Until it is planned, the entry of a table without children asks for their statistics too.
        table.edit(|table| table.inh &= inheritors(table.relid).len() > 1);
        let (tree, of_type) = (value.as_ptr(), ValueType::of(value));
        let has_statistics = |column: Node<Var>| {
            column.varattno > 0
                && TableColumn::of(table, column.varattno, column.vartype).is_some_and(|it| it.stored_bytes().is_some())
        };
        // SAFETY: the copy is well formed, and by the time it is printed it reads only the table, which is locked.
        let (sql, tree) = unsafe {
            let mut read =
                members::<pg_sys::Node>(pg_sys::pull_var_clause(tree, pg_sys::PVC_INCLUDE_PLACEHOLDERS as _));
            let is_indexable = read.all(|it| it.cast::<Var>().is_some_and(has_statistics))
                && !pg_sys::contain_mutable_functions(tree)
                && !pg_sys::contain_subplans(tree)
                && pg_sys::pull_paramids(tree.cast()).is_null()
                && !of_type.is_pseudo()
                && pg_sys::GetDefaultOpClass(of_type.oid, pg_sys::BTREE_AM_OID) != Oid::INVALID;
            is_indexable.then_some(())?;
            pg_sys::ChangeVarNodes(tree, index as _, 1, 0);
            let names = pg_sys::deparse_context_for(pg_sys::get_rel_name(table.relid), table.relid);
            let mut sql = rust_string(pg_sys::deparse_expression(tree, names, false, false))?;
            if !value.is::<Var>() {
                sql = format!("({sql})");
            }
            if collation != of_type.collation && collation != Oid::INVALID {
                sql = format!("{sql} COLLATE {}", rust_string(pg_sys::generate_collation_name(collation))?);
            }
            (sql, rust_string(pg_sys::nodeToString(tree.cast()))?)
        };
        let position = value.cast::<Var>().map_or(0, |column| column.varattno);
        let column = TableColumn::of(table, position, of_type.oid).filter(|_| position > 0);
        let by_type = || lsyscache::get_typavgwidth(of_type.oid, of_type.modifier).into();
        let distinct_values =
            column.as_ref().filter(|_| of_type.is_equalimage()).and_then(TableColumn::distinct_values);
        Some(Self {
            tree,
            position: position.into(),
            sql,
            collation,
            descending: false,
            nulls_first: false,
            bytes: column.and_then(|column| column.stored_bytes()).unwrap_or_else(by_type),
            distinct_values: distinct_values.unwrap_or(f64::INFINITY),
        })
    }

    pub fn in_order(self, descending: bool, nulls_first: bool) -> Self {
        Self { descending, nulls_first, ..self }
    }

    /// A new copy of the expression.
    pub fn value(&self) -> Option<Node> {
        // SAFETY: `nodeToString` wrote the text.
        unsafe { Node::from_ptr(pg_sys::stringToNode(c_string(&self.tree)).cast()) }
    }

    fn sql(&self) -> String {
        let options = match (self.descending, self.nulls_first) {
            (false, false) => "",
            (false, true) => " NULLS FIRST",
            (true, true) => " DESC",
            (true, false) => " DESC NULLS LAST",
        };
        format!("{}{options}", self.sql)
    }
}

/// A btree with the default operator classes.
#[derive(Clone, Debug, PartialEq)]
pub struct HypotheticalIndex {
    pub table: Oid,
    is_partitioned: bool,
    pub columns: Vec<IndexColumn>,
}

impl HypotheticalIndex {
    /// `None` if the entry is no table that could have it. A column that repeats an earlier one is left out.
    pub fn new(table: Node<RangeTblEntry>, wanted: Vec<IndexColumn>) -> Option<Self> {
        let mut columns = Vec::<IndexColumn>::new();
        for column in wanted {
            columns.extend(Some(column).filter(|it| !columns.iter().any(|earlier| earlier.sql == it.sql)));
        }
        let is_partitioned = table.relkind as u8 == pg_sys::RELKIND_PARTITIONED_TABLE;
        ((is_partitioned || can_hold_rows(table.relid))
            && table.relid.to_u32() >= pg_sys::FirstNormalObjectId
            && (1..=pg_sys::INDEX_MAX_KEYS as usize).contains(&columns.len()))
        .then_some(Self { table: table.relid, is_partitioned, columns })
    }

    /// PostgreSQL cannot build a partitioned table's index concurrently.
    pub fn statement(&self) -> Option<String> {
        let columns = Vec::from_iter(self.columns.iter().map(IndexColumn::sql)).join(", ");
        let manner = if self.is_partitioned { "" } else { " CONCURRENTLY" };
        Some(format!("CREATE INDEX{manner} ON {} ({columns});", qualified_name(self.table)?))
    }

    /// The tables that would each get a btree.
    fn tables(&self) -> Vec<Oid> {
        let all = if self.is_partitioned { inheritors(self.table) } else { vec![self.table] };
        all.into_iter().filter(|&table| can_hold_rows(table)).collect()
    }

    /// The size of one btree over so many rows.
    pub fn pages(&self, rows: f64) -> f64 {
        let key_bytes = TUPLE_HEADER_BYTES + self.columns.iter().map(|column| column.bytes).sum::<f64>();
        let alignment = f64::from(pg_sys::MAXIMUM_ALIGNOF);
        let entry_bytes = (key_bytes / alignment).ceil() * alignment + LINE_POINTER_BYTES;
        let keys = self.columns.iter().map(|column| column.distinct_values).product::<f64>();
        let bytes = (rows * entry_bytes).min(keys * entry_bytes + rows * TID_BYTES);
        // The first page holds no key.
        1.0 + (bytes / PAGE_FILL / f64::from(pg_sys::BLCKSZ)).ceil().max(1.0)
    }
}

fn can_hold_rows(table: Oid) -> bool {
    [pg_sys::RELKIND_RELATION, pg_sys::RELKIND_MATVIEW].contains(&(lsyscache::get_rel_relkind(table) as u8))
}

/// An index while it is taken to exist.
pub struct Assumed {
    pub index: HypotheticalIndex,
    /// An OID that no real object has.
    pub oid: Oid,
    /// The tables that would each get a btree, and their rows.
    pub tables: Vec<(Oid, f64)>,
}

impl Assumed {
    pub fn bytes(&self) -> f64 {
        self.tables.iter().map(|&(_, rows)| self.index.pages(rows) * f64::from(pg_sys::BLCKSZ)).sum()
    }
}

thread_local! {
    static ASSUMED: RefCell<Vec<Assumed>> = const { RefCell::new(Vec::new()) };
}

/// Runs `plan` as if the indexes existed. No plan that it makes may ever run.
pub fn assuming<R>(indexes: &[HypotheticalIndex], plan: impl FnOnce() -> R) -> (R, Vec<Assumed>) {
    struct Restore(Vec<Assumed>);
    impl Drop for Restore {
        fn drop(&mut self) {
            ASSUMED.set(std::mem::take(&mut self.0));
        }
    }
    let assumed = indexes.iter().zip(1..).map(|(index, number)| Assumed {
        index: index.clone(),
        oid: Oid::from_u32(u32::MAX - number),
        tables: index.tables().into_iter().map(|table| (table, size_of_table(table).rows.max(0.0))).collect(),
    });
    let _restore = Restore(ASSUMED.replace(assumed.collect()));
    let result = plan();
    (result, ASSUMED.take())
}

/// Runs `plan` with only the indexes that exist, as for a query that a function runs while constants are folded.
pub fn suspending<R>(plan: impl FnOnce() -> R) -> R {
    assuming(&[], plan).0
}

#[inline]
pub fn are_assumed() -> bool {
    ASSUMED.with_borrow(|assumed| !assumed.is_empty())
}

/// The indexes that are assumed for a table, each with its OID. `rows` is the planner's estimate, which is fresher than
/// the catalog's.
pub fn assumed_for(table: Oid, rows: f64) -> Vec<(HypotheticalIndex, Oid)> {
    let of_table = |assumed: &mut Assumed| {
        assumed.tables.iter_mut().find(|(own, _)| *own == table)?.1 = rows;
        Some((assumed.index.clone(), assumed.oid))
    };
    ASSUMED.with_borrow_mut(|assumed| assumed.iter_mut().filter_map(of_table).collect())
}

/// The keys of each index that is assumed for the table itself, as the rules see them.
pub fn assumed_keys(table: Oid) -> Vec<Vec<IndexKey>> {
    let key = |&IndexColumn { position, descending, nulls_first, .. }: &IndexColumn| IndexKey {
        position,
        descending,
        nulls_first,
    };
    ASSUMED.with_borrow(|assumed| {
        let own = assumed.iter().filter(|it| it.index.table == table);
        own.map(|it| it.index.columns.iter().map(key).collect()).collect()
    })
}
