//! Prints a plan as an indented tree.

use serde::Serialize;

use super::{
    BlockId, Column, CteId, CteKind, FilterKind, Handle, Key, Limit, Logical, Meaning, Plan, Scalar, Source,
    SublinkKind,
};
use crate::optimizer::decision::Bound;

/// The names that a plan leaves out.
pub trait Names {
    fn column(&self, block: BlockId, column: Column) -> String;
    fn outer_column(&self, block: BlockId, column: Column) -> String;
    fn source(&self, block: BlockId, source: Source) -> String;
    fn cte(&self, body: BlockId) -> String;
    fn call(&self, template: Handle, arguments: &[String]) -> String;
}

#[derive(Debug, Serialize)]
pub struct Tree {
    pub operator: String,
    pub detail: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub children: Vec<Tree>,
}

impl Tree {
    pub fn of(plan: &Plan, names: &dyn Names) -> Self {
        // A filter in a producer reads the columns of the body below it, and has that body's block.
        let printer = Printer { names, block: plan.origin().block };
        let (operator, detail) = plan.logical().map_or(("Physical", String::new()), |op| printer.operator(op, plan));
        let children = plan.children().iter().map(|child| Self::of(child, names)).collect();
        Self { operator: operator.to_owned(), detail, children }
    }

    pub fn lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        let mut pending = vec![(0, self)];
        while let Some((indent, tree)) = pending.pop() {
            lines.push(format!("{:indent$}{} {}", "", tree.operator, tree.detail).trim_end().to_owned());
            pending.extend(tree.children.iter().rev().map(|child| (indent + 2, child)));
        }
        lines
    }
}

/// Prints what belongs to one block.
pub struct Printer<'a> {
    pub names: &'a dyn Names,
    pub block: BlockId,
}

fn joined<T>(items: impl IntoIterator<Item = T>, separator: &str, print: impl Fn(T) -> String) -> String {
    items.into_iter().map(print).collect::<Vec<_>>().join(separator)
}

fn labelled(label: &str, text: String) -> String {
    if text.is_empty() { text } else { format!("{label} {text}") }
}

fn phrase(parts: &[String]) -> String {
    joined(parts.iter().filter(|part| !part.is_empty()), " ", String::clone)
}

