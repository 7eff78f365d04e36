//! The rows that have not been spilled: one arena, in which the rows of each hash form a chain.

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

use super::File;
use super::run::{GROUP_HEADER_BYTES, ROW_HEADER_BYTES, Run, RunWriter};
use crate::algo::{LONGEST_SORT, allocation};

/// A record's offset in the arena. A record holds the position of the next one in its chain, the row's length, and the
/// row.
pub type Position = u32;

const END: Position = Position::MAX;
const RECORD_HEADER_BYTES: usize = 8;
/// Keeps every position below [`END`].
const LARGEST_ARENA: usize = 1 << 31;
const SMALLEST_ARENA: usize = 1024;

#[derive(Clone, Copy)]
struct HashChain {
    hash: u32,
    first: Position,
    last: Position,
}

#[derive(Default)]
pub struct MemoryIndex {
    arena: Vec<u8>,
    chains: HashTable<HashChain>,
    rows: usize,
}

/// Widens a hash for hashbrown, which takes its tag from the highest bits and its bucket from the lowest.
#[inline]
fn table_hash(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash ^ hash >> 16)
}

impl MemoryIndex {
    pub fn is_empty(&self) -> bool {
        self.rows == 0
    }

    /// The memory to charge. The hash table counts twice, since growing it and sorting it each need a copy.
    pub fn bytes(&self) -> usize {
        self.arena.capacity() + 2 * self.chains.allocation_size()
    }

    /// Whether a row fits without allocating.
    #[inline]
    pub fn has_room(&self, row_bytes: usize) -> bool {
        self.arena.capacity() - self.arena.len() >= RECORD_HEADER_BYTES + row_bytes
            && self.chains.len() < self.chains.capacity()
    }

    /// Makes room for a row, unless that takes more than `limit` bytes in all or more than the system has.
    pub fn grow(&mut self, row_bytes: usize, limit: usize) -> bool {
        let table_is_full = self.chains.len() == self.chains.capacity();
        let table_bytes = 2 * self.chains.allocation_size() * if table_is_full { 2 } else { 1 };
        let available = limit.saturating_sub(table_bytes).min(LARGEST_ARENA);
        let needed = self.arena.len() + RECORD_HEADER_BYTES + row_bytes;
        if needed.max(self.arena.capacity()) > available {
            return false;
        }
        if needed > self.arena.capacity() {
            // The arena grows by a quarter at a time, which leaves memory for the hash table to double.
            let wanted = (needed + needed / 4).max(SMALLEST_ARENA).min(available);
            if !allocation::optional(|| self.arena.try_reserve_exact(wanted - self.arena.len())) {
                return false;
            }
        }
        !table_is_full || allocation::optional(|| self.chains.try_reserve(1, |chain| table_hash(chain.hash)))
    }

    /// Makes room for a row, whatever the limit.
    pub fn overgrow(&mut self, row_bytes: usize) {
        let needed = self.arena.len() + RECORD_HEADER_BYTES + row_bytes;
        allocation::reserve(&mut self.arena, needed);
    }

    #[inline]
    pub fn push(&mut self, hash: u32, row: &[u8]) {
        let position = self.arena.len() as Position;
        self.arena.extend_from_slice(&END.to_ne_bytes());
        self.arena.extend_from_slice(&(row.len() as u32).to_ne_bytes());
        self.arena.extend_from_slice(row);
        self.rows += 1;
        match self.chains.entry(table_hash(hash), |chain| chain.hash == hash, |chain| table_hash(chain.hash)) {
            Entry::Occupied(mut chain) => {
                let previous = std::mem::replace(&mut chain.get_mut().last, position) as usize;
                self.arena[previous..previous + 4].copy_from_slice(&position.to_ne_bytes());
            }
            Entry::Vacant(place) => {
                place.insert(HashChain { hash, first: position, last: position });
            }
        }
    }

    #[inline]
    pub fn first(&self, hash: u32) -> Option<Position> {
        self.chains.find(table_hash(hash), |chain| chain.hash == hash).map(|chain| chain.first)
    }

    /// The row at a position, and the position of the next with the same hash.
    #[inline]
    pub fn row(&self, position: Position) -> (&[u8], Option<Position>) {
        let record = &self.arena[position as usize..];
        let word = |at: usize| u32::from_ne_bytes([record[at], record[at + 1], record[at + 2], record[at + 3]]);
        let (next, length) = (word(0), word(4) as usize);
        (&record[RECORD_HEADER_BYTES..][..length], (next != END).then_some(next))
    }

    /// Keeps the allocations.
    pub fn clear(&mut self) {
        self.arena.clear();
        self.chains.clear();
        self.rows = 0;
    }

    pub fn hashes(&self) -> impl Iterator<Item = u32> {
        self.chains.iter().map(|chain| chain.hash)
    }

    /// Writes all rows to an empty file.
    pub fn write_run<F: File>(&self, file: F) -> Run<F> {
        let heads = self.chains.iter().map(|chain| (chain.hash, chain.first));
        let mut chains = allocation::collect(heads.len(), heads);
        let row_bytes = self.arena.len() - self.rows * (RECORD_HEADER_BYTES - ROW_HEADER_BYTES);
        let mut writer = RunWriter::new(file, (row_bytes + chains.len() * GROUP_HEADER_BYTES) as u64);
        visit_by_hash(&mut chains, LONGEST_SORT, &mut |hash, first| {
            writer.begin_group(hash, self.chain(first).map(|row| (ROW_HEADER_BYTES + row.len()) as u64).sum());
            self.chain(first).for_each(|row| writer.write_row(row));
        });
        writer.finish()
    }

    fn chain(&self, first: Position) -> impl Iterator<Item = &[u8]> {
        std::iter::successors(Some(self.row(first)), |&(_, next)| Some(self.row(next?))).map(|(row, _)| row)
    }
}

/// Visits the chains in hash order. It sorts a part at a time, so that `visit` can check for interrupts in between.
fn visit_by_hash(chains: &mut [(u32, Position)], longest_sort: usize, visit: &mut impl FnMut(u32, Position)) {
    if chains.len() <= longest_sort {
        chains.sort_unstable_by_key(|&(hash, _)| hash);
        return chains.iter().for_each(|&(hash, first)| visit(hash, first));
    }
    let middle = chains.len() / 2;
    chains.select_nth_unstable_by_key(middle, |&(hash, _)| hash);
    let (low, high) = chains.split_at_mut(middle);
    visit_by_hash(low, longest_sort, visit);
    visit_by_hash(high, longest_sort, visit);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sorting_in_parts_visits_every_chain_in_order() {
        let mut chains: Vec<_> = (0..1000).map(|position| (position * 37 % 1009, position)).collect();
        let (mut sorted, mut visited) = (chains.clone(), Vec::new());
        sorted.sort();
        visit_by_hash(&mut chains, 7, &mut |hash, first| visited.push((hash, first)));
        assert_eq!(visited, sorted);
    }
}
