//! Makes partition values fit the manifests that hold them.

use frazil_base::{Context, Error, Result};
use iceberg::spec::{
    DataFile, DataFileBuilder, Literal, PartitionSpec, PrimitiveLiteral, PrimitiveType, Schema,
    Struct, StructType, Transform,
};

/// The spec under names that Avro allows, escaped as Iceberg's Java library does. Readers go by
/// field id. A manifest with any other name can be written, but never read.
pub(crate) fn with_avro_names(spec: &PartitionSpec) -> Result<PartitionSpec> {
    const FAILED: &str = "cannot name a partition field";
    let mut json = serde_json::to_value(spec).or_internal(FAILED)?;
    for (index, field) in spec.fields().iter().enumerate() {
        json["fields"][index]["name"] = avro_name(&field.name).into();
    }
    serde_json::from_value(json).or_internal(FAILED)
}

fn avro_name(name: &str) -> String {
    let escape = |(index, letter): (usize, char)| match letter {
        '0'..='9' if index == 0 => format!("_{letter}"),
        '0'..='9' | 'a'..='z' | 'A'..='Z' | '_' => letter.to_string(),
        _ => format!("_x{:X}", u32::from(letter)),
    };
    name.char_indices().map(escape).collect()
}

/// Refuses the two partitionings that the Iceberg library cannot write.
pub(crate) fn check_supported(schema: &Schema, source_id: i32, transform: Transform) -> Result<()> {
    let Some(column) = schema.field_by_id(source_id) else { return Ok(()) };
    match (column.field_type.as_primitive_type(), transform) {
        (Some(kind @ PrimitiveType::Uuid), Transform::Identity)
        | (Some(kind @ PrimitiveType::Binary), Transform::Truncate(_)) => {
            Err(Error::invalid(format_args!(
                "Frazil cannot partition by {transform} of the {kind} column {}. \
                 Partition by a bucket of it.",
                column.name
            )))
        }
        _ => Ok(()),
    }
}

fn at_widest(value: &Literal) -> Literal {
    match value {
        Literal::Primitive(PrimitiveLiteral::Int(value)) => Literal::long(*value),
        Literal::Primitive(PrimitiveLiteral::Float(value)) => Literal::double(value.0),
        other => other.clone(),
    }
}

/// Whether two files lie in one partition, though a column may have been widened between them.
pub(crate) fn are_equal(one: &Struct, other: &Struct) -> bool {
    let widest = |value: Option<&Literal>| value.map(at_widest);
    one == other || one.iter().map(widest).eq(other.iter().map(widest))
}

/// The file, with its partition values in the types that their columns have now.
pub(crate) fn widened(file: &DataFile, spec_id: i32, types: &StructType) -> Result<DataFile> {
    let values = file.partition().iter().zip(types.fields());
    let values = values.map(|(value, field)| match field.field_type.as_primitive_type() {
        Some(PrimitiveType::Long | PrimitiveType::Double) => value.map(at_widest),
        _ => value.cloned(),
    });
    let partition: Struct = values.collect();
    if partition == *file.partition() {
        return Ok(file.clone());
    }
    copy_of(file, spec_id).partition(partition).build().or_internal("cannot describe a file")
}

pub(crate) fn copy_of(file: &DataFile, spec_id: i32) -> DataFileBuilder {
    let mut copy = DataFileBuilder::default();
    copy.content(file.content_type())
        .file_path(file.file_path().to_owned())
        .file_format(file.file_format())
        .partition(file.partition().clone())
        .partition_spec_id(spec_id)
        .record_count(file.record_count())
        .file_size_in_bytes(file.file_size_in_bytes())
        .column_sizes(file.column_sizes().clone())
        .value_counts(file.value_counts().clone())
        .null_value_counts(file.null_value_counts().clone())
        .nan_value_counts(file.nan_value_counts().clone())
        .lower_bounds(file.lower_bounds().clone())
        .upper_bounds(file.upper_bounds().clone())
        .key_metadata(file.key_metadata().map(<[u8]>::to_vec))
        .split_offsets(file.split_offsets().map(<[i64]>::to_vec))
        .equality_ids(file.equality_ids())
        .first_row_id(file.first_row_id())
        .content_offset(file.content_offset())
        .content_size_in_bytes(file.content_size_in_bytes())
        .referenced_data_file(file.referenced_data_file());
    if let Some(order) = file.sort_order_id() {
        copy.sort_order_id(order);
    }
    copy
}
