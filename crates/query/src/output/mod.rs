//! Rows as text: a table for people, JSON Lines for programs, CSV for spreadsheets.
//!
//! No format but raw CSV lets a value act on a terminal or run as a formula. That and JSON Lines are lossless.

mod json;
mod text;
mod type_names;

use std::io::Write;
use std::str::FromStr;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::Schema;
use frazil_base::{Context, Error, Result};
pub use json::JsonRows;
pub use text::{column_names, printable};
pub use type_names::{column_type, type_name};

/// A long result is printed as several tables, so that it never has to fit in memory.
const TABLE_PAGE_ROWS: usize = 10_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Format {
    #[default]
    Table,
    Jsonl,
    Csv,
    /// For programs: text stays as it is.
    RawCsv,
}

impl FromStr for Format {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name.to_lowercase().as_str() {
            "table" => Ok(Self::Table),
            "jsonl" => Ok(Self::Jsonl),
            "csv" => Ok(Self::Csv),
            "raw-csv" => Ok(Self::RawCsv),
            _ => Err(Error::invalid(format_args!(
                "unknown format '{name}': use table, jsonl, csv or raw-csv"
            ))),
        }
    }
}

/// Writes one result. Nothing is complete before [`Self::finish`].
pub struct RowWriter<W> {
    format: Format,
    names: Vec<String>,
    out: W,
    has_header: bool,
    /// The cells of the table page that is being filled, by column.
    page: Vec<Vec<String>>,
}

impl<W: Write> RowWriter<W> {
    pub fn new(format: Format, schema: &Schema, out: W) -> Self {
        let names = column_names(schema);
        Self { format, page: vec![Vec::new(); names.len()], names, out, has_header: false }
    }

    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        match self.format {
            Format::Table => self.add_to_page(batch),
            Format::Csv | Format::RawCsv => self.write_csv(batch),
            Format::Jsonl => {
                let (rows, mut lines) = (JsonRows::new(batch)?, String::new());
                for row in 0..batch.num_rows() {
                    rows.write_object(row, &mut lines);
                    lines.push('\n');
                }
                self.put(&lines)
            }
        }
    }

    pub fn finish(mut self) -> Result<W> {
        match self.format {
            Format::Table if !self.has_header || self.page_rows() > 0 => self.write_page()?,
            Format::Csv | Format::RawCsv => self.write_csv_header()?,
            _ => {}
        }
        self.out.flush().map_err(cannot_write)?;
        Ok(self.out)
    }

    fn put(&mut self, text: &str) -> Result<()> {
        self.out.write_all(text.as_bytes()).map_err(cannot_write)
    }

    fn csv_field(&self, value: &str) -> String {
        match self.format {
            Format::RawCsv => text::quoted(value.replace('"', "\"\"")),
            _ => text::csv_field(value),
        }
    }

    fn write_csv_header(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.has_header, true) {
            return Ok(());
        }
        let names: Vec<_> = self.names.iter().map(|name| self.csv_field(name)).collect();
        self.put(&(names.join(",") + "\n"))
    }

    fn write_csv(&mut self, batch: &RecordBatch) -> Result<()> {
        self.write_csv_header()?;
        let (rows, mut lines) = (JsonRows::new(batch)?, String::new());
        for row in 0..batch.num_rows() {
            for column in 0..batch.num_columns() {
                lines.extend((column > 0).then_some(','));
                lines.extend(rows.text(column, row).map(|value| self.csv_field(&value)));
            }
            lines.push('\n');
        }
        self.put(&lines)
    }

    fn page_rows(&self) -> usize {
        self.page.first().map_or(0, Vec::len)
    }

    fn add_to_page(&mut self, batch: &RecordBatch) -> Result<()> {
        let rows = JsonRows::new(batch)?;
        for (column, cells) in self.page.iter_mut().enumerate() {
            let values = (0..batch.num_rows()).map(|row| rows.text(column, row));
            cells.extend(values.map(|value| printable(value.as_deref().unwrap_or("NULL"))));
        }
        match self.page_rows() >= TABLE_PAGE_ROWS {
            true => self.write_page(),
            false => Ok(()),
        }
    }

    fn write_page(&mut self) -> Result<()> {
        self.has_header = true;
        if self.names.is_empty() {
            return Ok(());
        }
        let columns = self.names.iter().zip(&mut self.page).map(|(name, cells)| {
            (printable(name), Arc::new(StringArray::from(std::mem::take(cells))) as ArrayRef)
        });
        let table = RecordBatch::try_from_iter(columns)
            .and_then(|page| Ok(arrow::util::pretty::pretty_format_batches(&[page])?.to_string()))
            .or_internal("cannot lay out a table")?;
        self.put(&(table + "\n"))
    }
}

fn cannot_write(error: std::io::Error) -> Error {
    Error::unavailable(format_args!("cannot write the result: {error}"))
}

/// A whole result as one string.
pub fn render(format: Format, schema: &Schema, batches: &[RecordBatch]) -> Result<String> {
    let mut writer = RowWriter::new(format, schema, Vec::new());
    batches.iter().try_for_each(|batch| writer.write(batch))?;
    String::from_utf8(writer.finish()?).or_internal("cannot render a result")
}

#[cfg(test)]
mod tests;
