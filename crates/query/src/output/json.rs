//! Arrow values as JSON.
//!
//! Arrow's own writer turns NaN into null, prints a UUID as hex, and refuses maps with number keys.

use std::fmt::Write;
use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::buffer::NullBuffer;
use arrow::compute::cast;
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use frazil_base::{Context, Result};
use uuid::Uuid;

use super::text::{column_names, is_unsafe, push_escaped};
use crate::sql::zones::{iso_texts, local_zone};

/// Writes the rows of one batch. Nulls are written, times are ISO 8601, decimals are exact
/// numbers, bytes are hex, and NaN and the infinities are strings.
pub struct JsonRows {
    columns: Vec<(String, Column)>,
}

impl JsonRows {
    pub fn new(batch: &RecordBatch) -> Result<Self> {
        Self::with_bytes(batch, ByteText::Hex)
    }

    /// Writes bytes as standard base64, as the JSON decoder reads them. A UUID stays a UUID.
    pub fn with_base64(batch: &RecordBatch) -> Result<Self> {
        Self::with_bytes(batch, ByteText::Base64)
    }

    fn with_bytes(batch: &RecordBatch, bytes: ByteText) -> Result<Self> {
        let columns = members(column_names(&batch.schema()), batch.columns(), bytes);
        Ok(Self { columns: columns.or_invalid("cannot print a value")? })
    }

    /// Appends `{"name":value,…}`.
    pub fn write_object(&self, row: usize, out: &mut String) {
        write_object(&self.columns, row, out);
    }

    pub fn write_value(&self, column: usize, row: usize, out: &mut String) {
        self.columns[column].1.write(row, out);
    }

