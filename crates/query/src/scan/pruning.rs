//! Rules out files and row groups by their partition and their column bounds.
//!
//! Whatever is unknown keeps a file. The query still filters every row that is read.

use std::collections::HashSet;

use arrow::array::{ArrayRef, BooleanArray, UInt64Array};
use arrow::datatypes::DataType;
use datafusion::catalog::Session;
use datafusion::common::pruning::PruningStatistics;
use datafusion::common::{Column, DFSchema, ScalarValue};
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::utils::conjunction;
use datafusion::physical_optimizer::pruning::PruningPredicate;
use frazil_lake::{Bounds, OpenFile, ScanFile, Table};
use iceberg::spec::{Datum, Literal, NestedField, PrimitiveLiteral, Transform};
use iceberg::transform::create_transform_function;

const HOUR_MICROS: i64 = 3_600_000_000;

pub struct Pruner {
    table: Table,
    predicate: Option<PruningPredicate>,
}

impl Pruner {
    /// For the rows that pass all of `filters`.
    pub fn new(table: &Table, filters: &[Expr], session: &dyn Session) -> Self {
        let schema = table.arrow_schema();
        let predicate = || {
            let filter = conjunction(filters.iter().cloned().map(unnormalize_col))?;
            let columns = DFSchema::try_from(schema.clone()).ok()?;
            let filter = session.create_physical_expr(filter, &columns).ok()?;
            PruningPredicate::try_new(filter, schema.clone()).ok()
        };
        Self { table: table.clone(), predicate: predicate() }
    }

    pub fn retain_files<T>(&self, items: &mut Vec<T>, file_of: impl Fn(&T) -> &ScanFile) {
        let mut kept = self.keep(Parts::Files(items.iter().map(file_of).collect())).into_iter();
        items.retain(|_| kept.next().unwrap_or(true));
    }

    /// The row groups of `file` that may hold such rows.
    pub fn row_groups(&self, file: &ScanFile, opened: &OpenFile) -> Vec<usize> {
        let kept = self.keep(Parts::RowGroups(file, opened));
        (0..kept.len()).filter(|group| kept[*group]).collect()
    }

    fn keep(&self, parts: Parts) -> Vec<bool> {
        let known = Known { table: &self.table, parts };
        let count = known.num_containers();
        let predicate = self.predicate.as_ref().filter(|_| count > 0);
        predicate.and_then(|it| it.prune(&known).ok()).unwrap_or_else(|| vec![true; count])
    }
}

enum Parts<'a> {
    Files(Vec<&'a ScanFile>),
    RowGroups(&'a ScanFile, &'a OpenFile),
}

struct Known<'a> {
    table: &'a Table,
    parts: Parts<'a>,
}

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Lower,
    Upper,
}

impl Known<'_> {
    fn column(&self, column: &Column) -> Option<(&NestedField, &DataType)> {
        let data_type = self.table.arrow_schema().field_with_name(&column.name).ok()?.data_type();
        let field = self.table.column(&column.name).ok()?;
        field.field_type.is_primitive().then_some((field, data_type))
    }

    fn bounds(&self, field: &NestedField) -> Vec<(&ScanFile, Bounds)> {
        match &self.parts {
            Parts::Files(files) => files.iter().map(|file| (*file, file.bounds(field))).collect(),
            Parts::RowGroups(file, opened) => {
                opened.bounds(field).into_iter().map(|bounds| (*file, bounds)).collect()
            }
        }
    }

    fn limits(&self, column: &Column, side: Side) -> Option<ArrayRef> {
        let (field, data_type) = self.column(column)?;
        let unknown = ScalarValue::try_from(data_type).ok()?;
        let limit = |(file, bounds): (&ScanFile, Bounds)| {
            // Bounds leave NaN out, and comparisons put it above every number.
            if data_type.is_floating() && file.file().nan_value_counts().get(&field.id) != Some(&0)
            {
                return None;
            }
            let stated = if side == Side::Lower { bounds.lower } else { bounds.upper };
            let stated = stated.as_ref().map(Datum::literal).cloned();
            scalar(&stated.or_else(|| self.partition_limit(file, field, side))?, data_type)
        };
        let limits = self.bounds(field).into_iter().map(limit);
        ScalarValue::iter_to_array(limits.map(|limit| limit.unwrap_or_else(|| unknown.clone())))
            .ok()
    }

    /// Each transform of `field` that `file` is partitioned by, with the file's value for it.
    fn partition_values<'a>(
        &'a self,
        file: &'a ScanFile,
        field: &'a NestedField,
    ) -> impl Iterator<Item = (Transform, &'a PrimitiveLiteral)> {
        let spec = self.table.metadata().partition_spec_by_id(file.spec_id());
        let parts = spec.into_iter().flat_map(|spec| spec.fields());
        parts.zip(file.file().partition().iter()).filter_map(|(part, value)| match value {
            Some(Literal::Primitive(value)) if part.source_id == field.id => {
                Some((part.transform, value))
            }
            _ => None,
        })
    }

    /// For files whose writer stated no bounds.
    fn partition_limit(
        &self,
        file: &ScanFile,
        field: &NestedField,
        side: Side,
    ) -> Option<PrimitiveLiteral> {
        self.partition_values(file, field).find_map(|(transform, value)| {
            let (number, length) = match (transform, value) {
                (Transform::Identity, _) => return Some(value.clone()),
                (Transform::Hour, PrimitiveLiteral::Int(hour @ 0..)) => (hour, HOUR_MICROS),
                (Transform::Day, PrimitiveLiteral::Int(day @ 0..)) => (day, 24 * HOUR_MICROS),
                _ => return None,
            };
            let is_upper = i64::from(side == Side::Upper);
            let end = (i64::from(*number) + is_upper).checked_mul(length)?;
            Some(PrimitiveLiteral::Long(end - is_upper))
        })
    }
}

