//! The settings that turn rules on and off. Each `fires` case also checks that its rule can be disabled.

use super::query::{Query, eager};
use crate::optimizer::report::Decline;
use crate::optimizer::rules::{self, CatalogDetail, Feature, Phase, RULES};
use crate::optimizer::{Session, push_down};

const TOP_N: &str = "SELECT DISTINCT ON (g) * FROM t ORDER BY g, v";
const RANKED: &str = "(SELECT g, rank() OVER (PARTITION BY g ORDER BY v) AS place FROM t)";
const READ_TWICE: &str = "WITH c AS (SELECT g, v FROM t) SELECT a.g FROM c a, c b WHERE a.g = 1 AND b.g = 1";
const REPEATED: &str = "SELECT * FROM (SELECT max(v) FROM t) a, (SELECT max(v) FROM t) b";

/// Gives work to both families of rules, in every step.
fn mixed(setting: &str) -> Vec<String> {
    let query = Query::new(format!(
        "{setting} WITH once AS (SELECT k FROM u), c AS (SELECT k FROM w)
         SELECT * FROM once JOIN {RANKED} r ON r.g = once.k, c a, c b WHERE r.place = 1"
    ));
    let mut effects = [query.settle().effects, query.choose(eager).effects, query.push_down().effects].concat();
    effects.iter_mut().for_each(|effect| effect.truncate(effect.find(' ').unwrap()));
    effects.sort();
    effects.dedup();
    effects
}

#[test]
fn each_enable_flag_stops_its_own_family_alone() {
    assert_eq!(mixed(""), ["cut", "inline", "pass", "read", "strategy"]);
    assert_eq!(mixed("SET partition_topn = false;"), ["inline", "read"]);
    // A CTE that PostgreSQL would inline must not hide a window.
    assert_eq!(mixed("SET cte_reuse = false;"), ["cut", "inline", "pass", "strategy"]);
    assert_eq!(mixed("SET cte_reuse = false; SET partition_topn = false; SET force = true;"), [""; 0]);
}

#[test]
fn the_reason_names_the_setting() {
    let reasons = |setting: &str, sql: &str| Query::new(format!("SET {setting}; {sql}")).push_down().reasons();
    assert_eq!(reasons("partition_topn = false", TOP_N), [Decline::SettingOff("winnow.enable_partition_topn")]);
    assert_eq!(reasons("cte_reuse = false", READ_TWICE), [Decline::SettingOff("winnow.enable_cte_reuse")]);
    assert_eq!(
        reasons("disabled_rules = filter_through_window", &format!("SELECT * FROM {RANKED} r WHERE place = 1")),
        [Decline::RuleDisabled("filter_through_window")]
    );
}

#[test]
fn a_disabled_rule_is_not_tried_while_planning() {
    let mut query = Query::new(format!("SET disabled_rules = distinct_on_as_topn; {TOP_N}"));
    assert_eq!(query.push_down().reasons(), [Decline::RuleDisabled("distinct_on_as_topn")]);
    query.explains = false;
    let tried: Vec<_> = rules::of_phase(Phase::PushDown, &query.session()).map(|rule| rule.name).collect();
    assert!(tried.contains(&"filter_through_window") && !tried.contains(&"distinct_on_as_topn"), "{tried:?}");
    assert_eq!(query.push_down().reasons(), []);
}

#[test]
fn sharing_does_not_count_on_a_disabled_rule_to_prune_a_column_that_can_raise() {
    let twice = "SELECT a.top, b.top FROM (SELECT max(v) AS top, max(1 / v) FROM t) a,
                                          (SELECT max(v) AS top, max(1 / v) FROM t) b";
    let effects = |setting: &str| Query::new(format!("{setting} {twice}")).choose(eager).effects;
    assert_eq!(effects(""), ["share a, b"]);
    assert_eq!(effects("SET disabled_rules = prune_producer_columns;"), [""; 0]);
}

#[test]
fn disabling_one_rule_leaves_the_others() {
    let effects = |rules: &str| Query::new(format!("SET disabled_rules = {rules}; {READ_TWICE}")).push_down().effects;
    assert_eq!(effects("filter_into_producer"), ["prune c: v", "read a", "read b"]);
    assert_eq!(effects("prune_producer_columns, shared_cte_scan"), ["filter c: g = 1"]);
}

#[test]
fn a_cut_without_a_strategy_is_no_decision() {
    let run = Query::new(format!("SET disabled_rules = hash_topn, index_topn; {TOP_N}")).push_down();
    assert_eq!(run.effects, [""; 0]);
    assert_eq!(run.reasons(), [Decline::RuleDisabled("hash_topn")]);
}

#[test]
fn the_threshold_is_the_most_references_that_are_inlined() {
    let effects = |threshold: usize| {
        let ctes = "once AS (SELECT k FROM u), twice AS (SELECT k FROM w), thrice AS (SELECT g FROM t)";
        let readers = "once, twice a, twice b, thrice x, thrice y, thrice z";
        Query::new(format!("SET inline_threshold = {threshold}; WITH {ctes} SELECT * FROM {readers}")).settle().effects
    };
    assert_eq!(effects(0), ["store once"]);
    assert_eq!(effects(1), ["inline once"]);
    // What PostgreSQL would inline is settled first, in a round of its own.
    assert_eq!(effects(2), ["inline once"]);
    let next_round = "WITH twice AS (SELECT k FROM w), thrice AS (SELECT g FROM t)
                      SELECT * FROM twice a, twice b, thrice x, thrice y, thrice z";
    assert_eq!(
        Query::new(format!("SET inline_threshold = 2; {next_round}")).settle().effects,
        ["inline a", "inline b"]
    );
}

#[test]
fn force_takes_our_alternatives_without_asking_for_costs() {
    let effects = |sql: &str| Query::new(format!("SET force = true; {sql}")).choose(|_| panic!("a trial")).effects;
    assert_eq!(effects(REPEATED), ["share a, b"]);
    assert_eq!(effects(&format!("SELECT * FROM u JOIN {RANKED} r ON r.g = u.k")), ["pass g = outer.k into r"]);
    assert_eq!(effects(READ_TWICE), [""; 0]);
}

#[test]
fn force_makes_nothing_legal() {
    let sql = "SET force = true; SELECT * FROM (SELECT max(volatile()) FROM t) a, (SELECT max(volatile()) FROM t) b";
    let run = Query::new(sql).choose(eager);
    assert_eq!((run.reasons(), run.effects), (vec![Decline::SideEffects], Vec::new()));
}

#[test]
fn no_rule_fires_in_a_statement_that_triggers_none() {
    let query = Query::new(TOP_N);
    let mut session = Session { is_triggered: false, ..query.session() };
    assert!(!push_down(&query.plan, &mut session).has_cut());
    assert_eq!(session.report.declined[0].1, Decline::NotTriggered("distinct_on_as_topn"));
}

#[test]
fn indexes_are_looked_up_only_for_a_rule_whose_trigger_holds() {
    let detail = |features: &[Feature]| {
        CatalogDetail::from_iter(RULES.iter().map(|rule| rule.trigger.catalog_detail(&|it| features.contains(&it))))
    };
    assert_eq!(detail(&[Feature::Rank]), CatalogDetail::empty());
    assert_eq!(detail(&[Feature::RereadCte, Feature::SeveralItems]), CatalogDetail::empty());
    assert_eq!(detail(&[Feature::Rank, Feature::SeveralItems]), CatalogDetail::INDEXES);
}
