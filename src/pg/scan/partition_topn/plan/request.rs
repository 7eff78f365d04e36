//! A rule's decision, matched to the query as the planner now has it.

use std::cmp::Ordering;
use std::ptr;

use pgrx::pg_sys::{
    self, CustomPath, Path, PathTarget, PlannerInfo, RelOptInfo, SortGroupClause, WindowClause, WindowFunc,
};

use super::upper_paths::UpperPaths;
use super::weights;
use crate::algo::topn::estimate::InputEstimate;
use crate::optimizer::decision::{Bound, FunctionOutline, RankFunction, TopNClause, TopNDecision};
use crate::pg::catalog::expr_facts::Function;
use crate::pg::catalog::rank_functions::rank_function;
use crate::pg::catalog::table_columns::TableColumn;
use crate::pg::catalog::types::unlabelled;
use crate::pg::ffi::compat::topn as compat;
use crate::pg::ffi::errors::protect;
use crate::pg::ffi::node::{Node, list_of, members};
use crate::pg::ffi::pathkeys::PathKeys;
use crate::pg::ffi::private_data;
use crate::pg::ffi::raw::estimate_num_groups;
use crate::pg::ffi::walk::{children, descendants};
use crate::pg::rewrite::carrier::CarriedTopN;
use crate::pg::scan::partition_topn::spec::{NodePhase, Spec, StrategySpec};
use crate::pg::scan::partition_topn::{PATH_METHODS, bound};
use crate::pg::scan::tuple::key_spec::KeySpec;
use crate::pg::settings;

/// `SELFLAG_USED_DEFAULT`, which `estimate_num_groups` sets if it lacked statistics.
const GUESSED: u32 = 1;
/// A little less than the share of the rows at which that function caps the groups of several columns.
const CAPPED_SHARE: f64 = 0.09;
/// From this correlation on, a table is taken to be stored in the order of a column.
const STRONG_CORRELATION: f64 = 0.8;
/// A spec is stored as JSON, and serde_json reads at most 128 levels. Each level of a bound takes two.
const DEEPEST_BOUND: usize = 50;

/// A key as the query has it, and as the executor gets it.
#[derive(Clone, Copy)]
pub struct PlannedKey {
    pub clause: Node<SortGroupClause>,
    pub key: KeySpec,
}

/// All that is needed to build the paths for one top-N decision.
pub struct TopNRequest {
    pub root: Node<PlannerInfo>,
    pub input: Node<RelOptInfo>,
    pub output: Node<RelOptInfo>,
    pub decision: TopNDecision,
    pub upper: UpperPaths,
    pub cheapest_input: Node<Path>,
    /// The columns that each of the input's paths returns.
    pub target: Node<PathTarget>,
    pub partition: Vec<PlannedKey>,
    pub order: Vec<PlannedKey>,
    /// Each value is a position in `values`.
    bound: Bound<usize>,
    pub values: Vec<Node>,
    /// Whether the node will read a part of the bound from its input.
    pub bound_reads_input: bool,
    /// The bound's value, or a guess if it is not a constant.
    pub ranks: u64,
}

