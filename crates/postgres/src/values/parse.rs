//! A column of text to an Arrow array, and a key's value back to text.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, FixedSizeBinaryBuilder, GenericByteBuilder,
    LargeBinaryBuilder, ListArray, PrimitiveArray, PrimitiveBuilder, StringArray,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{
    ArrowPrimitiveType, BinaryType, DataType, Date32Type, Decimal128Type, Float32Type, Float64Type,
    Int32Type, Int64Type, Time64MicrosecondType, TimestampMicrosecondType,
};
use arrow::util::display::array_value_to_string;
use uuid::Uuid;

use super::kind::{Kind, MONEY_DIGITS, UTC};
use super::{arrays, time};
use crate::rows::TextRows;

/// `None` if `kind` cannot hold one of the values.
pub(crate) fn parse_column(kind: &Kind, rows: &TextRows, column: usize) -> Option<ArrayRef> {
    let cells = rows.column(column);
    Some(match kind {
        Kind::Boolean => {
            Arc::new(BooleanArray::from_iter(cells.map(|cell| cell.map(|text| text == b"t"))))
        }
        Kind::Int => Arc::new(primitive::<Int32Type>(cells, number)?),
        Kind::Long => Arc::new(primitive::<Int64Type>(cells, number)?),
        Kind::Float => Arc::new(primitive::<Float32Type>(cells, number)?),
        Kind::Double => Arc::new(primitive::<Float64Type>(cells, number)?),
        &Kind::Decimal(precision, scale) => {
            let values = primitive::<Decimal128Type>(cells, |it| decimal(it, precision, scale))?;
            Arc::new(values.with_precision_and_scale(precision, scale as i8).ok()?)
        }
        &Kind::Money(scale) => {
            let values = primitive::<Decimal128Type>(cells, money)?;
            Arc::new(values.with_precision_and_scale(MONEY_DIGITS, scale as i8).ok()?)
        }
        Kind::Date => Arc::new(primitive::<Date32Type>(cells, time::date)?),
        Kind::Time => Arc::new(primitive::<Time64MicrosecondType>(cells, time::time)?),
        Kind::Timestamp | Kind::TimestampTz => {
            let values = primitive::<TimestampMicrosecondType>(cells, time::timestamp)?;
            Arc::new(values.with_timezone_opt((*kind == Kind::TimestampTz).then_some(UTC)))
        }
        Kind::Uuid => {
            let mut values = FixedSizeBinaryBuilder::with_capacity(cells.len(), 16);
            for cell in cells {
                match cell {
                    Some(text) => values.append_value(Uuid::try_parse_ascii(text).ok()?).ok()?,
                    None => values.append_null(),
                }
            }
            Arc::new(values.finish())
        }
        Kind::Bytea => {
            let (mut values, mut bytes) = (LargeBinaryBuilder::new(), Vec::new());
            for cell in cells {
                let digits = cell.map_or(Some(&[][..]), |text| text.strip_prefix(b"\\x"))?;
                bytes.resize(digits.len() / 2, 0);
                hex::decode_to_slice(digits, &mut bytes).ok()?;
                values.append_option(cell.map(|_| &bytes));
            }
            Arc::new(values.finish())
        }
        Kind::RawText => {
            let mut values = LargeBinaryBuilder::new();
            values.extend(cells);
            Arc::new(values.finish())
        }
        Kind::Text | Kind::Numeric => {
            let bytes = cells.clone().flatten().map(<[u8]>::len).sum();
            let mut values = GenericByteBuilder::<BinaryType>::with_capacity(cells.len(), bytes);
            values.extend(cells);
            Arc::new(StringArray::try_from_binary(values.finish()).ok()?)
        }
        Kind::List(element, delimiter) => {
            let (mut elements, mut offsets) = (TextRows::new(1), vec![0]);
            for cell in cells.clone() {
                cell.map_or(Some(()), |text| arrays::split(text, *delimiter, &mut elements))?;
                offsets.push(elements.len() as i32);
            }
            let (field, offsets) = (element.field("element"), OffsetBuffer::new(offsets.into()));
            let nulls = NullBuffer::from_iter(cells.map(|cell| cell.is_some()));
            let values = parse_column(element, &elements, 0)?;
            Arc::new(ListArray::try_new(field.into(), offsets, values, Some(nulls)).ok()?)
        }
    })
}

fn primitive<'a, T: ArrowPrimitiveType>(
    cells: impl ExactSizeIterator<Item = Option<&'a [u8]>>,
    parse: impl Fn(&[u8]) -> Option<T::Native>,
) -> Option<PrimitiveArray<T>> {
    let mut values = PrimitiveBuilder::<T>::with_capacity(cells.len());
    for cell in cells {
        match cell {
            Some(text) => values.append_value(parse(text)?),
            None => values.append_null(),
        }
    }
    Some(values.finish())
}

