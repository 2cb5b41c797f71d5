//! `latest` as one moment for a whole pipeline.
//!
//! The first run stores where each partition stood at that moment, in
//! `_frazil/starts/PIPELINE/DIGEST.json`. A topic or a partition that is not there came later, and
//! is read from its beginning.

use frazil_base::Result;
use frazil_base::stored::Stored;
use frazil_definitions::{Job, RunReport};
use frazil_lake::storage::path_segment;
use frazil_lake::{Kind, Offsets};
use serde::{Deserialize, Serialize};

use crate::digest::digest;
use crate::ingestor::{Ingestor, Kafka};
use crate::kafka::{TIMEOUT, starts_at};

#[derive(Default, Serialize, Deserialize)]
struct Moment {
    /// By topic.
    offsets: Offsets,
}

impl Stored for Moment {
    const NAME: &'static str = "start of a pipeline";
    const FORMAT: u32 = Kind::Start.format();
}

impl Ingestor {
    /// Stores the moment if no run has.
    pub(crate) async fn fixed_moment<'a>(&self, kafka: &'a Kafka) -> Result<&'a Offsets> {
        let fix = async || {
            let (lake, uri) = (self.lake(), self.moment_uri(kafka));
            if let Some(Moment { offsets }) = lake.load(&uri).await? {
                return Ok(offsets);
            }
            let json = self.find_moment(kafka).await?.to_json()?;
            lake.storage().put_if_absent(&uri, json.into()).await?;
            lake.load_existing::<Moment>(&uri).await.map(|moment| moment.offsets)
        };
        kafka.latest.get_or_try_init(fix).await
    }

    /// The moment as a run would find it now. It stores nothing.
    pub(crate) async fn expected_moment(&self, kafka: &Kafka) -> Result<Offsets> {
        match self.lake().load(&self.moment_uri(kafka)).await? {
            Some(Moment { offsets }) => Ok(offsets),
            None => Ok(self.find_moment(kafka).await?.offsets),
        }
    }

    fn moment_uri(&self, kafka: &Kafka) -> String {
        let (pipeline, table) = (&self.spec().pipeline, self.spec().table());
        let (generation, moment_ms) = (pipeline.generation(), pipeline.start_moment_ms());
        let topics = kafka.source.topics.as_str();
        let key = format!("{generation} {} {table} {topics}", moment_ms.unwrap_or(0));
        let (folder, name) = (path_segment(pipeline.position_name()), digest(&key));
        self.lake().path(Kind::Start, format_args!("{folder}/{name}.json"))
    }

    async fn find_moment(&self, kafka: &Kafka) -> Result<Moment> {
        let (pipeline, mut moment) = (&self.spec().pipeline, Moment::default());
        let start = pipeline.start_moment_ms();
        if start.is_none() && self.spec().has_topic_pattern() {
            // It began at an unknown time. If it has run, every topic that it lacks came later.
            let report = RunReport::load(self.lake(), &Job::Ingest(pipeline.name.clone())).await?;
            if report.last_success_ms.is_some() {
                return Ok(moment);
            }
        }
        let (broker, topics) = (&*kafka.broker, &kafka.source.topics);
        let only = (!self.spec().has_topic_pattern()).then(|| topics.as_str());
        let all = broker.topics(only, TIMEOUT).await?;
        for topic in topics.select(all.keys()) {
            let watermarks = broker.watermarks(topic, &all[topic], TIMEOUT).await?;
            moment
                .offsets
                .insert(topic.clone(), starts_at(broker, topic, &watermarks, start).await?);
        }
        Ok(moment)
    }
}
