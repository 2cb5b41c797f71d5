//! Bytes to Arrow, with no I/O but the schema registry.
//!
//! Every format takes one road. `opener` turns a record's bytes into JSON text, with the writer's
//! schema where there is one. `envelope` finds the rows in it, and `builder` writes them to columns.
//! So a value means the same, and fails for the same reason, in whichever format it arrives.

mod builder;
mod change;
mod decoder;
mod envelope;
mod evolve;
mod exclusions;
mod fault;
pub mod files;
mod json;
mod lambda;
mod mongo;
mod name_index;
mod observe;
mod opener;
mod payload;
mod profile;
mod record;
mod redact;
mod registry;
mod rows;
mod rules;
mod schema;
mod settings;
mod shape;
#[cfg(test)]
mod tests;
mod typed_rows;
mod types;
mod values;
mod wire;

pub use change::{Change, LogPlace, Op};
pub use decoder::Decoder;
pub use evolve::ColumnNames;
pub use exclusions::is_near;
pub use lambda::parse_lambda_event;
pub use profile::{Beginning, Replacement};
pub use record::{Record, RecordRun, SchemaHint};
pub use rows::Decoded;
pub use rules::SourceSpec;
pub use settings::{FormatSettings, OPTIONS, OptionError, SECRET_OPTIONS};
pub use shape::{AddedKey, Destination, Shape};
pub use typed_rows::TypedRows;
pub use types::PRECISION_KEY;
