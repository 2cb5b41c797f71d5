//! The source as the query sees it: the value's columns, with the `METADATA` ones in their places.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, Int64Array, LargeBinaryArray, LargeBinaryBuilder, MapBuilder, RecordBatch,
    StringArray, StringBuilder, TimestampMillisecondArray,
};
use arrow::datatypes::{DataType, Schema, SchemaRef};
use frazil_base::{Context, Result};
use frazil_definitions::{IngestSpec, MetadataKind};
use frazil_formats::Record;
use frazil_lake::schema::{conform_batch, from_arrow};

use super::rows::batch_of;

/// What Kafka knows of some rows besides their values.
#[derive(Clone, Copy)]
pub(crate) struct Envelope<'a> {
    pub topic: &'a str,
    pub partition: i32,
    pub records: &'a [Record],
    pub record_of_row: &'a [u32],
}

#[derive(Clone, Copy, PartialEq)]
enum Slot {
    Value(usize),
    Metadata(MetadataKind),
}

pub(crate) struct SourceLayout {
    pub schema: SchemaRef,
    slots: Vec<Slot>,
}

impl SourceLayout {
    pub(crate) fn new(spec: &IngestSpec, values: &Schema) -> Self {
        let in_value = values.fields().iter().enumerate();
        let mut columns: Vec<_> =
            in_value.map(|(index, field)| (Slot::Value(index), (**field).clone())).collect();
        for (place, column) in spec.source.columns.iter().enumerate() {
            if let Some(kind) = column.metadata {
                // A field of the same name that inference found gives way.
                columns.retain(|(_, field)| !field.name().eq_ignore_ascii_case(&column.name));
                columns.insert(place.min(columns.len()), (Slot::Metadata(kind), column.to_field()));
            }
        }
        let (slots, fields): (_, Vec<_>) =
            columns.into_iter().map(|(slot, field)| (slot, field.with_nullable(true))).unzip();
        Self { schema: Arc::new(Schema::new(fields)), slots }
    }

    /// Where a column of the value is among the source's.
    pub(crate) fn place_of(&self, value_column: u32) -> Option<usize> {
        self.slots.iter().position(|slot| *slot == Slot::Value(value_column as usize))
    }

    pub(crate) fn rows(&self, values: &RecordBatch, envelope: Envelope) -> Result<RecordBatch> {
        let column = |(slot, field): (&Slot, &arrow::datatypes::FieldRef)| match *slot {
            Slot::Value(index) => Ok(values.column(index).clone()),
            Slot::Metadata(kind) => {
                let raw = batch_of(
                    [(field.name().as_str(), envelope.column(kind, field.data_type())?)],
                    values.num_rows(),
                )?;
                Ok(conform_batch(&raw, &from_arrow(&[field.clone()].into())?)?.column(0).clone())
            }
        };
        let columns =
            self.slots.iter().zip(self.schema.fields()).map(column).collect::<Result<Vec<_>>>()?;
        let options = arrow::array::RecordBatchOptions::new()
            .with_row_count(Some(values.num_rows()))
            .with_match_field_names(false);
        RecordBatch::try_new_with_options(self.schema.clone(), columns, &options)
            .or_internal("cannot add METADATA columns")
    }
}

impl Envelope<'_> {
    /// Bytes stay bytes here. Where they are declared as text, the cast refuses what is not UTF-8.
    fn column(&self, kind: MetadataKind, declared: &DataType) -> Result<ArrayRef> {
        let records = self.record_of_row.iter().map(|index| &self.records[*index as usize]);
        let rows = self.record_of_row.len();
        Ok(match kind {
            MetadataKind::Key => {
                Arc::new(LargeBinaryArray::from_iter(records.map(|record| record.key.as_deref())))
            }
            MetadataKind::Timestamp if declared.is_integer() => {
                Arc::new(Int64Array::from_iter(records.map(|record| record.timestamp_ms)))
            }
            MetadataKind::Timestamp => Arc::new(TimestampMillisecondArray::from_iter(
                records.map(|record| record.timestamp_ms),
            )),
            MetadataKind::Topic => Arc::new(StringArray::new_repeated(self.topic, rows)),
            MetadataKind::Partition => {
                Arc::new(Int64Array::from_value(self.partition.into(), rows))
            }
            MetadataKind::Offset => {
                Arc::new(Int64Array::from_iter_values(records.map(|record| record.offset.0)))
            }
            MetadataKind::Headers => {
                let mut map =
                    MapBuilder::new(None, StringBuilder::new(), LargeBinaryBuilder::new());
                for Record { headers, .. } in records {
                    // A map has each name once, so the last of a repeated header wins.
                    for (index, (name, value)) in headers.iter().enumerate() {
                        if !headers[index + 1..].iter().any(|(later, _)| later == name) {
                            map.keys().append_value(name);
                            map.values().append_option(value.as_ref());
                        }
                    }
                    map.append(true).or_internal("cannot read headers")?;
                }
                Arc::new(map.finish())
            }
        })
    }
}
