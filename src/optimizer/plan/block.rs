//! A query block, seen as the clauses of a SELECT.

use super::facts::Facts;
use super::{
    Aggregate, Apply, BlockId, Column, CteConsumer, CteId, CteKind, CteProducer, Definition, Distinct, Filter,
    FilterKind, Handle, Join, JoinKind, Key, Limit, Logical, Opaque, Origin, Output, Plan, Scalar, Source, Subquery,
    Union, UnionKind, Use, Window, WindowFunction,
};

/// The operators from one `Output` down to its FROM items, in the order in which SQL evaluates them.
///
/// A plan can be lowered only if each of its blocks has this form. So a rule that changes the structure of a query
/// takes a block apart with [`Block::of`], changes its clauses, and puts it together with [`Block::into_plan`].
#[derive(Clone, Debug, Default)]
pub struct Block {
    pub id: BlockId,
    /// The `CteProducer`s of its WITH clause, each after those that it reads.
    pub ctes: Vec<Plan>,
    /// The FROM list. Each member is a FROM item or a JOIN.
    pub from: Vec<Plan>,
    pub sublinks: Vec<Sublink>,
    /// See [`Apply::hidden`].
    pub hidden: Vec<Scalar>,
    /// The WHERE clause.
    pub filter: Vec<Scalar>,
    pub aggregate: Option<Aggregate>,
    pub having: Vec<Scalar>,
    pub windows: Vec<Window>,
    pub projections: Vec<Definition>,
    pub distinct: Option<Distinct>,
    /// A row lock, or the change that an INSERT, UPDATE, DELETE or MERGE makes.
    pub side_effects: Option<Opaque>,
    pub order: Vec<Key>,
    pub limit: Option<Limit>,
    pub output: Output,
}

/// The subquery of a sublink. The block's expressions name it by its number.
#[derive(Clone, Debug)]
pub struct Sublink {
    pub number: usize,
    /// How its columns are used. EXISTS uses none.
    pub usage: Option<Use>,
    pub plan: Plan,
}

impl Block {
    /// `SELECT columns FROM item`
    pub fn select(id: BlockId, item: Plan, columns: impl IntoIterator<Item = Column>) -> Self {
        let output = Output { columns: columns.into_iter().collect(), ..Output::default() };
        Self { id, from: vec![item], output, ..Self::default() }
    }

    /// `SELECT * FROM (body)`, where the FROM item has the name [`Source::INNER`].
    pub fn around(id: BlockId, body: &Plan, alias: Option<&'static str>) -> Self {
        Self::select(id, body.as_item(id, Source::INNER, alias), Source::INNER.columns(body.width()))
    }

    /// `SELECT * FROM (body) WHERE conditions`, for conditions that read the columns of [`Source::OUTPUT`].
    pub fn filtering(id: BlockId, body: &Plan, conditions: &[Scalar]) -> Option<Self> {
        let read = |column| Some(Scalar::Column(Column { source: Source::INNER, ..column }));
        let filter = conditions.iter().map(|condition| condition.substitute(&read)).collect::<Option<_>>()?;
        Some(Self { filter, ..Self::around(id, body, None) })
    }

    /// `first UNION ALL second ...`, for blocks whose columns have the same types.
    pub fn union_all(id: BlockId, branches: Vec<Plan>) -> Self {
        let width = branches.first().map_or(0, Plan::width);
        let union = Union { kind: UnionKind::Union, all: true, coerced: vec![false; width], facts: Facts::NONE };
        Self::around(id, &Plan::new(Logical::Union(union), branches, id.into()), None)
    }

    /// `None` if the plan is no block, or its operators are in another order. A `PartitionTopN` is no clause: it is
    /// left out, as it may always be.
    pub fn of(plan: &Plan) -> Option<Self> {
        let Logical::Output(output) = plan.logical()? else { return None };
        let mut block = Self { id: plan.origin().block, output: output.clone(), ..Self::default() };
        let mut rest = plan.input()?;
        while let (Some(Logical::CteAnchor(_)), [producer, input]) = (rest.logical(), rest.children()) {
            block.ctes.push(producer.clone());
            rest = input;
        }
        let mut previous_step = usize::MAX;
        loop {
            if !matches!(rest.logical()?, Logical::PartitionTopN(_)) {
                let Some(step) = block.add_clause(rest) else { break };
                (step < std::mem::replace(&mut previous_step, step)).then_some(())?;
            }
            rest = rest.input()?;
        }
        block.add_to_from_list(rest);
        let is_item = |plan: &&Plan| plan.source().is_some();
        block.from.iter().all(|tree| tree.items().iter().all(is_item)).then_some(block)
    }

