//! Runs the exact strategy. [`crate::algo::topn::exact`] has the algorithm.

use std::cmp::Ordering;

use pgrx::pg_sys::{CustomScanState, Oid, TupleTableSlot};

use super::counters::{Counter, Counters};
use super::exact_files::{ExactFiles, Exchange};
use super::output::OutputSlot;
use super::refetch::Refetch;
use super::row_copier::RowCopier;
use crate::algo::topn::RankFunction;
use crate::algo::topn::exact::{Config, HashRanker, Keys, bucket_count};
use crate::algo::topn::ranker::Ranks;
use crate::pg::ffi::errors::check_interrupts;
use crate::pg::ffi::guc;
use crate::pg::ffi::node::Node;
use crate::pg::scan::child::{Child, Qual, project};
use crate::pg::scan::partition_topn::spec::{ExactSpec, Spec};
use crate::pg::scan::tuple::datum::Scratch;
use crate::pg::scan::tuple::keys::{SortedKey, compare_stored, is_in_partition};

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// The child is at its start.
    Fresh,
    /// Rows are being returned. Outside a parallel plan, the bucket with this number comes next.
    Ranking(usize),
    Done,
}

pub struct ExactStrategy {
    node: Node<CustomScanState>,
    child: Child,
    copier: RowCopier,
    /// The partition keys with their sort orders.
    partition_order: Vec<SortedKey>,
    refetch: Option<Refetch<Ranks>>,
    files: ExactFiles,
    /// All but the bound, which each scan evaluates.
    config: Config,
    /// The function behind each output column after the child's. It is empty for DISTINCT ON.
    functions: Vec<RankFunction>,
    state: State,
    /// Whether this scan has evaluated the bound, which waits for the first bucket that has a row.
    has_bound: bool,
    ranker: Option<HashRanker>,
    /// The totals, except for what the current scan's ranker counts.
    counters: Counters,
    returned: u64,
}

impl ExactStrategy {
    /// Call it while the node starts. `sources` gives the position and the type of each column that the child supplies.
    pub fn new(
        node: Node<CustomScanState>,
        spec: &Spec,
        exact: &ExactSpec,
        child: Child,
        sources: &[(usize, Oid)],
        scratch: Scratch,
    ) -> Self {
        let memory = guc::hash_memory_limit();
        let refetch = exact.refetch.then(|| Refetch::new(child, memory)).flatten();
        let copier = RowCopier::new(spec, child, sources, refetch.is_some(), scratch);
        let memory = memory - refetch.as_ref().map_or(0, Refetch::memory);
        let partition = spec.partition.iter().zip(&copier.key_columns);
        Self {
            node,
            child,
            partition_order: partition.map(|(key, column)| SortedKey::new(key, *column)).collect(),
            copier,
            refetch,
            files: ExactFiles::new(),
            config: Config {
                function: spec.function,
                bound: 1,
                lower_bound: exact.lower_bound,
                needs_peers: exact.functions.iter().any(|function| *function != RankFunction::RowNumber),
                memory,
                buckets: bucket_count(exact.bytes, memory),
            },
            functions: exact.functions.clone(),
            state: State::Fresh,
            has_bound: false,
            ranker: None,
            counters: Counters::default(),
            returned: 0,
        }
    }

    /// # Safety
    /// A raw call, as in [`crate::pg::scan::child`].
    #[inline]
    pub unsafe fn next(&mut self, output: &OutputSlot) -> Option<*mut TupleTableSlot> {
        // SAFETY: the caller allows an error to jump. The output has the child's columns, and then one for each
        // function. The conditions and the projection read it as their scan tuple.
        unsafe {
            if self.state == State::Fresh {
                self.read_input();
            }
            loop {
                self.copier.scratch.reset();
                let Some(ranks) = self.next_row(output) else {
                    self.release();
                    return None;
                };
                output.set_ranks(self.functions.iter().map(|function| ranks.of(*function)));
                let (slot, context) = (output.finish(), self.node.ss.ps.ps_ExprContext);
                (*context).ecxt_scantuple = slot;
                if Qual::of(self.node).passes(context) {
                    self.returned += 1;
                    // DISTINCT ON returns the child's columns by position: see `super::output`.
                    return Some(if self.functions.is_empty() { slot } else { project(self.node, slot) });
                }
            }
        }
    }

    /// Copies all of the child's rows into the ranker, or this process's share of them.
    ///
    /// # Safety
    /// A raw call, as in [`crate::pg::scan::child`].
    #[inline(never)]
    unsafe fn read_input(&mut self) {
        (self.state, self.has_bound) = (State::Ranking(0), false);
        let exchange = self.files.exchange;
        let is_reading = exchange.is_none_or(Exchange::join);
        let ranker = self.ranker.insert(HashRanker::new(self.config));
        // SAFETY: the caller allows an error to jump, and each row is used only while it is the current one.
        unsafe {
            while is_reading && self.copier.rows.advance() {
                let (hash, words) = (self.copier.hash(), self.copier.measure());
                self.copier.write(ranker.push(hash, words, &mut self.files));
                self.counters.count(Counter::RowsIn);
                self.copier.scratch.reset();
                check_interrupts();
            }
        }
        if let Some(exchange) = exchange.filter(|_| is_reading) {
            exchange.publish(ranker.export(&mut self.files));
        }
    }

