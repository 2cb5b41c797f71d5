//! Finds the topics of a pattern that need no run, from one listing of tables and one of offsets.
//!
//! It is a hint in this process's memory. A topic that is passed over wrongly is read at its next
//! record, at its table's next commit, or when the hint runs out.

use std::collections::{BTreeMap, BTreeSet};

use frazil_base::Result;
use frazil_lake::catalog::{Pointers, TableName};
use frazil_lake::columns::CHANGELOG_SUFFIX;
use frazil_lake::{Lake, Table};
use parking_lot::Mutex;

use crate::kafka::{Broker, PartitionOffsets, TIMEOUT};
use crate::route::Route;

/// A run also removes old dead letters, and clears the error that another process reported.
const BELIEVED_MS: i64 = 3_600_000;

/// By topic, where the last run ended.
#[derive(Default)]
pub(crate) struct LastRuns(Mutex<BTreeMap<String, LastRun>>);

#[derive(Clone)]
struct LastRun {
    reached: PartitionOffsets,
    /// Where its table is or would be, with the metadata file.
    tables: Vec<(TableName, Option<String>)>,
    at_ms: i64,
}

impl LastRuns {
    pub fn forget(&self, topic: &str) {
        self.0.lock().remove(topic);
    }

    pub fn note(&self, route: &Route, table: Option<&Table>, reached: PartitionOffsets) {
        let tables = match table.map(Table::loaded) {
            Some(table) => vec![(table.name.clone(), Some(table.metadata_location.clone()))],
            None => {
                let name = |suffix| route.spec.table().name.with_suffix(suffix);
                vec![(name(""), None), (name(CHANGELOG_SUFFIX), None)]
            }
        };
        let run = LastRun { reached, tables, at_ms: route.env().now_ms() };
        self.0.lock().insert(route.topic().to_owned(), run);
    }

    /// Those of `topics` whose ends and whose table are as the last run left them.
    pub async fn unmoved(
        &self,
        lake: &Lake,
        broker: &dyn Broker,
        mut topics: BTreeMap<String, Vec<i32>>,
    ) -> Result<BTreeSet<String>> {
        let (mut runs, now_ms) = (self.0.lock().clone(), lake.env().now_ms());
        runs.retain(|topic, run| topics.contains_key(topic) && now_ms - run.at_ms < BELIEVED_MS);
        let tables = runs.values().flat_map(|run| &run.tables);
        let namespaces = BTreeSet::from_iter(tables.map(|(name, _)| name.namespace.clone()));
        let mut pointers = Pointers::new();
        for namespace in namespaces {
            let Some(listed) = lake.catalog().list_pointers(&namespace).await? else {
                return Ok(BTreeSet::new());
            };
            pointers.extend(listed);
        }
        runs.retain(|_, run| {
            run.tables.iter().all(|(name, was)| pointers.get(name) == was.as_ref())
        });
        topics.retain(|topic, _| runs.contains_key(topic));
        let ends = broker.ends(&topics, TIMEOUT).await?;
        runs.retain(|topic, run| ends.get(topic) == Some(&run.reached));
        Ok(runs.into_keys().collect())
    }
}
