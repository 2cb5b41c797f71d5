//! `demo`: everything, on generated events and an embedded broker.
//!
//! Its tables are in the namespace `demo`, and its definitions start with `demo_`. Each run has a
//! new broker, so it resets the source of every pipeline that reads it, and stops its own at the end.

mod events;

use std::net::SocketAddr;
use std::time::Duration;

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use clap::Args;
use frazil_base::{Context, ErrorKind, Result};
use frazil_definitions::{Definitions, Scope};
use frazil_ingest::{EmbeddedBroker, Ingestor, Producer, Pull};
use frazil_lake::Lake;
use frazil_query::QueryEngine;
use frazil_query::output::Format;
use frazil_refresh::Refresher;
use frazil_server::{LakeAddress, ServeOptions, Server, dashboards};
use frazil_statements::Session;
use futures::TryStreamExt;
use tokio::task::block_in_place;

use crate::commands::maintain::tables_to_compact;
use crate::commands::serve;
use crate::terminal;
use events::{Event, Generator, TOPICS};

const SCRIPT: &str = include_str!("../../../../examples/demo.sql");
const DASHBOARD: &str = include_str!("../../../../examples/demo-dashboard.json");
const PIPELINES: [&str; 3] = ["demo_activity", "demo_sensors", "demo_orders"];
const SHOWN_QUERIES: [&str; 4] = [
    "SELECT event_type, sum(event_count) AS events FROM demo.hourly_user_activity GROUP BY 1 ORDER BY 2 DESC",
    "SELECT event_time, sensor_id, sensor_type, facility, reading FROM demo.sensor_data ORDER BY 1 DESC LIMIT 4",
    "SELECT * FROM demo.revenue ORDER BY total DESC",
    "SELECT * FROM demo.order_views ORDER BY event_time DESC LIMIT 4",
];

const PARTITIONS: i32 = 3;
const TICK: Duration = Duration::from_millis(200);
const PROGRESS_INTERVAL: Duration = Duration::from_secs(2);
const JOB_INTERVAL: Duration = Duration::from_secs(5);
/// A new lake starts with some hours of events, so that hourly charts have a shape.
const HISTORY_MS: i64 = 6 * 3_600_000;
const HISTORY_STEP_MS: usize = 30_000;

/// See everything work, on generated events and an embedded Kafka broker
#[derive(Args)]
#[command(after_help = "Examples:
  frazil demo
  frazil demo --seconds 10 && frazil sql \"SELECT * FROM demo.revenue\"")]
pub struct Demo {
    /// Stop after this long. By default it runs until Ctrl-C
    #[arg(long, value_name = "N")]
    seconds: Option<u32>,
    /// The console's address [default: 127.0.0.1:8080, or a free port if that is taken]
    #[arg(long, value_name = "ADDRESS", value_parser = serve::address)]
    listen: Option<SocketAddr>,
    /// Only send the events, to these brokers. examples/demo.sql reads them
    #[arg(long, value_name = "BROKERS", conflicts_with = "listen")]
    produce_to: Option<String>,
}

impl Demo {
    pub async fn run(
        self,
        lake: impl Future<Output = Result<Lake>>,
        at: LakeAddress,
    ) -> Result<()> {
        let stop = terminal::stop_request()?;
        if let Some(brokers) = &self.produce_to {
            let mut feed = Feed::new(brokers, 1)?;
            feed.send_history()?;
            terminal::progress(format_args!(
                "Sending events to {} at {brokers}",
                TOPICS.join(", ")
            ));
            return tokio::select! {
                outcome = feed.send_forever() => outcome,
                () = self.until_stopped(stop) => Ok(()),
            };
        }
        let lake = lake.await?;
        let broker = EmbeddedBroker::start()?;
        TOPICS.iter().try_for_each(|topic| broker.create_topic(topic, PARTITIONS))?;
        terminal::progress(format_args!(
            "Kafka broker: {}\nLake:         {}",
            broker.address(),
            lake.root()
        ));
        define(&lake, broker.address()).await?;
        let outcome = self.stream(&lake, at, broker.address(), stop).await;
        let stopped = stop_pipelines(&lake).await;
        outcome.and(stopped)?;
        terminal::progress(
            "\nThe tables stay in the lake. Try `frazil sql \"SHOW TABLES\"`, or `frazil init` for your own topics.",
        );
        Ok(())
    }

