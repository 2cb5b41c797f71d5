//! The rules of changes: order, repeats, TRUNCATE, unchanged values and key changes. No I/O.
//!
//! | File | Answers |
//! |---|---|
//! | `rank` | which of two changes came first |
//! | `truncate` | which TRUNCATEs count, and which changes each removes |
//! | `history` | which changes of a key count |
//! | `decide` | what the key's row is now, for merges and live views |
//! | `soft` | the same where deleted rows stay |
//! | `spans` | what it was at each time, for temporal joins |

mod decide;
mod history;
mod rank;
mod soft;
mod spans;
mod truncate;

pub(crate) use decide::{Depth, Patches, Verdict, decide, reach, value_of};
pub(crate) use history::{Event, Gaps, History, Merit, Op, Origin, RowId};
pub(crate) use rank::{NEAR_VERSIONS, PARTITION_SLOTS, Rank};
pub(crate) use soft::{Marks, decide_softly, is_removed_by_undo};
pub(crate) use spans::Lives;
pub(crate) use truncate::{Truncation, TruncationLog, Truncations};
