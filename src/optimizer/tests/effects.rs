//! Puts what the rules have done into words.

use super::sql::{FIRST_NEW_BLOCK, Labels};
use crate::optimizer::decision::{Bound, Strategy, TopNDecision};
use crate::optimizer::plan::print::Printer;
use crate::optimizer::plan::{Block, BlockId, Column, Key, Logical, Plan, Scalar, Source};
use crate::optimizer::report::{Change, Subject};
use crate::optimizer::rules::spellings::is_spelling;
use crate::optimizer::{PushedDown, producer_changes};

impl Labels {
    /// Read off each change's plan. The twins of one subquery get one phrase together.
    pub fn effects_of_changes(&self, changes: &[Change]) -> Vec<String> {
        let describe = |change: &Change| match (change.subject, change.before.logical().unwrap()) {
            (Subject::Cte(body), Logical::CteProducer(_)) => format!("store {}", self.block(body)),
            (Subject::Cte(body), _) => self.inlining(change, body),
            (Subject::Repeated(_), _) => {
                let twins = changes.iter().filter(|other| other.subject == change.subject);
                format!("share {}", Vec::from_iter(twins.map(|it| self.block(it.before.origin().block))).join(", "))
            }
            (Subject::Rewrite("join_keys_into_window", subquery), _) => self.key_pass(change, subquery),
            (Subject::Rewrite("topn_below_join", block), _) => self.table_cut(change, block),
            (Subject::Rewrite(rule, _), _) if is_spelling(rule) => self.new_cuts(change),
            (Subject::Rewrite(rule, block), _) => format!("{rule} in {}", self.block(block)),
            _ => change.rule.name.to_owned(),
        };
        let mut effects = Vec::new();
        for (change, effect) in changes.iter().map(|change| (change, describe(change))) {
            if !matches!(change.subject, Subject::Repeated(_)) || !effects.contains(&effect) {
                effects.push(effect);
            }
        }
        effects
    }

    pub fn effects_of_push_down(&self, pushed: &PushedDown) -> Vec<String> {
        let mut effects = Vec::new();
        for producer in pushed.plan.descendants() {
            let (filter, pruned) = producer_changes(producer);
            let body = producer.input().map_or(BlockId(0), |body| body.origin().block);
            let pruned: Vec<_> = pruned.iter().copied().map(Scalar::Column).collect();
            let parts = [("filter", self.list(body, filter, " AND ")), ("prune", self.list(body, &pruned, ", "))];
            let parts = parts.into_iter().filter(|(_, text)| !text.is_empty());
            effects.extend(parts.map(|(verb, text)| format!("{verb} {}: {text}", self.block(body))));
        }
        effects.extend(pushed.cuts.iter().flat_map(|(decision, values)| self.cut(decision, values)));
        effects.extend(pushed.shared_reads.iter().map(|&(reader, _)| format!("read {}", self.alias(reader))));
        effects
    }

