//! A finished plan, reduced to what its price depends on, with a second opinion on its row estimates.

/// The bound on rows that nothing is known about, such as a function's.
pub const UNKNOWN_ROWS: f64 = 1e6;

pub struct Outline {
    pub top: Step,
    /// SubPlans that no step was seen to call. Their cost is part of some step's, but they may read CTEs.
    pub other_subplans: Vec<Step>,
    /// What JIT takes.
    pub compilation: f64,
}

/// One plan node.
pub struct Step {
    pub kind: Kind,
    pub estimate: Estimate,
    pub rows: Rows,
    /// What the planner's cost of a whole run leaves out, or if negative, charges in excess.
    pub surcharge: f64,
    /// What an average run adds, should the keys that it is given be as skewed as the statistics allow.
    pub skew: f64,
    /// The outer one first.
    pub inputs: Vec<Step>,
    /// A CTE comes before those that read it.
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
    /// If the conditions that no statistics describe keep almost nothing.
    pub fewest: f64,
    /// What the sizes of tables, LIMIT and unique keys prove.
    pub most: f64,
    /// How many times too low the estimate is known to be, since it rests on a CTE whose own has collapsed.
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
    /// A window with a run condition, which `keeps` so many rows apart from any ties. Without partition keys it `stops`
    /// reading after those. The planner ignores both.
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
    NestedLoop {
        is_parameterized: bool,
        matches: Matches,
    },
    /// It ends with one side, and leaves the rest of the other unread, if that other `may_be_left`. The outer comes first.
    Join {
        matches: Matches,
        may_be_left: [bool; 2],
    },
    /// Starting the workers costs `setup`, however few rows they find.
    Gather {
        setup: f64,
    },
    /// `in_turn` if it reads each input to the end before the next. It `prunes` partitions while it runs.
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
    /// It reads all, and tests conditions that statistics describe, or none.
    Whole,
    /// It reads all, and tests several columns, which may be correlated, or an expression without statistics.
    Guessed,
    Keyed,
}

/// What a scan's conditions do.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Selection {
    /// Whether the planner's estimate rests on a fixed default, for the filter and for what an index answers.
    pub has_blind_filter: bool,
    pub has_blind_keys: bool,
    /// The share of the rows that it reads which the filter rejects, or 1 if that is not known.
    pub rejects: f64,
    /// The index entries that each run reads, if an outer row's value is left to the filter.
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
    pub role: Role,
    /// For EXISTS, which needs one row.
    pub stops_at_first: bool,
    pub plan: Step,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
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
        // A guess at a filter is more often far too low than too high. A third of the way to no filter is assumed.
        let likely = foreseen_rows(
            kind,
            estimate.rows,
            &inputs,
            |rows| rows.likely,
            |source, access, _| match access {
                Access::Guessed => estimate.rows * (source / estimate.rows.max(1.0)).max(1.0).cbrt(),
                _ => estimate.rows,
            },
        );
        let fewest = foreseen_rows(
            kind,
            estimate.rows,
            &inputs,
            |rows| rows.fewest,
            |_, _, selection| {
                if selection.has_blind_filter || selection.has_blind_keys { 1.0 } else { estimate.rows }
            },
        );
        let fewest = match largest_partition(kind, &inputs) {
            Some(partition) => partition.rows.fewest,
            None => fewest,
        };
        let likely = likely.min(most).max(1.0);
        let shortfall = match kind {
            Kind::CteScan { source, .. } => source.shortfall,
            Kind::OneRow | Kind::Limit { .. } => 1.0,
            _ => inputs.iter().map(|input| input.rows.shortfall).fold(1.0, f64::max),
        };
        let rows = Rows { likely, fewest: fewest.min(likely).max(1.0), most, shortfall };
        Self { kind, estimate, rows, surcharge: 0.0, skew: 0.0, inputs, subplans: Vec::new() }
    }

    /// The rows of a join on several columns, whose selectivities the planner has multiplied, if the keys of its smaller
    /// side find their partners.
    pub fn rows_if_keys_match(&self) -> Rows {
        let [outer, inner] = &self.inputs[..] else { return self.rows };
        let unfiltered = |side: &Step| side.rows.likely / side.rows.most;
        let matched = outer.rows.likely.min(inner.rows.likely) * unfiltered(outer).max(unfiltered(inner));
        let likely = matched.max(self.rows.likely);
        Rows { likely, shortfall: likely / self.rows.likely, ..self.rows }
    }

    /// The share of the rows that it meets which it drops, in no known order.
    pub fn rejects(&self) -> f64 {
        match (self.kind, self.inputs.first()) {
            (Kind::Scan { selection, .. } | Kind::CteScan { selection, .. }, _) => selection.rejects,
            (Kind::NestedLoop { .. } | Kind::Join { .. }, Some(outer)) => 1.0 - self.rows.likely / outer.rows.likely,
            _ => 0.0,
        }
    }
}

/// The partition that may be all that is left of an Append which prunes by parameters. The planner knows nothing of
/// those, whereas it evaluates stable functions for its estimates, and so expects no row from what they will prune.
pub fn largest_partition(kind: Kind, inputs: &[Step]) -> Option<&Step> {
    let is_blind = matches!(kind, Kind::Append { prunes: true, .. }) && {
        // Some partitions are always empty, as those for the coming days are.
        let is_pruned = |input: &&Step| input.estimate.rows <= 1.0;
        2 * inputs.iter().filter(is_pruned).count() < inputs.len()
    };
    inputs.iter().filter(|_| is_blind).max_by(|a, b| a.estimate.total.total_cmp(&b.estimate.total))
}

/// Carries one `figure` of the inputs' rows upward. `scanned` gives it for a scan of so many rows.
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
