//! One record that was produced: what it means to the model, and its bytes.

use frazil_base::Offset;
use frazil_formats::Record;
use frazil_lake::{Offsets, offset_of};
use serde_json::json;

/// What Debezium sends for a large value that an update left as it was.
const PLACEHOLDER: &str = "__debezium_unavailable_value";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Row {
    pub id: i64,
    /// Numbers the record that it came from.
    pub serial: usize,
    /// A field that the source does not declare. Its value is the serial number.
    pub extra: Option<String>,
    /// The large value: the serial number of the record that set it.
    pub large: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Write,
    Delete,
    Truncate,
    /// The query drops it.
    Filtered,
    /// A dead letter, until it is replayed through the mended query.
    Mendable,
    /// Always a dead letter.
    Garbage,
    /// A write that became a dead letter, since retention had dropped a later delete.
    Late,
}

#[derive(Clone, Debug)]
pub struct Entry {
    /// As the log must hold it.
    pub row: Row,
    pub kind: Kind,
    /// A write that leaves the key's large value out, as unchanged.
    pub keeps_large: bool,
    pub source: String,
    pub partition: i32,
    pub offset: Offset,
    pub timestamp_ms: i64,
    /// A run that carried it reported success, and no rollback has come since.
    pub is_promised: bool,
}

/// How records are spelled.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Envelope {
    None,
    Debezium,
    /// Each change has its place in the database's log, which a truncate needs.
    DebeziumWithLsn,
}

impl Entry {
    pub fn is_below(&self, offsets: &Offsets) -> bool {
        self.offset < offset_of(offsets, &self.source, self.partition)
    }

    pub fn record(&self, envelope: Envelope) -> Record {
        let (offset, timestamp_ms) = (self.offset, Some(self.timestamp_ms));
        Record {
            offset,
            timestamp_ms,
            value: Some(self.text(envelope).into()),
            ..Record::default()
        }
    }

    pub fn text(&self, envelope: Envelope) -> String {
        let mut change = match self.kind {
            Kind::Garbage => return "{broken".to_owned(),
            _ if envelope == Envelope::None => return self.values().to_string(),
            Kind::Delete => json!({ "op": "d", "before": { "id": self.row.id } }),
            Kind::Truncate => json!({ "op": "t" }),
            _ => json!({ "op": "u", "after": self.values() }),
        };
        if envelope == Envelope::DebeziumWithLsn {
            let (lsn, time) = (self.row.serial + 1, self.timestamp_ms);
            change["source"] = json!({ "connector": "postgresql", "lsn": lsn, "ts_ms": time });
        }
        change.to_string()
    }

    fn values(&self) -> serde_json::Value {
        let weight = match self.kind {
            Kind::Filtered => -1,
            Kind::Mendable => 0,
            _ => 1,
        };
        let large = match self.keeps_large {
            true => Some(PLACEHOLDER.to_owned()),
            false => self.row.large.map(|serial| serial.to_string()),
        };
        let Row { id, serial, extra, .. } = &self.row;
        let mut row = json!({ "id": id, "serial": serial, "weight": weight, "large": large });
        if let Some(field) = extra {
            // A database's row has every column that is older than its newest.
            for older in (0..).map(|n| format!("extra{n}")).take_while(|name| name != field) {
                row[older] = json!(null);
            }
            row[field] = json!(serial);
        }
        row
    }
}
