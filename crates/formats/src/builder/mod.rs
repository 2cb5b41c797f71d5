//! JSON values into Arrow columns, in one pass and with no tree in between.
//!
//! Invariant: every buffer can be cut back to a row count, so a record that fails halfway
//! leaves nothing behind. A value is stored, or refused with a reason; it is never wrapped.

mod buffer;
mod column;
mod input;
mod members;
mod plain;
mod route;
mod tree;

pub(crate) use column::value_as_text;
pub(crate) use tree::{Pass, StructBuilder};
