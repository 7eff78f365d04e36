//! What `winnow.explain` calls each way to run a cut.

use crate::pg::report::trace::{CutPart, HashPhase};

pub const REMOTE: &str = "remote";
pub const INDEX: &str = "index";
pub const SORTED: &str = "sorted";
pub const HASH: &str = "hash";
pub const STREAMED_HASH: &str = "hash, one partition at a time";
pub const PARALLEL_HASH: &str = "parallel hash, sorted in the workers";
pub const PARALLEL_HASH_AND_FINAL: &str = "parallel hash with a final phase";
pub const EXACT: &str = "exact";
pub const HASH_THEN_EXACT: &str = "hash, then exact";
pub const PARALLEL_HASH_THEN_EXACT: &str = "parallel hash, then exact";
pub const PARALLEL_EXACT: &str = "parallel exact";
pub const PARALLEL_HASH_THEN_PARALLEL_EXACT: &str = "parallel hash, then parallel exact";

/// The name of the path from which a plan got these parts.
pub fn name_of_built(parts: &[CutPart]) -> Option<&'static str> {
    let hash = |phase| CutPart::Hash { phase };
    let (whole, partial) = (hash(HashPhase::Complete), hash(HashPhase::Partial));
    let [exact, parallel_exact] = [false, true].map(|is_parallel| CutPart::Exact { is_parallel });
    // A path comes before those whose parts it includes.
    let paths: [(_, &[_]); 12] = [
        (REMOTE, &[CutPart::Remote]),
        (INDEX, &[CutPart::Index]),
        (PARALLEL_HASH_THEN_PARALLEL_EXACT, &[partial, parallel_exact]),
        (PARALLEL_EXACT, &[parallel_exact]),
        (PARALLEL_HASH_THEN_EXACT, &[partial, exact]),
        (HASH_THEN_EXACT, &[whole, exact]),
        (EXACT, &[exact]),
        (PARALLEL_HASH_AND_FINAL, &[partial, hash(HashPhase::Final)]),
        (PARALLEL_HASH, &[partial]),
        (STREAMED_HASH, &[hash(HashPhase::Streamed)]),
        (HASH, &[whole]),
        (SORTED, &[CutPart::Sorted]),
    ];
    paths.into_iter().find(|(_, needed)| needed.iter().all(|part| parts.contains(part))).map(|(name, _)| name)
}
