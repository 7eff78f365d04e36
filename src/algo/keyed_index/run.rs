//! A run: spilled rows, grouped by hash, behind a directory.
//!
//! ```text
//! run       = directory group*          groups by rising hash
//! directory = position{buckets + 1}     where each bucket's groups start; a bucket is a range of hashes
//! group     = hash size row*            the size lets a lookup step over a frequent key at once
//! row       = length byte*
//! ```

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use super::{File, Tier};

pub const BLOCK_BYTES: usize = 8192;
pub const GROUP_HEADER_BYTES: usize = 12;
pub const ROW_HEADER_BYTES: usize = 4;
const POSITION_BYTES: u64 = 8;
/// The average size of a bucket.
const BUCKET_BYTES: u64 = 512;
const DIRECTORY_BUFFER_BYTES: usize = 2048;

pub struct Run {
    directory: u64,
    buckets: u64,
    groups: Range<u64>,
    /// The starts of every `1 << coarsening`th bucket and the end of the last, or nothing.
    loaded: Vec<u64>,
    coarsening: u32,
}

impl Run {
    /// Saves each lookup a read, if a directory of at most `limit` bytes leaves buckets of at most half a block.
    pub fn load_directory(&mut self, file: &mut impl File, limit: usize) {
        let entries = |coarsening: u32| self.buckets.div_ceil(1 << coarsening) + 1;
        let mut choices = 0..=(BLOCK_BYTES as u64 / 2 / BUCKET_BYTES).ilog2();
        let Some(coarsening) = choices.find(|&choice| entries(choice) * POSITION_BYTES <= limit as u64) else { return };
        let mut loaded = Vec::with_capacity(entries(coarsening) as usize);
        let mut reader = Reader::new(BLOCK_BYTES);
        reader.open(self.directory..self.directory + self.buckets * POSITION_BYTES);
        let starts = (0..self.buckets).map(|_| u64::from_ne_bytes(reader.read_array(file)));
        loaded.extend(starts.step_by(1 << coarsening).chain([self.groups.end]));
        (self.loaded, self.coarsening) = (loaded, coarsening);
    }

    pub fn unload_directory(&mut self) {
        self.loaded = Vec::new();
    }

    pub fn memory_bytes(&self) -> usize {
        self.loaded.capacity() * POSITION_BYTES as usize
    }

    fn bucket(&self, hash: u32) -> u64 {
        (u64::from(hash) * self.buckets) >> 32
    }

    /// Sets `reader` to the rows with this hash, which may be none.
    pub fn find(&self, file: &mut impl File, hash: u32, reader: &mut Reader) {
        let bucket = self.bucket(hash);
        let groups = if let Some(&[start, end, ..]) = self.loaded.get((bucket >> self.coarsening) as usize..) {
            start..end
        } else {
            let entry = self.directory + bucket * POSITION_BYTES;
            reader.open(entry..entry + 2 * POSITION_BYTES);
            u64::from_ne_bytes(reader.read_array(file))..u64::from_ne_bytes(reader.read_array(file))
        };
        reader.open(groups);
        while let Some((found, size)) = reader.read_group_header(file).filter(|&(found, _)| found <= hash) {
            if found == hash {
                reader.range.end = reader.range.start + size;
                return;
            }
            reader.skip(size);
        }
        reader.open(0..0);
    }
}

/// Reads a range of a file through a buffer. Several readers can share a file.
pub struct Reader {
    /// What has not been consumed. The bytes of `buffer` from `consumed` on are its start.
    range: Range<u64>,
    buffer: Vec<u8>,
    consumed: usize,
    buffer_bytes: usize,
}

impl Reader {
    pub fn new(buffer_bytes: usize) -> Self {
        Self { range: 0..0, buffer: Vec::new(), consumed: 0, buffer_bytes }
    }

    pub fn open(&mut self, range: Range<u64>) {
        self.range = range;
        self.consumed = self.buffer.len();
    }

    /// Replaces `row` with the next row, if there is one.
    pub fn read_row(&mut self, file: &mut impl File, row: &mut Vec<u8>) -> bool {
        if self.range.is_empty() {
            return false;
        }
        let length = u32::from_ne_bytes(self.read_array(file));
        row.clear();
        self.read(file, length.into(), |bytes| row.extend_from_slice(bytes));
        true
    }

    fn read_group_header(&mut self, file: &mut impl File) -> Option<(u32, u64)> {
        (!self.range.is_empty())
            .then(|| (u32::from_ne_bytes(self.read_array(file)), u64::from_ne_bytes(self.read_array(file))))
    }

    fn skip(&mut self, count: u64) {
        self.range.start += count;
        self.consumed += count.min((self.buffer.len() - self.consumed) as u64) as usize;
    }

    #[inline]
    fn read_array<const N: usize>(&mut self, file: &mut impl File) -> [u8; N] {
        if let Some(&array) = self.buffer[self.consumed..].first_chunk() {
            self.skip(N as u64);
            return array;
        }
        let (mut array, mut filled) = ([0; N], 0);
        self.read(file, N as u64, |bytes| {
            array[filled..][..bytes.len()].copy_from_slice(bytes);
            filled += bytes.len();
        });
        array
    }

