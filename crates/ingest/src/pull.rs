//! Runs over the pipeline's own source.

use std::collections::BTreeMap;
use std::time::Duration;

use frazil_base::{Error, ErrorKind, Result};
use frazil_definitions::{Job, RunReport, Start};
use futures::{StreamExt, stream};

use crate::chunk::Origin;
use crate::digest;
use crate::driver::{Driver, Pull};
use crate::ingestor::{Ingestor, Kafka, Reads};
use crate::kafka::{PartitionOffsets, TIMEOUT};
use crate::route::Route;
use crate::sources::{First, Share, TableSource, TopicSource};
use crate::summary::Summary;

const TOPICS_AT_ONCE: usize = 4;

const FAILURES_NAMED: usize = 20;

/// One error that names each, of the gravest kind among them.
fn together(mut errors: Vec<Error>) -> Option<Error> {
    errors.sort_by_key(|error| (error.kind() != ErrorKind::NeedsRepair, error.to_string()));
    let [first, _, ..] = &errors[..] else { return errors.pop() };
    let named = Vec::from_iter(errors.iter().take(FAILURES_NAMED).map(Error::to_string));
    Some(Error::new(
        first.kind(),
        format_args!("{} topics fail:\n  {}", errors.len(), named.join("\n  ")),
    ))
}

impl Kafka {
    pub(crate) async fn partitions(&self, topic: &str, timeout: Duration) -> Result<Vec<i32>> {
        self.broker.topics(Some(topic), timeout).await?.remove(topic).ok_or_else(|| {
            Error::not_found(format_args!(
                "Kafka has no topic '{topic}'. Create it, or correct the source."
            ))
        })
    }
}

impl Ingestor {
    /// Reads what the source has now, or until the deadline or the stop.
    pub async fn pull(&self, pull: &Pull) -> Result<Summary> {
        self.pull_share(&Share::All, pull).await
    }

    pub(crate) async fn pull_share(&self, share: &Share, pull: &Pull) -> Result<Summary> {
        self.check_running()?;
        match &self.reads {
            Reads::Kafka(kafka) => self.pull_topics(kafka, share, pull).await,
            _ if !pull.has_share(0) => Ok(Summary::default()),
            Reads::Database(_) => Box::pin(self.pull_database(&BTreeMap::new(), pull)).await,
            Reads::Table(upstream) => {
                let route = self.only_route()?;
                let mut source = TableSource::new(upstream, &route, self.preview_limit);
                let pulled = async { self.driver(&route).await?.run(&mut source, pull).await };
                route.reported(pulled.await).await
            }
        }
    }

    /// The partitions of each topic that the source reads, or why a topic cannot be read.
    pub(crate) async fn topics(
        &self,
        kafka: &Kafka,
        timeout: Duration,
    ) -> Result<Vec<(String, Result<Vec<i32>>)>> {
        if !self.spec().has_topic_pattern() {
            let topic = self.topic();
            return Ok(vec![(topic.to_owned(), Ok(kafka.partitions(topic, timeout).await?))]);
        }
        let mut all = kafka.broker.topics(None, timeout).await?;
        let selected = self.spec().for_topics(&Vec::from_iter(all.keys().cloned())).into_iter();
        let listed = selected.map(|(topic, spec)| {
            (topic.clone(), spec.map(|_| all.remove(&topic).unwrap_or_default()))
        });
        Ok(listed.collect())
    }

