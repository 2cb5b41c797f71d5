//! Folds a changelog into one row a key.
//!
//! The rules are in `fold`, and nowhere else. A [`Merge`] commits what they give, [`Live`] lays it
//! over the table while a query runs, and [`RowVersions`] gives it for every time in the past.

mod changes;
mod count;
mod cut;
mod division;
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
mod shuffle;
mod sql;
mod state;
mod task;
mod undo;
mod versions;
mod window;

pub use cut::Cut;
pub use division::Rounds;
pub use dropped::DroppedChanges;
pub use erased::ErasedKeys;
pub use keeping::Keeping;
pub use live::{Live, LiveScan};
pub use merge::{Merge, Merged};
pub use pin::{
    catching_up, changelog_of, following, has_kept_columns, is_counted, keyed_table_of,
    merged_cursor,
};
pub use restated::{Deleting, kept_changes};
pub use shuffle::shuffled_before_erasure;
pub use sql::Dialect;
pub use state::{InPosition, unknown_values, unmatched_deletes};
pub use task::{MergeOutput, MergeTask};
pub use undo::Undoing;
pub use versions::{RowVersions, history_of, is_history_behind, prepare_history, update_history};
pub use window::{Pruning, awaited_history};
