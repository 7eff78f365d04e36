//! Turns SQL into plans shaped as `src/pg/rewrite/lift` shapes them. It panics on SQL that no test has needed.
//!
//! The tables are in [`TABLES`], and the functions that stand for facts are in `function::facts_of`. A column called
//! `n` is a numeric, whose equal values have several spellings, and one called `bits` cannot be hashed. A subquery
//! called `barrier` is a security barrier view.

mod block;
mod factory;
mod from;
mod function;
mod scalar;

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use sqlparser::ast::Statement;
use sqlparser::dialect::PostgreSqlDialect;
use sqlparser::parser::Parser;

pub use self::factory::FIRST_NEW_BLOCK;
use crate::optimizer::plan::facts::Facts;
use crate::optimizer::plan::print::Names;
use crate::optimizer::plan::{
    AggregateCall, BlockId, Column, Handle, Logical, Origin, Plan, Scalar, Source, Sublink, Window,
};

/// The positions of an index's columns.
type Index = &'static [i32];

/// Name, columns and indexes. `remote` is a table of postgres_fdw, and `file` one of another wrapper. In the others,
/// `id` is the primary key. Only that and `at` are NOT NULL.
const TABLES: &[(&str, &[&str], &[Index])] = &[
    ("t", &["id", "g", "v", "n", "bits"], &[&[1], &[2]]),
    ("u", &["id", "k"], &[&[1]]),
    ("w", &["id", "k"], &[&[1]]),
    ("log", &["id", "g", "at", "v", "x"], &[&[1], &[2, 3], &[2, 4]]),
    ("remote", &["id", "g", "v"], &[]),
    ("file", &["id", "g", "v"], &[]),
];

/// The plan shares its templates with that of `like`, so that the two can be compared.
pub fn lift(sql: &str, like: Option<&Labels>) -> (Plan, Labels) {
    let statements = Parser::parse_sql(&PostgreSqlDialect {}, sql).unwrap();
    let [Statement::Query(query)] = statements.as_slice() else { panic!("not one query: {sql}") };
    // A CTE's kind depends on how many readers follow it, so a first pass counts them.
    let mut counter = Lifter::default();
    counter.query("main", query);
    let mut lifter = Lifter { references: counter.readers_seen, ..Lifter::default() };
    lifter.labels.templates = like.map(|labels| labels.templates.clone()).unwrap_or_default();
    (lifter.query("main", query), lifter.labels)
}

#[derive(Default)]
struct Lifter {
    labels: Labels,
    /// The blocks being lifted, outermost first.
    scopes: Vec<Scope>,
    references: HashMap<BlockId, usize>,
    readers_seen: HashMap<BlockId, usize>,
}

#[derive(Default)]
struct Scope {
    id: BlockId,
    ctes: Vec<Cte>,
    /// Every column of every FROM item.
    columns: Vec<Column>,
    entries: usize,
    computed: usize,
    aggregates: Vec<AggregateCall>,
    windows: Vec<Window>,
    sublinks: Vec<Sublink>,
    hidden: Vec<Scalar>,
    read_from_inside: Vec<Scalar>,
    has_lateral: bool,
    is_tied: bool,
}

#[derive(Clone)]
struct Cte {
    name: String,
    body: BlockId,
    columns: Vec<String>,
    /// `None` inside its own body.
    reader_facts: Option<Facts>,
}

impl Lifter {
    fn scope(&mut self) -> &mut Scope {
        self.scopes.last_mut().unwrap()
    }

    fn block_id(&self) -> BlockId {
        self.scopes.last().unwrap().id
    }

    fn node(&self, operator: Logical, children: Vec<Plan>) -> Plan {
        Plan::new(operator, children, Origin { block: self.block_id(), item: 0 })
    }

    /// The blocks inside the one at `depth` depend on it.
    fn tie_to(&mut self, depth: usize) {
        self.scopes[depth + 1..].iter_mut().for_each(|scope| scope.is_tied = true);
    }

    fn handle(&self, text: &str) -> Handle {
        self.labels.handle(text)
    }

    fn new_column(&mut self, name: String) -> Column {
        self.scope().computed += 1;
        let column = Source::COMPUTED.column(self.scope().computed);
        self.labels.columns.insert((self.block_id(), column), name);
        column
    }

    fn is_called(&self, value: &Scalar, name: &str) -> bool {
        value.as_column().is_some_and(|column| self.labels.columns[&(self.block_id(), column)] == name)
    }
}

/// The names that a plan leaves out.
#[derive(Default)]
pub struct Labels {
    templates: RefCell<Vec<String>>,
    new_blocks: Cell<u32>,
    /// Each block's name.
    blocks: Vec<String>,
    columns: HashMap<(BlockId, Column), String>,
    /// What each FROM item reads, and its alias.
    sources: HashMap<(BlockId, Source), (String, String)>,
    items: HashMap<Origin, String>,
}

impl Labels {
    pub fn block(&self, block: BlockId) -> &str {
        &self.blocks[block.0 as usize]
    }

    fn handle(&self, text: &str) -> Handle {
        let mut templates = self.templates.borrow_mut();
        let index = templates.iter().position(|known| known == text).unwrap_or_else(|| {
            templates.push(text.to_owned());
            templates.len() - 1
        });
        Handle(index as u32)
    }

    fn text(&self, template: Handle) -> String {
        self.templates.borrow()[template.0 as usize].clone()
    }

    pub fn alias(&self, item: Origin) -> &str {
        &self.items[&item]
    }

    fn results(&self, block: BlockId) -> Vec<String> {
        (1..).map_while(|position| self.columns.get(&(block, Source::OUTPUT.column(position))).cloned()).collect()
    }
}

impl Names for Labels {
    fn column(&self, block: BlockId, column: Column) -> String {
        let name = &self.columns[&(block, column)];
        let has_neighbours = self.items.keys().filter(|item| item.block == block).count() > 1;
        match self.sources.get(&(block, column.source)) {
            Some((_, alias)) if has_neighbours => format!("{alias}.{name}"),
            _ => name.clone(),
        }
    }

    fn outer_column(&self, block: BlockId, column: Column) -> String {
        format!("outer.{}", self.columns[&(block, column)])
    }

    fn source(&self, block: BlockId, source: Source) -> String {
        match self.sources.get(&(block, source)) {
            Some((name, alias)) if name != alias => format!("{name} AS {alias}"),
            Some((name, _)) => name.clone(),
            None => String::new(),
        }
    }

    fn cte(&self, body: BlockId) -> String {
        self.block(body).to_owned()
    }

    fn call(&self, template: Handle, arguments: &[String]) -> String {
        arguments.iter().fold(self.text(template), |text, argument| text.replacen("{}", argument, 1))
    }
}
