//! Makes an edited query's CTEs mean the same in its SQL text as in its tree, for `winnow.rewrite` and for a planner
//! hook that sends the query to another server.
//!
//! The tree names a reader's CTE by its level, and says how many readers it has. SQL takes the nearest CTE of that
//! name, and counts the readers itself.

use std::collections::HashSet;
use std::ptr::null_mut;

use pgrx::pg_sys::{CTEMaterialize, CommonTableExpr, Query};

use super::{Purpose, build};
use crate::optimizer::plan::BlockId;
use crate::pg::ffi::node::{Node, c_string, list_of};
use crate::pg::report::setback::Setback;
use crate::pg::rewrite::blocks::{QueryBlocks, is_live};

pub fn spell_out_ctes(query: Node<Query>, purpose: Purpose) -> Result<(), Setback> {
    let blocks = QueryBlocks::of(query).ok_or(Setback::TooLarge)?;
    for block in &blocks.all {
        if purpose == Purpose::Printing {
            let live = list_of(block.query.ctes().into_iter().filter(is_live));
            block.query.edit(|query| query.cteList = live);
        }
        if let Some(cte) = block.cte.filter(|cte| cte.ctematerialized == CTEMaterialize::CTEMaterializeDefault) {
            match (cte.cterefcount > 1, block.references > 1) {
                (true, false) => cte.edit(|cte| cte.ctematerialized = CTEMaterialize::CTEMaterializeAlways),
                (false, true) => cte.edit(|cte| cte.ctematerialized = CTEMaterialize::CTEMaterializeNever),
                _ => {}
            }
        }
    }
    rename_hidden_ctes(&blocks);
    Ok(())
}

/// Leaves a CTE that has no column, no FROM list and no reader.
pub fn empty_out(cte: Node<CommonTableExpr>) {
    let nothing = build::empty_select();
    cte.edit(|cte| {
        (cte.cterefcount, cte.ctequery, cte.cterecursive) = (0, nothing.as_ptr(), false);
        (cte.search_clause, cte.cycle_clause) = (null_mut(), null_mut());
        [cte.aliascolnames, cte.ctecolnames] = [null_mut(); 2];
        [cte.ctecoltypes, cte.ctecoltypmods, cte.ctecolcollations] = [null_mut(); 3];
    });
}

/// A copy of a body can land inside a WITH that has the name of a CTE which the body reads.
fn rename_hidden_ctes(blocks: &QueryBlocks) {
    let (mut readers, mut hidden) = (Vec::new(), HashSet::new());
    for (block, id) in blocks.all.iter().zip((0..).map(BlockId)) {
        for reader in block.query.range_table() {
            let Some(cte) = blocks.cte_read_by(id, reader).and_then(|body| blocks.block(body).cte) else { continue };
            let nearer = (0..reader.ctelevelsup).filter_map(|levels| blocks.ancestor(id, levels));
            if nearer.flat_map(|block| blocks.block(block).query.ctes()).any(|other| other.name() == cte.name()) {
                hidden.insert(cte);
            }
            readers.push((reader, cte));
        }
    }
    if hidden.is_empty() {
        return;
    }
    let ctes: Vec<_> = blocks.all.iter().flat_map(|block| block.query.ctes()).collect();
    let taken: HashSet<_> = ctes.iter().map(|cte| cte.name()).collect();
    let free_names = (2..).map(|number| format!("cte_{number}")).filter(|name| !taken.contains(name));
    for (cte, name) in ctes.into_iter().filter(|cte| hidden.contains(cte)).zip(free_names) {
        cte.edit(|cte| cte.ctename = c_string(&name));
    }
    for (reader, cte) in readers {
        let name = cte.ctename;
        reader.edit(|reader| reader.ctename = name);
    }
}
