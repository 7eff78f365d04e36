//! The shapes that rules ask for, and what a shape binds.

use crate::optimizer::plan::{
    Aggregate, CteConsumer, CteProducer, Distinct, Filter, GroupId, Join, Limit, Logical, Output, PartitionTopN, Plan,
    Scan, Subquery, Window,
};
use crate::optimizer::report::Decline;

#[derive(Clone, Copy)]
pub enum Pattern {
    /// A leaf, which matches any plan.
    Any,
    /// An operator that passes the test, whose first children match these patterns. Any further child is a leaf.
    Operator(fn(&Logical) -> bool, &'static [Pattern]),
    /// One or more operators that pass the test, each the input of the one before, and then the pattern.
    Chain(fn(&Logical) -> bool, &'static Pattern),
}

/// `operator!(Join, [left, right])` is the pattern for a Join whose children match those two.
macro_rules! operator {
    ($kind:ident $(, [$($child:expr),+])?) => {
        $crate::optimizer::rules::Pattern::Operator(
            |operator| matches!(operator, $crate::optimizer::plan::Logical::$kind(..)),
            &[$($($child),+)?],
        )
    };
}
pub(in crate::optimizer) use operator;

impl Pattern {
    /// Whether the operator can be the top of a match.
    pub fn starts_with(&self, operator: &Logical) -> bool {
        match self {
            Self::Any => true,
            Self::Operator(test, _) | Self::Chain(test, _) => test(operator),
        }
    }

    /// The patterns of which the child at `index` must match one, below a `parent` that matches the top of this one.
    pub fn for_child(self, parent: &Plan, index: usize) -> impl Iterator<Item = Pattern> + use<> {
        let (first, second) = match self {
            Self::Operator(_, children) => (children.get(index).copied().unwrap_or(Self::Any), None),
            Self::Chain(_, end) if index == parent.input_index() => (*end, Some(self)),
            _ => (Self::Any, None),
        };
        std::iter::once(first).chain(second)
    }

    pub fn matches(self, plan: &Plan) -> bool {
        let has_enough_children = match self {
            Self::Any => return true,
            Self::Operator(_, children) => children.len() <= plan.children().len(),
            Self::Chain(..) => plan.input().is_some(),
        };
        let child_matches = |(index, child)| self.for_child(plan, index).any(|pattern| pattern.matches(child));
        plan.logical().is_some_and(|operator| self.starts_with(operator))
            && has_enough_children
            && plan.children().iter().enumerate().all(child_matches)
    }

    pub fn bind(self, plan: &Plan) -> Option<Match> {
        self.matches(plan).then(|| {
            let mut matched = Match { top: plan.clone(), operators: Vec::new(), leaves: Vec::new() };
            matched.add(self, plan);
            matched
        })
    }
}

/// A plan that matches a pattern, and its parts. Both lists run from the top down, and from left to right.
pub struct Match {
    top: Plan,
    /// The subplans whose top operators the pattern names.
    operators: Vec<Plan>,
    /// Inside the Memo these are placeholders for groups.
    leaves: Vec<Plan>,
}

impl Match {
    fn add(&mut self, pattern: Pattern, plan: &Plan) {
        if matches!(pattern, Pattern::Any) {
            return self.leaves.push(plan.clone());
        }
        self.operators.push(plan.clone());
        for (index, child) in plan.children().iter().enumerate() {
            let fitting = pattern.for_child(plan, index).find(|pattern| pattern.matches(child));
            self.add(fitting.unwrap_or(Pattern::Any), child);
        }
    }

    /// Makes the whole match, and each leaf, a placeholder for its group.
    pub fn with_placeholders(mut self, group_of: impl Fn(&Plan) -> Option<GroupId>) -> Self {
        for plan in self.leaves.iter_mut().chain([&mut self.top]) {
            *plan = group_of(plan).map_or(plan.clone(), |group| plan.as_placeholder(group));
        }
        self
    }

    /// The whole plan that matched.
    pub fn plan(&self) -> &Plan {
        &self.top
    }

    /// The first operator of this type that the pattern names.
    pub fn operator<T: OperatorKind + ?Sized>(&self) -> Result<&T, Decline> {
        self.operators.iter().filter_map(Plan::logical).find_map(T::of).ok_or(Decline::NotApplicable)
    }

    pub fn leaves<const N: usize>(&self) -> Result<[Plan; N], Decline> {
        self.leaves.clone().try_into().map_err(|_| Decline::NotApplicable)
    }

    /// The subplan at the pattern's last operator.
    pub fn last(&self) -> &Plan {
        self.operators.last().unwrap_or(&self.top)
    }

    /// The subplans at the pattern's other operators, from the top down.
    pub fn above_last(&self) -> &[Plan] {
        self.operators.split_last().map_or(&[], |(_, above)| above)
    }

    /// The whole plan, with `new` in place of [`last`](Self::last).
    pub fn with_last(&self, new: &Plan) -> Plan {
        self.top.with_replaced(self.last(), new)
    }

    /// A new operator in the place of the whole match.
    pub fn replaced_by(&self, operator: Logical, children: impl Into<Vec<Plan>>) -> Plan {
        Plan::new(operator, children.into(), self.top.origin())
    }
}

/// The data of one kind of operator.
pub trait OperatorKind {
    fn of(operator: &Logical) -> Option<&Self>;
}

macro_rules! operator_kinds {
    ($($variant:ident: $data:ty),+ $(,)?) => {
        $(impl OperatorKind for $data {
            fn of(operator: &Logical) -> Option<&Self> {
                if let Logical::$variant(data) = operator { Some(data) } else { None }
            }
        })+
    };
}

operator_kinds! {
    Aggregate: Aggregate, CteConsumer: CteConsumer, CteProducer: CteProducer, Distinct: Distinct, Filter: Filter,
    Join: Join, Limit: Limit, Output: Output, PartitionTopN: PartitionTopN, Scan: Scan, Subquery: Subquery,
    Window: [Window],
}
