//! A pipeline, ready to run. Keep it while its definition stays the same: it holds the plans.

use std::collections::BTreeMap;
use std::sync::Arc;

use frazil_base::{Error, Result};
use frazil_definitions::{
    BadData, Connector, Definitions, IngestSpec, KafkaSource, PipelineState, RunReport,
    quote_identifier,
};
use frazil_lake::{Lake, Offsets, Table};
use frazil_postgres::Network;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use crate::convert::Plan;
use crate::driver::Driver;
use crate::kafka::{Broker, Cluster};
use crate::route::Route;
use crate::sources::Upstream;
use crate::unmoved::LastRuns;

pub struct Ingestor {
    spec: IngestSpec,
    /// With the sink's catalog.
    lake: Lake,
    pub(crate) reads: Reads,
    /// For a preview: the most records to take for a table.
    pub(crate) preview_limit: Option<u64>,
    routes: Mutex<BTreeMap<String, Arc<Route>>>,
    pub(crate) last_runs: LastRuns,
}

/// The pipeline's own source.
#[derive(Clone)]
pub(crate) enum Reads {
    Kafka(Box<Kafka>),
    Table(Box<Upstream>),
    Database(Database),
}

#[derive(Clone, Default)]
pub(crate) struct Database {
    pub network: Option<Arc<dyn Network>>,
    /// What has been said of the tables that it leaves out.
    pub warnings: Arc<Mutex<Vec<String>>>,
}

#[derive(Clone)]
pub(crate) struct Kafka {
    pub source: KafkaSource,
    pub broker: Arc<dyn Broker>,
    /// By topic, where `latest` is.
    pub latest: OnceCell<Offsets>,
}

impl Ingestor {
    /// Contacts no broker.
    pub async fn open(lake: &Lake, definitions: &Definitions, pipeline: &str) -> Result<Self> {
        let spec = definitions.ingest_spec(pipeline)?;
        let reads = match spec.source.connector.clone() {
            Connector::Iceberg(source) => {
                let lake = definitions.lake_for(lake, source.table.catalog.as_deref()).await?;
                Reads::Table(Upstream::new(lake, source, &spec.pipeline).into())
            }
            Connector::Postgres(_) => Reads::Database(Database::default()),
            Connector::Kafka(source) => {
                let broker = Arc::new(Cluster::new(&source, lake.env()));
                Reads::Kafka(Kafka { source, broker, latest: OnceCell::new() }.into())
            }
        };
        let lake = definitions.lake_for(lake, spec.table().catalog.as_deref()).await?;
        Ok(Self {
            spec,
            lake,
            reads,
            preview_limit: None,
            routes: Mutex::default(),
            last_runs: LastRuns::default(),
        })
    }

    /// In the place of the cluster that its source names.
    pub fn with_broker(mut self, broker: Arc<dyn Broker>) -> Self {
        if let Reads::Kafka(kafka) = &mut self.reads {
            kafka.broker = broker;
        }
        self
    }

    /// In the place of the way to the database that its source names.
    pub fn with_network(mut self, network: Arc<dyn Network>) -> Self {
        if let Reads::Database(database) = &mut self.reads {
            database.network = Some(network);
        }
        self
    }

    /// The same pipeline, running and keeping its bad records, on a lake that stores nothing.
    pub(crate) fn rehearsal(&self, limit: u64) -> Self {
        let (mut spec, lake) = (self.spec.clone(), self.lake.rehearsal());
        (spec.pipeline.state, spec.pipeline.settings.bad_data) =
            (PipelineState::Running, BadData::DeadLetter);
        let mut reads = self.reads.clone();
        if let Reads::Table(upstream) = &mut reads {
            upstream.lake = upstream.lake.rehearsal();
        }
        Self {
            spec,
            lake,
            reads,
            preview_limit: Some(limit),
            routes: Mutex::default(),
            last_runs: LastRuns::default(),
        }
    }

    pub(crate) async fn driver(&self, route: &Arc<Route>) -> Result<Driver> {
        Driver::open(vec![route.clone()], self.preview_limit).await
    }

    pub fn spec(&self) -> &IngestSpec {
        &self.spec
    }

    pub fn is_current(&self, definitions: &Definitions) -> bool {
        definitions.ingest_spec(&self.spec.pipeline.name).is_ok_and(|spec| spec == self.spec)
    }

    pub fn reads(&self, topic: &str) -> bool {
        self.spec.kafka().is_some_and(|kafka| kafka.reads(topic))
    }

