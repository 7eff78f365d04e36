//! Cuts each table or partition of the input on its own, by an index or on its foreign server, and appends the results.

use std::ptr;

use pgrx::pg_sys::{self, AppendRelInfo, Path, PathTarget, PlannerInfo, RelOptInfo, RelOptKind};

use super::index_paths::IndexCuts;
use super::names;
use super::paths::CutPath;
use super::request::TopNRequest;
use super::{hash_paths, remote_paths};
use crate::pg::ffi::errors::{check_interrupts, check_recursion};
use crate::pg::ffi::node::{Node, list_of, members};
use crate::pg::ffi::planner_fields::path_from_ptr;

/// A table or a join without children, and the input's target translated to its columns.
pub struct Leaf {
    pub rel: Node<RelOptInfo>,
    pub target: Node<PathTarget>,
}

impl Leaf {
    /// `path`, one of the leaf's own, with the input's columns.
    pub fn projected(&self, root: Node<PlannerInfo>, path: Node<Path>) -> Node<Path> {
        let (root, rel) = (root.as_ptr(), self.rel.as_ptr());
        // SAFETY: the leaf's paths return every column that its target reads.
        unsafe { path_from_ptr(pg_sys::create_projection_path(root, rel, path.as_ptr(), self.target.as_ptr())) }
    }
}

/// The path, if at least one of the input's leaves can be cut on its own.
pub fn cut(request: &TopNRequest) -> Option<CutPath> {
    // SAFETY: the target is well formed.
    if unsafe { pg_sys::expression_returns_set(request.target.exprs.cast()) } {
        return None;
    }
    let mut leaves = Vec::new();
    find_leaves(request.root, Leaf { rel: request.input, target: request.target }, &mut leaves);
    let (by_index, mut is_remote) = (IndexCuts::new(request, leaves.len()), false);
    let mut cut_leaf = |leaf: &Leaf| {
        check_interrupts();
        match leaf.rel.is_foreign() {
            true => remote_paths::cut(request, leaf).inspect(|_| is_remote = true),
            false => by_index.as_ref()?.cut(leaf),
        }
    };
    let cuts: Vec<_> = leaves.iter().map(&mut cut_leaf).collect();
    if leaves.iter().zip(&cuts).any(|(leaf, cut)| cut.is_none() && !leaf.rel.is_foreign()) {
        by_index.iter().for_each(IndexCuts::advise);
    }
    let first = cuts.iter().copied().flatten().next()?;
    let path = if leaves[0].rel == request.input { first } else { append(request, &leaves, &cuts)? };
    // Each shard returns the first rows of every group that it holds, and they come in no order.
    let needs_final_phase = leaves.len() > 1 && (is_remote || cuts.iter().any(Option::is_none));
    let finished = needs_final_phase.then(|| hash_paths::finish(request, path)).flatten();
    Some(CutPath { name: if is_remote { names::REMOTE } else { names::INDEX }, path: finished.unwrap_or(path) })
}

/// Collects the relations below `parent` that have not been pruned.
fn find_leaves(root: Node<PlannerInfo>, parent: Leaf, leaves: &mut Vec<Leaf>) {
    check_recursion();
    let Some(children) = children(root, parent.rel) else {
        leaves.push(parent);
        return;
    };
    // SAFETY: each of a child's tables has an AppendRelInfo, or is none of its parent's.
    unsafe {
        for rel in children.into_iter().filter(|child| !pg_sys::is_dummy_rel(child.as_ptr())) {
            let (target, mut count) = (parent.target.copy(), 0);
            let links = pg_sys::find_appinfos_by_relids(root.as_ptr(), rel.relids, &raw mut count);
            let translated = pg_sys::adjust_appendrel_attrs(root.as_ptr(), target.exprs.cast(), count, links);
            target.edit(|target| target.exprs = translated.cast());
            find_leaves(root, Leaf { rel, target }, leaves);
        }
    }
}

/// The relations that the planner has divided `rel` into, if it has. A pruned one is missing, or a dummy.
fn children(root: Node<PlannerInfo>, rel: Node<RelOptInfo>) -> Option<Vec<Node<RelOptInfo>>> {
    match rel.reloptkind {
        RelOptKind::RELOPT_BASEREL | RelOptKind::RELOPT_OTHER_MEMBER_REL if root.entry(rel.relid)?.inh => {
            // SAFETY: the planner lists its parents and children.
            let links = unsafe { members::<AppendRelInfo>(root.append_rel_list) };
            Some(links.filter(|it| it.parent_relid == rel.relid).filter_map(|it| root.rel(it.child_relid)).collect())
        }
        RelOptKind::RELOPT_JOINREL | RelOptKind::RELOPT_OTHER_JOINREL => rel.joins_of_partitions(),
        _ => None,
    }
}

/// An Append or MergeAppend of the leaves. One that has no cut is read whole.
fn append(request: &TopNRequest, leaves: &[Leaf], cuts: &[Option<Node<Path>>]) -> Option<Node<Path>> {
    let whole = |leaf: &Leaf| {
        let path = leaf.rel.cheapest_path().filter(|path| path.param_info.is_null())?;
        Some(leaf.projected(request.root, path))
    };
    let parts = leaves.iter().zip(cuts).map(|(leaf, cut)| cut.or_else(|| whole(leaf)));
    let parts = parts.collect::<Option<Vec<_>>>()?;
    let order = request.upper.input_order(request.root);
    let merges = !order.is_empty() && parts.iter().all(|part| part.is_sorted(order));
    let (root, input, parts, none) = (request.root.as_ptr(), request.input.as_ptr(), list_of(parts), ptr::null_mut());
    // SAFETY: the parts cover the input, and all return its columns.
    let path = unsafe {
        if merges {
            path_from_ptr(pg_sys::create_merge_append_path(root, input, parts, order.as_ptr(), ptr::null_mut()))
        } else {
            path_from_ptr(pg_sys::create_append_path(root, input, parts, none, none, ptr::null_mut(), 0, false, -1.0))
        }
    };
    path.edit(|path| path.pathtarget = request.target.as_ptr());
    Some(path)
}
