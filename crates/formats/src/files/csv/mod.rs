//! CSV rows as JSON objects, with numbers and dates in the spelling that the decoder reads.
//!
//! A file is read twice: only all of it can show what `1.234` or `01/02/2024` means.

mod conventions;
mod dates;
mod header;
mod numbers;
mod rows;
mod split;
mod survey;

use arrow::datatypes::Field;
use bytes::Bytes;
use frazil_base::Result;

pub use self::conventions::{Conventions, DateOrder, DecimalSeparator};
use self::header::Content;
use self::rows::{Row, Rows};
use self::split::Cell;
use self::survey::{Findings, Spelling};
use super::text::Text;
use crate::json::{self, Writer};

pub(super) struct Objects {
    rows: Rows,
    findings: Findings,
    /// Rows of bare separators that no other row has followed yet.
    empty_rows: u64,
    held_back: Option<Bytes>,
}

impl Objects {
    pub fn new(
        open: impl Fn() -> Result<Text>,
        columns: &[Field],
        conventions: Conventions,
    ) -> Result<Self> {
        let findings = Findings::of(Rows::new(open()?, columns)?, conventions)?;
        Ok(Self { rows: Rows::new(open()?, columns)?, findings, empty_rows: 0, held_back: None })
    }

    pub fn has_heading(&self, column: &str) -> bool {
        self.rows.header.iter().any(|heading| heading.field.as_deref() == Some(column))
    }

    /// Bare separators are how a database writes a row of NULLs. At the end of the file they are
    /// what a spreadsheet leaves below its table.
    pub fn next_object(&mut self) -> Result<Option<Bytes>> {
        while self.held_back.is_none() {
            let read = self.rows.next(|row| {
                let is_header = row.equals_header() && !self.findings.header_could_be_data;
                if row.is_empty() {
                    self.empty_rows += 1;
                } else if !is_header {
                    self.held_back = Some(object(row, &self.findings));
                }
            });
            if !read? {
                return Ok(None);
            }
        }
        if self.empty_rows == 0 {
            return Ok(self.held_back.take());
        }
        self.empty_rows -= 1;
        let fields = self.rows.header.iter().filter_map(|heading| heading.field.as_deref());
        Ok(Some(Writer::object_of(fields.map(|field| (field, &b"null"[..]))).into()))
    }
}

fn object(row: &Row<'_>, findings: &Findings) -> Bytes {
    let mut json = Writer::default();
    json.raw(b"{");
    for ((heading, cell), spelling) in row.header.iter().zip(&row.cells).zip(&findings.spellings) {
        if let Some(field) = &heading.field {
            json.name(field);
            write_cell(&mut json, cell, heading.content, *spelling);
        }
    }
    json.close(b'}');
    json.0.into()
}

fn write_cell(json: &mut Writer, cell: &Cell<'_>, content: Content, spelling: Spelling) {
    let trimmed = cell.bytes.trim_ascii();
    let is_json = match (content, trimmed.first()) {
        (Content::Nested, Some(b'{' | b'[')) => true,
        (Content::Undeclared, Some(b'0'..=b'9' | b'-' | b't' | b'f')) => !cell.is_quoted,
        _ => false,
    };
    if content.is_null(cell) {
        json.raw(b"null");
    } else if let Some(standard) = spelling.standard(&cell.text(), content) {
        match content {
            Content::Undeclared => json.raw(standard.as_bytes()),
            _ => json.value(standard),
        }
    } else if is_json && json::is_valid(trimmed) {
        json.raw(trimmed);
    } else {
        json.value(String::from_utf8_lossy(&cell.bytes));
    }
}
