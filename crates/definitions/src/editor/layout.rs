//! The options that sinks and materialized views share.

use std::collections::BTreeMap;

use super::options::{OptionReader, spelt_as_declared};
use crate::syntax::{Placed, Table, WrittenOption};
use crate::values::parse_bytes;
use crate::{Layout, ScriptResult, SortField, TableSettings};

const TARGET_FILE_SIZE: &str = "write.target-file-size-bytes";

/// Iceberg's properties for things that Frazil does in one way only.
const FIXED: [(&str, &str); 4] = [
    ("format", "parquet"),
    ("format-version", "2"),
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
        },
        iceberg_properties: read_iceberg_properties(reader)?,
    })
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
