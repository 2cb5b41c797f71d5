//! A Kafka topic, from the position up to the ends that its partitions have at the seek.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use async_trait::async_trait;
use frazil_base::{Error, Offset, Result};
use frazil_lake::{PartitionPosition, Position, SourceId, offset_of};

use crate::chunk::Origin;
use crate::driver::{Pull, TopicPartition};
use crate::kafka::{Broker, Consumer, PartitionOffsets, TIMEOUT, Watermarks, starts_at};
use crate::route::Route;
use crate::source::{Content, Move, Source, SourceBatch, Then};

const LONGEST_SILENCE: Duration = Duration::from_secs(30);
/// A partition with no commit for this long has no other run at work on it.
const QUIET_MS: i64 = 60_000;
const RECORDS_AN_EVENT: u64 = 10_000;
/// How many covered offsets are read again: their records' times show whether the topic is the same.
/// The last alone may be a transaction's marker, which no reader is given.
const WITNESSES: i64 = 2;
const WITNESSES_AMONG_GAPS: i64 = 16;

/// Where a topic is read from while the table has no position for it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum First<'a> {
    Low,
    Known(&'a PartitionOffsets),
    OfGroup { otherwise: Option<&'a PartitionOffsets> },
    AtTime(i64),
}

/// The partitions that a run takes. A quiet one is one that no run has committed lately.
pub(crate) enum Share {
    All,
    /// All, and after a lost race only the quiet ones.
    Uncontested,
    /// The quiet ones, and those with more unread than a trigger's next event would bring.
    Unattended,
    /// These and the quiet ones. Other invocations get the events of the rest.
    Announced(BTreeSet<i32>),
}

pub(crate) struct TopicSource<'a> {
    pub route: &'a Route,
    pub broker: &'a dyn Broker,
    pub origin: Origin,
    pub partitions: Vec<i32>,
    pub first: First<'a>,
    pub share: &'a Share,
    pub pull: &'a Pull,
    pub state: State,
}

#[derive(Default)]
pub(crate) struct State {
    /// Of the partitions that it takes.
    watermarks: Watermarks,
    /// The unread offsets of the partitions that it leaves to runs that are at work on them.
    left_to_others: u64,
    /// Those that are not yet read to their ends.
    behind: BTreeSet<i32>,
    consumer: Option<Box<dyn Consumer>>,
    /// The next commit only says where each partition starts, so that the start keeps its meaning.
    is_starting: bool,
    has_lost: bool,
    moves: Vec<Move>,
    /// The group is told only of offsets other than these.
    told: PartitionOffsets,
    /// It waits until what came before it is committed.
    failure: Option<Error>,
}

