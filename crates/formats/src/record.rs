//! Kafka records, however they were fetched.

use bytes::Bytes;
use frazil_base::Offset;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Record {
    pub offset: Offset,
    pub timestamp_ms: Option<i64>,
    pub key: Option<Bytes>,
    /// `None` is a tombstone.
    pub value: Option<Bytes>,
    /// In order. A name may repeat.
    pub headers: Vec<(String, Option<Bytes>)>,
    pub key_schema: Option<SchemaHint>,
    pub value_schema: Option<SchemaHint>,
}

impl Record {
    /// The last header of this name.
    pub(crate) fn header(&self, name: &str) -> Option<&[u8]> {
        self.headers.iter().rfind(|(header, _)| header == name)?.1.as_deref()
    }
}

/// What Lambda's registry integration says about a key or value whose schema id it removed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SchemaHint {
    pub data_format: Option<String>,
    /// Digits for Confluent's registry, a UUID for Glue's.
    pub schema_id: Option<String>,
}

/// Records of one partition, in offset order.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RecordRun {
    pub topic: String,
    pub partition: i32,
    pub records: Vec<Record>,
}
