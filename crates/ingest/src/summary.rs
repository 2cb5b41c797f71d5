//! What a run did.

use std::fmt;
use std::ops::AddAssign;

use serde::Serialize;

/// Everything but `already_covered` counts only what was committed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Summary {
    pub records: u64,
    pub bytes: u64,
    pub rows: u64,
    pub dead_letters: u64,
    pub dropped: u64,
    /// Records that the table had already.
    pub already_covered: u64,
    pub commits: u64,
    /// Offsets that the broker had and this run left. Only a pull knows.
    pub lag: Option<u64>,
    /// The log that a database keeps for the pipeline's slot.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held_bytes: Option<u64>,
}

impl AddAssign<&Self> for Summary {
    fn add_assign(&mut self, other: &Self) {
        self.records += other.records;
        self.bytes += other.bytes;
        self.rows += other.rows;
        self.dead_letters += other.dead_letters;
        self.dropped += other.dropped;
        self.already_covered += other.already_covered;
        self.commits += other.commits;
        self.held_bytes = other.held_bytes.or(self.held_bytes);
        self.lag = [self.lag, other.lag].into_iter().flatten().reduce(|a, b| a + b);
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let counted =
            |count: u64, noun: &str| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
        let mut parts = vec![counted(self.records, "record"), counted(self.rows, "row")];
        let unusual = [
            (self.dead_letters, counted(self.dead_letters, "dead letter")),
            (self.dropped, format!("{} dropped", self.dropped)),
            (self.already_covered, format!("{} already in the table", self.already_covered)),
            (self.lag.unwrap_or(0), format!("{} still to read", self.lag.unwrap_or(0))),
        ];
        parts.extend(unusual.into_iter().filter(|(count, _)| *count > 0).map(|(_, text)| text));
        formatter.write_str(&parts.join(", "))
    }
}
