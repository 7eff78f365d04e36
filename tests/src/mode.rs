//! The settings under which an answer must equal stock's.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Stock,
    Default,
    Forced,
    LowMemory,
    Parallel,
    /// Stock, under the settings that make a plan parallel.
    StockParallel,
    Inlined,
    Stored,
    /// The smallest query is rewritten and gets trial plans, among which the smallest saving wins.
    Searched,
}

impl Mode {
    pub const COMPARED: [Self; 7] =
        [Self::Default, Self::Forced, Self::LowMemory, Self::Parallel, Self::Inlined, Self::Stored, Self::Searched];

    pub fn settings(self) -> &'static [&'static str] {
        const FORCE: &str = "winnow.force = on";
        match self {
            Self::Stock => &["winnow.enabled = off"],
            Self::Default => &[],
            Self::Forced => &[FORCE],
            Self::LowMemory => &[FORCE, "work_mem = '64kB'"],
            Self::Parallel => {
                &[FORCE, "parallel_setup_cost = 0", "parallel_tuple_cost = 0", "min_parallel_table_scan_size = 0"]
            }
            Self::StockParallel => &[
                "winnow.enabled = off",
                "parallel_setup_cost = 0",
                "parallel_tuple_cost = 0",
                "min_parallel_table_scan_size = 0",
            ],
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
