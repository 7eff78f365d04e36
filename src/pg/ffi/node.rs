//! Handles on PostgreSQL's nodes and lists.
//!
//! [`Node`] is a *trusted* wrapper, not a sound one. It spares its users an `unsafe` block for each field access, and
//! relies on them for four things that the compiler does not check:
//!
//! - **Lifetime.** A handle has none. It must not be used once its memory context has been reset, or its node freed.
//! - **Aliasing.** Handles are `Copy`, and [`Node::edit`] gives a `&mut T`. No reference from another handle on the
//!   same node may be held across an edit.
//! - **Well-formedness.** [`Node::edit`] and [`Node::make`] can store any pointer in a field. They must leave each
//!   field as PostgreSQL expects it, because the accessors read it without checking.
//! - **Tags.** A handle may also point to a struct that is not a node, such as `JoinPathExtraData` or `ExplainState`.
//!   Only field access, `edit` and `as_ptr` are valid on those. `erase`, `tag`, `cast`, `is`, `deep_copy` and `equals`
//!   assume a leading `NodeTag`.

use std::borrow::Cow;
use std::ffi::{CStr, c_char};
use std::ops::Deref;
use std::ptr::{self, NonNull};

use pgrx::pg_sys::{self, List, NodeTag};

/// A pointer to a well-formed node. The module's comment says what its safe methods trust.
pub struct Node<T = pg_sys::Node>(NonNull<T>);

/// A struct that starts with this node tag.
pub trait Tagged {
    const TAG: NodeTag;
}

impl<T> Node<T> {
    /// # Safety
    /// `pointer` is null, or points to a well-formed `T` that outlives every use of the handle.
    pub unsafe fn from_ptr(pointer: *mut T) -> Option<Self> {
        NonNull::new(pointer).map(Self)
    }

    pub fn as_ptr<U>(self) -> *mut U {
        self.0.as_ptr().cast()
    }

    pub fn erase(self) -> Node {
        Node(self.0.cast())
    }

    pub fn tag(self) -> NodeTag {
        self.erase().type_
    }

    pub fn cast<U: Tagged>(self) -> Option<Node<U>> {
        (self.tag() == U::TAG).then(|| Node(self.0.cast()))
    }

    pub fn is<U: Tagged>(self) -> bool {
        self.tag() == U::TAG
    }

    /// Changes the node in place. `change` must leave it well formed.
    pub fn edit<R>(mut self, change: impl FnOnce(&mut T) -> R) -> R {
        // SAFETY: the node is live, and no other borrow of it is held across an edit.
        change(unsafe { self.0.as_mut() })
    }

    /// `copyObject`, into the current memory context.
    pub fn deep_copy(self) -> Self {
        // SAFETY: the tree is well formed, and the copy of a node is never null.
        unsafe { Self(NonNull::new_unchecked(pg_sys::copyObjectImpl(self.as_ptr()).cast())) }
    }

    /// `equal()`: the same structure and bytewise the same constants, wherever it stood in the query text.
    pub fn equals<U>(self, other: Node<U>) -> bool {
        // SAFETY: both trees are well formed.
        unsafe { pg_sys::equal(self.as_ptr(), other.as_ptr()) }
    }
}

impl<T: Tagged> Node<T> {
    /// `makeNode`: a zeroed node in the current memory context, which `fill` must make well formed.
    pub fn make(fill: impl FnOnce(&mut T)) -> Self {
        // SAFETY: palloc0 never returns null, all zeroes is a valid node struct, and each starts with its tag.
        let node = unsafe {
            let memory = pg_sys::palloc0(size_of::<T>());
            memory.cast::<NodeTag>().write(T::TAG);
            Self(NonNull::new_unchecked(memory.cast()))
        };
        node.edit(fill);
        node
    }

    /// A copy that shares its children with the original.
    pub fn shallow_copy(self) -> Self {
        // SAFETY: nodes are plain data, and the new one does not overlap the old.
        Self::make(|copy| unsafe { ptr::copy_nonoverlapping(self.0.as_ptr(), copy, 1) })
    }
}

