//! The rules of changes: order, repeats, TRUNCATE, unchanged values and key changes. No I/O.
//!
//! | File | Answers |
//! |---|---|
//! | `rank` | which of two changes came first |
//! | `truncate` | which TRUNCATEs count, and which changes each removes |
//! | `history` | which changes of a key count |
//! | `decide` | what the key's row is now, for merges and live views |
//! | `spans` | what it was at each time, for temporal joins |

mod decide;
mod history;
mod rank;
mod spans;
mod truncate;

pub(crate) use decide::{Depth, Patches, Verdict, decide, reach};
pub(crate) use history::{Event, Gaps, History, Op, Origin, RowId};
pub(crate) use rank::{NEAR_VERSIONS, PARTITION_SLOTS, Rank};
pub(crate) use spans::{Lives, Span};
pub(crate) use truncate::{Truncation, TruncationLog, Truncations};
