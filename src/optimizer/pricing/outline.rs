//! An *outline* is a finished plan, reduced to what its price depends on, with our own estimates of each node's rows.

/// The assumed maximum for a source of unknown size, such as a function. It is large enough that a loop over one is a
/// gamble.
pub const UNKNOWN_ROWS: f64 = 1e6;

pub struct Outline {
    pub top: Step,
    /// SubPlans whose caller was not found. Some step's cost includes theirs, but they may also read CTEs.
    pub other_subplans: Vec<Step>,
    /// The cost of JIT compilation.
    pub compilation: f64,
}

/// One plan node.
pub struct Step {
    pub kind: Kind,
    pub estimate: Estimate,
    pub rows: Rows,
    /// A correction to the planner's cost of a whole run. It is negative if the planner charges too much.
    pub surcharge: f64,
    /// The extra cost of an average run, if the keys that the step is probed with are as skewed as the statistics
    /// allow.
    pub skew: f64,
    /// The outer input comes first.
    pub inputs: Vec<Step>,
    /// A CTE comes before the subplans that read it.
    pub subplans: Vec<Subplan>,
}

/// The planner's figures for one run. Its costs include those of the inputs.
#[derive(Clone, Copy, Debug)]
pub struct Estimate {
    pub startup: f64,
    pub total: f64,
    pub rows: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rows {
    /// The planner's estimate, corrected where it is known to be a poor one.
    pub likely: f64,
    /// The rows if blind conditions, which get a default selectivity, keep almost nothing.
    pub fewest: f64,
    /// The maximum that table sizes, LIMIT and unique keys prove.
    pub most: f64,
    /// The factor by which the planner's estimate is too low, because it rests on a CTE whose estimate has collapsed.
    pub shortfall: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// `source` is the table's size.
    Scan {
        source: f64,
        access: Access,
        selection: Selection,
    },
    CteScan {
        cte: usize,
        source: Rows,
        access: Access,
        selection: Selection,
    },
    /// With `count` rows to return, after skipping `offset`. `None` is a count that is not known yet.
    Limit {
        count: Option<f64>,
        offset: f64,
    },
    /// A WindowAgg with a run condition, which the planner's estimates ignore. It `keeps` that many rows, apart from
    /// ties. Without partition keys it also `stops` reading after those.
    Ranking {
        keeps: f64,
        has_ties: bool,
        stops: bool,
    },
    /// A filter above a [`Kind::Ranking`] or a `DISTINCT ON`, which the planner has no statistics for.
    RankFilter,
    /// An aggregate without GROUP BY.
    OneRow,
    Grouping,
    /// A Materialize or a Hash, which a rescan of the node above need not fill again.
    Store,
    /// A Memoize of ours on top of a subquery. The planner charges it as if no key repeated.
    Cache {
        /// How many combinations of values its keys have, if statistics tell.
        keys: Option<f64>,
        /// How many of them fit into memory.
        capacity: f64,
    },
    NestedLoop {
        is_parameterized: bool,
        matches: Matches,
    },
    /// A hash or merge join. `may_be_left` tells, for the outer and the inner side, whether the join can end without
    /// reading that side to its end.
    Join {
        matches: Matches,
        may_be_left: [bool; 2],
    },
    /// Starting the workers costs `setup`, however few rows they find.
    Gather {
        setup: f64,
    },
    /// `in_turn` if it reads each input to the end before the next, and `prunes` if it has run-time partition pruning.
    Append {
        in_turn: bool,
        prunes: bool,
    },
    /// Its second input runs once for each level.
    RecursiveUnion,
    Other,
}

/// How a scan finds its rows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Access {
    /// It reads every row, and has no filter or one that statistics describe.
    Whole,
    /// It reads every row, and its filter is blind or tests several columns, which may be correlated.
    Guessed,
    /// Through an index, or by a SharedCteScan's lookup.
    Keyed,
}

/// What a scan's conditions do.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Selection {
    /// Whether the filter, and whether an index condition, is *blind*: the planner gives it a default selectivity.
    pub has_blind_filter: bool,
    pub has_blind_keys: bool,
    /// The table has never been measured, so the planner assumes that it fills ten pages at least.
    pub has_guessed_size: bool,
    /// The share of the rows read that the filter rejects, or 1 if that is not known.
    pub rejects: f64,
    /// If the filter reads an outer row's value, the rows that each run tests with it. Otherwise zero.
    pub sifted: f64,
}

