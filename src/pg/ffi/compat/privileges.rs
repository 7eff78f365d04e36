//! Version differences in privilege checks, and in the range table entries of views, which carry theirs.

use pgrx::pg_sys::{self, Query, RangeTblEntry};

#[cfg(not(feature = "pg15"))]
use crate::pg::ffi::node::members;
use crate::pg::ffi::node::{Node, list_of, set_members};

/// Describes the privilege check that a range table entry asks for. Equal checks give equal texts.
pub fn privilege_check(query: Node<Query>, entry: Node<RangeTblEntry>) -> Option<String> {
    let check = permissions(query, entry).filter(|check| check.requiredPerms != 0)?;
    // SAFETY: each field is null or a live set.
    let members = |set: *mut pg_sys::Bitmapset| Vec::from_iter(unsafe { set_members(set) });
    let columns = [check.selectedCols, check.insertedCols, check.updatedCols].map(members);
    Some(format!("{:?} {} {:?} {columns:?}", check.relid, check.requiredPerms, check.checkAsUser))
}

/// The role whose rights an entry is read with, such as a view's owner. It is invalid for the current user.
pub fn checked_role(query: Node<Query>, entry: Node<RangeTblEntry>) -> pg_sys::Oid {
    permissions(query, entry).map_or(pg_sys::InvalidOid, |check| check.checkAsUser)
}

#[cfg(feature = "pg15")]
fn permissions(_query: Node<Query>, entry: Node<RangeTblEntry>) -> Option<Node<RangeTblEntry>> {
    (entry.rtekind == pg_sys::RTEKind::RTE_RELATION).then_some(entry)
}

#[cfg(not(feature = "pg15"))]
fn permissions(query: Node<Query>, entry: Node<RangeTblEntry>) -> Option<Node<pg_sys::RTEPermissionInfo>> {
    // SAFETY: the field lists permission nodes.
    unsafe { members(query.rteperminfos) }.nth((entry.perminfoindex as usize).checked_sub(1)?)
}

/// Adds an entry to `target` that nothing reads, and that asks for the same check as `entry` does in `query`.
pub fn copy_privilege_check(query: Node<Query>, entry: Node<RangeTblEntry>, target: Node<Query>) {
    let Some(_check) = permissions(query, entry) else { return };
    let copy = Node::make(|copy: &mut RangeTblEntry| {
        copy.rtekind = pg_sys::RTEKind::RTE_RELATION;
        (copy.relid, copy.relkind, copy.rellockmode) = (entry.relid, entry.relkind, entry.rellockmode);
        copy.eref = entry.eref;
    });
    #[cfg(feature = "pg15")]
    copy.edit(|copy| {
        (copy.requiredPerms, copy.checkAsUser, copy.selectedCols) =
            (_check.requiredPerms, _check.checkAsUser, _check.selectedCols);
    });
    #[cfg(not(feature = "pg15"))]
    copy.edit(|copy| copy.perminfoindex = entry.perminfoindex);
    move_privilege_check(query, copy, target);
    let entries = list_of(target.range_table().into_iter().chain([copy.deep_copy()]));
    target.edit(|target| target.rtable = entries);
}

/// Keeps the check of `entry`, a copy of one of `query`'s, now that it is to be an entry of `target`.
pub fn move_privilege_check(query: Node<Query>, entry: Node<RangeTblEntry>, target: Node<Query>) {
    #[cfg(feature = "pg15")]
    let _ = (query, entry, target);
    #[cfg(not(feature = "pg15"))]
    if let Some(check) = permissions(query, entry) {
        // SAFETY: the field lists permission nodes.
        let checks: Vec<_> = unsafe { members(target.rteperminfos) }.chain([check.deep_copy()]).collect();
        entry.edit(|entry| entry.perminfoindex = checks.len() as pg_sys::Index);
        target.edit(|target| target.rteperminfos = list_of(checks));
    }
}

/// On 15, the check on a view's own name rides in its body, on the first of two entries for the view.
pub fn own_entry_of_view(body: Node<Query>) -> Option<Node<RangeTblEntry>> {
    let [old, new, ..] = body.range_table()[..] else { return None };
    let is_pair = old.relkind as u8 == pg_sys::RELKIND_VIEW && old.relid == new.relid && !old.inFromCl && !new.inFromCl;
    let is_view = body.commandType == pg_sys::CmdType::CMD_SELECT && privilege_check(body, new).is_none();
    (cfg!(feature = "pg15") && is_pair && is_view).then_some(old)
}

/// The view whose body the rewriter has put into this entry.
pub fn expanded_view(entry: Node<RangeTblEntry>) -> Option<pg_sys::Oid> {
    let body = entry.query()?;
    // On 15 the view's own entry comes first in its body.
    let view =
        if cfg!(feature = "pg15") { *body.range_table().first().filter(|first| !first.inFromCl)? } else { entry };
    (view.relkind as u8 == pg_sys::RELKIND_VIEW && view.relid != pg_sys::InvalidOid).then_some(view.relid)
}
