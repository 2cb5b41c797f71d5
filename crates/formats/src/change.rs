//! One change of a database, in no connector's dialect.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    Create,
    Update,
    /// A row of a snapshot.
    Read,
    /// The row has only its key, unless the source has none.
    Delete,
    /// The row is all nulls.
    Truncate,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    pub op: Op,
    /// When the source committed it.
    pub event_time_us: Option<i64>,
    /// Where rows are counted: when the connector made the record. It tells a repeat from an equal
    /// row better than a time that Kafka may have given.
    pub sent_ms: Option<i64>,
    /// It orders the change against a truncate, and shows a repeat.
    pub place: Option<LogPlace>,
    /// The value of the shape's [`crate::AddedKey`]. A truncate has one if it empties only that shard.
    pub added_key: Option<String>,
    /// Columns that keep their old value. They are NULL in the row.
    pub unchanged: Vec<u32>,
    /// In a key change, the row of `other_keys` with the new key (on the delete) or the old one.
    pub other_key_row: Option<u32>,
}

impl Change {
    pub fn new(op: Op) -> Self {
        let (event_time_us, sent_ms, place, added_key, unchanged, other_key_row) =
            Default::default();
        Self { op, event_time_us, sent_ms, place, added_key, unchanged, other_key_row }
    }
}

/// A position orders changes only among those of its log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogPlace {
    /// `None` where the connector does not name it.
    pub log: Option<String>,
    pub position: i64,
}
