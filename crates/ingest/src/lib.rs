//! Records to committed rows, exactly once.
//!
//! Kafka, Lambda events, files, other tables and dead letters are each a [`source::Source`]. The
//! `driver` admits the records that a table's position does not cover, converts them, writes
//! Parquet, and commits the rows with the new position. If the position moved meanwhile, the
//! source seeks again.

mod alter;
mod chunk;
mod convert;
mod database;
mod dead_letters;
mod digest;
mod dlq;
mod driver;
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
mod pull;
mod repair;
mod report;
mod reread;
mod route;
mod source;
mod sources;
mod summary;
#[cfg(test)]
mod tests;
mod transform;
mod wake;

pub use alter::{alter_column, pipeline_writing};
pub use database::{Verified, release_slots};
pub use dead_letters::DeadLetter;
pub use dlq::{Shown, Waiting};
pub use driver::{OnCommit, Pull};
pub use ingestor::Ingestor;
pub use kafka::{Broker, Consumer, EmbeddedBroker, Fetched, PartitionOffsets, Producer};
pub use prepare::{check_pipeline, pattern_writing, prepare_tables};
pub use preview::{Preview, Previewed};
pub use progress::{PartitionProgress, TableProgress};
pub use repair::{record_faults, repair_records};
pub use summary::Summary;
