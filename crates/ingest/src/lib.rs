//! Records to committed rows, exactly once.
//!
//! Kafka, Lambda events, files, other tables and dead letters are each a [`source::Source`]. The
//! `driver` admits the records that a table's position does not cover, converts them, writes
//! Parquet, and commits the rows with the new position. If the position moved meanwhile, the
//! source seeks again.

mod again;
mod alter;
mod chunk;
mod convert;
mod database;
mod dead_letters;
mod digest;
mod dlq;
mod driver;
mod erasures;
mod findings;
mod ingestor;
mod kafka;
mod lag;
mod latest;
mod ledger;
mod load;
mod prepare;
mod preview;
mod progress;
mod provenance;
mod pull;
mod repair;
mod report;
mod reread;
mod route;
mod sift;
mod source;
mod sources;
mod summary;
#[cfg(test)]
mod tests;
mod transform;
mod unmoved;
mod wake;
mod whole_file;

pub use again::{Amending, Rebuilt, Rewound, drop_shadow};
pub use alter::{alter_column, pipeline_writing};
pub use database::{Verified, release_slots};
pub use dead_letters::DeadLetter;
pub use dlq::{Shown, Waiting};
pub use driver::{AmendmentRows, OnCommit, Pull};
pub use erasures::Erasing;
pub use ingestor::Ingestor;
pub use kafka::{Broker, Consumer, EmbeddedBroker, Fetched, PartitionOffsets, Producer};
pub use prepare::{check_pipeline, check_query, given_columns, pattern_writing, prepare_tables};
pub use preview::{Preview, Previewed};
pub use progress::{PartitionProgress, TableProgress};
pub use provenance::Provenance;
pub use repair::{record_faults, repair_records};
pub use sift::{Sifted, blank_letters, has_letters_since, sift_letters};
pub use summary::Summary;
pub use transform::Condition;
pub use whole_file::read_whole_file;
