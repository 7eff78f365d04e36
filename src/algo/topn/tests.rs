//! Seeded property tests of the pruner against sort-then-rank.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;

use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};

use super::RankFunction::{DenseRank, Rank, RowNumber};
use super::*;

/// `None` is NULL: one partition, and the first in order.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Row {
    id: u64,
    partition: Option<u32>,
    order: Option<u32>,
    padding: usize,
    weight: u64,
}

impl Row {
    /// A key of 0 is NULL.
    pub fn new(id: u64, partition: u32, order: u32) -> Self {
        Self { id, partition: partition.checked_sub(1), order: order.checked_sub(1), padding: 0, weight: 1 }
    }
}

fn encode(key: Option<u32>) -> u64 {
    key.map_or(0, |key| u64::from(key) + 1)
}

struct Stream {
    rest: std::vec::IntoIter<Row>,
    current: Row,
    hash_mask: u64,
}

impl Candidate for Stream {
    fn same_partition(&mut self, stored: &[u64]) -> bool {
        encode(self.current.partition) == stored[1]
    }

    fn compare(&mut self, stored: &[u64]) -> Ordering {
        encode(self.current.order).cmp(&stored[2])
    }

    fn are_peers(&mut self, stored: &[u64], other: &[u64]) -> bool {
        stored[2] == other[2]
    }

    fn measure(&mut self) -> usize {
        3 + self.current.padding
    }

    fn write(&mut self, words: &mut [u64]) {
        words.fill(self.current.id);
        words[1..3].copy_from_slice(&[encode(self.current.partition), encode(self.current.order)]);
    }

    fn weight(&self) -> u64 {
        self.current.weight
    }

    fn check_interrupts(&self) {}
}

impl Input for Stream {
    type Batch = Vec<Row>;
    const BATCH_BYTES: usize = 64;

    fn advance(&mut self) -> bool {
        self.rest.next().map(|row| self.current = row).is_some()
    }

    fn look_ahead(&mut self) -> &[u64] {
        &[0, 1, u64::MAX]
    }

    fn hash(&mut self) -> u64 {
        foldhash::quality::FixedState::default().hash_one(self.current.partition) & self.hash_mask
    }

    fn new_batch(&mut self) -> Vec<Row> {
        Vec::new()
    }

    fn write_to(&mut self, batch: &mut Vec<Row>) {
        batch.push(self.current);
    }

    fn read_from(&mut self, batch: Vec<Row>) {
        self.rest = batch.into_iter();
    }
}

fn config(function: RankFunction, bound: usize, memory: usize, rows: usize) -> Config {
    Config {
        function,
        bound: Some(bound),
        largest_weight: None,
        memory,
        streams: false,
        spills: true,
        thresholds: Thresholds { min_drop: 0.2, spill_drop: 0.5 },
        forecast: Forecast { rows: rows as f64, partitions: 1.0, is_collated: false },
    }
}

fn rows(count: u32, keys: impl Fn(u32) -> (u32, u32)) -> Vec<Row> {
    (0..count).map(|id| Row::new(id.into(), keys(id).0, keys(id).1)).collect()
}

pub fn scatter(id: u32, range: u32) -> u32 {
    (foldhash::quality::FixedState::with_seed(range.into()).hash_one(id) % u64::from(range)) as u32
}

/// The ids that a stable sort and a window would pass.
pub fn reference(input: &[Row], function: RankFunction, bound: usize) -> BTreeSet<u64> {
    let mut sorted = input.to_vec();
    sorted.sort_by_key(|row| (row.partition, row.order));
    let mut passed = BTreeSet::new();
    for partition in sorted.chunk_by(|a, b| a.partition == b.partition) {
        let mut before = 0;
        for (tier, peers) in partition.chunk_by(|a, b| a.order == b.order).enumerate() {
            let ahead = |offset| match function {
                RowNumber => before + offset,
                Rank => before,
                DenseRank => tier,
            };
            passed.extend(peers.iter().enumerate().filter(|(offset, _)| ahead(*offset) < bound).map(|(_, row)| row.id));
            before += peers.len();
        }
    }
    passed
}

