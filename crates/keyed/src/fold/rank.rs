//! Where a change stands among all the changes of its table.
//!
//! Three things order changes, and each can mislead. A position counts only within its log, and a
//! restored database begins that log again. The order of sending is upset by a restarted connector
//! and, between partitions, by clocks. The source's time is coarse.

use frazil_base::Version;
use serde::{Deserialize, Serialize};

/// MySQL's times are whole seconds, so smaller differences prove nothing.
const CLEARLY_APART_US: i64 = 1_000_000;
/// Versions of different partitions that are this close may have been sent in either order.
pub(crate) const NEAR_VERSIONS: i64 = 1_000_000_000;
/// The lowest bits of a version name its partition.
pub(crate) const PARTITION_SLOTS: i64 = 1024;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Rank {
    pub version: Version,
    /// A checksum of the log's name, or 0 for a log that has none.
    #[serde(default)]
    pub log: u32,
    pub log_position: Option<i64>,
    pub time_us: i64,
}

impl Rank {
    const SEVERAL_LOGS: u32 = u32::MAX;

    /// The highest of each part. No change among those covered is later by any measure.
    pub fn covering(self, other: Self) -> Self {
        Self {
            version: self.version.max(other.version),
            log: match (self.log_position, other.log_position) {
                (None, _) => other.log,
                (_, None) => self.log,
                _ if self.log == other.log => self.log,
                _ => Self::SEVERAL_LOGS,
            },
            log_position: self.log_position.max(other.log_position),
            time_us: self.time_us.max(other.time_us),
        }
    }

    /// Whether this change happened before `other`. A source that was reset may be another
    /// database, whose positions are its own.
    pub fn precedes(self, other: Self, is_same_source: bool) -> bool {
        let is_clearly_before = |a: Self, b: Self| {
            a.version < b.version && a.time_us.saturating_add(CLEARLY_APART_US) <= b.time_us
        };
        let Some((own, theirs)) = self.log_position.zip(other.log_position) else {
            return self.version < other.version;
        };
        if is_same_source && self.log == other.log && own != theirs {
            return if own < theirs {
                !is_clearly_before(other, self)
            } else {
                is_clearly_before(self, other)
            };
        }
        let is_near = self.version.0.abs_diff(other.version.0) < NEAR_VERSIONS.unsigned_abs()
            && !self.shares_partition(other);
        match is_near && self.time_us != other.time_us {
            true => self.time_us < other.time_us,
            false => self.version < other.version,
        }
    }

    pub fn shares_partition(self, other: Self) -> bool {
        self.version.0 % PARTITION_SLOTS == other.version.0 % PARTITION_SLOTS
    }

    /// About when a change was sent, for where the source gave no time.
    pub fn sent_us(version: Version) -> i64 {
        version.0 / 1000
    }

    /// Whether both name one place in one log, at one time.
    pub fn is_at(self, other: Self) -> bool {
        self.log_position.is_some() && Self { version: other.version, ..self } == other
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Sent and made at these seconds.
    fn rank(log: u32, position: i64, sent: i64, made: i64) -> Rank {
        let version = Version(sent * 1_024_000_000);
        Rank { version, log, log_position: Some(position), time_us: made * 1_000_000 }
    }

    #[test]
    fn within_a_log_the_position_decides() {
        let truncate = rank(1, 100, 50, 50);
        assert!(rank(1, 99, 90, 49).precedes(truncate, true), "it was sent again");
        assert!(rank(1, 99, 90, 50).precedes(truncate, true));
        assert!(!rank(1, 101, 10, 50).precedes(truncate, true), "the truncate was sent again");
    }

    #[test]
    fn a_position_in_another_log_decides_nothing() {
        let truncate = rank(1, 100, 50, 50);
        assert!(!rank(2, 1, 51, 50).precedes(truncate, true));
        assert!(rank(2, 900, 49, 50).precedes(truncate, true));
        assert!(!rank(1, 1, 51, 50).precedes(truncate, false));
    }

    #[test]
    fn a_log_that_began_again_under_its_name_is_told_by_both_clocks() {
        assert!(!rank(0, 1, 60, 60).precedes(rank(0, 100, 50, 50), true));
        assert!(rank(0, 900, 40, 40).precedes(rank(0, 100, 50, 50), true));
    }

    #[test]
    fn the_source_time_settles_a_near_tie_between_partitions() {
        let truncate = rank(1, 100, 50, 50);
        let earlier_sent = Rank { version: Version(truncate.version.0 - 5), ..rank(2, 1, 0, 51) };
        assert!(!earlier_sent.precedes(truncate, true));
    }
}
