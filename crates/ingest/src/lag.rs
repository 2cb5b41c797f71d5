//! What the source has and the table does not.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use arrow::array::AsArray;
use arrow::datatypes::TimestampMicrosecondType;
use frazil_base::{Deadline, Result};
use frazil_definitions::{KafkaSource, Start};
use frazil_lake::columns::INGESTED_AT;
use frazil_lake::{Cursor, PartitionPosition, Read, Table, offset_of};
use futures::TryStreamExt;

use crate::latest::Moment;
use crate::{Ingestor, sources};

/// The unread offsets of each partition that has any, by topic.
type Unread = BTreeMap<String, BTreeMap<i32, Range<i64>>>;

impl Ingestor {
    /// How many offsets the source has past the table's position.
    pub async fn lag(&self, timeout: Duration) -> Result<u64> {
        let count = |offsets: Range<i64>| (offsets.end - offsets.start).max(0) as u64;
        let Some(kafka) = self.spec().kafka() else {
            let (upstream, cursor) = self.place_in_upstream().await?;
            let unread = |(source, partition, at): (_, _, &PartitionPosition)| {
                offset_of(&cursor.offsets, source, partition).max(at.first).0..at.next.0
            };
            return Ok(upstream.position().partitions().map(unread).map(count).sum());
        };
        Ok(self
            .unread(kafka, timeout)
            .await?
            .into_values()
            .flat_map(BTreeMap::into_values)
            .map(count)
            .sum())
    }

    /// The time of the oldest record that is next in its partition, if any waits.
    pub async fn waiting_since(&self, timeout: Duration) -> Result<Option<i64>> {
        let Some(kafka) = self.spec().kafka() else {
            return self.waiting_in_upstream_since().await;
        };
        let (unread, mut times) = (self.unread(kafka, timeout).await?, Vec::new());
        let client = self.clients.take(kafka).await?;
        for (topic, partitions) in unread {
            let mut unheard: BTreeMap<_, _> = partitions
                .into_iter()
                .map(|(partition, offsets)| (partition, offsets.start))
                .collect();
            let deadline = Deadline::after(timeout);
            client.assign(&topic, &unheard).await?;
            while !unheard.is_empty() {
                if deadline.has_passed() {
                    return client.silence().await;
                }
                let fetched = client.fetch().await?;
                for (partition, records) in fetched.records {
                    times.extend(
                        unheard.remove(&partition).and_then(|_| records.first()?.timestamp_ms),
                    );
                }
                unheard.retain(|partition, _| !fetched.ended.contains(partition));
            }
            client.unassign().await?;
        }
        self.clients.give_back(client);
        Ok(times.into_iter().min())
    }

    async fn unread(&self, kafka: &KafkaSource, timeout: Duration) -> Result<Unread> {
        let (topics, mut unread) = (self.topics(kafka, timeout).await?, Unread::new());
        let moment = match kafka.start {
            Start::Latest => self.expected_moment(kafka).await?,
            _ => Moment::default(),
        };
        let client = self.clients.take(kafka).await?;
        for (topic, partitions) in topics {
            let Ok(partitions) = partitions else { continue };
            let table = self.lane_for(&topic)?.table().await?;
            let source = sources::of_topic(&self.spec().pipeline, &topic);
            let known = table.as_ref().and_then(|table| table.position().sources.get(&source));
            for (partition, span) in client.spans(&topic, &partitions, timeout).await? {
                let start = moment.of(&topic).filter(|_| known.is_none());
                let start =
                    start.and_then(|it| it.get(&partition)).map_or(0, |it| *it).max(span.low);
                let next = known
                    .and_then(|known| known.get(&partition))
                    .map_or(start, |at| at.next.0.max(span.low));
                if next < span.high {
                    unread.entry(topic.clone()).or_default().insert(partition, next..span.high);
                }
            }
        }
        self.clients.give_back(client);
        Ok(unread)
    }

    async fn place_in_upstream(&self) -> Result<(Table, Cursor)> {
        let table = self.only_lane()?.table().await?;
        let upstream = self.existing_upstream().await?;
        let (_, cursor) = self.upstream_cursor(&upstream, table.as_ref())?;
        Ok((upstream, cursor))
    }

    async fn waiting_in_upstream_since(&self) -> Result<Option<i64>> {
        let (upstream, cursor) = self.place_in_upstream().await?;
        let oldest = upstream.appended_since(&cursor).await?.first(1).await?;
        let batches: Vec<_> = oldest.read(Read::columns([INGESTED_AT])).try_collect().await?;
        let times = batches
            .iter()
            .filter_map(|batch| batch.column(0).as_primitive_opt::<TimestampMicrosecondType>());
        Ok(times.filter_map(arrow::compute::min).min().map(|micros| micros / 1000))
    }
}