/// Runs the pruner, and checks everything that must hold whatever the memory.
fn prune(input: &[Row], config: Config, hash_mask: u64) -> (BTreeSet<u64>, Statistics) {
    let current = Row::new(0, 0, 0);
    let mut stream = Stream { rest: Vec::from(input).into_iter(), current, hash_mask };
    let mut pruner = Pruner::new::<Stream>(config);
    let (mut kept, mut weights) = (BTreeSet::new(), BTreeMap::<_, u64>::new());
    let mut last_partition = None;
    while let Some(output) = pruner.next(&mut stream) {
        let row = match output {
            Emitted::Current => stream.current,
            Emitted::Stored { row: words, weight } => {
                let row = input[words[0] as usize];
                assert!(words[3..3 + row.padding].iter().all(|word| *word == row.id), "a stored row was overwritten");
                Row { weight, ..row }
            }
        };
        assert!(kept.insert(row.id), "a row came out twice");
        assert!(!config.streams || last_partition <= row.partition, "a stream lost its order");
        last_partition = row.partition;
        assert!(config.largest_weight.is_none_or(|largest| row.weight <= largest));
        *weights.entry(row.partition).or_default() += row.weight;
    }
    if config.largest_weight.is_some() {
        let mut expected = BTreeMap::new();
        input.iter().for_each(|row| *expected.entry(row.partition).or_default() += row.weight);
        assert_eq!(weights, expected);
    }
    assert!(kept.is_superset(&reference(input, config.function, config.bound.unwrap_or(usize::MAX))));
    let statistics = pruner.statistics::<Stream>();
    assert_eq!((statistics.rows_in, statistics.removed), (input.len() as u64, (input.len() - kept.len()) as u64));
    assert!(statistics.peak_memory <= config.memory as u64);
    (kept, statistics)
}

/// Random, best-first, worst-first and clustered inputs, with ties, NULLs and rows of very different sizes.
fn inputs(most_rows: u32) -> impl Strategy<Value = Vec<Row>> {
    (0..most_rows, 0..11u32, 0..12u32, 0..4, 0..4usize).prop_map(
        |(count, partition_bits, order_bits, arrival, widths)| {
            let mut input = rows(count, |id| (scatter(id, 1 << partition_bits), scatter(id + count, 1 << order_bits)));
            match arrival {
                0 => input.sort_by_key(|row| row.order),
                1 => input.sort_by_key(|row| std::cmp::Reverse(row.order)),
                2 => input.sort_by_key(|row| row.partition),
                _ => {}
            }
            for (id, row) in (0..).zip(&mut input) {
                let padding = scatter(id, [1, 6, 60, 1400][widths]) as usize >> scatter(id, 5);
                *row = Row { id: id.into(), padding, weight: u64::from(1 + id % 3), ..*row };
            }
            input
        },
    )
}

pub fn check<S: Strategy>(cases: u32, strategy: S, property: impl Fn(S::Value)) {
    let config = ProptestConfig { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() };
    let property = |value| {
        property(value);
        Ok(())
    };
    TestRunner::new(config).run(&strategy, property).unwrap();
}

pub fn functions() -> impl Strategy<Value = RankFunction> {
    prop::sample::select(vec![RowNumber, Rank, DenseRank])
}

#[test]
fn with_room_it_keeps_exactly_the_ranked_rows_and_the_earliest_ties() {
    let hash_masks = prop::sample::select(vec![u64::MAX, 3]);
    check(400, (inputs(600), functions(), 1..20usize, hash_masks), |(input, function, bound, hash_mask)| {
        let (kept, _) = prune(&input, config(function, bound, 1 << 30, input.len()), hash_mask);
        assert_eq!(kept, reference(&input, function, bound));
    });
}

#[test]
fn under_memory_pressure_it_loses_no_ranked_row_and_no_weight() {
    let settings = (8..18u32, prop::option::of(3..5000u64), 0.0..1.0, 0.0..1.0, 1.0..1e5);
    check(300, (inputs(5000), functions(), 1..8usize, settings), |(input, function, bound, settings)| {
        let (memory_bits, largest_weight, min_drop, spill_drop, expected_rows) = settings;
        let config = Config {
            largest_weight,
            thresholds: Thresholds { min_drop, spill_drop },
            ..config(function, bound, 1 << memory_bits, expected_rows as usize)
        };
        prune(&input, config, u64::MAX);
    });
}

fn degrade(input: &[Row], function: RankFunction, memory: usize) -> Statistics {
    prune(input, config(function, 1, memory, input.len()), u64::MAX).1
}

