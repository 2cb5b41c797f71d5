//! The options that sinks and materialized views share.

use std::collections::BTreeMap;

use super::options::{OptionReader, spelt_as_declared};
use crate::syntax::{Placed, Table, WrittenOption};
use crate::values::parse_bytes;
use crate::{KeepingSettings, Layout, ScriptResult, SortField, TableSettings};

const TARGET_FILE_SIZE: &str = "write.target-file-size-bytes";

/// Iceberg's properties for things that Frazil does in one way only.
const FIXED: [(&str, &str); 3] = [
    ("format", "parquet"),
    ("write.format.default", "parquet"),
    ("write.parquet.compression-codec", "zstd"),
];

/// `schedule_names` spell the option that says when the table is compacted.
pub(super) fn read_layout(
    table: &Table,
    reader: &mut OptionReader,
    schedule_names: &[&str],
) -> ScriptResult<Layout> {
    let declared: Vec<&str> =
        table.columns.iter().map(|column| column.value.name.as_str()).collect();
    for Placed { value: field, place } in &table.partitioning {
        require_column(&field.column, *place, &declared)?;
    }
    let sort_order = reader.take(&["sort_order", "sorted_by", "sort_by"])?;
    Ok(Layout {
        partitioning: table.partitioning.iter().map(|field| field.value.clone()).collect(),
        sort_order: sort_order
            .map_or(Ok(Vec::new()), |option| read_sort_order(&option, &declared))?,
        settings: TableSettings {
            retention_ms: reader.duration_ms(&["retention"])?,
            changelog_retention_ms: reader.duration_ms(&["changelog.retention"])?,
            snapshot_retention_ms: reader.duration_ms(&["snapshot.retention"])?,
            consumer_retention_ms: reader.duration_ms(&["consumer.retention"])?,
            cleanup_grace_ms: reader.duration_ms(&["cleanup.grace"])?,
            schedule: reader.schedule(schedule_names)?,
            is_copy_on_write: read_copy_on_write(reader)?,
            format_version: reader.choice(&["format-version"], &[("2", 2), ("3", 3)])?,
            keeping: KeepingSettings::default(),
        },
        iceberg_properties: read_iceberg_properties(reader)?,
    })
}

/// Iceberg has a property for each kind of statement, and Frazil one way of changing rows.
fn read_copy_on_write(reader: &mut OptionReader) -> ScriptResult<bool> {
    let mut chosen = None;
    for option in reader.take_all(&["write.merge.mode", "write.update.mode", "write.delete.mode"]) {
        let mode = option.choice(&[("copy-on-write", true), ("merge-on-read", false)])?;
        if *chosen.get_or_insert(mode) != mode {
            return Err(
                option.refuse("merges, updates and deletes have one mode. Make them agree.")
            );
        }
    }
    Ok(chosen == Some(true))
}

/// The options of a keyed table.
pub(super) fn read_keeping(
    table: &Table,
    reader: &mut OptionReader,
) -> ScriptResult<KeepingSettings> {
    let declared = Vec::from_iter(table.columns.iter().map(|column| column.value.name.as_str()));
    let column = |option: WrittenOption| {
        let name = option.value.trim().trim_matches(['"', '`']);
        require_column(name, option.place, &declared).map(|()| name.to_owned())
    };
    let keeping = KeepingSettings {
        has_soft_deletes: reader.choice(&["deletes"], &[("hard", false), ("soft", true)])?
            == Some(true),
        has_history: reader.flag(&["history"])? == Some(true),
        history_retention_ms: reader.duration_ms(&["history.retention"])?,
        order_by: reader.take(&["upsert.order_by"])?.map(column).transpose()?,
        keeps_first: reader.choice(&["upsert.keep"], &[("last", false), ("first", true)])?
            == Some(true),
    };
    match keeping.history_retention_ms.is_some() && !keeping.has_history {
        true => Err(reader.missing("'history.retention'", "history = 'true'")),
        false => Ok(keeping),
    }
}

/// Ingest adds the columns that start with `_`, and a dot may lead into a ROW.
fn require_column(name: &str, place: crate::LineColumn, declared: &[&str]) -> ScriptResult<()> {
    if name.starts_with('_') || name.contains('.') {
        return Ok(());
    }
    spelt_as_declared(&[Placed { value: name.to_owned(), place }], declared).map(drop)
}

fn read_sort_order(option: &WrittenOption, declared: &[&str]) -> ScriptResult<Vec<SortField>> {
    let field = |item: &str| {
        let (column, descending) = match item.rsplit_once(' ') {
            Some((column, word)) if word.eq_ignore_ascii_case("asc") => (column, false),
            Some((column, word)) if word.eq_ignore_ascii_case("desc") => (column, true),
            _ => (item, false),
        };
        let column = column.trim().trim_matches(['"', '`']);
        require_column(column, option.place, declared)?;
        Ok(SortField { column: column.to_owned(), descending })
    };
    option.list().map(field).collect()
}

fn read_iceberg_properties(reader: &mut OptionReader) -> ScriptResult<BTreeMap<String, String>> {
    for (name, only) in FIXED {
        reader.choice(&[name], &[(only, ())])?;
    }
    let size = reader.parse(&["target_file_size", TARGET_FILE_SIZE], parse_bytes)?;
    let mut properties: BTreeMap<_, _> =
        size.map(|bytes| (TARGET_FILE_SIZE.to_owned(), bytes.to_string())).into_iter().collect();
    // These are for other engines. None of them says where files go.
    let stems =
        ["write.parquet.", "write.metadata.metrics.", "write.distribution.", "read.", "commit."];
    let passed_on = reader.take_where(|name| stems.iter().any(|stem| name.starts_with(stem)));
    properties.extend(passed_on.into_iter().map(|option| (option.name, option.value)));
    Ok(properties)
}
