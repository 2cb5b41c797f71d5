//! What the source has and the table does not.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use arrow::array::AsArray;
use arrow::datatypes::TimestampMicrosecondType;
use frazil_base::{Deadline, Error, Offset, Result};
use frazil_definitions::Start;
use frazil_lake::columns::INGESTED_AT;
use frazil_lake::{Cursor, Offsets, PartitionPosition, Read, Table, offset_of};
use futures::TryStreamExt;

use crate::ingestor::{Ingestor, Kafka, Reads};
use crate::kafka::Watermarks;
use crate::sources::Upstream;

impl Ingestor {
    /// How many offsets the source has past the table's position.
    pub async fn lag(&self, timeout: Duration) -> Result<u64> {
        Ok(self.lags(timeout).await?.values().sum())
    }

    /// The same for each topic that has any, or for the table that it reads.
    pub async fn lags(&self, timeout: Duration) -> Result<BTreeMap<String, u64>> {
        let count = |offsets: Range<Offset>| (offsets.end - offsets.start).max(0) as u64;
        match &self.reads {
            Reads::Database(_) => Err(Error::invalid("a database's log is measured in bytes")),
            Reads::Kafka(kafka) => {
                let unread = self.unread(kafka, timeout).await?.into_iter();
                Ok(unread
                    .map(|(topic, marks)| (topic, marks.into_values().map(count).sum()))
                    .collect())
            }
            Reads::Table(upstream) => {
                let (table, cursor) = self.place_in(upstream).await?;
                let unread = |(source, partition, at): (_, _, &PartitionPosition)| {
                    offset_of(&cursor.offsets, source, partition).max(at.first)..at.next
                };
                let lag = table.position().partitions().map(unread).map(count).sum();
                Ok([(upstream.source.table.to_string(), lag)].into())
            }
        }
    }

    /// The time of the oldest record that is next in its partition, if any waits.
    pub async fn waiting_since(&self, timeout: Duration) -> Result<Option<i64>> {
        let kafka = match &self.reads {
            Reads::Kafka(kafka) => kafka,
            Reads::Database(_) => return Ok(None),
            Reads::Table(upstream) => return self.waiting_in_since(upstream).await,
        };
        let mut times = Vec::new();
        for (topic, partitions) in self.unread(kafka, timeout).await? {
            let mut unheard =
                partitions.into_iter().map(|(number, it)| (number, it.start)).collect();
            let mut consumer = kafka.broker.assign(&topic, &unheard).await?;
            let deadline = Deadline::after(timeout);
            while !unheard.is_empty() {
                if deadline.has_passed() {
                    return Err(Error::unavailable(format_args!(
                        "Kafka did not give the next records of topic {topic} in time. Check that the broker is up."
                    )));
                }
                let fetched = consumer.fetch(timeout).await?;
                for (partition, records) in fetched.records {
                    times.extend(
                        unheard.remove(&partition).and_then(|_| records.first()?.timestamp_ms),
                    );
                }
                unheard.retain(|partition, _| !fetched.ended.contains_key(partition));
            }
            consumer.close().await?;
        }
        Ok(times.into_iter().min())
    }

    /// The unread offsets of each partition that has any, by topic.
    async fn unread(
        &self,
        kafka: &Kafka,
        timeout: Duration,
    ) -> Result<BTreeMap<String, Watermarks>> {
        let (topics, mut unread) = (self.topics(kafka, timeout).await?, BTreeMap::new());
        let latest = match kafka.source.start {
            Start::Latest => self.expected_moment(kafka).await?,
            _ => Offsets::new(),
        };
        for (topic, partitions) in topics {
            // A topic that is refused has a lag too.
            let partitions = match partitions {
                Ok(partitions) => partitions,
                Err(_) => kafka.partitions(&topic, timeout).await?,
            };
            let route = self.route_for(&topic)?;
            let (table, source) = (route.table().await?, route.topic_id().to_string());
            let known = table.as_ref().and_then(|table| table.position().sources.get(&source));
            let mut watermarks = kafka.broker.watermarks(&topic, &partitions, timeout).await?;
            watermarks.retain(|partition, marks| {
                marks.start = marks.start.max(match known {
                    Some(known) => known.get(partition).map(|at| at.next).unwrap_or_default(),
                    None => offset_of(&latest, &topic, *partition),
                });
                !marks.is_empty()
            });
            unread.extend((!watermarks.is_empty()).then_some((topic, watermarks)));
        }
        Ok(unread)
    }

    async fn place_in(&self, upstream: &Upstream) -> Result<(Table, Cursor)> {
        let table = self.only_route()?.table().await?;
        upstream.place_of(&table.map(|table| table.position().clone()).unwrap_or_default()).await
    }

    async fn waiting_in_since(&self, upstream: &Upstream) -> Result<Option<i64>> {
        let (table, cursor) = self.place_in(upstream).await?;
        let oldest = table.appended_since(&cursor).await?.first(1).await?;
        let batches: Vec<_> = oldest.read(Read::columns([INGESTED_AT])).try_collect().await?;
        let times = batches
            .iter()
            .filter_map(|batch| batch.column(0).as_primitive_opt::<TimestampMicrosecondType>());
        Ok(times.filter_map(arrow::compute::min).min().map(|micros| micros / 1000))
    }
}
