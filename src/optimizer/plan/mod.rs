//! The logical plan: an operator plus children.

pub mod facts;
mod operator;
pub mod print;
mod scalar;
mod window;

use std::rc::Rc;

use self::facts::Facts;
pub use self::operator::*;
pub use self::scalar::*;
pub use self::window::*;

/// A SELECT, or a statement, with its own FROM list.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BlockId(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GroupId(pub usize);

/// Where an operator stands in the query. Edits need it, and the Memo ignores it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Origin {
    pub block: BlockId,
    /// For a FROM item or a JOIN, its place in the block's range table. Otherwise zero.
    pub item: usize,
}

/// Immutable, and cheap to clone.
#[derive(Clone, Debug)]
pub struct Plan(Rc<PlanNode>);

#[derive(Debug)]
struct PlanNode {
    operator: Rc<Operator>,
    children: Vec<Plan>,
    origin: Origin,
    facts: Facts,
    size: usize,
    depth: usize,
}

impl Plan {
    pub fn new(operator: Logical, children: Vec<Plan>, origin: Origin) -> Self {
        Self::with_operator(Rc::new(Operator::Logical(operator)), children, origin)
    }

    pub fn with_operator(operator: Rc<Operator>, children: Vec<Plan>, origin: Origin) -> Self {
        let own = if let Operator::Logical(logical) = &*operator { logical.facts() } else { Facts::NONE };
        Self(Rc::new(PlanNode {
            facts: own | children.iter().map(Plan::facts).collect(),
            size: children.iter().fold(1, |size, child| size.saturating_add(child.size())),
            depth: 1 + children.iter().map(Plan::depth).max().unwrap_or(0),
            operator,
            children,
            origin,
        }))
    }

    /// Another operator in this one's place, over the same children.
    pub fn replaced(&self, operator: Logical) -> Self {
        Self::new(operator, self.children().to_vec(), self.origin())
    }

    pub fn implemented(&self, operator: Physical) -> Self {
        Self::with_operator(Rc::new(Operator::Physical(operator)), self.children().to_vec(), self.origin())
    }

    pub fn with_children(&self, children: Vec<Plan>) -> Self {
        Self::with_operator(self.operator().clone(), children, self.origin())
    }

    /// A new operator of the same block on top of this plan.
    pub fn under(&self, operator: Logical) -> Self {
        Self::new(operator, vec![self.clone()], Origin { block: self.origin().block, item: 0 })
    }

    pub fn operator(&self) -> &Rc<Operator> {
        &self.0.operator
    }

    pub fn logical(&self) -> Option<&Logical> {
        if let Operator::Logical(logical) = &*self.0.operator { Some(logical) } else { None }
    }

    pub fn children(&self) -> &[Plan] {
        &self.0.children
    }

    pub fn origin(&self) -> Origin {
        self.0.origin
    }

    /// Those of every operator and expression in the plan.
    pub fn facts(&self) -> Facts {
        self.0.facts
    }

    /// The number of operators.
    pub fn size(&self) -> usize {
        self.0.size
    }

    pub fn depth(&self) -> usize {
        self.0.depth
    }

    /// Equal for clones of one plan, for as long as one of them lives.
    pub fn address(&self) -> usize {
        Rc::as_ptr(&self.0).addr()
    }

    /// The plan itself, or one of the group that it stands for.
    pub fn resolved(&self) -> &Plan {
        match (&*self.0.operator, self.children()) {
            (Operator::Group(_), [member]) => member,
            _ => self,
        }
    }

    /// Which child the rows come from.
    pub fn input_index(&self) -> usize {
        usize::from(matches!(self.logical(), Some(Logical::CteAnchor(_))))
    }

    pub fn input(&self) -> Option<&Plan> {
        self.children().get(self.input_index())
    }

    pub fn with_input(&self, input: Plan) -> Self {
        let mut children = self.children().to_vec();
        if let Some(child) = children.get_mut(self.input_index()) {
            *child = input;
        }
        self.with_children(children)
    }

    /// Every operator, parents first. An inlined body is met under its producer only.
    pub fn descendants(&self) -> impl Iterator<Item = &Plan> {
        let mut pending = vec![self];
        std::iter::from_fn(move || {
            let plan = pending.pop()?;
            if !plan.is_inlined_copy() {
                pending.extend(plan.children().iter().rev());
            }
            Some(plan)
        })
    }

    pub fn operators(&self) -> impl Iterator<Item = &Logical> {
        self.descendants().filter_map(Plan::logical)
    }

    pub fn is_inlined_copy(&self) -> bool {
        matches!(self.logical(), Some(Logical::Subquery(Subquery { inlined_from: Some(_), .. })))
    }

    /// The FROM items of a join tree.
    pub fn sources(&self) -> Vec<Source> {
        let plan = self.resolved();
        match plan.logical() {
            Some(Logical::Join(_)) => plan.children().iter().flat_map(Plan::sources).collect(),
            other => other.and_then(Logical::source).into_iter().collect(),
        }
    }

    /// The FROM items of a join tree that no outer join in it pads with NULLs.
    pub fn non_nullable_items(&self) -> Vec<&Plan> {
        let plan = self.resolved();
        let Some(Logical::Join(join)) = plan.logical() else { return vec![plan] };
        let inputs = plan.children().iter().enumerate().filter(|&(side, _)| !join.kind.null_extends(side));
        inputs.flat_map(|(_, input)| input.non_nullable_items()).collect()
    }

    /// The inputs of the inner joins at the top of a join tree, and those joins' conditions.
    pub fn inner_join_cluster(&self) -> (Vec<&Plan>, Vec<&Scalar>) {
        let (mut inputs, mut conditions, mut pending) = (Vec::new(), Vec::new(), vec![self]);
        while let Some(plan) = pending.pop().map(Plan::resolved) {
            match plan.logical() {
                Some(Logical::Join(join)) if join.kind == JoinKind::Inner => {
                    conditions.extend(&join.conditions);
                    pending.extend(plan.children().iter().rev());
                }
                _ => inputs.push(plan),
            }
        }
        (inputs, conditions)
    }
}
