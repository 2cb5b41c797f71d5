//! One table's sequence of changes.

mod columns;
mod generated;
mod layout;
mod mapping;
mod mirror;
mod progress;

pub use columns::{Columns, Key};
pub(crate) use columns::{Misfit, keys_of};
pub(crate) use layout::Layout;
pub use mirror::{Batch, Committed};
pub(crate) use mirror::{Mirror, Resumption};
pub use progress::is_copying;
pub(crate) use progress::{Part, Progress};
