//! Splits a row into cells. It takes `csv`'s parser a field at a time, since whole records do not
//! tell an empty cell from `""`, which is how databases write NULL and the empty string.

use std::borrow::Cow;

use csv_core::{ReadFieldResult, Reader, ReaderBuilder};

pub(super) struct Cell<'a> {
    pub bytes: Cow<'a, [u8]>,
    pub is_quoted: bool,
}

impl Cell<'_> {
    pub fn is_blank(&self) -> bool {
        self.bytes.trim_ascii().is_empty()
    }

    /// Without the spaces around it.
    pub fn text(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(self.bytes.trim_ascii())
    }
}

pub(super) struct Splitter {
    pub delimiter: u8,
    parser: Reader,
    unquoted: Vec<u8>,
}

impl Splitter {
    pub fn new(delimiter: u8) -> Self {
        Self {
            delimiter,
            parser: ReaderBuilder::new().delimiter(delimiter).build(),
            unquoted: Vec::new(),
        }
    }

    /// The cells of the first row, and its length with its line break. `None` if it is incomplete.
    pub fn row<'t>(&mut self, text: &'t [u8], is_whole: bool) -> Option<(Vec<Cell<'t>>, usize)> {
        self.unquoted.resize(self.unquoted.len().max(text.len() + 1), 0);
        // As if in mid-row, the parser drops neither a blank line nor a byte order mark.
        self.parser.reset();
        self.parser.read_field(&[self.delimiter], &mut self.unquoted);
        let (mut cells, mut rest) = (Vec::new(), text);
        loop {
            let unspaced = &rest[rest.iter().take_while(|byte| **byte == b' ').count()..];
            let is_quoted = unspaced.starts_with(b"\"");
            rest = if is_quoted { unspaced } else { rest };
            let (mut end, read, length) = match rest {
                [] => (ReadFieldResult::InputEmpty, 0, 0),
                _ => self.parser.read_field(rest, &mut self.unquoted),
            };
            let written = &rest[..read - usize::from(end != ReadFieldResult::InputEmpty)];
            if end == ReadFieldResult::InputEmpty && is_whole {
                end = self.parser.read_field(b"\n", &mut [0]).0;
            }
            let ReadFieldResult::Field { record_end } = end else { return None };
            let padding = written.len() - written.trim_ascii_end().len();
            let unquoted = || self.unquoted[..length - padding].to_vec().into();
            cells.push(Cell {
                bytes: if is_quoted { unquoted() } else { written.into() },
                is_quoted,
            });
            rest = &rest[read..];
            if record_end {
                return Some((cells, text.len() - rest.len()));
            }
        }
    }
}