    async fn until_stopped(&self, stop: impl Future<Output = ()>) {
        match self.seconds {
            Some(seconds) => {
                drop(tokio::time::timeout(Duration::from_secs(seconds.into()), stop).await)
            }
            None => stop.await,
        }
    }

    async fn stream(
        &self,
        lake: &Lake,
        at: LakeAddress,
        brokers: &str,
        stop: impl Future<Output = ()>,
    ) -> Result<()> {
        let definitions = Definitions::load(lake).await?;
        let last_order = last_order_id(lake, &definitions).await?;
        let mut feed = Feed::new(brokers, last_order.unwrap_or(0) + 1)?;
        if last_order.is_none() {
            feed.send_history()?;
        }
        let server = self.bind(lake, at).await?;
        terminal::progress(format_args!(
            "Dashboard:    http://{}/#/dashboards/demo",
            server.address()
        ));
        let mut ingestors = Vec::new();
        for name in PIPELINES {
            ingestors.push(Ingestor::open(lake, &definitions, name).await?);
        }
        let mut outcome = Ok(());
        let running = async {
            outcome = tokio::select! {
                failure = feed.send_forever() => failure,
                failure = self.show_progress(lake, &ingestors) => failure,
                () = self.until_stopped(stop) => Ok(()),
            };
        };
        server.run(running).await?;
        outcome?;
        terminal::progress(format_args!("Sent {} events. Committing the last of them.", feed.sent));
        catch_up(lake, definitions, &ingestors).await?;
        show_rows(lake).await
    }

    async fn bind(&self, lake: &Lake, at: LakeAddress) -> Result<Server> {
        let mut options = ServeOptions {
            token: serve::token(),
            job_interval: Some(JOB_INTERVAL),
            lake: Some(at),
            ..Default::default()
        };
        options.listen = self.listen.unwrap_or(options.listen);
        match Server::bind(lake.clone(), options.clone()).await {
            Err(_) if self.listen.is_none() => {
                options.listen.set_port(0);
                Server::bind(lake.clone(), options).await
            }
            bound => bound,
        }
    }

    /// A run with no end also shows rows, once, as soon as there are some.
    async fn show_progress(&self, lake: &Lake, ingestors: &[Ingestor]) -> Result<()> {
        let mut owes_rows = self.seconds.is_none();
        loop {
            tokio::time::sleep(PROGRESS_INTERVAL).await;
            let mut tables = Vec::new();
            for ingestor in ingestors {
                tables.extend(ingestor.progress().await?);
            }
            let counts: Vec<_> =
                tables.iter().map(|it| format!("{} {}", it.table, it.records)).collect();
            terminal::progress(format_args!("Records committed: {}", counts.join(", ")));
            if owes_rows && tables.iter().all(|table| table.records > 0) {
                owes_rows = false;
                catch_up(lake, Definitions::load(lake).await?, &[]).await?;
                show_rows(lake).await?;
                terminal::progress("\nThe dashboard is live. Ctrl-C stops the demo.");
            }
        }
    }
}

async fn define(lake: &Lake, brokers: &str) -> Result<()> {
    Session::new(lake.clone())
        .applying()
        .run(&SCRIPT.replace("${env:FRAZIL_DEMO_BROKERS}", brokers))
        .await?;
    let restart = restart_script(&Definitions::load(lake).await?, brokers)?;
    Session::new(lake.clone()).run(&restart).await?;
    match dashboards::load(lake, "demo").await {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            let dashboard = serde_json::from_str(DASHBOARD).or_internal("the demo's dashboard")?;
            dashboards::save(lake, "demo", dashboard).await.map(drop)
        }
        stored => stored.map(drop),
    }
}

