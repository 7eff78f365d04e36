//! Drives a [`Table`] over an input: reads, spills, lets rows through and empties it, as the [`Governor`] says.

use super::RankFunction;
use super::governor::{BACK_OFF, Forecast, Governor, Thresholds, Verdict};
use super::table::{Candidate, Table, TableCursor};

/// A stream of rows. Its [`Candidate`] methods refer to the current row.
pub trait Input: Candidate {
    /// A file of spilled rows.
    type Batch;
    /// The memory that an open batch takes.
    const BATCH_BYTES: usize;

    /// Moves to the next row. Not called again after it returns false, until [`Input::read_from`].
    fn advance(&mut self) -> bool;
    /// Reads a few rows ahead, unless some are queued already, and returns their hashes. There is no current row
    /// afterward.
    fn look_ahead(&mut self) -> &[u64];
    /// A hash of the partition keys, well mixed in all bits.
    fn hash(&mut self) -> u64;
    fn new_batch(&mut self) -> Self::Batch;
    /// Appends the current row, with its weight.
    fn write_to(&mut self, batch: &mut Self::Batch);
    /// Makes the batch's rows the stream.
    fn read_from(&mut self, batch: Self::Batch);
}

#[derive(Clone, Copy, Debug)]
pub struct Config {
    pub function: RankFunction,
    /// The ranks to keep, at least 1, or `None` to let everything through.
    pub bound: Option<usize>,
    /// Set if rows have weights. The weights of each partition then keep their sum, and none exceeds this.
    pub largest_weight: Option<u64>,
    /// Whether each partition's rows arrive together. They are then returned as soon as the next partition starts.
    pub streams: bool,
    /// Whether rows may go to files. They never do in a stream.
    pub spills: bool,
    pub memory: usize,
    pub thresholds: Thresholds,
    pub forecast: Forecast,
}

impl Config {
    /// The ranks for the table to keep, after it has returned `partitions` partitions. See [`SORTED_TOGETHER`].
    fn table_bound(&self, partitions: u64) -> usize {
        let is_starting = self.streams && partitions < SORTED_TOGETHER as u64;
        self.bound.unwrap_or(1).max(if is_starting { SORTED_TOGETHER } else { 1 })
    }
}

pub enum Emitted<'a> {
    /// The input's current row.
    Current,
    Stored {
        row: &'a [u64],
        weight: u64,
    },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Statistics {
    pub rows_in: u64,
    pub removed: u64,
    pub passed_through: u64,
    pub spilled: u64,
    /// A partition that enters the table again after a flush counts again.
    pub partitions: u64,
    pub peak_memory: u64,
}

/// A row is spilled at most this many times, and then passed through. Further rounds of I/O would save the sort little.
const MOST_SPILLS: u32 = 2;
/// The bits of the hash that choose a batch file. Each level of spilling has its own, above the 32 that the table uses.
const FAN_OUT_BITS: u32 = 5;

/// An Incremental Sort returns nothing before it has this many rows (`DEFAULT_MIN_GROUP_SIZE`). With a small bound it
/// would wait for that many whole partitions. So the first partitions of a stream keep this many rows each.
const SORTED_TOGETHER: usize = 32;
/// The rows between two checks of whether streaming pays.
const STREAM_INTERVAL: u64 = 2048;
/// Starting a partition takes about as long as sorting this many rows, so streaming must drop that many from each to
/// pay.
pub const ROWS_PER_STREAMED_PARTITION: u64 = 4;

/// How many tables a batch can still be divided among, if its rows have been spilled `spills` times.
fn spill_reach(fan_out: usize, spills: u32) -> f64 {
    (0..=MOST_SPILLS.saturating_sub(spills)).map(|level| fan_out.pow(level) as f64).sum()
}

struct SpilledBatch<B> {
    batch: B,
    rows: u64,
    spills: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Reading,
    /// Emitting the table, to go on with the same input.
    Flushing,
    /// Emitting the table, at the end of the input or of a batch.
    Finishing,
}

