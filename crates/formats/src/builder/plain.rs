//! A shorter way through a record that has no escapes and no line breaks, as most have.
//!
//! There a name or a text is simply what stands before the next quote. Other values go to the
//! parser. It gives up at anything else, faults included, and the record is then read the usual way:
//! so it never decides that a record is bad, nor why.

use super::input::Input;
use super::route::{Routing, START};
use super::tree::{Pass, StructBuilder};
use crate::values::Scalar;

impl StructBuilder<'_> {
    /// After `None`, the caller must drop the open row.
    pub(super) fn read_plain(&mut self, json: &[u8]) -> Option<()> {
        let mut rest = json.strip_prefix(b"{\"").filter(|_| is_plain_text(json))?;
        let (mut route, mut element_values) = (START, 0);
        loop {
            (route, rest) = self.next_route(route, rest)?;
            let column = match self.routes[route].routing {
                Routing::Column(index) if self.builders[index].len() == self.rows => Some(index),
                _ => None,
            };
            rest = match column {
                Some(index) if rest.first() == Some(&b'"') && !self.is_placeholder(rest) => {
                    let text = before_quote(rest.get(1..)?)?;
                    self.builders[index].push_text(text).ok()?;
                    rest.get(text.len() + 2..)?
                }
                Some(index) if let Some(digits) = whole_number(rest) => {
                    self.builders[index].push(&Scalar::Number(digits)).ok()?;
                    rest.get(digits.len()..)?
                }
                _ => {
                    let mut input = Input { element_values, ..Input::new(rest) };
                    let peek = input.parser.peek().ok()?;
                    match column {
                        Some(index) => self.read_column(index, &mut input, peek).ok()?,
                        None => self.read_unusual(route, &mut input, peek, Pass::Row).ok()?,
                    }
                    element_values = input.element_values;
                    rest.get(input.parser.current_index()..)?
                }
            };
            rest = match rest {
                [b',', b'"', name @ ..] | [b',', b' ', b'"', name @ ..] => name,
                end => return (end == b"}").then_some(()),
            };
        }
    }

    /// `rest` begins with a name. What comes back begins with its value.
    #[inline]
    fn next_route<'a>(&mut self, previous: usize, rest: &'a [u8]) -> Option<(usize, &'a [u8])> {
        let value_after = |name: &[u8]| match rest.get(name.len()..)? {
            [b'"', b':', b' ', value @ ..] | [b'"', b':', value @ ..] => Some(value),
            _ => None,
        };
        let guess = self.routes[previous].next;
        let expected = &self.routes[guess];
        if expected.starts(rest)
            && let Some(value) = value_after(&expected.name)
        {
            return Some((guess, value));
        }
        let name = before_quote(rest)?;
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

/// Whether it is UTF-8, with no escape and no control character.
#[inline]
fn is_plain_text(json: &[u8]) -> bool {
    let is_plain = |byte: u8| (byte >= b' ') & (byte != b'\\');
    all(json, |byte| is_plain(byte) & byte.is_ascii())
        || (all(json, is_plain) && str::from_utf8(json).is_ok())
}

/// In whole blocks and with no early exit, so that the compiler uses only vector instructions.
#[inline]
fn all(bytes: &[u8], holds: impl Fn(u8) -> bool) -> bool {
    let Some(last) = bytes.last_chunk::<32>() else { return bytes.iter().all(|b| holds(*b)) };
    let mut lanes = last.map(&holds);
    for block in bytes.as_chunks::<32>().0 {
        lanes.iter_mut().zip(block).for_each(|(lane, byte)| *lane &= holds(*byte));
    }
    lanes == [true; 32]
}

/// Most texts end within a block or two, sooner than a call to `memchr` gets going.
#[inline]
fn before_quote(text: &[u8]) -> Option<&[u8]> {
    let mut passed = 0;
    for block in text.as_chunks::<16>().0.iter().take(4) {
        let quotes = u128::from_le_bytes(block.map(|byte| if byte == b'"' { 0xff } else { 0 }));
        if quotes != 0 {
            return text.get(..passed + quotes.trailing_zeros() as usize / 8);
        }
        passed += block.len();
    }
    text.get(..passed + memchr::memchr(b'"', text.get(passed..)?)?)
}
