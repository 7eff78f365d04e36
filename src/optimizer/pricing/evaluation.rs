//! Computes the cost of an outline. Each step is asked for a share of its rows, and asks its inputs for shares of
//! theirs.
//!
//! A step's own cost is the planner's figure minus those of its inputs. So if nothing stops early and no estimate is
//! corrected, the sum is the planner's total cost.

use std::collections::HashMap;

use super::outline::{
    Access, Estimate, FilterCalls, Kind, Matches, Outline, Step, Subplan, SubplanRole, largest_partition,
};

/// The most rows that a LIMIT with a parameter is assumed to ask for. The planner assumes a tenth of the input, and
/// such a LIMIT usually fetches one page of results.
const PAGE_ROWS: f64 = 100.0;
/// Under [`Outlook::Cautious`], a loop with n likely outer rows runs `LOOP_FACTOR * n + UNFORESEEN_LOOPS` times. The
/// factor covers an ordinary misestimate. The constant matters where n is 1, the planner's floor, which may hide any
/// small number. Both are judgements: higher values give up more gains that rest on loops, and lower ones accept more
/// regressions.
const LOOP_FACTOR: f64 = 2.0;
const UNFORESEEN_LOOPS: f64 = 3.0;
/// The limit for calling a loop a gamble. With at most this many rows on one side it is linear, and if its proven worst
/// case is within this factor of the estimate, it rests on no guess.
const FEW: f64 = 10.0;
/// The cost of testing one pair of rows: the defaults of `cpu_tuple_cost` and `cpu_operator_cost` together.
const PAIR_COST: f64 = 0.0125;
/// Allows for rounding in the planner's sums.
const NEARLY: f64 = 0.999;

/// The cost of fetching a row through an index if all pages are cached: a twentieth of the default `random_page_cost`.
/// A lower value counts more statements as too cheap to optimize.
const CACHED_FETCH_COST: f64 = 0.2;
/// A share that stands for the first row only. It is not zero, which would mean that the step never starts.
const FIRST_ROW: f64 = 1e-9;

/// The costs of looking a key up in a Memoize, and of adding one. The second is set against that of an index probe,
/// which is about 8 and takes five to ten times as long.
const CACHE_LOOKUP_COST: f64 = 0.02;
const CACHE_ENTRY_COST: f64 = 1.5;
/// The share of calls that are taken to miss a cache whose keys have no statistics. With it, a subquery gets a cache
/// only if it costs many times as much as the entry.
const UNKNOWN_MISSES: f64 = 0.75;

/// A set of assumptions under which a plan is priced.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outlook {
    /// The estimates hold, after the outline's corrections.
    Expected,
    /// Loops run more often, keys are skewed, and the rows that a filter rejects come first.
    Cautious,
    /// Blind conditions keep almost nothing, and run-time pruning leaves one partition.
    Sparse,
    /// Whatever may stop early does so as soon as it can, and blind conditions keep every row that they test.
    Brief,
    /// As `Expected`, but index fetches find their pages cached.
    Cached,
}

pub struct Evaluation {
    outlook: Outlook,
    /// For each CTE, the largest share of its rows that any reader so far asks for.
    cte_shares: HashMap<usize, f64>,
    pub gambles: Vec<f64>,
    pub rescans_cte: bool,
}

/// The share of a step's rows that is fetched, and whether the step is rescanned.
#[derive(Clone, Copy)]
struct Fetch {
    share: f64,
    is_repeated: bool,
    /// How often the nearest loop above runs it.
    runs: f64,
}

impl Fetch {
    fn of_share(self, share: f64) -> Self {
        Self { share: share.min(1.0), ..self }
    }
}

impl Evaluation {
    pub fn new(outlook: Outlook) -> Self {
        Self { outlook, cte_shares: HashMap::new(), gambles: Vec::new(), rescans_cte: false }
    }

