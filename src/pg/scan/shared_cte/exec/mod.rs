//! The executor of SharedCteScan.
//!
//! A CTE Scan can only read its tuplestore from the start. Under a nested loop or in a correlated subquery it reads the
//! whole CTE for each outer row, to find those with `key = outer value`. This node answers such a rescan, a
//! *probe*, from a private hash index. Its child is an ordinary CTE Scan, which applies the conditions that are the
//! same for every probe.
//!
//! The index is built lazily, because neither the number of probes nor the need for all of the CTE's rows is known:
//!
//! 1. The first `plain_probes` probes just scan the child. The planner sets their number so that together they cost
//!    about as much as building the index.
//! 2. A later probe hashes its key, and returns the rows that the index has under that hash.
//! 3. If the child is not exhausted, the probe then reads on from where the last one stopped. It adds each row to the
//!    index, and returns those with its hash.
//!
//! So matches come in the CTE's own order, and the CTE's query never runs further than it would under a CTE Scan. That
//! matters if it is infinite, or raises an error on a later row. A lookup goes by hash alone, so every row is rechecked
//! against the key equalities and the remaining conditions. A row or a probe with a NULL key matches nothing.
//!
//! When a parameter of the child changes, its rows may change, so the index is emptied and the node returns to step 1.
//! The index stays within the hash memory limit by spilling to disk: see [`crate::algo::keyed_index`].

mod file;
mod rows;

use std::ffi::{CStr, c_int};
use std::ptr;

use pgrx::pg_sys::{
    self, CustomPath, CustomScan, CustomScanState, ExprContext, Plan, PlannerInfo, RestrictInfo, TupleTableSlot,
};

use self::rows::{CurrentRow, Index, KeyHasher};
use crate::pg::ffi::errors::check_interrupts;
use crate::pg::ffi::node::Node;
use crate::pg::ffi::temp_file::TempFileOwner;
use crate::pg::ffi::{guc, private_data};
use crate::pg::scan::ScanNode;
use crate::pg::scan::child::{self, Child, Qual};
use crate::pg::scan::explain::Explain;
use crate::pg::scan::shared_cte::plan::create_plan;
use crate::pg::scan::shared_cte::spec::PlanSpec;

/// Where the current probe gets its next row.
#[derive(Clone, Copy)]
enum ProbeState {
    NotStarted,
    Scanning,
    ReadingIndex { hash: u32 },
    ExtendingIndex { hash: u32 },
    Finished,
}

/// How far the child has been read since its rows last changed.
#[derive(Clone, Copy, PartialEq)]
enum ChildProgress {
    Unread,
    /// A plain probe has moved the child, which must be rescanned before its next use.
    Scanned,
    /// The index has every row before the child's position.
    PartlyIndexed,
    FullyIndexed,
}

#[derive(Default)]
struct ProbeCounters {
    probes: u64,
    /// Probes that returned a row.
    hits: u64,
    rows_indexed: u64,
}

pub struct SharedCteScan {
    node: Node<CustomScanState>,
    context: *mut ExprContext,
    child: Child,
    recheck: Qual,
    row: CurrentRow,
    row_key: KeyHasher,
    probe_key: KeyHasher,
    index: Index,
    plain_probes: u32,
    plain_probes_left: u32,
    input: ChildProgress,
    /// Whether the child has returned a row. Until it has, the probe's key is not evaluated: that may raise an error,
    /// and a CTE Scan would not reach it.
    input_has_rows: bool,
    probe: ProbeState,
    probe_has_hit: bool,
    counters: ProbeCounters,
}

impl SharedCteScan {
    fn start(node: Node<CustomScanState>, flags: c_int) -> Option<Self> {
        let scan = plan_of(node)?;
        // SAFETY: `create_plan::fill` packed the list. The node is starting, so the query's resource owner and memory
        // are current.
        let (settings, index) = unsafe {
            let (settings, []): (PlanSpec, _) = private_data::unpack(scan.custom_private)?;
            (settings, Index::new(TempFileOwner::current(), guc::hash_memory_limit()))
        };
        let (mut row_key, mut probe_key) = (KeyHasher::default(), KeyHasher::default());
        for (key, row_is_left) in scan.expressions().into_iter().zip(settings.row_is_left) {
            row_key.add(node, key.cast()?, row_is_left)?;
            probe_key.add(node, key.cast()?, !row_is_left)?;
        }
        Some(Self {
            node,
            context: node.ss.ps.ps_ExprContext,
            child: Child::begin_outer(node, flags),
            recheck: Qual::of(node),
            row: CurrentRow::new(node),
            row_key,
            probe_key,
            index,
            plain_probes: settings.plain_probes,
            plain_probes_left: settings.plain_probes,
            input: ChildProgress::Unread,
            input_has_rows: false,
            probe: ProbeState::NotStarted,
            probe_has_hit: false,
            counters: ProbeCounters::default(),
        })
    }

    /// Moves the probe on by one row or one state. Returns whether the current row may match.
    ///
    /// # Safety
    /// This and the three functions below make raw calls: see [`child`]. The context's scan tuple is the scan slot.
    #[inline]
    unsafe fn step(&mut self) -> bool {
        // SAFETY: an error may jump, and the index holds only rows that were flattened from the child.
        unsafe {
            match self.probe {
                ProbeState::NotStarted => self.probe = self.start_probe(),
                ProbeState::Scanning => match self.read_child() {
                    Some(_) => return true,
                    None => self.probe = ProbeState::Finished,
                },
                ProbeState::ReadingIndex { hash } => match self.index.next_match() {
                    Some(bytes) => {
                        self.row.show_bytes(bytes);
                        return true;
                    }
                    None => self.probe = ProbeState::ExtendingIndex { hash },
                },
                ProbeState::ExtendingIndex { hash } if self.input == ChildProgress::PartlyIndexed => {
                    return self.index_next_row() == Some(hash);
                }
                ProbeState::ExtendingIndex { .. } | ProbeState::Finished => self.probe = ProbeState::Finished,
            }
        }
        false
    }