fn number<T: lexical_core::FromLexical>(text: &[u8]) -> Option<T> {
    lexical_core::parse(text).ok()
}

fn decimal(text: &[u8], precision: u8, scale: u8) -> Option<i128> {
    let (digits, sign) = text.strip_prefix(b"-").map_or((text, 1), |digits| (digits, -1));
    let mut parts = digits.splitn(2, |byte| *byte == b'.');
    let (whole, fraction) = (parts.next()?, parts.next().unwrap_or_default());
    let padding = 10_i128.pow(u32::from(scale).checked_sub(fraction.len() as u32)?);
    let unscaled = whole_number(whole.iter().chain(fraction))?.checked_mul(padding)?;
    (unscaled < 10_i128.pow(precision.into())).then_some(sign * unscaled)
}

/// The locale chooses the symbols and their order, but every digit is always there.
fn money(text: &[u8]) -> Option<i128> {
    let sign = if memchr::memchr2(b'-', b'(', text).is_some() { -1 } else { 1 };
    Some(sign * whole_number(text.iter().filter(|byte| byte.is_ascii_digit()))?)
}

fn whole_number<'a>(mut digits: impl Iterator<Item = &'a u8>) -> Option<i128> {
    digits.try_fold(0_i128, |sum, digit| {
        sum.checked_mul(10)?.checked_add(char::from(*digit).to_digit(10)?.into())
    })
}

/// The infinity that gives the same value as `text`, if one does.
pub(crate) fn infinity_for(kind: &Kind, text: &str) -> Option<&'static str> {
    let value = |text: &str| match kind {
        Kind::Date => time::date(text.as_bytes()).map(i64::from),
        Kind::Timestamp | Kind::TimestampTz => time::timestamp(text.as_bytes()),
        _ => None,
    };
    let own = value(text)?;
    ["infinity", "-infinity"].into_iter().find(|infinity| value(infinity) == Some(own))
}

/// A value of a key column, as text that PostgreSQL reads and [`parse_column`] too.
pub(crate) fn key_text(values: &dyn Array, row: usize) -> Option<String> {
    match values.data_type() {
        _ if values.is_null(row) => None,
        DataType::Boolean => Some(if values.as_boolean().value(row) { "t" } else { "f" }.into()),
        DataType::Date32 => time::date_text(values.as_primitive::<Date32Type>().value(row)),
        DataType::Timestamp(..) => {
            time::timestamp_text(values.as_primitive_opt::<TimestampMicrosecondType>()?.value(row))
        }
        DataType::FixedSizeBinary(16) => {
            Some(Uuid::from_slice(values.as_fixed_size_binary().value(row)).ok()?.to_string())
        }
        DataType::Binary | DataType::LargeBinary => {
            Some(format!("\\x{}", array_value_to_string(values, row).ok()?))
        }
        DataType::List(_) => {
            let elements = values.as_list::<i32>().value(row);
            let element = |index| match key_text(&elements, index) {
                Some(text) => format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"")),
                None => "NULL".into(),
            };
            Some(format!("{{{}}}", Vec::from_iter((0..elements.len()).map(element)).join(",")))
        }
        _ => array_value_to_string(values, row).ok(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rows::Cell;

    fn parsed(kind: Kind, text: &str) -> Option<String> {
        let mut rows = TextRows::new(1);
        rows.push(Cell::of(Some(text)));
        key_text(&parse_column(&kind, &rows, 0)?, 0)
    }

    #[test]
    fn a_decimal_is_exact_or_does_not_fit() {
        assert_eq!(parsed(Kind::Decimal(5, 2), "-0.5").unwrap(), "-0.50");
        assert_eq!(parsed(Kind::Decimal(38, 0), &"9".repeat(38)).unwrap(), "9".repeat(38));
        for misfit in ["NaN", "1000", "0.001"] {
            assert_eq!(parsed(Kind::Decimal(5, 2), misfit), None, "{misfit}");
        }
    }

    #[test]
    fn money_reads_in_any_locale() {
        for text in ["-$1,234.50", "($1,234.50)", "-1.234,50 €", "1 234,50- kr"] {
            assert_eq!(parsed(Kind::Money(2), text).unwrap(), "-1234.50");
        }
        assert_eq!(parsed(Kind::Money(0), "￥1,234").unwrap(), "1234");
    }

    #[test]
    fn floats_keep_their_special_values() {
        let texts = ["NaN", "Infinity", "-Infinity", "-0", "1e-320"];
        let parsed = texts.map(|text| parsed(Kind::Double, text).unwrap());
        assert_eq!(parsed, ["NaN", "inf", "-inf", "-0.0", "1e-320"]);
    }
}