impl Printer<'_> {
    fn operator(&self, operator: &Logical, plan: &Plan) -> (&'static str, String) {
        let source = || operator.source().map(|source| self.names.source(self.block, source)).unwrap_or_default();
        let conditions = || self.conditions(operator.conditions());
        let definitions = || joined(operator.definitions(), ", ", |definition| self.scalar(&definition.value));
        match operator {
            Logical::Scan(_) => ("Scan", phrase(&[source(), labelled("under policy", conditions())])),
            Logical::Subquery(_) => ("Subquery", source()),
            Logical::Filter(filter) if filter.kind == FilterKind::Implied => ("Needed", conditions()),
            Logical::Filter(_) => ("Filter", conditions()),
            Logical::Project(_) => ("Project", definitions()),
            Logical::Join(join) => {
                ("Join", phrase(&[format!("{:?}", join.kind).to_lowercase(), labelled("on", conditions())]))
            }
            Logical::Apply(_) => ("Apply", String::new()),
            Logical::Aggregate(group) => {
                ("Aggregate", phrase(&[definitions(), labelled("by", self.keys(&group.keys))]))
            }
            Logical::Window(_) => ("Window", self.windows(operator)),
            Logical::Distinct(distinct) if distinct.first_by.is_some() => ("DistinctOn", self.keys(&distinct.keys)),
            Logical::Distinct(_) => ("Distinct", String::new()),
            Logical::Sort(keys) => ("Sort", self.keys(keys)),
            Logical::TopN(keys, limit) => ("TopN", format!("{} by {}", self.limit(limit), self.keys(keys))),
            Logical::Limit(limit) => ("Limit", self.limit(limit)),
            Logical::Union(union) => {
                ("SetOperation", format!("{:?}{}", union.kind, if union.all { " all" } else { "" }).to_uppercase())
            }
            Logical::Output(output) => ("Output", joined(&output.columns, ", ", |&c| self.names.column(self.block, c))),
            Logical::PartitionTopN(cut) => {
                let bound = match cut.lower_bound {
                    Some(rank) => format!("{} > {rank}", cut.function.name()),
                    None => format!("{} <= {}", cut.function.name(), self.bound(&cut.bound)),
                };
                ("PartitionTopN", phrase(&[bound, self.over(&cut.partition, &cut.order)]))
            }
            Logical::CteAnchor(cte) => ("CteAnchor", self.cte(*cte)),
            Logical::CteProducer(producer) => {
                let body = plan.input().map_or(self.block, |body| body.origin().block);
                let pruned = joined(&producer.pruned, ", ", |&column| self.names.column(body, column));
                let kind = if producer.kind == CteKind::Materialized { "materialized" } else { "" };
                ("CteProducer", phrase(&[self.cte(producer.cte), kind.to_owned(), labelled("without", pruned)]))
            }
            Logical::CteConsumer(_) => ("CteConsumer", source()),
            Logical::Opaque(opaque) if plan.children().is_empty() => (opaque.label, source()),
            Logical::Opaque(opaque) => (opaque.label, String::new()),
        }
    }

    pub fn windows(&self, operator: &Logical) -> String {
        let Logical::Window(windows) = operator else { return String::new() };
        joined(windows, "; ", |window| {
            let functions = joined(&window.functions, ", ", |function| self.scalar(&function.definition.value));
            phrase(&[functions, self.over(&window.partition, &window.order)])
        })
    }

    fn cte(&self, cte: CteId) -> String {
        if let CteId::Written(body) = cte { self.names.cte(body) } else { "(repeated subquery)".to_owned() }
    }

    fn over(&self, partition: &[Key], order: &[Key]) -> String {
        let partition = joined(partition, ", ", |key| self.scalar(&key.value));
        phrase(&[labelled("partition by", partition), labelled("order by", self.keys(order))])
    }

    pub fn keys(&self, keys: &[Key]) -> String {
        joined(keys, ", ", |key| {
            let direction = match (key.descending, key.nulls_first) {
                (false, false) => "",
                (false, true) => " NULLS FIRST",
                (true, true) => " DESC",
                (true, false) => " DESC NULLS LAST",
            };
            self.scalar(&key.value) + direction
        })
    }

    fn limit(&self, limit: &Limit) -> String {
        let count = limit.count.as_ref().map_or("all".to_owned(), |count| self.scalar(count));
        let offset = limit.offset.as_ref().map(|offset| self.scalar(offset)).unwrap_or_default();
        phrase(&[count, labelled("offset", offset), if limit.with_ties { "with ties" } else { "" }.to_owned()])
    }

    fn bound(&self, bound: &Bound<Scalar>) -> String {
        match bound {
            Bound::One => "1".to_owned(),
            Bound::Value { value, strict } => self.scalar(value) + if *strict { " (exclusive)" } else { "" },
            Bound::Limit { count, offset } => joined(std::iter::once(count).chain(offset), " + ", |v| self.scalar(v)),
            Bound::RunCondition => "(a value known at run time)".to_owned(),
            Bound::Least(parts) => format!("least({})", joined(parts, ", ", |part| self.bound(part))),
            Bound::Greatest(parts) => format!("greatest({})", joined(parts, ", ", |part| self.bound(part))),
        }
    }

    fn conditions(&self, conditions: &[Scalar]) -> String {
        joined(conditions, " AND ", |condition| self.scalar(condition))
    }

    pub fn scalar(&self, scalar: &Scalar) -> String {
        match scalar {
            Scalar::Column(column) => self.names.column(self.block, *column),
            Scalar::Outer { block, column } => self.names.outer_column(*block, *column),
            Scalar::And(parts) => format!("({})", self.conditions(parts)),
            Scalar::Or(parts) => format!("({})", joined(parts, " OR ", |part| self.scalar(part))),
            Scalar::Call(call) => {
                let arguments: Vec<_> = call.arguments.iter().map(|argument| self.scalar(argument)).collect();
                let Meaning::Sublink(kind, number) = call.meaning else {
                    return self.names.call(call.template, &arguments);
                };
                let word = match kind {
                    SublinkKind::Scalar | SublinkKind::RowCompare => String::new(),
                    _ => format!("{kind:?} ").to_uppercase(),
                };
                format!("{word}(subquery {number}: {})", arguments.join(", "))
            }
        }
    }
}