    pub fn statement(&mut self, outline: &Outline, share: f64) -> f64 {
        for subplan in &outline.other_subplans {
            self.cost(subplan, Fetch { share: 1.0, is_repeated: true, runs: 1.0 });
        }
        self.cost(&outline.top, Fetch { share, is_repeated: false, runs: 1.0 })
    }

    fn rows(&self, step: &Step) -> f64 {
        if self.outlook == Outlook::Sparse { step.rows.fewest } else { step.rows.likely }
    }

    /// The share of the planner's estimated rows that the step returns under this outlook, at most 1.
    fn present(&self, step: &Step) -> f64 {
        (self.rows(step) / step.estimate.rows.max(1.0)).min(1.0)
    }

    /// The cost of fetching a share of the step's rows, with everything below it.
    fn cost(&mut self, step: &Step, mut fetch: Fetch) -> f64 {
        let outlook = self.outlook;
        if outlook == Outlook::Cautious {
            fetch = fetch.of_share(fetch.share + step.rejects().max(0.0));
        }
        if outlook == Outlook::Brief && fetch.share < 1.0 && has_guessed_filter(step) {
            fetch.share *= 1.0 - step.rejects();
        }
        let mut cost = self.cost_without_subplans(step, fetch);
        if outlook == Outlook::Cautious {
            cost += fetch.share * step.skew;
        }
        if let Kind::CteScan { cte, access, .. } = step.kind {
            let share = self.cte_shares.entry(cte).or_default();
            *share = share.max(if fetch.is_repeated && outlook != Outlook::Brief { 1.0 } else { fetch.share });
            self.rescans_cte |= fetch.is_repeated && access != Access::Keyed;
        }
        // In reverse, so that all readers of a CTE have asked for their shares before the CTE is priced.
        for subplan in step.subplans.iter().rev() {
            cost = (cost + self.subplan(step, subplan, fetch)).max(0.0);
        }
        cost
    }

    fn cost_without_subplans(&mut self, step: &Step, fetch: Fetch) -> f64 {
        let (estimate, outlook) = (without_init_plans(step), self.outlook);
        match (step.kind, step.inputs.as_slice()) {
            (Kind::NestedLoop { is_parameterized, matches }, [outer, inner]) => {
                let loops = self.nested_loop(estimate, [outer, inner], is_parameterized, matches, fetch);
                loops + fetch.share * step.surcharge * self.present(step)
            }
            (Kind::Limit { count, offset }, [input]) => {
                let unknown = if outlook == Outlook::Brief { 1.0 } else { estimate.rows.min(PAGE_ROWS) };
                let count = count.unwrap_or(unknown).min(self.rows(input));
                // More rows may come than are expected, so that even a large LIMIT ends early.
                let most = if outlook == Outlook::Brief { NEARLY } else { 1.0 };
                self.cost(input, fetch.of_share(((offset + fetch.share * count) / self.rows(input)).min(most)))
            }
            (Kind::Cache { keys, capacity }, [input]) => {
                let misses = share_of_misses(keys, capacity, fetch.runs.max(1.0));
                CACHE_LOOKUP_COST + misses * (CACHE_ENTRY_COST + self.cost(input, Fetch { runs: 1.0, ..fetch }))
            }
            (Kind::Append { in_turn, prunes }, _) if in_turn || prunes => self.append(step, estimate, fetch),
            (Kind::Ranking { keeps, stops: true, .. }, [input]) => {
                self.over_inputs(step, estimate, fetch.of_share(fetch.share * (keeps / self.rows(input)).min(1.0)))
            }
            (Kind::Scan { access: Access::Keyed, selection, .. }, _) => {
                let cost = self.over_inputs(step, estimate, fetch);
                match outlook {
                    Outlook::Sparse if selection.has_blind_keys => cost * self.present(step),
                    Outlook::Cached if selection.rejects == 0.0 => {
                        cost.min(step.rows.likely * CACHED_FETCH_COST + fetch.share * charge_for_calls(step))
                    }
                    _ => cost,
                }
            }
            (Kind::CteScan { source, .. }, _) if outlook == Outlook::Sparse => {
                self.over_inputs(step, estimate, fetch) * source.fewest / source.likely
            }
            _ => self.over_inputs(step, estimate, fetch),
        }
    }