pub struct Pruner<B> {
    config: Config,
    table: Table,
    governor: Governor,
    state: State,
    cursor: TableCursor,
    /// The rows read from the current input or batch, and how often they have been spilled.
    read: u64,
    spills: u32,
    /// The rows that are still to be passed through without hashing.
    bypass: u64,
    spilling: bool,
    /// An upper limit on the sum of the weights in the table.
    weight: u64,
    /// The batches that are being written, by their bits of the hash, and those that wait to be read.
    writing: Vec<Option<SpilledBatch<B>>>,
    waiting: Vec<SpilledBatch<B>>,
    /// The governor's last estimate, from which a batch's number of partitions is forecast.
    partitions_per_row: f64,
    flushed: bool,
    /// Whether the input's current row, the first of a new streamed partition, has yet to be offered to the table.
    is_row_waiting: bool,
    /// The statistics when the stream was last reviewed.
    reviewed: Statistics,
    /// The totals up to the last time that the table was emptied.
    statistics: Statistics,
}

impl<B> Pruner<B> {
    pub fn new<I: Input<Batch = B>>(config: Config) -> Self {
        // The files' buffers come out of the memory limit, and take a sixteenth of it for each level of spilling.
        let fan_out = (config.memory / (16 * I::BATCH_BYTES)).clamp(2, 1 << FAN_OUT_BITS);
        let memory = config.memory.saturating_sub(MOST_SPILLS as usize * fan_out * I::BATCH_BYTES);
        let bound = config.bound.unwrap_or(1);
        Self {
            config,
            table: Table::new(config.function, config.table_bound(0), config.largest_weight.is_some(), memory),
            governor: Governor::new(
                config.thresholds,
                config.forecast,
                bound,
                if config.spills && !config.streams { spill_reach(fan_out, 0) } else { 1.0 },
            ),
            state: State::Reading,
            cursor: TableCursor::default(),
            read: 0,
            spills: 0,
            bypass: if config.bound.is_some() { 0 } else { u64::MAX },
            spilling: false,
            weight: 0,
            writing: std::iter::repeat_with(|| None).take(fan_out).collect(),
            waiting: Vec::new(),
            partitions_per_row: 1.0,
            flushed: false,
            is_row_waiting: false,
            reviewed: Statistics::default(),
            statistics: Statistics::default(),
        }
    }

