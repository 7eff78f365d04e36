//! Rows divided by hash, in *chunks* that move to a file when memory runs out.
//!
//! A chunk in the file starts with the [`Extent`] of the chunk that its bucket wrote before. So a bucket takes constant
//! memory however large it is, and is read newest chunk first.

use super::batch::BYTES_PER_ROW;
use super::{FileId, Files, header};
use crate::algo::allocation::resize;

pub const MOST_BUCKETS: usize = 256;
/// The words at the start of a chunk: an [`Extent`], and then the chunk's number.
pub const HEAD_WORDS: usize = 3;
/// A bucket's chunks double from the first size to the largest that memory allows. That is at least a page, since each
/// costs a system call. A longer row has a chunk to itself.
const FIRST_CHUNK_WORDS: usize = 128;
const PAGE_WORDS: usize = 512;
pub const LARGEST_CHUNK_WORDS: usize = 8192;
/// Memory is divided as if there were at least this many buckets, so that a batch has room for many chunks.
const SHARES_OF_MEMORY: usize = 8;
const WORD: usize = size_of::<u64>();

/// The most buckets whose open chunks fit into half of the memory.
pub fn affordable(memory: usize) -> usize {
    (memory / 2 / WORD / (2 * PAGE_WORDS)).clamp(1, MOST_BUCKETS)
}

/// Where a chunk lies in a file. The default, without rows, stands for none.
#[derive(Clone, Copy, Debug, Default)]
pub struct Extent {
    position: u64,
    words: u32,
    rows: u32,
}

impl Extent {
    pub fn to_words(self) -> [u64; 2] {
        [self.position, u64::from(self.words) << 32 | u64::from(self.rows)]
    }

    pub fn from_words([position, sizes]: [u64; 2]) -> Self {
        Self { position, words: (sizes >> 32) as u32, rows: sizes as u32 }
    }
}

/// Records, one after another in `words[HEAD_WORDS..end]`.
#[derive(Default)]
pub struct Chunk {
    pub words: Vec<u64>,
    pub end: usize,
    pub rows: usize,
}

impl Chunk {
    /// How many chunks its process had opened before this one.
    pub fn number(&self) -> u64 {
        self.words[HEAD_WORDS - 1]
    }
}

#[derive(Default)]
struct Bucket {
    /// The chunk that rows are added to.
    open: Chunk,
    full: Vec<Chunk>,
    /// The chunk that was written last.
    written: Extent,
    /// The rows of all chunks but the open one.
    rows: usize,
}

impl Bucket {
    /// Removes a full chunk, or else the open one.
    fn take_chunk(&mut self) -> Chunk {
        self.full.pop().unwrap_or_else(|| std::mem::take(&mut self.open))
    }
}

pub struct Buckets {
    buckets: Vec<Bucket>,
    chunk_words: usize,
    /// Unused chunks of that size.
    spare: Vec<Vec<u64>>,
    limit: usize,
    /// The bytes of all chunks, also of those that have been taken and not yet recycled.
    used: usize,
    /// The memory that is kept free for sorting the largest bucket. Chunks that are freed later would not make room for
    /// that: the allocator keeps their memory, and finds more for a large array.
    reserved: usize,
    opened: u64,
    file_end: u64,
    /// The bucket that is being taken, and its parts that are in files.
    selected: usize,
    parts: Vec<(FileId, Extent)>,
    pub spilled: u64,
    pub peak_memory: usize,
}

impl Buckets {
    pub fn new(count: usize, limit: usize) -> Self {
        Self {
            buckets: std::iter::repeat_with(Bucket::default).take(count).collect(),
            chunk_words: (limit / 2 / WORD / count.max(SHARES_OF_MEMORY)).clamp(HEAD_WORDS + 1, LARGEST_CHUNK_WORDS),
            spare: Vec::new(),
            limit,
            used: 0,
            reserved: 0,
            opened: 0,
            file_end: 0,
            selected: 0,
            parts: Vec::new(),
            spilled: 0,
            peak_memory: 0,
        }
    }