    /// The cost of a step that reads each of its inputs once: theirs, for the share that it needs, plus its own.
    fn over_inputs(&mut self, step: &Step, estimate: Estimate, fetch: Fetch) -> f64 {
        let sum = |figure: &dyn Fn(&Step) -> f64| step.inputs.iter().map(figure).sum::<f64>();
        let (startups, totals) = (sum(&|input| input.estimate.startup), sum(&|input| input.estimate.total));
        let reads_all_first = step.inputs.len() == 1 && estimate.startup >= totals * NEARLY;
        // A total below that of the inputs means that the planner expects the step to stop early, as a merge join may.
        let reach = if estimate.total < totals * NEARLY && totals > startups {
            ((estimate.total - startups) / (totals - startups)).max(0.0)
        } else {
            1.0
        };
        let share = if reads_all_first { 1.0 } else { fetch.share };
        let (mut cost, mut rows_read) = (0.0, 0.0);
        for (index, input) in step.inputs.iter().enumerate() {
            let is_repeated = fetch.is_repeated || step.kind == Kind::RecursiveUnion && index == 1;
            let merged = if self.outlook == Outlook::Brief { shortest_merge(step, index) } else { 1.0 };
            cost += self.cost(input, Fetch { share: share * reach.min(merged), is_repeated, ..fetch });
            rows_read += self.rows(input).min(input.estimate.rows) * merged;
        }
        let total = (estimate.total - totals).max(0.0);
        let startup = (estimate.startup - if reads_all_first { totals } else { startups }).clamp(0.0, total);
        let own = Estimate { startup, total, ..estimate }.of_share(fetch.share) + share * step.surcharge;
        // The step's own cost shrinks with the rows that its inputs really return.
        let present = (rows_read / sum(&|input| input.estimate.rows)).min(1.0);
        let fixed = if let Kind::Gather { setup } = step.kind { setup } else { 0.0 };
        cost + (own * present).max(fixed)
    }

    /// The cost of an Append that may leave inputs unread, because it is pruned or its consumer stops early.
    fn append(&mut self, step: &Step, estimate: Estimate, fetch: Fetch) -> f64 {
        let Kind::Append { in_turn, prunes } = step.kind else { return estimate.total };
        // The planner evaluates stable functions for its estimates, so it expects no row from what they will prune.
        let mut inputs: Vec<_> = step.inputs.iter().filter(|input| !prunes || input.estimate.rows > 1.0).collect();
        if let (Outlook::Sparse, Some(partition)) = (self.outlook, largest_partition(step.kind, &step.inputs)) {
            inputs = vec![partition];
        } else if inputs.is_empty() {
            inputs.extend(step.inputs.iter().max_by(|a, b| a.estimate.total.total_cmp(&b.estimate.total)));
        }
        let totals: f64 = step.inputs.iter().map(|input| input.estimate.total).sum();
        let mut wanted = fetch.share * inputs.iter().map(|input| self.rows(input)).sum::<f64>();
        let mut cost = 0.0;
        for input in inputs {
            let share = if in_turn && fetch.share < 1.0 { wanted / self.rows(input) } else { fetch.share };
            wanted -= self.rows(input);
            if share > 0.0 {
                cost += self.cost(input, fetch.of_share(share));
            }
        }
        // Workers divide the inputs of a parallel Append among them.
        if estimate.total < totals * NEARLY {
            return cost * estimate.total / totals;
        }
        cost + (estimate.total - totals).max(0.0) * fetch.share * self.present(step)
    }

