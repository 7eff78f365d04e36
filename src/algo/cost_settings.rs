//! The planner's settings that the cost formulas use.

#[derive(Clone, Copy, Debug)]
pub struct CostSettings {
    /// `cpu_operator_cost`
    pub operator: f64,
    /// `cpu_tuple_cost`
    pub tuple: f64,
    /// `seq_page_cost`
    pub sequential_page: f64,
    /// `random_page_cost`
    pub random_page: f64,
    /// `BLCKSZ`
    pub page_bytes: f64,
}

#[cfg(test)]
impl CostSettings {
    /// PostgreSQL's defaults.
    pub const DEFAULT: Self =
        Self { operator: 0.0025, tuple: 0.01, sequential_page: 1.0, random_page: 4.0, page_bytes: 8192.0 };
}
