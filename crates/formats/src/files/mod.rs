//! Files as people and their tools really write them.

mod csv;
mod json;
mod text;

use std::io::Read;

use arrow::datatypes::Field;
use bytes::Bytes;
use frazil_base::Result;

pub use text::decode_text;

use crate::Record;

/// Reads JSON Lines, one array of objects, or pretty-printed objects one after another.
pub fn open_json(file: impl Read + Send + 'static) -> Result<Records> {
    let splitter = json::Splitter::new(text::Text::open(file)?)?;
    Ok(Records { values: Values::Json(splitter), offset: Some(0) })
}

/// Reads CSV with a header, and gives each row as a JSON object. `columns` may be empty.
pub fn open_csv(file: impl Read + Send + 'static, columns: &[Field]) -> Result<Records> {
    let rows = csv::Rows::new(text::Text::open(file)?, columns)?;
    Ok(Records { values: Values::Csv(rows), offset: Some(0) })
}

/// The records of a file, numbered from 0. Blank lines do not count. It ends after an error.
pub struct Records {
    values: Values,
    offset: Option<i64>,
}

enum Values {
    Json(json::Splitter),
    Csv(csv::Rows),
}

impl Records {
    /// After the last record: the number of a last line that is cut off. It is held back, since
    /// its writer may still finish it.
    pub fn unfinished_line(&self) -> Option<u64> {
        if let Values::Json(splitter) = &self.values { splitter.unfinished_line } else { None }
    }

    fn next_value(&mut self) -> Result<Option<Bytes>> {
        match &mut self.values {
            Values::Json(splitter) => splitter.next_value(),
            Values::Csv(rows) => rows.next_object(),
        }
    }
}

impl Iterator for Records {
    type Item = Result<Record>;

    fn next(&mut self) -> Option<Self::Item> {
        let offset = self.offset.take()?;
        let value = self.next_value().transpose()?;
        self.offset = value.is_ok().then_some(offset + 1);
        Some(value.map(|value| Record { offset, value: Some(value), ..Record::default() }))
    }
}
