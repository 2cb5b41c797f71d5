//! Gives changes their `_version`.
//!
//! A version is a time in nanoseconds whose lowest ten bits name the partition. So it rises with
//! the offset whatever the clocks say, follows record time across partitions, and is unique.

use std::collections::BTreeMap;

use frazil_base::Version;
use frazil_lake::{Input, Position, SourceId};

use crate::chunk::Chunk;
use crate::convert::Converted;
use crate::dead_letters::DeadLetter;

const STEP: i64 = 1024;
/// Streamed changes lie above this, and what must lose to them below.
const STREAMED: i64 = 1 << 50;
const EARLIER_BAND: i64 = 1 << 42;
const BACKFILLED_BELOW: i64 = STREAMED / 2;
/// A dead letter keeps room for this many rows, in case its replay gives several.
const ROWS_OF_A_DEAD_LETTER: i64 = 64;

pub(crate) struct Versions {
    last: i64,
    low_bits: i64,
    follows_time: bool,
    shift: i64,
}

impl Versions {
    /// `last` is the partition's last version, or 0 if it has given none.
    pub fn new(table: &Position, source: &SourceId, partition: i32, last: Version) -> Self {
        let (name, depth) = (source.to_string(), source.earlier as i64);
        let others = table.partitions().filter(|(other, ..)| *other != name);
        let others = others.map(|(.., at)| at.last_version.0);
        let follows_time = depth == 0 && source.input != Input::Backfill;
        let last = match last.0 {
            // A new source or file begins above all before it, so that its changes win.
            last if follows_time && (last == 0 || source.input == Input::Files) => {
                others.fold(last.max(STREAMED), i64::max)
            }
            0 if depth == 0 => {
                others.filter(|version| *version < BACKFILLED_BELOW).fold(0, i64::max)
            }
            0 => (STREAMED - depth * EARLIER_BAND).max(BACKFILLED_BELOW),
            last => last,
        };
        let salt = name.bytes().fold(0, |sum, byte| (sum * 31 + i64::from(byte)) % STEP);
        Self {
            last,
            low_bits: (salt + i64::from(partition)).rem_euclid(STEP),
            follows_time,
            shift: table.version_shift,
        }
    }

    /// For rows that are written again. They lie above what a reset left behind.
    pub fn again(table: &Position, source: &SourceId, partition: i32) -> Self {
        let is_older = |name: &str| {
            name.parse().is_ok_and(|id: SourceId| {
                matches!(id.input, Input::Topic(_)) && id.generation < source.generation
            })
        };
        let older = table.partitions().filter(|(name, ..)| is_older(name));
        let last = older.map(|(.., at)| at.last_version).fold(Version(STREAMED), Version::max);
        Self::new(table, source, partition, last)
    }

    /// For such a row, past the last row and dead letter before it, and so many offsets before a
    /// row that has the version `above`. Where its time was used at first, it gets the same again.
    pub fn between(
        &mut self,
        row: Option<Version>,
        letter: Option<Version>,
        record_ms: Option<i64>,
        above: Version,
        offsets: i64,
    ) -> Version {
        let letter = letter.map(|it| it.0 + (ROWS_OF_A_DEAD_LETTER - 1) * STEP);
        self.last = row.map(|it| it.0).into_iter().chain(letter).fold(self.last, i64::max);
        // A change of key gives two rows.
        let latest_ns = above.0.saturating_sub(offsets.saturating_mul(2 * STEP));
        self.at_time(record_ms.map_or(latest_ns, |it| self.time_of(it).min(latest_ns)))
    }

    pub fn above(version: Version) -> Version {
        Version(version.0 + STEP)
    }

    /// Of the partition that gave `own`.
    pub fn above_in_slot(version: Version, own: Version) -> Version {
        Version((version.0 / STEP + 1) * STEP + Self::slot(own))
    }

