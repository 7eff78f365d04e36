//! Which conditions of a shared CTE's reader may serve as lookup keys.
