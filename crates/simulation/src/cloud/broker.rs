//! A broker with one topic, as a process reaches it: each call is a request that may meet a fault.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use async_trait::async_trait;
use frazil_base::{Error, Offset, Result};
use frazil_formats::Record;
use frazil_ingest::{Broker, Consumer, Fetched, PartitionOffsets};

use super::process::{Process, Request};
use super::shared::{KafkaLog, TOPIC};

impl Process {
    async fn ask<T: Send + 'static>(
        &self,
        request: Request,
        question: impl FnOnce(&mut KafkaLog) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let cloud = self.cloud.clone();
        self.send(request, TOPIC, async move { question(&mut cloud.kafka.lock()) }).await
    }

    /// The answer for each of `wanted` that has one.
    async fn ask_each<T: Send + 'static>(
        &self,
        wanted: &[i32],
        question: impl Fn(&[Record]) -> Option<T> + Send + 'static,
    ) -> Result<BTreeMap<i32, T>> {
        let wanted = wanted.to_vec();
        self.ask(Request::Get, move |log| {
            let answer = |at: i32| Some((at, question(log.partitions.get(at as usize)?)?));
            Ok(wanted.into_iter().filter_map(answer).collect())
        })
        .await
    }
}

fn end_of(records: &[Record]) -> Offset {
    records.last().map_or(Offset(0), |last| last.offset.next())
}

#[async_trait]
impl Broker for Process {
    async fn topics(&self, _: Option<&str>, _: Duration) -> Result<BTreeMap<String, Vec<i32>>> {
        let count = self.ask(Request::Get, |log| Ok(log.partitions.len() as i32)).await?;
        Ok([(TOPIC.to_owned(), (0..count).collect())].into())
    }

    async fn watermarks(
        &self,
        _: &str,
        partitions: &[i32],
        _: Duration,
    ) -> Result<BTreeMap<i32, Range<Offset>>> {
        self.ask_each(partitions, |records| Some(Offset(0)..end_of(records))).await
    }

    async fn offsets_for_time(
        &self,
        _: &str,
        partitions: &[i32],
        time_ms: i64,
    ) -> Result<PartitionOffsets> {
        let is_late_enough = move |record: &&Record| record.timestamp_ms >= Some(time_ms);
        self.ask_each(partitions, move |all| Some(all.iter().find(is_late_enough)?.offset)).await
    }

    async fn group_offsets(&self, _: &str, _: &[i32]) -> Result<PartitionOffsets> {
        self.ask(Request::Get, |log| Ok(log.group_offsets.clone())).await
    }

    async fn assign(&self, _: &str, starts: &PartitionOffsets) -> Result<Box<dyn Consumer>> {
        let generation = self.ask(Request::Get, |log| Ok(log.generation)).await?;
        Ok(Box::new(Assignment { process: self.clone(), generation, next: starts.clone() }))
    }
}

struct Assignment {
    process: Process,
    generation: u32,
    next: PartitionOffsets,
}

#[async_trait]
impl Consumer for Assignment {
    /// Gives a few records of each partition, so that a run can end or lose a race anywhere.
    async fn fetch(&mut self, _: Duration) -> Result<Fetched> {
        let (next, generation) = (self.next.clone(), self.generation);
        let most = 1 + self.process.cloud.dice.index(8);
        let read = move |log: &mut KafkaLog| {
            let mut fetched = Fetched::default();
            for (partition, next) in next {
                let records = log.partitions.get(partition as usize);
                let records = records.filter(|_| log.generation == generation);
                let records =
                    records.ok_or_else(|| Error::unavailable("the topic's id changed"))?;
                let unread = &records[records.partition_point(|record| record.offset < next)..];
                if unread.len() <= most {
                    fetched.ended.insert(partition, Some(end_of(records)));
                }
                if !unread.is_empty() {
                    fetched.records.insert(partition, unread.iter().take(most).cloned().collect());
                }
            }
            Ok(fetched)
        };
        let fetched = self.process.ask(Request::Get, read).await?;
        self.next.extend(fetched.records.iter().map(|(at, records)| (*at, end_of(records))));
        Ok(fetched)
    }

    async fn commit_group_offsets(&mut self, offsets: &PartitionOffsets, _: bool) -> Result<()> {
        let offsets = offsets.clone();
        let store = move |log: &mut KafkaLog| {
            log.group_offsets.extend(offsets);
            Ok(())
        };
        self.process.ask(Request::Acknowledge, store).await
    }
}
