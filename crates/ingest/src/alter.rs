//! Renames and drops columns, which answers whether a column that came is one that went.

use frazil_base::stored::Stored;
use frazil_base::{Error, Result};
use frazil_definitions::{ColumnChange, Definitions, did_you_mean};
use frazil_formats::Shape;
use frazil_keyed::{Live, keyed_table_of, prepare_history};
use frazil_lake::columns::{CHANGELOG_SUFFIX, DELETED_AT, ROW_HASH, SHARD, is_bookkeeping};
use frazil_lake::{Alteration, Lake, Table, TableKind};

use crate::Ingestor;
use crate::route::SHAPE_PREFIX;

/// Returns whether anything changed. A keyed table and its changelog go together, whichever is
/// named. If it fails between the two, running it again ends the work.
pub async fn alter_column(lake: &Lake, change: &ColumnChange) -> Result<bool> {
    let name = &change.table.name;
    let changelog = lake.table(&name.with_suffix(CHANGELOG_SUFFIX)).await?;
    let log = match changelog.filter(|table| table.kind() == TableKind::Changelog) {
        Some(changelog) => changelog,
        None => lake.existing_table(name).await?,
    };
    if !log.kind().is_log() {
        return Err(Error::invalid(format_args!(
            "no pipeline has written {name}. Change its definition, or use the engine that writes it."
        )));
    }
    let keyed = keyed_table_of(&log).await?;
    let has_column = |table: &&Table| column_named(table, &change.column).is_some();
    let tables = Vec::from_iter([&log].into_iter().chain(&keyed).filter(has_column));
    let is_done = change.if_exists
        || change.new_name.as_ref().is_some_and(|it| column_named(&log, it).is_some());
    if tables.is_empty() && !is_done {
        let hint =
            did_you_mean(&change.column, log.arrow_schema().fields().iter().map(|it| it.name()));
        return Err(Error::not_found(format_args!(
            "table {name} has no column {}.{hint}",
            change.column
        )));
    }
    let mut is_changed = false;
    for table in tables {
        let altered = table.alter(|table| alteration(table, change)).await?;
        is_changed |= altered.schema().schema_id() != table.schema().schema_id();
    }
    if let Some(keyed) = keyed.filter(|_| is_changed) {
        let live = Live::open(keyed.reload().await?).await?;
        prepare_history(&keyed, live.changelog()).await?;
        live.publish().await?;
    }
    Ok(is_changed)
}

fn column_named<'t>(table: &'t Table, name: &str) -> Option<&'t String> {
    let mut names = table.arrow_schema().fields().iter().map(|field| field.name());
    names.find(|own| own.to_lowercase() == name.to_lowercase())
}

fn alteration(table: &Table, change: &ColumnChange) -> Result<Alteration> {
    let mut alteration = Alteration::default();
    let Some(column) = column_named(table, &change.column) else { return Ok(alteration) };
    let refused = |why: String| Err(Error::invalid(format_args!("table {}: {why}", table.name())));
    let is_own = |name: &&String| {
        is_bookkeeping(name) || [SHARD, ROW_HASH, DELETED_AT].contains(&name.as_str())
    };
    if let Some(own) = [column].into_iter().chain(&change.new_name).find(is_own) {
        return refused(format!("{own} is a column of Frazil's own."));
    }
    match &change.new_name {
        Some(name) if column_named(table, name).is_some_and(|other| other != column) => {
            return refused(format!(
                "it has a column {name} already. Drop that first, or use another name."
            ));
        }
        Some(name) => drop(alteration.renamed.insert(column.clone(), name.clone())),
        None if table.key().contains(column) => {
            return refused(format!("{column} is part of its key. For another key, rebuild it."));
        }
        None => {
            alteration.dropped.insert(column.clone());
            let properties = table.metadata().properties().iter();
            for (property, json) in properties.filter(|(name, _)| name.starts_with(SHAPE_PREFIX)) {
                let mut shape = Shape::from_json(json.as_bytes())?;
                shape.drop_column(column);
                alteration.properties.insert(property.clone(), Some(shape.to_json()?));
            }
        }
    }
    Ok(alteration)
}

/// A pipeline that still gives the column, and so would add it again.
pub async fn pipeline_writing(
    lake: &Lake,
    all: &Definitions,
    change: &ColumnChange,
) -> Result<Option<String>> {
    for pipeline in all.pipelines.keys() {
        let ingestor = Ingestor::open(lake, all, pipeline).await?;
        for route in
            ingestor.known_routes().await?.iter().filter(|it| *it.spec.table() == change.table)
        {
            if let Ok(Some((_, plan))) = ingestor.planned(route).await
                && plan
                    .transform
                    .as_ref()
                    .is_some_and(|it| it.columns.find(&change.column).is_some())
            {
                return Ok(Some(pipeline.clone()));
            }
        }
    }
    Ok(None)
}
