//! What a table's options say about the row that a key keeps. The changelog's properties count.

use std::sync::Arc;

use arrow::array::{
    Array, AsArray, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray,
};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Int64Type, TimeUnit};
use frazil_base::{Context, Result, Version};
use frazil_lake::Table;
use frazil_lake::batches::{columns_of, typed};
use frazil_lake::columns::{DELETED_AT, EVENT_TIME, OP, VERSION};
use frazil_lake::settings::{KEEPS_FIRST, ORDER_BY, SOFT_DELETES};

use crate::fold::{Merit, Rank};

pub(crate) const UTC: &str = "+00:00";

pub(crate) fn time_field(name: &str) -> Field {
    Field::new(name, DataType::Timestamp(TimeUnit::Microsecond, Some(UTC.into())), true)
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Keeping {
    /// A deleted row stays, with its `_deleted_at`.
    pub is_soft: bool,
    pub order_by: Option<String>,
    pub keeps_first: bool,
}

impl Keeping {
    pub fn of(changelog: &Table) -> Self {
        let present = |name: &str| changelog.former_names().remove(name).unwrap_or(name.to_owned());
        let spelt = |name: String| {
            let mut names = changelog.arrow_schema().fields().iter().map(|field| field.name());
            names.find(|own| own.eq_ignore_ascii_case(&name)).cloned().unwrap_or(name)
        };
        Self {
            is_soft: changelog.property(SOFT_DELETES).is_some(),
            order_by: changelog.property(ORDER_BY).map(present).map(spelt),
            keeps_first: changelog.property(KEEPS_FIRST).is_some(),
        }
    }

    /// Whether a change may lose to an earlier one.
    pub fn is_ranked(&self) -> bool {
        self.order_by.is_some() || self.keeps_first
    }

    pub fn is_plain(&self) -> bool {
        *self == Self::default()
    }

    /// The types that `order_by` can have.
    pub fn can_order_by(data_type: &DataType) -> bool {
        data_type.is_signed_integer() || data_type.is_temporal()
    }

    /// What must be read of a stored row besides its key.
    pub(crate) fn row_columns(&self) -> impl Iterator<Item = &str> {
        self.order_by.as_deref().into_iter().chain(self.is_soft.then_some(DELETED_AT))
    }

    pub(crate) fn merits(&self, rows: &RecordBatch) -> Result<Merits> {
        let values = match &self.order_by {
            Some(name) => {
                let values =
                    cast(&columns_of(rows, std::slice::from_ref(name))?[0], &DataType::Int64);
                let values = values.or_invalid(format_args!("cannot order by {name}"))?;
                Some(values.as_primitive::<Int64Type>().clone())
            }
            None => None,
        };
        Ok(Merits { values, keeps_first: self.keeps_first })
    }

    /// Of a row of the keyed table.
    pub(crate) fn is_deleted(&self, rows: &RecordBatch, row: usize) -> bool {
        self.is_soft && rows.column_by_name(DELETED_AT).is_some_and(|times| times.is_valid(row))
    }
}

/// Of the rows of one batch.
pub(crate) struct Merits {
    values: Option<Int64Array>,
    keeps_first: bool,
}

impl Merits {
    /// NULL loses to every value.
    pub fn of(&self, row: usize) -> Merit {
        let value = self.values.as_ref().map_or(0, |values| match values.is_valid(row) {
            true if self.keeps_first => !values.value(row),
            true => values.value(row),
            false => i64::MIN,
        });
        Merit { value, wins_ties: !self.keeps_first }
    }
}

/// The columns of a changelog from which [`with_deleted_at`] works.
pub(crate) const DELETION: [&str; 3] = [OP, VERSION, EVENT_TIME];

/// Changes, with the time of each delete as `_deleted_at`.
pub(crate) fn with_deleted_at(changes: &RecordBatch) -> Result<RecordBatch> {
    let (ops, versions): (StringArray, Int64Array) =
        (typed(changes, OP)?, typed(changes, VERSION)?);
    let times: TimestampMicrosecondArray = typed(changes, EVENT_TIME)?;
    let deleted_at = times.iter().enumerate().map(|(row, time)| {
        (ops.value(row) == "d").then(|| time.unwrap_or(Rank::sent_us(Version(versions.value(row)))))
    });
    let deleted_at = Arc::new(TimestampMicrosecondArray::from_iter(deleted_at).with_timezone(UTC));
    let names = changes.schema_ref().fields().iter().map(|field| field.name().as_str());
    let columns =
        names.zip(changes.columns().iter().cloned()).chain([(DELETED_AT, deleted_at as _)]);
    RecordBatch::try_from_iter(columns).or_internal("cannot date deletes")
}
