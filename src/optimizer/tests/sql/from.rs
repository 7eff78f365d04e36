//! FROM items, joins and set operations.

use std::rc::Rc;

use sqlparser::ast::{JoinConstraint, JoinOperator, SetExpr, SetOperator, SetQuantifier, TableFactor, TableWithJoins};

use super::{Lifter, TABLES};
use crate::optimizer::plan::facts::Facts;
use crate::optimizer::plan::{
    CteConsumer, CteId, IndexKey, Join, JoinKind, Logical, Meaning, Opaque, Origin, Plan, Relation, Scan, Source,
    Subquery, Union, UnionKind,
};

impl Lifter {
    pub(super) fn product(&mut self, list: &[TableWithJoins]) -> Vec<Plan> {
        let joined = list.iter().flat_map(|tree| &tree.joins).map(|join| &join.relation);
        let mut items = list.iter().map(|tree| &tree.relation).chain(joined);
        self.scope().has_lateral = items.any(|item| matches!(item, TableFactor::Derived { lateral: true, .. }));
        if list.is_empty() {
            let row = self.opaque("OneRow", Source::OUTPUT, 0, Facts::NONE);
            return vec![self.node(row, Vec::new())];
        }
        list.iter().map(|tree| self.join_tree(tree)).collect()
    }

    fn opaque(&mut self, label: &'static str, source: Source, width: usize, facts: Facts) -> Logical {
        Logical::Opaque(Opaque { label, source, width, identity: self.handle(label), arguments: Vec::new(), facts })
    }

    fn next_entry(&mut self) -> Origin {
        self.scope().entries += 1;
        Origin { block: self.block_id(), item: self.scope().entries }
    }

    fn join_tree(&mut self, tree: &TableWithJoins) -> Plan {
        tree.joins.iter().fold(self.item(&tree.relation), |left, join| {
            let right = self.item(&join.relation);
            let (kind, on) = match &join.join_operator {
                JoinOperator::Join(JoinConstraint::On(on)) => (JoinKind::Inner, on),
                JoinOperator::Left(JoinConstraint::On(on)) => (JoinKind::Left, on),
                JoinOperator::Right(JoinConstraint::On(on)) => (JoinKind::Right, on),
                JoinOperator::FullOuter(JoinConstraint::On(on)) => (JoinKind::Full, on),
                _ => panic!("{join}"),
            };
            let join = Join { kind, conditions: self.conjuncts(Some(on).filter(|on| on.to_string() != "true")) };
            Plan::new(Logical::Join(join), vec![left, right], self.next_entry())
        })
    }

    /// Names a FROM item after what it reads, and how many before it read the same.
    fn declare(&mut self, reads: &str, name: &str, alias: &str, columns: Vec<String>) -> (Source, Origin) {
        let origin = self.next_entry();
        let mut source = Source(reads.bytes().fold(2, |hash: u64, byte| hash.wrapping_mul(257) ^ u64::from(byte)) << 8);
        while self.labels.sources.contains_key(&(origin.block, source)) {
            source.0 += 1;
        }
        self.labels.sources.insert((origin.block, source), (name.to_owned(), alias.to_owned()));
        self.labels.items.insert(origin, alias.to_owned());
        for (index, name) in columns.into_iter().enumerate() {
            self.scope().columns.push(source.column(index + 1));
            self.labels.columns.insert((origin.block, source.column(index + 1)), name);
        }
        (source, origin)
    }

    fn declare_block(&mut self, body: &Plan, alias: &str) -> (Source, Origin) {
        let columns = self.labels.results(body.origin().block);
        self.declare(&format!("{} columns", columns.len()), alias, alias, columns)
    }

