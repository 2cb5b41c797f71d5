//! The schema of a Parquet file whose rows are given as JSON.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields};

use super::WriterType;
use crate::types::{Column, Type, is_unknown};

pub(crate) fn writer_type(fields: &Fields) -> WriterType {
    WriterType::Struct(fields.iter().map(|field| (field.name().clone(), of_field(field))).collect())
}

fn of_field(field: &Field) -> Arc<WriterType> {
    use DataType::*;
    Arc::new(WriterType::plain(match field.data_type() {
        _ if is_unknown(field) => return WriterType::Any.into(),
        Struct(fields) => return writer_type(fields).into(),
        List(item) | LargeList(item) | FixedSizeList(item, _) => {
            return WriterType::List(of_field(item)).into();
        }
        Map(entry, _)
            if let Struct(pair) = entry.data_type()
                && let [key, value] = &pair[..] =>
        {
            return WriterType::Map(of_field(key), of_field(value)).into();
        }
        Dictionary(_, values) => {
            return of_field(&field.clone().with_data_type((**values).clone()));
        }
        UInt8 | UInt16 => Type::Int,
        UInt32 => Type::Long,
        UInt64 => Type::UNSIGNED_LONG,
        Float16 => Type::Float,
        Decimal32(digits, scale)
        | Decimal64(digits, scale)
        | Decimal128(digits, scale)
        | Decimal256(digits, scale) => Type::decimal((*digits).into(), (*scale).into()),
        Date64 => Type::Date,
        Time32(_) => Type::Time,
        FixedSizeBinary(16) => Type::Uuid,
        FixedSizeBinary(_) => Type::Binary,
        _ => Column::declared(field).map_or(Type::String, |column| column.kind),
    }))
}
