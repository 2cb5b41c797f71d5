//! Scalar functions with fixed types, from closures over arrays.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringArray};
use arrow::datatypes::DataType;
use datafusion::common::{Result, exec_datafusion_err};
use datafusion::logical_expr::{ColumnarValue, ScalarUDF, Volatility, create_udf};

use super::exact::on_arrays;

pub(super) fn on_text(name: &str, change: fn(&str) -> Result<String>) -> Arc<ScalarUDF> {
    function(name, [DataType::Utf8], DataType::Utf8, move |[texts]| {
        let changed = texts.as_string::<i32>().iter().map(|text| text.map(change).transpose());
        Ok(Arc::new(changed.collect::<Result<StringArray>>()?))
    })
}

pub(super) fn function<const N: usize>(
    name: &str,
    inputs: [DataType; N],
    output: DataType,
    body: impl Fn([ArrayRef; N]) -> Result<ArrayRef> + Send + Sync + 'static,
) -> Arc<ScalarUDF> {
    let call = move |arguments: &[ColumnarValue]| {
        on_arrays(arguments, |arrays| {
            body(arrays.try_into().map_err(|_| exec_datafusion_err!("expected {N} arguments"))?)
        })
    };
    Arc::new(create_udf(name, inputs.into(), output, Volatility::Immutable, Arc::new(call)))
}
