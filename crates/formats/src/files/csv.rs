//! CSV rows as JSON objects. The cells are split here, because CSV libraries cannot tell an empty
//! cell from `""`, which is how databases write NULL and the empty string.

use std::borrow::Cow;

use arrow::datatypes::{DataType, Field};
use bytes::Bytes;
use frazil_base::{Error, Result};

use super::text::Text;
use crate::fault::excerpt;
use crate::json::{self, Writer, same_name};

const DELIMITERS: [u8; 4] = [b',', b';', b'\t', b'|'];
/// How many rows are searched for the header, which may stand below a title.
const SEARCHED_ROWS: usize = 20;

pub(super) struct Rows {
    text: Text,
    delimiter: u8,
    /// Whether a space follows each delimiter of the header, and so is no part of a value.
    is_spaced: bool,
    header: Vec<Heading>,
}

struct Heading {
    written: Vec<u8>,
    /// `None` over a column that has no name, and must have no values.
    field: Option<String>,
    content: Content,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Content {
    Undeclared,
    Text,
    Nested,
    Other,
}

struct Cell<'a> {
    bytes: Cow<'a, [u8]>,
    is_quoted: bool,
}

impl Cell<'_> {
    fn is_blank(&self) -> bool {
        self.bytes.trim_ascii().is_empty()
    }
}

impl Rows {
    pub fn new(mut text: Text, columns: &[Field]) -> Result<Self> {
        let is_whole = text.is_exhausted();
        // Of equal candidates the last wins, so they are tried in reverse.
        let candidates = DELIMITERS.into_iter().rev().filter_map(|delimiter| {
            let (score, start) = find_header(text.rest(), delimiter, is_whole, columns)?;
            Some((score, delimiter, start))
        });
        let Some((score, delimiter, start)) = candidates.max_by_key(|candidate| candidate.0) else {
            return Ok(Self { text, delimiter: b',', is_spaced: false, header: Vec::new() });
        };
        if !columns.is_empty() && score.0 == 0 {
            let names: Vec<_> = columns.iter().map(|column| column.name().as_str()).collect();
            return Err(Error::invalid(format_args!(
                "the file has no header that names one of the columns {}. Add such a first line",
                excerpt(&names.join(", "))
            )));
        }
        text.skip(start);
        let (cells, length) = split_row(text.rest(), delimiter, is_whole).unwrap_or_default();
        text.utf8(&text.rest()[..length])?;
        let header: Vec<_> = cells.iter().map(|cell| Heading::new(cell, columns)).collect();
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
        Ok(Self { text, delimiter, is_spaced, header })
    }

    pub fn next_object(&mut self) -> Result<Option<Bytes>> {
        loop {
            let (rest, is_whole) = (self.text.rest(), self.text.is_exhausted());
            if rest.is_empty() && is_whole {
                return Ok(None);
            }
            let Some((cells, length)) = split_row(rest, self.delimiter, is_whole) else {
                if self.text.read_more()? {
                    continue;
                }
                return Err(self.refuse("opens a quote that is never closed"));
            };
            self.text.utf8(&rest[..length])?;
            let object = self.object(&cells)?;
            self.text.skip(length);
            if object.is_some() {
                return Ok(object);
            }
        }
    }

    /// `None` for an empty row, and for the header again, as in files that were joined.
    fn object(&self, cells: &[Cell<'_>]) -> Result<Option<Bytes>> {
        let written = cells.iter().map(|cell| trim_heading(&cell.bytes));
        if cells.iter().all(Cell::is_blank)
            || written.eq(self.header.iter().map(|h| &h.written[..]))
        {
            return Ok(None);
        }
        let named = self.header.iter().rposition(|heading| heading.field.is_some());
        let is_named = |index: usize| self.header.get(index).is_some_and(|h| h.field.is_some());
        if named >= Some(cells.len()) || cells.iter().skip(self.header.len()).any(|c| !c.is_blank())
        {
            let (found, expected) = (cells.len(), self.header.len());
            return Err(self.refuse(&format!("has {found} cells, and the header has {expected}")));
        }
        if let Some(index) = (0..cells.len()).find(|i| !is_named(*i) && !cells[*i].is_blank()) {
            return Err(
                self.refuse(&format!("has a value in column {}, which has no name", index + 1))
            );
        }
        let mut json = Writer::default();
        json.raw(b"{");
        for (index, (heading, cell)) in self.header.iter().zip(cells).enumerate() {
            if let Some(field) = &heading.field {
                json.name(field);
                let has_space = self.is_spaced && index > 0 && !cell.is_quoted;
                let unspaced = cell.bytes.strip_prefix(b" ").filter(|_| has_space);
                let cell = Cell { bytes: unspaced.unwrap_or(&cell.bytes).into(), ..*cell };
                write_cell(&mut json, &cell, heading.content);
            }
        }
        json.close(b'}');
        Ok(Some(json.0.into()))
    }

    fn refuse(&self, problem: &str) -> Error {
        Error::invalid(format_args!("line {} {problem}. Correct the file", self.text.line()))
    }
}

impl Heading {
    fn new(cell: &Cell<'_>, columns: &[Field]) -> Self {
        let written = trim_heading(&cell.bytes).to_vec();
        let column = column_for(&written, columns);
        let content = match column.map(Field::data_type) {
            None => Content::Undeclared,
            Some(DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View) => Content::Text,
            Some(kind) if kind.is_nested() => Content::Nested,
            Some(_) => Content::Other,
        };
        let field =
            column.map_or_else(|| String::from_utf8_lossy(&written).into(), |c| c.name().clone());
        Self { written, field: Some(field).filter(|field| !field.is_empty()), content }
    }
}

fn trim_heading(cell: &[u8]) -> &[u8] {
    cell.strip_prefix("\u{feff}".as_bytes()).unwrap_or(cell).trim_ascii()
}

/// `Order ID` is the column `order_id`.
fn column_for<'c>(heading: &[u8], columns: &'c [Field]) -> Option<&'c Field> {
    let heading = String::from_utf8_lossy(heading);
    let joined = |name: &str| name.replace([' ', '-', '_', '\u{a0}'], "");
    let exact = columns.iter().find(|column| *column.name() == heading);
    exact.or_else(|| {
        columns.iter().find(|column| same_name(&joined(column.name()), &joined(&heading)))
    })
}

