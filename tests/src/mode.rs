//! The settings under which an answer must equal stock's.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Stock,
    Default,
    Forced,
    LowMemory,
    Parallel,
    /// The exact strategy takes every cut that it can, however small, in the least memory.
    Exact,
    ExactParallel,
    /// Stock, under the settings that make a plan parallel.
    StockParallel,
    Inlined,
    Stored,
    /// The smallest query is rewritten and gets trial plans, among which the smallest saving wins.
    Searched,
}

impl Mode {
    pub const COMPARED: [Self; 9] = [
        Self::Default,
        Self::Forced,
        Self::LowMemory,
        Self::Parallel,
        Self::Exact,
        Self::ExactParallel,
        Self::Inlined,
        Self::Stored,
        Self::Searched,
    ];

    pub fn settings(self) -> &'static [&'static str] {
        const FORCE: &str = "winnow.force = on";
        const LEAST_MEMORY: &str = "work_mem = '64kB'";
        const FREE_START: &str = "parallel_setup_cost = 0";
        const FREE_ROWS: &str = "parallel_tuple_cost = 0";
        const ANY_TABLE: &str = "min_parallel_table_scan_size = 0";
        const ALWAYS_EXACT: &str = "winnow.partition_topn_exact_min_rows = 0";
        const NEVER_EXACT: &str = "winnow.partition_topn_exact_min_rows = 2147483647";
        match self {
            Self::Stock => &["winnow.enabled = off"],
            Self::Default => &[],
            Self::Forced => &[FORCE],
            Self::LowMemory => &[FORCE, NEVER_EXACT, LEAST_MEMORY],
            Self::Parallel => &[FORCE, NEVER_EXACT, FREE_START, FREE_ROWS, ANY_TABLE],
            Self::Exact => &[FORCE, ALWAYS_EXACT, LEAST_MEMORY],
            Self::ExactParallel => &[FORCE, ALWAYS_EXACT, LEAST_MEMORY, FREE_START, FREE_ROWS, ANY_TABLE],
            Self::StockParallel => &["winnow.enabled = off", FREE_START, FREE_ROWS, ANY_TABLE],
            Self::Inlined => &["winnow.inline_cte_referenced_threshold = 1000"],
            Self::Stored => &["winnow.inline_cte_referenced_threshold = 0"],
            Self::Searched => &["winnow.min_plan_cost = 0", "winnow.search_min_cost = 0", "winnow.search_margin = 0"],
        }
    }

    /// Opens a transaction in this mode.
    pub fn begin(self) -> String {
        let settings = self.settings().iter().map(|setting| format!(" SET LOCAL {setting};"));
        format!("BEGIN;{}", settings.collect::<String>())
    }
}
