//! Changes rows that are stored already: rewinds, rebuilds, DELETE and erasure.
//!
//! Each is one commit for each table that it touches, in an order that lets it be killed and repeated.
//! Each gives lines for a person to read.

mod delete;
mod derived;
mod erase;
mod erase_rows;
mod leftovers;
mod read_again;
mod removal;
mod steps;
mod target;

pub use delete::{delete, prune};
pub use erase::erase;
pub use frazil_ingest::Amending;
pub use leftovers::{Leftovers, check_erased};
pub use read_again::{rebuild, rewind};
pub use target::Target;
