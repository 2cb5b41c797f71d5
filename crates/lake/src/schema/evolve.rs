//! Grows an Iceberg schema until it holds given Arrow columns. It never drops or narrows one.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields};
use frazil_base::{Context, Error, Result};
use iceberg::spec::{
    ListType, MapType, NestedField, NestedFieldRef, PrimitiveType, Schema, StructType, Type,
};

use super::unknown::holds_empty;
use super::{DOC_KEY, is_numeric, is_rounded, is_uuid};
use crate::columns::{NUMERIC_DOC, UNKNOWN_DOC};

/// A schema for a new table. A top-level column that is not nullable is required.
pub fn from_arrow(columns: &Fields) -> Result<Schema> {
    let mut growth = Growth { last_id: 0 };
    let required = |(field, column): (NestedFieldRef, &Arc<Field>)| {
        Arc::new(NestedField { required: !column.is_nullable(), ..(*field).clone() })
    };
    let fields = growth.merge_fields(&[], columns)?.into_iter().zip(columns).map(required);
    Schema::builder().with_fields(fields).build().or_invalid("the columns make no Iceberg schema")
}

/// `schema` with what `columns` add or widen, or `None` if it holds them already. New fields are
/// optional, and get ids above `last_column_id`.
pub fn evolved(schema: &Schema, last_column_id: i32, columns: &Fields) -> Result<Option<Schema>> {
    let known = schema.as_struct().fields();
    let fields = Growth { last_id: last_column_id }.merge_fields(known, columns)?;
    if fields == known {
        return Ok(None);
    }
    let builder = Schema::builder().with_identifier_field_ids(schema.identifier_field_ids());
    builder.with_fields(fields).build().or_invalid("the columns make no Iceberg schema").map(Some)
}

pub(super) struct Growth {
    pub last_id: i32,
}

impl Growth {
    pub fn merge_fields(
        &mut self,
        known: &[NestedFieldRef],
        new: &Fields,
    ) -> Result<Vec<NestedFieldRef>> {
        let mut fields = known.to_vec();
        let places = known.iter().enumerate().rev();
        let mut names: HashMap<_, _> =
            places.map(|(at, it)| (it.name.to_lowercase(), at)).collect();
        let mut taken = vec![false; known.len()];
        for column in new {
            let about = |error: Error| error.during(format_args!("column {}", column.name()));
            let name = column.name().to_lowercase();
            match names.get(&name).copied() {
                Some(index) if taken[index] => {
                    return Err(about(Error::invalid(
                        "another column has the same name, or differs only in letter case. \
                         Rename one with AS.",
                    )));
                }
                Some(index) => {
                    fields[index] = self.merge(&fields[index], column).map_err(about)?;
                    taken[index] = true;
                }
                None => {
                    fields.push(self.create(column.name(), column, false).map_err(about)?);
                    names.insert(name, taken.len());
                    taken.push(true);
                }
            }
        }
        Ok(fields)
    }

    pub fn merge(&mut self, known: &NestedFieldRef, column: &Field) -> Result<NestedFieldRef> {
        let merged = match (&*known.field_type, column.data_type()) {
            (have, _)
                if lacks_type(column)
                    && holds_empty(
                        have,
                        &Self { last_id: 0 }.create_part("", column, false)?.field_type,
                    ) =>
            {
                return Ok(known.clone());
            }
            (Type::Struct(parent), DataType::Struct(children)) => {
                Type::Struct(StructType::new(self.merge_fields(parent.fields(), children)?))
            }
            (
                Type::List(list),
                DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _),
            ) => Type::List(ListType::new(self.merge(&list.element_field, item)?)),
            (Type::Map(map), DataType::Map(entry, _)) => {
                let (key, value) = key_and_value(entry)?;
                let key = self.merge(&map.key_field, key)?;
                Type::Map(MapType::new(key, self.merge(&map.value_field, value)?))
            }
            (Type::Primitive(have), arriving) if !arriving.is_nested() => {
                let arriving = primitive(column)?;
                let rounded = || is_rounded(column).then(|| rounding(have, &arriving)).flatten();
                let held = holding_both(have, &arriving).or_else(rounded);
                Type::Primitive(held.ok_or_else(|| misfit(have, arriving))?)
            }
            (have, arriving) => return Err(misfit(have, arriving)),
        };
        let is_number = matches!(merged, Type::Primitive(PrimitiveType::Decimal { .. }));
        let kept = || known.doc.clone().filter(|doc| doc != UNKNOWN_DOC);
        let doc = doc_of(column).filter(|_| !is_number).or_else(kept);
        Ok(Arc::new(NestedField { field_type: Box::new(merged), doc, ..(**known).clone() }))
    }

    pub fn create(&mut self, name: &str, column: &Field, required: bool) -> Result<NestedFieldRef> {
        let mut field = self.create_part(name, column, required)?;
        if lacks_type(column) {
            Arc::make_mut(&mut field).doc = Some(UNKNOWN_DOC.to_owned());
        }
        Ok(field)
    }

    fn create_part(
        &mut self,
        name: &str,
        column: &Field,
        required: bool,
    ) -> Result<NestedFieldRef> {
        self.last_id += 1;
        let id = self.last_id;
        let field_type = match column.data_type() {
            DataType::Struct(children) if children.is_empty() => {
                return Err(Error::invalid("Parquet cannot store a ROW with no fields"));
            }
            DataType::Struct(children) => {
                Type::Struct(StructType::new(self.merge_fields(&[], children)?))
            }
            DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
                Type::List(ListType::new(self.create_part("element", item, false)?))
            }
            DataType::Map(entry, _) => {
                let (key, value) = key_and_value(entry)?;
                let key = self.create_part("key", key, true)?;
                Type::Map(MapType::new(key, self.create_part("value", value, false)?))
            }
            _ => Type::Primitive(primitive(column)?),
        };
        let field = NestedField::new(id, name, field_type, required);
        Ok(Arc::new(NestedField { doc: doc_of(column), ..field }))
    }
}