    /// Passes the next `count` bytes to `take`, in pieces.
    #[inline]
    fn read(&mut self, file: &mut impl File, count: u64, mut take: impl FnMut(&[u8])) {
        let end = self.range.end.min(self.range.start + count);
        while self.range.start < end {
            if self.consumed == self.buffer.len() {
                let length = (self.range.end - self.range.start).min(self.buffer_bytes as u64) as usize;
                self.buffer.reserve_exact(self.buffer_bytes - self.buffer.len());
                self.buffer.resize(length, 0);
                file.read_at(self.range.start, &mut self.buffer);
                self.consumed = 0;
            }
            let length = (end - self.range.start).min((self.buffer.len() - self.consumed) as u64);
            take(&self.buffer[self.consumed..][..length as usize]);
            self.skip(length);
        }
    }
}

/// Writes consecutive bytes through a buffer.
struct Writer {
    buffer: Vec<u8>,
    /// Where the buffer's first byte goes.
    start: u64,
}

impl Writer {
    fn new(start: u64, buffer_bytes: usize) -> Self {
        Self { buffer: Vec::with_capacity(buffer_bytes), start }
    }

    fn position(&self) -> u64 {
        self.start + self.buffer.len() as u64
    }

    #[inline]
    fn write(&mut self, file: &mut impl File, mut bytes: &[u8]) {
        while let Some((head, rest)) = bytes.split_at_checked(self.buffer.capacity() - self.buffer.len()) {
            self.buffer.extend_from_slice(head);
            self.flush(file);
            bytes = rest;
        }
        self.buffer.extend_from_slice(bytes);
    }

    fn flush(&mut self, file: &mut impl File) {
        file.write_at(self.start, &self.buffer);
        self.start = self.position();
        self.buffer.clear();
    }
}

/// Appends a run to a file.
pub struct RunWriter<'a, F> {
    file: &'a mut F,
    run: Run,
    directory: Writer,
    groups: Writer,
    next_bucket: u64,
}

impl<'a, F: File> RunWriter<'a, F> {
    pub const BYTES: usize = BLOCK_BYTES + DIRECTORY_BUFFER_BYTES;

    /// `expected_bytes`, the size of all groups, only chooses the number of buckets.
    pub fn new(file: &'a mut F, expected_bytes: u64) -> Self {
        let buckets = (expected_bytes / BUCKET_BYTES).clamp(1, u32::MAX.into());
        let start = file.size();
        let first_group = start + (buckets + 1) * POSITION_BYTES;
        let groups = Writer::new(first_group, BLOCK_BYTES);
        let run =
            Run { directory: start, buckets, groups: first_group..first_group, loaded: Vec::new(), coarsening: 0 };
        Self { file, run, directory: Writer::new(start, DIRECTORY_BUFFER_BYTES), groups, next_bucket: 0 }
    }

    /// Starts the group of a hash greater than the last, whose rows take `size` bytes with their headers.
    pub fn begin_group(&mut self, hash: u32, size: u64) {
        self.begin_buckets_through(self.run.bucket(hash));
        self.groups.write(self.file, &hash.to_ne_bytes());
        self.groups.write(self.file, &size.to_ne_bytes());
    }

    pub fn write_row(&mut self, row: &[u8]) {
        self.groups.write(self.file, &(row.len() as u32).to_ne_bytes());
        self.groups.write(self.file, row);
    }

    pub fn finish(mut self) -> Run {
        self.begin_buckets_through(self.run.buckets);
        self.groups.flush(self.file);
        self.directory.flush(self.file);
        self.run.groups.end = self.groups.position();
        self.run
    }

    fn begin_buckets_through(&mut self, bucket: u64) {
        while self.next_bucket <= bucket {
            self.directory.write(self.file, &self.groups.position().to_ne_bytes());
            self.next_bucket += 1;
        }
    }
}

/// Appends to `output` one run with the rows of all the tiers' runs, using about `memory_bytes` to read them.
pub(super) fn merge<F: File>(tiers: &mut [Tier<F>], output: &mut F, memory_bytes: usize) -> Run {
    let count: usize = tiers.iter().map(|tier| tier.runs.len()).sum();
    let buffer_bytes = (memory_bytes / count.max(1)).clamp(64, 8 * BLOCK_BYTES);
    let mut inputs = Vec::with_capacity(count);
    // Each input's next group, as its hash, the input's age and its size. Older rows of a hash come out first.
    let mut heads = BinaryHeap::with_capacity(count);
    let mut total_bytes = 0;
    for (index, Tier { file, runs, .. }) in tiers.iter_mut().enumerate() {
        for run in runs {
            let mut reader = Reader::new(buffer_bytes);
            reader.open(run.groups.clone());
            heads.extend(reader.read_group_header(file).map(|(hash, size)| Reverse((hash, inputs.len(), size))));
            inputs.push((index, reader));
            total_bytes += run.groups.end - run.groups.start;
        }
    }

    let mut writer = RunWriter::new(output, total_bytes);
    let mut parts = Vec::with_capacity(count);
    while let Some(&Reverse((hash, ..))) = heads.peek() {
        while let Some(&Reverse((_, input, size))) = heads.peek().filter(|head| head.0.0 == hash) {
            parts.push((input, size));
            heads.pop();
        }
        writer.begin_group(hash, parts.iter().map(|&(_, size)| size).sum());
        for (input, size) in parts.drain(..) {
            let (tier, reader) = &mut inputs[input];
            let file = &mut tiers[*tier].file;
            reader.read(file, size, |bytes| writer.groups.write(writer.file, bytes));
            heads.extend(reader.read_group_header(file).map(|(hash, size)| Reverse((hash, input, size))));
        }
    }
    writer.finish()
}
