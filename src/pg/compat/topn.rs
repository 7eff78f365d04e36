//! Version differences that PartitionTopN meets.