impl PruningStatistics for Known<'_> {
    fn num_containers(&self) -> usize {
        match &self.parts {
            Parts::Files(files) => files.len(),
            Parts::RowGroups(_, opened) => opened.row_groups().len(),
        }
    }

    fn min_values(&self, column: &Column) -> Option<ArrayRef> {
        self.limits(column, Side::Lower)
    }

    fn max_values(&self, column: &Column) -> Option<ArrayRef> {
        self.limits(column, Side::Upper)
    }

    fn null_counts(&self, column: &Column) -> Option<ArrayRef> {
        let bounds = self.bounds(self.column(column)?.0).into_iter();
        Some(std::sync::Arc::new(bounds.map(|(_, bounds)| bounds.nulls).collect::<UInt64Array>()))
    }

    fn row_counts(&self) -> Option<ArrayRef> {
        let counts: UInt64Array = match &self.parts {
            Parts::Files(files) => files.iter().map(|file| file.rows()).collect(),
            Parts::RowGroups(_, opened) => {
                opened.row_groups().iter().map(|rows| rows.end - rows.start).collect()
            }
        };
        Some(std::sync::Arc::new(counts))
    }

    /// `false` for a file whose bucket holds none of `values`. Bounds cannot show that.
    fn contained(&self, column: &Column, values: &HashSet<ScalarValue>) -> Option<BooleanArray> {
        let (Parts::Files(files), (field, data_type)) = (&self.parts, self.column(column)?) else {
            return None;
        };
        let values = ScalarValue::iter_to_array(values.iter().cloned()).ok()?;
        let is_elsewhere = |(transform, bucket): (Transform, &PrimitiveLiteral)| {
            let (Transform::Bucket(_), PrimitiveLiteral::Int(bucket)) = (transform, bucket) else {
                return None;
            };
            let buckets = create_transform_function(&transform).ok()?.transform(values.clone());
            let buckets = buckets.ok()?;
            let buckets = datafusion::common::cast::as_int32_array(&buckets).ok()?;
            buckets.iter().all(|found| found.is_some_and(|it| it != *bucket)).then_some(false)
        };
        let verdict = |file: &&ScanFile| self.partition_values(file, field).find_map(is_elsewhere);
        (values.data_type() == data_type).then(|| files.iter().map(verdict).collect())
    }
}

fn scalar(value: &PrimitiveLiteral, data_type: &DataType) -> Option<ScalarValue> {
    use {PrimitiveLiteral as Stored, ScalarValue as Value};
    Some(match (value, data_type) {
        (Stored::Boolean(value), DataType::Boolean) => Value::from(*value),
        (Stored::Int(value), DataType::Int32 | DataType::Int64 | DataType::Date32) => {
            Value::from(*value).cast_to(data_type).ok()?
        }
        (Stored::Long(value), DataType::Int64 | DataType::Time64(_)) => {
            Value::from(*value).cast_to(data_type).ok()?
        }
        (
            Stored::Long(value),
            DataType::Timestamp(arrow::datatypes::TimeUnit::Microsecond, zone),
        ) => Value::TimestampMicrosecond(Some(*value), zone.clone()),
        // Writers disagree on the sign of a zero bound.
        (Stored::Float(value), DataType::Float32) if value.0 != 0.0 => Value::from(value.0),
        (Stored::Double(value), DataType::Float64) if value.0 != 0.0 => Value::from(value.0),
        (Stored::String(value), DataType::Utf8) => Value::from(value.as_str()),
        (Stored::Binary(value), DataType::LargeBinary) => Value::LargeBinary(Some(value.clone())),
        (Stored::Int128(value), DataType::Decimal128(precision, scale)) => {
            Value::Decimal128(Some(*value), *precision, *scale)
        }
        _ => return None,
    })
}
