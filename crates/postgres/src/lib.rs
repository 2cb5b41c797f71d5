//! Reads the rows and changes of a PostgreSQL database as Arrow. It knows nothing of the lake.
//!
//! Each table gets one sequence of changes: those of the log in commit order, and among them the
//! chunks of a copy. A table's mark says how far that sequence has come, and is committed with the
//! rows. [`Capture`] has the rules that make each change count once.

#[cfg(test)]
mod against_postgres;
mod capture;
mod catalog;
mod checks;
mod chunk;
mod copy;
mod database;
mod lsn;
mod pgoutput;
mod rows;
mod scan;
mod settings;
mod slot;
mod stream;
mod table;
mod values;
mod wire;

pub use capture::{Capture, Reached};
pub use catalog::LeftOut;
pub use checks::{Checkup, check};
pub use database::SlotNames;
pub use lsn::Lsn;
pub use scan::Scan;
pub use settings::{QualifiedName, Selection, Settings};
pub use slot::{Ledger, SlotRecord, SlotState, release, slot_state};
pub use table::{Batch, Columns, Committed, Key, is_copying};
pub use wire::{Address, Network, Socket};
