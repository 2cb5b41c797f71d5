//! The event that Lambda's Kafka trigger sends.
//!
//! A failed event is delivered again for ever, so only what would misplace or change a record
//! fails it. Keys and values are decoded once, into one buffer that all records share.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use frazil_base::{Error, Result};
use jiter::{Jiter, Peek};

use crate::fault::{Fault, Outcome, excerpt};
use crate::json::{self, Members};
use crate::{Record, RecordRun, SchemaHint};

/// Returns one run a partition, ordered by topic and partition.
pub fn parse_lambda_event(json: &[u8]) -> Result<Vec<RecordRun>> {
    let mut event = Event { buffer: Vec::with_capacity(json.len() / 4 * 3), runs: BTreeMap::new() };
    event.read(json).map_err(|fault| {
        Error::invalid(format_args!("this is not an event of Lambda's Kafka trigger: {fault}"))
    })?;
    let buffer = Bytes::from(event.buffer);
    let runs = event.runs.into_iter().map(|((topic, partition), pending)| {
        let mut records: Vec<Record> = pending.into_iter().map(|one| one.finish(&buffer)).collect();
        if !records.is_sorted_by_key(|record| record.offset) {
            records.sort_by_key(|record| record.offset);
        }
        RecordRun { topic, partition, records }
    });
    Ok(runs.collect())
}

struct Event {
    buffer: Vec<u8>,
    runs: BTreeMap<(String, i32), Vec<Pending>>,
}

/// A record whose key and value are still places in the growing buffer.
#[derive(Default)]
struct Pending {
    record: Record,
    key: Option<Range<usize>>,
    value: Option<Range<usize>>,
}

impl Pending {
    fn finish(self, buffer: &Bytes) -> Record {
        let slice = |range| buffer.slice(range);
        Record { key: self.key.map(slice), value: self.value.map(slice), ..self.record }
    }
}

/// The topic and partition in force: the list's name, until a record states its own.
struct TopicPartition {
    topic: String,
    partition: Option<i32>,
}

enum Member {
    Topic,
    Partition,
    Offset,
    Timestamp,
    Key,
    Value,
    Headers,
    KeySchema,
    ValueSchema,
    Other,
}

impl Member {
    fn named(name: &[u8]) -> Self {
        match name {
            b"topic" => Self::Topic,
            b"partition" => Self::Partition,
            b"offset" => Self::Offset,
            b"timestamp" => Self::Timestamp,
            b"key" => Self::Key,
            b"value" => Self::Value,
            b"headers" => Self::Headers,
            b"keySchemaMetadata" => Self::KeySchema,
            b"valueSchemaMetadata" => Self::ValueSchema,
            _ => Self::Other,
        }
    }
}

impl Event {
    fn read(&mut self, json: &[u8]) -> Outcome {
        let mut parser = Jiter::new(json);
        let mut found = false;
        let mut next = parser.next_object()?.map(|name| name == "records");
        while let Some(is_records) = next {
            found |= is_records;
            if is_records {
                self.read_partitions(&mut parser)?
            } else {
                parser.next_skip()?
            }
            next = parser.next_key()?.map(|name| name == "records");
        }
        parser.finish()?;
        if found { Ok(()) } else { Err(Fault::new("it has no `records`")) }
    }

    fn read_partitions(&mut self, parser: &mut Jiter<'_>) -> Outcome {
        let mut next = parser.next_object()?.map(str::to_owned);
        while let Some(name) = next {
            let (topic, partition) = name.rsplit_once('-').unwrap_or((&name, ""));
            let mut current =
                TopicPartition { topic: topic.to_owned(), partition: partition.parse().ok() };
            self.read_list(parser, &mut current)
                .map_err(|fault| Fault::new(format_args!("in `{}`, {fault}", excerpt(&name))))?;
            next = parser.next_key()?.map(str::to_owned);
        }
        Ok(())
    }

    fn read_list(&mut self, parser: &mut Jiter<'_>, current: &mut TopicPartition) -> Outcome {
        let mut next = parser.next_array()?;
        let mut run = (String::new(), 0);
        while next.is_some() {
            let pending = self.read_record(parser, current)?;
            let partition = current.partition.filter(|partition| *partition >= 0);
            run.1 = partition.ok_or_else(|| Fault::new("a record has no partition"))?;
            run.0.clone_from(&current.topic);
            match self.runs.get_mut(&run) {
                Some(records) => records.push(pending),
                None => drop(self.runs.insert(run.clone(), vec![pending])),
            }
            next = parser.array_step()?;
        }
        Ok(())
    }

