//! Tables read as streams of changes.
//!
//! A stream advances in [`Step`]s. Each is a stream of Arrow batches and the [`StreamPosition`] after them.
//! [`ChangeReader`] makes steps, [`Consumer`] keeps a place in the lake, [`print_changes`] writes JSON
//! lines, and [`read_page`] serves a client that keeps its own place.

mod change;
mod consumer;
mod difference;
mod json;
mod log;
mod page;
mod print;
mod reader;
mod records;
mod repair;
mod retyped;
mod start;
#[cfg(test)]
mod tests;

pub use change::{Op, Origin};
pub use consumer::{Consumer, ConsumerStatus, drop_consumer, list_consumers, reset_consumer};
pub use json::Format;
pub use page::{Page, PageRequest, read_page};
pub use print::{PrintOptions, print_changes};
pub use reader::{ChangeReader, Step, StreamPosition};
pub use repair::{check_consumers, repair_consumers};
pub use start::Start;
