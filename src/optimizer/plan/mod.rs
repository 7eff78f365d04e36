//! The logical plan: an operator plus children.

mod aggregate;
mod block;
mod clauses;
pub mod facts;
mod operator;
pub mod print;
mod properties;
mod scalar;
mod window;

use std::cell::OnceCell;
use std::collections::HashSet;
use std::rc::Rc;

pub use self::aggregate::*;
pub use self::block::*;
use self::facts::Facts;
pub use self::operator::*;
pub use self::properties::Properties;
pub use self::scalar::*;
pub use self::window::*;

/// Names a query block: a SELECT, or a statement, with its own FROM list. In PostgreSQL that is one `Query` node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BlockId(pub u32);

/// Names a group of the Memo.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GroupId(pub usize);

/// Where an operator stood in the lifted query. Lowering finds the original nodes by it, and the Memo ignores it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Origin {
    pub block: BlockId,
    /// For a lifted FROM item or JOIN, its range table index. Otherwise zero.
    pub item: usize,
}

impl From<BlockId> for Origin {
    fn from(block: BlockId) -> Self {
        Self { block, item: 0 }
    }
}

/// Immutable, and cheap to clone.
#[derive(Clone, Debug)]
pub struct Plan {
    node: Rc<PlanNode>,
    /// Set in a placeholder, which stands for this whole group of the Memo, and reads as one of its members.
    group: Option<GroupId>,
}

#[derive(Debug)]
struct PlanNode {
    operator: Rc<Operator>,
    children: Vec<Plan>,
    origin: Origin,
    facts: Facts,
    size: usize,
    depth: usize,
    properties: OnceCell<Box<Properties>>,
}

impl Plan {
    pub fn new(operator: Logical, children: Vec<Plan>, origin: Origin) -> Self {
        Self::with_operator(Rc::new(Operator::Logical(operator)), children, origin)
    }

    pub fn with_operator(operator: Rc<Operator>, children: Vec<Plan>, origin: Origin) -> Self {
        let own = if let Operator::Logical(logical) = &*operator { logical.facts() } else { Facts::NONE };
        let node = PlanNode {
            facts: own | children.iter().map(Plan::facts).collect(),
            size: children.iter().fold(1, |size, child| size.saturating_add(child.size())),
            depth: 1 + children.iter().map(Plan::depth).max().unwrap_or(0),
            properties: OnceCell::new(),
            operator,
            children,
            origin,
        };
        Self { node: Rc::new(node), group: None }
    }

    /// Another operator in this one's place, over the same children.
    pub fn replaced(&self, operator: Logical) -> Self {
        Self::new(operator, self.children().to_vec(), self.origin())
    }

    pub fn implemented(&self, operator: Physical) -> Self {
        Self::with_operator(Rc::new(Operator::Physical(operator)), self.children().to_vec(), self.origin())
    }

    /// The same operator over other children. If none differs, it is this very plan.
    pub fn with_children(&self, children: Vec<Plan>) -> Self {
        match children.iter().map(Plan::address).eq(self.children().iter().map(Plan::address)) {
            true => self.clone(),
            false => Self::with_operator(self.operator().clone(), children, self.origin()),
        }
    }

    /// A new operator of the same block on top of this plan.
    pub fn under(&self, operator: Logical) -> Self {
        Self::new(operator, vec![self.clone()], self.origin().block.into())
    }

    /// This plan, with `new` in place of the subplan `old`.
    pub fn with_replaced(&self, old: &Plan, new: &Plan) -> Self {
        match self.is(old) {
            true => new.clone(),
            false if self.size() <= old.size() => self.clone(),
            false => self.with_children(self.children().iter().map(|child| child.with_replaced(old, new)).collect()),
        }
    }

    /// A Filter or Join with only the conditions that pass `keep`, which is told their indexes. Other plans stay as
    /// they are.
    pub fn keeping_conditions(&self, keep: impl Fn(usize, &Scalar) -> bool) -> Option<Self> {
        let all = self.logical()?.conditions().iter().enumerate();
        if all.clone().all(|(index, condition)| keep(index, condition)) {
            return Some(self.clone());
        }
        let conditions: Vec<_> = all.filter(|&(index, it)| keep(index, it)).map(|(_, it)| it.clone()).collect();
        match self.logical()? {
            Logical::Filter(_) if conditions.is_empty() => self.input().cloned(),
            &Logical::Filter(Filter { kind, .. }) => Some(self.replaced(Logical::Filter(Filter { kind, conditions }))),
            &Logical::Join(Join { kind, .. }) => Some(self.replaced(Logical::Join(Join { kind, conditions }))),
            _ => Some(self.clone()),
        }
    }

    /// Applies `change` to each subplan, children first.
    pub fn transformed(&self, change: &mut impl FnMut(Plan) -> Option<Plan>) -> Option<Self> {
        let children = self.children().iter().map(|child| child.transformed(change)).collect::<Option<_>>()?;
        change(self.with_children(children))
    }

