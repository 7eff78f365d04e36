//! Runs the exploration rules on the Memo.

use super::{Expression, Memo};
use crate::optimizer::Session;
use crate::optimizer::analysis::cte_catalog::Ctes;
use crate::optimizer::plan::{Operator, Plan};
use crate::optimizer::rules::{self, Context, Pattern, Phase};

/// Exploration stops when the Memo is this many times its first size. Nothing is wrong then, only some twins unseen.
const MOST_GROWTH: usize = 8;

/// A group may contain an expression over itself, so a chain must end somewhere.
const DEEPEST_BINDING: usize = 64;

impl Memo {
    /// Applies each rule to every expression, new ones included, and returns the names of those that fired.
    pub fn explore(&mut self, ctes: &Ctes, session: &mut Session) -> Vec<&'static str> {
        let budget = (self.expressions.len() + 16) * MOST_GROWTH;
        let rules: Vec<_> = rules::of_phase(Phase::Explore, session).collect();
        let context = Context::new(session, ctes, None);
        let mut fired = Vec::new();
        let mut index = 0;
        while index < self.expressions.len().min(budget) {
            (session.checkpoint)();
            for &rule in &rules {
                let plans = self.plans_from(&self.expressions[index], rule.pattern, DEEPEST_BINDING);
                for matched in plans.iter().filter_map(|plan| rule.pattern.bind(plan)) {
                    if let Some(result) = rule.rewrite(&matched, &context, session) {
                        self.add_to_group(&result, self.expressions[index].group);
                        fired.push(rule.name);
                    }
                }
            }
            index += 1;
        }
        fired
    }

    /// Every plan of a group that matches `pattern`, with placeholders for the pattern's leaves.
    pub fn plans_matching(&self, placeholder: &Plan, pattern: Pattern) -> Vec<Plan> {
        self.plans_of_group(placeholder, pattern, DEEPEST_BINDING)
    }

    fn plans_of_group(&self, placeholder: &Plan, pattern: Pattern, depth: usize) -> Vec<Plan> {
        if matches!(pattern, Pattern::Any) {
            return vec![placeholder.clone()];
        }
        let members = self.group_of(placeholder).into_iter().flat_map(|group| self.members(group));
        members.flat_map(|member| self.plans_from(member, pattern, depth)).collect()
    }

    /// The matching plans that start with `expression`: one for each combination of matching children.
    fn plans_from(&self, expression: &Expression, pattern: Pattern, depth: usize) -> Vec<Plan> {
        let fits = matches!(&*expression.operator, Operator::Logical(operator) if pattern.starts_with(operator));
        if !fits || expression.is_repeat || depth == 0 {
            return Vec::new();
        }
        let placeholders = expression.children.iter().map(|&child| self.groups[self.find(child).0].placeholder.clone());
        let top = Plan::with_operator(expression.operator.clone(), placeholders.collect(), expression.origin);
        let mut combinations = vec![Vec::new()];
        for (index, child) in top.children().iter().enumerate() {
            let patterns = pattern.for_child(&top, index);
            let choices: Vec<_> = patterns.flat_map(|pattern| self.plans_of_group(child, pattern, depth - 1)).collect();
            let extended = |earlier: &Vec<Plan>, choice: &Plan| [earlier, std::slice::from_ref(choice)].concat();
            combinations =
                combinations.iter().flat_map(|it| choices.iter().map(|choice| extended(it, choice))).collect();
        }
        combinations.into_iter().map(|children| top.with_children(children)).collect()
    }
}
