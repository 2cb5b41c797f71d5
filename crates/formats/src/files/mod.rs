//! Files as people and their tools really write them.

mod csv;
mod json;
mod text;

use std::io::Read;

use arrow::datatypes::Field;
use bytes::Bytes;
use frazil_base::{Offset, Result};

pub use csv::{Conventions, DateOrder, DecimalSeparator};
pub use text::decode_text;

use crate::Record;

/// Reads JSON Lines, one array of objects, or pretty-printed objects one after another.
pub fn open_json(file: impl Read + Send + 'static) -> Result<Records> {
    let splitter = json::Splitter::new(text::Text::open(file)?)?;
    Ok(Records { values: Values::Json(splitter), offset: Some(Offset(0)) })
}

/// Reads CSV with a header, and gives each row as a JSON object. `columns` may be empty. It reads
/// the whole file once before it returns, and `open` gives the file from its start each time.
pub fn open_csv<R: Read + Send + 'static>(
    open: impl Fn() -> Result<R>,
    columns: &[Field],
    conventions: Conventions,
) -> Result<Records> {
    let objects = csv::Objects::new(|| text::Text::open(open()?), columns, conventions)?;
    Ok(Records { values: Values::Csv(objects.into()), offset: Some(Offset(0)) })
}

/// Whether a file of this name is read as CSV.
pub fn is_csv(name: &str) -> bool {
    let name = name.to_lowercase();
    [".csv", ".tsv"].iter().any(|ending| name.trim_end_matches(".gz").ends_with(ending))
}

/// The records of a file, numbered from 0. Blank lines do not count. It ends after an error.
pub struct Records {
    values: Values,
    offset: Option<Offset>,
}

enum Values {
    Json(json::Splitter),
    Csv(Box<csv::Objects>),
}

impl Records {
    /// After the last record: the number of a last line that is cut off. It is held back, since
    /// its writer may still finish it.
    pub fn unfinished_line(&self) -> Option<u64> {
        if let Values::Json(splitter) = &self.values { splitter.unfinished_line } else { None }
    }

    /// Whether it has a header, and that lacks this declared column.
    pub fn lacks(&self, column: &str) -> bool {
        matches!(&self.values, Values::Csv(objects) if !objects.has_heading(column))
    }

    fn next_value(&mut self) -> Result<Option<Bytes>> {
        match &mut self.values {
            Values::Json(splitter) => splitter.next_value(),
            Values::Csv(objects) => objects.next_object(),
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
