//! Gives the values of a replaced column the type of the column that replaced it.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, FixedSizeBinaryArray, LargeBinaryArray, ListArray, MapArray,
    StringArray, StructArray, new_null_array,
};
use arrow::compute::kernels::zip::zip;
use arrow::compute::{CastOptions, cast_with_options, is_not_null};
use arrow::datatypes::{DataType, Field, Float64Type};
use arrow::error::ArrowError;
use arrow::json::writer::{EncoderOptions, make_encoder};
use base64_simd::STANDARD as BASE64;
use iceberg::spec::{NestedField, NestedFieldRef, PrimitiveType, Type};

use super::evolve::holding_both;
use super::unknown::{holds_empty, is_unknown};
use crate::columns::NUMERIC_DOC;

type Converted = Result<ArrayRef, ArrowError>;

/// Whether `name` is one that format 1 of a shape gave to more values of the field `of`.
pub(super) fn is_sibling(name: &str, of: &str) -> bool {
    const TYPES: [&str; 7] = ["boolean", "bigint", "double", "decimal", "text", "row", "array"];
    let suffix = name.strip_prefix(of).and_then(|rest| rest.strip_prefix('_'));
    suffix.is_some_and(|suffix| TYPES.contains(&suffix))
}

fn is_numeric(field: &NestedField) -> bool {
    let element = |kind: &Type| matches!(kind, Type::List(it) if is_numeric(&it.element_field));
    field.doc.as_deref() == Some(NUMERIC_DOC) || element(&field.field_type)
}

/// Iceberg sees no change where text that stood for numbers becomes any text.
pub(super) fn stops_being_numeric(old: &NestedField, new: &NestedField) -> bool {
    match (&*old.field_type, &*new.field_type) {
        (Type::Struct(old), Type::Struct(new)) => old.fields().iter().any(|old| {
            new.field_by_name(&old.name).is_some_and(|new| stops_being_numeric(old, new))
        }),
        _ if is_numeric(old) => !is_numeric(new) && !is_unknown(new),
        (Type::List(old), Type::List(new)) => {
            stops_being_numeric(&old.element_field, &new.element_field)
        }
        _ => false,
    }
}

pub(super) fn can_convert(old: &NestedField, new: &NestedField, joins_siblings: bool) -> bool {
    use PrimitiveType::{Decimal, Double, Float, Int, Long, String, Time};
    let can = |old: &NestedField, new: &NestedField| can_convert(old, new, joins_siblings);
    match (&*old.field_type, &*new.field_type) {
        (empty, kind) if is_unknown(old) && holds_empty(kind, empty) => true,
        _ if is_unknown(new) => false,
        (_, Type::Primitive(String)) if !is_numeric(new) => true,
        (Type::Primitive(old), Type::Primitive(new)) => match (old, new) {
            (Int | Long | Float | Double | Decimal { .. }, String) => true,
            (Long, Double) | (Time, Long) => true,
            (Int | Long, Decimal { precision, scale }) => precision - scale >= 19,
            _ => holding_both(new, old).as_ref() == Some(new),
        },
        (Type::List(old), Type::List(new)) => can(&old.element_field, &new.element_field),
        (Type::Map(old), Type::Map(new)) => {
            can(&old.key_field, &new.key_field) && can(&old.value_field, &new.value_field)
        }
        (Type::Struct(old), Type::Struct(new)) => old.fields().iter().all(|old| {
            let joins = |new: &&NestedFieldRef| joins_siblings && is_sibling(&old.name, &new.name);
            let heir = new.field_by_name(&old.name).or_else(|| new.fields().iter().find(joins));
            heir.is_some_and(|new| can(old, new))
        }),
        _ => false,
    }
}