    fn nested_loop(
        &mut self,
        estimate: Estimate,
        sides: [&Step; 2],
        is_parameterized: bool,
        matches: Matches,
        fetch: Fetch,
    ) -> f64 {
        let [outer, inner] = sides;
        let is_stored = inner.kind == Kind::Store && !is_parameterized;
        let inner_rows = if is_parameterized { rows_scanned(inner) } else { rows_scanned(inner).max(inner.rows.most) };
        self.note_loop(outer.estimate.rows * inner.estimate.rows, outer.rows.most, inner_rows);
        self.rescans_cte |= !is_parameterized && matches!(outer.kind, Kind::CteScan { .. });

        let loops = fetch.share * self.loop_factor(outer, inner);
        let outer_rows = fetch.share * self.rows(outer);
        let inner_share = match (self.outlook, matches) {
            (Outlook::Brief, Matches::TestOnly) => FIRST_ROW,
            (Outlook::Brief, _) => outer_rows.min(1.0),
            _ => 1.0,
        };
        let all_loops = (estimate.total - outer.estimate.total).max(0.0);
        let inner_cost = if is_stored {
            self.cost(inner, fetch.of_share(outer_rows.min(inner_share)))
                + inner_share * loops * (all_loops - inner.estimate.total).max(0.0)
        } else {
            let once = self.cost(inner, Fetch { share: inner_share, is_repeated: true, runs: outer_rows });
            let correction = if inner.estimate.total > 0.0 { once / inner.estimate.total } else { 1.0 };
            correction * (loops * all_loops).max(inner.estimate.startup.min(all_loops))
        };
        self.cost(outer, fetch) + inner_cost
    }

    /// The ratio of the times that a loop over `outer` runs its `body` to the planner's estimate of that.
    fn loop_factor(&self, outer: &Step, body: &Step) -> f64 {
        let rows = (LOOP_FACTOR * outer.rows.likely + UNFORESEEN_LOOPS).min(outer.rows.most);
        let factor = outer.rows.shortfall
            * if self.outlook == Outlook::Cautious { rows / outer.estimate.rows.max(1.0) } else { self.present(outer) };
        // The planner's cost for a few lookups in a CTE is mostly the one pass that indexes it, which more lookups do
        // not repeat.
        if only_looks_up(body) { factor.min(LOOP_FACTOR) } else { factor }
    }

    /// Records a loop as a gamble, if it is one. `outer` and `inner` are the most rows that each side can have.
    fn note_loop(&mut self, estimated_pairs: f64, outer: f64, inner: f64) {
        if outer.min(inner) > FEW && outer * inner > FEW * estimated_pairs {
            self.gambles.push(outer * inner * PAIR_COST);
        }
    }

    /// The cost that a subplan adds to its caller. The planner's charge for an InitPlan has been taken out of the
    /// caller's cost, and that for any other subplan has not.
    fn subplan(&mut self, caller: &Step, subplan: &Subplan, fetch: Fetch) -> f64 {
        let plan = &subplan.plan;
        let first = if self.outlook == Outlook::Brief { FIRST_ROW } else { 1.0 / self.rows(plan) };
        let needed = fetch.of_share(if subplan.stops_at_first { first } else { 1.0 });
        match subplan.role {
            SubplanRole::Cte(cte) => {
                self.cte_shares.remove(&cte).map_or(0.0, |share| self.cost(plan, fetch.of_share(share)))
            }
            SubplanRole::Conditional if self.outlook == Outlook::Brief => 0.0,
            SubplanRole::Init | SubplanRole::Conditional => self.cost(plan, needed),
            SubplanRole::Hashed => self.cost(plan, needed) - charge(subplan),
            SubplanRole::PerRow => {
                let tested = caller.inputs.first().map_or(caller.rows.most, |input| input.rows.most);
                self.note_loop(1.0, tested, rows_scanned(plan));
                let calls = fetch.share * caller.estimate.rows;
                let unforeseen = calls * (self.loop_factor(caller, plan) - 1.0).max(0.0);
                let (made, charged) = match subplan.in_filter {
                    Some(FilterCalls { charged, likely, is_blind }) => {
                        let made = if is_blind && self.outlook == Outlook::Sparse { 1.0 } else { likely };
                        (fetch.share * made, fetch.share * charged)
                    }
                    None => (calls * self.present(caller), calls * self.present(caller)),
                };
                let runs = made + unforeseen;
                runs * self.cost(plan, Fetch { is_repeated: true, runs, ..needed }) - charged * charge(subplan)
            }
        }
    }
}

