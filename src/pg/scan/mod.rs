//! The custom scan nodes. This module adapts a [`ScanNode`] to the callbacks of PostgreSQL's CustomScan interface.

mod child;
mod child_rows;
mod explain;
mod heap_pages;
pub mod memoize;
pub mod partition_topn;
mod scan_start;
pub mod shared_cte;
pub mod statistics;
pub mod tuple;

use std::ffi::{CStr, c_int, c_void};
use std::marker::PhantomData;
use std::ptr;

use pgrx::pg_sys::{
    self, CustomExecMethods, CustomPath, CustomPathMethods, CustomScan, CustomScanMethods, CustomScanState, EState,
    ExplainState, List, ParallelContext, PlannerInfo, RelOptInfo, TupleTableSlot,
};

use self::explain::Explain;
use crate::pg::ffi::errors::boundary;
use crate::pg::ffi::node::{Node, members};

/// Parallel workers find a node's methods by its name.
pub fn register_nodes() {
    partition_topn::register();
    shared_cte::register();
}

/// One kind of custom scan. A value is the state of one execution.
///
/// It is dropped when the query's memory is freed, after success or error alike. By then the query's child memory
/// contexts and files may be gone, so dropping must only free Rust's own memory.
pub trait ScanNode: Sized + 'static {
    const NAME: &'static CStr;

    /// Fills in `scan`, whose target list and methods are set. `children` are the plans of the path's children.
    fn plan(
        root: Node<PlannerInfo>,
        path: Node<CustomPath>,
        clauses: Vec<Node<pg_sys::RestrictInfo>>,
        children: Vec<Node<pg_sys::Plan>>,
        scan: Node<CustomScan>,
    );

    fn begin(node: Node<CustomScanState>, flags: c_int) -> Self;

    /// The next row, or null at the end.
    ///
    /// # Safety
    /// An error may `longjmp` out, so no frame up to the nearest [`boundary`] may hold a value with a destructor.
    unsafe fn next(&mut self) -> *mut TupleTableSlot;

    fn rescan(&mut self);

    /// Ends the children and closes files. Not called after an error.
    fn end(&mut self);

    fn explain(&self, explain: &Explain);

    /// The bytes that a parallel-aware node shares with its workers.
    fn shared_bytes(&self, _context: Node<ParallelContext>) -> usize {
        0
    }

    /// Receives the node's part of the dynamic shared memory segment. The leader comes first, with its `_context`, and
    /// finds zeroes.
    ///
    /// # Safety
    /// `_shared` has [`Self::shared_bytes`] aligned bytes, which stay mapped until [`Self::shutdown`] returns.
    unsafe fn attach_shared(&mut self, _shared: *mut c_void, _context: Option<Node<ParallelContext>>) {}

    /// In the leader, before new workers start for a rescan.
    fn reset_shared(&mut self) {}

    /// Workers are about to go. The node may still be asked for more rows, or rescanned.
    fn shutdown(&mut self) {}
}

/// The executor's CustomScanState, extended by our own state and the callback that drops it.
#[repr(C)]
struct State<T> {
    base: CustomScanState,
    node: Option<Box<T>>,
    on_free: pg_sys::MemoryContextCallback,
}

/// The method tables of `T`.
pub struct Methods<T>(PhantomData<T>);

impl<T: ScanNode> Methods<T> {
    pub const PATH: &CustomPathMethods = &CustomPathMethods {
        CustomName: T::NAME.as_ptr(),
        PlanCustomPath: Some(Self::plan),
        ReparameterizeCustomPathByChild: None,
    };

    const SCAN: &CustomScanMethods =
        &CustomScanMethods { CustomName: T::NAME.as_ptr(), CreateCustomScanState: Some(Self::create) };

    const EXEC: &CustomExecMethods = &CustomExecMethods {
        CustomName: T::NAME.as_ptr(),
        BeginCustomScan: Some(Self::begin),
        ExecCustomScan: Some(Self::next),
        EndCustomScan: Some(Self::end),
        ReScanCustomScan: Some(Self::rescan),
        MarkPosCustomScan: None,
        RestrPosCustomScan: None,
        EstimateDSMCustomScan: Some(Self::shared_bytes),
        InitializeDSMCustomScan: Some(Self::share),
        ReInitializeDSMCustomScan: Some(Self::reset_shared),
        InitializeWorkerCustomScan: Some(Self::attach_worker),
        ShutdownCustomScan: Some(Self::shutdown),
        ExplainCustomScan: Some(Self::explain),
    };

    /// Whether the plan node is one of this kind.
    fn runs(plan: Node<pg_sys::Plan>) -> bool {
        // SAFETY: every CustomScan has methods, and their name is a C string.
        plan.cast().map(|scan: Node<CustomScan>| unsafe { CStr::from_ptr((*scan.methods).CustomName) }) == Some(T::NAME)
    }

    pub fn register() {
        // SAFETY: the table is a constant, so it lives as long as the process.
        unsafe { pg_sys::RegisterCustomScanMethods(Self::SCAN) }
    }

    /// # Safety
    /// `state` came from [`Self::create`]. The executor never re-enters a node, so the borrow is the only one.
    #[inline]
    unsafe fn with<R>(state: *mut CustomScanState, call: impl FnOnce(&mut T) -> R) -> Option<R> {
        // SAFETY: `create` allocated a whole `State<T>`, and no other borrow of its node exists.
        boundary(|| unsafe { (*state.cast::<State<T>>()).node.as_deref_mut() }.map(call))
    }

