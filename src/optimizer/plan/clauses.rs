//! What a block's clauses say when they are taken together, and changes to all of them at once.

use std::collections::BTreeSet;

use super::facts::Facts;
use super::{Block, Key, Logical, Plan, Scalar, Source};

impl Block {
    /// The block with `change` applied to each expression of its clauses after FROM.
    pub fn with_scalars(&self, change: &impl Fn(&Scalar) -> Scalar) -> Option<Self> {
        fn changed(plan: &Plan, change: &impl Fn(&Scalar) -> Scalar) -> Option<Plan> {
            let Some(input) = plan.input() else { return Some(plan.clone()) };
            Some(Plan::new(plan.logical()?.with_scalars(change), vec![changed(input, change)?], plan.origin()))
        }
        let (from, ctes, sublinks, hidden) = (vec![Plan::one_row(self.id)], Vec::new(), Vec::new(), Vec::new());
        let clauses = Self::of(&changed(&Self { from, ctes, sublinks, hidden, ..self.clone() }.into_plan()?, change)?)?;
        let Self { from, ctes, sublinks, hidden, .. } = self.clone();
        Some(Self { from, ctes, sublinks, hidden, ..clauses })
    }

    /// Every expression of the block itself.
    pub fn scalars(&self) -> Vec<Scalar> {
        let plan = self.clone().into_plan();
        plan.iter().flat_map(Plan::own_subplans).filter_map(Plan::logical).flat_map(Logical::scalars).cloned().collect()
    }

    /// Drops the subqueries that no expression names any more.
    pub fn drop_unused_sublinks(&mut self) {
        if !self.sublinks.is_empty() {
            let used = BTreeSet::from_iter(self.scalars().iter().flat_map(Scalar::sublinks));
            self.sublinks.retain(|sublink| used.contains(&sublink.number));
        }
    }

    pub fn has_lateral_item(&self) -> bool {
        !self.hidden.is_empty()
            || self.items().any(|item| item.properties().outer.iter().any(|&(read, _)| read == self.id))
    }

    pub fn is_set_operation(&self) -> bool {
        self.items().any(|item| matches!(item.input().and_then(Plan::logical), Some(Logical::Union(_))))
    }

    /// Whether it aggregates without GROUP BY, and so returns one row at most.
    pub fn aggregates_to_one_row(&self) -> bool {
        self.aggregate.as_ref().is_some_and(|it| it.keys.is_empty() && it.grouping_sets.is_none())
            && !self.returns_sets()
    }

    /// Whether it aggregates or removes duplicates, and WHERE leaves one value of each key, so that at most one row
    /// comes.
    pub fn has_one_group(&self) -> bool {
        let is_pinned = |key: &Key| {
            key.standard && self.filter.iter().flat_map(Scalar::pinned_values).any(|it| it == self.expanded(&key.value))
        };
        let groups = self.aggregate.iter().map(|aggregate| &aggregate.keys);
        let mut lists = groups.chain(self.distinct.iter().map(|distinct| &distinct.keys));
        let has_grouping_sets = self.aggregate.as_ref().is_some_and(|it| it.grouping_sets.is_some());
        !has_grouping_sets && !self.returns_sets() && lists.any(|keys| keys.iter().all(is_pinned))
    }

    /// Whether the clauses after GROUP BY read nothing but its keys and aggregates. SQL also allows the columns of a
    /// table whose primary key is among the keys.
    pub fn reads_only_groups(&self) -> bool {
        fn is_grouped(value: &Scalar, keys: &[Key]) -> bool {
            keys.iter().any(|key| key.value == *value)
                || value.as_column().is_none_or(|it| it.source == Source::COMPUTED)
                    && value.arguments().iter().all(|it| is_grouped(it, keys))
        }
        let Some(aggregate) = &self.aggregate else { return true };
        let (from, filter, hidden) = (vec![Plan::one_row(self.id)], Vec::new(), Vec::new());
        let above = Self { from, filter, hidden, aggregate: None, ..self.clone() }.scalars();
        above
            .into_iter()
            .chain(self.output.columns.iter().copied().map(Scalar::Column))
            .all(|it| is_grouped(&it, &aggregate.keys))
    }

    /// Whether a target is a set-returning function.
    pub fn returns_sets(&self) -> bool {
        self.projections.iter().any(|projection| projection.value.facts().any(Facts::RETURNS_SET))
    }

    /// The keys of ORDER BY, each with the expression that it sorts by.
    pub fn expanded_order(&self) -> Vec<Key> {
        self.order.iter().map(|key| Key { value: self.expanded(&key.value).clone(), ..key.clone() }).collect()
    }

    /// The facts of HAVING and of the projections, without those of the aggregates that they read.
    pub fn facts_of_results(&self) -> Facts {
        self.having.iter().chain(self.projections.iter().map(|it| &it.value)).map(Scalar::facts).collect()
    }
}
