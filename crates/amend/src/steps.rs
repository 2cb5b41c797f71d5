//! How an erasure reaches each table that pipelines have made of the one it names.

use frazil_base::Result;
use frazil_definitions::Definitions;
use frazil_ingest::{Amending, Ingestor};
use frazil_lake::columns::OFFSET;
use frazil_lake::{Lake, SourceId, Table};

use crate::target::Target;

/// A table that loses rows.
pub(crate) struct Step {
    pub target: Target,
    pub way: Way,
}

pub(crate) enum Way {
    /// It has the condition's columns. A copy of a changelog also has the key's, which these are.
    Matching {
        copied_key: Vec<String>,
    },
    Rebuilt(Box<Ingestor>),
    /// It is unknown which of its rows came from the erased ones, for this reason.
    Unknown(&'static str),
}

/// `target`, and each table of a chained pipeline after the one that it reads.
pub(crate) async fn steps(
    lake: &Lake,
    all: &Definitions,
    target: &Target,
    condition: &str,
) -> Result<Vec<Step>> {
    let columns = target.condition(condition).await?.columns;
    let mut key = target.log.key();
    if columns.iter().all(|it| key.contains(it)) {
        key.clear();
    }
    let needed = [columns, key.clone()].concat();
    let first = Step { target: target.clone(), way: Way::Matching { copied_key: Vec::new() } };
    let (mut steps, mut next) = (vec![first], 0);
    while let Some(step) = steps.get(next) {
        next += 1;
        let has_columns = match step.way {
            Way::Unknown(_) => continue,
            ref way => matches!(way, Way::Matching { .. }),
        };
        for (reader, target) in step.target.readers(lake, all).await? {
            let is_passed_on = has_columns
                && has_always_had(&target.log, &needed)
                && reader.passes_on(&needed).await?;
            let way = match is_passed_on {
                true => Way::Matching { copied_key: key.clone() },
                false => rebuilding(reader, &target.log).await?,
            };
            steps.push(Step { target, way });
        }
    }
    Ok(steps)
}

/// A table is made with its bookkeeping, so a column that came later has a higher id than that.
fn has_always_had(table: &Table, columns: &[String]) -> bool {
    let id = |name: &str| table.column(name).ok().map(|column| column.id);
    columns.iter().all(|name| id(name).is_some_and(|own| Some(own) < id(OFFSET)))
}

async fn rebuilding(reader: Ingestor, table: &Table) -> Result<Way> {
    let pipeline = &reader.spec().pipeline;
    let is_earlier = |id: SourceId| {
        id.pipeline == pipeline.position_name() && id.generation != pipeline.generation()
    };
    if table.position().inputs.keys().filter_map(|name| name.parse().ok()).any(is_earlier) {
        return Ok(Way::Unknown("its source was reset"));
    }
    match reader.rebuild(None, Amending { dry_run: true, ..Amending::default() }).await {
        Ok(_) => Ok(Way::Rebuilt(Box::new(reader))),
        Err(error) if error.kind() == frazil_base::ErrorKind::Invalid => {
            Ok(Way::Unknown("retention has removed rows from its source"))
        }
        Err(error) => Err(error),
    }
}

/// What is left to do about a table whose way is unknown.
pub(crate) fn remedy(target: &Target, why: &str) -> String {
    format!(
        "{0} lacks the condition's columns, and cannot be rebuilt since {why}. Erase from {0} with a \
         condition of its own.",
        target.name
    )
}