/// How many rows a join returns for one outer row.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Matches {
    Any,
    /// The inner side is unique.
    AtMostOne,
    /// The inner side is unique, and a right or full join adds the inner rows that found no partner.
    AtMostOneAndUnmatched,
    /// A semijoin or an antijoin.
    TestOnly,
}

pub struct Subplan {
    pub role: SubplanRole,
    /// For EXISTS, which needs one row.
    pub stops_at_first: bool,
    pub in_filter: Option<FilterCalls>,
    pub plan: Step,
}

/// How often one run of a step calls a subplan that is not called for each of its rows: one in a scan's filter, or in
/// an aggregate's argument.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FilterCalls {
    /// The calls that the planner has charged for.
    pub charged: f64,
    /// The rows that are estimated to pass the conditions before it, and whether any of those is blind.
    pub likely: f64,
    pub is_blind: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SubplanRole {
    /// Runs only as far as its readers ask.
    Cte(usize),
    /// An InitPlan, whose cost the planner adds to the step's startup.
    Init,
    /// An InitPlan whose result only a later branch of a CASE, a COALESCE, an AND or an OR reads.
    Conditional,
    Hashed,
    PerRow,
}

impl Estimate {
    /// The cost of this share of the rows.
    pub fn of_share(self, share: f64) -> f64 {
        self.startup + share * (self.total - self.startup)
    }
}

impl Rows {
    /// With at least so many likely, where the planner has estimated one.
    pub fn raised_to(self, least: f64) -> Self {
        let least = least.min(self.most);
        Self { likely: self.likely.max(least), shortfall: self.shortfall.max(least), ..self }
    }
}

impl Matches {
    /// The most rows that a join of so many can return.
    fn most_rows(self, outer: f64, inner: f64) -> f64 {
        match self {
            Self::Any => outer * inner,
            Self::AtMostOne | Self::TestOnly => outer,
            Self::AtMostOneAndUnmatched => outer + inner,
        }
    }
}

impl Step {
    pub fn new(kind: Kind, estimate: Estimate, inputs: Vec<Self>) -> Self {
        let most = most_rows(kind, estimate.rows, &inputs).max(1.0);
        let likely = likely_rows(kind, estimate.rows, &inputs).min(most).max(1.0);
        let fewest = fewest_rows(kind, estimate.rows, &inputs).min(likely).max(1.0);
        let shortfall = match kind {
            Kind::CteScan { source, .. } => source.shortfall,
            Kind::OneRow | Kind::Limit { .. } => 1.0,
            _ => inputs.iter().map(|input| input.rows.shortfall).fold(1.0, f64::max),
        };
        let rows = Rows { likely, fewest, most, shortfall };
        Self { kind, estimate, rows, surcharge: 0.0, skew: 0.0, inputs, subplans: Vec::new() }
    }

    /// The rows of a join on several columns, if each row of its smaller side finds a partner. The planner multiplies
    /// the selectivities of the keys instead.
    pub fn rows_if_keys_match(&self) -> Rows {
        let [outer, inner] = &self.inputs[..] else { return self.rows };
        let unfiltered = |side: &Step| side.rows.likely / side.rows.most;
        let matched = outer.rows.likely.min(inner.rows.likely) * unfiltered(outer).max(unfiltered(inner));
        let likely = matched.max(self.rows.likely);
        Rows { likely, shortfall: likely / self.rows.likely, ..self.rows }
    }

    /// The share of the rows read that the step drops. Nothing tells whether those come first.
    pub fn rejects(&self) -> f64 {
        match (self.kind, self.inputs.first()) {
            (Kind::Scan { selection, .. } | Kind::CteScan { selection, .. }, _) => selection.rejects,
            (Kind::NestedLoop { .. } | Kind::Join { .. }, Some(outer)) => 1.0 - self.rows.likely / outer.rows.likely,
            _ => 0.0,
        }
    }
}

