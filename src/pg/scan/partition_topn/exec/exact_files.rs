//! The temporary files of the exact strategy, and the shared memory through which a parallel one exchanges them.
//!
//! Each process writes its buckets to a file of a `SharedFileSet`, publishes where they are, and waits at a barrier
//! until all that have started are done. They then claim one bucket after another. As in a Parallel Hash Join, nobody
//! waits after returning a row, so a full tuple queue cannot cause a deadlock.

use std::ffi::{CString, c_void};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use pgrx::pg_sys::{self, ParallelContext, SharedFileSet};

use crate::algo::topn::exact::{Extent, FileId, Files};
use crate::pg::ffi::errors::protect;
use crate::pg::ffi::node::Node;
use crate::pg::ffi::raw::{Barrier, BarrierArriveAndWait, BarrierAttach, BarrierDetach, BarrierInit};
use crate::pg::ffi::raw::{FileSetCreate, FileSetOpen};
use crate::pg::ffi::temp_file::TempFileOwner;
use crate::pg::ffi::unbuffered_file::UnbufferedFile;
use crate::pg::scan::tuple::row::{as_bytes, bytes_of};

const WORD: u64 = size_of::<u64>() as u64;
/// `O_RDONLY`.
const READ_ONLY: i32 = 0;

/// It is followed by a [`SharedExtent`] for each process and bucket.
#[repr(C)]
struct SharedState {
    segment: pg_sys::dsm_handle,
    processes: usize,
    buckets: usize,
    files: SharedFileSet,
    /// Its first phase lasts until the input has been divided.
    barrier: Barrier,
    next_bucket: AtomicUsize,
}

type SharedExtent = [AtomicU64; 2];

/// One process's handle on the shared state.
#[derive(Clone, Copy)]
pub struct Exchange(NonNull<SharedState>);

impl Exchange {
    pub fn bytes(context: Node<ParallelContext>, buckets: usize) -> usize {
        size_of::<SharedState>() + (context.nworkers as usize + 1) * buckets * size_of::<SharedExtent>()
    }

    /// `None` if there is no shared segment, and so no worker.
    ///
    /// # Safety
    /// `shared` has [`Self::bytes`] aligned zeroes in the context's segment, which outlives every use of the value.
    pub unsafe fn create(shared: *mut c_void, context: Node<ParallelContext>, buckets: usize) -> Option<Self> {
        let exchange = Self(NonNull::new(shared.cast()).filter(|_| !context.seg.is_null())?);
        // SAFETY: the memory has room for the state, and no worker runs yet.
        unsafe {
            let state = exchange.0.as_ptr();
            (*state).segment = pg_sys::dsm_segment_handle(context.seg);
            ((*state).processes, (*state).buckets) = (context.nworkers as usize + 1, buckets);
            pg_sys::SharedFileSetInit(&raw mut (*state).files, context.seg);
            BarrierInit(&raw mut (*state).barrier, 0);
        }
        Some(exchange)
    }

    /// # Safety
    /// This is a worker, and `shared` is what the leader gave to [`Self::create`].
    pub unsafe fn attach(shared: *mut c_void) -> Option<Self> {
        let exchange = Self(NonNull::new(shared.cast())?);
        // SAFETY: the leader has initialized the state, and this worker has mapped its segment.
        unsafe {
            let state = exchange.0.as_ptr();
            pg_sys::SharedFileSetAttach(&raw mut (*state).files, pg_sys::dsm_find_mapping((*state).segment));
        }
        Some(exchange)
    }

    /// Prepares another scan. The leader calls it while no worker runs.
    pub fn reset(self) {
        self.extents().iter().flatten().for_each(|word| word.store(0, Relaxed));
        // SAFETY: the state is live, and no other process uses it now.
        unsafe {
            let state = self.0.as_ptr();
            pg_sys::SharedFileSetDeleteAll(&raw mut (*state).files);
            BarrierInit(&raw mut (*state).barrier, 0);
            (*state).next_bucket.store(0, Relaxed);
        }
    }

    pub fn buckets(self) -> usize {
        // SAFETY: the state is live, and this field never changes.
        unsafe { (*self.0.as_ptr()).buckets }
    }

    fn extents(&self) -> &[SharedExtent] {
        // SAFETY: `bytes` made room for these after the state.
        unsafe {
            let count = (*self.0.as_ptr()).processes * self.buckets();
            std::slice::from_raw_parts(self.0.add(1).as_ptr().cast(), count)
        }
    }

