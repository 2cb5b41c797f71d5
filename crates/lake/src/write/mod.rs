//! Rows to Parquet files. Nothing here commits: a file is invisible until a commit names it.

mod chunks;
mod deletes;
mod encoding;
mod metrics;
mod new_file;
mod partitioning;
mod remover;
mod splice;
mod text;
mod writer;

pub use self::deletes::Removal;
pub use self::new_file::{NewFile, PortableFile};
pub use self::remover::RowRemover;
pub use self::writer::DataWriter;
