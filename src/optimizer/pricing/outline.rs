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
    /// What the sizes of tables, LIMIT and unique keys prove.
    pub most: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// `source` is the table's size.
    Scan {
        source: f64,
        access: Access,
    },
    CteScan {
        cte: usize,
        source: Rows,
        access: Access,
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
    /// A filter above a [`Kind::Ranking`], which the planner has no statistics for.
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
    Join {
        matches: Matches,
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

/// How many rows a join returns for one outer row.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Matches {
    Any,
    /// The inner side is unique.
    AtMostOne,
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
    Hashed,
    PerRow,
}

impl Estimate {
    /// The cost of this share of the rows.
    pub fn of_share(self, share: f64) -> f64 {
        self.startup + share * (self.total - self.startup)
    }
}

impl Step {
    pub fn new(kind: Kind, estimate: Estimate, inputs: Vec<Self>) -> Self {
        let Rows { likely, most } = rows(kind, estimate.rows, &inputs);
        let rows = Rows { likely: likely.min(most).max(1.0), most: most.max(1.0) };
        Self { kind, estimate, rows, surcharge: 0.0, skew: 0.0, inputs, subplans: Vec::new() }
    }

    /// How many times the planner's estimate the rows are likely to be.
    pub fn misestimate(&self) -> f64 {
        self.rows.likely / self.estimate.rows.max(1.0)
    }
}

fn rows(kind: Kind, estimated: f64, inputs: &[Step]) -> Rows {
    // A guess at a filter is more often far too low than too high. A third of the way to no filter is assumed.
    let filtered = |rows: f64, source: f64, access| match access {
        Access::Guessed => rows * (source / rows.max(1.0)).max(1.0).cbrt(),
        _ => rows,
    };
    match (kind, inputs) {
        (Kind::Scan { source, access }, _) => Rows { likely: filtered(estimated, source, access), most: source },
        (Kind::CteScan { source, access, .. }, _) => {
            Rows { likely: filtered(estimated, source.likely, access).min(source.likely), most: source.most }
        }
        (Kind::OneRow, _) => Rows { likely: 1.0, most: 1.0 },
        (Kind::Limit { count: Some(count), .. }, [input]) => Rows { most: input.rows.most.min(count), ..input.rows },
        (Kind::Ranking { keeps, has_ties, .. }, [input]) => {
            let keeps = if has_ties { (keeps * input.rows.likely).sqrt() } else { keeps };
            Rows { likely: keeps.min(input.rows.likely), ..input.rows }
        }
        (Kind::RankFilter, [input]) => input.rows,
        (Kind::Grouping, [input]) => Rows { likely: estimated.min(input.rows.likely), ..input.rows },
        (Kind::NestedLoop { matches, .. } | Kind::Join { matches }, [outer, inner]) => Rows {
            likely: estimated
                * outer.misestimate()
                * if matches == Matches::TestOnly { 1.0 } else { inner.misestimate() },
            most: outer.rows.most * if matches == Matches::Any { inner.rows.most } else { 1.0 },
        },
        (Kind::Append { .. }, _) => Rows {
            likely: inputs.iter().map(|input| input.rows.likely).sum(),
            most: inputs.iter().map(|input| input.rows.most).sum(),
        },
        // A node that returns more rows than it reads gathers them from workers, or calls a set-returning function.
        (_, [input]) => Rows {
            likely: estimated * input.misestimate(),
            most: input.rows.most * (estimated / input.estimate.rows.max(1.0)).max(1.0),
        },
        _ => Rows { likely: estimated, most: estimated.max(UNKNOWN_ROWS) },
    }
}