    /// Records the operator, and returns its place in the order of evaluation. `None` if it is no clause.
    fn add_clause(&mut self, plan: &Plan) -> Option<usize> {
        let step;
        match plan.logical()?.clone() {
            Logical::Apply(Apply { sublinks, hidden }) => {
                let subqueries = sublinks.into_iter().zip(plan.children().iter().skip(1).cloned());
                self.sublinks = subqueries.map(|((number, usage), plan)| Sublink { number, usage, plan }).collect();
                (step, self.hidden) = (0, hidden);
            }
            Logical::Filter(Filter { kind: FilterKind::Where, conditions }) => (step, self.filter) = (1, conditions),
            Logical::Aggregate(aggregate) => (step, self.aggregate) = (2, Some(aggregate)),
            Logical::Filter(Filter { kind: FilterKind::Having, conditions }) => (step, self.having) = (3, conditions),
            Logical::Window(windows) => (step, self.windows) = (4, windows),
            Logical::Project(definitions) => (step, self.projections) = (5, definitions),
            Logical::Distinct(distinct) => (step, self.distinct) = (6, Some(distinct)),
            Logical::Opaque(opaque) if !plan.children().is_empty() => (step, self.side_effects) = (7, Some(opaque)),
            Logical::Sort(keys) => (step, self.order) = (8, keys),
            Logical::Limit(limit) => (step, self.limit) = (8, Some(limit)),
            Logical::TopN(keys, limit) => (step, self.order, self.limit) = (8, keys, Some(limit)),
            _ => return None,
        }
        Some(step)
    }

    fn add_to_from_list(&mut self, tree: &Plan) {
        match tree.logical() {
            Some(Logical::Join(join)) if *join == Join::CROSS && tree.origin().item == 0 => {
                tree.children().iter().for_each(|side| self.add_to_from_list(side));
            }
            _ => self.from.push(tree.clone()),
        }
    }

    /// The FROM list as one join tree. `None` if the list is empty.
    pub fn join_tree(&self) -> Option<Plan> {
        let cross = |left, right| Plan::new(Logical::Join(Join::CROSS), vec![left, right], self.id.into());
        self.from.iter().cloned().reduce(cross)
    }

    /// `None` if the FROM list is empty. Lifting gives a SELECT without FROM an item that has one row.
    pub fn into_plan(self) -> Option<Plan> {
        let (origin, mut plan) = (Origin::from(self.id), self.join_tree()?);
        if !self.sublinks.is_empty() || !self.hidden.is_empty() {
            let sublinks = self.sublinks.iter().map(|sublink| (sublink.number, sublink.usage)).collect();
            let children = std::iter::once(plan).chain(self.sublinks.into_iter().map(|sublink| sublink.plan));
            plan = Plan::new(Logical::Apply(Apply { sublinks, hidden: self.hidden }), children.collect(), origin);
        }
        let filter =
            |kind, conditions: Vec<_>| (!conditions.is_empty()).then_some(Logical::Filter(Filter { kind, conditions }));
        let clauses = [
            filter(FilterKind::Where, self.filter),
            self.aggregate.map(Logical::Aggregate),
            filter(FilterKind::Having, self.having),
            (!self.windows.is_empty()).then_some(Logical::Window(self.windows)),
            (!self.projections.is_empty()).then_some(Logical::Project(self.projections)),
            self.distinct.map(Logical::Distinct),
            self.side_effects.map(Logical::Opaque),
            match self.limit {
                Some(limit) if self.order.is_empty() => Some(Logical::Limit(limit)),
                Some(limit) => Some(Logical::TopN(self.order, limit)),
                None => (!self.order.is_empty()).then_some(Logical::Sort(self.order)),
            },
        ];
        plan = clauses.into_iter().flatten().fold(plan, |plan, clause| Plan::new(clause, vec![plan], origin));
        for producer in self.ctes.into_iter().rev() {
            let Logical::CteProducer(definition) = producer.logical()? else { return None };
            plan = Plan::new(Logical::CteAnchor(definition.cte), vec![producer.clone(), plan], origin);
        }
        Some(Plan::new(Logical::Output(self.output), vec![plan], origin))
    }

    /// A column that has the value. An expression gets a projection, unless it has one.
    pub fn column_for(&mut self, value: Scalar) -> Column {
        let known = self.projections.iter().find(|projection| projection.value == value).map(|it| it.column);
        value.as_column().or(known).unwrap_or_else(|| self.project(value))
    }

    /// The FROM items, from left to right.
    pub fn items(&self) -> impl Iterator<Item = &Plan> {
        self.from.iter().flat_map(Plan::items)
    }

