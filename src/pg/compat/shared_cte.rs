//! Version differences that SharedCteScan meets.
