//! Lowers a logical plan to a Query. This is the one way in which a rule's result reaches PostgreSQL.
//!
//! A plan does not hold everything that a Query does, so lowering starts from a copy of the lifted Query. It compares
//! each block of the plan with the lifted block of the same [`Origin`](crate::optimizer::plan::Origin), clause by
//! clause. What is unchanged keeps its nodes, and the rest is built from the plan. A block that a rule has made is the
//! same case, with nothing to keep.
//!
//! The rules never see what this derives from the plan: `varlevelsup` and `ctelevelsup`, `varnullingrels`, the columns
//! of joins and of RTE_GROUP, LATERAL, and the privilege checks of whatever the plan no longer reads.
//!
//! A method that returns `None` has met a plan that no rule may make.

mod block;
pub mod build;
mod checks;
mod copy;
mod ctes;
mod expression;
mod items;
mod joins;
mod spelling;
mod targets;
mod union;
mod vars;

use std::collections::{HashMap, HashSet};

use pgrx::pg_sys::{CommonTableExpr, Query};

use self::checks::Survivors;
pub use self::spelling::spell_out_ctes;
use super::lift::Lifted;
use super::templates::Templates;
use crate::optimizer::PushedDown;
use crate::optimizer::plan::{BlockId, CteId, Plan, Source};
use crate::pg::ffi::node::Node;
use crate::pg::report::setback::Setback;

/// What the lowered query is for. Either way it prints as valid SQL, since another planner hook may deparse it.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Planning,
    /// For a server without the extension. It leaves out what only our nodes and this server's checks need.
    Printing,
}

/// A new Query for `plan`, which rules have made from the plan of `lifted`. The `decisions` for our nodes ride in it.
pub fn lower(
    lifted: &Lifted,
    plan: &Plan,
    decisions: Option<&PushedDown>,
    templates: &Templates,
    purpose: Purpose,
) -> Result<Node<Query>, Setback> {
    let mut lowerer = Lowerer {
        lifted,
        templates,
        purpose,
        decisions: decisions.filter(|_| purpose == Purpose::Planning),
        survivors: if plan.is(&lifted.plan) { Survivors::default() } else { Survivors::of(plan) },
        scopes: Vec::new(),
        replaced_blocks: HashSet::new(),
        new_ctes: Vec::new(),
    };
    lowerer.statement(plan).ok_or_else(|| {
        let block = lowerer.scopes.last().map_or(0, |scope| scope.id.0);
        Setback::Broken(format!("could not lower query block {block}"))
    })
}

struct Lowerer<'a> {
    lifted: &'a Lifted,
    templates: &'a Templates,
    purpose: Purpose,
    decisions: Option<&'a PushedDown>,
    survivors: Survivors,
    /// The blocks being lowered, outermost first.
    scopes: Vec<Scope>,
    /// The lifted blocks in whose place another now stands.
    replaced_blocks: HashSet<BlockId>,
    /// The CTEs that rules have made.
    new_ctes: Vec<Node<CommonTableExpr>>,
}

/// A block that is being lowered, as the expressions and blocks inside it see it.
struct Scope {
    id: BlockId,
    query: Node<Query>,
    /// The range table index of each FROM item. A lifted item keeps its index, so the Vars that read it stay valid.
    items: HashMap<Source, usize>,
    ctes: Vec<(CteId, Node<CommonTableExpr>)>,
    /// Whether a Var that reads this block has been made or has moved, and so needs [`vars::mark_vars`].
    has_new_vars: bool,
}

impl Lowerer<'_> {
    fn scope(&mut self) -> Option<&mut Scope> {
        self.scopes.last_mut()
    }

    fn query(&self) -> Option<Node<Query>> {
        Some(self.scopes.last()?.query)
    }

    /// How many levels out the nearest enclosing block that passes the test is.
    fn levels_to(&self, test: impl Fn(&Scope) -> bool) -> Option<usize> {
        self.scopes.iter().rev().position(test)
    }
}