    fn list<'a>(&self, block: BlockId, values: impl IntoIterator<Item = &'a Scalar>, separator: &str) -> String {
        let printer = Printer { names: self, block };
        values.into_iter().map(|value| printer.scalar(value)).collect::<Vec<_>>().join(separator)
    }

    fn inlining(&self, change: &Change, body: BlockId) -> String {
        let (reader, copy) = (self.alias(change.before.origin()), Block::of(change.after.input().unwrap()).unwrap());
        if copy.id == body {
            return format!("inline {reader}");
        }
        let of_body = |column| Some(Scalar::Column(Column { source: Source::OUTPUT, ..column }));
        let conditions: Vec<_> = copy.filter.iter().filter_map(|condition| condition.substitute(&of_body)).collect();
        format!("inline {reader} fenced [{}]", self.list(body, &conditions, " AND "))
    }

    fn key_pass(&self, change: &Change, subquery: BlockId) -> String {
        let blocks = |plan: &Plan| Vec::from_iter(plan.descendants().filter_map(Block::of));
        let before = blocks(&change.before);
        let added = |block: &Block| {
            let old = before.iter().find(|old| old.id == block.id)?.filter.len();
            Some((block.id, block.filter.get(old..).filter(|added| !added.is_empty())?.to_vec()))
        };
        let (ranked, conditions) = blocks(&change.after).iter().find_map(added).unwrap();
        // The lifter orders the sides of an equality by a hash.
        let alphabetical = |condition: &Scalar| {
            let text = self.list(ranked, [condition], "");
            let sides = text.split_once(" = ").filter(|_| condition.sublinks().is_empty());
            sides.map_or("a sublink".to_owned(), |(a, b)| format!("{} = {}", a.min(b), a.max(b)))
        };
        format!(
            "pass {} into {}",
            Vec::from_iter(conditions.iter().map(alphabetical)).join(" AND "),
            self.block(subquery)
        )
    }

    fn table_cut(&self, change: &Change, block: BlockId) -> String {
        let mut new = change.after.descendants().filter_map(Block::of).filter(|it| it.id.0 >= FIRST_NEW_BLOCK).skip(1);
        let (best, ranked) = (new.next().unwrap(), new.next().unwrap());
        let bound = self.list(block, best.filter[0].arguments().last(), "");
        let [partition, order] = [&ranked.windows[0].partition, &ranked.windows[0].order]
            .map(|keys| self.list(block, keys.iter().map(|key| &key.value), ", "));
        format!("keep {bound} by [{partition}] on [{order}] where [{}]", self.list(block, &ranked.filter, ", "))
    }

    /// What each new block that reads a table keeps of it, or else the bound that a new block tests.
    fn new_cuts(&self, change: &Change) -> String {
        let new = || change.after.descendants().filter_map(Block::of).filter(|it| it.id.0 >= FIRST_NEW_BLOCK);
        let reads_table = |block: &Block| matches!(block.from[0].logical(), Some(Logical::Scan(_)));
        let bound_above = |block: &Block| {
            let above = new().find(|it| it.from[0].input().is_some_and(|body| body.origin().block == block.id))?;
            Some(self.list(BlockId(0), above.filter.first()?.arguments().last(), ""))
        };
        let describe = |block: Block| {
            let printer = Printer { names: self, block: block.from[0].origin().block };
            let keys = |keys: &[Key]| {
                let expanded = |key: &Key| Key { value: block.expanded(&key.value).clone(), ..key.clone() };
                printer.keys(&Vec::from_iter(keys.iter().map(expanded)))
            };
            let kept = match (&block.distinct, block.windows.first()) {
                (Some(it), _) => format!("first by [{}] on [{}]", keys(&it.keys), keys(it.first_by.as_ref().unwrap())),
                (_, Some(it)) => {
                    let (function, bound) = (&it.functions[0].name, bound_above(&block).unwrap());
                    format!("{function} {bound} by [{}] on [{}]", keys(&it.partition), keys(&it.order))
                }
                _ if block.limit.is_some() => format!("first on [{}]", keys(&block.order)),
                _ => "all".to_owned(),
            };
            let filter = self.list(printer.block, &block.filter, ", ");
            if filter.is_empty() { kept } else { format!("{kept} where [{filter}]") }
        };
        let cuts = Vec::from_iter(new().filter(reads_table).map(describe));
        let bound =
            || self.list(BlockId(0), new().find_map(|it| it.filter.first().cloned()).unwrap().arguments().last(), "");
        if cuts.is_empty() { format!("keep {}", bound()) } else { cuts.join(" + ") }
    }

    fn cut(&self, decision: &TopNDecision, values: &[Scalar]) -> Vec<String> {
        let block = BlockId(decision.block);
        let (name, function) = (self.block(block), decision.function.name());
        let bound = describe_bound(&decision.bound.map(&mut |&index| self.list(block, [&values[index]], "")));
        let bound = decision.lower_bound.map_or(format!("to {bound}"), |rank| format!("past {rank}"));
        let counting = if decision.counting_windows.is_empty() { "" } else { ", counting" };
        let strategies = decision.strategies.iter().map(|strategy| match strategy {
            Strategy::Exact => format!("strategy of {name}: Exact, order {:?}", decision.order_use),
            _ => format!("strategy of {name}: {strategy:?}"),
        });
        let exact = if decision.hazards.needs_exact_cut { ", exactly" } else { "" };
        let unless: String =
            decision.hazards.spoiled_functions.iter().map(|it| format!(", unless {}", it.name)).collect();
        std::iter::once(format!("cut {name}: {function} {bound}{counting}{exact}{unless}")).chain(strategies).collect()
    }
}

fn describe_bound(bound: &Bound<String>) -> String {
    let all = |parts: &[Bound<String>]| parts.iter().map(describe_bound).collect::<Vec<_>>().join(", ");
    match bound {
        Bound::One => "1".to_owned(),
        Bound::Value { value, strict: false } | Bound::Limit { count: value, offset: None } => value.clone(),
        Bound::Value { value, strict: true } => format!("below {value}"),
        Bound::Limit { count, offset: Some(offset) } => format!("{count} + {offset}"),
        Bound::RunCondition => "the run condition".to_owned(),
        Bound::Least(parts) => format!("least({})", all(parts)),
        Bound::Greatest(parts) => format!("greatest({})", all(parts)),
    }
}
