//! Before a table takes another key, it reads the rest of the changes that have the old one. A delete
//! among them names its row by that key alone, so they mean nothing under the new one.

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use frazil_base::Result;
use frazil_formats::Shape;
use frazil_lake::{Position, SourceId, Table};

use crate::chunk::Origin;
use crate::driver::{Driver, Pull};
use crate::ingestor::Kafka;
use crate::kafka::TIMEOUT;
use crate::route::Route;
use crate::source::{Content, Move, Source, SourceBatch, Then};
use crate::sources::{First, Share, TopicSource};

/// Whether the definition gives changes another key than their table has.
pub(super) async fn has_new_key(route: &Route, changelog: &Table) -> Result<bool> {
    if route.spec.is_keyed_by_sink() || route.spec.source.primary_key.is_empty() {
        return Ok(false);
    }
    let plan = route.known_plan(&*route.decoder().await?, Some(changelog)).await?;
    let folded = |key: &[String]| BTreeSet::from_iter(key.iter().map(|name| name.to_lowercase()));
    Ok(plan.transform.as_ref().is_some_and(|it| folded(&it.key) != folded(&changelog.key())))
}

pub(super) async fn read_rest(kafka: &Kafka, route: &Route, changelog: &Table) -> Result<()> {
    let Some(shape) = route.stored_shape(changelog)? else { return Ok(()) };
    let mut spec = route.spec.clone();
    (spec.source.primary_key, spec.sink.primary_key) = Default::default();
    let old =
        Arc::new(Route::new(spec, route.lake.clone(), route.is_one_of_many).exempt_from_check());
    let (partitions, pull) = (kafka.partitions(route.topic(), TIMEOUT).await?, &Pull::default());
    let origin = Origin { has_siblings: partitions.len() > 1, ..old.topic_origin().await? };
    let (broker, first, share, state) =
        (&*kafka.broker, First::Low, &Share::All, Default::default());
    let topic = TopicSource { route: &old, broker, origin, partitions, first, share, pull, state };
    let mut source = WithOldKey { topic, shape, ended: BTreeSet::new() };
    let mut driver = Driver::open(vec![old.clone()], None).await?;
    driver.run(&mut source, pull).await?;
    source.topic.finish(&driver.position(&[])).await.map(drop)
}

struct WithOldKey<'a> {
    topic: TopicSource<'a>,
    shape: Shape,
    /// The partitions in which a record no longer fits that shape.
    ended: BTreeSet<i32>,
}

#[async_trait]
impl Source for WithOldKey<'_> {
    fn ids(&self) -> Vec<SourceId> {
        self.topic.ids()
    }

    async fn seek(&mut self, position: &Position) -> Result<()> {
        self.ended.clear();
        self.topic.seek(position).await
    }

    async fn poll(&mut self) -> Result<(Vec<SourceBatch>, Then)> {
        let (mut batches, then) = self.topic.poll().await?;
        batches.retain(|batch| !self.ended.contains(&batch.origin.partition));
        for SourceBatch { origin, content } in &mut batches {
            let Content::Pulled(records) = content else { continue };
            origin.decoder.fetch_schemas(records).await?;
            let counts = Vec::from_iter(1..=records.len());
            let fitting = counts.partition_point(|count| {
                origin.decoder.survey(&self.shape, &records[..*count]).is_ok()
            });
            self.ended.extend((fitting < records.len()).then_some(origin.partition));
            records.truncate(fitting);
        }
        Ok((batches, then))
    }

    /// Its moves would pass the records that were left.
    async fn checkpoint(&mut self) -> Result<Vec<(SourceId, Move)>> {
        self.topic.checkpoint().await.map(|_| Vec::new())
    }
}
