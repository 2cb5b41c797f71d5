//! UUIDs from and to text.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, FixedSizeBinaryArray, StringArray};
use arrow::datatypes::DataType;
use datafusion::common::{Result, exec_err};
use datafusion::logical_expr::ScalarUDF;
use uuid::Uuid;

use super::kernels::function;

pub(crate) const UUID: DataType = DataType::FixedSizeBinary(16);

pub(super) fn uuid_text() -> Arc<ScalarUDF> {
    function("uuid_text", [UUID], DataType::Utf8, |[uuids]| {
        let uuids = uuids.as_fixed_size_binary().iter();
        let texts = uuids.map(|bytes| Some(Uuid::from_slice(bytes?).ok()?.to_string()));
        Ok(Arc::new(texts.collect::<StringArray>()))
    })
}

pub(super) fn to_uuid() -> Arc<ScalarUDF> {
    function("to_uuid", [DataType::Utf8], UUID, |[texts]| {
        let uuids = parse_uuids(&texts)?;
        match (0..texts.len()).find(|row| texts.is_valid(*row) && uuids.is_null(*row)) {
            Some(row) => exec_err!("'{}' is not a UUID", texts.as_string::<i32>().value(row)),
            None => Ok(uuids),
        }
    })
}

pub(super) fn try_to_uuid() -> Arc<ScalarUDF> {
    function("try_to_uuid", [DataType::Utf8], UUID, |[texts]| parse_uuids(&texts))
}

fn parse_uuids(texts: &ArrayRef) -> Result<ArrayRef> {
    let uuids = texts.as_string::<i32>().iter().map(|text| Uuid::parse_str(text?).ok());
    Ok(Arc::new(FixedSizeBinaryArray::try_from_sparse_iter_with_size(uuids, 16)?))
}
