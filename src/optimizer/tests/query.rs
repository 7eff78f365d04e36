//! Runs the optimizer's steps on SQL.

use super::sql::{Labels, lift};
use crate::optimizer::plan::Plan;
use crate::optimizer::plan::print::Tree;
use crate::optimizer::report::{Change, Decline, Report, Rewritten};
use crate::optimizer::rules::Round;
use crate::optimizer::search::{self, CostOracle};
use crate::optimizer::{PushedDown, Session, Settings, push_down, settle_ctes};

pub struct Query {
    pub plan: Plan,
    pub labels: Labels,
    pub settings: Settings,
    pub effort: f64,
    pub explains: bool,
}

/// What one step did.
pub struct Run {
    pub result: Rewritten,
    /// What changed, in words.
    pub effects: Vec<String>,
    pub report: Report,
}

impl Run {
    pub fn fired(&self, rule: &str) -> bool {
        self.report.fired.contains(&rule)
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

impl<F: FnMut(&[Change]) -> Option<f64>> CostOracle for Oracle<F> {
    fn cost(&mut self, rewritten: &Rewritten) -> Option<f64> {
        self.0(&rewritten.changes)
    }

    fn effort(&self) -> f64 {
        self.1
    }
}

/// A price under which every further change wins by far.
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
        let (plan, labels) = lift(statements.pop().unwrap(), None);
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
        Session { explains: self.explains, verifies: true, ..Session::new(&self.settings, &self.labels, &|| {}) }
    }

    fn run(&self, step: impl FnOnce(&mut Session) -> Rewritten) -> Run {
        let mut session = self.session();
        let result = step(&mut session);
        assert_eq!(session.report.broken, None);
        Run { effects: self.labels.effects_of_changes(&result.changes), result, report: session.report }
    }

    pub fn settle(&self) -> Run {
        self.run(|session| settle_ctes(&self.plan, session))
    }

    /// `price` is given a trial's changes in words, and returns `None` for one that cannot be planned.
    pub fn choose(&self, price: impl Fn(&[String]) -> Option<f64>) -> Run {
        self.search(&self.plan, Round::BeforeCuts, price)
    }

    pub fn choose_after_cuts(&self, price: impl Fn(&[String]) -> Option<f64>) -> Run {
        self.search(&self.pushed_down().cuts_alone().unwrap(), Round::AfterCuts, price)
    }

    pub fn search(&self, plan: &Plan, round: Round, price: impl Fn(&[String]) -> Option<f64>) -> Run {
        let mut oracle = Oracle(|changes: &[Change]| price(&self.labels.effects_of_changes(changes)), self.effort);
        self.run(|session| search::choose(plan, round, &mut oracle, session))
    }

    pub fn push_down(&self) -> Run {
        let mut session = self.session();
        let pushed = push_down(&self.plan, &mut session);
        assert_eq!(session.report.broken, None);
        let result = Rewritten::unchanged(&pushed.in_blocks(&self.labels).unwrap());
        Run { effects: self.labels.effects_of_push_down(&pushed), result, report: session.report }
    }

    pub fn pushed_down(&self) -> PushedDown {
        push_down(&self.plan, &mut self.session())
    }

    pub fn printed_after_push_down(&self) -> Vec<String> {
        Tree::of(&self.pushed_down().plan, &self.labels).lines()
    }
}
