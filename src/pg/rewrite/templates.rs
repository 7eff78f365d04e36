//! The server's side of the core's handles: expressions with holes, and descriptions of other things.

use std::cell::RefCell;
use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use pgrx::pg_sys::{self, BoolExpr, BoolExprType, Const, Param, WindowClause};

use super::deparse::template_text;
use crate::optimizer::plan::facts::Facts;
use crate::optimizer::plan::{Call, Handle, Meaning, Scalar};
use crate::pg::catalog::types::ValueType;
use crate::pg::ffi::errors::protect;
use crate::pg::ffi::node::{Node, list_of};
use crate::pg::ffi::raw::datum_image_hash;
use crate::pg::ffi::walk::{copy_replacing, descendants};

/// Holes are parameters numbered from here, far above any that a statement can have.
const FIRST_HOLE: i32 = 1 << 30;

/// These keep interning linear for a statement with thousands of long expressions that start alike. Missing a match
/// only hides a repeated subquery.
const HASHED_NODES: usize = 16;
const MOST_COMPARED: usize = 64;

/// What a handle stands for.
struct Entry {
    /// The nodes to build it from. A description of something else has none.
    node: Option<Node>,
    /// How it prints, with `{}` for its arguments. Without this, PostgreSQL's deparser prints the node.
    text: Option<String>,
}

/// It only grows, so the lifter, the rules' factory and the lowerer can all hold it at once.
#[derive(Default)]
pub struct Templates {
    entries: RefCell<Vec<Entry>>,
    /// By a hash of their first nodes.
    expressions: RefCell<HashMap<u64, Vec<(Node, Handle)>>>,
    descriptions: RefCell<HashMap<(Option<Handle>, String), Handle>>,
}

/// The parameter that stands for the argument with this index.
pub fn hole(index: usize, of_type: ValueType) -> Node {
    let hole = Node::make(|hole: &mut Param| {
        hole.paramkind = pg_sys::ParamKind::PARAM_EXTERN;
        hole.paramid = FIRST_HOLE + index as i32;
        (hole.paramtype, hole.paramtypmod, hole.paramcollid) = (of_type.oid, of_type.modifier, of_type.collation);
        hole.location = -1;
    });
    hole.erase()
}

pub fn constant_hash(constant: Node<Const>) -> u32 {
    if constant.constisnull {
        return 0;
    }
    // SAFETY: the constant's fields describe its value.
    unsafe { protect(|| datum_image_hash(constant.constvalue, constant.constbyval, constant.constlen)) }
}

fn hole_index(node: Node) -> Option<usize> {
    usize::try_from(node.cast::<Param>()?.paramid.checked_sub(FIRST_HOLE)?).ok()
}

/// The AND or OR of the arguments. `None` if there are none.
pub fn boolean(operator: BoolExprType::Type, arguments: Vec<Node>) -> Option<Node> {
    if arguments.len() < 2 {
        return arguments.first().copied();
    }
    let combined = Node::make(|combined: &mut BoolExpr| {
        (combined.boolop, combined.args, combined.location) = (operator, list_of(arguments), -1);
    });
    Some(combined.erase())
}

impl Templates {
    fn add(&self, node: Option<Node>, text: Option<String>) -> Handle {
        let mut entries = self.entries.borrow_mut();
        entries.push(Entry { node, text });
        Handle(entries.len() as u32 - 1)
    }

    fn node(&self, handle: Handle) -> Option<Node> {
        self.entries.borrow().get(handle.0 as usize)?.node
    }

    /// The same handle for expressions that are `equal()`.
    pub fn expression(&self, template: Node) -> Handle {
        let mut hasher = DefaultHasher::new();
        for (node, _) in descendants([template]).take(HASHED_NODES) {
            (node.tag() as u32).hash(&mut hasher);
            node.cast().map(constant_hash).hash(&mut hasher);
        }
        let mut expressions = self.expressions.borrow_mut();
        let candidates = expressions.entry(hasher.finish()).or_default();
        let known = candidates.iter().rev().take(MOST_COMPARED).find(|(known, _)| known.equals(template));
        known.map(|&(_, handle)| handle).unwrap_or_else(|| {
            let handle = self.add(Some(template), None);
            candidates.push((template, handle));
            handle
        })
    }

    /// The same handle for equal texts. For an expression, the text is how it prints.
    pub fn description(&self, text: String) -> Handle {
        self.labelled(None, text)
    }

    /// The same handle for equal texts that describe the same thing. It builds what `described` does.
    pub fn labelled(&self, described: Option<Handle>, text: String) -> Handle {
        self.intern(described, text, || self.node(described?))
    }

    fn intern(&self, described: Option<Handle>, text: String, node: impl FnOnce() -> Option<Node>) -> Handle {
        let mut descriptions = self.descriptions.borrow_mut();
        *descriptions.entry((described, text)).or_insert_with_key(|(_, text)| self.add(node(), Some(text.clone())))
    }

    /// A handle that equals no other.
    pub fn unique(&self, text: &str) -> Handle {
        self.add(None, Some(text.to_owned()))
    }

    /// PostgreSQL cannot print a window function outside its query, so its template gets a text.
    pub fn as_window_function(&self, call: Call, name: &str, has_star: bool) -> Call {
        let text = format!("{name}({})", if has_star { "*" } else { "{}" });
        Call { template: self.labelled(Some(call.template), text), ..call }
    }

    /// The same handle for windows whose frames are the same, apart from their offsets.
    pub fn frame_of(&self, window: Node<WindowClause>) -> Handle {
        let range = (window.startInRangeFunc, window.endInRangeFunc, window.inRangeColl);
        let text =
            format!("frame {} {range:?} {} {}", window.frameOptions, window.inRangeAsc, window.inRangeNullsFirst);
        self.intern(None, text, || Some(window.erase()))
    }

    /// A window that has this frame.
    pub fn frame(&self, frame: Handle) -> Option<Node<WindowClause>> {
        self.node(frame)?.cast()
    }

    /// New nodes for `value`, where `leaf` builds its columns and sublinks. `None` if it holds something immovable.
    pub fn build(&self, value: &Scalar, leaf: &mut dyn FnMut(&Scalar) -> Option<Node>) -> Option<Node> {
        let mut arguments = || value.arguments().iter().map(|part| self.build(part, leaf)).collect::<Option<Vec<_>>>();
        match value {
            Scalar::And(_) => boolean(BoolExprType::AND_EXPR, arguments()?),
            Scalar::Or(_) => boolean(BoolExprType::OR_EXPR, arguments()?),
            Scalar::Call(call) if call.facts.any(Facts::IMMOVABLE) => None,
            Scalar::Call(call) if !matches!(call.meaning, Meaning::Sublink(..)) => {
                let (arguments, template) = (arguments()?, self.node(call.template)?.deep_copy());
                Some(copy_replacing(template, &mut |node| arguments.get(hole_index(node)?).copied()))
            }
            _ => leaf(value),
        }
    }

    /// The template as SQL, with these texts in its holes.
    pub fn print(&self, handle: Handle, arguments: &[String]) -> String {
        if let Some(text) = self.entries.borrow().get(handle.0 as usize).and_then(|entry| entry.text.as_ref()) {
            return text.replace("{}", &arguments.join(", "));
        }
        let text = self.node(handle).and_then(template_text);
        let fill = |text: String, (index, argument): (usize, &String)| {
            text.replace(&format!("${}", FIRST_HOLE + index as i32), argument)
        };
        arguments.iter().enumerate().fold(text.unwrap_or_else(|| format!("expression({})", arguments.join(", "))), fill)
    }
}
