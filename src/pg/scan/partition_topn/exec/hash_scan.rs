//! Runs the hash strategy. [`crate::algo::topn::Pruner`] has the algorithm, and this adds rescans and refetching.

use pgrx::pg_sys::{Oid, TupleTableSlot};

use super::counters::{Counter, Counters};
use super::hash_input::{HashInput, Row};
use super::output::OutputSlot;
use super::queue::Batch;
use super::refetch::Refetch;
use super::row_copier::RowCopier;
use crate::algo::topn::{self, Candidate, Config, Pruner};
use crate::optimizer::decision::RankFunction;
use crate::pg::ffi::errors::check_interrupts;
use crate::pg::ffi::guc;
use crate::pg::scan::child::Child;
use crate::pg::scan::partition_topn::spec::{HashSpec, Spec};
use crate::pg::scan::scan_start::start_near_end;
use crate::pg::scan::tuple::datum::Scratch;
use crate::pg::settings;

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// The child is at its start.
    Fresh,
    /// A rescan has left the child's parameters unchanged, and the table still holds all of the previous output.
    Replayable,
    Running,
    Done,
}

pub struct HashStrategy {
    child: Child,
    input: HashInput,
    refetch: Option<Refetch<()>>,
    function: RankFunction,
    weighted: bool,
    hash: HashSpec,
    state: State,
    pruner: Option<Pruner<Batch>>,
    /// The totals of earlier scans. The pruner has those of the current one.
    counters: Counters,
}

impl HashStrategy {
    /// Call it while the node starts. `sources` gives each output column's position in the child's rows, and its type.
    pub fn new(spec: &Spec, hash: HashSpec, child: Child, sources: &[(usize, Oid)], scratch: Scratch) -> Self {
        let refetch = hash.refetch.then(|| Refetch::new(child, guc::hash_memory_limit())).flatten();
        Self {
            child,
            // SAFETY: rows are read only below `Self::next`, which requires that an error may jump.
            input: unsafe { HashInput::new(RowCopier::new(spec, child, sources, refetch.is_some(), scratch)) },
            refetch,
            function: spec.function,
            weighted: spec.weighted,
            hash,
            state: State::Fresh,
            pruner: None,
            counters: Counters::default(),
        }
    }

    /// # Safety
    /// A raw call, as in [`crate::pg::scan::child`].
    #[inline]
    pub unsafe fn next(&mut self, output: &OutputSlot) -> Option<*mut TupleTableSlot> {
        if self.state != State::Running && !self.start(output) {
            return None;
        }
        let slot = self.emit(output);
        if slot.is_none() {
            self.finish();
        }
        slot
    }

    /// Frees the table at the end of a scan, unless a rescan can reuse it. The statement may run on for long after this
    /// node.
    #[cold]
    fn finish(&mut self) {
        self.state = State::Done;
        if self.can_replay() { self.input.reset() } else { self.release() }
    }

    fn can_replay(&self) -> bool {
        self.hash.replay && self.pruner.as_ref().and_then(Pruner::replayable_bound).is_some()
    }

    /// The next row from the pruner, or from the refetcher if the table holds only TIDs.
    fn emit(&mut self, output: &OutputSlot) -> Option<*mut TupleTableSlot> {
        // SAFETY: this runs only below `next`, which allows an error to jump. The output has the layout's columns
        // unless rows are fetched again, and then any weight. Each row lasts until the next call.
        unsafe {
            loop {
                check_interrupts();
                if let Some((slot, ())) = self.refetch.as_mut().and_then(|refetch| refetch.next()) {
                    output.copy_from(slot);
                    return Some(output.finish());
                }
                let (row, weight) = match self.pruner.as_mut()?.next(&mut self.input) {
                    Some(topn::Emitted::Current) => {
                        self.input.complete();
                        (self.input.current(), self.input.weight())
                    }
                    Some(topn::Emitted::Stored { row, weight }) => (Row::Stored(row), weight),
                    None if self.refetch.as_mut()?.start() => continue,
                    None => return None,
                };
                match (row, &mut self.refetch) {
                    (Row::Child(fields), _) => output.copy_fields(fields),
                    (Row::Stored(row), None) => self.input.copier.layout.read(row, output.fields()),
                    (Row::Stored(row), Some(refetch)) => {
                        refetch.push(row[0], ());
                        continue;
                    }
                }
                if self.weighted {
                    output.set_weight(weight);
                }
                return Some(output.finish());
            }
        }
    }