    /// Decides between a plain scan and the index, and returns the probe's first state.
    unsafe fn start_probe(&mut self) -> ProbeState {
        self.counters.probes += 1;
        self.probe_has_hit = false;
        if self.input == ChildProgress::Scanned {
            self.child.rescan();
        }
        if self.plain_probes_left > 0 || self.row_key.is_empty() {
            self.plain_probes_left = self.plain_probes_left.saturating_sub(1);
            self.input = ChildProgress::Scanned;
            return ProbeState::Scanning;
        }
        if self.input != ChildProgress::FullyIndexed {
            self.input = ChildProgress::PartlyIndexed;
        }
        // SAFETY: an error may jump, and the probe's key reads only outer values.
        unsafe {
            if !self.input_has_rows && self.input == ChildProgress::PartlyIndexed {
                self.index_next_row();
            }
            let hash = if self.input_has_rows { self.probe_key.hash(self.context) } else { None };
            hash.map_or(ProbeState::Finished, |hash| {
                self.index.seek(hash);
                ProbeState::ReadingIndex { hash }
            })
        }
    }

    /// Makes the child's next row the current one, and returns the child's slot.
    #[inline]
    unsafe fn read_child(&mut self) -> Option<*mut TupleTableSlot> {
        // SAFETY: an error may jump, and the child's columns are the scan slot's.
        unsafe {
            let slot = self.child.next()?;
            self.row.show(slot);
            self.input_has_rows = true;
            Some(slot)
        }
    }

    /// Reads a row and indexes it. Returns its hash, unless there is no row or its key is NULL.
    #[inline]
    unsafe fn index_next_row(&mut self) -> Option<u32> {
        // SAFETY: an error may jump, and the context's scan tuple is the row that was just read.
        unsafe {
            let Some(slot) = self.read_child() else {
                self.input = ChildProgress::FullyIndexed;
                return None;
            };
            let hash = self.row_key.hash(self.context)?;
            self.index.insert(hash, rows::flatten(slot, self.context));
            self.counters.rows_indexed += 1;
            Some(hash)
        }
    }
}

impl ScanNode for SharedCteScan {
    const NAME: &'static CStr = super::NAME;

    fn plan(
        root: Node<PlannerInfo>,
        path: Node<CustomPath>,
        _clauses: Vec<Node<RestrictInfo>>,
        children: Vec<Node<Plan>>,
        scan: Node<CustomScan>,
    ) {
        if children.first().and_then(|&child| create_plan::fill(root, path, child, scan)).is_none() {
            pgrx::error!("could not make a plan from a SharedCteScan path");
        }
    }

    fn begin(node: Node<CustomScanState>, flags: c_int) -> Self {
        Self::start(node, flags).unwrap_or_else(|| pgrx::error!("could not start a SharedCteScan plan"))
    }

    #[inline]
    unsafe fn next(&mut self) -> *mut TupleTableSlot {
        // SAFETY: no frame from here to the boundary has anything to drop, and the previous row is no longer needed.
        unsafe {
            (*self.context).ecxt_scantuple = self.row.slot;
            child::reset_row_memory(self.context);
            while !matches!(self.probe, ProbeState::Finished) {
                if self.step() {
                    if self.recheck.passes(self.context) {
                        self.counters.hits += u64::from(!std::mem::replace(&mut self.probe_has_hit, true));
                        return child::project(self.node, self.row.slot);
                    }
                    if let Some(instrument) = self.node.ss.ps.instrument.as_mut() {
                        instrument.nfiltered1 += 1.0;
                    }
                }
                child::reset_row_memory(self.context);
                check_interrupts();
            }
        }
        ptr::null_mut()
    }

    fn rescan(&mut self) {
        self.probe = ProbeState::NotStarted;
        // The CTE or the child's filter reads a parameter that has changed. The child restarts itself when it is next
        // read.
        if self.child.parameters_changed() {
            self.index.clear();
            self.input = ChildProgress::Unread;
            self.input_has_rows = false;
            self.plain_probes_left = self.plain_probes;
        }
    }

    fn end(&mut self) {
        self.index.clear();
        self.child.end();
    }

    fn explain(&self, explain: &Explain) {
        let Some(scan) = plan_of(self.node) else { return };
        // SAFETY: the child is a CTE Scan, whose range table entry has the CTE's name.
        unsafe {
            if let Some(entry) = explain.range_entry((*scan.scan.plan.lefttree.cast::<pg_sys::Scan>()).scanrelid) {
                explain.server_text(c"CTE Name", CStr::from_ptr(entry.ctename));
            }
        }
        explain.conditions(c"Lookup Key", scan.expressions());
        if explain.analyze() && !self.row_key.is_empty() {
            let usage = self.index.peak_usage();
            explain.count(c"Probes", self.counters.probes);
            explain.count(c"Hits", self.counters.hits);
            explain.count(c"Rows Indexed", self.counters.rows_indexed);
            explain.kilobytes(c"Peak Memory Usage", usage.memory_bytes);
            if usage.disk_bytes > 0 || !explain.is_text() {
                explain.kilobytes(c"Disk Usage", usage.disk_bytes);
            }
        }
    }
}

fn plan_of(node: Node<CustomScanState>) -> Option<Node<CustomScan>> {
    // SAFETY: a running node points to its plan.
    unsafe { Node::from_ptr(node.ss.ps.plan) }?.cast()
}
