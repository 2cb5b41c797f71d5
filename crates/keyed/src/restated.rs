//! Changes that no source sent, made from rows of a keyed table.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, BooleanArray, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray,
};
use arrow::compute::{filter_record_batch, is_not_null};
use frazil_base::{Context, Result, Version};
use frazil_lake::batches::{columns_of, typed};
use frazil_lake::columns::{DELETED_AT, EVENT_TIME, OP, VERSION};

use crate::fold::Rank;
use crate::keeping::UTC;

const FAILED: &str = "cannot make changes of rows";

pub struct Deleting {
    pub(crate) key: Vec<String>,
    /// The last TRUNCATE, which would pass over a change below it.
    pub(crate) truncated: Option<Version>,
    pub(crate) now_us: i64,
    pub(crate) is_soft: bool,
}

impl Deleting {
    /// Each lies just above its row, so that any later change of the source wins. Rows that the table
    /// keeps as deleted give none.
    pub fn changes(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        let is_live = |row| {
            Some(
                rows.column_by_name(DELETED_AT)
                    .filter(|_| self.is_soft)
                    .is_none_or(|it| it.is_null(row)),
            )
        };
        let rows = &only(rows, &(0..rows.num_rows()).map(is_live).collect())?;
        let floor = self.truncated.map_or(0, |version| version.0);
        let versions = versions_of(rows)?.map(|version| version.0.max(floor) + 1);
        let times = TimestampMicrosecondArray::from_value(self.now_us, rows.num_rows());
        changes(rows, &self.key, "d", Int64Array::from_iter_values(versions), times)
    }
}

/// What carries `rows` into a rebuilt changelog. `place` gives the version for that of a row.
pub fn kept_changes(
    rows: &RecordBatch,
    key: &[String],
    is_soft: bool,
    place: impl Fn(Version) -> Version,
) -> Result<Vec<RecordBatch>> {
    let deleted_at = typed::<TimestampMicrosecondArray>(rows, DELETED_AT).ok().filter(|_| is_soft);
    let is_deleted = deleted_at.as_ref().map(|times| is_not_null(times));

    let deleted_at =
        |row| deleted_at.as_ref().filter(|it| it.is_valid(row)).map(|it| it.value(row));
    let (mut versions, mut times) = (Vec::new(), Vec::new());
    for (row, version) in versions_of(rows)?.enumerate() {
        versions.push(place(version).0 - i64::from(deleted_at(row).is_some()));
        times.push(deleted_at(row).unwrap_or(Rank::sent_us(version)));
    }
    let names = rows.schema_ref().fields().iter().map(|field| field.name().clone());
    let names =
        Vec::from_iter(names.filter(|name| name != VERSION && !(is_soft && name == DELETED_AT)));
    let reads = changes(rows, &names, "r", versions.into(), times.into())?;
    let Some(is_deleted) = is_deleted else { return Ok(vec![reads]) };
    let gone = only(&reads, &is_deleted.or_internal(FAILED)?)?;
    let versions = Int64Array::from_iter_values(versions_of(&gone)?.map(|version| version.0 + 1));
    let deletes = changes(&gone, key, "d", versions, typed(&gone, EVENT_TIME)?)?;
    Ok(vec![reads, deletes])
}

fn only(rows: &RecordBatch, wanted: &BooleanArray) -> Result<RecordBatch> {
    filter_record_batch(rows, wanted).or_internal(FAILED)
}

/// A row that another engine wrote has none, and is older than every change.
fn versions_of(rows: &RecordBatch) -> Result<impl Iterator<Item = Version> + use<>> {
    let versions = Vec::from_iter(&typed::<Int64Array>(rows, VERSION)?);
    Ok(versions.into_iter().map(|version| Version(version.unwrap_or(1))))
}

fn changes(
    rows: &RecordBatch,
    names: &[String],
    op: &str,
    versions: Int64Array,
    times: TimestampMicrosecondArray,
) -> Result<RecordBatch> {
    let own: [(&str, ArrayRef); 3] = [
        (OP, Arc::new(StringArray::new_repeated(op, rows.num_rows()))),
        (VERSION, Arc::new(versions)),
        (EVENT_TIME, Arc::new(times.with_timezone(UTC))),
    ];
    let values = names.iter().map(String::as_str).zip(columns_of(rows, names)?);
    RecordBatch::try_from_iter(values.chain(own)).or_internal(FAILED)
}