/// The user's own pipelines on the demo's topics also have positions in a broker that is gone.
fn restart_script(definitions: &Definitions, brokers: &str) -> Result<String> {
    let mut script = String::new();
    for (name, pipeline) in &definitions.pipelines {
        let spec = definitions.ingest_spec(name)?;
        if spec.kafka().and_then(|kafka| kafka.cluster.bootstrap_servers()) != Some(brokers) {
            continue;
        }
        let it = format!("PIPELINE \"{}\"", name.replace('"', "\"\""));
        script += &format!("STOP {it}; ALTER {it} RESET SOURCE TO EARLIEST;");
        if pipeline.is_running() || PIPELINES.contains(&name.as_str()) {
            script += &format!("START {it};");
        }
    }
    Ok(script)
}

async fn stop_pipelines(lake: &Lake) -> Result<()> {
    let script = PIPELINES.map(|name| format!("STOP PIPELINE {name};")).concat();
    Ok(Session::new(lake.clone()).run(&script).await.map(drop)?)
}

async fn last_order_id(lake: &Lake, definitions: &Definitions) -> Result<Option<i64>> {
    let engine = QueryEngine::new(lake.clone(), definitions.clone().into());
    let mut rows = engine.query("SELECT max(id) FROM demo.orders_live", &Scope::default()).await?;
    let batch = rows.try_next().await?;
    Ok(batch.and_then(|batch| batch.column(0).as_primitive_opt::<Int64Type>()?.iter().next()?))
}

/// Brings the demo's tables and views up to date, and no others.
async fn catch_up(lake: &Lake, mut definitions: Definitions, ingestors: &[Ingestor]) -> Result<()> {
    definitions.sinks.retain(|_, sink| sink.target.table().name.namespace == "demo");
    definitions.materialized_views.retain(|_, view| view.table.name.namespace == "demo");
    for ingestor in ingestors {
        ingestor.pull(&Pull::default()).await?;
    }
    let options = frazil_compact::Options { force: true, ..Default::default() };
    for table in tables_to_compact(lake, &definitions).await? {
        frazil_compact::compact_and_record(lake, &definitions, &table, &options).await?;
    }
    let refreshed =
        Refresher::new(lake.clone(), definitions.into()).refresh_all(&Default::default()).await;
    refreshed.into_iter().try_for_each(|(_, outcome)| outcome.map(drop))
}

async fn show_rows(lake: &Lake) -> Result<()> {
    let mut session = Session::new(lake.clone());
    for query in SHOWN_QUERIES {
        terminal::say(format_args!("\n{query}"))?;
        terminal::run_script(&mut session, query, Format::Table).await?;
    }
    Ok(())
}

struct Feed {
    env: frazil_base::Env,
    producer: Producer,
    generator: Generator,
    sent: usize,
}

impl Feed {
    fn new(brokers: &str, next_order_id: i64) -> Result<Self> {
        let env = frazil_base::Env::system();
        let generator = Generator::new(env.clone(), next_order_id);
        Ok(Self { env, producer: Producer::connect(brokers)?, generator, sent: 0 })
    }

    fn send_history(&mut self) -> Result<()> {
        let now_ms = self.env.now_ms();
        let times = (now_ms - HISTORY_MS..now_ms).step_by(HISTORY_STEP_MS);
        let mut events: Vec<_> = times.flat_map(|time_ms| self.generator.at(time_ms)).collect();
        events.push(self.generator.broken());
        self.send(&events)
    }

    async fn send_forever(&mut self) -> Result<()> {
        loop {
            let events = self.generator.at(self.env.now_ms());
            self.send(&events)?;
            tokio::time::sleep(TICK).await;
        }
    }

    fn send(&mut self, events: &[Event]) -> Result<()> {
        self.sent += events.len();
        block_in_place(|| {
            for Event { topic, key, value } in events {
                self.producer.send(topic, None, Some(key.as_bytes()), Some(value.as_bytes()))?;
            }
            self.producer.flush()
        })
    }
}
