//! `/v1/graph`: what feeds what, from topics to views.

use std::collections::BTreeSet;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use frazil_base::Result;
use frazil_definitions::{Connector, Definitions, RunReport, Scope, TableRef};
use frazil_ingest::Ingestor;
use frazil_lake::Lake;
use frazil_lake::columns::{CHANGELOG_SUFFIX, LIVE_SUFFIX};
use frazil_query::parse_query;
use serde_json::{Value, json};

use super::error::Answer;
use super::state::Api;

/// A kind and a name.
type Node = (&'static str, String);

struct Graph {
    definitions: Arc<Definitions>,
    nodes: BTreeSet<Node>,
    edges: BTreeSet<(Node, Node)>,
}

pub(super) async fn graph(State(api): State<Api>) -> Answer<Json<Value>> {
    let definitions = api.definitions().await?;
    let (nodes, edges) = Default::default();
    let mut graph = Graph { definitions: definitions.clone(), nodes, edges };
    let mut chained = Vec::new();
    for name in definitions.pipelines.keys() {
        chained.extend(graph.add_pipeline(&api.lake, name).await?.map(|input| (input, name)));
    }
    // Inputs come last, since they are matched with the tables that pipelines write.
    for (input, name) in chained {
        graph.connect(graph.input(&input), ("pipeline", name.clone()));
    }
    for view in definitions.views.values() {
        graph.add_view(&view.table, &view.query, &view.scope);
    }
    for view in definitions.materialized_views.values() {
        graph.add_view(&view.table, &view.query, &view.scope);
    }
    Ok(Json(graph.to_json()))
}

impl Graph {
    /// Returns the table that the pipeline reads, if it reads one.
    async fn add_pipeline(&mut self, lake: &Lake, name: &str) -> Result<Option<TableRef>> {
        let spec = self.definitions.ingest_spec(name)?;
        let pipeline = ("pipeline", name.to_owned());
        let tables = match spec.has_topic_pattern() {
            true if spec.postgres().is_some() => {
                let tables =
                    Ingestor::open(lake, &self.definitions, name).await?.progress().await?;
                tables.into_iter().map(|progress| progress.table).collect()
            }
            true => {
                let topics = RunReport::topics(lake, name).await?;
                topics.iter().map(|topic| spec.for_topic(topic).table().clone()).collect()
            }
            false => vec![spec.table().clone()],
        };
        for table in tables {
            self.connect(pipeline.clone(), ("table", table.to_string()));
        }
        match spec.source.connector {
            Connector::Kafka(kafka) => {
                self.connect(("topic", kafka.topics.as_str().into()), pipeline)
            }
            Connector::Postgres(source) => self.connect(("topic", source.tables_text()), pipeline),
            Connector::Iceberg(source) => return Ok(Some(source.table)),
        }
        Ok(None)
    }

    /// A query that no longer parses, or names a dropped catalog, only loses its edges.
    fn add_view(&mut self, view: &TableRef, query: &str, scope: &Scope) {
        let node = ("view", view.to_string());
        self.nodes.insert(node.clone());
        let Ok(query) = parse_query(query) else { return };
        for used in query.tables() {
            if let Ok(input) = self.definitions.resolve(scope, &used.folded_name()) {
                self.connect(self.input(&input), node.clone());
            }
        }
    }

    /// A changelog and a live view are drawn as their keyed table.
    fn input(&self, table: &TableRef) -> Node {
        let (name, all) = (table.to_string(), &self.definitions);
        if all.view(table).is_some() || all.materialized_view(table).is_some() {
            return ("view", name);
        }
        let keyed = [LIVE_SUFFIX, CHANGELOG_SUFFIX].iter().find_map(|end| name.strip_suffix(end));
        let keyed = keyed.map(|keyed| ("table", keyed.to_owned()));
        keyed.filter(|keyed| self.nodes.contains(keyed)).unwrap_or(("table", name))
    }

    fn connect(&mut self, from: Node, to: Node) {
        self.nodes.extend([from.clone(), to.clone()]);
        self.edges.insert((from, to));
    }

    fn to_json(&self) -> Value {
        let id = |(kind, name): &Node| format!("{kind}:{name}");
        let node = |node: &Node| json!({ "id": id(node), "kind": node.0, "name": node.1 });
        let edge = |(from, to): &(Node, Node)| json!({ "from": id(from), "to": id(to) });
        json!({
            "nodes": self.nodes.iter().map(node).collect::<Vec<_>>(),
            "edges": self.edges.iter().map(edge).collect::<Vec<_>>(),
        })
    }
}