    /// The same for the versions of one partition.
    pub fn slot(version: Version) -> i64 {
        version.0 % STEP
    }

    pub fn last(&self) -> Version {
        Version(self.last)
    }

    /// Those of the rows, and by record those of the rejected ones.
    pub fn for_chunk(
        &mut self,
        chunk: &Chunk,
        converted: &Converted,
        now_ms: i64,
    ) -> (Vec<Version>, BTreeMap<u32, Version>) {
        let time_of = |record: u32| {
            converted.sent_ms.get(&record).copied().or(chunk.records[record as usize].timestamp_ms)
        };
        let mut dead = converted.rejected.keys().copied().peekable();
        let (mut of_rows, mut of_dead) =
            (Vec::with_capacity(converted.record_of_row.len()), BTreeMap::new());
        for record in converted.record_of_row.iter().copied().map(Some).chain([None]) {
            while let Some(dead) = dead.next_if(|dead| record.is_none_or(|record| *dead < record)) {
                of_dead.insert(dead, self.for_row(time_of(dead), now_ms));
                self.last += (ROWS_OF_A_DEAD_LETTER - 1) * STEP;
            }
            of_rows.extend(record.map(|record| self.for_row(time_of(record), now_ms)));
        }
        (of_rows, of_dead)
    }

    fn for_row(&mut self, record_ms: Option<i64>, now_ms: i64) -> Version {
        self.at_time(self.time_of(record_ms.unwrap_or(now_ms).min(now_ms)))
    }

    fn time_of(&self, record_ms: i64) -> i64 {
        record_ms.saturating_mul(1_000_000).saturating_add(self.shift)
    }

    fn at_time(&mut self, time_ns: i64) -> Version {
        let step = (self.last / STEP + 1).max(if self.follows_time { time_ns / STEP } else { 0 });
        self.last = step * STEP + self.low_bits;
        self.last()
    }
}

/// The rows of a replayed record take the room that was kept for it, below the next record.
pub(super) fn replayed(letters: &[DeadLetter], record_of_row: &[u32]) -> Vec<Version> {
    let of_record = |rows: &[u32]| {
        let Version(first) = letters[rows[0] as usize].version.unwrap_or_default();
        (0..rows.len() as i64).map(move |index| {
            let spaced = index.min(ROWS_OF_A_DEAD_LETTER - 1);
            Version(first + spaced * STEP + (index - spaced))
        })
    };
    record_of_row.chunk_by(|a, b| a == b).flat_map(of_record).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: i64 = 1_800_000_000_000;

    fn versions(source: &str, partition: i32) -> Versions {
        Versions::new(&Position::default(), &source.parse().unwrap(), partition, Version(0))
    }

    #[test]
    fn versions_rise_in_a_partition_whatever_the_clocks_say() {
        let mut versions = versions("p:t", 0);
        let times = [Some(NOW - 5), Some(NOW - 9), None, Some(i64::MAX), Some(i64::MIN), Some(0)];
        let given = times.map(|time| versions.for_row(time, NOW));
        assert!(given.is_sorted_by(|a, b| a < b), "{given:?}");
        assert!(given[5].0 < (NOW + 1) * 1_000_000, "a record from the future moved the versions");
    }

    #[test]
    fn partitions_follow_record_time_and_never_tie() {
        let at = |partition, time| versions("p:t", partition).for_row(Some(time), NOW);
        assert_ne!(at(0, NOW - 1), at(1, NOW - 1));
        assert!(at(7, NOW - 2) < at(0, NOW - 1));
    }

    #[test]
    fn backfilled_and_earlier_rows_lose_to_any_streamed_one() {
        let first = |source| versions(source, 0).for_row(Some(NOW), NOW);
        let streamed = versions("p:t", 0).for_row(Some(0), NOW);
        assert!(
            [first("p:backfill:f"), first("p:t~earlier~earlier"), first("p:t~earlier"), streamed]
                .is_sorted()
        );
    }
}
