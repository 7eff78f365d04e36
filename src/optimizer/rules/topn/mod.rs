//! The rules for the first rows of each group.

pub mod distinct_on_as_topn;
pub mod filter_through_window;
pub mod limit_through_window;
pub mod rows_past_bound;
pub mod topn_below_join;
pub mod topn_through_window;
pub mod window_cut;
