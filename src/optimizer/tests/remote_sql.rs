//! The SQL that a foreign server gets.

use crate::optimizer::decision::{Bound, RankFunction};
use crate::optimizer::remote_sql::{Operand, RemoteCut, RemoteKey, is_cut, rank_test};

const SELECT: &str = "SELECT id, g FROM public.t WHERE ((v > $1::integer))";

fn keys(items: &[&str]) -> Vec<RemoteKey> {
    items.iter().map(|item| RemoteKey::parse(&format!(", {item}")).unwrap()).collect()
}

fn sql(partition: &[&str], order: &[&str], result_order: &[&str]) -> String {
    let (partition, order, result_order) = (&keys(partition), &keys(order), &keys(result_order));
    let function = RankFunction::Rank;
    RemoteCut { select: SELECT, width: 2, function, partition, order, test: "rank <= 2", result_order }.sql().unwrap()
}

/// A number is a constant, `?` a value that cannot be sent, and anything else a parameter. One parameter is known.
fn test_of(bound: Bound<&'static str>) -> Option<(String, Vec<&'static str>)> {
    let operand = |value: &&str| match value.parse() {
        Ok(number) => Operand::Constant(Some(number)),
        Err(_) if *value == "?" => Operand::Unknown,
        Err(_) => Operand::Parameter("bigint"),
    };
    let mut parameters = vec!["known"];
    let test = rank_test(&bound, &operand, &mut parameters);
    assert!(test.is_some() || parameters.len() == 1);
    Some((test?, parameters.split_off(1)))
}

fn at_most(value: &'static str) -> Bound<&'static str> {
    Bound::Value { value, strict: false }
}

#[test]
fn the_select_is_ranked_in_a_subquery() {
    let sql = sql(&["g ASC NULLS LAST"], &["(v + 1) DESC NULLS FIRST"], &[]);
    assert_eq!(
        sql,
        "SELECT c1, c2 FROM (SELECT rank() OVER (PARTITION BY g ORDER BY (v + 1) DESC NULLS FIRST), id, g \
         FROM public.t WHERE ((v > $1::integer))) AS winnow_cut(rank, c1, c2) WHERE rank <= 2 ORDER BY rank"
    );
    assert!(is_cut(&sql) && !is_cut(SELECT));
}

#[test]
fn an_ordered_result_is_sorted_by_copies_of_the_keys() {
    let sql = sql(&["g ASC NULLS LAST"], &[], &["g ASC NULLS LAST", "abs(v) DESC NULLS LAST"]);
    assert!(sql.starts_with("SELECT c1, c2 FROM (SELECT rank() OVER (PARTITION BY g), g, abs(v), id, g FROM"), "{sql}");
    assert!(sql.ends_with("(rank, k1, k2, c1, c2) WHERE rank <= 2 ORDER BY k1 ASC NULLS LAST, k2 DESC NULLS LAST"));
}

#[test]
fn one_ordered_row_of_each_partition_needs_no_window() {
    let keys = keys(&["g DESC NULLS FIRST", "v ASC NULLS LAST"]);
    let ((partition, order), function) = (keys.split_at(1), RankFunction::RowNumber);
    let cut =
        RemoteCut { select: SELECT, width: 2, function, partition, order, test: "rank <= 1", result_order: &keys };
    let sql = cut.sql().unwrap();
    assert_eq!(
        sql,
        SELECT.replace("SELECT", "SELECT DISTINCT ON (g)") + " ORDER BY g DESC NULLS FIRST, v ASC NULLS LAST"
    );
    assert!(is_cut(&sql) && RemoteCut { function: RankFunction::Rank, ..cut }.sql().unwrap().contains("OVER"));
}

#[test]
fn a_partition_key_keeps_its_direction_and_its_operator() {
    for key in ["DESC NULLS FIRST", "USING ~<~ NULLS LAST", r#"USING OPERATOR("a USING b".<) NULLS LAST"#] {
        let sql = sql(&[&format!(r#""g USING h ASC" {key}"#)], &["v ASC NULLS LAST"], &[]);
        let window = format!(r#"(PARTITION BY "g USING h ASC" ORDER BY "g USING h ASC" {key}, v ASC NULLS LAST)"#);
        assert!(sql.contains(&window), "{sql}");
    }
}

#[test]
fn anything_but_a_sort_key_is_refused() {
    for added in [" ORDER BY v ASC NULLS LAST FOR UPDATE", " LIMIT 1", ", v NULLS LAST", ""] {
        assert_eq!(RemoteKey::parse(added), None, "{added}");
    }
}

#[test]
fn constants_become_one_number() {
    let bound = Bound::Least(vec![at_most("7"), Bound::Value { value: "3.5", strict: true }, Bound::NONE]);
    assert_eq!(test_of(bound), Some(("rank <= 3".into(), vec![])));
    assert_eq!(test_of(at_most("-1")), Some(("rank <= 1".into(), vec![])));
    assert_eq!(test_of(at_most("1e12")), None);
}

#[test]
fn parameters_follow_those_of_the_select() {
    let bound = Bound::Greatest(vec![at_most("a"), Bound::Value { value: "b", strict: true }]);
    let expected = "(rank <= GREATEST($2::bigint, 1) OR rank < GREATEST($3::bigint, 2))";
    assert_eq!(test_of(bound), Some((expected.into(), vec!["a", "b"])));
    let (page, parameters) = test_of(Bound::Limit { count: "10", offset: Some("a") }).unwrap();
    assert!(page.contains("LEAST(10, ") && page.contains("GREATEST($2::bigint, 0)") && parameters == ["a"], "{page}");
}

#[test]
fn a_value_that_cannot_be_sent_is_no_limit_and_leaves_no_parameter() {
    let either = Bound::Greatest(vec![at_most("a"), at_most("?")]);
    assert_eq!(test_of(either.clone()), None);
    assert_eq!(test_of(Bound::Limit { count: "a", offset: Some("?") }), None);
    let expected = ("rank <= GREATEST($2::bigint, 1)".into(), vec!["b"]);
    assert_eq!(test_of(Bound::Least(vec![either, at_most("b")])), Some(expected));
}
