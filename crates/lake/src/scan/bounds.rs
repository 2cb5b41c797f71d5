//! What is known of a column's values in a file or a row group without reading them.

use iceberg::spec::{Datum, NestedField, PrimitiveLiteral, PrimitiveType};
use parquet::file::metadata::RowGroupMetaData;
use parquet::file::statistics::Statistics;

use super::ScanFile;

/// `None` means unknown. The bounds leave out NULL and NaN, and need not be values that occur.
#[derive(Clone, Debug)]
pub struct Bounds {
    pub lower: Option<Datum>,
    pub upper: Option<Datum>,
    pub nulls: Option<u64>,
    pub rows: u64,
}

impl Bounds {
    pub(crate) fn unknown(rows: u64) -> Self {
        Self { lower: None, upper: None, nulls: None, rows }
    }

    pub(crate) fn of_chunk(group: &RowGroupMetaData, leaf: usize, kind: &PrimitiveType) -> Self {
        let rows = group.num_rows() as u64;
        let Some(statistics) = group.column(leaf).statistics() else { return Self::unknown(rows) };
        let datum = |bytes: Option<&[u8]>| stored_value(bytes?, statistics, kind);
        let (lower, upper) = (datum(statistics.min_bytes_opt()), datum(statistics.max_bytes_opt()));
        Self { lower, upper, nulls: statistics.null_count_opt(), rows }
    }

    /// Both bounds of an integer, date or time column.
    pub fn integers(&self) -> Option<(i64, i64)> {
        let integer = |datum: &Option<Datum>| match datum.as_ref()?.literal() {
            PrimitiveLiteral::Int(value) => Some(i64::from(*value)),
            PrimitiveLiteral::Long(value) => Some(*value),
            _ => None,
        };
        integer(&self.lower).zip(integer(&self.upper))
    }
}

impl ScanFile {
    /// In the column's present type, whatever it was when the file was written.
    pub fn bounds(&self, column: &NestedField) -> Bounds {
        let file = self.file();
        let widen = |datum: &Datum| {
            let kind = column.field_type.as_primitive_type()?;
            if datum.data_type() == kind {
                return Some(datum.clone());
            }
            Datum::try_from_bytes(&datum.to_bytes().ok()?, kind.clone()).ok()
        };
        Bounds {
            lower: file.lower_bounds().get(&column.id).and_then(widen),
            upper: file.upper_bounds().get(&column.id).and_then(widen),
            nulls: file.null_value_counts().get(&column.id).copied(),
            rows: file.record_count(),
        }
    }
}

fn stored_value(bytes: &[u8], statistics: &Statistics, kind: &PrimitiveType) -> Option<Datum> {
    let is_integer = matches!(statistics, Statistics::Int32(_) | Statistics::Int64(_));
    if matches!(statistics, Statistics::Int96(_))
        || (!is_integer && statistics.is_min_max_deprecated())
    {
        return None;
    }
    let mut bytes = bytes.to_vec();
    // Parquet's integers are little-endian, and Iceberg's decimals big-endian.
    if is_integer && matches!(kind, PrimitiveType::Decimal { .. }) {
        bytes.reverse();
    }
    Datum::try_from_bytes(&bytes, kind.clone()).ok().filter(|datum| !datum.is_nan())
}