fn doc_of(column: &Field) -> Option<String> {
    is_numeric(column).then(|| NUMERIC_DOC.to_owned())
}

/// Whether it is to be stored with [`UNKNOWN_DOC`].
fn lacks_type(column: &Field) -> bool {
    column.metadata().get(DOC_KEY).is_some_and(|doc| doc == UNKNOWN_DOC)
        || match column.data_type() {
            DataType::List(item) => lacks_type(item),
            DataType::Map(entry, _) => key_and_value(entry).is_ok_and(|(_, it)| lacks_type(it)),
            other => other.is_null(),
        }
}

fn misfit(have: impl std::fmt::Display, arriving: impl std::fmt::Display) -> Error {
    Error::needs_repair(format_args!(
        "the table holds it as {have}, it now arrives as {arriving}, and Iceberg cannot change one \
         into the other. CAST it in the query, or give it a new name with AS. Or rebuild the table \
         in the new type: `frazil apply FILE --rebuild PIPELINE`, or for a PostgreSQL mirror DROP \
         TABLE, after which it is copied again."
    ))
}

fn key_and_value(entry: &Field) -> Result<(&Field, &Field)> {
    match entry.data_type() {
        DataType::Struct(pair) if pair.len() == 2 => Ok((&pair[0], &pair[1])),
        _ => Err(Error::internal("a map's entries are not pairs")),
    }
}

/// `have`, or a legal widening of it, that holds every value of `arriving`.
pub(super) fn holding_both(
    have: &PrimitiveType,
    arriving: &PrimitiveType,
) -> Option<PrimitiveType> {
    use PrimitiveType::*;
    match (have, arriving) {
        _ if have == arriving => Some(have.clone()),
        (Int, Long) | (Float, Double) => Some(arriving.clone()),
        (Long, Int)
        | (Double, Float | Int)
        | (Timestamp, Timestamptz)
        | (Timestamptz, Timestamp)
        | (Uuid, Fixed(16))
        | (Binary, Fixed(_)) => Some(have.clone()),
        (Decimal { precision, scale }, Decimal { precision: digits, scale: fraction })
            if fraction <= scale =>
        {
            let needed = digits - fraction + scale;
            (needed <= 38).then(|| Decimal { precision: needed.max(*precision), scale: *scale })
        }
        _ => None,
    }
}

/// `have`, or a legal widening of it, to which numbers of the type `arriving` can be rounded.
fn rounding(have: &PrimitiveType, arriving: &PrimitiveType) -> Option<PrimitiveType> {
    use PrimitiveType::*;
    match (have, arriving) {
        (Float | Double, Int | Long | Decimal { .. }) => Some(Double),
        (Decimal { precision, scale }, Decimal { precision: digits, scale: fraction }) => {
            let precision = (digits - fraction + scale).clamp(*precision, 38);
            Some(Decimal { precision, scale: *scale })
        }
        (Decimal { .. }, Float | Double | String) => Some(have.clone()),
        _ => None,
    }
}

fn primitive(column: &Field) -> Result<PrimitiveType> {
    use DataType::*;
    let decimal = |precision: u8, scale: i8| PrimitiveType::Decimal {
        precision: u32::from(precision.max(scale.unsigned_abs())).min(38),
        scale: u32::from(scale.unsigned_abs()),
    };
    Ok(match column.data_type() {
        Boolean => PrimitiveType::Boolean,
        Int8 | Int16 | Int32 | UInt8 | UInt16 => PrimitiveType::Int,
        Int64 | UInt32 | UInt64 => PrimitiveType::Long,
        Float16 | Float32 => PrimitiveType::Float,
        Float64 => PrimitiveType::Double,
        Decimal32(precision, scale @ 0..=38)
        | Decimal64(precision, scale @ 0..=38)
        | Decimal128(precision, scale @ 0..=38)
        | Decimal256(precision, scale @ 0..=38) => decimal(*precision, *scale),
        Date32 | Date64 => PrimitiveType::Date,
        Time32(_) | Time64(_) => PrimitiveType::Time,
        Timestamp(_, None) => PrimitiveType::Timestamp,
        Timestamp(_, Some(_)) => PrimitiveType::Timestamptz,
        Null | Utf8 | LargeUtf8 | Utf8View => PrimitiveType::String,
        Binary | LargeBinary | BinaryView => PrimitiveType::Binary,
        FixedSizeBinary(16) if is_uuid(column) => PrimitiveType::Uuid,
        FixedSizeBinary(length) => PrimitiveType::Fixed(u64::from(length.unsigned_abs())),
        Dictionary(_, values) => {
            return primitive(&column.clone().with_data_type((**values).clone()));
        }
        other => {
            return Err(Error::invalid(format_args!(
                "Iceberg has no type for {other}. CAST it to a number or to text."
            )));
        }
    })
}
