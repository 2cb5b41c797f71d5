//! Records that could not become rows.
//!
//! Each partition's letters form a chain of files, and the table's position names the newest. So a
//! letter exists exactly when the commit that passed its record does. The partition's `~replay`
//! source counts how many letters were replayed, discarded or expired.

mod amend;
mod letter;
mod store;

pub(crate) use amend::StoredLetters;
pub use letter::DeadLetter;
pub(crate) use store::{Chain, GRACE_MS, Queue};
