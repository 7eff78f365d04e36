use std::cell::Cell;
use std::collections::HashMap;
use std::rc::Rc;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

#[derive(Default)]
struct Traffic {
    open_files: Cell<usize>,
    reads: Cell<u64>,
    bytes_written: Cell<u64>,
}

#[derive(Clone, Default)]
struct FakeDisk(Rc<Traffic>);

struct FakeFile(Vec<u8>, Rc<Traffic>);

impl FileSource for FakeDisk {
    type File = FakeFile;

    fn create(&mut self) -> FakeFile {
        self.0.open_files.update(|count| count + 1);
        FakeFile(Vec::new(), self.0.clone())
    }
}

impl File for FakeFile {
    fn read_at(&mut self, position: u64, bytes: &mut [u8]) {
        self.1.reads.update(|count| count + 1);
        bytes.copy_from_slice(&self.0[position as usize..][..bytes.len()]);
    }

    fn write_at(&mut self, position: u64, bytes: &[u8]) {
        self.1.bytes_written.update(|count| count + bytes.len() as u64);
        let end = position as usize + bytes.len();
        self.0.resize(self.0.len().max(end), 0);
        self.0[position as usize..end].copy_from_slice(bytes);
    }

    fn close(self) {
        self.1.open_files.update(|count| count - 1);
    }
}

fn lookup(index: &mut KeyedIndex<FakeDisk>, hash: u32, at_most: usize) -> Vec<Vec<u8>> {
    index.seek(hash);
    std::iter::from_fn(|| index.next_match().map(<[u8]>::to_vec)).take(at_most).collect()
}

#[derive(Clone, Debug)]
enum Step {
    Insert { hash: u32, length: usize },
    Lookup { hash: u32, at_most: usize },
    Clear,
}

fn step() -> impl Strategy<Value = Step> {
    let hash = || prop_oneof![Just(0), Just(u32::MAX), 0..20u32, 0..400u32, any::<u32>()];
    let length = prop_oneof![60 => 0..60usize, 1 => 0..20_000usize];
    prop_oneof![
        900 => (hash(), length).prop_map(|(hash, length)| Step::Insert { hash, length }),
        60 => (hash(), prop_oneof![0..3usize, Just(usize::MAX)]).prop_map(|(hash, at_most)| Step::Lookup { hash, at_most }),
        1 => Just(Step::Clear),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64,
        rng_seed: RngSeed::Fixed(5),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn lookups_give_every_row_of_a_hash_in_arrival_order(
        steps in prop::collection::vec(step(), 0..1500),
        limit in prop_oneof![Just(0usize), 0..20_000usize, 0..200_000usize],
    ) {
        let disk = FakeDisk::default();
        let mut index = KeyedIndex::new(disk.clone(), limit);
        let mut model: HashMap<u32, Vec<Vec<u8>>> = HashMap::new();
        for (serial, step) in steps.into_iter().enumerate() {
            match step {
                Step::Insert { hash, length } => {
                    let row: Vec<u8> = serial.to_le_bytes().into_iter().cycle().take(length).collect();
                    index.insert(hash, &row);
                    prop_assert_eq!(index.next_match(), None);
                    model.entry(hash).or_default().push(row);
                }
                Step::Lookup { hash, at_most } => {
                    let expected: Vec<_> = model.get(&hash).into_iter().flatten().take(at_most).cloned().collect();
                    prop_assert_eq!(lookup(&mut index, hash, at_most), expected);
                }
                Step::Clear => {
                    index.clear();
                    model.clear();
                }
            }
        }
        for (hash, rows) in model {
            prop_assert_eq!(lookup(&mut index, hash, usize::MAX), rows);
        }
        index.clear();
        prop_assert_eq!(disk.0.open_files.get(), 0);
    }
}

const LIMIT: usize = 64 * 1024;

/// Every other row has the hash 0, and each of the rest has its own.
fn skewed_index(rows: u32) -> (KeyedIndex<FakeDisk>, Rc<Traffic>) {
    let disk = FakeDisk::default();
    let mut index = KeyedIndex::new(disk.clone(), LIMIT);
    (0..rows).for_each(|row| index.insert(row % 2 * row, &[7; 24]));
    (index, disk.0)
}

#[test]
fn a_small_index_opens_no_file() {
    let (index, traffic) = skewed_index(300);
    assert_eq!((traffic.open_files.get(), index.peak_usage().disk_bytes), (0, 0));
}

#[test]
fn memory_stays_within_the_limit() {
    let usage = skewed_index(100_000).0.peak_usage();
    assert!(usage.memory_bytes <= LIMIT as u64 && usage.disk_bytes > 20 * LIMIT as u64, "{usage:?}");
}

#[test]
fn work_for_each_row_stays_small_when_lookups_and_inserts_alternate() {
    for rows in [10_000, 100_000] {
        let (mut index, traffic) = skewed_index(0);
        for row in 1..=rows {
            index.insert(row, &[7; 24]);
            assert_eq!(lookup(&mut index, row.div_ceil(2), usize::MAX).len(), 1);
        }
        let [reads, written] = [&traffic.reads, &traffic.bytes_written].map(|total| total.get() / u64::from(rows));
        assert!(reads <= 6 && written <= 2048, "{reads} reads and {written} bytes written for each of {rows} rows");
    }
}

#[test]
fn most_lookups_of_absent_keys_read_nothing() {
    let (mut index, traffic) = skewed_index(5000);
    let before = traffic.reads.get();
    (10_000..11_000).for_each(|hash| assert!(lookup(&mut index, hash, 1).is_empty()));
    assert!(index.peak_usage().disk_bytes > 0 && traffic.reads.get() - before < 300);
}

#[test]
fn repeated_lookups_settle_at_one_read_even_beside_a_frequent_key() {
    let (mut index, traffic) = skewed_index(20_000);
    (1..2000).for_each(|hash| drop(lookup(&mut index, hash, 1)));
    for hash in 1..20_000 {
        let before = traffic.reads.get();
        lookup(&mut index, hash, usize::MAX);
        // Stepping over the frequent key takes one more.
        assert!(traffic.reads.get() - before <= 2);
    }
}

#[test]
fn combined_hashes_depend_on_column_order() {
    let hash = |columns: [u32; 2]| columns.into_iter().fold(0, combine_hashes);
    assert_ne!(hash([1, 2]), hash([2, 1]));
    assert_ne!(hash([1, 1]), hash([2, 2]));
}