    /// Whether the input is still being divided. If so, [`Self::publish`] must follow.
    pub fn join(self) -> bool {
        // SAFETY: the barrier is live and initialized. Neither call raises an error.
        unsafe {
            let barrier = &raw mut (*self.0.as_ptr()).barrier;
            let is_dividing = BarrierAttach(barrier) == 0;
            if !is_dividing {
                BarrierDetach(barrier);
            }
            is_dividing
        }
    }

    /// Tells where this process has written each bucket, and waits until all others have too.
    pub fn publish(self, written: impl Iterator<Item = Extent>) {
        for (shared, extent) in self.extents()[own_number() * self.buckets()..].iter().zip(written) {
            shared.iter().zip(extent.to_words()).for_each(|(word, value)| word.store(value, Relaxed));
        }
        // SAFETY: `join` has attached to the barrier, whose lock also orders the stores above. The closure has nothing
        // to drop.
        unsafe {
            let barrier = &raw mut (*self.0.as_ptr()).barrier;
            protect(|| BarrierArriveAndWait(barrier, pg_sys::PG_WAIT_EXTENSION));
            BarrierDetach(barrier);
        }
    }

    /// A bucket that no other process will rank.
    pub fn claim(self) -> Option<usize> {
        // SAFETY: the state is live.
        Some(unsafe { (*self.0.as_ptr()).next_bucket.fetch_add(1, Relaxed) }).filter(|bucket| *bucket < self.buckets())
    }

    /// Where each process has written the bucket.
    pub fn parts(&self, bucket: usize) -> impl Iterator<Item = (FileId, Extent)> {
        let shared = self.extents().iter().skip(bucket).step_by(self.buckets());
        let extents = shared.map(|words| Extent::from_words(words.each_ref().map(|word| word.load(Relaxed))));
        (0..).map(FileId::Exported).zip(extents)
    }

    /// Creates this process's file, or opens that of the process with the given number.
    fn open(self, owner: TempFileOwner, of_other: Option<usize>) -> UnbufferedFile {
        let name = CString::new(of_other.unwrap_or_else(own_number).to_string()).unwrap_or_default();
        let name = name.as_ptr();
        // SAFETY: the set is live, the name is a C string that outlives the call, and the closure has nothing to drop.
        unsafe {
            let set = &raw mut (*self.0.as_ptr()).files.fs;
            UnbufferedFile::open(owner, || match of_other {
                Some(_) => FileSetOpen(set, name, READ_ONLY),
                None => FileSetCreate(set, name),
            })
        }
    }
}

/// 0 in the leader.
fn own_number() -> usize {
    // SAFETY: the global is set once, when a worker starts. It is -1 in the leader.
    (unsafe { pg_sys::ParallelWorkerNumber } + 1) as usize
}

/// Opens each file when it is first used.
pub struct ExactFiles {
    owner: TempFileOwner,
    pub exchange: Option<Exchange>,
    open: Vec<(FileId, UnbufferedFile)>,
}

impl ExactFiles {
    /// Call it while the node starts.
    pub fn new() -> Self {
        // SAFETY: the node is starting, so the query's resource owner and memory context are current.
        Self { owner: unsafe { TempFileOwner::current() }, exchange: None, open: Vec::new() }
    }

    fn file(&mut self, id: FileId) -> &UnbufferedFile {
        let index = self.open.iter().position(|(other, _)| *other == id).unwrap_or_else(|| {
            let file = match (id, self.exchange) {
                (FileId::Buckets, Some(exchange)) => exchange.open(self.owner, None),
                (FileId::Exported(process), Some(exchange)) => exchange.open(self.owner, Some(process)),
                _ => UnbufferedFile::create(self.owner),
            };
            self.open.push((id, file));
            self.open.len() - 1
        });
        &self.open[index].1
    }

    pub fn close(&mut self) {
        self.open.drain(..).for_each(|(_, file)| file.close());
    }
}

impl Files for ExactFiles {
    fn write(&mut self, file: FileId, position: u64, words: &[u64]) {
        self.file(file).write(position * WORD, bytes_of(words));
    }

    fn read(&mut self, file: FileId, position: u64, words: &mut [u64]) {
        self.file(file).read(position * WORD, as_bytes(words));
    }
}
