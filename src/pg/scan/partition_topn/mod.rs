//! `Custom Scan (PartitionTopN)` drops rows that cannot rank within a bound in their partition.
//!
//! The stock Sort, WindowAgg or Unique, and the filter stay above it, so it may return more rows than needed.
//! The hash strategy reads any input once. The index strategy reads the first rows of each partition from a btree,
//! and jumps over the rest. Where a surplus row could raise an error, the sorted strategy follows either, and drops it.

mod bound;
mod counters;
mod exec;
mod explain;
mod plan;
pub mod spec;

use std::ffi::{CStr, c_int, c_void};

use pgrx::pg_sys::{
    self, CustomPath, CustomScan, CustomScanState, ExplainState, List, PlannerInfo, TupleTableSlot, Var,
};

use self::bound::CompiledBound;
use self::counters::{Counters, WorkerCounters};
use self::exec::hash_scan::HashScan;
use self::exec::index_scan::IndexScan;
use self::exec::output::Output;
use self::exec::sorted_scan::SortedScan;
pub use self::plan::paths::{add_paths, correct_subquery_rows};
use self::spec::{Method, Spec};
use super::child::Child;
use super::explain::Explain;
use super::tuple::datum::Scratch;
use super::{Methods, ScanNode};
use crate::pg::ffi::node::Node;

pub fn register() {
    Methods::<PartitionTopN>::register();
}

enum Strategy {
    Hash(Box<HashScan>),
    Index(Box<IndexScan>),
    Sorted(Box<SortedScan>),
}

struct PartitionTopN {
    node: Node<CustomScanState>,
    spec: Spec,
    /// Each output column as a reference to the child's. A weight that the child does not supply is left out.
    columns: Vec<Node<Var>>,
    child: Child,
    output: Output,
    strategy: Strategy,
    workers: WorkerCounters,
}

impl PartitionTopN {
    fn own_counters(&self) -> Counters {
        match &self.strategy {
            Strategy::Hash(scan) => scan.counters(),
            Strategy::Index(scan) => scan.counters(),
            Strategy::Sorted(scan) => scan.counters(),
        }
    }
}

impl ScanNode for PartitionTopN {
    const NAME: &'static CStr = c"PartitionTopN";
    const SHARED_BYTES: usize = WorkerCounters::SHARED_BYTES;

    fn plan(
        root: Node<PlannerInfo>,
        path: Node<CustomPath>,
        _clauses: Vec<Node<pg_sys::RestrictInfo>>,
        children: Vec<Node<pg_sys::Plan>>,
        scan: Node<CustomScan>,
    ) {
        plan::create_plan::build(root, path, children[0], scan);
    }

    fn begin(node: Node<CustomScanState>, flags: c_int) -> Self {
        let plan::create_plan::Opened { spec, columns, bound } = plan::create_plan::open(node);
        // The Sort above the node keeps the rows for a rewind. For the sorted strategy that Sort is below.
        let unneeded = if matches!(spec.method, Method::Sorted) { 0 } else { pg_sys::EXEC_FLAG_REWIND };
        let child = Child::begin_outer(node, flags & !(unneeded as c_int));
        // SAFETY: the context is the node's own.
        let scratch = unsafe { Scratch::new(node.ss.ps.ps_ExprContext) };
        let sources: Vec<_> = columns.iter().map(|column| (column.varattno as usize - 1, column.vartype)).collect();
        let strategy = match spec.method {
            Method::Hash(hash) => Strategy::Hash(Box::new(HashScan::new(&spec, hash, child, &sources, scratch))),
            Method::Index(ref index) => {
                exec::output::return_child_slots(node, child);
                Strategy::Index(Box::new(IndexScan::new(&spec, index, child, &sources, scratch)))
            }
            Method::Sorted => Strategy::Sorted(Box::new(SortedScan::new(&spec, child, &sources, scratch))),
        };
        let output =
            Output::new(node, sources.iter().map(|(source, _)| *source).collect(), CompiledBound::new(node, bound));
        Self { node, spec, columns, child, output, strategy, workers: WorkerCounters::default() }
    }

    #[inline]
    fn next(&mut self) -> *mut TupleTableSlot {
        let slot = match &mut self.strategy {
            Strategy::Hash(scan) => scan.next(&self.output),
            Strategy::Index(scan) => scan.next(&self.output),
            Strategy::Sorted(scan) => scan.next(&self.output),
        };
        slot.unwrap_or_else(|| {
            // The leader may collect before this worker is shut down.
            self.workers.publish(self.own_counters());
            std::ptr::null_mut()
        })
    }

    fn rescan(&mut self) {
        match &mut self.strategy {
            Strategy::Hash(scan) => scan.rescan(),
            Strategy::Index(scan) => scan.rescan(),
            Strategy::Sorted(scan) => scan.rescan(),
        }
    }

    fn end(&mut self) {
        if let Strategy::Hash(scan) = &mut self.strategy {
            scan.release();
        }
        self.child.end();
    }

    fn explain(&self, ancestors: *mut List, output: Node<ExplainState>) {
        // SAFETY: EXPLAIN passed both for this node.
        explain::describe(self, &unsafe { Explain::new(self.node, ancestors, output) });
    }

    fn attach_shared(&mut self, shared: *mut c_void) {
        // SAFETY: the trait promises the size and the lifetime.
        unsafe { self.workers.attach(shared) };
    }

    fn shutdown(&mut self) {
        self.workers.publish(self.own_counters());
        self.workers.detach();
    }
}
