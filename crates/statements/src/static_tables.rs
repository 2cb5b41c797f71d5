//! Fills the tables of `CREATE TABLE … AS` and `CREATE TABLE … FROM`.

use frazil_base::{Context, Result};
use frazil_definitions::syntax::Contents;
use frazil_definitions::{Action, Change, Column, Scope, ScriptResult, Sink};
use frazil_query::{Limits, QueryEngine};
use frazil_refresh::Filling;
use futures::{StreamExt, stream};
use sha2::{Digest, Sha256};

use crate::reconcile::Reconciler;
use crate::view_inputs::reached;

/// How a script runs the queries that fill tables.
#[derive(Clone, Copy, Default)]
pub(crate) struct Running {
    pub limits: Limits,
    /// The tables get only their columns.
    pub is_rehearsal: bool,
}

impl Reconciler {
    /// Each after those that its query reads.
    pub(crate) async fn fill_all(
        &self,
        changes: &mut [Change],
        running: Running,
    ) -> ScriptResult<()> {
        let mut waiting = Vec::from_iter(changes.iter_mut().filter(|it| it.contents.is_some()));
        while !waiting.is_empty() {
            let is_ready = |change: &Change| {
                let Some(Contents::Query(query, scope)) = &change.contents else { return true };
                let read = reached(&self.after, &query.text, scope).unwrap_or_default();
                let mut others = waiting.iter().filter(|it| it.name != change.name);
                !others.any(|other| read.iter().any(|it| it.to_string() == other.name))
            };
            let next = waiting.iter().position(|it| is_ready(it)).unwrap_or(0);
            self.fill(waiting.remove(next), running).await?;
        }
        Ok(())
    }

    /// A file is loaded again when its bytes change, and a query when its statement does.
    async fn fill(&self, change: &mut Change, running: Running) -> ScriptResult<()> {
        let (Some(contents), Some(sink)) = (&change.contents, self.after.sinks.get(&change.name))
        else {
            return Ok(());
        };
        let outcome =
            self.fill_from(sink, contents, change.action == Action::Updated, running).await;
        let has_filled = outcome.map_err(|error| match contents {
            Contents::Query(query, _) => query.locate(error),
            Contents::File { written, .. } => change.place.blame(error.during(written)),
        })?;
        if has_filled && change.action == Action::Unchanged {
            change.action = Action::Updated;
        }
        Ok(())
    }

    async fn fill_from(
        &self,
        sink: &Sink,
        contents: &Contents,
        is_updated: bool,
        running: Running,
    ) -> Result<bool> {
        let mut digest =
            Sha256::new_with_prefix(serde_json::to_vec(sink).or_internal("a table's definition")?);
        if let Contents::File { path, .. } = contents {
            let copied = std::fs::File::open(path)
                .and_then(|mut file| std::io::copy(&mut file, &mut digest));
            copied.or_invalid("cannot read it")?;
        }
        let (name, stamp) = (sink.target.table(), hex::encode(&digest.finalize()[..12]));
        let filling = Filling {
            lake: &self.lake_of(name).await?,
            name: &name.name,
            layout: &sink.layout,
            stamp,
        };
        if filling.is_done().await? && !is_updated {
            return Ok(false);
        }
        let (columns, rows) = match contents {
            Contents::File { path, .. } => {
                let rows = frazil_ingest::read_whole_file(
                    path,
                    sink.columns.iter().map(Column::to_field).collect(),
                )?;
                (rows.schema(), stream::iter([Ok(rows)]).boxed())
            }
            Contents::Query(query, scope) => self.rows_of(&query.text, scope, running).await?,
        };
        filling.fill(columns.fields(), rows).await.map(|_| true)
    }

    async fn rows_of(
        &self,
        query: &str,
        scope: &Scope,
        running: Running,
    ) -> Result<(arrow::datatypes::SchemaRef, frazil_lake::BatchStream)> {
        let limits = Limits { rows: None, ..running.limits };
        let engine = QueryEngine::new(self.lake.clone(), self.after.clone()).with_limits(limits);
        let columns = engine.columns(query, scope).await?;
        Ok(match running.is_rehearsal {
            true => (columns, stream::empty().boxed()),
            false => (columns, engine.query(query, scope).await?.boxed()),
        })
    }
}
