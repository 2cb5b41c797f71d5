//! Reads topics from the table's position up to the ends that they have when the run begins.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use frazil_base::{Error, ErrorKind, Offset, Result};
use frazil_definitions::{Job, KafkaSource, RunReport, Start};
use frazil_lake::{PartitionPosition, Position, Table, offset_of};
use futures::{StreamExt, stream};
use rdkafka::consumer::CommitMode;
use tokio::time::Instant;

use crate::admission::{Delivery, Place};
use crate::convert::Chunk;
use crate::draft::{Draft, Outcome, Restarts};
use crate::kafka::{Client, Span, TIMEOUT};
use crate::lane::Lane;
use crate::run::{Run, Share};
use crate::{Ingestor, Summary, sources};

const TOPICS_AT_ONCE: usize = 4;
const LONGEST_SILENCE: Duration = Duration::from_secs(30);
/// A partition with no commit for this long has no other run at work on it.
const QUIET_MS: i64 = 60_000;

/// How the read of one topic ended.
pub(crate) struct TopicRead {
    pub summary: Summary,
    pub table: Option<Table>,
    /// In each partition that was read, no record below this offset is left to take.
    pub reached: BTreeMap<i32, i64>,
}

impl Ingestor {
    /// The partitions of each topic that the source reads, or why a topic cannot be read.
    pub(crate) async fn topics(
        &self,
        kafka: &KafkaSource,
        timeout: Duration,
    ) -> Result<Vec<(String, Result<Vec<i32>>)>> {
        if !self.spec().has_topic_pattern() {
            let topic = kafka.topics.as_str();
            return Ok(vec![(topic.to_owned(), Ok(self.partitions(kafka, topic, timeout).await?))]);
        }
        let client = self.clients.take(kafka).await?;
        let mut all = client.topics(None, timeout).await?;
        self.clients.give_back(client);
        let selected = self.spec().for_topics(&all.keys().cloned().collect::<Vec<_>>());
        Ok(selected
            .into_iter()
            .map(|(topic, spec)| {
                (topic.clone(), spec.map(|_| all.remove(&topic).unwrap_or_default()))
            })
            .collect())
    }

    pub(crate) async fn partitions(
        &self,
        kafka: &KafkaSource,
        topic: &str,
        timeout: Duration,
    ) -> Result<Vec<i32>> {
        let client = self.clients.take(kafka).await?;
        let mut found = client.topics(Some(topic.to_owned()), timeout).await?;
        self.clients.give_back(client);
        found.remove(topic).ok_or_else(|| {
            Error::not_found(format_args!(
                "Kafka has no topic '{topic}'. Create it, or correct the source."
            ))
        })
    }

    pub(crate) async fn pull_topics(&self, kafka: &KafkaSource, run: &Run) -> Result<Summary> {
        let is_pattern = self.spec().has_topic_pattern();
        let topics = async {
            // Even while there is no topic to read, since all that come are then new.
            if kafka.may_start_at_latest() {
                self.fixed_moment(kafka).await?;
            }
            self.topics(kafka, TIMEOUT).await
        };
        let topics = topics.await;
        if is_pattern {
            let job = Job::Ingest(self.spec().pipeline.name.clone());
            if let Err(error) =
                RunReport::record(self.lake(), &job, topics.as_ref().err(), BTreeMap::new()).await
            {
                tracing::warn!(%error, "cannot store the run's report");
            }
        }
        let mut topics = match topics {
            Err(error) if !is_pattern => return self.only_lane()?.reported(Err(error)).await,
            topics => topics?,
        };
        topics.retain(|(topic, _)| !is_pattern || run.has_share(sources::number(topic)));
        // Otherwise a deadline would starve the same topics each time.
        let first = self.lake().env().random() as usize % topics.len().max(1);
        topics.rotate_left(first);
        let pulls = topics
            .into_iter()
            .map(|(topic, partitions)| self.pull_topic(kafka, topic, partitions, run));
        let at_once = self
            .spec()
            .pipeline
            .settings
            .parallelism
            .map_or(TOPICS_AT_ONCE, |cap| (cap as usize).clamp(1, TOPICS_AT_ONCE));
        let outcomes: Vec<_> =
            stream::iter(pulls.collect::<Vec<_>>()).buffer_unordered(at_once).collect().await;
        let mut summary = Summary::default();
        outcomes.iter().flatten().for_each(|pulled| summary += pulled);
        outcomes
            .into_iter()
            .filter_map(Result::err)
            .min_by_key(|error| (error.kind() != ErrorKind::NeedsRepair, error.to_string()))
            .map_or(Ok(summary), Err)
    }

