//! Type names, and conversions in which DataFusion's default would surprise.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, TimeUnit};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, ScalarValue, plan_datafusion_err};
use datafusion::logical_expr::expr_rewriter::FunctionRewrite;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr, TypePlanner};
use datafusion::logical_expr::{Cast, Expr, ExprSchemable, TryCast, cast, lit};
use datafusion::sql::sqlparser::ast::{self, ArrayElemTypeDef, ExactNumberInfo, TimezoneInfo};

use super::extremes::for_floats;
use super::functions::{to_uuid, try_to_uuid, uuid_text};

pub(crate) const UTC: &str = "+00:00";
pub(crate) const UUID: DataType = DataType::FixedSizeBinary(16);

/// The type names that DataFusion lacks, and microseconds where it would choose nanoseconds.
#[derive(Debug)]
pub(super) struct SqlTypes;

impl TypePlanner for SqlTypes {
    fn plan_type_field(&self, sql_type: &ast::DataType) -> Result<Option<FieldRef>> {
        let data_type = match sql_type {
            ast::DataType::Map(..) => Some(map_member(sql_type)?),
            other => own_type(other),
        };
        Ok(data_type.map(|data_type| Arc::new(field("", data_type))))
    }
}

fn field(name: &str, data_type: DataType) -> Field {
    let uuid = (data_type == UUID).then(|| ("ARROW:extension:name".into(), "arrow.uuid".into()));
    Field::new(name, data_type, true).with_metadata(HashMap::from_iter(uuid))
}

fn own_type(sql_type: &ast::DataType) -> Option<DataType> {
    use ast::DataType::*;
    let timestamp = |precision: Option<u64>, zoned: bool| {
        let unit = match precision {
            Some(0) => TimeUnit::Second,
            Some(1..=3) => TimeUnit::Millisecond,
            _ => TimeUnit::Microsecond,
        };
        DataType::Timestamp(unit, zoned.then(|| UTC.into()))
    };
    Some(match sql_type {
        Timestamp(precision, zone) => {
            timestamp(*precision, matches!(zone, TimezoneInfo::Tz | TimezoneInfo::WithTimeZone))
        }
        TimestampNtz(precision) | Datetime(precision) => timestamp(*precision, false),
        Time(_, TimezoneInfo::None | TimezoneInfo::WithoutTimeZone) => {
            DataType::Time64(TimeUnit::Microsecond)
        }
        Binary(_) | Varbinary(_) | Bytes(_) | Blob(_) | Bytea => DataType::LargeBinary,
        Character(_) | CharacterVarying(_) | Nvarchar(_) | JSON | JSONB => DataType::Utf8,
        Uuid => UUID,
        Custom(name, modifiers) => match name.to_string().to_lowercase().as_str() {
            "timestamp_ltz" => timestamp(modifiers.first().and_then(|p| p.parse().ok()), true),
            "long" => DataType::Int64,
            _ => return None,
        },
        _ => return None,
    })
}

/// DataFusion cannot be asked to plan the types inside a map, so these are planned here.
fn map_member(sql_type: &ast::DataType) -> Result<DataType> {
    use ast::DataType::*;
    let unsupported = || plan_datafusion_err!("a cast to a map of {sql_type} is not supported");
    Ok(match sql_type {
        Map(key, value) => {
            let key = field("key", map_member(key)?).with_nullable(false);
            let entry = DataType::Struct(vec![key, field("value", map_member(value)?)].into());
            DataType::Map(Arc::new(Field::new("key_value", entry, false)), false)
        }
        Array(ArrayElemTypeDef::AngleBracket(item)) => DataType::new_list(map_member(item)?, true),
        String(_) | Varchar(_) | Char(_) | Text => DataType::Utf8,
        Boolean | Bool => DataType::Boolean,
        TinyInt(_) | SmallInt(_) | Int(_) | Integer(_) => DataType::Int32,
        BigInt(_) => DataType::Int64,
        Float(_) | Real => DataType::Float32,
        Double(_) | DoublePrecision => DataType::Float64,
        Date => DataType::Date32,
        Decimal(ExactNumberInfo::PrecisionAndScale(precision @ 1..=38, scale @ 0..=38)) => {
            DataType::Decimal128(*precision as u8, *scale as i8)
        }
        other => own_type(other).ok_or_else(unsupported)?,
    })
}

