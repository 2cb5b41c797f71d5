//! An expression with its type, and calls of functions whose types are already settled.

use std::collections::HashMap;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::metadata::FieldMetadata;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature, Volatility,
};
use frazil_lake::schema::is_numeric;

#[derive(Clone)]
pub(super) struct Value {
    pub expr: Expr,
    pub field: FieldRef,
}

impl Value {
    pub fn of(expr: Expr, schema: &DFSchema) -> Result<Self> {
        Ok(Self { field: expr.to_field(schema)?.1, expr })
    }

    pub fn constant(value: ScalarValue, metadata: HashMap<String, String>) -> Self {
        let field = field(value.data_type()).with_metadata(metadata);
        let metadata = Some(FieldMetadata::from(&field)).filter(|it| !it.is_empty());
        Self { expr: Expr::Literal(value, metadata), field: Arc::new(field) }
    }

    pub fn data_type(&self) -> &DataType {
        self.field.data_type()
    }

    pub fn is_numeric(&self) -> bool {
        is_numeric(&self.field)
    }

    pub fn is_text(&self) -> bool {
        self.data_type().is_string() && !self.is_numeric()
    }

    pub fn text(&self) -> Option<&str> {
        self.expr.as_literal()?.try_as_str()?
    }

    pub fn is_call_of(&self, name: &str) -> bool {
        matches!(&self.expr, Expr::ScalarFunction(call) if call.name() == name)
    }

    /// `body` of this value.
    pub fn map(
        self,
        name: impl Into<String>,
        output: Field,
        body: impl Fn(&ArrayRef, &DataType) -> Result<ArrayRef> + Send + Sync + 'static,
    ) -> Self {
        call(name, output, vec![self.expr], move |arguments, output| body(&arguments[0], output))
    }
}

pub(super) fn field(data_type: DataType) -> Field {
    Field::new("", data_type, true)
}

/// `body` is given the arguments and the type of `output`. Calls with the same name and output
/// count as the same function. A call on constants gives a constant, unless it fails.
pub(super) fn call(
    name: impl Into<String>,
    output: Field,
    arguments: Vec<Expr>,
    body: impl Fn(&[ArrayRef], &DataType) -> Result<ArrayRef> + Send + Sync + 'static,
) -> Value {
    let kernel = Kernel {
        name: name.into(),
        output: Arc::new(output),
        body: Box::new(body),
        signature: Signature::variadic_any(Volatility::Immutable),
    };
    let constant = |argument: &Expr| argument.as_literal().cloned().map(ColumnarValue::Scalar);
    let constants: Option<Vec<_>> = arguments.iter().map(constant).collect();
    if let Some(Ok(ColumnarValue::Scalar(value))) = constants.map(|all| kernel.evaluate(&all)) {
        return Value::constant(value, kernel.output.metadata().clone());
    }
    Value { field: kernel.output.clone(), expr: ScalarUDF::from(kernel).call(arguments) }
}

/// `body` of arguments of equal length. The result is a constant if they all are.
pub(crate) fn on_arrays(
    arguments: &[ColumnarValue],
    body: impl FnOnce(Vec<ArrayRef>) -> Result<ArrayRef>,
) -> Result<ColumnarValue> {
    let result = body(ColumnarValue::values_to_arrays(arguments)?)?;
    match arguments.iter().all(|argument| matches!(argument, ColumnarValue::Scalar(_))) {
        true => ScalarValue::try_from_array(&result, 0).map(ColumnarValue::Scalar),
        false => Ok(ColumnarValue::Array(result)),
    }
}

type Body = dyn Fn(&[ArrayRef], &DataType) -> Result<ArrayRef> + Send + Sync;

struct Kernel {
    name: String,
    output: FieldRef,
    body: Box<Body>,
    signature: Signature,
}

impl Kernel {
    fn evaluate(&self, arguments: &[ColumnarValue]) -> Result<ColumnarValue> {
        on_arrays(arguments, |arrays| (self.body)(&arrays, self.output.data_type()))
    }
}

impl ScalarUDFImpl for Kernel {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.output.data_type().clone())
    }

    fn return_field_from_args(&self, _: ReturnFieldArgs) -> Result<FieldRef> {
        Ok(self.output.clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        self.evaluate(&call.args)
    }
}

impl PartialEq for Kernel {
    fn eq(&self, other: &Self) -> bool {
        (&self.name, &self.output) == (&other.name, &other.output)
    }
}

impl Eq for Kernel {}

/// DataFusion's search for repeated expressions compares only names and hashes.
impl Hash for Kernel {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.name, &self.output).hash(state);
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.name)
    }
}

/// Whether [`call`] made `function`.
pub(super) fn is_kernel(function: &ScalarUDF) -> bool {
    function.inner().is::<Kernel>()
}