#[test]
fn many_large_partitions_spill() {
    let statistics = degrade(&rows(60_000, |id| (scatter(id, 3000), 60_000 - id)), RowNumber, 32_000);
    assert!(statistics.spilled > 30_000 && statistics.removed > 50_000, "{statistics:?}");
}

#[test]
fn clustered_partitions_flush_instead() {
    let statistics = degrade(&rows(60_000, |id| (id / 6, scatter(id, 99))), RowNumber, 32_000);
    assert!(statistics.spilled == 0 && statistics.removed > 40_000, "{statistics:?}");
}

#[test]
fn partitions_that_take_turns_are_spilled_on_the_planners_word() {
    let input = rows(60_000, |id| (id % 6000, 60_000 - id));
    let config = Config {
        forecast: Forecast { rows: 6e4, partitions: 6e3, is_collated: false },
        ..config(RowNumber, 1, 32_000, 0)
    };
    assert!(prune(&input, config, u64::MAX).1.removed > 45_000);
}

#[test]
fn rows_that_cannot_be_dropped_bypass_the_table() {
    for memory in [32_000, 1 << 30] {
        for input in [rows(100_000, |id| (id, 0)), rows(100_000, |id| (id % 8, 0))] {
            let statistics = degrade(&input, Rank, memory);
            assert!(statistics.spilled == 0 && statistics.passed_through > 90_000, "{statistics:?}");
        }
    }
}

#[test]
fn hashing_resumes_when_the_input_changes() {
    let input = rows(100_000, |id| (if id < 5000 { id + 9 } else { id % 8 }, id));
    assert!(degrade(&input, RowNumber, 32_000).removed > 70_000);
}

#[test]
fn without_a_bound_everything_passes() {
    let config = Config { bound: None, ..config(RowNumber, 1, 32_000, 100) };
    assert_eq!(prune(&rows(100, |id| (0, id)), config, u64::MAX).1.passed_through, 100);
}

#[test]
fn a_stream_keeps_its_order_its_ranked_rows_and_its_weights_in_any_memory() {
    let settings = (8..22u32, prop::option::of(3..5000u64), 0.0..1.0);
    check(300, (inputs(8000), functions(), 1..40usize, settings), |(mut input, function, bound, settings)| {
        let (memory_bits, largest_weight, min_drop) = settings;
        input.sort_by_key(|row| row.partition);
        (0..).zip(&mut input).for_each(|(id, row)| row.id = id);
        let config = Config {
            largest_weight,
            streams: true,
            thresholds: Thresholds { min_drop, spill_drop: 0.0 },
            ..config(function, bound, 1 << memory_bits, input.len())
        };
        assert_eq!(prune(&input, config, u64::MAX).1.spilled, 0);
    });
}

#[test]
fn a_stream_returns_a_partition_as_soon_as_the_next_starts() {
    let input = rows(10_000, |id| (id / 100, scatter(id, 999)));
    let mut stream = Stream { rest: input.into_iter(), current: Row::new(0, 0, 0), hash_mask: u64::MAX };
    let mut pruner = Pruner::new::<Stream>(Config { streams: true, ..config(RowNumber, 1, 1 << 20, 10_000) });
    assert!(pruner.next(&mut stream).is_some());
    assert_eq!(stream.current.id, 100);
}

#[test]
fn a_stream_of_tiny_partitions_bypasses_the_table() {
    let stream = |size| {
        let input = rows(100_000, |id| (id / size, scatter(id, 999)));
        prune(&input, Config { streams: true, ..config(RowNumber, 1, 1 << 20, input.len()) }, u64::MAX).1
    };
    assert!(stream(2).passed_through > 90_000, "{:?}", stream(2));
    assert!(stream(50).removed > 95_000, "{:?}", stream(50));
}

#[test]
fn a_large_bound_gives_up_only_if_rows_keep_landing_among_those_kept() {
    let passed = |order: fn(u32) -> u32| {
        let input = rows(200_000, |id| (1, order(id)));
        prune(&input, config(RowNumber, 10_000, 1 << 30, input.len()), u64::MAX).1.passed_through
    };
    assert!(passed(|id| 300_000 - id - scatter(id, 10_000)) > 100_000);
    assert_eq!(passed(|id| 300_000 - id), 0);
    assert_eq!(passed(|id| 1 + id), 0);
}
