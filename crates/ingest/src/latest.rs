//! `latest` as one moment for a whole pipeline.
//!
//! The first run stores where each partition stood at that moment, in
//! `_frazil/starts/PIPELINE/DIGEST.json`. A topic or a partition that is not there came later, and
//! is read from its beginning.

use std::collections::BTreeMap;

use frazil_base::Result;
use frazil_base::stored::Stored;
use frazil_definitions::{Job, KafkaSource, RunReport};
use frazil_lake::storage::path_segment;
use serde::{Deserialize, Serialize};

use crate::kafka::TIMEOUT;
use crate::{Ingestor, sources};

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Moment {
    /// By topic.
    offsets: BTreeMap<String, BTreeMap<i32, i64>>,
}

impl Stored for Moment {
    const NAME: &'static str = "start of a pipeline";
    const FORMAT: u32 = 1;
}

impl Moment {
    /// `None` for a topic that came later.
    pub(crate) fn of(&self, topic: &str) -> Option<&BTreeMap<i32, i64>> {
        self.offsets.get(topic)
    }
}

impl Ingestor {
    /// Stores the moment if no run has.
    pub(crate) async fn fixed_moment(&self, kafka: &KafkaSource) -> Result<&Moment> {
        let fix = async || {
            let (storage, uri) = (self.lake().storage(), self.moment_uri(kafka));
            if let Some(json) = storage.get(&uri).await? {
                return Moment::from_json(&json);
            }
            storage.put_if_absent(&uri, self.find_moment(kafka).await?.to_json()?.into()).await?;
            Moment::from_json(&storage.get_existing(&uri).await?)
        };
        self.moment.get_or_try_init(fix).await
    }

    /// The moment as a run would find it now. It stores nothing.
    pub(crate) async fn expected_moment(&self, kafka: &KafkaSource) -> Result<Moment> {
        match self.lake().storage().get(&self.moment_uri(kafka)).await? {
            Some(json) => Moment::from_json(&json),
            None => self.find_moment(kafka).await,
        }
    }

    fn moment_uri(&self, kafka: &KafkaSource) -> String {
        let (pipeline, table) = (&self.spec().pipeline, self.spec().table());
        let (generation, moment_ms) = (pipeline.generation(), pipeline.start_moment_ms());
        let topics = kafka.topics.as_str();
        let key = format!("{generation} {} {table} {topics}", moment_ms.unwrap_or(0));
        let (folder, name) = (path_segment(pipeline.position_name()), sources::digest(&key));
        self.lake().internal(&format!("starts/{folder}/{name}.json"))
    }

    async fn find_moment(&self, kafka: &KafkaSource) -> Result<Moment> {
        let (pipeline, mut moment) = (&self.spec().pipeline, Moment::default());
        let start = pipeline.start_moment_ms();
        if start.is_none() && self.spec().has_topic_pattern() {
            // It began at an unknown time. If it has run, every topic that it lacks came later.
            let report = RunReport::load(self.lake(), &Job::Ingest(pipeline.name.clone())).await?;
            if report.last_success_ms.is_some() {
                return Ok(moment);
            }
        }
        let only = (!self.spec().has_topic_pattern()).then(|| kafka.topics.as_str().to_owned());
        let client = self.clients.take(kafka).await?;
        let all = client.topics(only, TIMEOUT).await?;
        for topic in kafka.topics.select(all.keys()) {
            let spans = client.spans(topic, &all[topic], TIMEOUT).await?;
            moment.offsets.insert(topic.clone(), client.starts(topic, &spans, start).await?);
        }
        self.clients.give_back(client);
        Ok(moment)
    }
}
