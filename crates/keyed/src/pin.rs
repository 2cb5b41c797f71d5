//! A keyed table and its changelog, each at one version.
//!
//! The table is loaded first, so the changelog always covers the table's position.

use frazil_base::{Error, ErrorKind, Result};
use frazil_lake::catalog::TableName;
use frazil_lake::columns::{CHANGELOG_SUFFIX, ROW_HASH, VERSION, is_bookkeeping};
use frazil_lake::{Alteration, Appended, Cursor, Table, TableKind};

use crate::cut::Cut;

/// The name of the changelog among a keyed table's inputs.
pub(crate) const INPUT: &str = "changelog";

/// How far a keyed table has merged its changelog.
pub fn merged_cursor(table: &Table) -> Cursor {
    table.position().inputs.get(INPUT).cloned().unwrap_or_default()
}

pub async fn changelog_of(table: &Table) -> Result<Table> {
    let name = table.name().with_suffix(CHANGELOG_SUFFIX);
    let changelog = table.lake().table(&name).await?;
    changelog.filter(|changelog| changelog.kind() == TableKind::Changelog).ok_or_else(|| {
        Error::not_found(format_args!(
            "table {} has no changelog {name}. Apply its pipeline's definition again.",
            table.name()
        ))
    })
}

/// `None` for a changelog that is kept alone, and for a table that is no changelog.
pub async fn keyed_table_of(changelog: &Table) -> Result<Option<Table>> {
    let TableName { namespace, name } = changelog.name();
    let Some(name) = name.strip_suffix(CHANGELOG_SUFFIX) else { return Ok(None) };
    if changelog.kind() != TableKind::Changelog {
        return Ok(None);
    }
    let table = changelog.lake().table(&TableName::new(namespace, name)).await?;
    Ok(table.filter(|table| table.kind() == TableKind::Keyed))
}

#[derive(Clone)]
pub(crate) struct Pin {
    pub table: Table,
    pub changelog: Table,
    pub key: Vec<String>,
    pub unmerged: Appended,
}

impl Pin {
    pub async fn new(table: Table) -> Result<Self> {
        let cut = Cut::of(&table).await?;
        Self::at(table, &cut).await
    }

    pub async fn at(table: Table, cut: &Cut) -> Result<Self> {
        let (name, key) = (table.name(), table.key());
        if table.kind() != TableKind::Keyed || key.is_empty() {
            return Err(Error::invalid(format_args!("table {name} is not a keyed table")));
        }
        let changelog = changelog_of(&table).await?;
        let unmerged = changelog.appended_since(&merged_cursor(&table)).await;
        let unmerged = unmerged.map_err(|error| match error.kind() {
            ErrorKind::HistoryLost => Error::history_lost(format_args!(
                "{error}. If a table was rolled back, undo that. Otherwise: {}",
                how_to_rebuild(name)
            )),
            _ => error,
        })?;
        Ok(Self { table, changelog, key, unmerged: cut.limit(unmerged) })
    }
}

/// What gives a keyed table the columns of its changelog.
pub fn catching_up(changelog: &Table) -> Alteration {
    let columns = changelog.arrow_schema().fields().iter();
    let own = columns.filter(|column| column.name() == VERSION || !is_bookkeeping(column.name()));
    changelog.alteration_for_copy(own.cloned().collect())
}

/// Whether two versions of a table have the same columns, and none came and went between them.
/// The schema's id alone does not say so: Iceberg gives an equal schema its old id.
pub fn has_kept_columns(before: &Table, now: &Table) -> bool {
    let ids = |table: &Table| (table.schema().schema_id(), table.metadata().last_column_id());
    ids(before) == ids(now)
}

/// A keyed table that reads in the columns which its next merge gives it.
pub fn following(table: &Table, changelog: &Table) -> Result<Table> {
    table.as_altered(&catching_up(changelog))
}

/// Whether the source has no key, so that the table counts equal rows.
pub fn is_counted(table: &Table) -> bool {
    table.key() == [ROW_HASH]
}

pub(crate) fn how_to_rebuild(table: &TableName) -> String {
    format!(
        "drop table {table}, apply its pipeline's definition again, and have the source send \
         every row anew with a snapshot."
    )
}