impl<T> Deref for Node<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: `from_ptr` requires a live, well-formed `T`, and no edit runs while the reference is held.
        unsafe { self.0.as_ref() }
    }
}

impl<T> Clone for Node<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Node<T> {}

/// Identity. See [`Node::equals`] for structure.
impl<T> PartialEq for Node<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<T> Eq for Node<T> {}

impl<T> std::hash::Hash for Node<T> {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

/// The node's address, or null.
pub fn or_null<T, U>(node: Option<Node<T>>) -> *mut U {
    node.map_or(ptr::null_mut(), Node::as_ptr)
}

/// The cells of a list.
///
/// # Safety
/// `list` is NIL or a live list, which does not grow or shrink while the slice is in use.
pub unsafe fn cells<'a>(list: *const List) -> &'a [pg_sys::ListCell] {
    // SAFETY: a list owns `length` cells.
    unsafe { list.as_ref().map_or(&[], |list| std::slice::from_raw_parts(list.elements, list.length as usize)) }
}

/// The non-null members of a list of pointers. The iterator has no destructor.
///
/// # Safety
/// As for [`cells`], and each member is null or a `T` as [`Node::from_ptr`] requires.
pub unsafe fn members<'a, T: 'a>(list: *const List) -> impl DoubleEndedIterator<Item = Node<T>> + Clone + 'a {
    // SAFETY: the list is live, and each member is null or a `T`.
    unsafe { cells(list).iter().filter_map(|cell| Node::from_ptr(cell.ptr_value.cast())) }
}

/// The members of a Bitmapset, in ascending order.
///
/// # Safety
/// `set` is null, or stays live and unchanged while the iterator is in use.
pub unsafe fn set_members(set: *const pg_sys::Bitmapset) -> impl Iterator<Item = i32> {
    // SAFETY: the set is null or live.
    let next = move |&previous: &i32| Some(unsafe { pg_sys::bms_next_member(set, previous) }).filter(|&it| it >= 0);
    std::iter::successors(next(&-1), next)
}

/// A new list in the current memory context.
pub fn list_of<T>(nodes: impl IntoIterator<Item = Node<T>>) -> *mut List {
    // SAFETY: the list is NIL or lappend's own result.
    nodes.into_iter().fold(ptr::null_mut(), |list, node| unsafe { pg_sys::lappend(list, node.as_ptr()) })
}

/// Decides how strings convert. In any other encoding each byte becomes one `char`, so that a round trip changes
/// nothing.
fn is_utf8_database() -> bool {
    // SAFETY: it only reads a server global.
    unsafe { pg_sys::GetDatabaseEncoding() == pg_sys::pg_enc::PG_UTF8 as i32 }
}

/// A copy of `text` as a C string in the current memory context.
pub fn c_string(text: &str) -> *mut c_char {
    let bytes: Cow<[u8]> = match text.is_ascii() || is_utf8_database() {
        true => text.as_bytes().into(),
        false => text.chars().map(|char| u8::try_from(char).unwrap_or(b'?')).collect(),
    };
    // SAFETY: pnstrdup reads at most `len` bytes and adds the terminator.
    unsafe { pg_sys::pnstrdup(bytes.as_ptr().cast(), bytes.len()) }
}

/// # Safety
/// `text` is null or a live C string.
pub unsafe fn rust_string(text: *const c_char) -> Option<String> {
    // SAFETY: `text` is not null here, and so is a live C string.
    let bytes = (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_bytes())?;
    Some(match bytes.is_ascii() || is_utf8_database() {
        true => String::from_utf8_lossy(bytes).into_owned(),
        false => bytes.iter().copied().map(char::from).collect(),
    })
}

