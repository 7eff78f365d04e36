//! What a rule may know beyond the plan that it matched.

use std::cell::OnceCell;

use crate::optimizer::analysis::cte_catalog::{Cte, Ctes};
use crate::optimizer::analysis::demand::Demand;
use crate::optimizer::analysis::walk::{Place, ReaderDemand};
use crate::optimizer::factory::Factory;
use crate::optimizer::plan::{BlockId, CteProducer};
use crate::optimizer::report::Decline;
use crate::optimizer::{Session, Settings};

pub struct Context<'a> {
    pub settings: &'a Settings,
    pub factory: &'a dyn Factory,
    /// See [`Session::has_our_nodes`].
    pub has_our_nodes: bool,
    pub ctes: &'a Ctes,
    place: Option<&'a Place<'a>>,
    /// For an offer on a subquery that the statement repeats.
    pub twins: Option<&'a Twins>,
}

/// The subqueries and sublinks that are in one group of the Memo, and so are equal.
pub struct Twins {
    pub first: BlockId,
    /// The demand on each of them.
    pub demands: Vec<Demand>,
    /// Whether one stored copy may serve them all. It is worked out once for the group.
    pub may_share: OnceCell<Result<(), Decline>>,
}

impl<'a> Context<'a> {
    pub fn new(session: &Session<'a>, ctes: &'a Ctes, place: Option<&'a Place<'a>>) -> Self {
        let &Session { settings, factory, has_our_nodes, .. } = session;
        Self { settings, factory, has_our_nodes, ctes, place, twins: None }
    }

    pub fn with_twins(self, twins: Option<&'a Twins>) -> Self {
        Self { twins, ..self }
    }

    /// Where the match stands. An exploration or implementation rule has no place: its result holds everywhere.
    pub fn place(&self) -> Result<&'a Place<'a>, Decline> {
        self.place.ok_or(Decline::NotApplicable)
    }

    /// The CTE and the readers of a producer whose body rules may rewrite.
    pub fn rewritable(&self, producer: &CteProducer) -> Result<(&'a Cte, &'a [ReaderDemand]), Decline> {
        let (cte, readers) = (self.ctes.get(producer.cte)?, self.place()?.readers);
        cte.is_rewritable()?;
        if readers.is_empty() { Err(Decline::NotApplicable) } else { Ok((cte, readers)) }
    }
}
