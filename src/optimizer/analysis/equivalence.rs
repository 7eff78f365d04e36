//! Whether two parts of a statement return the same rows, although they read other columns of their tables.

use crate::optimizer::plan::facts::Facts;
use crate::optimizer::plan::{BlockId, Handle, Logical, Plan, Scalar};

/// `blocks` pairs the blocks that the two stand in. Privilege checks are not compared, since lowering keeps those of
/// whichever is removed. Row policies are.
pub fn have_same_rows(first: &Plan, second: &Plan, blocks: (BlockId, BlockId)) -> bool {
    fn same(first: &Plan, second: &Plan, blocks: &mut Vec<(BlockId, BlockId)>) -> bool {
        let (Some(one), Some(other)) = (first.logical(), second.logical()) else { return false };
        // What a foreign table returns may depend on the role that reads it.
        let is_foreign = matches!(one, Logical::Scan(scan) if scan.facts.any(Facts::UNREPEATABLE));
        if is_foreign || first.size() != second.size() || first.children().len() != second.children().len() {
            return false;
        }
        blocks.extend(matches!(one, Logical::Output(_)).then(|| (first.origin().block, second.origin().block)));
        let as_in_first = |block, column| {
            let block = blocks.iter().find(|pair| pair.1 == block).map_or(block, |pair| pair.0);
            Scalar::Outer { block, column }
        };
        without_checks(one.clone()) == without_checks(other.with_scalars(|it| it.with_outer_columns(&as_in_first)))
            && first.children().iter().zip(second.children()).all(|(first, second)| same(first, second, blocks))
    }
    same(first, second, &mut vec![blocks])
}

fn without_checks(mut operator: Logical) -> Logical {
    match &mut operator {
        Logical::Scan(scan) => scan.rights = Handle::default(),
        Logical::Subquery(subquery) => (subquery.view, subquery.may_become_lateral) = (None, false),
        Logical::Output(output) => output.checks.clear(),
        _ => {}
    }
    operator
}
