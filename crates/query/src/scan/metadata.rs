//! `t$snapshots` and `t$files`.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, BooleanArray, Int64Array, MapBuilder, RecordBatch, StringArray, StringBuilder,
    TimestampMillisecondArray,
};
use frazil_base::{Context, Result};
use frazil_lake::Table;
use iceberg::spec::{DataContentType, DataFile, SnapshotRef};

/// Every column is nullable, whatever the rows are.
pub(crate) fn batch<'a>(
    columns: impl IntoIterator<Item = (&'a str, ArrayRef)>,
) -> Result<RecordBatch> {
    let columns = columns.into_iter().map(|(name, column)| (name, column, true));
    RecordBatch::try_from_iter_with_nullable(columns).or_internal("cannot describe a table")
}

pub(crate) fn texts<T, S: AsRef<str>>(items: &[T], text: impl Fn(&T) -> Option<S>) -> ArrayRef {
    Arc::new(items.iter().map(text).collect::<StringArray>())
}

pub(crate) fn numbers<T>(items: &[T], number: impl Fn(&T) -> Option<i64>) -> ArrayRef {
    Arc::new(items.iter().map(number).collect::<Int64Array>())
}

/// Oldest first.
pub(crate) fn snapshots(table: &Table) -> Result<RecordBatch> {
    let mut all: Vec<&SnapshotRef> = table.metadata().snapshots().collect();
    all.sort_by_key(|snapshot| (snapshot.sequence_number(), snapshot.timestamp_ms()));
    let times = TimestampMillisecondArray::from_iter_values(all.iter().map(|s| s.timestamp_ms()));
    let current = table.metadata().current_snapshot_id();
    let is_current = all.iter().map(|snapshot| Some(Some(snapshot.snapshot_id()) == current));
    let total = |name: &'static str| {
        numbers(&all, |snapshot| snapshot.summary().additional_properties.get(name)?.parse().ok())
    };
    let mut summaries = MapBuilder::new(None, StringBuilder::new(), StringBuilder::new());
    for snapshot in &all {
        for (name, value) in BTreeMap::from_iter(&snapshot.summary().additional_properties) {
            summaries.keys().append_value(name);
            summaries.values().append_value(value);
        }
        summaries.append(true).or_internal("cannot list a snapshot's summary")?;
    }
    batch([
        ("committed_at", Arc::new(times.with_timezone_utc()) as ArrayRef),
        ("snapshot_id", numbers(&all, |snapshot| Some(snapshot.snapshot_id()))),
        ("parent_id", numbers(&all, |snapshot| snapshot.parent_snapshot_id())),
        ("sequence_number", numbers(&all, |snapshot| Some(snapshot.sequence_number()))),
        ("operation", texts(&all, |s| Some(s.summary().operation.as_str().to_owned()))),
        ("is_current", Arc::new(is_current.collect::<BooleanArray>())),
        ("added_records", total("added-records")),
        ("total_records", total("total-records")),
        ("total_data_files", total("total-data-files")),
        ("manifest_list", texts(&all, |snapshot| Some(snapshot.manifest_list().to_owned()))),
        ("summary", Arc::new(summaries.finish())),
    ])
}

/// Data files, oldest first, then the delete files that apply to them.
pub(crate) async fn files(table: &Table) -> Result<RecordBatch> {
    let data = table.files().await?;
    let deletes = data.iter().flat_map(|file| {
        file.deletes.iter().map(|it| (it.file().file_path(), (it.file(), file.spec_id(), None)))
    });
    let all: Vec<(&DataFile, i32, Option<i64>)> = data
        .iter()
        .map(|file| (file.file(), file.spec_id(), Some(file.sequence())))
        .chain(BTreeMap::from_iter(deletes).into_values())
        .collect();
    let partition = |(file, spec_id, _): &(&DataFile, i32, _)| {
        let spec = table.metadata().partition_spec_by_id(*spec_id)?;
        let is_readable = !spec.is_unpartitioned() && spec.partition_type(table.schema()).is_ok();
        is_readable.then(|| spec.partition_to_path(file.partition(), table.schema().clone()))
    };
    let content = |file: &DataFile| match file.content_type() {
        DataContentType::Data => "data",
        _ => "position_deletes",
    };
    batch([
        ("content", texts(&all, |(file, ..)| Some(content(file)))),
        ("file_path", texts(&all, |(file, ..)| Some(file.file_path().to_owned()))),
        ("partition", texts(&all, partition)),
        ("record_count", numbers(&all, |(file, ..)| file.record_count().try_into().ok())),
        (
            "file_size_in_bytes",
            numbers(&all, |(file, ..)| file.file_size_in_bytes().try_into().ok()),
        ),
        ("sequence_number", numbers(&all, |(.., sequence)| *sequence)),
    ])
}
