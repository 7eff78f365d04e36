//! What EXPLAIN ANALYZE reports, and how workers pass it to the leader.

use std::ffi::c_void;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

#[derive(Clone, Copy, PartialEq)]
pub enum Counter {
    RowsIn,
    Removed,
    /// Only the exact strategy counts these. The process that reads a row need not be the one that drops it.
    Returned,
    PassedThrough,
    Spilled,
    Partitions,
    Descents,
    /// The largest of any process or scan. The others are sums.
    PeakMemory,
}

const PEAK: usize = Counter::PeakMemory as usize;

#[derive(Clone, Copy, Default)]
pub struct Counters([u64; PEAK + 1]);

impl Counters {
    pub fn get(&self, counter: Counter) -> u64 {
        self.0[counter as usize]
    }

    #[inline]
    pub fn count(&mut self, counter: Counter) {
        self.0[counter as usize] += 1;
    }

    pub fn with<const N: usize>(self, values: [(Counter, u64); N]) -> Self {
        let mut more = Self::default();
        values.into_iter().for_each(|(counter, value)| more.0[counter as usize] = value);
        self.plus(more)
    }

    pub fn plus(self, other: Self) -> Self {
        Self(std::array::from_fn(|i| if i == PEAK { self.0[i].max(other.0[i]) } else { self.0[i] + other.0[i] }))
    }
}

type Shared = [AtomicU64; PEAK + 1];

/// Passes the workers' counters to the leader, through shared memory.
#[derive(Default)]
pub struct WorkerCounters {
    shared: Option<NonNull<Shared>>,
    /// In a worker, what it has published so far. In the leader, what it has collected.
    exchanged: Counters,
}

impl WorkerCounters {
    pub const SHARED_BYTES: usize = size_of::<Shared>();

    /// # Safety
    /// `shared` has [`Self::SHARED_BYTES`] aligned bytes, which stay mapped until [`Self::detach`] returns.
    pub unsafe fn attach(&mut self, shared: *mut c_void) {
        self.shared = NonNull::new(shared.cast());
    }

    fn shared(&self) -> Option<&Shared> {
        // SAFETY: the memory stays mapped until `detach`, which clears the pointer.
        self.shared.map(|shared| unsafe { shared.as_ref() })
    }

    /// In a worker, adds to the shared counters what `totals` has gained since the last call.
    pub fn publish(&mut self, totals: Counters) {
        let Some(shared) = self.shared().filter(|_| is_worker()) else { return };
        for (i, counter) in shared.iter().enumerate().take(PEAK) {
            counter.fetch_add(totals.0[i] - self.exchanged.0[i], Relaxed);
        }
        shared[PEAK].fetch_max(totals.0[PEAK], Relaxed);
        self.exchanged = totals;
    }

    /// Lets go of the shared memory. The leader first collects what the workers have published.
    pub fn detach(&mut self) {
        if let Some(shared) = self.shared().filter(|_| !is_worker()) {
            self.exchanged = self.exchanged.plus(Counters(shared.each_ref().map(|counter| counter.swap(0, Relaxed))));
        }
        self.shared = None;
    }

    pub fn collected(&self) -> Counters {
        if is_worker() { Counters::default() } else { self.exchanged }
    }
}

fn is_worker() -> bool {
    // SAFETY: the global is set once, when a worker starts.
    unsafe { pgrx::pg_sys::ParallelWorkerNumber >= 0 }
}
