//! Turns the chosen path into a plan.

use pgrx::pg_sys::{self, CustomPath, CustomScan, List, Plan, PlannerInfo, TargetEntry};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::conditions::Conditions;
use super::reader::Reader;
use crate::optimizer::analysis::qual_order::Role;
use crate::pg::ffi::node::{Node, c_string, list_of, members, rust_string};

/// What the path knew and plan creation can no longer find out.
#[derive(Serialize, Deserialize)]
pub struct PathSettings {
    pub correlated: bool,
    pub plain_probes: u32,
}

/// What the executor needs beside the keys' equalities, which are the plan's `custom_exprs`.
#[derive(Serialize, Deserialize)]
pub struct PlanSettings {
    /// How many probes scan the CTE before indexing starts.
    pub plain_probes: u32,
    /// For each key, whether its left operand is the one that reads the row.
    pub row_is_left: Vec<bool>,
}

pub fn encode(settings: &impl Serialize) -> *mut List {
    let text = c_string(&serde_json::to_string(settings).unwrap_or_default());
    // SAFETY: makeString wraps a C string in a node.
    list_of(unsafe { Node::from_ptr(pg_sys::makeString(text)) })
}

/// # Safety
/// `private` came from [`encode`].
pub unsafe fn decode<T: DeserializeOwned>(private: *mut List) -> Option<T> {
    // SAFETY: the caller's promise.
    serde_json::from_str(&unsafe { rust_string(members::<pg_sys::String>(private).next()?.sval) }?).ok()
}

/// Splits the reader's conditions between `scan` and its child, which the planner has made with all of them.
pub fn fill(root: Node<PlannerInfo>, path: Node<CustomPath>, child: Node<Plan>, scan: Node<CustomScan>) -> Option<()> {
    // SAFETY: `keyed_path` made the path, for a base relation.
    let (settings, rel, join) = unsafe {
        let settings: PathSettings = decode(path.custom_private)?;
        (settings, Node::from_ptr(path.path.parent)?, Node::from_ptr(path.path.param_info))
    };
    let reader = Reader { root, rel, correlated: settings.correlated, repeated: false };
    let conditions = Conditions::of(reader, join)?;
    let rechecks = || conditions.rechecks().map(|clause| clause.expression);

    // The planner puts the same gate above this node.
    let child = if child.is::<pg_sys::Result>() { child.input()? } else { child };
    let outputs = child.outputs().into_iter().filter_map(|target| target.value());
    let columns = reader.columns_in(outputs.chain(rechecks()));
    let targets = || {
        list_of(columns.iter().zip(1..).map(|(column, position)| {
            Node::make(|target: &mut TargetEntry| (target.expr, target.resno) = (column.deep_copy().as_ptr(), position))
        }))
    };
    child.edit(|child| {
        child.targetlist = targets();
        child.qual = list_of(conditions.with_role(Role::Filter).map(|clause| clause.expression));
    });

    let row_is_left = conditions.with_role(Role::Key).map(|key| key.row_is_left).collect();
    scan.edit(|scan| {
        scan.flags = path.flags;
        scan.scan.plan.lefttree = child.as_ptr();
        scan.scan.plan.qual = list_of(rechecks());
        scan.custom_scan_tlist = targets();
        scan.custom_exprs = list_of(conditions.with_role(Role::Key).map(|key| key.expression.deep_copy()));
        scan.custom_private = encode(&PlanSettings { plain_probes: settings.plain_probes, row_is_left });
    });
    Some(())
}
