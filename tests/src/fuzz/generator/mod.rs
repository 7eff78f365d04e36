//! Generates statements whose result SQL determines, and that raise no error under any of stock's plans.
//!
//! Every relation's rows are determined up to equal values: whatever depends on order has its ties broken, or sees
//! only tied rows that are alike. No expression tells equal values apart, and the outermost SELECT prints them alike.
//! `raising` and `volatile` say why errors and counts of calls do not depend on the plan either.

mod bounded;
mod companion;
mod expression;
mod from;
mod function;
mod grouping;
mod latest;
mod once;
mod predicate;
mod query;
mod raising;
mod set_operation;
mod sharing;
mod statement;
mod view;
mod volatile;
mod window;

use std::collections::BTreeSet;

use self::once::Level;
use super::choices::{Choices, Chooser};
use super::schema::{Relation, Schema, SortKey, Value};
use super::trial::{Shape, Trial};

pub fn generate(schema: &Schema, chooser: Chooser) -> (Trial, Choices) {
    let mut generator = Generator {
        schema,
        chooser,
        depth: 0,
        ctes: Vec::new(),
        outer: Vec::new(),
        names: 0,
        parameters: false,
        twist: Twist::None,
        in_view: false,
        marks_rows: false,
        definitions: Vec::new(),
        shapes: BTreeSet::new(),
    };
    let trial = generator.trial();
    (trial, generator.chooser.into_choices())
}

struct Cte {
    relation: Relation,
    references: usize,
}

/// How a subquery that is generated again differs from the first.
#[derive(Clone, Copy, PartialEq)]
enum Twist {
    None,
    CommuteJoins,
    OtherConstants,
}

struct Generator<'a> {
    schema: &'a Schema,
    chooser: Chooser,
    /// How many more levels of subqueries may follow.
    depth: usize,
    ctes: Vec<Cte>,
    /// The columns of enclosing queries.
    outer: Vec<Value>,
    names: usize,
    parameters: bool,
    twist: Twist,
    /// A view's definition can have no parameters.
    in_view: bool,
    /// Whether the statement locks or changes joined rows. It then computes every column of its subqueries.
    marks_rows: bool,
    /// The CREATE VIEW and CREATE FUNCTION statements so far.
    definitions: Vec<String>,
    shapes: BTreeSet<Shape>,
}

/// Each setting, and its chance in a hundred. Starting workers is slow, so most parallel plans run in the leader.
const SETTINGS: [(&str, usize); 9] = [
    ("max_parallel_workers = 0", 90),
    ("enable_seqscan = off", 20),
    ("enable_hashjoin = off", 20),
    ("enable_mergejoin = off", 20),
    ("enable_hashagg = off", 10),
    ("enable_material = off", 10),
    ("enable_sort = off", 5),
    ("parallel_leader_participation = off", 20),
    ("winnow.inline_cte_referenced_threshold = 0", 5),
];

