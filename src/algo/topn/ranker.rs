//! Computes the ranks of a sorted input, and tells which rows are within a bound.

use super::RankFunction;

/// One row's value of each ranking function.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ranks {
    pub row_number: u64,
    pub rank: u64,
    pub dense_rank: u64,
}

impl Ranks {
    pub const FIRST: Self = Self { row_number: 1, rank: 1, dense_rank: 1 };

    /// The ranks of the next row in the partition.
    #[inline]
    pub fn next(self, is_peer: bool) -> Self {
        let row_number = self.row_number + 1;
        match is_peer {
            true => Self { row_number, ..self },
            false => Self { row_number, rank: row_number, dense_rank: self.dense_rank + 1 },
        }
    }

    #[inline]
    pub fn of(self, function: RankFunction) -> u64 {
        match function {
            RankFunction::RowNumber => self.row_number,
            RankFunction::Rank => self.rank,
            RankFunction::DenseRank => self.dense_rank,
        }
    }
}

/// A new one has counted the input's first row, which every bound keeps.
#[derive(Clone, Copy)]
pub struct Ranker {
    function: RankFunction,
    bound: u64,
    /// Those of the last row that was counted.
    ranks: Ranks,
}

impl Ranker {
    /// Without a bound, every row is kept.
    pub fn new(function: RankFunction, bound: Option<u64>) -> Self {
        Self { function, bound: bound.unwrap_or(u64::MAX), ranks: Ranks::FIRST }
    }

    /// Counts one more row, and returns whether it is within the bound. Both arguments compare it with the last row
    /// kept.
    #[inline]
    pub fn keeps_next(&mut self, in_same_partition: bool, is_peer: impl Fn() -> bool) -> bool {
        if !in_same_partition {
            self.ranks = Ranks::FIRST;
        } else if self.ranks.of(self.function) <= self.bound {
            self.ranks = self.ranks.next(self.function != RankFunction::RowNumber && is_peer());
        }
        self.ranks.of(self.function) <= self.bound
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
