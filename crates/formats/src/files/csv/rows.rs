//! The rows below a file's header, each checked to have its cells.

use arrow::datatypes::Field;
use frazil_base::{Error, Result};

use super::header::{BYTE_ORDER_MARK, Content, Declared, Heading, find_header};
use super::split::{Cell, Splitter};
use crate::fault::excerpt;
use crate::files::text::Text;

const DELIMITERS: [u8; 4] = [b',', b';', b'\t', b'|'];
/// The name of a first column that has none, as pandas and R write their row labels.
const ROW_LABELS: &str = "column_1";

pub(super) struct Rows {
    text: Text,
    pub splitter: Splitter,
    /// Whether a space follows each delimiter of the header, and so is no part of a value.
    is_spaced: bool,
    pub header: Vec<Heading>,
}

pub(super) struct Row<'a> {
    pub header: &'a [Heading],
    pub cells: Vec<Cell<'a>>,
    pub line: u64,
}

impl Row<'_> {
    pub fn equals_header(&self) -> bool {
        let cells = self.cells.iter().map(|cell| cell.bytes.trim_ascii());
        cells.eq(self.header.iter().map(|heading| &heading.written[..]))
    }

    /// `""` is a value where the column may hold text.
    pub fn is_empty(&self) -> bool {
        let holds_text = |it: &Heading| matches!(it.content, Content::Text | Content::Undeclared);
        let is_value = |(heading, cell): (&Heading, &Cell<'_>)| {
            !cell.is_blank() || (cell.is_quoted && heading.field.is_some() && holds_text(heading))
        };
        !self.header.iter().zip(&self.cells).any(is_value)
    }

    /// With a byte order mark, the header begins another file that was joined to this one.
    fn begins_a_file(&mut self) -> bool {
        let Some(first) = self.cells.first_mut() else { return false };
        let Some(rest) = first.bytes.strip_prefix(BYTE_ORDER_MARK) else { return false };
        first.bytes = rest.to_vec().into();
        self.equals_header()
    }

    fn misfit(&self) -> Option<String> {
        let Self { header, cells, .. } = self;
        let named = header.iter().rposition(|heading| heading.field.is_some());
        if named >= Some(cells.len()) || cells.iter().skip(header.len()).any(|it| !it.is_blank()) {
            return Some(format!("has {} cells, and the header has {}", cells.len(), header.len()));
        }
        let is_stray =
            |(heading, cell): (&Heading, &Cell<'_>)| heading.field.is_none() && !cell.is_blank();
        let index = header.iter().zip(cells).position(is_stray)?;
        Some(format!("has a value in column {}, which has no name", index + 1))
    }
}

impl Rows {
    pub fn new(mut text: Text, columns: &[Field]) -> Result<Self> {
        let (is_whole, declared) = (text.is_exhausted(), Declared::new(columns));
        // Of equal candidates the last wins, so they are tried in reverse.
        let candidates = DELIMITERS.into_iter().rev().filter_map(|delimiter| {
            let mut splitter = Splitter::new(delimiter);
            let (score, start) = find_header(text.rest(), &mut splitter, is_whole, &declared)?;
            Some((score, splitter, start))
        });
        let Some((score, mut splitter, start)) = candidates.max_by_key(|candidate| candidate.0)
        else {
            return Ok(Self {
                text,
                splitter: Splitter::new(b','),
                is_spaced: false,
                header: Vec::new(),
            });
        };
        if !columns.is_empty() && score.declared == 0 {
            let names: Vec<_> = columns.iter().map(|column| column.name().as_str()).collect();
            return Err(Error::invalid(format_args!(
                "the file has no header that names one of the columns {}. Add such a first line",
                excerpt(&names.join(", "))
            )));
        }
        text.skip(start);
        let (cells, length) = splitter.row(text.rest(), is_whole).unwrap_or_default();
        text.utf8(&text.rest()[..length])?;
        let mut header: Vec<_> = cells.iter().map(|cell| Heading::new(cell, &declared)).collect();
        if let Some(first) = header.first_mut() {
            first.field.get_or_insert_with(|| ROW_LABELS.into());
        }
        let is_spaced = cells.iter().skip(1).all(|cell| cell.bytes.starts_with(b" "));
        let mut fields: Vec<_> = header.iter().filter_map(|h| h.field.as_deref()).collect();
        fields.sort_unstable();
        if let Some([name, _]) = fields.array_windows().find(|[left, right]| left == right) {
            let name = excerpt(name);
            return Err(Error::invalid(format_args!(
                "the header names `{name}` twice. Rename one"
            )));
        }
        text.skip(length);
        Ok(Self { text, splitter, is_spaced, header })
    }

    /// Shows the next row to `visit`, and passes over blank lines. Returns false at the end.
    pub fn next(&mut self, visit: impl FnOnce(&Row<'_>)) -> Result<bool> {
        loop {
            let (rest, is_whole) = (self.text.rest(), self.text.is_exhausted());
            if rest.is_empty() && is_whole {
                return Ok(false);
            }
            let Some((mut cells, length)) = self.splitter.row(rest, is_whole) else {
                if self.text.read_more()? {
                    continue;
                }
                return Err(self.refuse("opens a quote that is never closed"));
            };
            self.text.utf8(&rest[..length])?;
            for cell in cells.iter_mut().skip(1).filter(|cell| self.is_spaced && !cell.is_quoted) {
                if let Some(unspaced) = cell.bytes.strip_prefix(b" ") {
                    cell.bytes = unspaced.to_vec().into();
                }
            }
            let mut row = Row { header: &self.header, cells, line: self.text.line() };
            let is_blank_line =
                matches!(&row.cells[..], [only] if only.is_blank() && !only.is_quoted);
            match row.misfit() {
                Some(problem) if !row.cells.iter().all(Cell::is_blank) => {
                    return Err(self.refuse(&problem));
                }
                None if !is_blank_line && !row.begins_a_file() => {
                    visit(&row);
                    self.text.skip(length);
                    return Ok(true);
                }
                _ => self.text.skip(length),
            }
        }
    }

    fn refuse(&self, problem: &str) -> Error {
        Error::invalid(format_args!("line {} {problem}. Correct the file", self.text.line()))
    }
}
