//! What the handlers share.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use frazil_base::{Deadline, Result};
use frazil_definitions::{Definitions, Scope, TableRef};
use frazil_lake::{Lake, Table};
use frazil_query::QueryEngine;
use frazil_statements::{Session, Status, StatusOptions};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// A broker that is down must not hold up a page that refreshes itself.
const BROKER_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Limits {
    /// For a whole request, with any wait for its turn.
    pub time: Duration,
    /// For the sorts, groups and joins of one request. The first two spill when they reach it.
    pub memory_bytes: usize,
    /// For all that one request takes.
    pub total_memory_bytes: usize,
    /// How many requests that read rows run at once. As many others may run beside them.
    pub readers: usize,
    /// For the rows of one response. Lambda allows 6 MB, after escaping them once more.
    pub result_bytes: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            time: Duration::from_secs(60),
            memory_bytes: 256 << 20,
            total_memory_bytes: 1 << 30,
            readers: 4,
            result_bytes: 2 << 20,
        }
    }
}

#[derive(Clone)]
pub struct Api {
    pub lake: Lake,
    pub limits: Limits,
    /// The server also runs the pipelines, and lasts long enough for counters to mean something.
    pub is_served: bool,
    definitions: Arc<Mutex<Arc<Definitions>>>,
}

impl Api {
    pub fn new(lake: Lake, limits: Limits, is_served: bool) -> Self {
        Self { lake, limits, is_served, definitions: Arc::default() }
    }

    pub async fn status(&self) -> Result<Status> {
        self.status_with(Some(BROKER_TIMEOUT)).await
    }

    pub async fn status_with(&self, broker_timeout: Option<Duration>) -> Result<Status> {
        let options = StatusOptions { broker_timeout, is_served: self.is_served };
        frazil_statements::status(&self.lake, &*self.definitions().await?, &options).await
    }

    /// The newest version, for one GET while it stays the same.
    pub async fn definitions(&self) -> Result<Arc<Definitions>> {
        let known = self.definitions.lock().clone();
        let Some(newer) = known.newer(&self.lake).await?.map(Arc::new) else { return Ok(known) };
        *self.definitions.lock() = newer.clone();
        Ok(newer)
    }

    pub async fn engine(&self) -> Result<QueryEngine> {
        let engine = QueryEngine::new(self.lake.clone(), self.definitions().await?);
        Ok(engine.with_limits(self.query_limits()))
    }

    pub fn session(&self) -> Session {
        Session::new(self.lake.clone()).restricted().with_limits(self.query_limits())
    }

    /// Time and rows are limited for the request as a whole.
    fn query_limits(&self) -> frazil_query::Limits {
        frazil_query::Limits { memory_bytes: Some(self.limits.memory_bytes), ..Default::default() }
    }

    /// Finds a table by the name in a URL.
    pub async fn table(&self, name: &str) -> Result<(TableRef, Table)> {
        let definitions = self.definitions().await?;
        let name = definitions.resolve_text(&Scope::default(), name)?;
        let lake = definitions.lake_for(&self.lake, name.catalog.as_deref()).await?;
        let table = lake.existing_table(&name.name).await?;
        Ok((name, table))
    }

    /// Leaves a job the time to commit within the request.
    pub fn job_deadline(&self) -> Deadline {
        Deadline::after(self.limits.time / 2)
    }
}

pub fn message(text: impl ToString) -> Json<Value> {
    Json(json!({ "message": text.to_string() }))
}

/// Always in quotes, since a column or a table may be named like a keyword.
pub fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}