    /// The next row to return.
    ///
    /// The input's methods may leave by `longjmp`. So this function and all below it, the table's included, must hold
    /// no value with a destructor while they call one. The compiler does not check that.
    #[inline]
    pub fn next<I: Input<Batch = B>>(&mut self, input: &mut I) -> Option<Emitted<'_>> {
        loop {
            if self.state == State::Reading {
                if self.read_until_output(input) {
                    self.statistics.passed_through += 1;
                    return Some(Emitted::Current);
                }
            } else if !self.cursor.is_exhausted() {
                return self.table.next_row(&mut self.cursor).map(|(row, weight)| Emitted::Stored { row, weight });
            } else if self.state == State::Flushing {
                self.empty_table::<I>();
            } else {
                self.open_next_batch(input)?;
            }
        }
    }

    /// Returns true to let the current row through, and false when the table is to be emitted.
    #[inline]
    fn read_until_output<I: Input<Batch = B>>(&mut self, input: &mut I) -> bool {
        while self.state == State::Reading {
            if self.bypass == 0 && self.table.outgrows_cache() && !self.config.streams {
                self.table.warm(input.look_ahead());
            }
            if !std::mem::take(&mut self.is_row_waiting) {
                if !input.advance() {
                    self.emit_table(State::Finishing);
                    break;
                }
                self.read += 1;
            }
            if self.bypass > 0 {
                self.bypass -= 1;
                return true;
            }
            if self.config.streams && self.table.is_other_partition(input) {
                self.is_row_waiting = true;
                self.emit_table(State::Flushing);
                break;
            }
            if let Some(largest) = self.config.largest_weight {
                self.weight += input.weight();
                if self.weight > largest {
                    self.emit_table(State::Flushing);
                    return true;
                }
            }
            let hash = input.hash();
            let taken = self.table.offer(hash as u32, input);
            if self.governor.is_due(&self.table.tally) {
                self.review();
            }
            if !taken {
                if !self.spilling {
                    return true;
                }
                self.spill(hash, input);
            }
        }
        false
    }

    #[cold]
    fn emit_table(&mut self, state: State) {
        (self.state, self.cursor) = (state, self.table.walk());
    }

    #[cold]
    fn review(&mut self) {
        let verdict = self.governor.review(&self.table, self.read);
        self.spilling = verdict == Verdict::Spill;
        match verdict {
            Verdict::Pass => {}
            Verdict::Spill => {
                let outlook = self.governor.outlook(&self.table, self.read);
                self.partitions_per_row = outlook.partitions / outlook.rows;
            }
            Verdict::Pause { flush, bypass } => {
                self.bypass = bypass;
                if flush || self.config.streams {
                    self.emit_table(State::Flushing);
                }
            }
        }
    }

    fn spill<I: Input<Batch = B>>(&mut self, hash: u64, input: &mut I) {
        let bits = (hash >> (u32::BITS + self.spills * FAN_OUT_BITS)) as usize % (1 << FAN_OUT_BITS);
        let (file, spills) = (bits % self.writing.len(), self.spills + 1);
        let spilled =
            self.writing[file].get_or_insert_with(|| SpilledBatch { batch: input.new_batch(), rows: 0, spills });
        input.write_to(&mut spilled.batch);
        spilled.rows += 1;
        self.statistics.spilled += 1;
    }

    #[cold]
    fn empty_table<I: Input>(&mut self) {
        self.statistics = self.statistics::<I>();
        self.table.clear(self.config.table_bound(self.statistics.partitions));
        if self.config.streams && self.read >= self.reviewed.rows_in + STREAM_INTERVAL {
            let (now, then) = (self.statistics, std::mem::replace(&mut self.reviewed, self.statistics));
            if now.removed - then.removed < ROWS_PER_STREAMED_PARTITION * (now.partitions - then.partitions) {
                self.bypass = self.read.saturating_mul(BACK_OFF);
                self.reviewed.rows_in += self.bypass;
            }
        }
        self.governor.restart();
        (self.state, self.cursor, self.weight) = (State::Reading, TableCursor::default(), 0);
        (self.spilling, self.flushed) = (false, true);
    }

    #[cold]
    fn open_next_batch<I: Input<Batch = B>>(&mut self, input: &mut I) -> Option<()> {
        self.waiting.extend(self.writing.iter_mut().filter_map(Option::take));
        if self.waiting.is_empty() {
            return None;
        }
        self.empty_table::<I>();
        let SpilledBatch { batch, rows, spills } = self.waiting.pop()?;
        (self.read, self.spills, self.bypass) = (0, spills, 0);
        let forecast =
            Forecast { rows: rows as f64, partitions: rows as f64 * self.partitions_per_row, ..self.config.forecast };
        let bound = self.config.bound.unwrap_or(1);
        self.governor = Governor::new(self.config.thresholds, forecast, bound, spill_reach(self.writing.len(), spills));
        input.read_from(batch);
        Some(())
    }

    pub fn statistics<I: Input>(&self) -> Statistics {
        let files = self.waiting.len() + self.writing.iter().flatten().count() + usize::from(self.spills > 0);
        let memory = (self.table.peak_memory() + files * I::BATCH_BYTES) as u64;
        Statistics {
            rows_in: if self.spills == 0 { self.read } else { self.statistics.rows_in },
            removed: self.statistics.removed + self.table.tally.dropped,
            partitions: self.statistics.partitions + self.table.partitions() as u64,
            peak_memory: self.statistics.peak_memory.max(memory),
            ..self.statistics
        }
    }

    /// The bound, if the table still holds the whole output, so that [`Pruner::replay`] can return it again.
    pub fn replayable_bound(&self) -> Option<usize> {
        let whole = !self.flushed && self.statistics.passed_through == 0 && self.statistics.spilled == 0;
        self.config.bound.filter(|_| whole && self.state == State::Finishing)
    }

    pub fn replay(&mut self) {
        self.cursor = TableCursor::default();
        self.emit_table(State::Finishing);
    }

    /// The batches that have not been handed to the input.
    pub fn into_batches(self) -> impl Iterator<Item = B> {
        self.writing.into_iter().flatten().chain(self.waiting).map(|spilled| spilled.batch)
    }
}