impl TopNRequest {
    /// Fails with the reason for offering no path.
    pub fn new(
        root: Node<PlannerInfo>,
        input: Node<RelOptInfo>,
        output: Node<RelOptInfo>,
        carried: CarriedTopN,
    ) -> Result<Self, &'static str> {
        let distinct_on = carried.decision.clause == TopNClause::DistinctOn;
        let upper =
            UpperPaths::find(output, distinct_on).ok_or("PostgreSQL plans it without a sorted pass over every row")?;
        let (bound, ranks) = resolve_bound(root, &upper, &carried)?;
        let (bound, values) = separate_values(&bound);
        let cheapest_input = input.cheapest_path().ok_or("the input has no path")?;
        let target = cheapest_input.target();
        let bound_reads_input = reads_column(target, &values);
        // Under grouping sets the column may be NULL where the expression is not.
        if bound_reads_input && root.query().is_some_and(|query| !query.groupingSets.is_null()) {
            return Err("a part of the bound is also a key of a grouping set");
        }
        let (partition, order) =
            find_keys(root, target, &carried).ok_or("a key is not a sortable column of the input")?;
        Ok(Self {
            root,
            input,
            output,
            decision: carried.decision,
            upper,
            cheapest_input,
            target,
            partition,
            order,
            bound,
            values,
            bound_reads_input,
            ranks,
        })
    }

    /// The cost of PostgreSQL's own cheapest path, as long as none of ours has been offered.
    pub fn stock_cost(&self) -> f64 {
        self.output.paths().iter().map(|path| path.total_cost).fold(f64::INFINITY, f64::min)
    }

    /// Whether the window partitions and orders its rows as the decision's does.
    pub fn has_keys_of(&self, window: Node<WindowClause>) -> bool {
        let clauses = |keys: &[PlannedKey]| Vec::from_iter(keys.iter().map(|key| key.clause));
        has_keys(self.root, window, &clauses(&self.partition), &clauses(&self.order))
    }

    pub fn bound(&self) -> Bound<Node> {
        self.bound.map(&mut |position| self.values[*position])
    }

    /// Whether rows must carry weights, because a window counts whole partitions.
    pub fn weighted(&self) -> bool {
        !self.decision.counting_windows.is_empty()
    }

    /// `estimate_num_groups` for `keys` among `rows` rows, and whether statistics stand behind the result.
    pub fn groups(&self, keys: impl IntoIterator<Item = Node>, rows: f64) -> (f64, bool) {
        let mut info = pg_sys::EstimationInfo::default();
        let (root, keys, flags) = (self.root.as_ptr(), list_of(keys), &raw mut info);
        // SAFETY: the keys are expressions of this query, and the closure has nothing to drop.
        let groups = unsafe { protect(|| estimate_num_groups(root, keys, rows, ptr::null_mut(), flags)) };
        (groups, info.flags & GUESSED == 0)
    }

    /// Like [`Self::groups`]. `estimate_num_groups` does not know that a list of values for a key leaves at most that
    /// many, however many rows each has.
    fn partitions(&self, keys: Vec<Node>, rows: f64) -> (f64, bool) {
        let (groups, known) = self.groups(keys.iter().copied(), rows);
        let (mut listed, mut others) = (None, Vec::new());
        for key in keys {
            match listed_values(self.root, key) {
                Some(values) => listed = Some(values * listed.unwrap_or(1.0)),
                None => others.push(key),
            }
        }
        (listed.map_or(groups, |listed| groups.min(listed * self.groups(others, rows).0)), known)
    }

    /// The estimate for `rows` rows of the input, and whether statistics stand behind it.
    pub fn estimate(&self, rows: f64) -> (InputEstimate, bool) {
        self.estimate_with_guesses(self.target, rows)
    }

    /// The same for a table whose columns are `target`.
    ///
    /// The planner gives `date_trunc('month', at)` as many distinct values as `at`. Where that would rule the cut out,
    /// a computed key gets at most `DEFAULT_NUM_DISTINCT` values instead. If that guess is wrong, the node soon passes
    /// rows through.
    pub fn estimate_with_guesses(&self, target: Node<PathTarget>, rows: f64) -> (InputEstimate, bool) {
        let (estimate, known) = self.estimate_for(target, rows);
        let columns = target.columns();
        let keys = self.partition.iter().map(|key| columns[key.key.column]);
        let (plain, computed): (Vec<_>, Vec<_>) = keys.partition(|&key| unlabelled(key).is::<pg_sys::Var>());
        if computed.is_empty() || estimate.dropped_share() >= settings::thresholds().spill_drop {
            return (estimate, known);
        }
        let guess = |key| self.groups([key], rows).0.min(pg_sys::DEFAULT_NUM_DISTINCT.into());
        let partitions = self.groups(plain, rows).0 * computed.into_iter().map(guess).product::<f64>();
        (InputEstimate { partitions: partitions.min(estimate.partitions), ..estimate }, false)
    }

    /// The planner's own estimate for `rows` rows of a table whose columns are `target`, and whether statistics stand
    /// behind it.
    pub fn estimate_for(&self, target: Node<PathTarget>, rows: f64) -> (InputEstimate, bool) {
        let columns = target.columns();
        let expression = |key: &PlannedKey| columns[key.key.column];
        let (partitions, known) = self.partitions(self.partition.iter().map(expression).collect(), rows);
        let function = self.decision.function;
        let is_aggregated = |key| descendants([expression(key)]).any(|(node, _)| node.is::<pg_sys::Aggref>());
        let (tiers, ties_known) = match function {
            RankFunction::RowNumber => (rows, true),
            // The planner would count the values of the aggregate's argument, and take `count(*)` for a constant.
            _ if self.order.iter().any(is_aggregated) => (rows, false),
            _ => self.groups(self.partition.iter().chain(&self.order).map(expression), rows),
        };
        let peers = if ties_known { (rows / tiers).max(1.0) } else { 1.0 };
        (InputEstimate { function, bound: self.ranks as f64, rows, partitions, peers }, known && ties_known)
    }

    /// Whether nearly every row may be a partition of its own, whatever the estimate says. `estimate_num_groups`
    /// assumes that several keys are correlated, and caps their combinations at a tenth of the rows.
    pub fn is_capped(&self, estimate: InputEstimate) -> bool {
        let columns = self.target.columns();
        let singly = self.partition.iter().map(|key| self.groups([columns[key.key.column]], estimate.rows).0);
        estimate.partitions >= CAPPED_SHARE * estimate.rows && singly.product::<f64>() > estimate.rows
    }

    /// How a table's earlier rows sort against its later ones by the first of the keys, if that is a column whose
    /// statistics show a clear trend.
    pub fn stored_order(&self, keys: &[PlannedKey]) -> Option<Ordering> {
        let key = keys.first()?.key;
        let column = unlabelled(self.target.columns()[key.column]).cast::<pg_sys::Var>()?;
        let entry = self.root.entry(column.varno as pg_sys::Index)?;
        let correlation = TableColumn::of(entry, column.varattno, column.vartype)?.correlation()?;
        let is_in_order = (correlation > 0.0) != key.is_descending();
        (correlation.abs() > STRONG_CORRELATION).then_some(if is_in_order { Ordering::Less } else { Ordering::Greater })
    }

    pub fn bound_is_parallel_safe(&self) -> bool {
        // SAFETY: the values are expressions of this query.
        unsafe { pg_sys::is_parallel_safe(self.root.as_ptr(), list_of(self.values.iter().copied()).cast()) }
    }

    /// A PartitionTopN over `child`, with the child's rows and costs and no order. `rel` is its parent.
    pub fn path(
        &self,
        rel: Node<RelOptInfo>,
        child: Node<Path>,
        phase: NodePhase,
        strategy: StrategySpec,
    ) -> Node<Path> {
        self.path_with(rel, child, phase, strategy, [list_of(self.upper.expressions()), ptr::null_mut()])
    }

    /// The same with other attachments for [`super::create_plan`]: the window expressions, and the node's conditions.
    pub fn path_with(
        &self,
        rel: Node<RelOptInfo>,
        child: Node<Path>,
        phase: NodePhase,
        strategy: StrategySpec,
        [window_expressions, conditions]: [*mut pg_sys::List; 2],
    ) -> Node<Path> {
        let spec = Spec {
            origin: (self.decision.block, self.decision.clause),
            function: self.decision.function,
            bound: self.bound.clone(),
            partition: self.partition.iter().map(|key| key.key).collect(),
            order: self.order.iter().map(|key| key.key).collect(),
            phase,
            weighted: self.weighted(),
            strategy,
        };
        let adds_weight = spec.weighted && !spec.reads_weight();
        let values = list_of(self.values.iter().map(|value| value.deep_copy()));
        let path = Node::make(|custom: &mut CustomPath| {
            custom.methods = PATH_METHODS;
            custom.custom_paths = list_of([child]);
            custom.custom_private = private_data::pack(&spec, &[values, window_expressions, conditions]);
            let path = &mut custom.path;
            path.pathtype = pg_sys::NodeTag::T_CustomScan;
            path.parent = rel.as_ptr();
            path.pathtarget =
                if adds_weight { weights::with_weight(child.target()).as_ptr() } else { child.pathtarget };
            path.parallel_safe = child.parallel_safe && self.bound_is_parallel_safe();
            path.parallel_workers = child.parallel_workers;
            (path.rows, path.startup_cost, path.total_cost) = (child.rows, child.startup_cost, child.total_cost);
            compat::inherit_disabled_nodes(path, &child);
        });
        path.as_path()
    }
}

