//! A Bloom filter of the hashes on disk, which spares most lookups of absent keys their reads.

use crate::algo::allocation;

/// A filter without words, such as the default one, answers that it may contain any hash.
#[derive(Default)]
pub struct HashFilter(Vec<u64>);

impl HashFilter {
    /// An empty filter, or an unallocated one if the system lacks the memory.
    pub fn new(bytes: usize) -> Self {
        let (mut words, count) = (Vec::new(), bytes / size_of::<u64>());
        if allocation::optional(|| words.try_reserve_exact(count)) {
            words.resize(count, 0);
        }
        Self(words)
    }

    pub fn bytes(&self) -> usize {
        self.0.len() * size_of::<u64>()
    }

    pub fn add(&mut self, hash: u32) {
        let (word, bits) = self.place(hash);
        if let Some(word) = self.0.get_mut(word) {
            *word |= bits;
        }
    }

    pub fn may_contain(&self, hash: u32) -> bool {
        let (word, bits) = self.place(hash);
        self.0.get(word).is_none_or(|word| word & bits == bits)
    }

    /// The word of a hash and its two bits there. They share a word so that a test touches one cache line.
    fn place(&self, hash: u32) -> (usize, u64) {
        let word = (u128::from(hash) * self.0.len() as u128) >> 32;
        (word as usize, 1 << (hash % 64) | 1 << (hash / 64 % 64))
    }
}