    async fn pull_topics(&self, kafka: &Kafka, share: &Share, pull: &Pull) -> Result<Summary> {
        let is_pattern = self.spec().has_topic_pattern();
        let topics = async {
            // Even while there is no topic to read, since all that come are then new.
            if kafka.source.may_start_at_latest() {
                self.fixed_moment(kafka).await?;
            }
            self.topics(kafka, TIMEOUT).await
        };
        let Some(topics) = pull.stop.run_until_cancelled(topics).await else {
            return Ok(Summary::default());
        };
        if is_pattern {
            let job = Job::Ingest(self.spec().pipeline.name.clone());
            if let Err(error) =
                RunReport::record(self.lake(), &job, topics.as_ref().err(), BTreeMap::new()).await
            {
                tracing::warn!(%error, "cannot store the run's report");
            }
        }
        let mut topics = match topics {
            Err(error) if !is_pattern => return self.only_route()?.reported(Err(error)).await,
            topics => topics?,
        };
        topics.retain(|(topic, _)| !is_pattern || pull.has_share(digest::number(topic)));
        let readable =
            topics.iter().filter_map(|(topic, it)| Some((topic.clone(), it.clone().ok()?)));
        let unmoved = self.last_runs.unmoved(self.lake(), &*kafka.broker, readable.collect());
        // Where that fails, each topic's run says why.
        let unmoved = pull.stop.run_until_cancelled(unmoved).await.and_then(Result::ok);
        let unmoved = unmoved.unwrap_or_default();
        topics.retain(|(topic, _)| !unmoved.contains(topic));
        // Otherwise a deadline would starve the same topics each time.
        let first = self.lake().env().random() as usize % topics.len().max(1);
        topics.rotate_left(first);
        let pulls = topics.into_iter().map(|(topic, partitions)| async move {
            let route = self.route_for(&topic)?;
            if is_pattern && pull.must_end() {
                return Ok(Summary::default());
            }
            let pulled = async {
                self.last_runs.forget(&topic);
                let (partitions, mut driver) = (partitions?, self.driver(&route).await?);
                let (summary, reached) =
                    self.read_topic(kafka, &route, &mut driver, partitions, share, pull).await?;
                if is_pattern && !pull.must_end() {
                    self.last_runs.note(&route, driver.tables()[0].as_ref(), reached);
                }
                Ok(summary)
            };
            let about = |error: Error| match is_pattern {
                true => error.during(format_args!("topic {topic}")),
                false => error,
            };
            route.reported(pulled.await).await.map_err(about)
        });
        let cap = self.spec().pipeline.settings.parallelism;
        let at_once = cap.map_or(TOPICS_AT_ONCE, |cap| (cap as usize).clamp(1, TOPICS_AT_ONCE));
        let outcomes: Vec<_> =
            stream::iter(Vec::from_iter(pulls)).buffer_unordered(at_once).collect().await;
        let mut summary = Summary { lag: (!unmoved.is_empty()).then_some(0), ..Summary::default() };
        outcomes.iter().flatten().for_each(|pulled| summary += pulled);
        together(outcomes.into_iter().filter_map(Result::err).collect()).map_or(Ok(summary), Err)
    }

    /// Also gives, for each partition that was read, the offset below which no record is left.
    pub(crate) async fn read_topic(
        &self,
        kafka: &Kafka,
        route: &Route,
        driver: &mut Driver,
        partitions: Vec<i32>,
        share: &Share,
        pull: &Pull,
    ) -> Result<(Summary, PartitionOffsets)> {
        let latest = match kafka.source.may_start_at_latest() {
            true => self.fixed_moment(kafka).await?.get(route.topic()),
            false => None,
        };
        let first = match kafka.source.start {
            _ if let Some(starts) = route.stands_in.as_ref().and_then(|it| it.starts.as_ref()) => {
                First::Known(starts)
            }
            Start::Earliest => First::Low,
            Start::Latest => latest.map_or(First::Low, First::Known),
            Start::GroupOffsets => First::OfGroup { otherwise: latest },
            Start::TimestampMs(time_ms) => First::AtTime(time_ms),
        };
        let origin = Origin { has_siblings: partitions.len() > 1, ..route.topic_origin().await? };
        let (broker, state) = (&*kafka.broker, Default::default());
        let mut source =
            TopicSource { route, broker, origin, partitions, first, share, pull, state };
        let summary = driver.run(&mut source, pull).await?;
        let (reached, lag) = source.finish(&driver.position(&[])).await?;
        Ok((Summary { lag: Some(lag), ..summary }, reached))
    }
}
