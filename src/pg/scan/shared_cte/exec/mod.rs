//! Runs a SharedCteScan. Each scan of the node is one probe.
//!
//! The first probes just read the child, as a CTE Scan would. Later ones return their matches from the index, and
//! then go on reading the child where the last probe stopped, indexing each row on the way. So matches come in the
//! producer's order, and the producer never runs further than it would have under a CTE Scan.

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
enum Probe {
    NotStarted,
    Scanning,
    ReadingIndex { hash: u32 },
    ExtendingIndex { hash: u32 },
    Finished,
}

/// How far the child has been read since its rows last changed.
#[derive(Clone, Copy, PartialEq)]
enum Input {
    Unread,
    /// By a plain scan, so it must start over.
    Scanned,
    /// The index has every row before the child's position.
    PartlyIndexed,
    FullyIndexed,
}

#[derive(Default)]
struct Counters {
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
    input: Input,
    /// Until the child has given a row, a CTE Scan would not evaluate the probe's key, which may raise an error.
    input_has_rows: bool,
    probe: Probe,
    probe_has_hit: bool,
    counters: Counters,
}

impl SharedCteScan {
    fn start(node: Node<CustomScanState>, flags: c_int) -> Option<Self> {
        let scan = plan_of(node)?;
        // SAFETY: `create_plan::fill` made the plan. The node is starting, under the query's owner and in its memory.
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
            input: Input::Unread,
            input_has_rows: false,
            probe: Probe::NotStarted,
            probe_has_hit: false,
            counters: Counters::default(),
        })
    }

    /// Moves the probe on by one row or one state. Returns whether the current row may match.
    ///
    /// # Safety
    /// This and the three functions below make raw calls: see [`child`].
    #[inline]
    unsafe fn step(&mut self) -> bool {
        // SAFETY: the caller's promise. The index holds only rows that were flattened from the child.
        unsafe {
            match self.probe {
                Probe::NotStarted => self.probe = self.start_probe(),
                Probe::Scanning => match self.read_child() {
                    Some(_) => return true,
                    None => self.probe = Probe::Finished,
                },
                Probe::ReadingIndex { hash } => match self.index.next_match() {
                    Some(bytes) => {
                        self.row.show_bytes(bytes);
                        return true;
                    }
                    None => self.probe = Probe::ExtendingIndex { hash },
                },
                Probe::ExtendingIndex { hash } if self.input == Input::PartlyIndexed => {
                    return self.index_next_row() == Some(hash);
                }
                Probe::ExtendingIndex { .. } | Probe::Finished => self.probe = Probe::Finished,
            }
        }
        false
    }

    unsafe fn start_probe(&mut self) -> Probe {
        self.counters.probes += 1;
        self.probe_has_hit = false;
        if self.input == Input::Scanned {
            self.child.rescan();
        }
        if self.plain_probes_left > 0 || self.row_key.is_empty() {
            self.plain_probes_left = self.plain_probes_left.saturating_sub(1);
            self.input = Input::Scanned;
            return Probe::Scanning;
        }
        if self.input != Input::FullyIndexed {
            self.input = Input::PartlyIndexed;
        }
        // SAFETY: the caller's promise. The probe's key reads no row.
        unsafe {
            if !self.input_has_rows && self.input == Input::PartlyIndexed {
                self.index_next_row();
            }
            let hash = if self.input_has_rows { self.probe_key.hash(self.context) } else { None };
            hash.map_or(Probe::Finished, |hash| {
                self.index.seek(hash);
                Probe::ReadingIndex { hash }
            })
        }
    }

    /// Makes the child's next row the current one, and returns the child's slot.
    #[inline]
    unsafe fn read_child(&mut self) -> Option<*mut TupleTableSlot> {
        // SAFETY: the caller's promise. The child's columns are the scan slot's.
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
        // SAFETY: the caller's promise. The context's scan tuple is the current row.
        unsafe {
            let Some(slot) = self.read_child() else {
                self.input = Input::FullyIndexed;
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
        // SAFETY: no frame from here to the boundary holds a destructor. The last row is no longer needed.
        unsafe {
            (*self.context).ecxt_scantuple = self.row.slot;
            child::reset_row_memory(self.context);
            while !matches!(self.probe, Probe::Finished) {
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
        self.probe = Probe::NotStarted;
        // The producer or the filter reads a value that has changed. The child restarts itself when next read.
        if self.child.parameters_changed() {
            self.index.clear();
            self.input = Input::Unread;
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
