//! A keyed table and its changelog, each at one version.
//!
//! The table is loaded first, so the changelog always covers the table's position.

use frazil_base::{Error, ErrorKind, Result};
use frazil_lake::catalog::TableName;
use frazil_lake::columns::{CHANGELOG_SUFFIX, DELETED_AT, ROW_HASH, VERSION, is_bookkeeping};
use frazil_lake::{Alteration, Appended, Cursor, Table, TableKind};

use crate::cut::Cut;
use crate::keeping::{Keeping, time_field};
use crate::state::{FoldState, InPosition};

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
    /// Where the table goes on in the changelog.
    pub merged: Cursor,
    /// The changelog was replaced, and none of the table's rows counts.
    pub is_rebuilt: bool,
    pub unmerged: Appended,
}

impl Pin {
    pub async fn new(table: Table) -> Result<Self> {
        let cut = Cut::of(&table).await?;
        Self::at(table, &cut).await
    }

    pub async fn at(table: Table, cut: &Cut) -> Result<Self> {
        if table.kind() != TableKind::Keyed || table.key().is_empty() {
            return Err(Error::invalid(format_args!(
                "table {} is not a keyed table",
                table.name()
            )));
        }
        let changelog = changelog_of(&table).await?;
        Self::with(table, changelog, cut).await
    }

    pub async fn with(table: Table, changelog: Table, cut: &Cut) -> Result<Self> {
        let stored = merged_cursor(&table);
        let unmerged = changelog.appended_since(&stored).await;
        let unmerged = unmerged.map_err(|error| match error.kind() {
            ErrorKind::HistoryLost => Error::history_lost(format_args!(
                "{error}. If a table was rolled back, undo that. Otherwise: {}",
                how_to_rebuild(table.name())
            )),
            _ => error,
        })?;
        Ok(Self {
            key: key_of(&table, &changelog),
            merged: changelog.followed(&stored),
            is_rebuilt: changelog.is_rebuilt_since(&stored),
            unmerged: cut.limit(unmerged),
            table,
            changelog,
        })
    }
}

/// Until the first merge after a rebuild, only the changelog counts.
fn awaits_rebuild(table: &Table, changelog: &Table) -> bool {
    changelog.is_rebuilt_since(&merged_cursor(table))
}

pub(crate) fn key_of(table: &Table, changelog: &Table) -> Vec<String> {
    if awaits_rebuild(table, changelog) { changelog.key() } else { table.key() }
}

pub(crate) fn fold_state(table: &Table, changelog: &Table) -> Result<FoldState> {
    match awaits_rebuild(table, changelog) {
        true => Ok(FoldState::default()),
        false => FoldState::load(table.position()),
    }
}

/// What gives a keyed table the columns of its changelog.
pub fn catching_up(changelog: &Table) -> Alteration {
    let columns = changelog.arrow_schema().fields().iter();
    let own = columns.filter(|column| column.name() == VERSION || !is_bookkeeping(column.name()));
    let deleted_at = Keeping::of(changelog).is_soft.then(|| time_field(DELETED_AT).into());
    changelog.alteration_for_copy(own.cloned().chain(deleted_at).collect())
}

/// Whether two versions of a table have the same columns, and none came and went between them.
/// The schema's id alone does not say so: Iceberg gives an equal schema its old id.
pub fn has_kept_columns(before: &Table, now: &Table) -> bool {
    let ids = |table: &Table| (table.schema().schema_id(), table.metadata().last_column_id());
    ids(before) == ids(now)
}

/// A keyed table that reads in the columns which its next merge gives it.
pub fn following(table: &Table, changelog: &Table) -> Result<Table> {
    match awaits_rebuild(table, changelog) {
        true => table.as_replaced(&catching_up(changelog).columns),
        false => table.as_altered(&catching_up(changelog)),
    }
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
