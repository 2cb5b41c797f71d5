//! A shorter way through a record that has no escapes and no line breaks, as most have.
//!
//! There a name or a text is simply what stands before the next quote. Other values go to the
//! parser. It gives up at anything else, faults included, and the record is then read the usual way:
//! so it never decides that a record is bad, nor why.

use super::{Destination, Object, Pass, START};
use crate::cells::{Input, Scalar};

impl Object<'_> {
    /// After `None`, the caller must drop the open row.
    pub(super) fn read_plain(&mut self, json: &[u8]) -> Option<()> {
        let mut rest = plain_text(json)?.strip_prefix("{\"")?;
        let (mut route, mut element_values) = (START, 0);
        loop {
            (route, rest) = self.next_route(route, rest)?;
            let column = match self.routes[route].destination {
                Destination::Column(index) if self.cells[index].len() == self.rows => Some(index),
                _ => None,
            };
            rest = match column {
                Some(index) if rest.starts_with('"') && !self.is_placeholder(rest.as_bytes()) => {
                    let text = before_quote(rest.get(1..)?)?;
                    self.cells[index].push_text(text).ok()?;
                    rest.get(text.len() + 2..)?
                }
                Some(index) if let Some(digits) = whole_number(rest.as_bytes()) => {
                    self.cells[index].push(Scalar::Number(digits)).ok()?;
                    rest.get(digits.len()..)?
                }
                _ => {
                    let mut input = Input { element_values, ..Input::new(rest.as_bytes()) };
                    let peek = input.parser.peek().ok()?;
                    match column {
                        Some(index) => self.read_column(index, &mut input, peek).ok()?,
                        None => self.read_unusual(route, &mut input, peek, Pass::Row).ok()?,
                    }
                    element_values = input.element_values;
                    rest.get(input.parser.current_index()..)?
                }
            };
            rest = match rest.as_bytes() {
                [b',', b'"', ..] => rest.get(2..)?,
                [b',', b' ', b'"', ..] => rest.get(3..)?,
                end => return (end == b"}").then_some(()),
            };
        }
    }

    /// `rest` begins with a name. What comes back begins with its value.
    #[inline]
    fn next_route<'a>(&mut self, previous: usize, rest: &'a str) -> Option<(usize, &'a str)> {
        let value_after = |name: &[u8]| match rest.as_bytes().get(name.len()..)? {
            [b'"', b':', b' ', ..] => rest.get(name.len() + 3..),
            [b'"', b':', ..] => rest.get(name.len() + 2..),
            _ => None,
        };
        let guess = self.routes[previous].next;
        let expected = &*self.routes[guess].name;
        if rest.as_bytes().starts_with(expected)
            && let Some(value) = value_after(expected)
        {
            return Some((guess, value));
        }
        let name = before_quote(rest)?.as_bytes();
        let value = value_after(name)?;
        Some((self.learn(previous, name).ok()?, value))
    }
}

/// A positive one, if that is the value at the start of `json`.
#[inline]
fn whole_number(json: &[u8]) -> Option<&[u8]> {
    let digits = &json[..json.iter().position(|byte| !byte.is_ascii_digit())?];
    (*digits.first()? != b'0' && matches!(json[digits.len()], b',' | b'}')).then_some(digits)
}

#[inline]
fn plain_text(json: &[u8]) -> Option<&str> {
    // No early exit, so that the compiler uses vector instructions.
    let is_plain = json.iter().fold(true, |plain, byte| plain & (*byte >= b' ') & (*byte != b'\\'));
    str::from_utf8(is_plain.then_some(json)?).ok()
}

#[inline]
fn before_quote(text: &str) -> Option<&str> {
    text.get(..memchr::memchr(b'"', text.as_bytes())?)
}
