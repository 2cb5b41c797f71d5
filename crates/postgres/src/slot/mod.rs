//! The replication slot: making it, holding it, and letting it go.

mod hold;
mod record;
mod state;

pub(crate) use hold::{Held, hold};
pub use record::{Ledger, SlotRecord};
pub use state::{SlotState, release, slot_state};
