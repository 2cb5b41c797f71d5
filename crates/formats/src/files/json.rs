//! Cuts a JSON file into records, which are lines or whole values. A broken line is the decoder's to refuse.

use bytes::Bytes;
use frazil_base::{Error, Result};
use jiter::{JiterError, JiterErrorType, JsonErrorType};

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
                (_, Layout::Array) => return self.spread_value().map(Some),
                (_, Layout::Undecided) if self.starts_spread_object()? => {
                    return self.spread_value().map(Some);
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
        let rest = self.text.rest();
        if end.is_none()
            && json::is_object(rest)
            && value_length(rest).is_err_and(|it| is_cut_off(&it))
        {
            self.unfinished_line = Some(self.text.line());
            return Ok(None);
        }
        let end = end.unwrap_or(rest.len());
        Ok(Some(self.text.take_within_line(end)))
    }

    /// An element of an array, or an object of many lines.
    fn spread_value(&mut self) -> Result<Bytes> {
        loop {
            let (rest, line) = (self.text.rest(), self.text.line());
            match value_length(rest).or_else(|_| value_length(&json::without_lone_surrogates(rest)))
            {
                // More digits may follow a number at the end of the window.
                Ok(length) if length < rest.len() || self.text.is_exhausted() => {
                    return Ok(self.text.take(length));
                }
                Err(error) if !is_cut_off(&error) => {
                    self.text.skip(error.index.min(rest.len()));
                    return Err(Error::invalid(format_args!(
                        "line {} is not valid JSON ({}), so it is unclear where the record from \
                         line {line} ends. Correct the file",
                        self.text.line(),
                        error.error_type
                    )));
                }
                _ if self.text.read_more()? => {}
                _ => return Err(self.cut_off("value")),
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

/// By the decoder's own parser, since `serde_json` refuses the `NaN` that Python writes.
fn value_length(json: &[u8]) -> Result<usize, JiterError> {
    let mut parser = json::parser(json);
    parser.next_skip().map(|()| parser.current_index())
}

/// Whether more text could still make the value valid.
fn is_cut_off(error: &JiterError) -> bool {
    use JsonErrorType::*;
    matches!(
        error.error_type,
        JiterErrorType::JsonError(
            EofWhileParsingList
                | EofWhileParsingObject
                | EofWhileParsingString
                | EofWhileParsingValue
        )
    )
}
