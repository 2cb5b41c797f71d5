//! One record, with its place and the reason.

use bytes::Bytes;
use frazil_base::{Offset, Version};
use frazil_formats::{Record, SchemaHint};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::chunk::Origin;

const ERASED: &str = "the record was erased. A replay or a discard takes it off the list";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DeadLetter {
    pub source: String,
    /// The topic, file or table that the record came from.
    pub topic: String,
    pub partition: i32,
    pub offset: Offset,
    pub timestamp_ms: Option<i64>,
    /// When it first failed.
    pub failed_at_ms: i64,
    /// Why it last failed.
    pub reason: String,
    #[serde(with = "base64")]
    pub key: Option<Bytes>,
    #[serde(with = "base64")]
    pub value: Option<Bytes>,
    headers: Vec<Header>,
    key_schema: Option<SchemaHint>,
    value_schema: Option<SchemaHint>,
    /// The `_version` kept for it in a changelog.
    pub(crate) version: Option<Version>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Header(String, #[serde(with = "base64")] Option<Bytes>);

impl DeadLetter {
    pub(crate) fn new(
        origin: &Origin,
        record: &Record,
        reason: String,
        version: Option<Version>,
        now_ms: i64,
    ) -> Self {
        let record = origin.decoder.redact(record);
        Self {
            source: origin.source.to_string(),
            topic: origin.topic.clone(),
            partition: origin.partition,
            offset: record.offset,
            timestamp_ms: record.timestamp_ms,
            failed_at_ms: now_ms,
            reason,
            key: record.key,
            value: record.value,
            headers: record.headers.into_iter().map(|(name, value)| Header(name, value)).collect(),
            key_schema: record.key_schema,
            value_schema: record.value_schema,
            version,
        }
    }

    pub(crate) fn with_reason(&self, reason: String) -> Self {
        Self { reason, ..self.clone() }
    }

    /// It keeps its place in its queue, and nothing else.
    pub(crate) fn erase(&mut self) {
        (self.key, self.value, self.headers, self.reason) =
            (None, None, Vec::new(), ERASED.to_owned());
    }

    pub(crate) fn is_erased(&self) -> bool {
        self.reason == ERASED
    }

    pub(crate) fn to_record(&self) -> Record {
        Record {
            offset: self.offset,
            timestamp_ms: self.timestamp_ms,
            key: self.key.clone(),
            value: self.value.clone(),
            headers: self
                .headers
                .iter()
                .cloned()
                .map(|Header(name, value)| (name, value))
                .collect(),
            key_schema: self.key_schema.clone(),
            value_schema: self.value_schema.clone(),
        }
    }

    pub(crate) fn payloads(&self) -> impl Iterator<Item = &Bytes> {
        [&self.key, &self.value]
            .into_iter()
            .chain(self.headers.iter().map(|header| &header.1))
            .flatten()
    }

    pub(crate) fn size(&self) -> usize {
        size_of::<Self>() + self.reason.len() + self.payloads().map(Bytes::len).sum::<usize>()
    }

    /// For people and scripts: the bytes are text where all are UTF-8, and else base64.
    pub fn to_json(&self) -> Value {
        let is_text = self.payloads().all(|bytes| str::from_utf8(bytes).is_ok());
        let shown = |bytes: &Option<Bytes>| {
            bytes.as_ref().map(|bytes| match is_text {
                true => String::from_utf8_lossy(bytes).into_owned(),
                false => base64_simd::STANDARD.encode_to_string(bytes),
            })
        };
        let header = |Header(name, value): &Header| json!({ "name": name, "value": shown(value) });
        let failed_at = chrono::DateTime::from_timestamp_millis(self.failed_at_ms);
        json!({
            "source": self.source,
            "topic": self.topic,
            "partition": self.partition,
            "offset": self.offset,
            "failed_at": failed_at,
            "reason": self.reason,
            "encoding": if is_text { "utf8" } else { "base64" },
            "key": shown(&self.key),
            "value": shown(&self.value),
            "headers": self.headers.iter().map(header).collect::<Vec<_>>(),
        })
    }
}

mod base64 {
    use base64_simd::STANDARD;
    use bytes::Bytes;
    use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

    pub fn serialize<S: Serializer>(bytes: &Option<Bytes>, to: S) -> Result<S::Ok, S::Error> {
        bytes.as_ref().map(|bytes| STANDARD.encode_to_string(bytes)).serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Bytes>, D::Error> {
        let decoded = Option::<String>::deserialize(from)?.map(|text| STANDARD.decode_to_vec(text));
        Ok(decoded.transpose().map_err(de::Error::custom)?.map(Bytes::from))
    }
}