/// Nested fields are matched by name, since a replacement has ids of its own.
pub(crate) fn convert(old: &ArrayRef, new: &Field) -> Converted {
    let nulls = old.nulls().cloned();
    Ok(match (old.data_type(), new.data_type()) {
        (_, wanted) if let Some(empty) = without_values(old, wanted) => empty?,
        (DataType::Struct(have), DataType::Struct(wanted)) => {
            let child = |field: &Arc<Field>| {
                let is_part = |name: &str| {
                    name == field.name()
                        || is_sibling(name, field.name()) && wanted.find(name).is_none()
                };
                let parts = have.iter().zip(old.as_struct().columns());
                let parts = parts.filter(|(part, _)| is_part(part.name()));
                coalesce(parts.map(|(_, values)| convert(values, field)), field, old.len())
            };
            let children = wanted.iter().map(child).collect::<Result<_, _>>()?;
            Arc::new(StructArray::try_new(wanted.clone(), children, nulls)?)
        }
        (DataType::List(_), DataType::List(element)) => {
            let list = old.as_list::<i32>();
            let values = convert(list.values(), element)?;
            Arc::new(ListArray::try_new(element.clone(), list.offsets().clone(), values, nulls)?)
        }
        (DataType::Map(..), DataType::Map(entry, _)) => {
            let map = old.as_map();
            let entries = convert(&(Arc::new(map.entries().clone()) as ArrayRef), entry)?;
            let (offsets, entries) = (map.offsets().clone(), entries.as_struct().clone());
            Arc::new(MapArray::try_new(entry.clone(), offsets, entries, nulls, false)?)
        }
        (_, DataType::Utf8) => as_text(old)?,
        (_, wanted) => strictly(old, wanted)?,
    })
}

/// NULLs fit any type, and maps that have no values any struct. `None` for other arrays.
pub(super) fn without_values(array: &ArrayRef, wanted: &DataType) -> Option<Converted> {
    let is_all_null = |array: &ArrayRef| array.logical_null_count() == array.len();
    match (array.as_map_opt(), wanted) {
        _ if is_all_null(array) => Some(Ok(new_null_array(wanted, array.len()))),
        (Some(map), DataType::Struct(fields)) if is_all_null(map.values()) => {
            let children = fields.iter().map(|it| new_null_array(it.data_type(), map.len()));
            let rows =
                StructArray::try_new(fields.clone(), children.collect(), map.nulls().cloned());
            Some(rows.map(|rows| Arc::new(rows) as ArrayRef))
        }
        _ => None,
    }
}

/// In each row, the first value that is not NULL.
pub(crate) fn coalesce(
    mut columns: impl Iterator<Item = Converted>,
    field: &Field,
    rows: usize,
) -> Converted {
    let first = columns.next().unwrap_or_else(|| Ok(new_null_array(field.data_type(), rows)))?;
    columns.try_fold(first, |first, next| zip(&is_not_null(&first)?, &first, &next?))
}

/// One value, from its usual text. Bytes are in base64.
pub(crate) fn parse(text: &str, field: &Field) -> Converted {
    let invalid = || ArrowError::ParseError(format!("it is no {}", field.data_type()));
    Ok(match field.data_type() {
        DataType::FixedSizeBinary(_) => {
            let uuid = uuid::Uuid::parse_str(text).map_err(|_| invalid())?;
            Arc::new(FixedSizeBinaryArray::try_from_iter([uuid].into_iter())?)
        }
        DataType::LargeBinary => {
            let bytes = BASE64.decode_to_vec(text).map_err(|_| invalid())?;
            Arc::new(LargeBinaryArray::from_iter_values([bytes]))
        }
        wanted => strictly(&StringArray::from(vec![text]), wanted)?,
    })
}

fn strictly(values: &dyn Array, wanted: &DataType) -> Converted {
    cast_with_options(values, wanted, &CastOptions { safe: false, ..CastOptions::default() })
}

/// As a record would have written each value.
fn as_text(values: &ArrayRef) -> Converted {
    let text: StringArray = match values.data_type() {
        DataType::Float64 => {
            let digits = |number: f64| number.to_string().replace("inf", "Infinity");
            values.as_primitive::<Float64Type>().iter().map(|it| it.map(digits)).collect()
        }
        DataType::Binary | DataType::LargeBinary => {
            let bytes = strictly(values, &DataType::LargeBinary)?;
            let bytes = bytes.as_binary::<i64>().iter();
            bytes.map(|it| it.map(|bytes| BASE64.encode_to_string(bytes))).collect()
        }
        DataType::FixedSizeBinary(16) => {
            let uuid = |bytes| uuid::Uuid::from_slice(bytes).ok().map(|uuid| uuid.to_string());
            values.as_fixed_size_binary().iter().map(|it| it.and_then(uuid)).collect()
        }
        nested if nested.is_nested() => {
            let (field, options) =
                (Arc::new(Field::new("", nested.clone(), true)), EncoderOptions::default());
            let mut encoder = make_encoder(&field, values, &options)?;
            let json = |row| {
                let mut json = Vec::new();
                values.is_valid(row).then(|| encoder.encode(row, &mut json))?;
                String::from_utf8(json).ok()
            };
            (0..values.len()).map(json).collect()
        }
        _ => return strictly(values, &DataType::Utf8),
    };
    Ok(Arc::new(text))
}