impl TopicSource<'_> {
    /// Gives the offset in each partition below which no record is left, and how many lie above.
    pub(crate) async fn finish(mut self, position: &Position) -> Result<(PartitionOffsets, u64)> {
        self.close().await?;
        let (mut reached, mut lag) = (self.offsets(position), self.state.left_to_others);
        for (partition, marks) in &self.state.watermarks {
            let next = reached.entry(*partition).or_insert(marks.start);
            // A table that does not exist yet has no position to show that all was aborted. A stop
            // may have come between a lost race and its seek.
            if !self.state.behind.contains(partition) && !self.pull.stop.is_cancelled() {
                *next = marks.end.max(*next);
            }
            lag += (marks.end - *next).max(0) as u64;
        }
        Ok((reached, lag))
    }

    async fn close(&mut self) -> Result<()> {
        match self.state.consumer.take() {
            Some(consumer) => consumer.close().await,
            None => self.state.failure.take().map_or(Ok(()), Err),
        }
    }

    fn offsets(&self, position: &Position) -> PartitionOffsets {
        let name = self.origin.source.to_string();
        let next =
            |partition: &i32| Some((*partition, position.partition(&name, *partition)?.next));
        self.state.watermarks.keys().filter_map(next).collect()
    }

    fn place(&self, partition: i32) -> TopicPartition<'_> {
        TopicPartition { pipeline: self.route.name(), topic: &self.origin.topic, partition }
    }

    fn takes(&self, partition: i32, unread: u64, position: &Position, name: &str) -> bool {
        let (at, has_lost) = (position.partition(name, partition), self.state.has_lost);
        let is_quiet = at.is_none_or(|at| self.route.env().now_ms() - at.ingested_ms > QUIET_MS);
        let is_free = match self.share {
            Share::All => true,
            Share::Uncontested => !has_lost || is_quiet,
            Share::Unattended => {
                // The commit that says where it starts may be this run's own.
                let was_taken = self.state.watermarks.contains_key(&partition);
                is_quiet || (!has_lost && (was_taken || unread > RECORDS_AN_EVENT))
            }
            Share::Announced(own) => own.contains(&partition) || (!has_lost && is_quiet),
        };
        is_free && self.is_in_shard(partition)
    }

    fn is_in_shard(&self, partition: i32) -> bool {
        self.route.is_one_of_many || self.pull.has_share(partition.unsigned_abs())
    }

    async fn choose_starts(&mut self, all: Watermarks) -> Result<()> {
        let topic = &self.origin.topic;
        let starts = match self.first {
            First::Low => BTreeMap::new(),
            First::Known(starts) => starts.clone(),
            First::OfGroup { otherwise } => {
                let mut committed = self.broker.group_offsets(topic, &self.partitions).await?;
                // An offset below the log's start stays there, so that the loss is reported.
                for (partition, marks) in &all {
                    committed.entry(*partition).and_modify(|next| *next = marks.end.min(*next));
                }
                otherwise.cloned().into_iter().flatten().chain(committed).collect()
            }
            First::AtTime(time_ms) => starts_at(self.broker, topic, &all, Some(time_ms)).await?,
        };
        for (&partition, marks) in &all {
            let next = starts.get(&partition).copied().unwrap_or(marks.start);
            self.state.moves.push(Move::Begin { partition, next });
        }
        Ok(())
    }

    async fn check_partition_count(&mut self, position: &Position, name: &str) -> Result<()> {
        let known = position.sources.get(name);
        let is_missing = |partition: &&i32| !self.partitions.contains(partition);
        let Some(&missing) = known.and_then(|it| it.keys().find(is_missing)) else { return Ok(()) };
        // Another run may have seen a partition that was added a moment ago.
        let topics = self.broker.topics(Some(&self.origin.topic), TIMEOUT).await?;
        match topics.get(&self.origin.topic) {
            Some(partitions) if partitions.contains(&missing) => Ok(()),
            _ => Err(self.place(missing).recreated("the topic no longer has this partition")),
        }
    }

    /// Where to read each partition that has something new.
    fn starts(&self, position: &Position, name: &str) -> Result<PartitionOffsets> {
        let mut starts = BTreeMap::new();
        for (&partition, marks) in &self.state.watermarks {
            let (low, high, at) = (marks.start, marks.end, position.partition(name, partition));
            let was_read = offset_of(&position.rolled_back_from, name, partition) > Offset(0);
            let next = at.map_or(if was_read { Offset(0) } else { low }, |at| at.next);
            if next > high {
                return Err(self.place(partition).recreated(format_args!(
                    "it ends at offset {high}, and the table stands at {next}"
                )));
            } else if next < low {
                return Err(self.place(partition).lost_to_retention(next, low));
            } else if next < high {
                let earliest_witness = |at: &PartitionPosition| {
                    let back = if at.gaps > 0 { WITNESSES_AMONG_GAPS } else { WITNESSES };
                    (next + -back).max(low).max(at.first).min(next)
                };
                let seen = at.filter(|at| at.newest_ms.is_some());
                starts.insert(partition, seen.map_or(next, earliest_witness));
            }
        }
        Ok(starts)
    }
}

