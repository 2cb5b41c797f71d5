//! Type names.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, TimeUnit};
use datafusion::common::{DFSchema, Result, plan_datafusion_err, plan_err};
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr, TypePlanner};
use datafusion::logical_expr::{Expr, ExprSchemable};
use datafusion::sql::sqlparser::ast::{self, ArrayElemTypeDef, ExactNumberInfo, TimezoneInfo};

use super::uuids::{UUID, to_uuid};

pub(crate) const UTC: &str = "+00:00";
/// The name of a type's field where the query spells the type.
const WRITTEN: &str = "written";
/// The same for `NUMERIC`, which the planner takes for a double.
const WRITTEN_NUMERIC: &str = "written numeric";

/// The type names that DataFusion lacks, and microseconds where it would choose nanoseconds.
#[derive(Debug)]
pub(super) struct SqlTypes;

impl TypePlanner for SqlTypes {
    fn plan_type_field(&self, sql_type: &ast::DataType) -> Result<Option<FieldRef>> {
        let data_type = match sql_type {
            ast::DataType::Numeric(ExactNumberInfo::None) => {
                return Ok(Some(Arc::new(field(WRITTEN_NUMERIC, DataType::Float64))));
            }
            _ if lacks_precision(sql_type) => {
                return plan_err!(
                    "engines disagree on the digits of {sql_type}. Write DECIMAL(precision, scale), \
                     or for any number of digits, CAST a single value to NUMERIC."
                );
            }
            ast::DataType::Map(..) => Some(map_member(sql_type)?),
            other => own_type(other),
        };
        Ok(data_type.map(|data_type| Arc::new(field(WRITTEN, data_type))))
    }
}

fn lacks_precision(sql_type: &ast::DataType) -> bool {
    use ArrayElemTypeDef::{AngleBracket, Parenthesis, SquareBracket};
    use ast::DataType::*;
    match sql_type {
        Decimal(digits) | Numeric(digits) | Dec(digits) => *digits == ExactNumberInfo::None,
        Array(AngleBracket(item) | Parenthesis(item) | SquareBracket(item, _)) => {
            lacks_precision(item)
        }
        Struct(fields, _) => fields.iter().any(|field| lacks_precision(&field.field_type)),
        _ => false,
    }
}

/// Whether the query asks for a cast to `target`, a timestamp, a decimal or a double, and not the
/// planner.
pub(super) fn is_written(target: &Field) -> bool {
    target.name() == WRITTEN || is_written_numeric(target)
}

pub(super) fn is_written_numeric(target: &Field) -> bool {
    target.name() == WRITTEN_NUMERIC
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
        Decimal(digits) | Numeric(digits) | Dec(digits) => match *digits {
            ExactNumberInfo::Precision(precision @ 1..=38) => {
                DataType::Decimal128(precision as u8, 0)
            }
            ExactNumberInfo::PrecisionAndScale(precision @ 1..=38, scale @ 0..)
                if scale as u64 <= precision =>
            {
                DataType::Decimal128(precision as u8, scale as i8)
            }
            _ => return None,
        },
        Double(ExactNumberInfo::None) | DoublePrecision => DataType::Float64,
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
        Date => DataType::Date32,
        other => own_type(other).ok_or_else(unsupported)?,
    })
}

/// Reads text as a UUID where it meets one, and explains a product that has no type.
#[derive(Debug)]
pub(super) struct Operands;

impl ExprPlanner for Operands {
    fn plan_binary_op(
        &self,
        mut operation: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        let scale = |side: &Expr| match side.get_type(schema) {
            Ok(DataType::Decimal128(_, scale)) => scale,
            _ => 0,
        };
        if operation.op == ast::BinaryOperator::Multiply
            && scale(&operation.left) + scale(&operation.right) > 38
        {
            return plan_err!(
                "a product overflows the 38 digits after the point that a DECIMAL has. \
                 CAST a factor to NUMERIC or DOUBLE."
            );
        }
        if operation.op != ast::BinaryOperator::StringConcat {
            parse_uuid(&mut operation.left, &operation.right, schema);
            parse_uuid(&mut operation.right, &operation.left, schema);
        }
        Ok(PlannerResult::Original(operation))
    }
}

/// Converts `part` if it is text and `other` is a UUID.
fn parse_uuid(part: &mut Expr, other: &Expr, schema: &DFSchema) {
    if other.get_type(schema).is_ok_and(|found| found == UUID)
        && part.get_type(schema).is_ok_and(|found| found.is_string())
    {
        *part = to_uuid().call(vec![part.clone()]);
    }
}
