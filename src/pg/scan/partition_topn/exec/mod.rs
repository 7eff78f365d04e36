//! The executor of PartitionTopN.
//!
//! For `row_number() OVER (PARTITION BY g ORDER BY v) <= k`, PostgreSQL sorts every row in order to keep `k` of each
//! partition. This node runs below that Sort, and drops the rows that cannot rank within `k`, the *bound*. The Sort,
//! the WindowAgg or Unique, and the filter on the rank all stay in the plan and decide the answer. So the node must
//! return every row that ranks, and may return any others. It passes rows through whenever memory is short, or
//! dropping them does not pay.
//!
//! The bound is an expression. Each scan evaluates it at its first row, since PostgreSQL would not evaluate it for an
//! empty input. The planner chooses one of four strategies:
//!
//! - **Hash** ([`hash_scan`]) reads any input once. A hash table holds each partition's best `k` rows so far, in order.
//!   A new row is compared with the worst of them, and is either dropped or takes its place. The table's rows are
//!   returned when the input ends. If the table fills up first, the node looks at how much it has been dropping, and
//!   then returns the table and starts a new one, spills the rows that do not fit to batch files, or passes those rows
//!   through. Input that is ordered by the partition keys is returned one partition at a time.
//! - **Index** ([`index_scan`]) has a btree scan as its child, on the partition keys and then the order keys. It
//!   returns the first `k` rows of a partition, and then restarts the scan with the extra scan key `g > current`. Where
//!   partitions prove small it steps over rows instead, because a descent costs more than a few steps.
//! - **Sorted** ([`sorted_scan`]) runs above the Sort, and returns exactly the rows that rank. It is added where an
//!   expression above the window could raise an error on a surplus row.
//! - **Exact** ([`exact_scan`]) is the exception to all of the above: it *replaces* the Sort and the WindowAgg or
//!   Unique. It divides all rows by hash, sorts each partition by itself, and computes the ranks. That pays even if
//!   nearly every row is kept.
//!
//! Dropping rows would change a `count(*) OVER (PARTITION BY g)` in the same query. In that case each returned row
//! carries a *weight*, the number of input rows that it stands for, and the window sums the weights instead.
//!
//! A rescan starts over, except that the hash strategy returns its table again if only the bound has changed and the
//! table covers the new one. In a parallel plan each process has a hash table of its own, whereas the exact strategy
//! exchanges rows through [`exact_files`]. The counters for EXPLAIN ANALYZE are shared.

mod counters;
mod exact_files;
mod exact_scan;
mod explain;
mod hash_input;
mod hash_scan;
mod index_range;
mod index_scan;
mod output;
mod queue;
mod refetch;
mod row_copier;
mod sorted_scan;

use std::ffi::{CStr, c_int, c_void};

use pgrx::pg_sys::{
    self, CustomPath, CustomScan, CustomScanState, ParallelContext, PlannerInfo, TargetEntry, TupleTableSlot, Var,
};

use self::counters::{Counters, WorkerCounters};
use self::exact_files::Exchange;
use self::exact_scan::ExactStrategy;
use self::hash_scan::HashStrategy;
use self::index_scan::IndexStrategy;
use self::output::OutputSlot;
use self::sorted_scan::SortedStrategy;
use super::bound::CompiledBound;
use super::plan::create_plan;
use super::spec::{Spec, StrategySpec};
use crate::optimizer::decision::Bound;
use crate::pg::ffi::node::{Node, members};
use crate::pg::scan::ScanNode;
use crate::pg::scan::child::Child;
use crate::pg::scan::explain::Explain;
use crate::pg::scan::tuple::datum::Scratch;

enum StrategyState {
    Hash(Box<HashStrategy>),
    Exact(Box<ExactStrategy>),
    Index(Box<IndexStrategy>),
    Sorted(Box<SortedStrategy>),
}

pub struct PartitionTopN {
    spec: Spec,
    /// For each output column, the `OUTER_VAR` that it copies. The weight or the ranks that this node adds are not
    /// listed.
    columns: Vec<Node<Var>>,
    child: Child,
    output: OutputSlot,
    strategy: StrategyState,
    workers: WorkerCounters,
}

impl PartitionTopN {
    fn own_counters(&self) -> Counters {
        match &self.strategy {
            StrategyState::Hash(scan) => scan.counters(),
            StrategyState::Exact(scan) => scan.counters(),
            StrategyState::Index(scan) => scan.counters(),
            StrategyState::Sorted(scan) => scan.counters(),
        }
    }
}

impl ScanNode for PartitionTopN {
    const NAME: &'static CStr = c"PartitionTopN";

    fn plan(
        root: Node<PlannerInfo>,
        path: Node<CustomPath>,
        _clauses: Vec<Node<pg_sys::RestrictInfo>>,
        children: Vec<Node<pg_sys::Plan>>,
        scan: Node<CustomScan>,
    ) {
        create_plan::build(root, path, children[0], scan);
    }

