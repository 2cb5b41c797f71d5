//! Runs the statements that change stored rows.

use frazil_amend::{Amending, Leftovers, Target};
use frazil_base::{Error, ErrorKind, Result};
use frazil_definitions::syntax::{Amendment, Erasing, Name, QueryText};
use frazil_definitions::{Definitions, Scope, ScriptError, ScriptResult, Sink, TableRef};
use frazil_ingest::Ingestor;
use frazil_lake::Lake;

use crate::view_inputs::reached;
use crate::views::is_part_of;

pub(crate) struct AmendContext<'a> {
    pub lake: &'a Lake,
    pub all: &'a Definitions,
    pub scope: &'a Scope,
    pub options: Amending,
}

impl AmendContext<'_> {
    /// Finds the mistakes in its names and its condition. It reads no rows.
    pub async fn check(&self, amendment: &Amendment) -> ScriptResult<()> {
        match amendment {
            Amendment::Rewind { pipeline, .. } | Amendment::Rebuild { pipeline, .. } => {
                self.ingestor(pipeline).await.map(drop)
            }
            Amendment::Prune { table, .. } => self.target(table, None).await.map(drop),
            Amendment::Delete { table, condition } => {
                self.target(table, condition.as_ref()).await.map(drop)
            }
            Amendment::Erase { table, condition, .. } => {
                self.target(table, Some(condition)).await.map(drop)
            }
        }
    }

    pub async fn run(&self, amendment: &Amendment) -> ScriptResult<String> {
        let Self { lake, all, options, .. } = *self;
        let text = |table: &Option<Name>| table.as_ref().map(Name::to_string);
        let lines = match amendment {
            Amendment::Rewind { pipeline, table, time_ms } => {
                frazil_amend::rewind(
                    &self.ingestor(pipeline).await?,
                    *time_ms,
                    text(table).as_deref(),
                    options,
                )
                .await
            }
            Amendment::Rebuild { pipeline, table } => {
                frazil_amend::rebuild(
                    lake,
                    all,
                    &self.ingestor(pipeline).await?,
                    text(table).as_deref(),
                    options,
                )
                .await
            }
            Amendment::Prune { table, time_ms } => {
                frazil_amend::prune(&self.target(table, None).await?, *time_ms, options).await
            }
            Amendment::Delete { table, condition } => {
                let text = &all.expanded(condition.as_ref().map_or("TRUE", |it| &it.text))?;
                frazil_amend::delete(&self.target(table, condition.as_ref()).await?, text, options)
                    .await
            }
            Amendment::Erase { table, condition, manner } => {
                erase(
                    lake,
                    all,
                    &self.target(table, Some(condition)).await?,
                    &all.expanded(&condition.text)?,
                    *manner,
                    options,
                )
                .await
            }
        };
        Ok(lines?.join("\n"))
    }

    async fn ingestor(&self, pipeline: &Name) -> ScriptResult<Ingestor> {
        Ingestor::open(self.lake, self.all, &pipeline.to_string())
            .await
            .map_err(|error| pipeline.place.blame(error))
    }

    async fn target(&self, table: &Name, condition: Option<&QueryText>) -> ScriptResult<Target> {
        let open = async {
            Target::open(self.lake, self.all, &self.all.resolve(self.scope, &table.parts())?).await
        };
        let target = open.await.map_err(|error| table.place.blame(error))?;
        if let Some(condition) = condition {
            target.condition(&self.all.expanded(&condition.text)?).await.map_err(|error| {
                match error.kind() {
                    ErrorKind::Invalid | ErrorKind::NotFound => condition.locate(error),
                    _ => ScriptError::from(error),
                }
            })?;
        }
        Ok(target)
    }
}

/// Nothing tells which rows of such a table came from which.
fn copies_by_query(all: &Definitions, table: &TableRef) -> Vec<String> {
    let copy = |sink: &Sink| {
        let (copy, query) = (sink.target.table(), sink.contents.as_ref()?.strip_prefix("AS")?);
        let scope =
            Scope { catalog: copy.catalog.clone(), namespace: table.name.namespace.clone() };
        let reads_it =
            reached(all, query, &scope).ok()?.iter().any(|it| is_part_of(it, &table.to_string()));
        reads_it.then(|| {
            format!(
                "{copy} was made from {table} by CREATE TABLE … AS, and is not reached. Drop it."
            )
        })
    };
    all.sinks.values().filter_map(copy).collect()
}

/// A check that finds something left is an error, so that a script can rely on it.
pub async fn erase(
    lake: &Lake,
    all: &Definitions,
    target: &Target,
    condition: &str,
    manner: Erasing,
    options: Amending,
) -> Result<Vec<String>> {
    let copies = copies_by_query(all, target.name());
    if manner != Erasing::Check {
        let lines =
            frazil_amend::erase(lake, all, target, condition, manner == Erasing::Now, options);
        return Ok([lines.await?, copies].concat());
    }
    let Leftovers { found, doubts } =
        frazil_amend::check_erased(lake, all, target, condition).await?;
    let doubts = [doubts, copies].concat();
    match found.is_empty() {
        true => Ok(doubts.into_iter().chain(["Nothing is left.".to_owned()]).collect()),
        false => Err(Error::invalid(format_args!(
            "copies are left:\n{}",
            [found, doubts].concat().join("\n")
        ))),
    }
}