/// The length of the shortest list in a condition `column = ANY (list)` of the column's table.
fn listed_values(root: Node<PlannerInfo>, key: Node) -> Option<f64> {
    let column = unlabelled(key).cast::<pg_sys::Var>()?;
    let length = |restriction: Node<pg_sys::RestrictInfo>| {
        let test = restriction.condition()?.cast::<pg_sys::ScalarArrayOpExpr>().filter(|test| test.useOr)?;
        let [left, list] = children(test.erase())[..] else { return None };
        // SAFETY: the operator exists.
        let is_equality =
            unlabelled(left).equals(column) && unsafe { pg_sys::op_hashjoinable(test.opno, column.vartype) };
        is_equality.then(|| compat::array_length(root, list).max(1.0))
    };
    root.rel(column.varno as pg_sys::Index)?.restrictions().into_iter().filter_map(length).reduce(f64::min)
}

/// The rule's bound with the windows' run conditions filled in, and its value or a guess at that.
fn resolve_bound(
    root: Node<PlannerInfo>,
    upper: &UpperPaths,
    carried: &CarriedTopN,
) -> Result<(Bound<Node>, u64), &'static str> {
    let mut bound = carried.decision.bound.map(&mut |index| carried.values[*index]);
    if carried.decision.clause != TopNClause::DistinctOn {
        let functions = weights::window_functions(upper.expressions());
        check_spoiled_functions(root, &functions, carried)?;
        bound = bound::resolve(&bound, &run_condition_limits(root, upper, &functions, carried)?);
    }
    if bound::depth(&bound) > DEEPEST_BOUND {
        return Err("the conditions on the rank are nested too deeply");
    }
    let ranks = bound::estimate(&bound).or(carried.decision.lower_bound.map(|_| u64::MAX));
    let ranks = ranks.ok_or("no usable bound on the rank reaches the window")?;
    Ok((bound, ranks))
}

