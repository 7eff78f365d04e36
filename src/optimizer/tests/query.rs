//! Runs the optimizer's steps on SQL, and puts their edits into words.

use super::sql::{Labels, lift};
use crate::optimizer::decision::{Bound, TopNDecision};
use crate::optimizer::edit::{Edit, KeyPass};
use crate::optimizer::plan::print::{Printer, Tree};
use crate::optimizer::plan::{BlockId, Origin, Plan, Scalar};
use crate::optimizer::report::{Decline, Report};
use crate::optimizer::search::{self, CostOracle, early_cuts};
use crate::optimizer::{Session, Settings, push_down, settle_ctes};

pub struct Query {
    pub plan: Plan,
    pub labels: Labels,
    pub settings: Settings,
    pub effort: f64,
    pub explains: bool,
}

/// What one step did.
pub struct Run {
    pub edits: Vec<Edit>,
    /// The edits in words.
    pub effects: Vec<String>,
    pub report: Report,
}

impl Run {
    pub fn fired(&self, rule: &str) -> bool {
        self.report.fired.iter().any(|(name, _)| *name == rule)
    }

    /// The reasons that a user would be shown.
    pub fn reasons(&self) -> Vec<Decline> {
        let mut subjects: Vec<_> = self.report.declined.iter().map(|&(subject, _)| subject).collect();
        subjects.sort();
        subjects.dedup();
        subjects.into_iter().filter_map(|subject| self.report.reason(subject).cloned()).collect()
    }
}

/// A price, and the effort of each trial.
struct Oracle<F>(F, f64);

impl<F: FnMut(&[Edit]) -> Option<f64>> CostOracle for Oracle<F> {
    fn cost(&mut self, edits: &[Edit]) -> Option<f64> {
        self.0(edits)
    }

    fn effort(&self) -> f64 {
        self.1
    }
}

/// A price under which every further edit wins by far.
pub fn eager(effects: &[String]) -> Option<f64> {
    Some(1e300 / 100f64.powi(effects.len() as i32))
}

impl Query {
    /// The SQL may open with `SET field = value;` for fields of [`Settings`].
    pub fn new(sql: impl AsRef<str>) -> Self {
        let mut settings = Settings {
            partition_topn: true,
            cte_reuse: true,
            inline_threshold: 1,
            disabled_rules: Vec::new(),
            force: false,
            search_min_cost: 500.0,
            search_max_trials: 12,
            search_margin: 0.1,
        };
        let mut statements: Vec<_> = sql.as_ref().split(';').collect();
        let (plan, labels) = lift(statements.pop().unwrap());
        for statement in statements {
            match statement.trim().strip_prefix("SET ").and_then(|rest| rest.split_once(" = ")) {
                Some(("partition_topn", value)) => settings.partition_topn = value.parse().unwrap(),
                Some(("cte_reuse", value)) => settings.cte_reuse = value.parse().unwrap(),
                Some(("inline_threshold", value)) => settings.inline_threshold = value.parse().unwrap(),
                Some(("disabled_rules", value)) => settings.disabled_rules.extend(value.split(", ").map(String::from)),
                Some(("force", value)) => settings.force = value.parse().unwrap(),
                Some(("search_min_cost", value)) => settings.search_min_cost = value.parse().unwrap(),
                Some(("search_max_trials", value)) => settings.search_max_trials = value.parse().unwrap(),
                Some(("search_margin", value)) => settings.search_margin = value.parse().unwrap(),
                _ => panic!("{statement}"),
            }
        }
        Self { plan, labels, settings, effort: 0.0, explains: true }
    }

