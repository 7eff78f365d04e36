//! Checks that lifting a lowered plan gives that plan again.
//!
//! Lifting names blocks, FROM items, computed columns and sublinks anew, and works out facts anew. So both plans are
//! reduced to a [`Term`], in which a name is replaced by a position or by what it stands for.

use std::collections::BTreeSet;

use crate::optimizer::plan::{
    Block, BlockId, Column, CteId, CteKind, Handle, Key, Logical, Meaning, Plan, Scalar, Source, facts::Facts,
};

/// On failure, the clauses from the top of the statement down to the first difference.
pub fn check_round_trip(lowered: &Plan, lifted: &Plan) -> Result<(), String> {
    let term = |plan| Reducer::default().block(plan).ok_or("a plan that is not made of blocks");
    term(lowered)?.difference(&term(lifted)?).map_or(Ok(()), Err)
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Term {
    Node(String, Vec<Term>),
    /// A template, its arguments, and whether it may be a construct such as COALESCE, and no operator or function.
    Call(Handle, Vec<Term>, bool),
    /// So many blocks out, the FROM item at this position, and its column.
    Column(usize, usize, i32),
}

fn node(label: impl ToString, parts: Vec<Term>) -> Term {
    Term::Node(label.to_string(), parts)
}

impl Term {
    fn difference(&self, lifted: &Term) -> Option<String> {
        let first_of = |ours: &[Term], theirs: &mut dyn Iterator<Item = &Term>| {
            ours.iter().zip(theirs).find_map(|(ours, theirs)| ours.difference(theirs))
        };
        match (self, lifted) {
            (Self::Node(label, ours), Self::Node(other, theirs)) if label == other && ours.len() == theirs.len() => {
                first_of(ours, &mut theirs.iter()).map(|inner| format!("{label} > {inner}"))
            }
            // Lifting orders the two sides of an equality by their names.
            (Self::Call(call, ours, _), Self::Call(other, theirs, _))
                if call == other && ours.len() == theirs.len() =>
            {
                first_of(ours, &mut theirs.iter()).filter(|_| first_of(ours, &mut theirs.iter().rev()).is_some())
            }
            (Self::Call(..), Self::Call(..)) if self.may_absorb_an_argument() && self.columns() == lifted.columns() => {
                None
            }
            _ => (self != lifted).then(|| format!("{} became {}", self.label(), lifted.label())),
        }
    }

    fn label(&self) -> String {
        match self {
            Self::Node(label, parts) => format!("{label} with {} parts", parts.len()),
            Self::Call(template, ..) => format!("expression {}", template.0),
            Self::Column(..) => format!("{self:?}"),
        }
    }

    /// Whether lifting may make an argument part of the template. It does so with a constant, and inside a construct
    /// with everything above the columns.
    fn may_absorb_an_argument(&self) -> bool {
        let Self::Call(_, arguments, is_construct) = self else { return false };
        arguments.iter().any(|it| it.columns().is_empty() || *is_construct && !matches!(it, Self::Column(..)))
    }

    fn columns(&self) -> BTreeSet<&Term> {
        match self {
            Self::Node(_, parts) | Self::Call(_, parts, _) => parts.iter().flat_map(Self::columns).collect(),
            Self::Column(..) => BTreeSet::from([self]),
        }
    }
}

#[derive(Default)]
struct Reducer {
    /// The enclosing blocks, outermost first, each with its FROM items.
    blocks: Vec<(BlockId, Vec<Source>)>,
    /// The CTEs in scope, outermost first.
    ctes: Vec<CteId>,
}

impl Reducer {
    fn block(&mut self, plan: &Plan) -> Option<Term> {
        let (block, ctes_outside) = (Block::of(plan)?, self.ctes.len());
        self.blocks.push((block.id, block.items().filter_map(Plan::source).collect()));
        let with = block.ctes.iter().map(|producer| self.producer(producer)).collect::<Option<_>>()?;
        let from = block.from.iter().map(|tree| self.join_tree(tree, &block)).collect::<Option<_>>()?;
        let results: Vec<_> = block.output.columns.iter().copied().map(Scalar::Column).collect();
        let limit = block.limit.iter().flat_map(|limit| limit.count.iter().chain(&limit.offset));
        let limit_kind = block.limit.as_ref().map(|limit| (limit.count.is_some(), limit.with_ties));
        let distinct = block.distinct.iter().flat_map(|it| it.keys.iter().chain(it.first_by.iter().flatten()));
        let clauses = vec![
            node("WITH", with),
            node("FROM", from),
            node("WHERE", self.conditions(&block.filter, &block)?),
            node("GROUP BY", self.keys(block.aggregate.iter().flat_map(|it| &it.keys), &block)?),
            node("HAVING", self.conditions(&block.having, &block)?),
            node("SELECT", self.scalars(&results, &block)?),
            node("DISTINCT", self.keys(distinct, &block)?),
            node("SET", self.scalars(block.side_effects.iter().flat_map(|it| &it.arguments), &block)?),
            node("ORDER BY", self.keys(&block.order, &block)?),
            node(format!("LIMIT {limit_kind:?}"), self.scalars(limit, &block)?),
        ];
        self.blocks.pop();
        self.ctes.truncate(ctes_outside);
        Some(node(format!("block {:?}", (block.aggregate.is_some(), block.output.cache)), clauses))
    }

    fn producer(&mut self, plan: &Plan) -> Option<Term> {
        let Logical::CteProducer(producer) = plan.logical()? else { return None };
        let body = self.block(plan.input()?)?;
        self.ctes.push(producer.cte);
        Some(node(if matches!(producer.kind, CteKind::Inlined { .. }) { "inlined" } else { "stored" }, vec![body]))
    }

    fn join_tree(&mut self, plan: &Plan, block: &Block) -> Option<Term> {
        let operator = plan.logical()?;
        let label = match operator {
            Logical::Output(_) => return self.block(plan),
            Logical::Join(join) => format!("{:?} join", join.kind),
            // A sample has a handle of its own in each lifting.
            Logical::Scan(scan) if scan.policies.is_empty() => format!("{:?}", (scan.relation.id, scan.rights)),
            Logical::Scan(scan) => format!("{:?}", scan.rights),
            Logical::Subquery(subquery) => format!("subquery {}", subquery.security_barrier),
            Logical::CteConsumer(reader) => format!("CTE {}", self.ctes.iter().rposition(|&cte| cte == reader.cte)?),
            Logical::Union(union) => format!("{:?}", (union.kind, union.all)),
            Logical::Opaque(opaque) => opaque.label.to_owned(),
            _ => return None,
        };
        let inputs = plan.children().iter().map(|input| self.join_tree(input, block)).collect::<Option<_>>()?;
        let values: Vec<_> = operator.scalars().into_iter().cloned().collect();
        Some(node(label, vec![node("inputs", inputs), node("ON", self.conditions(&values, block)?)]))
    }

    fn keys<'a>(&mut self, keys: impl IntoIterator<Item = &'a Key>, block: &Block) -> Option<Vec<Term>> {
        let reduce = |key: &Key| {
            Some(node(
                format!("{:?}", (key.equality, key.order, key.nulls_first)),
                vec![self.scalar(&key.value, block)?],
            ))
        };
        keys.into_iter().map(reduce).collect()
    }

    /// Lifting takes a clause apart at every AND.
    fn conditions(&mut self, conditions: &[Scalar], block: &Block) -> Option<Vec<Term>> {
        let reduce = |condition: &Scalar| match condition {
            Scalar::And(parts) => self.conditions(parts, block),
            Scalar::Or(parts) if parts.len() == 1 => self.conditions(parts, block),
            _ => Some(vec![self.scalar(condition, block)?]),
        };
        Some(conditions.iter().map(reduce).collect::<Option<Vec<_>>>()?.into_iter().flatten().collect())
    }

    fn scalars<'a>(&mut self, values: impl IntoIterator<Item = &'a Scalar>, block: &Block) -> Option<Vec<Term>> {
        values.into_iter().map(|value| self.scalar(value, block)).collect()
    }

    fn scalar(&mut self, value: &Scalar, block: &Block) -> Option<Term> {
        Some(match (value, value.meaning()) {
            (&Scalar::Column(column), _) if column.source == Source::COMPUTED => self.computed(column, block)?,
            (&Scalar::Column(column), _) => self.column(block.id, column)?,
            (&Scalar::Outer { block, column }, _) => self.column(block, column)?,
            (Scalar::And(parts) | Scalar::Or(parts), _) if parts.len() == 1 => self.scalar(parts.first()?, block)?,
            (Scalar::And(parts), _) => node("AND", self.scalars(parts, block)?),
            (Scalar::Or(parts), _) => node("OR", self.scalars(parts, block)?),
            (Scalar::Call(call), Meaning::Sublink(kind, number)) => {
                let mut parts = self.scalars(call.arguments.first().filter(|_| kind.has_test()), block)?;
                parts.push(self.block(&block.sublink(number)?.plan)?);
                node(format!("{kind:?} sublink"), parts)
            }
            // Its template may hold a level, or be a handle of its own.
            (Scalar::Call(call), _) if call.facts.any(Facts::IMMOVABLE) => {
                node("immovable", self.scalars(&call.arguments, block)?)
            }
            (Scalar::Call(call), meaning) => {
                let is_construct = matches!(meaning, Meaning::Other | Meaning::Coalesce) && !call.strict;
                Term::Call(call.template, self.scalars(&call.arguments, block)?, is_construct)
            }
        })
    }

    fn computed(&mut self, column: Column, block: &Block) -> Option<Term> {
        let Some((_, window, function)) = block.window_function(column) else {
            return self.scalar(block.definition_of(column)?, block);
        };
        // The call's template holds the window's number, which lowering gives anew.
        let value = node(&function.name, self.scalars(function.definition.value.arguments(), block)?);
        let (partition, order) = (self.keys(&window.partition, block)?, self.keys(&window.order, block)?);
        let frame = node(format!("{:?}", window.frame), self.scalars(&window.offsets, block)?);
        Some(node("OVER", vec![value, node("PARTITION BY", partition), node("ORDER BY", order), frame]))
    }

    fn column(&self, block: BlockId, column: Column) -> Option<Term> {
        let (levels, (_, items)) = self.blocks.iter().rev().enumerate().find(|(_, (id, _))| *id == block)?;
        // The target of a statement that changes data may be no FROM item.
        let item = items.iter().position(|&source| source == column.source).unwrap_or(usize::MAX);
        Some(Term::Column(levels, item, column.position))
    }
}