/// The costliest input of an Append that prunes by parameters, which may be the only one to run. `None` if it prunes by
/// stable functions. The planner evaluates those for its estimates, so most of its inputs are then estimated at one
/// row.
pub fn largest_partition(kind: Kind, inputs: &[Step]) -> Option<&Step> {
    let is_blind = matches!(kind, Kind::Append { prunes: true, .. }) && {
        // A few such inputs prove nothing, since partitions for future dates are empty anyway.
        let is_pruned = |input: &&Step| input.estimate.rows <= 1.0;
        2 * inputs.iter().filter(is_pruned).count() < inputs.len()
    };
    inputs.iter().filter(|_| is_blind).max_by(|a, b| a.estimate.total.total_cmp(&b.estimate.total))
}

fn likely_rows(kind: Kind, estimated: f64, inputs: &[Step]) -> f64 {
    // A guessed selectivity is more often far too low than too high. So assume a third of the way from the estimate to
    // no filter at all, on a logarithmic scale.
    let scanned = |source: f64, access, _| match access {
        Access::Guessed => estimated * (source / estimated.max(1.0)).max(1.0).cbrt(),
        _ => estimated,
    };
    foreseen_rows(kind, estimated, inputs, |rows| rows.likely, scanned)
}

fn fewest_rows(kind: Kind, estimated: f64, inputs: &[Step]) -> f64 {
    let scanned = |_, _, selection: Selection| {
        if selection.has_blind_filter || selection.has_blind_keys || selection.has_guessed_size {
            1.0
        } else {
            estimated
        }
    };
    match largest_partition(kind, inputs) {
        Some(partition) => partition.rows.fewest,
        None => foreseen_rows(kind, estimated, inputs, |rows| rows.fewest, scanned),
    }
}

/// Estimates a step's rows from one `figure` of its inputs' rows, likely or fewest. `scanned` gives that figure for a
/// scan, from the size of its source.
fn foreseen_rows(
    kind: Kind,
    estimated: f64,
    inputs: &[Step],
    figure: fn(Rows) -> f64,
    scanned: impl Fn(f64, Access, Selection) -> f64,
) -> f64 {
    let misestimate = |input: &Step| figure(input.rows) / input.estimate.rows.max(1.0);
    match (kind, inputs) {
        (Kind::Scan { source, access, selection }, _) => scanned(source, access, selection),
        (Kind::CteScan { source, access, selection, .. }, _) => {
            scanned(figure(source), access, selection).min(figure(source))
        }
        (Kind::Limit { count: Some(_), .. } | Kind::RankFilter, [input]) => figure(input.rows),
        (Kind::Ranking { keeps, has_ties, .. }, [input]) => {
            if has_ties { (keeps * figure(input.rows)).sqrt() } else { keeps }.min(figure(input.rows))
        }
        (Kind::Grouping, [input]) => estimated.min(figure(input.rows)),
        (Kind::NestedLoop { matches, .. } | Kind::Join { matches, .. }, [outer, inner]) => {
            let partners = if matches == Matches::TestOnly { 1.0 } else { misestimate(inner) };
            let rows = estimated * misestimate(outer) * partners;
            // The planner's estimate ignores that a grouped subquery is unique, and can be hundreds of times too high.
            match matches {
                Matches::Any | Matches::TestOnly => rows,
                _ => rows.min(matches.most_rows(figure(outer.rows), figure(inner.rows))),
            }
        }
        (Kind::Append { .. }, _) => inputs.iter().map(|input| figure(input.rows)).sum(),
        (_, [input]) => estimated * misestimate(input),
        _ => estimated,
    }
}

fn most_rows(kind: Kind, estimated: f64, inputs: &[Step]) -> f64 {
    match (kind, inputs) {
        (Kind::Scan { source, .. }, _) => source,
        (Kind::CteScan { source, .. }, _) => source.most,
        (Kind::OneRow, _) => 1.0,
        (Kind::Limit { count: Some(count), .. }, [input]) => input.rows.most.min(count),
        (Kind::NestedLoop { matches, .. } | Kind::Join { matches, .. }, [outer, inner]) => {
            matches.most_rows(outer.rows.most, inner.rows.most)
        }
        (Kind::Append { .. }, _) => inputs.iter().map(|input| input.rows.most).sum(),
        // A node that returns more rows than it reads gathers them from workers, or calls a set-returning function.
        (_, [input]) => input.rows.most * (estimated / input.estimate.rows.max(1.0)).max(1.0),
        _ => estimated.max(UNKNOWN_ROWS),
    }
}
