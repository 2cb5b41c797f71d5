//! What the lake remembers of a slot.

use std::collections::BTreeMap;

use async_trait::async_trait;
use frazil_base::Result;
use serde::{Deserialize, Serialize};

use crate::database::SlotNames;
use crate::lsn::Lsn;

/// It is stored before the slot is made, and before each time that it is confirmed. So a slot that
/// is ahead of its record was moved by another hand.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SlotRecord {
    /// One more than that of the record before.
    pub sequence: u64,
    pub generation: u32,
    pub names: SlotNames,
    /// The server's identifier, and the database's name.
    pub system: String,
    pub timeline: u32,
    /// The entries of `exclude_columns` that have been seen to name a column.
    pub excluded: Vec<String>,
    /// Every transaction that committed below this is in the lake. `None` until the slot is made.
    pub confirmed: Option<Lsn>,
    /// The next offset of each table with exactly those transactions. A table that has less was
    /// rolled back.
    pub offsets: BTreeMap<String, i64>,
    /// How far readers may go in each table: its offset when all last equalled the database at one
    /// commit. `None` until its first copy is whole.
    pub shown: BTreeMap<String, Option<i64>>,
}

/// Keeps a pipeline's newest record.
#[async_trait]
pub trait Ledger: Send + Sync {
    async fn load(&self) -> Result<Option<SlotRecord>>;

    /// Fails if another record has that sequence number.
    async fn store(&self, record: &SlotRecord) -> Result<()>;
}