    async fn pull_topic(
        &self,
        kafka: &KafkaSource,
        topic: String,
        partitions: Result<Vec<i32>>,
        run: &Run,
    ) -> Result<Summary> {
        let lane = self.lane_for(&topic)?;
        if lane.is_one_of_many && run.must_end(0) {
            return Ok(Summary::default());
        }
        let pulled = async {
            let (partitions, table) = (partitions?, lane.table().await?);
            Ok(self.read_topic(kafka, &lane, table, partitions, run).await?.summary)
        };
        let outcome = lane.reported(pulled.await).await;
        outcome.map_err(|error| {
            if lane.is_one_of_many { error.during(format_args!("topic {topic}")) } else { error }
        })
    }

    pub(crate) async fn read_topic(
        &self,
        kafka: &KafkaSource,
        lane: &Lane,
        table: Option<Table>,
        partitions: Vec<i32>,
        run: &Run,
    ) -> Result<TopicRead> {
        let latest = match kafka.may_start_at_latest() {
            true => self.fixed_moment(kafka).await?.of(lane.topic()),
            false => None,
        };
        let first = match kafka.start {
            Start::Earliest => First::Low,
            Start::Latest => latest.map_or(First::Low, First::Known),
            Start::GroupOffsets => First::OfGroup { otherwise: latest },
            Start::TimestampMs(time_ms) => First::AtTime(time_ms),
        };
        let (client, chunk) = (self.clients.take(kafka).await?, lane.topic_chunk(0).await?);
        let (summary, behind) = Default::default();
        let reader = TopicReader { lane, client: &client, run, chunk, partitions, summary, behind };
        let read = reader.read(table, first).await?;
        self.clients.give_back(client);
        Ok(read)
    }
}

/// Where a topic is read from while the table has no position for it.
#[derive(Clone, Copy, PartialEq)]
enum First<'a> {
    Low,
    Known(&'a BTreeMap<i32, i64>),
    OfGroup { otherwise: Option<&'a BTreeMap<i32, i64>> },
    AtTime(i64),
}

struct TopicReader<'a> {
    lane: &'a Lane,
    client: &'a Client,
    run: &'a Run,
    /// With no records.
    chunk: Chunk,
    partitions: Vec<i32>,
    summary: Summary,
    /// The partitions that are not yet read to their ends.
    behind: BTreeSet<i32>,
}

