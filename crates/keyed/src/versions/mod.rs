//! Every known version of each row of a keyed table, with the span of time in which it was valid.

mod history;
mod reading;
mod rows;

pub use history::{is_history_behind, prepare_history, update_history};
pub use rows::{RowVersions, history_of};
