//! A pipeline's query, planned once for one shape of its source.
//!
//! It is a chain of filters and projections, evaluated directly, so that each output row can be
//! traced to its record and one row's error stays that row's.

mod changes;
mod condition;
mod mentions;
mod metadata;
mod narrowing;
mod outputs;
mod query;
mod rows;
mod steps;
mod unnest;

pub(crate) use self::changes::Events;
pub use self::condition::Condition;
pub(crate) use self::metadata::{Envelope, SourceLayout};
pub(crate) use self::query::Transform;
pub(crate) use self::rows::{Rows, UTC};
pub(crate) use self::steps::Evaluator;
