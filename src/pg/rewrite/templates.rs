//! The server's side of the core's handles: expressions with holes, and descriptions of other things.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use pgrx::pg_sys::{self, BoolExpr, BoolExprType, Const, Param};

use super::deparse::template_text;
use crate::optimizer::plan::{Column, Handle, Scalar};
use crate::pg::catalog::types::ValueType;
use crate::pg::ffi::errors::protect;
use crate::pg::ffi::node::{Node, list_of};
use crate::pg::ffi::walk::{copy_replacing, descendants};

unsafe extern "C-unwind" {
    fn datum_image_hash(value: pg_sys::Datum, by_value: bool, length: i32) -> u32;
}

/// Holes are parameters numbered from here, far above any that a statement can have.
const FIRST_HOLE: i32 = 1 << 30;

enum Entry {
    Expression(Node),
    Description(String),
}

#[derive(Default)]
pub struct Templates {
    entries: Vec<Entry>,
    expressions: HashMap<u64, Vec<(Node, Handle)>>,
    descriptions: HashMap<(Option<Handle>, String), Handle>,
}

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
    /// The same handle for expressions that are `equal()`.
    pub fn expression(&mut self, template: Node) -> Handle {
        let mut hasher = DefaultHasher::new();
        for (node, _) in descendants([template]).take(16) {
            (node.tag() as u32).hash(&mut hasher);
            node.cast().map(constant_hash).hash(&mut hasher);
        }
        let candidates = self.expressions.entry(hasher.finish()).or_default();
        if let Some(&(_, handle)) = candidates.iter().rev().take(64).find(|(known, _)| known.equals(template)) {
            return handle;
        }
        let handle = Handle(self.entries.len() as u32);
        candidates.push((template, handle));
        self.entries.push(Entry::Expression(template));
        handle
    }

    /// The same handle for equal texts. For an expression, the text is how it prints.
    pub fn description(&mut self, text: String) -> Handle {
        self.labelled(None, text)
    }

    /// The same handle for equal texts that describe the same thing.
    pub fn labelled(&mut self, described: Option<Handle>, text: String) -> Handle {
        *self.descriptions.entry((described, text)).or_insert_with_key(|(_, text)| {
            self.entries.push(Entry::Description(text.clone()));
            Handle(self.entries.len() as u32 - 1)
        })
    }

    /// A handle that equals no other.
    pub fn unique(&mut self, text: &str) -> Handle {
        self.entries.push(Entry::Description(text.to_owned()));
        Handle(self.entries.len() as u32 - 1)
    }

    /// A new expression for `scalar`, or `None` if it holds something that cannot be rebuilt.
    pub fn build(&self, scalar: &Scalar, column: &dyn Fn(Column) -> Option<Node>) -> Option<Node> {
        let arguments: Vec<_> =
            scalar.arguments().iter().map(|part| self.build(part, column)).collect::<Option<_>>()?;
        match scalar {
            Scalar::Column(read) => column(*read),
            Scalar::Outer { .. } => None,
            Scalar::And(_) => boolean(BoolExprType::AND_EXPR, arguments),
            Scalar::Or(_) => boolean(BoolExprType::OR_EXPR, arguments),
            Scalar::Call(call) => {
                let &Entry::Expression(template) = self.entries.get(call.template.0 as usize)? else { return None };
                Some(copy_replacing(template, &mut |node| arguments.get(hole_index(node)?).copied()).deep_copy())
            }
        }
    }

    /// The template as SQL, with these texts in its holes.
    pub fn print(&self, handle: Handle, arguments: &[String]) -> String {
        let template = match self.entries.get(handle.0 as usize) {
            Some(&Entry::Expression(template)) => template,
            Some(Entry::Description(text)) => return text.replace("{}", &arguments.join(", ")),
            None => return String::new(),
        };
        let text = template_text(template);
        let fill = |text: String, (index, argument): (usize, &String)| {
            text.replace(&format!("${}", FIRST_HOLE + index as i32), argument)
        };
        arguments.iter().enumerate().fold(text.unwrap_or_else(|| format!("expression({})", arguments.join(", "))), fill)
    }
}