#[async_trait]
impl Source for TopicSource<'_> {
    fn ids(&self) -> Vec<SourceId> {
        vec![self.origin.source.clone()]
    }

    async fn seek(&mut self, position: &Position) -> Result<()> {
        self.state.has_lost |= self.state.consumer.is_some();
        self.close().await?;
        let name = self.origin.source.to_string();
        // After the position was read, so that no honest one lies past a partition's end.
        let mut all = self.broker.watermarks(&self.origin.topic, &self.partitions, TIMEOUT).await?;
        let is_begun =
            position.sources.contains_key(&name) || position.rolled_back_from.contains_key(&name);
        self.state.is_starting = self.first != First::Low && !is_begun && !all.is_empty();
        if self.state.is_starting {
            self.choose_starts(all.clone()).await?;
        }
        self.check_partition_count(position, &name).await?;
        let mut left_to_others = 0;
        all.retain(|&partition, marks| {
            let next = position.partition(&name, partition).map_or(marks.start, |at| at.next);
            let unread = (marks.end - next).max(0) as u64;
            let is_taken = self.takes(partition, unread, position, &name);
            left_to_others += if self.is_in_shard(partition) && !is_taken { unread } else { 0 };
            is_taken
        });
        self.state.left_to_others = left_to_others;
        self.state.watermarks = all;
        let starts = self.starts(position, &name)?;
        (self.state.behind, self.state.told) =
            (starts.keys().copied().collect(), self.offsets(position));
        if !starts.is_empty() && !self.state.is_starting {
            self.state.consumer = Some(self.broker.assign(&self.origin.topic, &starts).await?);
        }
        Ok(())
    }

    async fn poll(&mut self) -> Result<(Vec<SourceBatch>, Then)> {
        let Self { origin, state, .. } = self;
        let batch = |partition, content| SourceBatch {
            origin: Origin { partition, ..origin.clone() },
            content,
        };
        if state.is_starting {
            return Ok((vec![batch(0, Content::Columns)], Then::Seek));
        }
        let Some(consumer) = &mut state.consumer else { return Ok((Vec::new(), Then::End)) };
        let fetched = match consumer.fetch(LONGEST_SILENCE).await {
            Ok(fetched) => fetched,
            Err(error) => {
                (state.consumer, state.failure) = (None, Some(error));
                return Ok((Vec::new(), Then::Seek));
            }
        };
        let mut batches = Vec::new();
        for (partition, records) in fetched.records {
            let end = state.watermarks.get(&partition).map(|marks| marks.end);
            if records.last().zip(end).is_some_and(|(last, end)| last.offset.next() >= end) {
                state.behind.remove(&partition);
            }
            batches.push(batch(partition, Content::Pulled(records)));
        }
        for (partition, passed) in fetched.ended {
            state.behind.remove(&partition);
            if let Some(next) = passed {
                state
                    .moves
                    .extend([Move::Begin { partition, next }, Move::Pass { partition, next }]);
            }
        }
        if !state.behind.is_empty() {
            return Ok((batches, Then::MayCommit));
        }
        consumer.rest().await?;
        Ok((batches, Then::End))
    }

    async fn checkpoint(&mut self) -> Result<Vec<(SourceId, Move)>> {
        let State { watermarks, consumer, moves, .. } = &mut self.state;
        let empty = watermarks.iter().filter(|(_, marks)| consumer.is_some() && marks.is_empty());
        moves.extend(empty.map(|(&partition, marks)| Move::Begin { partition, next: marks.start }));
        Ok(moves.drain(..).map(|step| (self.origin.source.clone(), step)).collect())
    }

    /// The group's offsets are for lag monitors only.
    async fn acknowledge(&mut self, position: &Position, is_last: bool) -> Result<()> {
        let offsets = self.offsets(position);
        let has_news = offsets != self.state.told && !self.route.spec.lends_group;
        if let Some(consumer) = self.state.consumer.as_mut().filter(|_| has_news) {
            let told = consumer.commit_group_offsets(&offsets, is_last);
            if !matches!(tokio::time::timeout(TIMEOUT / 4, told).await, Ok(Ok(()))) {
                tracing::debug!(pipeline = self.route.name(), "the group's offsets were not moved");
            }
            self.state.told = offsets;
        }
        Ok(())
    }
}
