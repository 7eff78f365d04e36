//! Tells which rows of a sorted input rank within a bound.

use super::RankFunction;

/// Computes ranks. A new one has counted the input's first row, which every bound keeps.
#[derive(Clone, Copy)]
pub struct Ranker {
    function: RankFunction,
    bound: u64,
    /// The rows of the current partition so far, and the rank of the last.
    rows: u64,
    rank: u64,
}

impl Ranker {
    /// Without a bound, every row is kept.
    pub fn new(function: RankFunction, bound: Option<u64>) -> Self {
        Self { function, bound: bound.unwrap_or(u64::MAX), rows: 1, rank: 1 }
    }

    /// Counts one more row, and returns whether it is within the bound. Both arguments compare it with the last row
    /// kept.
    #[inline]
    pub fn keeps_next(&mut self, in_same_partition: bool, is_peer: impl Fn() -> bool) -> bool {
        if !in_same_partition {
            (self.rows, self.rank) = (1, 1);
        } else if self.rank <= self.bound {
            self.rows += 1;
            self.rank = match self.function {
                RankFunction::Rank | RankFunction::DenseRank if is_peer() => self.rank,
                RankFunction::DenseRank => self.rank + 1,
                RankFunction::RowNumber | RankFunction::Rank => self.rows,
            };
        }
        self.rank <= self.bound
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ROWS: [(char, u8); 8] = [('a', 1), ('a', 1), ('a', 1), ('a', 2), ('a', 3), ('b', 3), ('b', 4), ('b', 4)];

    fn kept(function: RankFunction, bound: Option<u64>) -> String {
        let (mut ranker, mut kept) = (Ranker::new(function, bound), vec![ROWS[0]]);
        for row in &ROWS[1..] {
            let last = kept[kept.len() - 1];
            if ranker.keeps_next(row.0 == last.0, || row.1 == last.1) {
                kept.push(*row);
            }
        }
        kept.iter().map(|(partition, value)| format!("{partition}{value}")).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn each_function_keeps_exactly_its_ranks() {
        assert_eq!(kept(RankFunction::RowNumber, Some(2)), "a1 a1 b3 b4");
        assert_eq!(kept(RankFunction::Rank, Some(2)), "a1 a1 a1 b3 b4 b4");
        assert_eq!(kept(RankFunction::DenseRank, Some(2)), "a1 a1 a1 a2 b3 b4 b4");
        assert_eq!(kept(RankFunction::RowNumber, None), "a1 a1 a1 a2 a3 b3 b4 b4");
    }
}
