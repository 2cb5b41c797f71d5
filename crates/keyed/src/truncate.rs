//! TRUNCATE, which one partition carries and which applies to all.
//!
//! It is not an event of any key but a test on every change: one that came before it in the
//! source's log does not count, whenever it arrives.

use serde::{Deserialize, Serialize};

/// A change with an earlier log position that is this much newer belongs to another log.
const FAILOVER_MARGIN_US: i64 = 3_600 * 1_000_000;

/// Where a change stands among all the changes of its table.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Stamp {
    pub version: i64,
    pub log_position: Option<i64>,
    pub time_us: i64,
}

impl Stamp {
    /// The highest of each part. No change among those covered is later by any measure.
    pub fn covering(self, other: Self) -> Self {
        Self {
            version: self.version.max(other.version),
            log_position: self.log_position.max(other.log_position),
            time_us: self.time_us.max(other.time_us),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Truncation {
    /// A source that was reset may be another database, whose log positions are its own.
    pub source: String,
    #[serde(default)]
    pub partition: i32,
    pub stamp: Stamp,
}

impl Truncation {
    /// Whether a change came before this TRUNCATE.
    pub fn removes(&self, source: &str, change: Stamp) -> bool {
        let own = self.stamp;
        let is_older = change.version < own.version;
        match (change.log_position, own.log_position) {
            (Some(theirs), Some(ours)) if theirs != ours && source == self.source => {
                theirs < ours && change.time_us <= own.time_us.saturating_add(FAILOVER_MARGIN_US)
            }
            _ => is_older,
        }
    }

    /// Whether only a clock says that a change of another partition came before this TRUNCATE.
    pub fn cannot_place(&self, source: &str, partition: i32, version: i64) -> bool {
        self.stamp.log_position.is_none()
            && (source == self.source && partition != self.partition)
            && version < self.stamp.version
    }

    /// Whether this one takes the place of `current`. One that a connector repeats does not.
    pub fn supersedes(&self, current: &Self) -> bool {
        let is_repeat = self.source == current.source
            && self.stamp.log_position.is_some()
            && self.stamp.log_position == current.stamp.log_position;
        !is_repeat && self != current && !current.removes(&self.source, self.stamp)
    }

    /// Whether any of the changes that `highest` covers may have come after this TRUNCATE.
    pub fn may_spare(&self, highest: Stamp, is_same_log: bool) -> bool {
        let own = self.stamp;
        match (highest.log_position, own.log_position) {
            (Some(theirs), Some(ours)) if is_same_log => {
                theirs > ours && highest.time_us >= own.time_us.saturating_sub(FAILOVER_MARGIN_US)
            }
            _ => highest.version > own.version,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stamp(version: i64, log_position: i64) -> Stamp {
        Stamp { version, log_position: Some(log_position), time_us: 0 }
    }

    fn at(version: i64, log_position: i64) -> Truncation {
        Truncation { source: "s".into(), partition: 0, stamp: stamp(version, log_position) }
    }

    #[test]
    fn the_log_position_decides_and_not_the_version() {
        assert!(at(50, 100).removes("s", stamp(90, 99)));
        assert!(!at(50, 100).removes("s", stamp(10, 101)));
    }

    #[test]
    fn changes_from_a_log_that_started_anew_are_kept() {
        let after_failover = Stamp { time_us: 2 * FAILOVER_MARGIN_US, ..stamp(90, 1) };
        assert!(!at(50, 100).removes("s", after_failover));
        assert!(!at(50, 100).removes("another", stamp(90, 1)));
    }

    #[test]
    fn a_repeated_truncate_changes_nothing() {
        assert!(!at(70, 100).supersedes(&at(50, 100)));
        assert!(!at(70, 80).supersedes(&at(50, 100)));
        assert!(at(40, 120).supersedes(&at(50, 100)));
    }
}