/// Copies the bound's expressions to a list, which becomes `custom_exprs`, and leaves their positions in the bound.
fn separate_values(bound: &Bound<Node>) -> (Bound<usize>, Vec<Node>) {
    let mut values = Vec::new();
    let bound = bound.map(&mut |value| {
        values.push(value.deep_copy());
        values.len() - 1
    });
    (bound, values)
}

/// Whether a part of the bound equals an input column. setrefs.c then replaces it by a reference to that column.
fn reads_column(target: Node<PathTarget>, values: &[Node]) -> bool {
    descendants(values.iter().copied()).any(|(part, _)| {
        !part.is::<pg_sys::Const>() && target.labelled_columns().any(|(column, _)| column.equals(part))
    })
}

/// The rule has listed the window functions that are unused, and that a cut could make raise an error. The cut is legal
/// only if the planner has removed them all from the `functions` that it computes.
fn check_spoiled_functions(
    root: Node<PlannerInfo>,
    functions: &[Node<WindowFunc>],
    carried: &CarriedTopN,
) -> Result<(), &'static str> {
    let spoiled = &carried.decision.hazards.spoiled_functions;
    let outline = |call: &Node<WindowFunc>| {
        let clause = root.query()?.windows().into_iter().find(|clause| clause.winref == call.winref)?;
        let name = Function::new(call.winfnoid).name().to_owned();
        Some(FunctionOutline { name, order_keys: clause.order_keys().len() })
    };
    if !spoiled.is_empty() && functions.iter().any(|call| outline(call).is_none_or(|it| spoiled.contains(&it))) {
        return Err("PostgreSQL computes an unused column that needs rows past the bound, and can raise an error");
    }
    Ok(())
}