impl TopicReader<'_> {
    async fn read(mut self, mut table: Option<Table>, first: First<'_>) -> Result<TopicRead> {
        let (mut restarts, mut has_lost) = (Restarts::default(), false);
        loop {
            // After loading the table, so that no honest position lies past a partition's end.
            let mut spans = self.client.spans(&self.chunk.topic, &self.partitions, TIMEOUT).await?;
            let position = table.as_ref().map(|table| table.position().clone()).unwrap_or_default();
            let is_begun = position.sources.contains_key(&self.chunk.source)
                || position.rolled_back_from.contains_key(&self.chunk.source);
            if first != First::Low && !is_begun {
                table = self.pin(table, &spans, first).await?;
            } else {
                self.check_partition_count(&position).await?;
                spans.retain(|partition, _| self.takes(*partition, &position, has_lost));
                let starts = self.starts(&position, &spans)?;
                match self.drain(table, &spans, &starts).await? {
                    Outcome::Stale(newer) => (table, has_lost) = (Some(newer), true),
                    Outcome::Committed(_, table) => return Ok(self.finish(table, &spans)),
                }
            }
            restarts.allow(self.lane).await?;
        }
    }

    fn takes(&self, partition: i32, position: &Position, has_lost: bool) -> bool {
        let at = position.partition(&self.chunk.source, partition);
        let is_quiet = at.is_none_or(|at| self.lane.env().now_ms() - at.ingested_ms > QUIET_MS);
        let is_free = match &self.run.share {
            Share::All => true,
            Share::Uncontested => !has_lost || is_quiet,
            Share::Announced(own) => own.contains(&partition) || (!has_lost && is_quiet),
        };
        is_free && (self.lane.is_one_of_many || self.run.has_share(partition.unsigned_abs()))
    }

    fn finish(self, table: Option<Table>, spans: &BTreeMap<i32, Span>) -> TopicRead {
        let (offsets, mut lag) = (self.offsets(table.as_ref(), spans), 0);
        let mut reached = BTreeMap::new();
        for (partition, span) in spans {
            let next = offsets.get(partition).copied().unwrap_or(span.low);
            // A table that does not exist yet has no position to show that all was aborted.
            let next = if self.behind.contains(partition) { next } else { next.max(span.high) };
            lag += (span.high - next).max(0) as u64;
            reached.insert(*partition, next);
        }
        TopicRead { summary: Summary { lag: Some(lag), ..self.summary }, table, reached }
    }

    /// Commits where every partition starts, so that the start keeps its meaning between runs.
    async fn pin(
        &self,
        table: Option<Table>,
        spans: &BTreeMap<i32, Span>,
        first: First<'_>,
    ) -> Result<Option<Table>> {
        let starts = match first {
            First::Low => BTreeMap::new(),
            First::Known(starts) => starts.clone(),
            First::OfGroup { otherwise } => {
                let committed = self.client.group_offsets(&self.chunk.topic, spans).await?;
                otherwise.cloned().into_iter().flatten().chain(committed).collect()
            }
            First::AtTime(time_ms) => {
                self.client.starts(&self.chunk.topic, spans, Some(time_ms)).await?
            }
        };
        let mut draft = Draft::new(self.lane, table)?;
        draft.settle(&self.chunk).await?;
        for (partition, span) in spans {
            let next = starts.get(partition).copied().unwrap_or(span.low);
            *draft.position(&self.chunk.source, *partition) =
                PartitionPosition { first: Offset(next), next: Offset(next), ..Default::default() };
        }
        Ok(match draft.commit().await? {
            Outcome::Committed(_, table) => table,
            Outcome::Stale(table) => Some(table),
        })
    }

    fn place(&self, partition: i32) -> Place<'_> {
        Place {
            pipeline: self.lane.name(),
            topic: &self.chunk.topic,
            partition,
            rolled_back_from: 0,
        }
    }

    async fn check_partition_count(&self, position: &Position) -> Result<()> {
        let mut known =
            position.sources.get(&self.chunk.source).into_iter().flat_map(BTreeMap::keys);
        let Some(&missing) = known.find(|partition| !self.partitions.contains(partition)) else {
            return Ok(());
        };
        // Another run may have seen a partition that was added a moment ago.
        match self
            .client
            .topics(Some(self.chunk.topic.clone()), TIMEOUT)
            .await?
            .get(&self.chunk.topic)
        {
            Some(partitions) if partitions.contains(&missing) => Ok(()),
            _ => Err(self.place(missing).recreated("the topic no longer has this partition")),
        }
    }

    /// Where to read each partition that has something new.
    fn starts(
        &self,
        position: &Position,
        spans: &BTreeMap<i32, Span>,
    ) -> Result<BTreeMap<i32, i64>> {
        let mut starts = BTreeMap::new();
        for (&partition, &Span { low, high }) in spans {
            let at = position.partition(&self.chunk.source, partition);
            let was_read =
                offset_of(&position.rolled_back_from, &self.chunk.source, partition) > Offset(0);
            let next = at.map_or(if was_read { 0 } else { low }, |at| at.next.0);
            if next > high {
                return Err(self.place(partition).recreated(format_args!(
                    "it ends at offset {high}, and the table stands at {next}"
                )));
            } else if next < low {
                return Err(self.place(partition).lost_to_retention(next, low));
            } else if next < high {
                // The last covered record is read again: its time shows whether the topic is the same.
                let has_witness =
                    at.is_some_and(|at| at.newest_ms.is_some() && next > low.max(at.first.0));
                starts.insert(partition, next - i64::from(has_witness));
            }
        }
        Ok(starts)
    }

    async fn drain(
        &mut self,
        mut table: Option<Table>,
        spans: &BTreeMap<i32, Span>,
        starts: &BTreeMap<i32, i64>,
    ) -> Result<Outcome> {
        self.behind = starts.keys().copied().collect();
        if starts.is_empty() {
            return Ok(Outcome::Committed(Summary::default(), table));
        }
        self.client.assign(&self.chunk.topic, starts).await?;
        let outcome = loop {
            let mut draft = Draft::new(self.lane, table)?;
            draft.has_several_partitions = self.partitions.len() > 1;
            let is_silent = self.fill(&mut draft, spans).await?;
            for (partition, span) in spans.iter().filter(|(_, span)| span.low == span.high) {
                draft.begin_at(&self.chunk.source, *partition, span.low);
            }
            let (committed, newer) = match draft.commit().await? {
                Outcome::Committed(committed, newer) => (committed, newer),
                stale => break stale,
            };
            self.run.count(&mut self.summary, &committed);
            let is_last = self.behind.is_empty() || self.run.must_end(self.summary.records);
            let may_tell = self.run.preview_limit.is_none() && !self.lane.spec.lends_group;
            if may_tell && committed.commits > 0 {
                self.tell_group(newer.as_ref(), spans, is_last).await;
            }
            if is_silent {
                return self.client.silence().await;
            } else if is_last {
                break Outcome::Committed(committed, newer);
            }
            table = newer;
        };
        self.client.unassign().await?;
        Ok(outcome)
    }

    /// Gives the draft records until it is time to commit. Returns whether the broker went silent.
    async fn fill(&mut self, draft: &mut Draft<'_>, spans: &BTreeMap<i32, Span>) -> Result<bool> {
        let mut heard = Instant::now();
        loop {
            let fetched = self.client.fetch().await?;
            if !fetched.records.is_empty() || !fetched.ended.is_empty() {
                heard = Instant::now();
            }
            let mut is_whole = true;
            for (partition, mut records) in fetched.records {
                let room = self.run.room(self.summary.records + draft.records_taken());
                let next = draft.next_offset(&self.chunk.source, partition);
                let covered = records.partition_point(|record| Some(record.offset) < next);
                is_whole &= records.len() - covered <= room;
                records.truncate(room.saturating_add(covered));
                if records
                    .last()
                    .zip(spans.get(&partition))
                    .is_some_and(|(last, span)| last.offset + 1 >= span.high)
                {
                    self.behind.remove(&partition);
                }
                draft
                    .admit(Chunk { partition, ..self.chunk.clone() }, records, Delivery::Pulled)
                    .await?;
            }
            for partition in fetched.ended {
                self.behind.remove(&partition);
                if let Some(&passed) = fetched.passed.get(&partition).filter(|_| is_whole) {
                    draft.begin_at(&self.chunk.source, partition, passed);
                    draft.pass_over(&self.chunk.source, partition, passed);
                }
            }
            if heard.elapsed() > LONGEST_SILENCE {
                return Ok(true);
            }
            if self.behind.is_empty()
                || draft.is_due()
                || self.run.must_end(self.summary.records + draft.records_taken())
            {
                return Ok(false);
            }
        }
    }

    fn offsets(&self, table: Option<&Table>, spans: &BTreeMap<i32, Span>) -> BTreeMap<i32, i64> {
        let next = |partition: &i32| {
            Some((*partition, table?.position().partition(&self.chunk.source, *partition)?.next.0))
        };
        spans.keys().filter_map(next).collect()
    }

    async fn tell_group(&self, table: Option<&Table>, spans: &BTreeMap<i32, Span>, waits: bool) {
        let (offsets, mode) =
            (self.offsets(table, spans), if waits { CommitMode::Sync } else { CommitMode::Async });
        let told = self.client.commit_group_offsets(&self.chunk.topic, &offsets, mode);
        if !matches!(tokio::time::timeout(TIMEOUT / 4, told).await, Ok(Ok(()))) {
            tracing::debug!(
                pipeline = self.lane.name(),
                "the consumer group's offsets were not moved"
            );
        }
    }
}