    #[inline]
    pub fn push(&mut self, hash: u64, words: usize, files: &mut impl Files) -> &mut [u64] {
        // The high half of the hash chooses the bucket, and the low half stays with the row.
        let index = (((hash >> 32) * self.buckets.len() as u64) >> 32) as usize;
        let open = &self.buckets[index].open;
        if open.end + 1 + words > open.words.len() {
            self.open_chunk(index, HEAD_WORDS + 1 + words, files);
        }
        let open = &mut self.buckets[index].open;
        let start = open.end;
        (open.end, open.rows) = (start + 1 + words, open.rows + 1);
        open.words[start] = header(hash, words);
        &mut open.words[start + 1..open.end]
    }

    /// Gives the bucket an empty chunk of at least so many words.
    #[cold]
    fn open_chunk(&mut self, index: usize, least: usize, files: &mut impl Files) {
        let old = std::mem::take(&mut self.buckets[index].open);
        let words = (2 * old.words.len()).max(FIRST_CHUNK_WORDS).min(self.chunk_words).max(least);
        self.buckets[index].rows += old.rows;
        let row_bytes = old.end * WORD / old.rows.max(1);
        let batch_rows = self.buckets[index].rows.min(self.limit / (row_bytes + BYTES_PER_ROW));
        self.reserved = self.reserved.max(batch_rows * BYTES_PER_ROW).min(self.limit / 2);
        if old.rows > 0 && self.used + self.reserved + words * WORD > self.limit {
            // The chunk that has just filled is still in the processor's cache, so it is the one to write and reuse.
            self.write(index, old, files);
        } else if old.rows > 0 {
            self.buckets[index].full.push(old);
        }
        self.make_room(words, self.reserved, files);
        let mut words = self.allocate(words);
        (words[HEAD_WORDS - 1], self.opened) = (self.opened, self.opened + 1);
        self.buckets[index].open = Chunk { words, end: HEAD_WORDS, rows: 0 };
    }

    fn allocate(&mut self, words: usize) -> Vec<u64> {
        let is_standard = words == self.chunk_words;
        self.spare.pop_if(|_| is_standard).unwrap_or_else(|| {
            let mut chunk = Vec::new();
            resize(&mut chunk, words);
            self.used += words * WORD;
            self.note_other_memory(0);
            chunk
        })
    }

    pub fn recycle(&mut self, chunk: Chunk) {
        if chunk.words.len() == self.chunk_words {
            self.spare.push(chunk.words);
        } else {
            self.used -= chunk.words.len() * WORD;
        }
    }

    /// Records that so many bytes are held beside the chunks.
    pub fn note_other_memory(&mut self, bytes: usize) {
        self.peak_memory = self.peak_memory.max(self.used + bytes);
    }

    fn write(&mut self, index: usize, mut chunk: Chunk, files: &mut impl Files) {
        let extent = Extent { position: self.file_end, words: chunk.end as u32, rows: chunk.rows as u32 };
        let previous = std::mem::replace(&mut self.buckets[index].written, extent);
        chunk.words[..2].copy_from_slice(&previous.to_words());
        files.write(FileId::Buckets, self.file_end, &chunk.words[..chunk.end]);
        self.file_end += chunk.end as u64;
        self.spilled += chunk.rows as u64;
        self.recycle(chunk);
    }

    /// Frees memory until a chunk of `words` can be allocated beside `other_bytes`. False if all that is left has been
    /// taken.
    fn make_room(&mut self, words: usize, other_bytes: usize, files: &mut impl Files) -> bool {
        loop {
            let is_reused = words == self.chunk_words && !self.spare.is_empty();
            if self.used + other_bytes + if is_reused { 0 } else { words * WORD } <= self.limit {
                return true;
            }
            if self.spare.len() > usize::from(is_reused) {
                self.spare.pop();
                self.used -= self.chunk_words * WORD;
            } else if !self.evict(files) {
                return false;
            }
        }
    }