/// The limits that run conditions put on the rank. It is an error if the planner does not compute the rank at all.
///
/// From 16 on, `optimize_window_clauses` merges windows, so the rule's window is any that has the decision's keys.
fn run_condition_limits(
    root: Node<PlannerInfo>,
    upper: &UpperPaths,
    functions: &[Node<WindowFunc>],
    carried: &CarriedTopN,
) -> Result<Bound<Node>, &'static str> {
    let (mut is_computed, mut limits) = (false, Vec::new());
    for (window, clause) in upper.windows().iter().filter_map(|window| Some((*window, window.clause()?))) {
        if !has_keys(root, clause, &carried.partition, &carried.order) {
            continue;
        }
        let rank_of = |call: Node<WindowFunc>| rank_function(call.winfnoid).filter(|_| call.winref == clause.winref);
        is_computed |= functions.iter().any(|&call| rank_of(call).is_some());
        // SAFETY: run conditions are expressions.
        let conditions: Vec<Node> = unsafe { members(compat::run_conditions(window)) }.collect();
        limits.push(bound::of_run_conditions(&conditions, |call| rank_of(call) == Some(carried.decision.function)));
    }
    is_computed.then_some(Bound::Least(limits)).ok_or("nothing reads the rank, so PostgreSQL does not compute it")
}

fn has_keys(
    root: Node<PlannerInfo>,
    window: Node<WindowClause>,
    partition: &[Node<SortGroupClause>],
    order: &[Node<SortGroupClause>],
) -> bool {
    let sorts_alike = |own: &[_], wanted| PathKeys::for_clauses(root, own) == PathKeys::for_clauses(root, wanted);
    sorts_alike(&window.partition_keys(), partition) && sorts_alike(&window.order_keys(), order)
}

/// The partition keys and the order keys, as columns of `target`.
fn find_keys(
    root: Node<PlannerInfo>,
    target: Node<PathTarget>,
    carried: &CarriedTopN,
) -> Option<(Vec<PlannedKey>, Vec<PlannedKey>)> {
    let order = carried.order.iter().map(|clause| find_key(target, *clause)).collect();
    partition_keys(root, target, &carried.partition).zip(order)
}

/// The partition keys that `target` has. From 16 on it may lack one that is constant or repeats an earlier one.
fn partition_keys(
    root: Node<PlannerInfo>,
    target: Node<PathTarget>,
    written: &[Node<SortGroupClause>],
) -> Option<Vec<PlannedKey>> {
    let keys: Vec<_> = written.iter().filter_map(|&clause| find_key(target, clause)).collect();
    let found: Vec<_> = keys.iter().map(|key| key.clause).collect();
    let all_sort = || written.iter().all(|clause| clause.sortop != pg_sys::InvalidOid);
    let covers_all = || PathKeys::for_clauses(root, written).is_prefix_of(PathKeys::for_clauses(root, &found));
    (keys.len() == written.len() || all_sort() && covers_all()).then_some(keys)
}

fn find_key(target: Node<PathTarget>, clause: Node<SortGroupClause>) -> Option<PlannedKey> {
    let (column, (expression, _)) =
        target.labelled_columns().enumerate().find(|(_, (_, label))| *label == clause.tleSortGroupRef)?;
    let key = KeySpec {
        column,
        sort_operator: clause.sortop,
        equality_operator: clause.eqop,
        // SAFETY: the expression is well formed.
        collation: unsafe { pg_sys::exprCollation(expression.as_ptr()) },
        nulls_first: clause.nulls_first,
    };
    // A collatable key may have no collation. Preparing to compare it raises an error, which a Sort would raise only if
    // it runs.
    // SAFETY: the expression is well formed.
    let lacks_collation = key.collation == pg_sys::InvalidOid
        && unsafe { pg_sys::type_is_collatable(pg_sys::exprType(expression.as_ptr())) };
    (clause.sortop != pg_sys::InvalidOid && !lacks_collation).then_some(PlannedKey { clause, key })
}
