//! Runs the sorted strategy: ranks rows that arrive in the window's order, and returns only those within the bound.
//!
//! Each row is compared with a copy of the last one that was kept, the *held* row. If rows have weights, the held row
//! absorbs those of the rows that are dropped after it, and so is returned only once the next row to keep is found.

use pgrx::pg_sys::{Oid, TupleTableSlot};

use super::counters::{Counter, Counters};
use super::output::OutputSlot;
use crate::algo::allocation::resize;
use crate::algo::topn::ranker::Ranker;
use crate::optimizer::decision::RankFunction;
use crate::pg::ffi::errors::check_interrupts;
use crate::pg::scan::child::Child;
use crate::pg::scan::partition_topn::spec::Spec;
use crate::pg::scan::tuple::datum::{Scratch, deform};
use crate::pg::scan::tuple::key_spec::KeySpec;
use crate::pg::scan::tuple::keys::{SortedKey, compare_row};
use crate::pg::scan::tuple::row::{Fields, Layout};

/// A weight is an `integer`. If a sum would exceed this, the partition keeps one more row to carry the rest.
const LARGEST_WEIGHT: u64 = i32::MAX as u64;

enum State {
    Fresh,
    Holding { ranker: Ranker, weight: u64 },
    Done,
}

pub struct SortedStrategy {
    child: Child,
    scratch: Scratch,
    function: RankFunction,
    layout: Layout,
    partition: Vec<SortedKey>,
    order: Vec<SortedKey>,
    weight_source: Option<usize>,
    /// How many of the child's columns to deform for the layout and the weight.
    reach: usize,
    state: State,
    held: Vec<u64>,
    /// The previously held row, whose weight is now final.
    released: Vec<u64>,
    counters: Counters,
}

impl SortedStrategy {
    /// Call it while the node starts. `sources` gives each output column's position in the child's rows, and its type.
    pub fn new(spec: &Spec, child: Child, sources: &[(usize, Oid)], scratch: Scratch) -> Self {
        let (sources, weight_source) = spec.split_weight(sources);
        let layout = Layout::new(sources, 0);
        let keys = |keys: &[KeySpec]| keys.iter().map(|key| SortedKey::new(key, layout.columns[key.column])).collect();
        Self {
            child,
            scratch,
            function: spec.function,
            partition: keys(&spec.partition),
            order: keys(&spec.order),
            weight_source,
            reach: layout.reach().max(weight_source.map_or(0, |source| source + 1)),
            layout,
            state: State::Fresh,
            held: Vec::new(),
            released: Vec::new(),
            counters: Counters::default(),
        }
    }

    /// # Safety
    /// A raw call, as in [`crate::pg::scan::child`].
    pub unsafe fn next(&mut self, output: &OutputSlot) -> Option<*mut TupleTableSlot> {
        // SAFETY: the caller allows an error to jump. The output has the layout's columns, and then any weight.
        unsafe {
            if self.weight_source.is_none() {
                self.hold_next(output);
                matches!(self.state, State::Holding { .. }).then_some(())?;
                self.layout.read(&self.held, output.fields());
            } else {
                if matches!(self.state, State::Fresh) {
                    self.hold_next(output);
                }
                let weight = self.hold_next(output)?;
                self.layout.read(&self.released, output.fields());
                output.set_weight(weight);
            }
            Some(output.finish())
        }
    }

    /// Reads on to the next row that is kept, if any, and holds it. Returns the weight of the row that this releases.
    ///
    /// # Safety
    /// A raw call, as in [`crate::pg::scan::child`].
    unsafe fn hold_next(&mut self, output: &OutputSlot) -> Option<u64> {
        while !matches!(self.state, State::Done) {
            check_interrupts();
            // SAFETY: the last row has been copied or dropped. The slot has the columns that the plan gave it, and is
            // deformed before its fields are read. The keys belong to the layout of the held row.
            unsafe {
                self.scratch.reset();
                let Some(slot) = self.child.next() else {
                    std::mem::swap(&mut self.held, &mut self.released);
                    let last = std::mem::replace(&mut self.state, State::Done);
                    return if let State::Holding { weight, .. } = last { Some(weight) } else { None };
                };
                deform(slot, self.reach);
                self.counters.count(Counter::RowsIn);
                let fields = Fields::of(slot);
                let own_weight = self.weight_source.and_then(|source| fields.get(source));
                let own_weight = own_weight.map_or(0, |weight| u64::from(weight.value() as u32));
                let State::Holding { ranker, weight } = &mut self.state else {
                    output.copy_from(slot);
                    output.finish();
                    self.state =
                        State::Holding { ranker: Ranker::new(self.function, output.bound()), weight: own_weight };
                    self.hold(fields);
                    return None;
                };
                let equals_held = |keys: &[SortedKey]| compare_row(keys, fields, &self.held, self.scratch).is_eq();
                let is_kept = ranker.keeps_next(equals_held(&self.partition), || equals_held(&self.order));
                if is_kept || *weight + own_weight > LARGEST_WEIGHT {
                    let released = std::mem::replace(weight, own_weight);
                    self.hold(fields);
                    return Some(released);
                }
                *weight += own_weight;
                self.counters.count(Counter::Removed);
                if self.partition.is_empty() && self.weight_source.is_none() {
                    self.state = State::Done;
                }
            }
        }
        None
    }

    /// # Safety
    /// `fields` is the child's current row, deformed as far as the layout reaches.
    unsafe fn hold(&mut self, fields: Fields) {
        std::mem::swap(&mut self.held, &mut self.released);
        // SAFETY: `fields` is deformed as far as the layout, and stays live from measuring to writing.
        unsafe {
            resize(&mut self.held, self.layout.measure(fields, self.scratch));
            self.layout.write(fields, &mut self.held);
        }
    }

    pub fn rescan(&mut self) {
        self.state = State::Fresh;
        self.child.rescan();
    }

    pub fn counters(&self) -> Counters {
        self.counters
    }
}
