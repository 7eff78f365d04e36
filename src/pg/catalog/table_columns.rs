//! What the catalog says of the tables and the columns that a plan reads.

use pgrx::pg_sys::{
    self, AttrNumber, NodeTag, Oid, Plan, PlannedStmt, RTEKind, RangeTblEntry, SysCacheIdentifier, Var,
};

use crate::pg::catalog::types::unlabelled;
use crate::pg::ffi::lsyscache::read_cached;
use crate::pg::ffi::node::Node;
use crate::pg::ffi::plan_tree::{children, range_entry, subplan};

/// The most plan nodes that a column is followed through. Beyond that it is priced without statistics.
const LONGEST_TRACE: usize = 50;

/// A table's size in `pg_class`, as the last VACUUM or ANALYZE found it.
#[derive(Clone, Copy, Default)]
pub struct TableSize {
    pub rows: f64,
    pub pages: f64,
    toast_table: Oid,
}

pub fn size_of_table(table: Oid) -> TableSize {
    let size = |class: &pg_sys::FormData_pg_class| TableSize {
        rows: class.reltuples.into(),
        pages: class.relpages.into(),
        toast_table: class.reltoastrelid,
    };
    // SAFETY: this cache holds rows of pg_class.
    unsafe { read_cached(pg_sys::SearchSysCache1(SysCacheIdentifier::RELOID as i32, table.into()), size) }
        .unwrap_or_default()
}

/// One of a node's result columns, from 1.
pub fn output(plan: Node<Plan>, position: AttrNumber) -> Option<Node> {
    plan.outputs().get(usize::try_from(position - 1).ok()?)?.value()
}

pub struct TableColumn {
    table: Oid,
    number: AttrNumber,
    /// Whether the column covers the table's partitions or children too (`stainherit`).
    is_inherited: bool,
    of_type: Oid,
}

impl TableColumn {
    /// The column with this attribute number, if the entry is a table's.
    pub fn of(entry: Node<RangeTblEntry>, number: AttrNumber, of_type: Oid) -> Option<Self> {
        (entry.rtekind == RTEKind::RTE_RELATION).then(|| Self {
            table: entry.relid,
            number,
            is_inherited: entry.inh,
            of_type,
        })
    }

    /// The table column that `value`, an expression of `plan`, refers to, through any number of nodes that pass it on.
    pub fn behind(statement: Node<PlannedStmt>, mut plan: Node<Plan>, mut value: Node) -> Option<Self> {
        for _ in 0..LONGEST_TRACE {
            let column = unlabelled(value).cast::<Var>()?;
            let written = range_entry(statement, column.varnosyn);
            if let Some(found) = written.and_then(|entry| Self::of(entry, column.varattnosyn, column.vartype)) {
                return Some(found);
            }
            plan = match (column.varno, plan.type_) {
                (pg_sys::INNER_VAR, _) => *children(plan).last()?,
                (pg_sys::OUTER_VAR, _) | (_, NodeTag::T_SubqueryScan) => *children(plan).first()?,
                (_, NodeTag::T_CteScan) => subplan(statement, plan.cast::<pg_sys::CteScan>()?.ctePlanId as usize)?,
                // Our nodes return their child's columns in order, unless those are a table's, which was found above.
                (pg_sys::INDEX_VAR, NodeTag::T_CustomScan) => plan.input()?,
                _ => return None,
            };
            value = output(plan, column.varattno)?;
        }
        None
    }

    /// The first key of the scan's index.
    pub fn leading(statement: Node<PlannedStmt>, scan: Node<pg_sys::IndexScan>) -> Option<Self> {
        // SAFETY: this cache holds rows of pg_index, and an index has at least one key.
        let number = unsafe {
            let row = pg_sys::SearchSysCache1(SysCacheIdentifier::INDEXRELID as i32, scan.indexid.into());
            read_cached(row, |index: &pg_sys::FormData_pg_index| *index.indkey.values.as_ptr())
        }?;
        let table = range_entry(statement, scan.scan.scanrelid)?.relid;
        Some(Self { table, number, is_inherited: false, of_type: Oid::INVALID })
    }

    pub fn table_rows(&self) -> f64 {
        size_of_table(self.table).rows
    }

    /// The frequencies of the most common values, in descending order.
    pub fn common_frequencies(&self) -> Vec<f64> {
        self.numbers(pg_sys::STATISTIC_KIND_MCV)
    }

    /// How closely the order of the rows follows that of the values, from -1 to 1.
    pub fn correlation(&self) -> Option<f64> {
        self.numbers(pg_sys::STATISTIC_KIND_CORRELATION).pop()
    }

    /// The `stanumbers` of this kind.
    fn numbers(&self, kind: u32) -> Vec<f64> {
        let (row, mut slot) = (self.statistics_row(), pg_sys::AttStatsSlot::default());
        let (kind, parts) = (kind as i32, pg_sys::ATTSTATSSLOT_NUMBERS as i32);
        // SAFETY: the row is one of pg_statistic. A slot that is found has that many numbers until it is freed.
        let read = |_: &pg_sys::FormData_pg_statistic| unsafe {
            pg_sys::get_attstatsslot(&raw mut slot, row, kind, pg_sys::InvalidOid, parts).then(|| {
                let numbers = std::slice::from_raw_parts(slot.numbers, slot.nnumbers as usize);
                let shares = numbers.iter().copied().map(f64::from).collect();
                pg_sys::free_attstatsslot(&raw mut slot);
                shares
            })
        };
        // SAFETY: the row is null, or comes from the cache of pg_statistic.
        unsafe { read_cached(row, read) }.flatten().unwrap_or_default()
    }

    pub fn distinct_values(&self) -> Option<f64> {
        let distinct = f64::from(self.statistics(|row| row.stadistinct)?);
        Some(if distinct < 0.0 { -distinct * self.table_rows() } else { distinct }).filter(|&it| it > 0.0)
    }

    /// The average stored size of a value, including what is in the TOAST table.
    pub fn stored_bytes(&self) -> Option<f64> {
        let (width, has_samples) = self.statistics(|row| (f64::from(row.stawidth), row.stakind1 != 0))?;
        // `stawidth` counts an external value as its pointer, and ANALYZE keeps no sample of a long value. So a column
        // without samples, or of type jsonb, is assumed to own the whole TOAST table.
        if has_samples && self.of_type != pg_sys::JSONBOID {
            return Some(width);
        }
        let table = size_of_table(self.table);
        Some(width + size_of_table(table.toast_table).pages * f64::from(pg_sys::BLCKSZ) / table.rows.max(1.0))
    }

    fn statistics<R>(&self, read: impl FnOnce(&pg_sys::FormData_pg_statistic) -> R) -> Option<R> {
        // SAFETY: the row is one of pg_statistic.
        unsafe { read_cached(self.statistics_row(), read) }
    }

    /// The column's row in the syscache of pg_statistic, or null. The caller must release it.
    fn statistics_row(&self) -> pg_sys::HeapTuple {
        let cache = SysCacheIdentifier::STATRELATTINH as i32;
        // SAFETY: these are the cache's three keys.
        unsafe { pg_sys::SearchSysCache3(cache, self.table.into(), self.number.into(), self.is_inherited.into()) }
    }
}
