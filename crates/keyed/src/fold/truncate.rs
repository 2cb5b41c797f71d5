//! TRUNCATE, which one partition carries and which applies to all.
//!
//! It is not an event of any key but a test on every change: one that came before it at the source
//! does not count, whenever it arrives.

use std::collections::BTreeMap;

use frazil_base::Version;
use serde::{Deserialize, Serialize};

use super::rank::Rank;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Truncation {
    pub source: String,
    #[serde(default)]
    pub partition: i32,
    #[serde(rename = "stamp")]
    pub rank: Rank,
}

impl Truncation {
    /// Whether a change came before this TRUNCATE.
    pub fn removes(&self, source: &str, change: Rank) -> bool {
        change.precedes(self.rank, self.is_of(source))
    }

    /// A row, and a version that an earlier release stored, do not name their source.
    fn is_of(&self, source: &str) -> bool {
        source == self.source || source.is_empty() || self.source.is_empty()
    }

    pub fn time_us(&self) -> i64 {
        if self.rank.time_us == 0 { Rank::sent_us(self.rank.version) } else { self.rank.time_us }
    }

    /// Whether only a clock says that a change of another partition came before this TRUNCATE.
    pub fn cannot_place(&self, source: &str, partition: i32, version: Version) -> bool {
        self.rank.log_position.is_none()
            && (source == self.source && partition != self.partition)
            && version < self.rank.version
    }

    fn repeats(&self, other: &Self) -> bool {
        self.is_of(&other.source) && self.rank.is_at(other.rank)
    }

    /// Whether this one takes the place of `current`. A repeat does so only among named logs, where
    /// it must also remove what was repeated from the log before.
    fn supersedes(&self, current: &Self) -> bool {
        match self.repeats(current) {
            true => self.rank.log != 0 && self.rank.version > current.rank.version,
            false => self != current && !current.removes(&self.source, self.rank),
        }
    }
}

/// The last TRUNCATE of the whole table, and of each shard.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Truncations {
    #[serde(rename = "truncation")]
    pub whole: Option<Truncation>,
    #[serde(rename = "shard_truncations", skip_serializing_if = "BTreeMap::is_empty")]
    pub shards: BTreeMap<String, Truncation>,
}

impl Truncations {
    pub fn last(&self, shard: Option<&str>) -> Option<&Truncation> {
        shard.map_or(self.whole.as_ref(), |shard| self.shards.get(shard))
    }

    /// Returns whether `next` counts. They must come in order of version. One that was sent again
    /// counts only if it `may_repeat`.
    pub fn add(&mut self, shard: Option<String>, next: Truncation, may_repeat: bool) -> bool {
        let last = self.last(shard.as_deref());
        let counts = last.is_none_or(|it| next.supersedes(it) && (may_repeat || !next.repeats(it)));
        match shard {
            _ if !counts => {}
            Some(shard) => drop(self.shards.insert(shard, next)),
            None => self.whole = Some(next),
        }
        counts
    }

    /// Those that a change of `shard` is tested against.
    pub fn over(&self, shard: Option<&str>) -> impl Iterator<Item = &Truncation> {
        self.whole.iter().chain(shard.and_then(|shard| self.shards.get(shard)))
    }

    /// Those that `applied` lacks.
    pub fn since(&self, applied: &Self) -> Self {
        let mut new = self.clone();
        new.whole.take_if(|whole| applied.whole.as_ref() == Some(&*whole));
        new.shards.retain(|shard, last| applied.shards.get(shard) != Some(last));
        new
    }

    pub fn all(&self) -> impl Iterator<Item = &Truncation> {
        self.each().map(|(_, truncation)| truncation)
    }

    /// Each with its shard.
    pub fn each(&self) -> impl Iterator<Item = (Option<&String>, &Truncation)> {
        let shards = self.shards.iter().map(|(shard, last)| (Some(shard), last));
        self.whole.iter().map(|whole| (None, whole)).chain(shards)
    }
}

/// Every TRUNCATE that counted in its time, oldest first.
#[derive(Default)]
pub(crate) struct TruncationLog {
    pub last: Truncations,
    whole: Vec<Truncation>,
    shards: BTreeMap<String, Vec<Truncation>>,
}

impl TruncationLog {
    /// As [`Truncations::add`].
    pub fn add(&mut self, shard: Option<String>, next: Truncation, may_repeat: bool) -> bool {
        let counts = self.last.add(shard.clone(), next.clone(), may_repeat);
        let log = shard.map_or(&mut self.whole, |shard| self.shards.entry(shard).or_default());
        log.extend(counts.then_some(next));
        counts
    }

    fn of(&self, shard: Option<&str>) -> &[Truncation] {
        shard.map_or(&self.whole, |shard| self.shards.get(shard).map_or(&[], Vec::as_slice))
    }

    /// When a change was first removed, if a merge would pass it over.
    pub fn end_of(&self, source: &str, shard: Option<&str>, change: Rank) -> Option<i64> {
        let first_in = |log: &[Truncation]| {
            let (_, before) = log.split_last().filter(|it| it.0.removes(source, change))?;
            Some(log[before.partition_point(|it| !it.removes(source, change))].time_us())
        };
        first_in(&self.whole).into_iter().chain(shard.and_then(|_| first_in(self.of(shard)))).min()
    }

    /// The time of the one that took the place of `truncation`.
    pub fn next_time(&self, shard: Option<&str>, truncation: &Truncation) -> Option<i64> {
        let log = self.of(shard);
        let next = log.partition_point(|it| it.rank.version <= truncation.rank.version);
        log.get(next).map(Truncation::time_us)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(version: i64, log_position: i64) -> Truncation {
        let rank =
            Rank { version: Version(version), log_position: Some(log_position), ..Rank::default() };
        Truncation { source: "s".into(), partition: 0, rank }
    }

    #[test]
    fn a_repeated_truncate_changes_nothing() {
        assert!(!at(70, 100).supersedes(&at(50, 100)));
        assert!(!at(70, 80).supersedes(&at(50, 100)));
        assert!(at(40, 120).supersedes(&at(50, 100)));
    }
}