/// Declares safe accessors for a node's pointer fields: `name: list(field) -> Type` or `name: node(field) -> Type`.
macro_rules! accessors {
    ($owner:ident { $($name:ident: $kind:ident($field:ident) -> $target:ident),* $(,)? }) => {
        impl $crate::pg::ffi::node::Node<pgrx::pg_sys::$owner> {
            $($crate::pg::ffi::node::accessors!(@$kind $name $field $target);)*
        }
    };
    (@list $name:ident $field:ident $target:ident) => {
        pub fn $name(self) -> Vec<$crate::pg::ffi::node::Node<pgrx::pg_sys::$target>> {
            // SAFETY: in a well-formed node, this field lists nodes of this type.
            unsafe { $crate::pg::ffi::node::members(self.$field.cast()) }.collect()
        }
    };
    (@node $name:ident $field:ident $target:ident) => {
        pub fn $name(self) -> Option<$crate::pg::ffi::node::Node<pgrx::pg_sys::$target>> {
            // SAFETY: in a well-formed node, this field is null or a node of this type.
            unsafe { $crate::pg::ffi::node::Node::from_ptr(self.$field.cast()) }
        }
    };
}
pub(crate) use accessors;

macro_rules! tagged {
    ($($name:ident $tag:ident),* $(,)?) => {
        $(impl Tagged for pg_sys::$name {
            const TAG: NodeTag = NodeTag::$tag;
        })*
    };
}

tagged! {
    // Parse trees
    Aggref T_Aggref, Alias T_Alias, ArrayCoerceExpr T_ArrayCoerceExpr, ArrayExpr T_ArrayExpr, BoolExpr T_BoolExpr,
    BooleanTest T_BooleanTest, CaseExpr T_CaseExpr, CoalesceExpr T_CoalesceExpr, CoerceViaIO T_CoerceViaIO,
    CollateExpr T_CollateExpr, CommonTableExpr T_CommonTableExpr, Const T_Const, FromExpr T_FromExpr,
    FuncExpr T_FuncExpr, GroupingFunc T_GroupingFunc, JoinExpr T_JoinExpr, List T_List, MinMaxExpr T_MinMaxExpr,
    NullTest T_NullTest, OpExpr T_OpExpr, Param T_Param, Query T_Query, RangeTblEntry T_RangeTblEntry,
    RangeTblRef T_RangeTblRef, RelabelType T_RelabelType, ScalarArrayOpExpr T_ScalarArrayOpExpr,
    SetOperationStmt T_SetOperationStmt, SortGroupClause T_SortGroupClause, SubLink T_SubLink,
    SubscriptingRef T_SubscriptingRef, RowCompareExpr T_RowCompareExpr, CaseWhen T_CaseWhen, RowExpr T_RowExpr,
    RangeTblFunction T_RangeTblFunction, PlannerInfo T_PlannerInfo, PlannerGlobal T_PlannerGlobal,
    TargetEntry T_TargetEntry, Var T_Var, WindowClause T_WindowClause, WindowFunc T_WindowFunc,
    DeclareCursorStmt T_DeclareCursorStmt,
    // Paths
    AppendPath T_AppendPath, CustomPath T_CustomPath, GatherMergePath T_GatherMergePath, GatherPath T_GatherPath,
    IncrementalSortPath T_IncrementalSortPath, IndexPath T_IndexPath, MergeAppendPath T_MergeAppendPath,
    Path T_Path, PlaceHolderVar T_PlaceHolderVar, ProjectionPath T_ProjectionPath, RestrictInfo T_RestrictInfo,
    SortPath T_SortPath, SubPlan T_SubPlan, SubqueryScanPath T_SubqueryScanPath, UpperUniquePath T_UpperUniquePath,
    WindowAggPath T_WindowAggPath, NestPath T_NestPath, MaterialPath T_MaterialPath,
    IndexOptInfo T_IndexOptInfo, RelOptInfo T_RelOptInfo, ForeignPath T_ForeignPath, FdwRoutine T_FdwRoutine,
    // Plans
    HashJoin T_HashJoin, MergeJoin T_MergeJoin, Memoize T_Memoize,
    Append T_Append, CteScan T_CteScan, NestLoop T_NestLoop, CustomScan T_CustomScan, IndexOnlyScan T_IndexOnlyScan,
    IndexScan T_IndexScan, Result T_Result, SeqScan T_SeqScan, Agg T_Agg, Gather T_Gather, GatherMerge T_GatherMerge,
    Limit T_Limit, MergeAppend T_MergeAppend, WindowAgg T_WindowAgg, ForeignScan T_ForeignScan,
    PlanInvalItem T_PlanInvalItem, BitmapIndexScan T_BitmapIndexScan,
}
