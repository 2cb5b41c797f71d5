//! Reads assigned partitions, a few megabytes at a time.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};
use frazil_base::{Offset, Result};
use frazil_formats::Record;
use rdkafka::Message;
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::{BorrowedMessage, Headers};

use super::broker::Fetched;
use super::client::{Connection, offsets_in};
use crate::chunk::size_of_record;

const BATCH_BYTES: usize = 2 << 20;
const BATCH_RECORDS: usize = 20_000;
const WAIT: Duration = Duration::from_millis(200);

pub(super) fn fetch(connection: &Connection) -> Result<Fetched> {
    let (mut fetched, mut arena) = (Fetched::default(), BytesMut::new());
    let (began, mut wait, mut bytes, mut count) = (Instant::now(), WAIT, 0, 0);
    while bytes < BATCH_BYTES && count < BATCH_RECORDS {
        match connection.consumer.poll(wait) {
            None => break,
            Some(Ok(message)) => {
                let record = record_of(&message, &mut arena);
                (bytes, count) = (bytes + size_of_record(&record), count + 1);
                fetched.records.entry(message.partition()).or_default().push(record);
            }
            Some(Err(KafkaError::PartitionEOF(partition))) => {
                fetched.ended.extend([(partition, None)])
            }
            Some(Err(error)) if !heals(&error) => return Err(connection.failure(error)),
            Some(Err(_)) if began.elapsed() > WAIT => break,
            Some(Err(_)) => continue,
        }
        wait = Duration::ZERO;
    }
    if !fetched.ended.is_empty() {
        let position = connection.consumer.position().map_err(|error| connection.failure(error))?;
        let passed = offsets_in(&position);
        fetched
            .ended
            .iter_mut()
            .for_each(|(partition, next)| *next = passed.get(partition).copied());
    }
    Ok(fetched)
}

/// Whether librdkafka retries by itself and skips nothing. After a batch that it cannot unpack, it
/// would go on with the next, so every other error ends the run.
fn heals(error: &KafkaError) -> bool {
    use Code::*;
    matches!(
        error.rdkafka_error_code(),
        Some(
            BrokerTransportFailure
                | AllBrokersDown
                | Resolve
                | OperationTimedOut
                | RequestTimedOut
                | NotLeaderForPartition
                | LeaderNotAvailable
        )
    )
}

fn record_of(message: &BorrowedMessage, arena: &mut BytesMut) -> Record {
    let mut keep = |bytes: &[u8]| -> Bytes {
        if arena.capacity() < bytes.len() {
            *arena = BytesMut::with_capacity(bytes.len().max(256 << 10));
        }
        arena.extend_from_slice(bytes);
        arena.split().freeze()
    };
    // The library panics on a header whose name is not UTF-8. Such a header is left out.
    let headers = message.headers().into_iter().flat_map(|headers| {
        (0..headers.count())
            .filter_map(|index| catch_unwind(AssertUnwindSafe(|| headers.get(index))).ok())
    });
    Record {
        offset: Offset(message.offset()),
        timestamp_ms: message.timestamp().to_millis(),
        key: message.key().map(&mut keep),
        value: message.payload().map(&mut keep),
        headers: headers
            .map(|header| (header.key.to_owned(), header.value.map(&mut keep)))
            .collect(),
        ..Record::default()
    }
}
