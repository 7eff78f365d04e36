//! Seeded property tests of the exact strategy against sort-then-rank.

use std::collections::{BTreeMap, HashMap};
use std::hash::BuildHasher;

use proptest::prelude::*;

use super::super::tests::{check, functions, scatter};
use super::*;

/// Stored as its id, its partition, its order key, and then its id again as padding.
#[derive(Clone, Copy, Debug)]
struct Row {
    partition: u64,
    order: u64,
    padding: usize,
}

struct Columns;

impl Keys for Columns {
    fn is_same_partition(&self, left: &[u64], right: &[u64]) -> bool {
        left[1] == right[1]
    }

    fn compare_partitions(&self, left: &[u64], right: &[u64]) -> Ordering {
        left[1].cmp(&right[1])
    }

    fn compare(&self, left: &[u64], right: &[u64]) -> Ordering {
        left[2].cmp(&right[2])
    }

    fn abbreviate(&self, row: &[u64]) -> u64 {
        row[2] / 4
    }

    fn check_interrupts(&self) {}
}

#[derive(Default)]
struct Disk(HashMap<FileId, Vec<u64>>);

impl Files for Disk {
    fn write(&mut self, file: FileId, position: u64, words: &[u64]) {
        let file = self.0.entry(file).or_default();
        let range = position as usize..position as usize + words.len();
        assert!(range.start <= file.len(), "a write left a hole");
        file.resize(file.len().max(range.end), 0);
        file[range].copy_from_slice(words);
    }

    fn read(&mut self, file: FileId, position: u64, words: &mut [u64]) {
        words.copy_from_slice(&self.0[&file][position as usize..][..words.len()]);
    }
}

/// For each partition, its rows' order keys and ranks, best first.
type Ranked = BTreeMap<u64, Vec<(u64, Ranks)>>;

fn sort_then_rank(input: &[Row], config: Config) -> Ranked {
    let mut sorted = input.to_vec();
    sorted.sort_by_key(|row| (row.partition, row.order));
    let mut ranked = Ranked::new();
    for partition in sorted.chunk_by(|a, b| a.partition == b.partition) {
        let mut before = 0;
        for (dense_rank, peers) in (1..).zip(partition.chunk_by(|a, b| a.order == b.order)) {
            for (row_number, row) in (before + 1..).zip(peers) {
                let ranks = Ranks { row_number, rank: before + 1, dense_rank };
                if (config.lower_bound + 1..=config.bound).contains(&ranks.of(config.function)) {
                    ranked.entry(row.partition).or_default().push((row.order, ranks));
                }
            }
            before += peers.len() as u64;
        }
    }
    ranked
}

/// Ranks the input in so many processes, and returns the result and each one's statistics.
fn rank(input: &[Row], config: Config, hash_mask: u64, processes: usize) -> (Ranked, Vec<Statistics>) {
    let mut all: Vec<_> = (0..processes).map(|_| (HashRanker::new(config), Disk::default())).collect();
    for (id, row) in input.iter().enumerate() {
        let (ranker, disk) = &mut all[id / 50 % processes];
        let hash = foldhash::quality::FixedState::default().hash_one(row.partition) & hash_mask;
        let words = ranker.push(hash, 3 + row.padding, disk);
        words.fill(id as u64);
        words[1..3].copy_from_slice(&[row.partition, row.order]);
    }
    let mut exported: Vec<Vec<Extent>> = Vec::new();
    for process in (0..processes).filter(|_| processes > 1) {
        let (ranker, disk) = &mut all[process];
        exported.push(ranker.export(disk).map(|extent| Extent::from_words(extent.to_words())).collect());
        let file = disk.0.remove(&FileId::Buckets).unwrap_or_default();
        all.iter_mut().for_each(|(_, disk)| drop(disk.0.insert(FileId::Exported(process), file.clone())));
    }
    let (mut ranked, mut is_seen, mut last) = (Ranked::new(), vec![false; input.len()], None);
    for bucket in 0..config.buckets {
        let (ranker, disk) = &mut all[bucket % processes];
        let parts = exported.iter().enumerate().map(|(process, extents)| (FileId::Exported(process), extents[bucket]));
        ranker.open(bucket, parts, || None, &Columns, disk);
        while let Some((words, ranks)) = ranker.next(&Columns, disk) {
            let row = input[words[0] as usize];
            assert!(!std::mem::replace(&mut is_seen[words[0] as usize], true), "a row came out twice");
            assert!(words[3..3 + row.padding].iter().all(|word| *word == words[0]), "a row was overwritten");
            assert!(last == Some(row.partition) || !ranked.contains_key(&row.partition), "a partition was torn");
            last = Some(row.partition);
            ranked.entry(row.partition).or_default().push((row.order, ranks));
        }
    }
    (ranked, all.iter().map(|(ranker, _)| ranker.statistics()).collect())
}

