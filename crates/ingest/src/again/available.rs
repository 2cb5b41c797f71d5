//! Which of the records that a table has passed the topic still has. Compaction leaves holes that only
//! reading shows.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use frazil_base::{Offset, Result};
use frazil_lake::Position;
use roaring::RoaringTreemap;

use crate::driver::TopicPartition;
use crate::ingestor::Kafka;
use crate::kafka::{TIMEOUT, Watermarks};
use crate::route::Route;

const LONGEST_SILENCE: Duration = Duration::from_secs(30);
const YEAR_MS: i64 = 365 * 86_400_000;

#[derive(Default)]
pub(super) struct Available {
    partitions: BTreeMap<i32, (Range<Offset>, RoaringTreemap)>,
    /// The earliest time of a record, less those that a broken clock gave.
    pub oldest_ms: Option<i64>,
}

/// Fails where the pipeline itself could not go on.
pub(super) async fn watermarks(
    kafka: &Kafka,
    route: &Route,
    position: &Position,
) -> Result<Watermarks> {
    let partitions = kafka.partitions(route.topic(), TIMEOUT).await?;
    let all = kafka.broker.watermarks(route.topic(), &partitions, TIMEOUT).await?;
    for (&partition, at) in
        position.sources.get(&route.topic_id().to_string()).into_iter().flatten()
    {
        let place = TopicPartition { pipeline: route.name(), topic: route.topic(), partition };
        match all.get(&partition) {
            // A branch stands at its last record, however old.
            Some(marks) if marks.start > at.next && route.value().is_none() => {
                return Err(place.lost_to_retention(at.next, marks.start));
            }
            Some(marks) if marks.end >= at.next => {}
            _ => return Err(place.recreated(format_args!("it ends before offset {}", at.next))),
        }
    }
    Ok(all)
}

impl Available {
    /// The ranges lie within what `position` covers.
    pub async fn read(
        kafka: &Kafka,
        route: &Route,
        position: &Position,
        ranges: Watermarks,
    ) -> Result<Self> {
        let mut all = BTreeMap::from_iter(
            ranges.into_iter().map(|(number, it)| (number, (it, RoaringTreemap::new()))),
        );
        let unread = all.iter().filter(|(_, (range, _))| !range.is_empty());
        let mut unread =
            BTreeMap::from_iter(unread.map(|(number, (range, _))| (*number, range.start)));
        let mut oldest_ms = None;
        if unread.is_empty() {
            return Ok(Self { partitions: all, oldest_ms });
        }
        let (source, mut consumer) =
            (route.topic_id().to_string(), kafka.broker.assign(route.topic(), &unread).await?);
        while !unread.is_empty() {
            let fetched = consumer.fetch(LONGEST_SILENCE).await?;
            for (partition, records) in fetched.records {
                let Some((range, offsets)) = all.get_mut(&partition) else { continue };
                let newest_ms = position.partition(&source, partition).and_then(|at| at.newest_ms);
                for record in records.iter().filter(|record| range.contains(&record.offset)) {
                    if newest_ms.is_some() && record.timestamp_ms > newest_ms {
                        let place = TopicPartition {
                            pipeline: route.name(),
                            topic: route.topic(),
                            partition,
                        };
                        return Err(place.recreated(format_args!(
                            "offset {} is newer than all seen",
                            record.offset
                        )));
                    }
                    offsets.insert(record.offset.0 as u64);
                    let is_sane = |ms: &i64| Some(ms.saturating_add(YEAR_MS)) > newest_ms;
                    oldest_ms =
                        record.timestamp_ms.filter(is_sane).into_iter().chain(oldest_ms).min();
                }
                if records.last().is_some_and(|last| last.offset.next() >= range.end) {
                    unread.remove(&partition);
                }
            }
            unread.retain(|partition, _| !fetched.ended.contains_key(partition));
        }
        consumer.close().await.map(|()| Self { partitions: all, oldest_ms })
    }

    /// What lies outside the ranges that were read is not missed.
    pub fn lacks(&self, partition: i32, offset: Offset) -> bool {
        self.partitions.get(&partition).is_some_and(|(range, offsets)| {
            range.contains(&offset) && !offsets.contains(offset.0 as u64)
        })
    }

    /// How many offsets of a partition's range have no record.
    pub fn gaps(&self, partition: i32) -> u64 {
        self.partitions
            .get(&partition)
            .map_or(0, |(range, offsets)| (range.end - range.start).max(0) as u64 - offsets.len())
    }
}