    unsafe extern "C-unwind" fn plan(
        root: *mut PlannerInfo,
        _rel: *mut RelOptInfo,
        path: *mut CustomPath,
        targets: *mut List,
        clauses: *mut List,
        children: *mut List,
    ) -> *mut pg_sys::Plan {
        boundary(|| {
            let scan = Node::make(|scan: &mut CustomScan| {
                scan.scan.plan.targetlist = targets;
                scan.methods = Self::SCAN;
            });
            // SAFETY: the planner passes live structures, a list of RestrictInfos and a list of plans.
            unsafe {
                if let (Some(root), Some(path)) = (Node::from_ptr(root), Node::from_ptr(path)) {
                    T::plan(root, path, members(clauses).collect(), members(children).collect(), scan);
                }
            }
            scan.as_ptr()
        })
    }

    unsafe extern "C-unwind" fn create(_scan: *mut CustomScan) -> *mut pg_sys::Node {
        // SAFETY: all zeroes is a valid State: its `node` is None.
        boundary(|| unsafe {
            let state = pg_sys::palloc0(size_of::<State<T>>()).cast::<CustomScanState>();
            (*state).ss.ps.type_ = pg_sys::NodeTag::T_CustomScanState;
            (*state).methods = Self::EXEC;
            state.cast()
        })
    }

    unsafe extern "C-unwind" fn begin(base: *mut CustomScanState, estate: *mut EState, flags: c_int) {
        // SAFETY: `create` allocated the State in the query's context, whose callbacks run before it is freed.
        boundary(|| unsafe {
            let state = base.cast::<State<T>>();
            (*state).on_free.func = Some(Self::free);
            (*state).on_free.arg = state.cast();
            pg_sys::MemoryContextRegisterResetCallback((*estate).es_query_cxt, &raw mut (*state).on_free);
            let node = Node::from_ptr(base).map(|base| Box::new(T::begin(base, flags)));
            (*state).node = node;
        });
    }

    unsafe extern "C-unwind" fn free(state: *mut c_void) {
        // SAFETY: `begin` registered this State as the argument.
        boundary(|| drop(unsafe { (*state.cast::<State<T>>()).node.take() }));
    }

    unsafe extern "C-unwind" fn next(state: *mut CustomScanState) -> *mut TupleTableSlot {
        // SAFETY: the executor passes the state that it got from `create`. No frame of ours up to the boundary in
        // `with` holds a value with a destructor.
        unsafe { Self::with(state, |node| node.next()) }.unwrap_or(ptr::null_mut())
    }

    unsafe extern "C-unwind" fn rescan(state: *mut CustomScanState) {
        // SAFETY: the executor passes the state that it got from `create`.
        unsafe { Self::with(state, T::rescan) };
    }

    unsafe extern "C-unwind" fn end(state: *mut CustomScanState) {
        // SAFETY: the executor passes the state that it got from `create`.
        unsafe { Self::with(state, T::end) };
    }

    unsafe extern "C-unwind" fn shutdown(state: *mut CustomScanState) {
        // SAFETY: the executor passes the state that it got from `create`.
        unsafe { Self::with(state, T::shutdown) };
    }

    unsafe extern "C-unwind" fn explain(state: *mut CustomScanState, ancestors: *mut List, output: *mut ExplainState) {
        // SAFETY: EXPLAIN passes the state that came from `create`, with its own arguments for that node.
        unsafe {
            if let (Some(base), Some(output)) = (Node::from_ptr(state), Node::from_ptr(output)) {
                Self::with(state, |node| node.explain(&Explain::new(base, ancestors, output)));
            }
        }
    }

    unsafe extern "C-unwind" fn shared_bytes(state: *mut CustomScanState, context: *mut ParallelContext) -> usize {
        // SAFETY: the executor passes the state that it got from `create`, and a live context.
        unsafe { Node::from_ptr(context).and_then(|it| Self::with(state, |node| node.shared_bytes(it))) }.unwrap_or(0)
    }

    unsafe extern "C-unwind" fn share(state: *mut CustomScanState, context: *mut ParallelContext, shared: *mut c_void) {
        // SAFETY: the state came from `create`. The segment has the `pscan_len` bytes that `shared_bytes` asked for,
        // and no worker runs yet.
        unsafe {
            ptr::write_bytes(shared.cast::<u8>(), 0, (*state).pscan_len);
            Self::with(state, |node| node.attach_shared(shared, Node::from_ptr(context)));
        }
    }

    unsafe extern "C-unwind" fn reset_shared(state: *mut CustomScanState, _: *mut ParallelContext, _: *mut c_void) {
        // SAFETY: the executor passes the state that it got from `create`.
        unsafe { Self::with(state, T::reset_shared) };
    }

    unsafe extern "C-unwind" fn attach_worker(
        state: *mut CustomScanState,
        _: *mut pg_sys::shm_toc,
        shared: *mut c_void,
    ) {
        // SAFETY: the state came from `create`, and `shared` is what `share` initialized in the leader.
        unsafe { Self::with(state, |node| node.attach_shared(shared, None)) };
    }
}
