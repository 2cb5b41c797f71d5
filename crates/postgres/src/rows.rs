//! Rows as the server writes them, before their values are typed.

use frazil_base::Result;

use crate::wire::malformed;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cell<'a> {
    Null,
    /// A TOAST value that an update left as it was.
    Unchanged,
    Text(&'a [u8]),
}

impl<'a> Cell<'a> {
    pub fn of(text: Option<&'a str>) -> Self {
        text.map_or(Self::Null, |text| Self::Text(text.as_bytes()))
    }

    pub fn text(self) -> Option<&'a [u8]> {
        match self {
            Self::Text(text) => Some(text),
            _ => None,
        }
    }

    pub fn to_text(self) -> Option<String> {
        self.text().map(|text| String::from_utf8_lossy(text).into_owned())
    }
}

/// The start and the end of a cell's text. No text ends before it starts.
type Span = (u32, u32);
const NULL: Span = (1, 0);
const UNCHANGED: Span = (2, 0);

#[derive(Debug, Default)]
pub(crate) struct TextRows {
    width: usize,
    bytes: Vec<u8>,
    cells: Vec<Span>,
    has_unchanged: bool,
}

impl TextRows {
    pub fn new(width: usize) -> Self {
        Self { width, ..Self::default() }
    }

    pub fn len(&self) -> usize {
        self.cells.len().checked_div(self.width).unwrap_or(0)
    }

    pub fn has_unchanged(&self) -> bool {
        self.has_unchanged
    }

    pub fn size(&self) -> usize {
        self.bytes.len() + size_of_val(&*self.cells)
    }

    pub fn cell(&self, row: usize, column: usize) -> Cell<'_> {
        match self.cells[row * self.width + column] {
            NULL => Cell::Null,
            UNCHANGED => Cell::Unchanged,
            (start, end) => Cell::Text(&self.bytes[start as usize..end as usize]),
        }
    }

    pub fn column(&self, column: usize) -> impl ExactSizeIterator<Item = Option<&[u8]>> + Clone {
        (0..self.len()).map(move |row| self.cell(row, column).text())
    }

    /// Adds the next cell, row by row.
    pub fn push(&mut self, cell: Cell) {
        let span = self.store(cell);
        self.cells.push(span);
    }

    pub fn set(&mut self, row: usize, column: usize, cell: Cell) {
        self.cells[row * self.width + column] = self.store(cell);
    }

    fn store(&mut self, cell: Cell) -> Span {
        match cell {
            Cell::Null => NULL,
            Cell::Unchanged => {
                self.has_unchanged = true;
                UNCHANGED
            }
            Cell::Text(text) => {
                self.bytes.extend_from_slice(text);
                ((self.bytes.len() - text.len()) as u32, self.bytes.len() as u32)
            }
        }
    }

    /// Adds a line of `COPY`'s text format.
    pub fn push_line(&mut self, line: &[u8]) -> Result<()> {
        let (cells, mut start, mut from) = (self.cells.len(), self.bytes.len(), 0);
        let mut is_null = false;
        for at in memchr::memchr3_iter(b'\t', b'\n', b'\\', line) {
            if at < from {
                continue;
            }
            self.bytes.extend_from_slice(&line[from..at]);
            from = at + 1;
            if line[at] != b'\\' {
                self.cells.push(if is_null {
                    NULL
                } else {
                    (start as u32, self.bytes.len() as u32)
                });
                (start, is_null) = (self.bytes.len(), false);
                continue;
            }
            match *line.get(from).ok_or_else(malformed)? {
                b'N' => is_null = true,
                b'b' => self.bytes.push(8),
                b'f' => self.bytes.push(12),
                b'n' => self.bytes.push(b'\n'),
                b'r' => self.bytes.push(b'\r'),
                b't' => self.bytes.push(b'\t'),
                b'v' => self.bytes.push(11),
                other => self.bytes.push(other),
            }
            from += 1;
        }
        if self.cells.len() == cells + self.width { Ok(()) } else { Err(malformed()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_of_copy_is_unescaped() {
        let mut rows = TextRows::new(4);
        rows.push_line(b"\\N\t\\\\N\t\ta\\tb\\n\\\\\n").unwrap();
        let cells: Vec<_> = (0..4).map(|column| rows.cell(0, column)).collect();
        let text = |text| Cell::of(Some(text));
        assert_eq!(cells, [Cell::Null, text("\\N"), text(""), text("a\tb\n\\")]);
        assert!(rows.push_line(b"too\tshort\n").is_err());
    }
}
