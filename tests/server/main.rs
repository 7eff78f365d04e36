//! Tests of a release build in real servers. They are one program, so that they link once and share a cluster.

mod differential;
