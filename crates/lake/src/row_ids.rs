//! Format 3's row lineage. A row inherits its id from its place in its file, so one that moves to
//! another file takes it along in a column.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array};
use arrow::datatypes::Int64Type;
use frazil_base::{Context, Result};
use iceberg::spec::{FormatVersion, NestedField, PrimitiveType};

use crate::{ScanFile, Table};

const ROW_ID: i32 = 2_147_483_540;
const LAST_UPDATED: i32 = 2_147_483_539;

pub(crate) fn is_lineage(field_id: i32) -> bool {
    [ROW_ID, LAST_UPDATED].contains(&field_id)
}

impl Table {
    pub(crate) fn is_format_3(&self) -> bool {
        self.metadata().format_version() == FormatVersion::V3
    }

    /// This version, for reading rows and writing them to other files as the same rows.
    pub fn for_moving_rows(&self) -> Result<Table> {
        if !self.is_format_3() || self.schema().field_by_id(ROW_ID).is_some() {
            return Ok(self.clone());
        }
        let lineage = [(ROW_ID, "_row_id"), (LAST_UPDATED, "_last_updated_sequence_number")]
            .map(|(id, name)| NestedField::optional(id, name, PrimitiveType::Long.into()).into());
        let schema = (**self.schema()).clone().into_builder().with_fields(lineage).build();
        self.in_schema(&Arc::new(schema.or_internal("cannot add row lineage")?))
    }
}

/// What a file's rows inherit where they state nothing.
#[derive(Clone, Copy)]
pub(crate) struct Inheritance {
    first_row_id: Option<i64>,
    sequence: i64,
}

impl Inheritance {
    pub fn of(file: &ScanFile) -> Self {
        Self { first_row_id: file.file().first_row_id(), sequence: file.sequence() }
    }

    /// A file from before the table's upgrade has nothing to give until its next commit.
    pub fn complete(self, field_id: i32, stored: &ArrayRef, positions: &[u64]) -> ArrayRef {
        let value = |(stored, position): (Option<i64>, &u64)| {
            let inherited = |first| match field_id {
                ROW_ID => first + *position as i64,
                _ => self.sequence,
            };
            stored.or(self.first_row_id.map(inherited))
        };
        let stored = stored.as_primitive::<Int64Type>().iter();
        Arc::new(Int64Array::from_iter(stored.zip(positions).map(value)))
    }
}