/// The first of the rows that name the most declared columns, or with none declared, that have
/// the most cells. Returns those two counts, and where the row starts.
fn find_header(
    text: &[u8],
    delimiter: u8,
    is_whole: bool,
    columns: &[Field],
) -> Option<((usize, usize), usize)> {
    let (mut best, mut start) = (None, 0);
    for _ in 0..SEARCHED_ROWS {
        let Some((cells, length)) = split_row(&text[start..], delimiter, is_whole) else { break };
        let names =
            cells.iter().map(|cell| trim_heading(&cell.bytes)).filter(|name| !name.is_empty());
        let declared = names.clone().filter(|name| column_for(name, columns).is_some()).count();
        let score = (declared, names.count());
        // Below two or more cells, a longer row is a broken one and not the header.
        let beats =
            |(known, _): ((usize, usize), _)| score.0 > known.0 || known.1 == 1 && score > known;
        if score.1 > 0 && best.is_none_or(beats) {
            best = Some((score, start));
        }
        start += length;
    }
    best
}

/// The cells of the first row, and its length with its line break. `None` if it is incomplete.
fn split_row(text: &[u8], delimiter: u8, is_whole: bool) -> Option<(Vec<Cell<'_>>, usize)> {
    let (mut cells, mut rest) = (Vec::new(), text);
    loop {
        let spaces = rest.iter().take_while(|byte| **byte == b' ').count();
        let quoted = match rest[spaces..].strip_prefix(b"\"") {
            Some(inside) => Some(unquote(inside)?),
            None => None,
        };
        rest = quoted.as_ref().map_or(rest, |(_, after)| after);
        let end =
            memchr::memchr3(delimiter, b'\n', b'\r', rest).or(is_whole.then_some(rest.len()))?;
        cells.push(match quoted {
            Some((bytes, _)) => Cell {
                bytes: [&bytes, rest[..end].trim_ascii_end()].concat().into(),
                is_quoted: true,
            },
            None => Cell { bytes: rest[..end].into(), is_quoted: false },
        });
        let is_last = rest.get(end) != Some(&delimiter);
        rest = rest.get(end + 1..).unwrap_or_default();
        if is_last {
            return Some((cells, text.len() - rest.len()));
        }
    }
}

/// What stands before the closing quote, and what follows it.
fn unquote(mut rest: &[u8]) -> Option<(Vec<u8>, &[u8])> {
    let mut content = Vec::new();
    loop {
        let quote = memchr::memchr(b'"', rest)?;
        content.extend_from_slice(&rest[..quote]);
        rest = &rest[quote + 1..];
        let Some(after_doubled) = rest.strip_prefix(b"\"") else { return Some((content, rest)) };
        content.push(b'"');
        rest = after_doubled;
    }
}

fn write_cell(json: &mut Writer, cell: &Cell<'_>, content: Content) {
    let trimmed = cell.bytes.trim_ascii();
    let is_null = match content {
        Content::Text | Content::Undeclared => {
            !cell.is_quoted && matches!(&*cell.bytes, b"" | b"\\N")
        }
        Content::Nested | Content::Other => matches!(trimmed, b"" | b"\\N" | b"NULL" | b"null"),
    };
    let is_json = match (content, trimmed.first()) {
        (Content::Nested, Some(b'{' | b'[')) => true,
        (Content::Undeclared, Some(b'0'..=b'9' | b'-' | b't' | b'f')) => !cell.is_quoted,
        _ => false,
    };
    if is_null {
        json.raw(b"null");
    } else if is_json && json::is_valid(trimmed) {
        json.raw(trimmed);
    } else {
        json.value(String::from_utf8_lossy(&cell.bytes));
    }
}
