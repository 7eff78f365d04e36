//! Runs rules on the Memo.

use std::collections::HashMap;

use super::{Expression, Memo};
use crate::optimizer::Session;
use crate::optimizer::analysis::cte_catalog::Ctes;
use crate::optimizer::analysis::demand::Demand;
use crate::optimizer::plan::{GroupId, Operator, Plan};
use crate::optimizer::rules::{self, Context, Pattern, Phase};

/// For each group, the demand on every block of the query that belongs to it.
pub type Occurrences = HashMap<GroupId, Vec<Demand>>;

/// Exploration stops when the Memo is this many times its first size. Nothing is wrong then, only some twins unseen.
const MOST_GROWTH: usize = 8;

/// A group may contain an expression over itself, so a chain must end somewhere.
const DEEPEST_BINDING: usize = 64;

impl Memo {
    /// Applies each rule of the phase to every expression, new ones included, and returns the names of those that fired.
    pub fn apply_rules(
        &mut self,
        phase: Phase,
        ctes: &Ctes,
        occurrences: &Occurrences,
        session: &mut Session,
    ) -> Vec<&'static str> {
        let budget = (self.expressions.len() + 16) * MOST_GROWTH;
        let rules: Vec<_> = rules::of_phase(phase, session).collect();
        let mut fired = Vec::new();
        let mut index = 0;
        while index < self.expressions.len().min(budget) {
            (session.checkpoint)();
            for &rule in &rules {
                let group = self.find(self.expressions[index].group);
                let demands = occurrences.get(&group).map_or([].as_slice(), Vec::as_slice);
                let context = Context { settings: session.settings, ctes, place: None, group: Some((group, demands)) };
                for binding in self.bind(&self.expressions[index], rule.pattern, DEEPEST_BINDING) {
                    if let Some(result) = rule.attempt(&binding, &context, session) {
                        self.add_to_group(&result, group);
                        fired.push(rule.name);
                    }
                }
            }
            index += 1;
        }
        fired
    }

    /// Every plan that starts with `expression` and matches `pattern`, with placeholders for what the pattern leaves free.
    fn bind(&self, expression: &Expression, pattern: Pattern, depth: usize) -> Vec<Plan> {
        let Operator::Logical(operator) = &*expression.operator else { return Vec::new() };
        let next_patterns = pattern.after(operator);
        if next_patterns.is_empty() || expression.is_repeat || depth == 0 {
            return Vec::new();
        }
        let placeholders = expression.children.iter().map(|&child| self.groups[self.find(child).0].placeholder.clone());
        let top = Plan::with_operator(expression.operator.clone(), placeholders.collect(), expression.origin);
        let mut bindings = Vec::new();
        for next in next_patterns {
            match (next, expression.children.get(top.input_index())) {
                (Pattern::Any, _) => bindings.push(top.clone()),
                (_, Some(&input)) => {
                    let inputs = self.members(input).flat_map(|member| self.bind(member, next, depth - 1));
                    bindings.extend(inputs.map(|input| top.with_input(input)));
                }
                _ => {}
            }
        }
        bindings
    }
}