    pub(crate) fn lake(&self) -> &Lake {
        &self.lake
    }

    pub(crate) fn check_running(&self) -> Result<()> {
        let name = &self.spec.pipeline.name;
        match self.spec.pipeline.is_running() {
            true => Ok(()),
            false => Err(Error::invalid(format_args!(
                "pipeline {name} is stopped, so it takes no records. Run START PIPELINE {}.",
                quote_identifier(name)
            ))),
        }
    }

    pub(crate) fn route_for(&self, topic: &str) -> Result<Arc<Route>> {
        if !self.reads(topic) {
            return Err(Error::invalid(format_args!(
                "these records are from topic '{}', and pipeline {} reads {}. Nothing was taken.",
                topic.escape_debug(),
                self.spec.pipeline.name,
                self.spec
                    .kafka()
                    .map_or("a table".into(), |kafka| format!("'{}'", kafka.topics.as_str()))
            )));
        }
        Ok(self.route(topic))
    }

    pub(crate) fn route(&self, topic: &str) -> Arc<Route> {
        let start = || {
            let is_one_of_many = self.spec.has_topic_pattern() || self.spec.postgres().is_some();
            Route::new(self.spec.for_topic(topic), self.lake.clone(), is_one_of_many)
        };
        self.routes.lock().entry(topic.to_owned()).or_insert_with(|| Arc::new(start())).clone()
    }

    pub(crate) fn only_route(&self) -> Result<Arc<Route>> {
        if self.spec.postgres().is_some() {
            let name = &self.spec.pipeline.name;
            return Err(Error::invalid(format_args!(
                "pipeline {name} takes rows only from its database."
            )));
        } else if self.spec.has_topic_pattern() {
            return Err(Error::invalid(format_args!(
                "pipeline {} writes a table for each topic, and this input names no topic. \
                 Use a pipeline that has one topic and the same table.",
                self.spec.pipeline.name
            )));
        }
        Ok(self.route(self.topic()))
    }

    /// The topic or the pattern. Empty for a pipeline that reads a table.
    pub(crate) fn topic(&self) -> &str {
        self.spec.kafka().map_or("", |kafka| kafka.topics.as_str())
    }

    pub(crate) fn used_routes(&self) -> Vec<Arc<Route>> {
        self.routes.lock().values().cloned().collect()
    }

    /// Every route that has run, found without the broker.
    pub(crate) async fn known_routes(&self) -> Result<Vec<Arc<Route>>> {
        if self.spec.postgres().is_some() {
            return self.database_routes().await;
        } else if !self.spec.has_topic_pattern() {
            let trunk = self.only_route()?;
            let table = if trunk.routing().is_some() { trunk.table().await? } else { None };
            let values =
                table.map(|it| trunk.values_in(&it)).transpose()?.flatten().unwrap_or_default();
            let branches = values.routed.iter().map(|value| trunk.branch(value));
            return Ok([trunk.clone()].into_iter().chain(branches).collect());
        }
        let topics = RunReport::topics(&self.lake, &self.spec.pipeline.name).await?;
        Ok(topics.iter().filter_map(|topic| self.route_for(topic).ok()).collect())
    }

    /// Whether its table has these columns of its source, under their names and as they are.
    pub async fn passes_on(&self, columns: &[String]) -> Result<bool> {
        let planned = self.planned(&*self.only_route()?).await?;
        let transform = planned.as_ref().and_then(|(_, plan)| plan.transform.as_ref());
        Ok(transform.is_some_and(|it| columns.iter().all(|column| it.passes_on(column))))
    }

    /// The route's table and plan, as far as they are known before any record. No secret is fetched.
    pub(crate) async fn planned(
        &self,
        route: &Route,
    ) -> Result<Option<(Option<Table>, Arc<Plan>)>> {
        let decoder = match &self.reads {
            Reads::Kafka(_) => route.decoder_for(route.spec.unresolved_source_spec()?)?,
            Reads::Database(_) => return Ok(None),
            Reads::Table(upstream) => match upstream.table().await? {
                Some(upstream) => route.upstream_decoder(&upstream)?,
                None => return Ok(None),
            },
        };
        let table = route.table().await?;
        let plan = route.known_plan(&decoder, table.as_ref()).await?;
        let is_known = plan.transform.is_some() && (table.is_some() || !plan.awaits_key);
        Ok(is_known.then_some((table, plan)))
    }
}
