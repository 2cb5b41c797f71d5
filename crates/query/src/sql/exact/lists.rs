//! Functions in which the items of a list meet another item, or those of another list.

use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::{Result, internal_err};
use datafusion::functions_nested::all_default_nested_functions;
use datafusion::logical_expr::type_coercion::functions::fields_with_udf;
use datafusion::logical_expr::{
    ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility,
};

use super::casts::convert;
use super::unify::{any, in_one_type};
use super::value::{Value, field};

/// How many of the function's first arguments are lists or items.
pub(super) fn item_arguments(function: &str) -> Option<usize> {
    match function.strip_prefix("array_")? {
        "has" | "has_any" | "has_all" | "position" | "positions" | "remove" | "remove_n"
        | "remove_all" | "append" | "prepend" | "union" | "intersect" | "except" => Some(2),
        "replace" | "replace_n" | "replace_all" => Some(3),
        "concat" => Some(usize::MAX),
        _ => None,
    }
}

/// Lists and single items, with one type for all their numbers or times.
pub(super) fn with_one_item_type(values: Vec<Value>) -> Vec<Value> {
    let item = |value: &Value| match value.data_type() {
        DataType::List(item) => Value { expr: value.expr.clone(), field: item.clone() },
        _ => value.clone(),
    };
    let items: Vec<_> = values.iter().map(item).collect();
    let only = |test: fn(&DataType) -> bool| !any(&items, |it| !test(it) && !it.is_null());
    if items.is_empty() || !only(DataType::is_numeric) && !only(DataType::is_temporal) {
        return values;
    }
    let common = in_one_type(items).swap_remove(0);
    let converted = |value: Value| match value.data_type() {
        DataType::List(item) if item.data_type() == common.data_type() => value,
        DataType::List(_) => convert(value, &DataType::new_list(common.data_type().clone(), true)),
        DataType::Null => value,
        _ => convert(value, common.data_type()),
    };
    values.into_iter().map(converted).collect()
}

/// Those functions as the planner needs them, which would refuse a decimal beside any other type.
pub(crate) fn list_functions() -> impl Iterator<Item = Arc<ScalarUDF>> {
    let all = all_default_nested_functions().into_iter();
    all.filter(|function| item_arguments(function.name()).is_some()).map(|inner| {
        let signature = Signature::user_defined(Volatility::Immutable);
        Arc::new(Unanalyzed { inner, signature }.into())
    })
}

pub(super) fn unwrapped(function: Arc<ScalarUDF>) -> Arc<ScalarUDF> {
    function.inner().downcast_ref::<Unanalyzed>().map_or(&function, |it| &it.inner).clone()
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Unanalyzed {
    inner: Arc<ScalarUDF>,
    signature: Signature,
}

impl ScalarUDFImpl for Unanalyzed {
    fn name(&self) -> &str {
        self.inner.name()
    }

    fn aliases(&self) -> &[String] {
        self.inner.aliases()
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, arguments: &[DataType]) -> Result<Vec<DataType>> {
        let without_decimals = |own: &DataType| match own {
            DataType::List(item) if item.data_type().is_decimal() => {
                DataType::new_list(DataType::Float64, true)
            }
            DataType::Decimal128(..) => DataType::Float64,
            other => other.clone(),
        };
        let fields: Vec<_> =
            arguments.iter().map(|it| Arc::new(field(without_decimals(it)))).collect();
        Ok(fields_with_udf(&fields, &*self.inner)?
            .iter()
            .map(|it| it.data_type().clone())
            .collect())
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        self.inner.return_type(arguments)
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        self.inner.return_field_from_args(call)
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        internal_err!("not analyzed")
    }
}
