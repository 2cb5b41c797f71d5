//! Cuts a JSON file into records, without parsing them: a broken one is the decoder's to refuse.

use bytes::Bytes;
use frazil_base::{Error, Result};
use jiter::{JiterErrorType, JsonErrorType};

use super::text::Text;
use crate::json;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Layout {
    /// At the start, and after an array or an object of many lines.
    Undecided,
    Lines,
    Array,
}

pub(super) struct Splitter {
    text: Text,
    layout: Layout,
    pub unfinished_line: Option<u64>,
}

impl Splitter {
    pub fn new(text: Text) -> Result<Self> {
        // Otherwise each line of a file in another format would become a dead letter.
        let mut lines = text.rest().split(|byte| matches!(byte, b'\n' | b'\r'));
        let starts_value = |line: &[u8]| matches!(line.trim_ascii_start(), [b'{' | b'[', ..]);
        if !text.rest().trim_ascii().is_empty() && !lines.any(starts_value) {
            return Err(Error::invalid(
                "the file holds no JSON objects. If it is CSV, name it *.csv and backfill from it",
            ));
        }
        Ok(Self { text, layout: Layout::Undecided, unfinished_line: None })
    }

    pub fn next_value(&mut self) -> Result<Option<Bytes>> {
        loop {
            match (self.skip_space()?, self.layout) {
                (None, Layout::Array) => return Err(self.cut_off("array")),
                (None, _) => return Ok(None),
                (_, Layout::Lines) => return self.line(),
                (Some(b'['), Layout::Undecided) => self.layout = Layout::Array,
                (Some(b']'), Layout::Array) => self.layout = Layout::Undecided,
                (Some(b','), _) => {}
                (_, Layout::Array) => return self.bracketed().map(Some),
                (_, Layout::Undecided) if self.starts_spread_object()? => {
                    return self.bracketed().map(Some);
                }
                (_, Layout::Undecided) => {
                    self.layout = Layout::Lines;
                    continue;
                }
            }
            self.text.skip(1);
        }
    }

    /// Returns the byte that follows.
    fn skip_space(&mut self) -> Result<Option<u8>> {
        loop {
            let rest = self.text.rest();
            self.text.skip(rest.len() - rest.trim_ascii_start().len());
            if !self.text.rest().is_empty() || !self.text.read_more()? {
                return Ok(self.text.rest().first().copied());
            }
        }
    }

    /// Where the current line ends, if a line break ends it.
    fn line_end(&mut self) -> Result<Option<usize>> {
        loop {
            let end = memchr::memchr2(b'\n', b'\r', self.text.rest());
            if end.is_some() || !self.text.read_more()? {
                return Ok(end);
            }
        }
    }

    fn starts_spread_object(&mut self) -> Result<bool> {
        let Some(end) = self.line_end()? else { return Ok(false) };
        let (line, after) = self.text.rest().split_at(end);
        Ok(line.trim_ascii() == b"{" && !after.trim_ascii_start().starts_with(b"{"))
    }

    fn line(&mut self) -> Result<Option<Bytes>> {
        let end = self.line_end()?;
        if end.is_none() && is_cut_off(self.text.rest()) {
            self.unfinished_line = Some(self.text.line());
            return Ok(None);
        }
        let end = end.unwrap_or(self.text.rest().len());
        Ok(Some(self.text.take_within_line(end)))
    }

    fn bracketed(&mut self) -> Result<Bytes> {
        loop {
            if let Some(end) = value_end(self.text.rest()) {
                return Ok(self.text.take(end));
            }
            if !self.text.read_more()? {
                return Err(self.cut_off("value"));
            }
        }
    }

    fn cut_off(&self, what: &str) -> Error {
        Error::invalid(format_args!(
            "the JSON {what} at line {} never ends. Is the file cut off, or a quote or bracket missing?",
            self.text.line()
        ))
    }
}

/// Whether more text could still make the line valid.
fn is_cut_off(line: &[u8]) -> bool {
    use JsonErrorType::{
        EofWhileParsingList, EofWhileParsingObject, EofWhileParsingString, EofWhileParsingValue,
    };
    json::is_object(line)
        && json::parser(line).next_skip().is_err_and(|error| {
            matches!(
                error.error_type,
                JiterErrorType::JsonError(
                    EofWhileParsingList
                        | EofWhileParsingObject
                        | EofWhileParsingString
                        | EofWhileParsingValue
                )
            )
        })
}

/// The length of the value at the start, by its brackets. It is never 0.
fn value_end(json: &[u8]) -> Option<usize> {
    let (mut depth, mut index) = (0_usize, 0);
    loop {
        match json.get(index)? {
            b'"' => loop {
                index += 1 + memchr::memchr2(b'"', b'\\', json.get(index + 1..)?)?;
                if json[index] == b'"' {
                    break;
                }
                index += 1;
            },
            b'{' | b'[' => depth += 1,
            b',' | b']' if depth == 0 => return Some(index.max(1)),
            b'}' | b']' if depth <= 1 => return Some(index + 1),
            b'}' | b']' => depth -= 1,
            _ => {}
        }
        index += 1;
    }
}