    /// Puts the child's columns of the next row into the output, and returns its ranks.
    ///
    /// # Safety
    /// A raw call, as in [`crate::pg::scan::child`].
    #[inline]
    unsafe fn next_row(&mut self, output: &OutputSlot) -> Option<Ranks> {
        // SAFETY: the caller allows an error to jump. A stored row has the output's columns unless rows are fetched
        // again, and lasts until the ranker is next called.
        unsafe {
            loop {
                check_interrupts();
                if let Some((slot, ranks)) = self.refetch.as_mut().and_then(|refetch| refetch.next()) {
                    output.copy_from(slot);
                    return Some(ranks);
                }
                let keys = StoredKeys { copier: &self.copier, partition_order: &self.partition_order };
                match (self.ranker.as_mut()?.next(&keys, &mut self.files), &mut self.refetch) {
                    (Some((row, ranks)), Some(refetch)) => refetch.push(row[0], ranks),
                    (Some((row, ranks)), None) => {
                        self.copier.layout.read(row, output.fields());
                        return Some(ranks);
                    }
                    (None, _) => (self.open_next_bucket(output) || self.refetch.as_mut()?.start()).then_some(())?,
                }
            }
        }
    }

    #[cold]
    fn open_next_bucket(&mut self, output: &OutputSlot) -> bool {
        let (State::Ranking(next), Some(ranker)) = (self.state, &mut self.ranker) else { return false };
        let exchange = self.files.exchange;
        let own = Some(next).filter(|next| *next < self.config.buckets);
        let Some(bucket) = exchange.map_or(own, Exchange::claim) else { return false };
        self.state = State::Ranking(next + 1);
        let keys = StoredKeys { copier: &self.copier, partition_order: &self.partition_order };
        let parts = exchange.iter().flat_map(|exchange| exchange.parts(bucket));
        // SAFETY: the planner offers this strategy only if the bound reads no column of the output.
        let bound = || unsafe { output.bound() }.unwrap_or(u64::MAX);
        let new_bound = || (!std::mem::replace(&mut self.has_bound, true)).then(bound);
        ranker.open(bucket, parts, new_bound, &keys, &mut self.files);
        true
    }

    pub fn rescan(&mut self) {
        self.release();
        self.child.rescan();
        self.state = State::Fresh;
    }

    /// Closes the files and frees the rows. The statement may run on for long after this node.
    #[cold]
    pub fn release(&mut self) {
        (self.counters, self.state) = (self.totals(), State::Done);
        self.ranker = None;
        self.copier.rows.reset();
        self.refetch.iter_mut().for_each(Refetch::clear);
        self.files.close();
    }

    pub fn buckets(&self) -> usize {
        self.config.buckets
    }

    /// Prepares the shared memory for a rescan, which deletes the files.
    pub fn reset_shared(&mut self) {
        self.files.close();
        self.files.exchange.into_iter().for_each(Exchange::reset);
    }

    /// Makes the following scans parallel.
    pub fn share(&mut self, exchange: Option<Exchange>) {
        self.files.exchange = exchange;
        self.config.buckets = exchange.map_or(self.config.buckets, Exchange::buckets);
    }

    /// Ends a parallel scan, before its shared memory goes.
    pub fn detach(&mut self) {
        if self.files.exchange.take().is_some() {
            self.release();
        }
    }

    pub fn refetches(&self) -> bool {
        self.refetch.is_some()
    }

    fn totals(&self) -> Counters {
        let statistics = self.ranker.as_ref().map(HashRanker::statistics).unwrap_or_default();
        let addresses = self.refetch.as_ref().map_or(0, |refetch| refetch.peak_memory as u64);
        self.counters.with([
            (Counter::Spilled, statistics.spilled),
            (Counter::Partitions, statistics.partitions),
            (Counter::PeakMemory, statistics.peak_memory + addresses),
        ])
    }

    pub fn counters(&self) -> Counters {
        self.totals().with([(Counter::Returned, self.returned)])
    }
}

/// Compares rows that the copier has written. The ranker passes no others.
struct StoredKeys<'a> {
    copier: &'a RowCopier,
    partition_order: &'a [SortedKey],
}

impl StoredKeys<'_> {
    /// The per-row memory, without what earlier comparisons have left there.
    #[inline(always)]
    fn scratch(&self) -> Scratch {
        // SAFETY: while the ranker runs, the parent has finished with the last row, and no new one has been computed.
        unsafe { self.copier.scratch.reset() };
        self.copier.scratch
    }
}

impl Keys for StoredKeys<'_> {
    #[inline(always)]
    fn is_same_partition(&self, left: &[u64], right: &[u64]) -> bool {
        // SAFETY: both rows have the layout that the keys' columns belong to.
        unsafe { is_in_partition(&self.copier.partition, |column| column.read(left), right, self.scratch()) }
    }

    fn compare_partitions(&self, left: &[u64], right: &[u64]) -> Ordering {
        check_interrupts();
        // SAFETY: both rows have the layout that the keys' columns belong to.
        unsafe { compare_stored(self.partition_order, left, right, self.scratch()) }
    }

    #[inline]
    fn compare(&self, left: &[u64], right: &[u64]) -> Ordering {
        check_interrupts();
        // SAFETY: both rows have the layout that the keys' columns belong to.
        unsafe { compare_stored(&self.copier.order, left, right, self.scratch()) }
    }

    #[inline(always)]
    fn abbreviate(&self, row: &[u64]) -> u64 {
        // SAFETY: the row has the layout that the key's column belongs to.
        self.copier.order.first().map_or(0, |key| unsafe { key.abbreviate(row, self.scratch()) })
    }

    #[inline(always)]
    fn check_interrupts(&self) {
        check_interrupts();
    }
}
