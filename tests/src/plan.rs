//! Plans as EXPLAIN gives them in JSON.

use serde_json::Value;

use crate::session::{Answer, Session};

/// What a plan can show of pg_winnow at work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Feature {
    HashTopN,
    PartialTopN,
    StreamedTopN,
    ExactTopN,
    SharedExactTopN,
    IndexTopN,
    SortedTopN,
    /// It shows only with VERBOSE.
    RemoteTopN,
    SharedScan,
    KeyedScan,
}

impl Feature {
    pub const ALL: [Self; 10] = [
        Self::HashTopN,
        Self::PartialTopN,
        Self::StreamedTopN,
        Self::ExactTopN,
        Self::SharedExactTopN,
        Self::IndexTopN,
        Self::SortedTopN,
        Self::RemoteTopN,
        Self::SharedScan,
        Self::KeyedScan,
    ];

    pub fn is_shown_by(self, node: &Value) -> bool {
        let has = |label: &str, value: &str| node[label].as_str().is_some_and(|text| text.eq_ignore_ascii_case(value));
        let provider = |name| has("Custom Plan Provider", name);
        match self {
            Self::HashTopN => provider("PartitionTopN") && has("Strategy", "hash"),
            Self::PartialTopN => provider("PartitionTopN") && has("Phase", "partial"),
            Self::StreamedTopN => provider("PartitionTopN") && !node["Input"].is_null(),
            Self::ExactTopN => provider("PartitionTopN") && has("Strategy", "exact"),
            Self::SharedExactTopN => Self::ExactTopN.is_shown_by(node) && node["Parallel Aware"] == true,
            Self::IndexTopN => provider("PartitionTopN") && has("Strategy", "index"),
            Self::SortedTopN => provider("PartitionTopN") && has("Strategy", "sorted"),
            Self::RemoteTopN => {
                node["Remote SQL"].as_str().is_some_and(|sql| sql.contains("() OVER (") || sql.contains("DISTINCT ON"))
            }
            Self::SharedScan => provider("SharedCteScan"),
            Self::KeyedScan => provider("SharedCteScan") && !node["Lookup Key"].is_null(),
        }
    }
}

#[derive(Debug)]
pub struct Plan(pub Value);

impl Plan {
    /// `options` are EXPLAIN's.
    #[track_caller]
    pub fn of(session: &mut Session, options: &str, query: &str) -> Self {
        Self::parse(&session.run(&format!("EXPLAIN (FORMAT JSON, {options}) {query}")))
    }

    pub fn parse(answer: &Answer) -> Self {
        let text = answer.rows[0][0].as_deref().unwrap_or_default();
        Self(serde_json::from_str::<Value>(text).unwrap_or_else(|error| panic!("{error} in {text}"))[0].take())
    }

    /// Every node, the top one first.
    pub fn nodes(&self) -> Vec<&Value> {
        let mut nodes = vec![&self.0["Plan"]];
        let mut next = 0;
        while let Some(node) = nodes.get(next).copied() {
            nodes.extend(node["Plans"].as_array().into_iter().flatten());
            next += 1;
        }
        nodes
    }

    pub fn with(&self, feature: Feature) -> Vec<&Value> {
        self.nodes().into_iter().filter(|node| feature.is_shown_by(node)).collect()
    }

    pub fn shows(&self, feature: Feature) -> bool {
        !self.with(feature).is_empty()
    }
}