    /// This plan, with each reference to a column of an enclosing block replaced by what `replace` gives for it.
    pub fn with_outer_columns(&self, replace: &impl Fn(BlockId, Column) -> Scalar) -> Self {
        let Some(operator) = self.logical().filter(|_| self.facts().any(Facts::OUTER_REFERENCE)) else {
            return self.clone();
        };
        let children = self.children().iter().map(|child| child.with_outer_columns(replace)).collect();
        match operator.with_scalars(|value| value.with_outer_columns(replace)) {
            same if same == *operator => self.with_children(children),
            changed => Self::new(changed, children, self.origin()),
        }
    }

    /// A placeholder for `group`, of which this plan is a member.
    pub fn as_placeholder(&self, group: GroupId) -> Self {
        Self { node: self.node.clone(), group: Some(group) }
    }

    /// The group that a placeholder stands for.
    pub fn group(&self) -> Option<GroupId> {
        self.group
    }

    pub fn operator(&self) -> &Rc<Operator> {
        &self.node.operator
    }

    pub fn logical(&self) -> Option<&Logical> {
        if let Operator::Logical(logical) = &*self.node.operator { Some(logical) } else { None }
    }

    pub fn children(&self) -> &[Plan] {
        &self.node.children
    }

    pub fn origin(&self) -> Origin {
        self.node.origin
    }

    /// The facts of every operator and expression in the plan.
    pub fn facts(&self) -> Facts {
        self.node.facts
    }

    /// Computed on first use.
    pub fn properties(&self) -> &Properties {
        self.node.properties.get_or_init(|| Box::new(Properties::of(self)))
    }

    /// The number of operators.
    pub fn size(&self) -> usize {
        self.node.size
    }

    pub fn depth(&self) -> usize {
        self.node.depth
    }

    /// Equal for clones of one plan, for as long as one of them lives.
    pub fn address(&self) -> usize {
        Rc::as_ptr(&self.node).addr()
    }

    /// Whether the two are clones of one plan, and not merely equal.
    pub fn is(&self, other: &Plan) -> bool {
        self.address() == other.address()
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

    /// Every subplan, parents first. It is for a lifted plan, in which no subplan stands in two places.
    pub fn descendants(&self) -> impl Iterator<Item = &Plan> {
        let mut pending = vec![self];
        std::iter::from_fn(move || pending.pop().inspect(|plan| pending.extend(plan.children().iter().rev())))
    }

    /// Every subplan once, although copies of a CTE's body may put it in exponentially many places.
    pub fn distinct_descendants(&self) -> impl Iterator<Item = &Plan> {
        let (mut pending, mut seen) = (vec![self], HashSet::new());
        std::iter::from_fn(move || {
            let plan = pending.pop()?;
            pending.extend(plan.children().iter().rev().filter(|child| seen.insert(child.address())));
            Some(plan)
        })
    }

    pub fn operators(&self) -> impl Iterator<Item = &Logical> {
        self.descendants().filter_map(Plan::logical)
    }

    /// The operators of the block or join tree that starts here, without those of the blocks inside it.
    pub fn own_subplans(&self) -> impl Iterator<Item = &Plan> {
        let mut pending = vec![self];
        let is_own = |child: &&Plan| !matches!(child.logical(), Some(Logical::Output(_)));
        std::iter::from_fn(move || {
            pending.pop().inspect(|plan| pending.extend(plan.children().iter().rev().filter(is_own)))
        })
    }

    /// The name of the FROM item that this plan is.
    pub fn source(&self) -> Option<Source> {
        self.logical()?.source()
    }

    /// The FROM items of a join tree, from left to right.
    pub fn items(&self) -> Vec<&Plan> {
        match self.logical() {
            Some(Logical::Join(_)) => self.children().iter().flat_map(Plan::items).collect(),
            _ => vec![self],
        }
    }

    /// The names of a join tree's FROM items, from left to right.
    pub fn sources(&self) -> Vec<Source> {
        self.items().into_iter().filter_map(Plan::source).collect()
    }

    /// The FROM items of a join tree that are on the nullable side of no outer join in it.
    pub fn non_nullable_items(&self) -> Vec<&Plan> {
        let Some(Logical::Join(join)) = self.logical() else { return vec![self] };
        let inputs = self.children().iter().enumerate().filter(|&(side, _)| !join.kind.null_extends(side));
        inputs.flat_map(|(_, input)| input.non_nullable_items()).collect()
    }

    /// The inputs of the inner joins at the top of a join tree, and those joins' conditions.
    pub fn inner_join_cluster(&self) -> (Vec<&Plan>, Vec<&Scalar>) {
        let (mut inputs, mut conditions, mut pending) = (Vec::new(), Vec::new(), vec![self]);
        while let Some(plan) = pending.pop() {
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