    pub fn session(&self) -> Session<'_> {
        Session { explains: self.explains, ..Session::new(&self.settings, &|| {}) }
    }

    fn run(&self, step: impl FnOnce(&mut Session) -> Vec<Edit>) -> Run {
        let mut session = self.session();
        let edits = step(&mut session);
        Run { effects: self.effects(&edits), edits, report: session.report }
    }

    pub fn settle(&self) -> Run {
        self.run(|session| settle_ctes(&self.plan, session))
    }

    /// `price` is given a trial's edits in words, and returns `None` for one that cannot be planned.
    pub fn choose(&self, price: impl Fn(&[String]) -> Option<f64>) -> Run {
        let mut oracle = Oracle(|edits: &[Edit]| price(&self.effects(edits)), self.effort);
        self.run(|session| search::choose(&self.plan, &mut oracle, session))
    }

    pub fn push_down(&self) -> Run {
        self.run(|session| push_down(&self.plan, session).1)
    }

    pub fn cut_early(&self, price: impl Fn(&[String]) -> Option<f64>) -> Run {
        let mut oracle = Oracle(|edits: &[Edit]| price(&self.effects(edits)), self.effort);
        let plan = push_down(&self.plan, &mut self.session()).0;
        self.run(|session| early_cuts::choose(early_cuts::offers(&plan, session), &mut oracle, session))
    }

    pub fn printed_after_push_down(&self) -> Vec<String> {
        Tree::of(&push_down(&self.plan, &mut self.session()).0, &self.labels).lines()
    }

    fn effects(&self, edits: &[Edit]) -> Vec<String> {
        edits.iter().flat_map(|edit| self.describe(edit)).collect()
    }

    fn describe(&self, edit: &Edit) -> Vec<String> {
        let name = |block: &BlockId| self.labels.block(*block);
        vec![match edit {
            Edit::Inline { reader, fence: None, .. } => format!("inline {}", self.labels.alias(*reader)),
            Edit::Inline { reader, cte, fence: Some(conditions) } => {
                format!("inline {} fenced [{}]", self.labels.alias(*reader), self.list(*cte, conditions, " AND "))
            }
            Edit::Store(cte) => format!("store {}", name(cte)),
            Edit::Share(blocks) => format!("share {}", blocks.iter().map(name).collect::<Vec<_>>().join(", ")),
            Edit::PassKeys(pass) => self.describe_pass(pass),
            Edit::CutEarly(cut) => {
                let list = |values: Vec<Scalar>| self.list(cut.table.block, &values, ", ");
                let partition = list(cut.partition.iter().copied().map(Scalar::Column).collect());
                let order = list(cut.order.iter().map(|&(column, _)| Scalar::Column(column)).collect());
                let bound = describe_bound(&cut.bound.map(&mut |value| list(vec![value.clone()])));
                format!("keep {bound} by [{partition}] on [{order}] where [{}]", list(cut.filter.clone()))
            }
            Edit::SharedRead { reader, .. } => format!("read {}", self.labels.alias(*reader)),
            Edit::RewriteProducer { cte, filter, pruned } => {
                let pruned: Vec<_> = pruned.iter().copied().map(Scalar::Column).collect();
                let parts = [("filter", self.list(*cte, filter, " AND ")), ("prune", self.list(*cte, &pruned, ", "))];
                let parts = parts.into_iter().filter(|(_, text)| !text.is_empty());
                return parts.map(|(verb, text)| format!("{verb} {}: {text}", name(cte))).collect();
            }
            Edit::TopN { decision, values } => return self.describe_cut(decision, values),
        }]
    }

    fn list(&self, block: BlockId, values: &[Scalar], separator: &str) -> String {
        let printer = Printer { names: &self.labels, block };
        values.iter().map(|value| printer.scalar(value)).collect::<Vec<_>>().join(separator)
    }

    fn describe_pass(&self, pass: &KeyPass) -> String {
        let clauses = self.plan.descendants().filter(|plan| plan.origin() == pass.clause);
        let all = clauses.filter_map(Plan::logical).map(|clause| clause.conditions()).find(|all| !all.is_empty());
        // The lifter orders the sides of an equality by a hash.
        let alphabetical = |&index: &usize| {
            let text = self.list(pass.clause.block, &all.unwrap()[index..=index], "");
            text.split_once(" = ").map_or(text.clone(), |(a, b)| format!("{} = {}", a.min(b), a.max(b)))
        };
        let passed: Vec<_> = pass.conditions.iter().map(alphabetical).collect();
        let subquery = self.labels.alias(Origin { item: pass.subquery, ..pass.clause });
        format!("pass {} into {subquery} ({:?})", passed.join(" AND "), pass.kind)
    }

    fn describe_cut(&self, decision: &TopNDecision, values: &[Scalar]) -> Vec<String> {
        let block = BlockId(decision.block);
        let (name, function) = (self.labels.block(block), decision.function.name());
        let bound = describe_bound(&decision.bound.map(&mut |&index| self.list(block, &values[index..=index], "")));
        let counting = if decision.counting_windows.is_empty() { "" } else { ", counting" };
        let strategies = decision.strategies.iter().map(|strategy| format!("strategy of {name}: {strategy:?}"));
        let exact = if decision.hazards.needs_exact_cut { ", exactly" } else { "" };
        let unless: String =
            decision.hazards.spoiled_functions.iter().map(|it| format!(", unless {}", it.name)).collect();
        std::iter::once(format!("cut {name}: {function} to {bound}{counting}{exact}{unless}"))
            .chain(strategies)
            .collect()
    }
}

fn describe_bound(bound: &Bound<String>) -> String {
    let all = |parts: &[Bound<String>]| parts.iter().map(describe_bound).collect::<Vec<_>>().join(", ");
    match bound {
        Bound::One => "1".to_owned(),
        Bound::Value { value, strict: false } | Bound::Limit { count: value, offset: None } => value.clone(),
        Bound::Value { value, strict: true } => format!("below {value}"),
        Bound::Limit { count, offset: Some(offset) } => format!("{count} + {offset}"),
        Bound::RunCondition => "the run condition".to_owned(),
        Bound::Least(parts) => format!("least({})", all(parts)),
        Bound::Greatest(parts) => format!("greatest({})", all(parts)),
    }
}