    /// Begins a scan: evaluates the bound at the first row, and reuses the table or makes a new one. False if there is
    /// no row.
    #[cold]
    fn start(&mut self, output: &OutputSlot) -> bool {
        let mut bound = None;
        if self.state == State::Replayable {
            let held = self.pruner.as_ref().and_then(Pruner::replayable_bound).unwrap_or(0);
            self.pruner.iter_mut().for_each(Pruner::replay);
            // SAFETY: the output has just been given a row.
            let wanted = self.emit(output).and_then(|_| unsafe { hashed_bound(output) });
            if wanted.is_some_and(|wanted| wanted <= held) {
                self.pruner.iter_mut().for_each(Pruner::replay);
                self.state = State::Running;
                return true;
            }
            // Doubling keeps a rising bound from reading the input once for each of its values.
            bound = Some(wanted.map(|wanted| wanted.max((2 * held).min(settings::max_rank() as usize))));
            self.restart();
        }
        if self.state == State::Fresh && self.hash.starts_near_end {
            start_near_end(self.child);
        }
        let Some(first) = (self.state != State::Done).then(|| self.input.peek()).flatten() else {
            self.state = State::Done;
            return false;
        };
        let memory = guc::hash_memory_limit();
        // SAFETY: there is a current row, which goes to the output for the bound to read.
        let bound = bound.unwrap_or_else(|| unsafe {
            output.copy_fields(first);
            output.finish();
            hashed_bound(output)
        });
        self.pruner = Some(Pruner::new::<HashInput>(Config {
            function: self.function,
            bound,
            largest_weight: self.weighted.then_some(i32::MAX as u64),
            streams: self.hash.streams,
            spills: self.hash.spills,
            memory: memory - self.refetch.as_ref().map_or(0, Refetch::memory),
            thresholds: settings::thresholds(),
            forecast: self.hash.forecast,
        }));
        self.state = State::Running;
        true
    }

    pub fn rescan(&mut self) {
        if self.can_replay() && !self.child.parameters_changed() {
            self.state = State::Replayable;
        } else {
            self.restart();
        }
    }

    fn restart(&mut self) {
        self.release();
        self.child.rescan();
        self.state = State::Fresh;
    }

    /// Closes the files and frees the table.
    pub fn release(&mut self) {
        self.counters = self.counters();
        self.input.reset();
        self.refetch.iter_mut().for_each(Refetch::clear);
        self.pruner.take().into_iter().flat_map(Pruner::into_batches).for_each(|batch| batch.file.close());
    }

    pub fn refetches(&self) -> bool {
        self.refetch.is_some()
    }

    pub fn counters(&self) -> Counters {
        let Some(pruner) = &self.pruner else { return self.counters };
        let statistics = pruner.statistics::<HashInput>();
        self.counters.with([
            (Counter::RowsIn, statistics.rows_in),
            (Counter::Removed, statistics.removed),
            (Counter::PassedThrough, statistics.passed_through),
            (Counter::Spilled, statistics.spilled),
            (Counter::Partitions, statistics.partitions),
            (
                Counter::PeakMemory,
                statistics.peak_memory + self.refetch.as_ref().map_or(0, |refetch| refetch.peak_memory as u64),
            ),
        ])
    }
}

/// The bound, or `None` if it is unlimited or above `winnow.partition_topn_max_rank`.
///
/// # Safety
/// As for [`OutputSlot::bound`].
unsafe fn hashed_bound(output: &OutputSlot) -> Option<usize> {
    // SAFETY: the output holds a row.
    unsafe { output.bound() }.filter(|bound| *bound <= settings::max_rank()).map(|bound| bound as usize)
}
