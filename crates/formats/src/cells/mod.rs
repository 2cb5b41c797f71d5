//! JSON values into Arrow columns, in one pass and with no tree in between.
//!
//! Invariant: every buffer can be cut back to a row count, so a record that fails halfway
//! leaves nothing behind. A value is stored, or refused with a reason; it is never wrapped.

mod buffer;
mod cell;
mod class;
mod coerce;
mod encoding;
mod number;
mod object;
mod placeholder;
mod time;

use jiter::Jiter;

pub(crate) use class::Classes;
pub(crate) use coerce::Scalar;
pub(crate) use encoding::{Dialect, Encoding};
pub(crate) use number::unscaled_to_text;
pub(crate) use object::{Object, Pass};
pub(crate) use placeholder::Placeholder;
pub(crate) use time::{Unit, parse_timestamp};

/// A parser with the text that it reads, for looking ahead.
#[derive(Clone)]
struct Input<'a> {
    parser: Jiter<'a>,
    json: &'a [u8],
}

impl<'a> Input<'a> {
    fn new(json: &'a [u8]) -> Self {
        Self { parser: crate::json::parser(json), json }
    }

    fn rest(&self) -> &'a [u8] {
        self.json.get(self.parser.current_index()..).unwrap_or_default()
    }
}