    /// The value without JSON's quotes, or `None` for NULL. A nested value is its JSON.
    pub fn text(&self, column: usize, row: usize) -> Option<String> {
        self.columns[column].1.text(row)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum ByteText {
    Hex,
    Base64,
}

struct Column {
    nulls: Option<NullBuffer>,
    values: Values,
}

enum Values {
    Scalars { texts: Texts, quoted: bool },
    Struct(Vec<(String, Column)>),
    List { offsets: Vec<usize>, items: Box<Column> },
    Map { offsets: Vec<usize>, keys: Box<Column>, values: Box<Column> },
}

/// The text of every row, end to end.
struct Texts {
    all: String,
    offsets: Vec<usize>,
}

impl Texts {
    fn new(array: &ArrayRef) -> Result<Self, ArrowError> {
        let options = FormatOptions::new();
        let formatter = ArrayFormatter::try_new(array, &options)?;
        let uuids = array.as_fixed_size_binary_opt();
        let mut texts = Self { all: String::new(), offsets: vec![0] };
        for row in 0..array.len() {
            let _ = match uuids.and_then(|uuids| Uuid::from_slice(uuids.value(row)).ok()) {
                Some(uuid) => write!(texts.all, "{uuid}"),
                None => write!(texts.all, "{}", formatter.value(row)),
            };
            texts.offsets.push(texts.all.len());
        }
        Ok(texts)
    }

    fn base64(array: &ArrayRef) -> Result<Self, ArrowError> {
        let mut texts = Self { all: String::new(), offsets: vec![0] };
        for value in cast(array, &DataType::LargeBinary)?.as_binary::<i64>() {
            base64_simd::STANDARD.encode_append(value.unwrap_or_default(), &mut texts.all);
            texts.offsets.push(texts.all.len());
        }
        Ok(texts)
    }

    fn get(&self, row: usize, quoted: bool) -> &str {
        match &self.all[span(&self.offsets, row)] {
            "inf" if !quoted => "Infinity",
            "-inf" if !quoted => "-Infinity",
            text => text,
        }
    }
}

fn span(offsets: &[usize], row: usize) -> Range<usize> {
    offsets[row]..offsets[row + 1]
}

fn is_bytes(data_type: &DataType) -> bool {
    match data_type {
        DataType::Binary | DataType::LargeBinary | DataType::BinaryView => true,
        DataType::FixedSizeBinary(length) => *length != 16,
        _ => false,
    }
}

fn members(
    names: impl IntoIterator<Item = String>,
    arrays: &[ArrayRef],
    bytes: ByteText,
) -> Result<Vec<(String, Column)>, ArrowError> {
    names
        .into_iter()
        .zip(arrays)
        .map(|(name, array)| Ok((name, Column::new(array, bytes)?)))
        .collect()
}

impl Column {
    fn new(array: &ArrayRef, bytes: ByteText) -> Result<Self, ArrowError> {
        let widen = |offsets: &[i32]| offsets.iter().map(|offset| *offset as usize).collect();
        let child = |array: &ArrayRef| Self::new(array, bytes).map(Box::new);
        let values = match array.data_type() {
            DataType::Dictionary(_, plain) => return Self::new(&cast(array, plain)?, bytes),
            DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
                return Self::new(&cast(array, &DataType::List(item.clone()))?, bytes);
            }
            DataType::Struct(fields) => {
                let names = fields.iter().map(|field| field.name().clone());
                Values::Struct(members(names, array.as_struct().columns(), bytes)?)
            }
            DataType::List(_) => {
                let list = array.as_list::<i32>();
                Values::List { offsets: widen(list.offsets()), items: child(list.values())? }
            }
            DataType::Map(..) => {
                let map = array.as_map();
                let (keys, values) = (child(map.keys())?, child(map.values())?);
                Values::Map { offsets: widen(map.offsets()), keys, values }
            }
            zoned if local_zone(zoned).is_some() => return Self::new(&iso_texts(array)?, bytes),
            other if bytes == ByteText::Base64 && is_bytes(other) => {
                Values::Scalars { texts: Texts::base64(array)?, quoted: true }
            }
            other => {
                let quoted = !other.is_numeric() && *other != DataType::Boolean;
                Values::Scalars { texts: Texts::new(array)?, quoted }
            }
        };
        Ok(Self { nulls: array.logical_nulls(), values })
    }

    fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    fn text(&self, row: usize) -> Option<String> {
        let mut text = String::new();
        match &self.values {
            _ if self.is_null(row) => return None,
            Values::Scalars { texts, quoted } => text.push_str(texts.get(row, *quoted)),
            _ => self.write(row, &mut text),
        }
        Some(text)
    }

    fn write(&self, row: usize, out: &mut String) {
        match &self.values {
            _ if self.is_null(row) => out.push_str("null"),
            Values::Scalars { texts, quoted } => match texts.get(row, *quoted) {
                text @ ("NaN" | "Infinity" | "-Infinity") => write_string(text, out),
                text if *quoted => write_string(text, out),
                text => out.push_str(text),
            },
            Values::Struct(members) => write_object(members, row, out),
            Values::List { offsets, items } => {
                enclose(['[', ']'], span(offsets, row), out, |item, out| items.write(item, out));
            }
            Values::Map { offsets, keys, values } => {
                enclose(['{', '}'], span(offsets, row), out, |entry, out| {
                    write_member(&keys.text(entry).unwrap_or_default(), values, entry, out);
                });
            }
        }
    }
}

fn enclose<T>(
    [open, close]: [char; 2],
    parts: impl IntoIterator<Item = T>,
    out: &mut String,
    write: impl Fn(T, &mut String),
) {
    out.push(open);
    for (index, part) in parts.into_iter().enumerate() {
        out.extend((index > 0).then_some(','));
        write(part, out);
    }
    out.push(close);
}

fn write_object(members: &[(String, Column)], row: usize, out: &mut String) {
    enclose(['{', '}'], members, out, |(name, column), out| write_member(name, column, row, out));
}

fn write_member(name: &str, column: &Column, row: usize, out: &mut String) {
    write_string(name, out);
    out.push(':');
    column.write(row, out);
}

fn write_string(text: &str, out: &mut String) {
    out.push('"');
    for character in text.chars() {
        match character {
            '"' | '\\' => out.extend(['\\', character]),
            _ if is_unsafe(character) => push_escaped(character, out),
            _ => out.push(character),
        }
    }
    out.push('"');
}