fn config(function: RankFunction, bound: u64, memory: usize) -> Config {
    Config { function, bound, lower_bound: 0, needs_peers: true, memory, buckets: bucket_count(1e9, memory) }
}

fn rows(count: u32, keys: impl Fn(u32) -> (u32, u32)) -> Vec<Row> {
    (0..count).map(|id| Row { partition: keys(id).0.into(), order: keys(id).1.into(), padding: 0 }).collect()
}

/// From one partition to all different, evenly or with one giant, with and without ties, and of any width.
fn inputs() -> impl Strategy<Value = Vec<Row>> {
    (0..4000u32, 0..14u32, 0..14u32, any::<bool>(), 0..4usize).prop_map(|(count, partitions, orders, skew, widths)| {
        let partition = |id| if skew && id % 3 > 0 { 0 } else { scatter(id, 1 << partitions) };
        let mut input = rows(count, |id| (partition(id), scatter(id + count, 1 << orders)));
        for (id, row) in (0..).zip(&mut input) {
            row.padding = scatter(id, [1, 6, 60, 12_000][widths]) as usize >> scatter(id, [1, 2, 5, 40][widths]);
        }
        input
    })
}

#[test]
fn it_equals_sort_then_rank_in_any_memory_with_any_hash_in_any_number_of_processes() {
    let bounds = (prop::sample::select(vec![1, 2, 3, 10, 500, u64::MAX]), prop::sample::select(vec![0, 0, 1, 4]));
    let hash_masks = prop::sample::select(vec![u64::MAX, u64::MAX, 0xF000_0000_F000_0003, 3, 0]);
    let settings = (9..22u32, 1..40usize, hash_masks, 1..4usize);
    check(600, (inputs(), functions(), bounds, settings), |(input, function, (bound, lower_bound), settings)| {
        let (memory_bits, buckets, hash_mask, processes) = settings;
        let config = Config { lower_bound, buckets, ..config(function, bound, 1 << memory_bits) };
        let (ranked, statistics) = rank(&input, config, hash_mask, processes);
        assert_eq!(ranked, sort_then_rank(&input, config));
        if input.iter().all(|row| 8 * (row.padding + 6) < config.memory / 32) {
            assert!(statistics.iter().all(|it| it.peak_memory <= config.memory as u64), "{statistics:?}");
        }
    });
}

#[test]
fn what_fits_into_memory_is_not_written() {
    let input = rows(20_000, |id| (scatter(id, 9000), id));
    assert_eq!(rank(&input, config(RankFunction::RowNumber, 1, 1 << 21), u64::MAX, 1).1[0].spilled, 0);
}

#[test]
fn small_partitions_are_written_once() {
    let input = rows(50_000, |id| (scatter(id, 40_000), id));
    let spilled = rank(&input, config(RankFunction::RowNumber, 1, 1 << 19), u64::MAX, 1).1[0].spilled;
    assert!((30_000..=50_000).contains(&spilled), "{spilled}");
}

#[test]
fn a_giant_partition_and_endless_ties_stay_within_the_memory() {
    for (input, returned) in [(rows(100_000, |id| (7, scatter(id, 1 << 30))), 3), (rows(100_000, |_| (7, 7)), 100_000)]
    {
        let config = config(RankFunction::Rank, 3, 1 << 16);
        let (ranked, statistics) = rank(&input, config, u64::MAX, 1);
        assert_eq!((ranked[&7].len(), statistics[0].partitions), (returned, 1));
        assert!(statistics[0].peak_memory <= 1 << 16, "{statistics:?}");
    }
}