    fn begin(node: Node<CustomScanState>, flags: c_int) -> Self {
        let (spec, columns, bound) = read_plan(node);
        // The Sort or the Materialize above this node serves rewinds, so the child need not. The sorted strategy has
        // its Sort below.
        let unneeded = if matches!(spec.strategy, StrategySpec::Sorted) { 0 } else { pg_sys::EXEC_FLAG_REWIND };
        let child = Child::begin_outer(node, flags & !(unneeded as c_int));
        // SAFETY: the context lives as long as the node, which keeps nothing else in its per-tuple memory.
        let scratch = unsafe { Scratch::new(node.ss.ps.ps_ExprContext) };
        let sources: Vec<_> = columns.iter().map(|column| (column.varattno as usize - 1, column.vartype)).collect();
        let strategy = match spec.strategy {
            StrategySpec::Hash(hash) => {
                StrategyState::Hash(Box::new(HashStrategy::new(&spec, hash, child, &sources, scratch)))
            }
            StrategySpec::Exact(ref exact) => {
                StrategyState::Exact(Box::new(ExactStrategy::new(node, &spec, exact, child, &sources, scratch)))
            }
            StrategySpec::Index(ref index) => {
                output::return_child_slots(node, child);
                StrategyState::Index(Box::new(IndexStrategy::new(&spec, index, child, &sources, scratch)))
            }
            StrategySpec::Sorted => {
                StrategyState::Sorted(Box::new(SortedStrategy::new(&spec, child, &sources, scratch)))
            }
        };
        let output =
            OutputSlot::new(node, sources.iter().map(|(source, _)| *source).collect(), CompiledBound::new(node, bound));
        Self { spec, columns, child, output, strategy, workers: WorkerCounters::default() }
    }

    #[inline]
    unsafe fn next(&mut self) -> *mut TupleTableSlot {
        // SAFETY: neither this frame nor its callers hold a value with a destructor.
        let slot = unsafe {
            match &mut self.strategy {
                StrategyState::Hash(scan) => scan.next(&self.output),
                StrategyState::Exact(scan) => scan.next(&self.output),
                StrategyState::Index(scan) => scan.next(&self.output),
                StrategyState::Sorted(scan) => scan.next(&self.output),
            }
        };
        slot.unwrap_or_else(|| {
            // The leader may collect the counters before this worker reaches `shutdown`.
            self.workers.publish(self.own_counters());
            std::ptr::null_mut()
        })
    }

    fn rescan(&mut self) {
        match &mut self.strategy {
            StrategyState::Hash(scan) => scan.rescan(),
            StrategyState::Exact(scan) => scan.rescan(),
            StrategyState::Index(scan) => scan.rescan(),
            StrategyState::Sorted(scan) => scan.rescan(),
        }
    }

    fn end(&mut self) {
        match &mut self.strategy {
            StrategyState::Hash(scan) => scan.release(),
            StrategyState::Exact(scan) => scan.release(),
            StrategyState::Index(_) | StrategyState::Sorted(_) => {}
        }
        self.child.end();
    }

    fn explain(&self, explain: &Explain) {
        explain::describe(self, explain);
    }

    fn shared_bytes(&self, context: Node<ParallelContext>) -> usize {
        let exact = if let StrategyState::Exact(scan) = &self.strategy { Some(scan.buckets()) } else { None };
        WorkerCounters::SHARED_BYTES + exact.map_or(0, |buckets| Exchange::bytes(context, buckets))
    }

    unsafe fn attach_shared(&mut self, shared: *mut c_void, context: Option<Node<ParallelContext>>) {
        // SAFETY: `shared` has room for the counters and then any exchange until `shutdown`, which detaches from both.
        unsafe {
            self.workers.attach(shared);
            if let StrategyState::Exact(scan) = &mut self.strategy {
                let shared = shared.byte_add(WorkerCounters::SHARED_BYTES);
                scan.share(match context {
                    Some(context) => Exchange::create(shared, context, scan.buckets()),
                    None => Exchange::attach(shared),
                });
            }
        }
    }

    fn reset_shared(&mut self) {
        if let StrategyState::Exact(scan) = &mut self.strategy {
            scan.reset_shared();
        }
    }

    fn shutdown(&mut self) {
        if let StrategyState::Exact(scan) = &mut self.strategy {
            scan.detach();
        }
        self.workers.publish(self.own_counters());
        self.workers.detach();
    }
}

/// What [`create_plan::build`] stored in the plan: the spec, the references to the child's columns, and the bound.
fn read_plan(node: Node<CustomScanState>) -> (Spec, Vec<Node<Var>>, Bound<Node>) {
    // SAFETY: the state belongs to a CustomScan that `build` filled in.
    unsafe {
        let scan = node.ss.ps.plan.cast::<CustomScan>();
        let (spec, [references]) = Spec::unpack((*scan).custom_private);
        // setrefs.c needs the columns' own expressions in `custom_scan_tlist`. EXPLAIN, however, can print a window
        // function only at the node that computes it, and so needs references to the child. Those have the same types
        // and belong to the same plan, so swapping them in leaves a cached plan valid.
        (*scan).custom_scan_tlist = references;
        let columns = members::<TargetEntry>(references).filter_map(|entry| entry.value()?.cast()).collect();
        let values: Vec<Node> = members((*scan).custom_exprs).collect();
        let bound = spec.bound.map(&mut |index| values[*index]);
        (spec, columns, bound)
    }
}
