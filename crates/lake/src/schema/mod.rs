//! Between Iceberg's types and Arrow's. Arrow schemas here carry no field ids.

mod alteration;
mod conform;
mod convert;
mod evolve;
mod reserved;
mod unknown;

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields, Schema as ArrowSchema, SchemaRef};
use frazil_base::{Context, Result};
use iceberg::spec::{NestedField, PrimitiveType, Schema, StructType, Type};

pub use alteration::Alteration;
pub(crate) use alteration::{Altering, is_replaced, without_replaced};
pub use conform::conform_batch;
pub(crate) use conform::{Matching, conform_columns, field_id};
pub(crate) use convert::{coalesce, convert, parse};
pub use evolve::{evolved, from_arrow};
pub(crate) use reserved::{check_names, with_partition_renamed};
pub use unknown::refines;

use crate::columns::{NUMERIC_DOC, UNKNOWN_DOC};

const DOC_KEY: &str = "doc";
const ROUNDED_KEY: &str = "frazil.rounded";
const EXTENSION_KEY: &str = "ARROW:extension:name";
const UUID_EXTENSION: &str = "arrow.uuid";

pub fn is_uuid(field: &Field) -> bool {
    field.metadata().get(EXTENSION_KEY).is_some_and(|name| name == UUID_EXTENSION)
}

/// Whether the text in `field`, or in its lists, stands for numbers. See [`NUMERIC_DOC`].
pub fn is_numeric(field: &Field) -> bool {
    field.metadata().get(DOC_KEY).is_some_and(|doc| doc == NUMERIC_DOC)
}

/// The metadata that [`is_numeric`] looks for.
pub fn numeric_metadata() -> HashMap<String, String> {
    HashMap::from([(DOC_KEY.to_owned(), NUMERIC_DOC.to_owned())])
}

/// Marks a computed number, such as a quotient, whose type nobody chose. Like a value in an
/// `INSERT`, it is rounded to the type of a column that exists.
pub fn rounded_metadata() -> HashMap<String, String> {
    HashMap::from([(ROUNDED_KEY.to_owned(), String::new())])
}

pub fn is_rounded(field: &Field) -> bool {
    field.metadata().contains_key(ROUNDED_KEY)
}

pub fn to_arrow(schema: &Schema) -> Result<SchemaRef> {
    Ok(Arc::new(ArrowSchema::new(arrow_fields(schema.as_struct())?)))
}

fn arrow_fields(parent: &StructType) -> Result<Fields> {
    parent.fields().iter().map(|field| arrow_field(field)).collect()
}

pub(crate) fn arrow_field(field: &NestedField) -> Result<Field> {
    let plain = Field::new(&field.name, arrow_type(&field.field_type)?, !field.required);
    Ok(match *field.field_type {
        Type::Primitive(PrimitiveType::Uuid) => plain
            .with_metadata(HashMap::from([(EXTENSION_KEY.to_owned(), UUID_EXTENSION.to_owned())])),
        _ if let Some(doc @ (NUMERIC_DOC | UNKNOWN_DOC)) = field.doc.as_deref() => {
            plain.with_metadata(HashMap::from([(DOC_KEY.to_owned(), doc.to_owned())]))
        }
        _ => plain,
    })
}

pub fn arrow_type(iceberg_type: &Type) -> Result<DataType> {
    Ok(match iceberg_type {
        Type::Struct(parent) => DataType::Struct(arrow_fields(parent)?),
        Type::List(list) => DataType::List(Arc::new(arrow_field(&list.element_field)?)),
        Type::Map(map) => {
            let entry = vec![arrow_field(&map.key_field)?, arrow_field(&map.value_field)?];
            DataType::Map(Arc::new(Field::new_struct("key_value", entry, false)), false)
        }
        other => iceberg::arrow::type_to_arrow_type(other).or_invalid("unsupported column type")?,
    })
}