    /// Writes one chunk, if there is any: a full one if possible, and of the bucket that will be needed last.
    fn evict(&mut self, files: &mut impl Files) -> bool {
        let with_full = self.buckets.iter().rposition(|bucket| !bucket.full.is_empty());
        let index = with_full.or_else(|| self.buckets.iter().rposition(|bucket| bucket.open.rows > 0));
        let Some(index) = index else { return false };
        let chunk = self.buckets[index].take_chunk();
        self.write(index, chunk, files);
        true
    }

    pub fn export(&mut self, files: &mut impl Files) -> impl Iterator<Item = Extent> {
        while self.evict(files) {}
        self.buckets.iter_mut().map(|bucket| std::mem::take(&mut bucket.written))
    }

    /// Chooses the bucket whose chunks [`Self::take_next`] returns, with its parts in other files.
    pub fn select(&mut self, index: usize, exported: impl Iterator<Item = (FileId, Extent)>) {
        self.selected = index;
        self.parts.clear();
        self.parts.extend(exported.filter(|(_, extent)| extent.rows > 0));
    }

    fn next_in_memory(&self) -> Option<&Chunk> {
        let bucket = &self.buckets[self.selected];
        bucket.full.last().or(Some(&bucket.open).filter(|open| open.rows > 0))
    }

    fn next_in_file(&self) -> Option<(FileId, Extent)> {
        let own = self.buckets[self.selected].written;
        Some((FileId::Buckets, own)).filter(|_| own.rows > 0).or(self.parts.last().copied())
    }

    /// The number of rows in the selected bucket's next chunk, if it has one.
    pub fn rows_of_next(&self) -> Option<usize> {
        self.next_in_memory().map(|chunk| chunk.rows).or(self.next_in_file().map(|(_, extent)| extent.rows as usize))
    }

    /// Whether the next chunk can be made to fit beside the `other_bytes` that go with its number of rows.
    pub fn make_room_for_next(&mut self, other_bytes: impl Fn(usize) -> usize, files: &mut impl Files) -> bool {
        loop {
            let from_file = self.next_in_file().filter(|_| self.next_in_memory().is_none());
            let (words, rows) = (from_file.map_or(0, |(_, extent)| self.size_for(extent)), self.rows_of_next());
            let written = self.spilled;
            let fits = self.make_room(words, other_bytes(rows.unwrap_or(0)), files);
            // Making room may have written the very chunk that was next.
            if !fits || self.spilled == written {
                return fits;
            }
        }
    }

    fn size_for(&self, extent: Extent) -> usize {
        let words = extent.words as usize;
        if 2 * words > self.chunk_words { words.max(self.chunk_words) } else { words }
    }

    /// Removes the selected bucket's next chunk. Its memory stays counted until it is recycled.
    pub fn take_next(&mut self, files: &mut impl Files) -> Chunk {
        let Some((file, extent)) = self.next_in_file().filter(|_| self.next_in_memory().is_none()) else {
            return self.buckets[self.selected].take_chunk();
        };
        let (mut words, end) = (self.allocate(self.size_for(extent)), extent.words as usize);
        files.read(file, extent.position, &mut words[..end]);
        let previous = Extent::from_words([words[0], words[1]]);
        if file == FileId::Buckets {
            self.buckets[self.selected].written = previous;
        } else {
            self.parts.pop();
            self.parts.extend((previous.rows > 0).then_some((file, previous)));
        }
        Chunk { words, end, rows: extent.rows as usize }
    }

    /// Frees every chunk, and returns the bytes that are then available.
    pub fn free_for_merge(&mut self, files: &mut impl Files) -> usize {
        self.make_room(0, self.limit, files);
        self.limit.saturating_sub(self.used)
    }
}
