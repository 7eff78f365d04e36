//! Lifts an analyzed Query into the optimizer's logical plan. It changes nothing in the Query.

mod aggregate;
mod block;
mod call;
mod from;
mod names;
mod scalar;
mod window;

use std::collections::HashMap;
use std::rc::Rc;

use pgrx::pg_sys::{Oid, Query, RangeTblEntry};

pub use self::block::lifted_key;
pub use self::call::OpenCall;
pub use self::names::QueryNames;
pub use self::scalar::sublink_call;
use super::blocks::QueryBlocks;
use super::templates::Templates;
use crate::optimizer::plan::facts::Facts;
use crate::optimizer::plan::{
    AggregateCall, BlockId, Column, Origin, Plan, Relation, Scalar, Source, Sublink, WindowFunction,
};
use crate::optimizer::rules::CatalogDetail;
use crate::pg::ffi::node::Node;
use crate::pg::report::setback::Setback;

/// A statement with deeper or more expressions is left to PostgreSQL.
const DEEPEST_EXPRESSION: usize = 200;
const MOST_EXPRESSION_NODES: usize = 100_000;

pub struct Lifted {
    pub plan: Plan,
    pub blocks: QueryBlocks,
    /// By block id: the block's plan, and the name of each of its range table entries.
    parts: HashMap<BlockId, (Plan, Vec<Source>)>,
    computed: HashMap<(BlockId, Column), Label>,
}

impl Lifted {
    /// `None` for a block that a rule has made.
    pub fn plan_of(&self, block: BlockId) -> Option<&Plan> {
        self.parts.get(&block).map(|(plan, _)| plan)
    }

    /// The names of the block's range table entries, in their order.
    pub fn sources_of(&self, block: BlockId) -> &[Source] {
        self.parts.get(&block).map_or(&[], |(_, sources)| sources)
    }

    pub fn entry(&self, block: BlockId, source: Source) -> Option<Node<RangeTblEntry>> {
        let index = self.sources_of(block).iter().position(|&known| known == source)?;
        self.blocks.block(block).query.entry_at(index + 1)
    }
}

/// How to print a computed column.
enum Label {
    Named(Node<pgrx::pg_sys::TargetEntry>),
    Value(Scalar),
}

pub fn lift(blocks: QueryBlocks, templates: &Templates, catalog_detail: CatalogDetail) -> Result<Lifted, Setback> {
    let mut lifter = Lifter {
        blocks: &blocks,
        templates,
        scopes: Vec::new(),
        reader_facts: HashMap::new(),
        relations: HashMap::new(),
        parts: HashMap::new(),
        computed: HashMap::new(),
        nodes: 0,

        setback: None,
        catalog_detail,
    };
    let Some(plan) = lifter.block(blocks.block(BlockId(0)).query) else {
        let block = lifter.origin(0).block.0;
        return Err(lifter.setback.unwrap_or_else(|| Setback::Broken(format!("could not lift query block {block}"))));
    };
    // A block that the plan lacks could hold a reader that no rule knows of.
    if lifter.parts.len() != blocks.all.len() {
        return Err(Setback::Unsupported("a subquery outside its FROM lists and expressions"));
    }
    let Lifter { parts, computed, .. } = lifter;
    Ok(Lifted { plan, blocks, parts, computed })
}

/// A method that returns `None` has either called [`Lifter::step_aside`], or found an invariant broken.
struct Lifter<'a> {
    blocks: &'a QueryBlocks,
    templates: &'a Templates,
    /// The blocks being lifted, outermost first.
    scopes: Vec<Scope>,
    /// By CTE body: the facts that its readers take on.
    reader_facts: HashMap<BlockId, Facts>,
    /// By table, and whether its children are read too. A statement may name one table dozens of times.
    relations: HashMap<(Oid, bool), Rc<Relation>>,
    parts: HashMap<BlockId, (Plan, Vec<Source>)>,
    computed: HashMap<(BlockId, Column), Label>,
    nodes: usize,

    setback: Option<Setback>,
    catalog_detail: CatalogDetail,
}

/// What lifting one block's expressions has found so far.
struct Scope {
    id: BlockId,
    query: Node<Query>,
    entries: Vec<Entry>,
    computed_columns: usize,
    aggregates: Vec<AggregateCall>,
    /// Each with its window's number.
    window_functions: Vec<(u32, WindowFunction)>,
    sublinks: Vec<Sublink>,
    /// Whether the test of a sublink is being lifted, in which the subquery's columns must stay on the right.
    is_in_sublink_test: bool,
    /// A GROUP BY expression is met once for each column that stands for it.
    lifted_sublinks: HashMap<Node, Scalar>,
    hidden: Vec<Scalar>,
    /// Each column that a block inside this one has read, and whether its type is equalimage.
    read_from_inside: Vec<(Column, bool)>,
    self_contained: bool,
}

#[derive(Clone, Copy)]
struct Entry {
    node: Node<RangeTblEntry>,
    source: Source,
    is_lifted: bool,
}

impl Lifter<'_> {
    /// Gives up on a statement that is sound, but not for us.
    fn step_aside<T>(&mut self, setback: Setback) -> Option<T> {
        self.setback = Some(setback);
        None
    }

    fn scope(&mut self) -> Option<&mut Scope> {
        self.scopes.last_mut()
    }

    fn origin(&self, item: usize) -> Origin {
        Origin { block: self.scopes.last().map(|scope| scope.id).unwrap_or_default(), item }
    }

    /// Records that the blocks inside the one at `depth` read something of that block.
    fn tie_to(&mut self, depth: usize) {
        self.scopes.iter_mut().skip(depth + 1).for_each(|scope| scope.self_contained = false);
    }

    fn new_column(&mut self, label: Label) -> Option<Column> {
        let scope = self.scopes.last_mut()?;
        scope.computed_columns += 1;
        let column = Source::COMPUTED.column(scope.computed_columns);
        self.computed.insert((scope.id, column), label);
        Some(column)
    }
}