/// Reads `1.10` as a decimal where it meets one, so that `total * 1.10` stays exact, and text as a
/// UUID where it meets one.
#[derive(Debug)]
pub(super) struct Operands;

impl ExprPlanner for Operands {
    fn plan_binary_op(
        &self,
        mut operation: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        let is_decimal = |side: &Expr| side.get_type(schema).is_ok_and(|found| found.is_decimal());
        if let Some(exact) = as_decimal(&operation.right).filter(|_| is_decimal(&operation.left)) {
            operation.right = exact;
        } else if let Some(exact) =
            as_decimal(&operation.left).filter(|_| is_decimal(&operation.right))
        {
            operation.left = exact;
        }
        if operation.op != ast::BinaryOperator::StringConcat {
            parse_uuid(&mut operation.left, &operation.right, schema);
            parse_uuid(&mut operation.right, &operation.left, schema);
        }
        Ok(PlannerResult::Original(operation))
    }
}

/// Converts `part` if it is text and `other` is a UUID, and says whether it did.
fn parse_uuid(part: &mut Expr, other: &Expr, schema: &DFSchema) -> bool {
    let converts = other.get_type(schema).is_ok_and(|found| found == UUID)
        && part.get_type(schema).is_ok_and(|found| found.is_string());
    converts.then(|| *part = to_uuid().call(vec![part.clone()])).is_some()
}

fn as_decimal(literal: &Expr) -> Option<Expr> {
    let Expr::Literal(ScalarValue::Float64(Some(number)), _) = literal else { return None };
    let text = number.to_string();
    let (whole, fraction) = text.split_once('.').unwrap_or((&text, ""));
    let digits = format!("{whole}{fraction}");
    let precision = u8::try_from(digits.trim_start_matches('-').len()).ok().filter(|p| *p <= 38)?;
    Some(lit(ScalarValue::Decimal128(Some(digits.parse().ok()?), precision, fraction.len() as i8)))
}

/// A UUID converts to and from its usual text, a number cast to `TIMESTAMP` counts seconds, and
/// floating-point numbers get a `min` and a `max` of their own.
#[derive(Debug)]
pub(super) struct Conversions;

impl FunctionRewrite for Conversions {
    fn name(&self) -> &str {
        "frazil_conversions"
    }

    fn rewrite(
        &self,
        mut expression: Expr,
        schema: &DFSchema,
        _: &ConfigOptions,
    ) -> Result<Transformed<Expr>> {
        let type_of = |part: &Expr| part.get_type(schema).unwrap_or(DataType::Null);
        // DataFusion has no TRY_CAST to an extension type, not even from that type.
        if let Expr::TryCast(TryCast { expr, field }) = &expression
            && *field.data_type() == UUID
            && type_of(expr).is_string()
        {
            return Ok(Transformed::yes(try_to_uuid().call(vec![(**expr).clone()])));
        }
        let changed = match &mut expression {
            Expr::Cast(Cast { expr, field }) | Expr::TryCast(TryCast { expr, field }) => {
                let step = conversion_step(expr, &type_of(expr), field.data_type());
                step.map(|step| **expr = step).is_some()
            }
            Expr::InList(test) => test
                .list
                .iter_mut()
                .fold(false, |any, item| parse_uuid(item, &test.expr, schema) | any),
            Expr::AggregateFunction(call)
                if call.params.args.first().is_some_and(|it| type_of(it).is_floating()) =>
            {
                for_floats(&call.func).map(|function| call.func = function).is_some()
            }
            _ => false,
        };
        Ok(Transformed::new_transformed(expression, changed))
    }
}

/// What must happen to `value` before Arrow's own cast gives the expected result.
fn conversion_step(value: &Expr, from: &DataType, to: &DataType) -> Option<Expr> {
    let function = match to {
        DataType::Timestamp(TimeUnit::Microsecond, _) if from.is_integer() => {
            return Some(cast(value.clone(), DataType::Timestamp(TimeUnit::Second, None)));
        }
        DataType::Timestamp(TimeUnit::Microsecond, _) if from.is_numeric() => {
            datafusion::functions::datetime::to_timestamp(&ConfigOptions::default())
        }
        _ if *from == UUID && to.is_string() => uuid_text(),
        &UUID if from.is_string() => to_uuid(),
        _ => return None,
    };
    Some(function.call(vec![value.clone()]))
}
