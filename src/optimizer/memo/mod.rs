//! The Memo: groups of equivalent expressions, each an operator plus the groups of its children.
//!
//! An expression is stored once. So equal subplans land in one group when they are copied in, and a rule's result is
//! compared by its top operators alone, because its inputs are placeholders for groups. When a rule shows two groups to
//! be equal they merge, which can make their parents equal in turn.

mod explore;
mod offers;

use std::collections::HashMap;
use std::rc::Rc;

pub use self::offers::{Offer, Replay, Selection};

use super::plan::facts::Facts;
use super::plan::{BlockId, GroupId, Logical, Operator, Origin, Plan, Scalar};

type Signature = (Rc<Operator>, Vec<GroupId>);

struct Expression {
    operator: Rc<Operator>,
    children: Vec<GroupId>,
    group: GroupId,
    /// Where the expression first occurred.
    origin: Origin,
    /// A merge of groups has made it equal to another expression.
    is_repeat: bool,
}

struct Group {
    merged_into: Option<GroupId>,
    expressions: Vec<usize>,
    /// The expressions that have this group as a child.
    parents: Vec<usize>,
    placeholder: Plan,
}

#[derive(Default)]
pub struct Memo {
    groups: Vec<Group>,
    expressions: Vec<Expression>,
    interned: HashMap<Signature, usize>,
    /// The group of each plan that was copied in, by its address. Each entry keeps its plan alive, so that the address
    /// is not used again.
    copied: HashMap<usize, (Plan, GroupId)>,
    lookups: usize,
    offers: Vec<Offer>,
}

impl Memo {
    /// Adds the plan of a whole statement, and returns its group.
    pub fn copy_in(&mut self, root: &Plan) -> GroupId {
        let comparable = with_relative_blocks(root, &mut Vec::new());
        let group = self.insert(&comparable, None);
        for (plan, copy) in root.descendants().zip(comparable.descendants()).filter(|(plan, copy)| !plan.is(copy)) {
            self.copied.extend(self.group_of(copy).map(|group| (plan.address(), (plan.clone(), group))));
        }
        group
    }

    /// Adds `plan` as another way to compute `group`.
    pub fn add_to_group(&mut self, plan: &Plan, group: GroupId) {
        let found = self.insert(plan, Some(group));
        self.merge(found, group);
    }

    /// The group of a plan that was copied in, or of a placeholder.
    pub fn group_of(&self, plan: &Plan) -> Option<GroupId> {
        let known = plan.group().or_else(|| self.copied.get(&plan.address()).map(|&(_, group)| group));
        known.map(|group| self.find(group))
    }

    /// The number of different expressions.
    pub fn size(&self) -> usize {
        self.interned.len()
    }

    /// How many operators have been hashed and compared so far.
    pub fn lookups(&self) -> usize {
        self.lookups
    }

    fn members(&self, group: GroupId) -> impl Iterator<Item = &Expression> {
        let all = self.groups[self.find(group).0].expressions.iter().map(|&index| &self.expressions[index]);
        all.filter(|expression| !expression.is_repeat)
    }

    fn find(&self, mut group: GroupId) -> GroupId {
        while let Some(next) = self.groups[group.0].merged_into {
            group = next;
        }
        group
    }

    fn insert(&mut self, plan: &Plan, target: Option<GroupId>) -> GroupId {
        if let Some(group) = self.group_of(plan) {
            return group;
        }
        let children = plan.children().iter().map(|child| self.insert(child, None)).collect();
        let signature: Signature = (plan.operator().clone(), children);
        self.lookups += 1;
        let group = match self.interned.get(&signature) {
            Some(&index) => self.find(self.expressions[index].group),
            None => {
                let group = match target {
                    Some(group) => self.find(group),
                    None => self.new_group(plan),
                };
                self.add_expression(signature, group, plan.origin());
                group
            }
        };
        self.copied.insert(plan.address(), (plan.clone(), group));
        group
    }

    fn new_group(&mut self, member: &Plan) -> GroupId {
        let id = GroupId(self.groups.len());
        let placeholder = member.as_placeholder(id);
        self.groups.push(Group { merged_into: None, expressions: Vec::new(), parents: Vec::new(), placeholder });
        id
    }

    fn add_expression(&mut self, (operator, children): Signature, group: GroupId, origin: Origin) {
        let index = self.expressions.len();
        self.groups[group.0].expressions.push(index);
        children.iter().for_each(|child| self.groups[child.0].parents.push(index));
        self.interned.insert((operator.clone(), children.clone()), index);
        self.expressions.push(Expression { operator, children, group, origin, is_repeat: false });
    }

    fn merge(&mut self, first: GroupId, second: GroupId) {
        let mut pending = vec![(first, second)];
        while let Some((first, second)) = pending.pop() {
            let (first, second) = (self.find(first), self.find(second));
            // The older group stays, so a group's placeholder never comes to contain itself.
            let (kept, gone) = (first.min(second), first.max(second));
            if kept == gone {
                continue;
            }
            let group = &mut self.groups[gone.0];
            group.merged_into = Some(kept);
            let (expressions, parents) = (std::mem::take(&mut group.expressions), std::mem::take(&mut group.parents));
            self.groups[kept.0].expressions.extend(expressions);
            pending.extend(parents.iter().filter_map(|&parent| self.intern_again(parent)));
            self.groups[kept.0].parents.extend(parents);
        }
    }

    /// Updates an expression after a child's group has merged. If it now repeats another, returns both their groups.
    fn intern_again(&mut self, index: usize) -> Option<(GroupId, GroupId)> {
        let expression = &self.expressions[index];
        if expression.is_repeat {
            return None;
        }
        let (operator, group) = (expression.operator.clone(), expression.group);
        let children: Vec<_> = expression.children.iter().map(|&child| self.find(child)).collect();
        let old_children = std::mem::replace(&mut self.expressions[index].children, children.clone());
        self.interned.remove(&(operator.clone(), old_children));
        let twin = *self.interned.entry((operator, children)).or_insert(index);
        self.expressions[index].is_repeat = twin != index;
        Some((self.expressions[twin].group, group))
    }
}

/// `plan`, with the block of each outer reference replaced by how many levels out it is. Two copies of a subquery that
/// has a correlated one inside then have equal operators.
fn with_relative_blocks(plan: &Plan, enclosing: &mut Vec<BlockId>) -> Plan {
    let Some(operator) = plan.logical().filter(|_| plan.facts().any(Facts::OUTER_REFERENCE)) else {
        return plan.clone();
    };
    let depth = enclosing.len();
    enclosing.extend(matches!(operator, Logical::Output(_)).then_some(plan.origin().block));
    let children = plan.children().iter().map(|child| with_relative_blocks(child, enclosing)).collect();
    let levels_out = |block| enclosing.iter().rev().position(|&outer| outer == block).unwrap_or(0) as u32;
    let relative = |block, column| Scalar::Outer { block: BlockId(levels_out(block)), column };
    let operator = operator.with_scalars(|value| value.with_outer_columns(&relative));
    enclosing.truncate(depth);
    Plan::new(operator, children, plan.origin())
}