    /// The aggregates, window functions and projections.
    pub fn definitions(&self) -> impl Iterator<Item = &Definition> {
        let aggregates = self.aggregate.iter().flat_map(|aggregate| &aggregate.calls).map(|call| &call.definition);
        let functions = self.windows.iter().flat_map(|window| &window.functions).map(|function| &function.definition);
        aggregates.chain(functions).chain(&self.projections)
    }

    /// The expression that the block computes `column` by. `None` for a column of a FROM item.
    pub fn definition_of(&self, column: Column) -> Option<&Scalar> {
        let mut candidates = self.definitions().take_while(|_| column.source == Source::COMPUTED);
        candidates.find(|definition| definition.column == column).map(|definition| &definition.value)
    }

    /// What the block's projections compute for a column, or else the value as it is.
    pub fn expanded<'a>(&'a self, value: &'a Scalar) -> &'a Scalar {
        let projection = self.projections.iter().find(|projection| value.as_column() == Some(projection.column));
        projection.map_or(value, |projection| &projection.value)
    }

    /// Sets ORDER BY, and projects the keys that are expressions.
    pub fn sort_by(&mut self, keys: Vec<Key>) {
        self.order = keys.into_iter().map(|key| key.of_column(self.column_for(key.value.clone()))).collect();
    }

    /// The window function that computes `column`, with its window and that window's index.
    pub fn window_function(&self, column: Column) -> Option<(usize, &Window, &WindowFunction)> {
        self.windows.iter().enumerate().find_map(|(index, window)| {
            Some((index, window, window.functions.iter().find(|function| function.definition.column == column)?))
        })
    }

    /// A computed column that the block does not define yet.
    pub fn unused_column(&self) -> Column {
        let last = self.definitions().map(|definition| definition.column.position).max().unwrap_or(0);
        Column { source: Source::COMPUTED, position: last + 1 }
    }

    /// A name that none of the block's FROM items has.
    pub fn unused_source(&self) -> Source {
        let mut source = Source::INNER;
        while self.items().any(|item| item.source() == Some(source)) {
            source.0 += 1;
        }
        source
    }

    /// Adds an expression to the projections, and returns its column.
    pub fn project(&mut self, value: Scalar) -> Column {
        let column = self.unused_column();
        self.projections.push(Definition { column, value });
        column
    }

    /// The subquery of the sublink with this number below an `Apply`, and how its columns are used.
    pub fn sublink_of(apply: &Plan, number: usize) -> Option<(&Plan, Option<Use>)> {
        let Logical::Apply(Apply { sublinks, .. }) = apply.logical()? else { return None };
        let mut all = apply.children().iter().skip(1).zip(sublinks);
        all.find(|(_, sublink)| sublink.0 == number).map(|(plan, &(_, usage))| (plan, usage))
    }

    pub fn sublink(&self, number: usize) -> Option<&Sublink> {
        self.sublinks.iter().find(|sublink| sublink.number == number)
    }
}

impl Join {
    pub const CROSS: Self = Self { kind: JoinKind::Inner, conditions: Vec::new() };
}

impl Plan {
    /// This block as a FROM item of the block `parent`.
    pub fn as_item(&self, parent: BlockId, source: Source, alias: Option<&'static str>) -> Self {
        Self::new(
            Logical::Subquery(Subquery { source, alias, ..Subquery::default() }),
            vec![self.clone()],
            parent.into(),
        )
    }

    /// What a SELECT without FROM reads.
    pub fn one_row(block: BlockId) -> Self {
        let (label, identity, arguments) = ("OneRow", Handle::default(), Vec::new());
        let row = Opaque { label, source: Source::OUTPUT, width: 0, identity, arguments, facts: Facts::NONE };
        Self::new(Logical::Opaque(row), Vec::new(), block.into())
    }

    /// A new CTE of this block, and a reader of it for the block `parent`. Taking a plan out of the Memo moves the
    /// producer to the top of the statement, where it runs once.
    pub fn stored(&self, parent: BlockId, source: Source) -> (Self, Self) {
        let (cte, width) = (CteId::Made(self.origin().block), self.width());
        let producer = CteProducer { cte, kind: CteKind::Stored, width, references: 1, pruned: Vec::new() };
        let reader = CteConsumer { source, cte, width, facts: Facts::NONE };
        (
            Self::new(Logical::CteProducer(producer), vec![self.clone()], parent.into()),
            Self::new(Logical::CteConsumer(reader), Vec::new(), parent.into()),
        )
    }

    /// The number of result columns of a block or a set operation.
    pub fn width(&self) -> usize {
        match self.logical() {
            Some(Logical::Output(output)) => output.columns.len(),
            Some(Logical::Union(union)) => union.coerced.len(),
            _ => self.input().map_or(0, Plan::width),
        }
    }
}
