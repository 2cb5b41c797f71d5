//! The broker behind a source's address, by way of librdkafka.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use frazil_base::{Context, Env, Error, Offset, Result};
use frazil_definitions::KafkaSource;
use rdkafka::consumer::{CommitMode, Consumer as _};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{Offset as Wanted, TopicPartitionList};

use super::broker::{Broker, Consumer, Fetched, PartitionOffsets, TIMEOUT, Watermarks};
use super::client::{Connection, listed, offsets_in};
use super::fetch::fetch;
use super::pool::{Lease, Pool};

pub(crate) struct Cluster {
    source: KafkaSource,
    env: Env,
    pool: Arc<Pool>,
}

impl Cluster {
    pub(crate) fn new(source: &KafkaSource, env: &Env) -> Self {
        Self { source: source.clone(), env: env.clone(), pool: Pool::shared() }
    }

    async fn call<T: Send + 'static>(
        &self,
        needs_group: bool,
        work: impl FnOnce(&Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let lease = self.pool.take(&self.source, needs_group, self.env.now_ms()).await?;
        let answer = lease.client.call(work).await?;
        lease.give_back();
        Ok(answer)
    }

    /// [`Wanted::Stored`] asks for the group's offsets, and any other is a time.
    async fn look_up(
        &self,
        topic: &str,
        partitions: &[i32],
        wanted: Wanted,
        timeout: Duration,
    ) -> Result<PartitionOffsets> {
        if partitions.is_empty() {
            return Ok(BTreeMap::new());
        }
        let of_group = wanted == Wanted::Stored;
        let list = listed(topic, partitions.iter().map(|partition| (*partition, wanted)))?;
        self.call(of_group, move |connection| {
            connection.patiently(timeout, |wait| {
                let found = match of_group {
                    true => connection.consumer.committed_offsets(list.clone(), wait),
                    false => connection.consumer.offsets_for_times(list.clone(), wait),
                }?;
                found.elements().iter().try_for_each(|element| element.error())?;
                Ok(offsets_in(&found))
            })
        })
        .await
    }
}

#[async_trait]
impl Broker for Cluster {
    async fn topics(
        &self,
        only: Option<&str>,
        timeout: Duration,
    ) -> Result<BTreeMap<String, Vec<i32>>> {
        let only = only.map(str::to_owned);
        self.call(false, move |connection| {
            let metadata = connection.patiently(timeout, |wait| {
                connection.consumer.fetch_metadata(only.as_deref(), wait)
            })?;
            let mut topics = BTreeMap::new();
            for topic in metadata.topics() {
                match topic.error().map(Code::from).filter(|_| only.is_some()) {
                    Some(Code::UnknownTopicOrPartition | Code::UnknownTopic) => {}
                    Some(code) => return Err(connection.failure(KafkaError::MetadataFetch(code))),
                    None => drop(topics.insert(
                        topic.name().to_owned(),
                        topic.partitions().iter().map(|p| p.id()).collect(),
                    )),
                }
            }
            Ok(topics)
        })
        .await
    }

    async fn watermarks(
        &self,
        topic: &str,
        partitions: &[i32],
        timeout: Duration,
    ) -> Result<Watermarks> {
        let lows = self.look_up(topic, partitions, Wanted::Beginning, timeout).await?;
        let highs = self.look_up(topic, partitions, Wanted::End, timeout).await?;
        let marks = |partition: &i32| match lows.get(partition).zip(highs.get(partition)) {
            Some((&low, &high)) => Ok((*partition, low..high)),
            None => Err(Error::unavailable(format_args!(
                "Kafka gave no offsets for topic {topic} partition {partition}. The next run tries again."
            ))),
        };
        partitions.iter().map(marks).collect()
    }

    /// In one request to each broker.
    async fn ends(
        &self,
        topics: &BTreeMap<String, Vec<i32>>,
        timeout: Duration,
    ) -> Result<BTreeMap<String, PartitionOffsets>> {
        let mut list = TopicPartitionList::new();
        for (topic, partitions) in topics {
            for partition in partitions {
                list.add_partition_offset(topic, *partition, Wanted::End)
                    .or_internal("cannot list partitions")?;
            }
        }
        if list.count() == 0 {
            return Ok(BTreeMap::new());
        }
        self.call(false, move |connection| {
            let ask = |wait| connection.consumer.offsets_for_times(list.clone(), wait);
            let (found, mut ends) = (connection.patiently(timeout, ask)?, BTreeMap::new());
            for element in found.elements() {
                if let (Ok(()), Wanted::Offset(end)) = (element.error(), element.offset()) {
                    let of_topic: &mut PartitionOffsets =
                        ends.entry(element.topic().to_owned()).or_default();
                    of_topic.insert(element.partition(), Offset(end));
                }
            }
            Ok(ends)
        })
        .await
    }

    async fn offsets_for_time(
        &self,
        topic: &str,
        partitions: &[i32],
        time_ms: i64,
    ) -> Result<PartitionOffsets> {
        self.look_up(topic, partitions, Wanted::Offset(time_ms.max(0)), TIMEOUT).await
    }

    async fn group_offsets(&self, topic: &str, partitions: &[i32]) -> Result<PartitionOffsets> {
        self.look_up(topic, partitions, Wanted::Stored, TIMEOUT).await
    }

    async fn assign(&self, topic: &str, starts: &PartitionOffsets) -> Result<Box<dyn Consumer>> {
        let list = listed(topic, starts.iter().map(exactly))?;
        let lease = self.pool.take(&self.source, true, self.env.now_ms()).await?;
        let assign = move |it: &Connection| {
            // A new client of MSK has no token until it is polled.
            it.patiently(TIMEOUT, |_| it.consumer.assign(&list))
        };
        lease.client.call(assign).await?;
        Ok(Box::new(Assigned { lease, topic: topic.to_owned(), silent: Duration::ZERO }))
    }
}

fn exactly((partition, offset): (&i32, &Offset)) -> (i32, Wanted) {
    (*partition, Wanted::Offset(offset.0))
}

struct Assigned {
    lease: Lease,
    topic: String,
    silent: Duration,
}

#[async_trait]
impl Consumer for Assigned {
    async fn fetch(&mut self, patience: Duration) -> Result<Fetched> {
        let (client, began) = (&self.lease.client, Instant::now());
        let fetched = client.call(fetch).await?;
        let is_silent = fetched.records.is_empty() && fetched.ended.is_empty();
        self.silent = if is_silent { self.silent + began.elapsed() } else { Duration::ZERO };
        match self.silent > patience {
            true => Err(client
                .connection
                .failure(KafkaError::MessageConsumption(Code::OperationTimedOut))),
            false => Ok(fetched),
        }
    }

    async fn commit_group_offsets(
        &mut self,
        offsets: &PartitionOffsets,
        waits: bool,
    ) -> Result<()> {
        let list = listed(&self.topic, offsets.iter().map(exactly))?;
        let mode = if waits { CommitMode::Sync } else { CommitMode::Async };
        let commit =
            move |it: &Connection| it.consumer.commit(&list, mode).map_err(|e| it.failure(e));
        self.lease.client.call(commit).await
    }

    async fn rest(&mut self) -> Result<()> {
        self.lease.client.call(|it| it.consumer.unassign().map_err(|e| it.failure(e))).await
    }

    async fn close(mut self: Box<Self>) -> Result<()> {
        self.rest().await?;
        self.lease.give_back();
        Ok(())
    }
}