    fn read_record(
        &mut self,
        parser: &mut Jiter<'_>,
        current: &mut TopicPartition,
    ) -> Outcome<Pending> {
        let mut pending = Pending::default();
        let mut offset = None;
        let mut next = parser.next_object_bytes()?.map(Member::named);
        while let Some(member) = next {
            let record = &mut pending.record;
            match (member, parser.peek()?) {
                (Member::Other, peek) | (_, peek @ Peek::Null) => parser.known_skip(peek)?,
                (Member::Topic, _) => parser.next_str()?.clone_into(&mut current.topic),
                (Member::Partition, peek) => {
                    current.partition = integer(parser, peek)?.and_then(|n| n.try_into().ok());
                }
                (Member::Offset, peek) => offset = integer(parser, peek)?,
                (Member::Timestamp, peek) => record.timestamp_ms = timestamp(parser, peek)?,
                (Member::Key, _) => pending.key = Some(self.decode(parser)?),
                (Member::Value, _) => pending.value = Some(self.decode(parser)?),
                (Member::Headers, peek) => record.headers = headers(json::span(parser, peek)?)?,
                (Member::KeySchema, peek) => record.key_schema = hint(json::span(parser, peek)?)?,
                (Member::ValueSchema, peek) => {
                    record.value_schema = hint(json::span(parser, peek)?)?;
                }
            }
            next = parser.next_key_bytes()?.map(Member::named);
        }
        let offset = offset.filter(|offset| (0..i64::MAX).contains(offset));
        pending.record.offset =
            offset.map(frazil_base::Offset).ok_or_else(|| Fault::new("a record has no offset"))?;
        Ok(pending)
    }

    fn decode(&mut self, parser: &mut Jiter<'_>) -> Outcome<Range<usize>> {
        let text = parser.next_str()?;
        let start = self.buffer.len();
        base64_simd::STANDARD
            .decode_append(text, &mut self.buffer)
            .or_else(|_| base64_simd::STANDARD_NO_PAD.decode_append(text, &mut self.buffer))
            .map_err(|_| Fault::new("a key or value is not base64"))?;
        Ok(start..self.buffer.len())
    }
}

fn integer(parser: &mut Jiter<'_>, peek: Peek) -> Outcome<Option<i64>> {
    let json = json::span(parser, peek)?;
    Ok(lexical_core::parse(json).ok().or_else(|| json::text(json)?.parse().ok()))
}

/// Kafka writes -1 for "no timestamp".
fn timestamp(parser: &mut Jiter<'_>, peek: Peek) -> Outcome<Option<i64>> {
    let json = json::span(parser, peek)?;
    let with_fraction = || Some(json::text(json)?.parse::<f64>().ok()? as i64);
    Ok(lexical_core::parse(json).ok().or_else(with_fraction).filter(|ms| *ms >= 0))
}

fn hint(json: &[u8]) -> Outcome<Option<SchemaHint>> {
    let members = Members::of(json)?;
    let text = |name| members.text(name).map(String::from).filter(|text| !text.is_empty());
    let hint = SchemaHint { data_format: text("dataFormat"), schema_id: text("schemaId") };
    Ok((hint != SchemaHint::default()).then_some(hint))
}

fn headers(json: &[u8]) -> Outcome<Vec<(String, Option<Bytes>)>> {
    let mut headers = Vec::new();
    for header in json::elements(json)?.into_iter().filter(|header| *header != b"null") {
        for (name, value) in Members::of(header)?.0 {
            headers.push((name.into_owned(), header_value(value)?));
        }
    }
    Ok(headers)
}

/// Bytes come as numbers, signed as Java has them or not.
fn header_value(json: &[u8]) -> Outcome<Option<Bytes>> {
    if json == b"null" {
        return Ok(None);
    }
    if !json.starts_with(b"[") {
        return Ok(json::text(json).map(|text| text.into_owned().into()));
    }
    let byte = |number: &[u8]| match lexical_core::parse::<i16>(number) {
        Ok(value @ -128..=255) => Ok(value as u8),
        _ => Err(Fault::new("a header holds a number that is not a byte")),
    };
    json::elements(json)?.into_iter().map(byte).collect::<Outcome<Bytes>>().map(Some)
}
