//! Reads assigned partitions, a few megabytes at a time.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};
use frazil_base::Result;
use frazil_formats::Record;
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::{BorrowedMessage, Headers};
use rdkafka::{Message, Offset};

use super::Client;
use super::client::{Connection, listed, offsets_in};

const BATCH_BYTES: usize = 2 << 20;
const BATCH_RECORDS: usize = 20_000;
const WAIT: Duration = Duration::from_millis(200);

#[derive(Default)]
pub(crate) struct Fetched {
    pub records: BTreeMap<i32, Vec<Record>>,
    /// Partitions whose end was reached.
    pub ended: Vec<i32>,
    /// Below these offsets, every record has been given. They also pass transaction markers.
    pub passed: BTreeMap<i32, i64>,
}

impl Client {
    pub(crate) async fn assign(&self, topic: &str, starts: &BTreeMap<i32, i64>) -> Result<()> {
        let list = listed(
            topic,
            starts.iter().map(|(partition, start)| (*partition, Offset::Offset(*start))),
        )?;
        self.call(move |connection| {
            connection.consumer.assign(&list).map_err(|error| connection.failure(error))
        })
        .await
    }

    pub(crate) async fn unassign(&self) -> Result<()> {
        self.call(|connection| {
            connection.consumer.unassign().map_err(|error| connection.failure(error))
        })
        .await
    }

    /// Gives nothing if nothing arrives in a moment.
    pub(crate) async fn fetch(&self) -> Result<Fetched> {
        self.call(fetch).await
    }

    /// The error of a broker that has gone silent.
    pub(crate) async fn silence<T: Send + 'static>(&self) -> Result<T> {
        self.call(|connection| {
            Err(connection.failure(KafkaError::MessageConsumption(Code::OperationTimedOut)))
        })
        .await
    }
}

fn fetch(connection: &Connection) -> Result<Fetched> {
    let (mut fetched, mut arena) = (Fetched::default(), BytesMut::new());
    let (began, mut wait, mut bytes, mut count) = (Instant::now(), WAIT, 0, 0);
    while bytes < BATCH_BYTES && count < BATCH_RECORDS {
        match connection.consumer.poll(wait) {
            None => break,
            Some(Ok(message)) => {
                (bytes, count) = (bytes + message.key_len() + message.payload_len(), count + 1);
                fetched
                    .records
                    .entry(message.partition())
                    .or_default()
                    .push(record_of(&message, &mut arena));
            }
            Some(Err(KafkaError::PartitionEOF(partition))) => fetched.ended.push(partition),
            Some(Err(error)) if !heals(&error) => return Err(connection.failure(error)),
            Some(Err(_)) if began.elapsed() > WAIT => break,
            Some(Err(_)) => continue,
        }
        wait = Duration::ZERO;
    }
    if !fetched.ended.is_empty() {
        fetched.passed =
            offsets_in(&connection.consumer.position().map_err(|error| connection.failure(error))?);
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
        offset: message.offset(),
        timestamp_ms: message.timestamp().to_millis(),
        key: message.key().map(&mut keep),
        value: message.payload().map(&mut keep),
        headers: headers
            .map(|header| (header.key.to_owned(), header.value.map(&mut keep)))
            .collect(),
        ..Record::default()
    }
}
