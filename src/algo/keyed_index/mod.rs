//! A hash index over rows that keeps their order and spills to disk.