/// The share of so many calls, with random keys, that a cache cannot answer.
fn share_of_misses(keys: Option<f64>, capacity: f64, calls: f64) -> f64 {
    let Some(keys) = keys else { return UNKNOWN_MISSES.max(1.0 / calls) };
    let asked = (keys * -(-calls / keys).exp_m1()).max(1.0);
    1.0 - (1.0 - asked / calls) * (capacity / asked).min(1.0)
}

/// What the planner charges for one run of a subplan.
fn charge(subplan: &Subplan) -> f64 {
    let estimate = subplan.plan.estimate;
    estimate.of_share(if subplan.stops_at_first { 1.0 / estimate.rows.max(1.0) } else { 1.0 })
}

/// What the planner has charged the step for the subplans that run for each of its rows.
fn charge_for_calls(step: &Step) -> f64 {
    let calls = |subplan: &Subplan| subplan.in_filter.map_or(step.estimate.rows, |calls| calls.charged);
    step.subplans.iter().filter(|it| it.role == SubplanRole::PerRow).map(|it| calls(it) * charge(it)).sum()
}

/// The step's estimate without what `SS_charge_for_initplans` added to it.
fn without_init_plans(step: &Step) -> Estimate {
    let init_plans = step
        .subplans
        .iter()
        .filter(|subplan| matches!(subplan.role, SubplanRole::Cte(_) | SubplanRole::Init | SubplanRole::Conditional));
    let charged: f64 = init_plans.map(charge).sum();
    let Estimate { startup, total, rows } = step.estimate;
    // When PostgreSQL 15 removes a Subquery Scan, it moves the InitPlans down without their cost.
    let charged = if startup >= charged * NEARLY { charged.min(startup) } else { 0.0 };
    Estimate { startup: startup - charged, total: total - charged, rows }
}

/// The most rows that one rescan reads without the help of an index.
fn rows_scanned(step: &Step) -> f64 {
    match step.kind {
        Kind::Scan { access: Access::Keyed, selection, .. } => selection.sifted,
        Kind::CteScan { access: Access::Keyed, .. } | Kind::Store => 0.0,
        Kind::Scan { source, .. } => source,
        Kind::CteScan { source, .. } => source.most,
        _ => step.inputs.iter().map(rows_scanned).sum(),
    }
}

fn has_guessed_filter(step: &Step) -> bool {
    matches!(step.kind, Kind::Scan { access, selection, .. } | Kind::CteScan { access, selection, .. }
        if selection.has_blind_filter || access == Access::Guessed)
}

/// Whether every leaf below the step is a SharedCteScan.
fn only_looks_up(step: &Step) -> bool {
    match step.kind {
        Kind::CteScan { access, .. } => access == Access::Keyed,
        _ => !step.inputs.is_empty() && step.inputs.iter().all(only_looks_up),
    }
}

/// The smallest share of one side that a merge join reads: when the other side's few rows have the lowest keys.
fn shortest_merge(join: &Step, side: usize) -> f64 {
    match (join.kind, join.inputs.as_slice()) {
        (Kind::Join { may_be_left, .. }, [outer, inner]) if may_be_left[side] => {
            let (own, other) = if side == 0 { (outer.rows, inner.rows) } else { (inner.rows, outer.rows) };
            (other.likely / other.most.min(own.likely)).min(1.0)
        }
        _ => 1.0,
    }
}
