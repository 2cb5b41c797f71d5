//! Storage, catalogs, commits, scans and the two change readers.

mod ancestry;
pub mod batches;
pub mod catalog;
pub mod columns;
mod commit;
#[cfg(test)]
mod contract;
mod custody;
mod dropping;
mod fills;
mod held;
mod holds;
mod lake;
mod lineage;
mod manifest_cache;
mod manifests;
mod objects;
mod partition_values;
mod position;
mod properties;
mod recovery;
pub mod registry;
mod renames;
mod renaming;
mod retractions;
mod row_ids;
mod scan;
pub mod schema;
pub mod settings;
mod source_id;
pub mod storage;
mod table;
#[cfg(test)]
mod tests;
mod vectors;
mod write;

pub use ancestry::{id_of, parent_of};
pub use commit::{Advance, Appending, Batch, InputAdvance, Operation, Restart, Rewrite, Rewriting};
pub use dropping::DroppedTable;
pub use holds::Hold;
pub use lake::Lake;
pub use objects::Object;
pub use position::{
    Cursor, Offsets, PartialRead, PartitionPosition, Position, each_offset, offset_of, raise_offset,
};
pub use recovery::{Damage, Depth, Gaps, Loss, Mended};
pub use registry::Kind;
pub use retractions::{Retractions, lower_offset};
pub use scan::{
    Appended, BatchStream, Bounds, DeleteFile, Difference, Key, KeyId, KeyIndex, Locator, OpenFile,
    Read, ScanFile, Slice, SortedKeys, encode_rows,
};
pub use schema::Alteration;
pub use settings::TableKind;
pub use source_id::{Amendment, Input, SourceId};
pub use table::Table;
pub use write::{DataWriter, NewFile, PortableFile, Removal, RowRemover};
