//! Text columns that stand for numbers of any size: see [`frazil_lake::columns::NUMERIC_DOC`].
//!
//! DataFusion's planner is told that they are doubles, so that it accepts them wherever it accepts
//! a number. The analyzer takes that back, and gives each use a function that works on the text.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, StringArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{Column, Result, internal_err, plan_err};
use datafusion::logical_expr::{Expr, LogicalPlan, Projection};
use frazil_lake::schema::{is_numeric, numeric_metadata};

use super::number::{self, Misfit, Number};
use super::value::{Value, call, field};

const DISGUISE: &str = "as_double_until_analyzed";
const TRIM: &str = "trim_scale";

pub(super) fn numeric_field(data_type: DataType) -> Field {
    field(data_type).with_metadata(numeric_metadata())
}

/// `table`, with doubles in place of its numeric text.
pub(crate) fn disguised(table: LogicalPlan) -> Result<LogicalPlan> {
    if !table.schema().fields().iter().any(holds_numeric) {
        return Ok(table);
    }
    let columns = table.schema().iter().map(|(qualifier, own)| {
        let column = Expr::Column(Column::from((qualifier, own)));
        if !holds_numeric(own) {
            return column;
        }
        let output = field(disguised_type(own, false));
        let double = call(DISGUISE, output, vec![column], |_, _| internal_err!("not analyzed"));
        double.expr.alias_qualified(qualifier.cloned(), own.name())
    });
    Projection::try_new(columns.collect(), Arc::new(table)).map(LogicalPlan::Projection)
}

pub(super) fn is_disguise(projection: &Projection) -> bool {
    projection.expr.iter().any(|column| {
        matches!(column, Expr::Alias(alias)
            if matches!(&*alias.expr, Expr::ScalarFunction(call) if call.name() == DISGUISE))
    })
}

fn disguised_type(own: &Field, in_numeric_list: bool) -> DataType {
    let is_number = in_numeric_list || is_numeric(own);
    let child = |child: &FieldRef, is_number| {
        Arc::new(Field::new(child.name(), disguised_type(child, is_number), child.is_nullable()))
    };
    match own.data_type() {
        DataType::Struct(all) => DataType::Struct(all.iter().map(|it| child(it, false)).collect()),
        DataType::List(item) => DataType::List(child(item, is_number)),
        DataType::Map(entry, sorted) => DataType::Map(child(entry, false), *sorted),
        text if is_number && text.is_string() => DataType::Float64,
        other => other.clone(),
    }
}

pub(super) fn holds_numeric(own: &FieldRef) -> bool {
    is_numeric(own)
        || match own.data_type() {
            DataType::Struct(children) => children.iter().any(holds_numeric),
            DataType::List(child) | DataType::Map(child, _) => holds_numeric(child),
            _ => false,
        }
}

/// The same text, known to be numeric.
pub(super) fn marked(value: Value) -> Value {
    match value.is_numeric() {
        true => value,
        false => {
            let output = numeric_field(value.data_type().clone());
            value.map("numeric", output, |texts, to| Ok(cast(texts, to)?))
        }
    }
}

/// From text or from any type of number.
pub(super) fn to_numeric(value: Value) -> Value {
    cast_to_numeric(value, Misfit::Fails)
}

pub(super) fn cast_to_numeric(value: Value, misfit: Misfit) -> Value {
    if value.is_numeric() && value.data_type().is_string() {
        return value;
    }
    let name = if misfit == Misfit::Fails { "to_numeric" } else { "try_to_numeric" };
    value.map(name, numeric_field(DataType::Utf8), move |values, to| {
        number::write(number::read(values, misfit)?, to, misfit)
    })
}

/// `change` of numeric text, or of each in its lists.
fn each_text(
    value: Value,
    name: &str,
    output: fn(DataType) -> Field,
    change: fn(Number) -> String,
) -> Result<Value> {
    fn apply(array: &ArrayRef, change: fn(Number) -> String) -> Result<ArrayRef> {
        if let Some(list) = array.as_list_opt::<i32>() {
            let (item, offsets, items, nulls) = list.clone().into_parts();
            return Ok(Arc::new(ListArray::try_new(item, offsets, apply(&items, change)?, nulls)?));
        }
        let numbers = number::read(array, Misfit::Fails)?.into_iter();
        let texts: StringArray = numbers.map(|number| number.map(change)).collect();
        Ok(cast(&texts, array.data_type())?)
    }
    let mut leaf = value.data_type();
    while let DataType::List(item) = leaf {
        leaf = item.data_type();
    }
    if !leaf.is_string() {
        return plan_err!(
            "{} holds a numeric, and cannot be compared, sorted or grouped whole. Use its fields.",
            value.expr.human_display()
        );
    }
    let output = output(value.data_type().clone());
    Ok(value.map(name, output, move |texts, _| apply(texts, change)))
}

/// Plain text that compares and sorts as the numbers do.
pub(super) fn key(value: Value) -> Result<Value> {
    each_text(value, "numeric_key", field, |number| number.key())
}

/// The same numbers, written so that equal ones have equal text.
pub(super) fn trimmed(value: Value) -> Result<Value> {
    match value.is_call_of(TRIM) {
        true => Ok(value),
        false => each_text(value, TRIM, numeric_field, |number| number.trimmed().to_string()),
    }
}

/// Plain text that sorts as numeric `text` does, and from which [`from_sortable`] gives it back.
pub fn to_sortable(text: Expr) -> Expr {
    let sortable = call("to_sortable", field(DataType::Utf8), vec![text], |texts, _| {
        let numbers = number::read(&texts[0], Misfit::Fails)?.into_iter();
        let texts = numbers.map(|number| number.map(|it| format!("{} {it}", it.key())));
        Ok(Arc::new(texts.collect::<StringArray>()))
    });
    sortable.expr
}

pub fn from_sortable(sortable: Expr) -> Expr {
    let text = call("from_sortable", numeric_field(DataType::Utf8), vec![sortable], |texts, _| {
        let texts = texts[0].as_string::<i32>().iter().map(|it| Some(it?.split_once(' ')?.1));
        Ok(Arc::new(texts.collect::<StringArray>()))
    });
    text.expr
}
