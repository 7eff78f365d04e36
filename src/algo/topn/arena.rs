//! Storage for rows: blocks of words, cut from chunks and recycled through a free list for each size.

use std::num::NonZeroU32;

use crate::algo::allocation;

const OFFSET_BITS: u32 = 13;
const CHUNK_WORDS: usize = 1 << OFFSET_BITS;
const FIRST_CHUNK_WORDS: usize = 128;
const MOST_CHUNKS: usize = 1 << (u32::BITS - OFFSET_BITS);
/// The largest block, in words, that is cut from a shared chunk. A larger one has a chunk to itself.
const LARGEST_POOLED: usize = 1024;
const SIZE_CLASSES: usize = size_class(LARGEST_POOLED).0 + 1;
/// What the allocator and the list of chunks spend on each chunk.
const CHUNK_OVERHEAD: usize = 64;

/// A block's chunk and the offset of its first word. The word before that is a header, with the size and a link to
/// another block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct BlockId(NonZeroU32);

impl BlockId {
    fn at(chunk: usize, header: usize) -> Option<Self> {
        NonZeroU32::new((chunk << OFFSET_BITS | (header + 1)) as u32).map(Self)
    }

    #[inline]
    fn place(self) -> (usize, usize) {
        (self.0.get() as usize >> OFFSET_BITS, self.0.get() as usize % CHUNK_WORDS)
    }
}

/// The free list and the size for a request: exact up to 16 words, then eight sizes for each doubling.
const fn size_class(words: usize) -> (usize, usize) {
    if words <= 16 {
        return (words, words);
    }
    let shift = (words - 1).ilog2() as usize - 3;
    let steps = words.div_ceil(1 << shift);
    (8 * shift + steps, steps << shift)
}

/// Accounts for the memory of one table, in bytes, against its limit.
#[derive(Debug)]
pub struct Budget {
    limit: usize,
    used: usize,
    peak: usize,
}

impl Budget {
    pub fn new(limit: usize) -> Self {
        Self { limit, used: 0, peak: 0 }
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    pub fn peak(&self) -> usize {
        self.peak
    }

    fn available(&self) -> usize {
        self.limit.saturating_sub(self.used)
    }

    /// Charges `bytes` if they fit and `allocate` succeeds.
    pub fn spend(&mut self, bytes: usize, allocate: impl FnOnce() -> bool) -> Option<()> {
        (bytes <= self.available() && allocate()).then(|| {
            self.used += bytes;
            self.peak = self.peak.max(self.used);
        })
    }

    pub fn refund(&mut self, bytes: usize) {
        self.used = self.used.saturating_sub(bytes);
    }
}

pub struct Arena {
    chunks: Vec<Box<[u64]>>,
    /// The positions in `chunks` that were freed when large blocks were released.
    vacant: Vec<usize>,
    /// The chunk that small blocks are being cut from, and the words that remain in it.
    open: usize,
    unused: std::ops::Range<usize>,
    free: [Option<BlockId>; SIZE_CLASSES],
}

impl Arena {
    pub fn new() -> Self {
        Self { chunks: Vec::new(), vacant: Vec::new(), open: 0, unused: 0..0, free: [None; SIZE_CLASSES] }
    }

    /// An unlinked block of at least `words`, with any contents.
    #[inline]
    pub fn allocate(&mut self, words: usize, budget: &mut Budget) -> Option<BlockId> {
        if words > LARGEST_POOLED {
            let size = u32::try_from(words).ok()?;
            let chunk = self.add_chunk(words + 1, budget)?;
            return self.label(chunk, 0, size as usize);
        }
        let (class, size) = size_class(words.max(1));
        if let Some(block) = self.free[class] {
            self.free[class] = self.next(block);
            self.link(block, None);
            return Some(block);
        }
        if self.unused.len() <= size {
            let doubled = self.chunks.get(self.open).map_or(0, |chunk| 2 * chunk.len());
            let affordable = budget.available() / size_of::<u64>() / 4;
            let words = doubled.clamp(FIRST_CHUNK_WORDS, CHUNK_WORDS).min(affordable).max(size + 1);
            self.open = self.add_chunk(words, budget)?;
            self.unused = 0..words;
        }
        let header = self.unused.start;
        self.unused.start += size + 1;
        self.label(self.open, header, size)
    }

    fn label(&mut self, chunk: usize, header: usize, size: usize) -> Option<BlockId> {
        self.chunks[chunk][header] = (size as u64) << 32;
        BlockId::at(chunk, header)
    }

    #[cold]
    fn add_chunk(&mut self, words: usize, budget: &mut Budget) -> Option<usize> {
        let mut chunk = Vec::new();
        let has_place = !self.vacant.is_empty() || self.chunks.len() < MOST_CHUNKS;
        budget.spend(chunk_bytes(words), || has_place && allocation::optional(|| chunk.try_reserve_exact(words)))?;
        chunk.resize(words, 0);
        let place = self.vacant.pop().unwrap_or_else(|| {
            self.chunks.push(Box::default());
            self.chunks.len() - 1
        });
        self.chunks[place] = chunk.into_boxed_slice();
        Some(place)
    }

    pub fn release(&mut self, block: BlockId, budget: &mut Budget) {
        let size = self.size(block);
        if size > LARGEST_POOLED {
            let (chunk, _) = block.place();
            self.chunks[chunk] = Box::default();
            self.vacant.push(chunk);
            budget.refund(chunk_bytes(size + 1));
        } else {
            let head = self.free[size_class(size).0].replace(block);
            self.link(block, head);
        }
    }

    #[inline]
    pub fn size(&self, block: BlockId) -> usize {
        let (chunk, offset) = block.place();
        (self.chunks[chunk][offset - 1] >> 32) as usize
    }

    #[inline]
    pub fn next(&self, block: BlockId) -> Option<BlockId> {
        let (chunk, offset) = block.place();
        NonZeroU32::new(self.chunks[chunk][offset - 1] as u32).map(BlockId)
    }

    #[inline]
    pub fn link(&mut self, block: BlockId, next: Option<BlockId>) {
        let (chunk, offset) = block.place();
        let header = &mut self.chunks[chunk][offset - 1];
        *header = *header >> 32 << 32 | next.map_or(0, |next| u64::from(next.0.get()));
    }

    /// The block's words, and whatever follows them in its chunk.
    #[inline]
    pub fn words(&self, block: BlockId) -> &[u64] {
        let (chunk, offset) = block.place();
        &self.chunks[chunk][offset..]
    }

    #[inline]
    pub fn words_mut(&mut self, block: BlockId) -> &mut [u64] {
        let (chunk, offset) = block.place();
        &mut self.chunks[chunk][offset..]
    }
}

fn chunk_bytes(words: usize) -> usize {
    words * size_of::<u64>() + CHUNK_OVERHEAD
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_belongs_to_its_own_class_and_wastes_an_eighth_at_most() {
        for words in 1..=LARGEST_POOLED {
            let (class, size) = size_class(words);
            assert!(size >= words && size <= words + words / 8, "{words}");
            assert_eq!(size_class(size), (class, size));
            assert_eq!(size_class(size + 1).0, class + 1);
        }
    }

    #[test]
    fn released_blocks_are_used_again() {
        let (mut arena, mut budget) = (Arena::new(), Budget::new(40_000));
        for words in [5, 300, 2000].into_iter().cycle().take(3000) {
            let block = arena.allocate(words, &mut budget).expect("garbage must not grow");
            arena.release(block, &mut budget);
        }
    }
}
