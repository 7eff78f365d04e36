//! What `winnow.statements` shows: for each statement that we could change, its plans and its times in all connections.
//!
//! The planner hook gives such a statement's plan a [`Label`], and the executor's hooks time every plan that has one.

use std::cell::Cell;
use std::ffi::CStr;

use pgrx::pg_sys::{self, Oid, PlannedStmt, TimestampTz};

use crate::optimizer::rules::RuleSet;
use crate::pg::ffi::errors::boundary;
use crate::pg::ffi::node::Node;
use crate::pg::ffi::plan_cache;
use crate::pg::ffi::shared_table::{PlainKey, SharedTable};
use crate::pg::settings::MAX_STATEMENTS;

const NAME: &CStr = c"pg_winnow statements";

/// The key of pg_stat_statements, without `toplevel`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Key {
    pub user: Oid,
    pub database: Oid,
    pub query_id: i64,
}

// SAFETY: two fields of four bytes come before one of eight.
unsafe impl PlainKey for Key {}

/// Our plan for a statement, and the prices of both plans. Stock's is NaN if it was never made.
#[derive(Clone, Copy)]
pub struct Summary {
    pub rules: RuleSet,
    pub cost: f32,
    pub stock_cost: f32,
}

#[derive(Clone, Copy, Default)]
pub struct Runs {
    pub calls: u64,
    pub milliseconds: f64,
}

#[derive(Clone, Copy, Default)]
pub struct Statistics {
    /// From the latest planning that gave a plan of ours.
    pub summary: Option<Summary>,
    pub ours: Runs,
    pub stock: Runs,
    pub fallbacks: u64,
    pub last_seen: TimestampTz,
}

type Table = SharedTable<Key, Statistics>;

thread_local! {
    static TABLE: Cell<Option<Table>> = const { Cell::new(None) };
    static PREVIOUS_REQUEST: Cell<pg_sys::shmem_request_hook_type> = const { Cell::new(None) };
    static PREVIOUS_STARTUP: Cell<pg_sys::shmem_startup_hook_type> = const { Cell::new(None) };
}

/// Called while the postmaster loads the library.
pub fn reserve_memory() {
    unsafe extern "C-unwind" fn request() {
        if let Some(previous) = PREVIOUS_REQUEST.get() {
            // SAFETY: this frame has nothing to drop if the previous hook raises an error.
            unsafe { previous() };
        }
        boundary(|| Table::request(NAME, MAX_STATEMENTS.get()));
    }
    unsafe extern "C-unwind" fn start() {
        if let Some(previous) = PREVIOUS_STARTUP.get() {
            // SAFETY: this frame has nothing to drop if the previous hook raises an error.
            unsafe { previous() };
        }
        boundary(|| TABLE.set(Some(Table::attach(NAME, MAX_STATEMENTS.get()))));
    }
    // SAFETY: the process's only thread swaps the hooks.
    unsafe {
        PREVIOUS_REQUEST.set((&raw mut pg_sys::shmem_request_hook).replace(Some(request)));
        PREVIOUS_STARTUP.set((&raw mut pg_sys::shmem_startup_hook).replace(Some(start)));
    }
}

/// `None` unless the library is in `shared_preload_libraries`.
pub fn table() -> Option<Table> {
    TABLE.get()
}

/// Says whose plan a plan is. It repeats the summary, since a cached plan may outlive its statement's entry.
#[derive(Clone, Copy)]
pub struct Label {
    pub query_id: i64,
    pub is_ours: bool,
    pub summary: Option<Summary>,
}

impl Label {
    /// Labels the plan and notes the planning, if the statement has an id and there is a view.
    pub fn attach(self, plan: Node<PlannedStmt>, is_fallback: bool) {
        if self.query_id == 0 || table().is_none() {
            return;
        }
        let halves = |number: u64| [number as u32, (number >> 32) as u32];
        let Summary { rules, cost, stock_cost } =
            self.summary.unwrap_or(Summary { rules: RuleSet::default(), cost: f32::NAN, stock_cost: f32::NAN });
        let ([id_low, id_high], [rules_low, rules_high]) = (halves(self.query_id as u64), halves(rules.0));
        let flags = u32::from(self.is_ours) | u32::from(self.summary.is_some()) << 1;
        plan_cache::add_label(
            plan,
            [id_low, id_high, flags, rules_low, rules_high, cost.to_bits(), stock_cost.to_bits()],
        );
        self.update(|statistics| {
            statistics.summary = self.summary.or(statistics.summary);
            statistics.fallbacks += u64::from(is_fallback);
        });
    }

    #[inline]
    pub fn of(plan: Node<PlannedStmt>) -> Option<Self> {
        let [id_low, id_high, flags, rules_low, rules_high, cost, stock_cost] = plan_cache::label(plan)?;
        let whole = |low: u32, high: u32| u64::from(high) << 32 | u64::from(low);
        let [cost, stock_cost] = [cost, stock_cost].map(f32::from_bits);
        let summary =
            (flags & 2 != 0).then_some(Summary { rules: RuleSet(whole(rules_low, rules_high)), cost, stock_cost });
        Some(Self { query_id: whole(id_low, id_high) as i64, is_ours: flags & 1 != 0, summary })
    }

    pub fn count_run(self, milliseconds: f64) {
        self.update(|statistics| {
            statistics.summary = statistics.summary.or(self.summary);
            let runs = if self.is_ours { &mut statistics.ours } else { &mut statistics.stock };
            *runs = Runs { calls: runs.calls + 1, milliseconds: runs.milliseconds + milliseconds };
        });
    }

    /// A full table forgets the statement that it has not seen for longest.
    fn update(self, change: impl FnOnce(&mut Statistics)) {
        // SAFETY: these only read the session's identity and the clock.
        let (user, database, now) =
            unsafe { (pg_sys::GetUserId(), pg_sys::MyDatabaseId, pg_sys::GetCurrentTimestamp()) };
        let Some(table) = table() else { return };
        let key = Key { user, database, query_id: self.query_id };
        table.update(
            key,
            Statistics::default(),
            |it| it.last_seen,
            |statistics| {
                statistics.last_seen = now;
                change(statistics);
            },
        );
    }
}
