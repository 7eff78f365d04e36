//! Reads the child for the hash and the exact strategy: hashes its rows, and copies them into their stored form.

use pgrx::pg_sys::Oid;

use crate::pg::scan::child::Child;
use crate::pg::scan::child_rows::ChildRows;
use crate::pg::scan::partition_topn::spec::Spec;
use crate::pg::scan::tuple::datum::Scratch;
use crate::pg::scan::tuple::keys::{HashedKey, SortedKey};
use crate::pg::scan::tuple::row::{Layout, StoredColumn};

pub struct RowCopier {
    pub rows: ChildRows,
    pub scratch: Scratch,
    /// The layout of a stored row: the output's columns, or if rows are fetched again, the TID and then the keys.
    pub layout: Layout,
    keeps_addresses: bool,
    pub partition: Vec<HashedKey>,
    pub order: Vec<SortedKey>,
    /// The partition keys and then the order keys.
    pub key_columns: Vec<StoredColumn>,
    /// The position of the weight in the child's rows. It is read along with the keys.
    pub weight_source: Option<usize>,
}

impl RowCopier {
    /// Call it while the node starts. `sources` gives each output column's position in the child's rows, and its type.
    /// With `keeps_addresses`, the child must be a Seq Scan.
    pub fn new(spec: &Spec, child: Child, sources: &[(usize, Oid)], keeps_addresses: bool, scratch: Scratch) -> Self {
        let columns: Vec<_> = sources.iter().map(|(source, _)| *source).collect();
        let (sources, weight_source) = spec.split_weight(sources);
        let keys = || spec.partition.iter().chain(&spec.order);
        let (layout, key_columns) = if keeps_addresses {
            let layout = Layout::new(&keys().map(|key| sources[key.column]).collect::<Vec<_>>(), 1);
            let columns = layout.columns.clone();
            (layout, columns)
        } else {
            let layout = Layout::new(sources, 0);
            let columns = keys().map(|key| layout.columns[key.column]).collect();
            (layout, columns)
        };
        let (partition, order) = key_columns.split_at(spec.partition.len());
        let key_sources: Vec<_> = key_columns.iter().map(|column| column.source).chain(weight_source).collect();
        Self {
            rows: ChildRows::new(child, &key_sources, &columns),
            scratch,
            layout,
            keeps_addresses,
            partition: spec.partition.iter().zip(partition).map(|(key, column)| HashedKey::new(key, *column)).collect(),
            order: spec.order.iter().zip(order).map(|(key, column)| SortedKey::new(key, *column)).collect(),
            key_columns,
            weight_source,
        }
    }

    /// A hash of the current row's partition keys.
    ///
    /// # Safety
    /// The keys of a row are readable.
    #[inline(always)]
    pub unsafe fn hash(&self) -> u64 {
        let mut hash = 0;
        for key in &self.partition {
            // SAFETY: the row's keys are readable.
            hash = unsafe { key.hash(self.rows.fields, hash, self.scratch) };
        }
        hash
    }

    /// The words that the current row needs.
    ///
    /// # Safety
    /// A raw call, as in [`crate::pg::scan::child`]. There is a current row.
    #[inline(always)]
    pub unsafe fn measure(&mut self) -> usize {
        // SAFETY: the columns that the layout reads are readable: only the keys, or else all.
        unsafe {
            let fields = if self.keeps_addresses { self.rows.fields } else { self.rows.complete() };
            self.layout.measure(fields, self.scratch)
        }
    }

    /// # Safety
    /// The current row has just been measured.
    #[inline(always)]
    pub unsafe fn write(&self, words: &mut [u64]) {
        // SAFETY: the row has just been measured. Addresses are kept only for a Seq Scan.
        unsafe {
            self.layout.write(self.rows.fields, words);
            if self.keeps_addresses {
                words[0] = self.rows.address();
            }
        }
    }
}
