//! PostgreSQL's types and their text, to Arrow.

mod arrays;
mod kind;
mod parse;
mod time;

pub(crate) use kind::Kind;
pub(crate) use parse::{infinity_for, key_text, parse_column};