impl Generator<'_> {
    fn trial(&mut self) -> Trial {
        self.depth = 1 + self.weighted(&[4, 5, 2]);
        let (statement, ordered) = match self.weighted(&[78, 15, 3, 6, 22]) {
            1 => (self.modification(), false),
            kind => {
                let relation = match kind {
                    0 => self.query(),
                    2 => self.locking_query(),
                    3 => self.counted_query(),
                    _ => self.once(Level::Statement),
                };
                self.part("output", |this| this.output(relation))
            }
        };
        let mut settings: Vec<_> = self.part("settings", |this| {
            SETTINGS.into_iter().filter(|(_, chance)| this.chance(*chance)).map(|(setting, _)| setting).collect()
        });
        let arguments = self.parameters.then(|| {
            if !self.chance(20) {
                settings.push("plan_cache_mode = force_generic_plan");
            }
            let bound = self.pick(&["2", "1", "3", "0", "50", "NULL"]);
            let key = self.pick(&["1", "0", "2", "4", "-1", "NULL"]);
            let list = self.pick(&["'{1,2}'", "'{3,NULL,0,3}'", "'{5}'", "'{}'", "NULL"]);
            format!("{bound}, {key}, {list}")
        });
        let (definitions, shapes) = (std::mem::take(&mut self.definitions), std::mem::take(&mut self.shapes));
        Trial { statement, definitions, arguments, settings, ordered, shapes }
    }

    fn output(&mut self, relation: Relation) -> (String, bool) {
        let prints_alike = relation.columns.iter().all(|column| column.class.canonical("").is_none());
        if prints_alike && !self.chance(40) {
            return (relation.sql, false);
        }
        let from = self.derived(relation);
        // What a statement with counted calls leaves unread would change their number.
        let may_narrow = !self.shapes.contains(&Shape::VolatileCall);
        let columns = if self.chance(40) && may_narrow { self.some(&from.columns, 3) } else { from.columns };
        let shown = list(&columns, |column| column.class.canonical(&column.sql).unwrap_or_else(|| column.sql.clone()));
        let ordered = self.chance(40);
        let order = if ordered { list(&self.sort_keys(columns), SortKey::sql) } else { String::new() };
        (format!("SELECT {shown} FROM {}{}", from.sql, clause("ORDER BY", &order)), ordered)
    }

    /// Records the choices of `make` apart, so that shrinking them leaves the others in place.
    fn part<T>(&mut self, kind: &'static str, make: impl FnOnce(&mut Self) -> T) -> T {
        let part = self.chooser.begin_part(kind);
        let (made, part) = self.choosing(part, make);
        self.chooser.finish_part(part);
        made
    }

    fn choosing<T>(&mut self, chooser: Chooser, make: impl FnOnce(&mut Self) -> T) -> (T, Chooser) {
        let own = std::mem::replace(&mut self.chooser, chooser);
        let made = make(self);
        (made, std::mem::replace(&mut self.chooser, own))
    }

    /// Runs `make` one level down, where `columns` are outer references too.
    fn below<T>(&mut self, columns: &[Value], make: impl FnOnce(&mut Self) -> T) -> T {
        let (depth, visible) = (self.depth, self.outer.len());
        // A correlated subquery runs for every outer row, so it stays simple.
        self.depth = depth.saturating_sub(1).min(if columns.is_empty() { depth } else { 1 });
        self.outer.extend_from_slice(columns);
        let made = make(self);
        self.outer.truncate(visible);
        self.depth = depth;
        made
    }

    /// Calls `make` twice with the same choices.
    fn twice<T>(&mut self, kind: &'static str, make: impl Fn(&mut Self, usize) -> T) -> [T; 2] {
        let first = self.part(kind, |this| make(this, 0));
        let again = self.chooser.repeat_last_part();
        [first, self.choosing(again, |this| this.part(kind, |this| make(this, 1))).0]
    }

    fn note(&mut self, shape: Shape) {
        self.shapes.insert(shape);
    }

    fn weighted(&mut self, weights: &[usize]) -> usize {
        self.chooser.weighted(weights)
    }

    fn chance(&mut self, percent: usize) -> bool {
        self.weighted(&[100 - percent, percent]) == 1
    }

    fn position(&mut self, length: usize) -> usize {
        self.weighted(&vec![1; length])
    }

    fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        items[self.position(items.len())].clone()
    }

    fn name(&mut self, prefix: &str) -> String {
        self.names += 1;
        format!("{prefix}{}", self.names)
    }
}

/// `weight` where an alternative is possible, and otherwise zero.
fn when(possible: bool, weight: usize) -> usize {
    if possible { weight } else { 0 }
}

fn list<T>(items: &[T], sql: impl Fn(&T) -> String) -> String {
    items.iter().map(sql).collect::<Vec<_>>().join(", ")
}

fn names(values: &[Value]) -> String {
    list(values, |value| value.sql.clone())
}

/// Appends the values that are not there yet.
fn add_new(values: &mut Vec<Value>, more: impl IntoIterator<Item = Value>) {
    for value in more {
        if values.iter().all(|other| other.sql != value.sql) {
            values.push(value);
        }
    }
}

fn clause(keyword: &str, body: &str) -> String {
    if body.is_empty() { String::new() } else { format!(" {keyword} {body}") }
}

/// A query that returns `outputs` as c1, c2 and so on. `head` is SELECT, with any DISTINCT.
fn select(head: &str, outputs: &[Value], rest: &str, rows: usize) -> Relation {
    let columns: Vec<_> =
        (1..).zip(outputs).map(|(number, output)| Value { sql: format!("c{number}"), ..output.clone() }).collect();
    let pairs: Vec<_> = outputs.iter().zip(&columns).collect();
    let targets = list(&pairs, |(output, column)| format!("{} AS {}", output.sql, column.sql));
    Relation { sql: format!("{head} {targets} FROM {rest}"), columns, rows }
}