    fn item(&mut self, item: &TableFactor) -> Plan {
        match item {
            TableFactor::Table { name, alias, .. } => {
                let name = name.to_string();
                let alias = alias.as_ref().map_or(name.clone(), |alias| alias.name.to_string());
                self.reader(&name, &alias).unwrap_or_else(|| self.scan(&name, &alias))
            }
            TableFactor::Derived { subquery, alias: Some(alias), .. } => {
                let alias = alias.name.to_string();
                let (body, read) = self.inner_block(&alias, subquery);
                if !read.is_empty() {
                    let hidden = self.call("LATERAL", Meaning::Other, Facts::NONE, false, read);
                    self.scope().hidden.push(hidden);
                }
                let (source, origin) = self.declare_block(&body, &alias);
                let (security_barrier, may_become_lateral) = (alias == "barrier", !self.scope().has_lateral);
                let subquery = Subquery { source, security_barrier, may_become_lateral, ..Subquery::default() };
                Plan::new(Logical::Subquery(subquery), vec![body], origin)
            }
            _ => panic!("{item}"),
        }
    }

    fn scan(&mut self, name: &str, alias: &str) -> Plan {
        let (_, columns, indexes) = TABLES.iter().find(|table| table.0 == name).expect(name);
        let (source, origin) = self.declare(name, name, alias, columns.iter().map(ToString::to_string).collect());
        let is_foreign = ["remote", "file"].contains(&name);
        let (facts, remote_role) =
            (Facts::UNREPEATABLE.when(is_foreign), (name == "remote").then(|| self.handle("role")));
        let key = if is_foreign { Vec::new() } else { vec![1] };
        let ascending = |&position| IndexKey { position, descending: false, nulls_first: false };
        let relation = Relation {
            id: self.handle(name),
            width: columns.len(),
            indexes: indexes.iter().map(|index| index.iter().map(ascending).collect()).collect(),
            indexed: indexes.concat(),
            unique_keys: Vec::from_iter((!key.is_empty()).then(|| key.clone())),
            not_null: key.into_iter().chain((name == "log").then_some(3)).collect(),
            ..Relation::default()
        };
        let scan = Scan {
            source,
            relation: Rc::new(relation),
            rights: self.handle("SELECT"),
            policies: Vec::new(),
            facts,
            remote_role,
        };
        Plan::new(Logical::Scan(scan), Vec::new(), origin)
    }

    fn reader(&mut self, name: &str, alias: &str) -> Option<Plan> {
        let (owner, cte) = self
            .scopes
            .iter()
            .enumerate()
            .rev()
            .find_map(|(depth, scope)| Some((depth, scope.ctes.iter().rfind(|cte| cte.name == name)?.clone())))?;
        if owner > 0 || cte.reader_facts.is_none() {
            self.tie_to(owner);
        }
        let width = cte.columns.len();
        let (source, origin) = self.declare(&format!("cte {}", cte.body.0), name, alias, cte.columns);
        let operator = match cte.reader_facts {
            Some(facts) => {
                *self.readers_seen.entry(cte.body).or_default() += 1;
                Logical::CteConsumer(CteConsumer { source, cte: CteId::Written(cte.body), width, facts })
            }
            None => self.opaque("WorkTable", source, width, Facts::UNREPEATABLE),
        };
        Some(Plan::new(operator, Vec::new(), origin))
    }

    /// Its branches are called `left` and `right`.
    pub(super) fn set_operation(&mut self, body: &SetExpr) -> Plan {
        let SetExpr::SetOperation { op, set_quantifier, left, right } = body else { panic!("{body}") };
        let branches = vec![self.block("left", left, None), self.block("right", right, None)];
        let kind = match op {
            SetOperator::Union => UnionKind::Union,
            SetOperator::Intersect => UnionKind::Intersect,
            _ => UnionKind::Except,
        };
        let coerced = vec![false; self.labels.results(branches[0].origin().block).len()];
        let union = Union { kind, all: *set_quantifier == SetQuantifier::All, coerced, facts: Facts::NONE };
        let (source, _) = self.declare_block(&branches[0], "branches");
        self.node(Logical::Union(union), branches).under(Logical::Subquery(Subquery { source, ..Subquery::default() }))
    }
}
