//! Folds a changelog into one row a key.
//!
//! The rules are in `fold`, and nowhere else. A [`Merge`] commits what they give, [`Live`] lays it
//! over the table while a query runs, and [`RowVersions`] gives it for every time in the past.

mod changes;
mod count;
mod cut;
mod dropped;
mod erased;
mod fold;
mod folded;
mod gather;
mod keeping;
mod live;
mod live_changes;
mod load;
mod merge;
mod passes;
mod pin;
mod restated;
mod rows;
mod shard;
mod sql;
mod state;
mod undo;
mod versions;
mod window;

pub use cut::Cut;
pub use dropped::DroppedChanges;
pub use erased::ErasedKeys;
pub use keeping::Keeping;
pub use live::{Live, LiveScan};
pub use merge::{Merge, MergeOutput, MergeTask, Merged, Rounds};
pub use pin::{
    catching_up, changelog_of, following, has_kept_columns, is_counted, keyed_table_of,
    merged_cursor,
};
pub use restated::{Deleting, kept_changes};
pub use sql::Dialect;
pub use state::{InPosition, unknown_values, unmatched_deletes};
pub use undo::Undoing;
pub use versions::{RowVersions, history_of, is_history_behind, prepare_history, update_history};
pub use window::{Pruning, awaited_history};
