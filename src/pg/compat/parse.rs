//! Version differences in parse trees.
