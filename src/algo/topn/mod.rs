//! Bounded partitions: the rows of each group that can still rank within k.
