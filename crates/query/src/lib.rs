//! SQL over the lake: the dialect, the engine that runs it, and rows as text.

mod engine;
mod error;
pub mod output;
mod physical;
pub mod scan;
mod sort;
mod sql;

pub use engine::{Foreseen, Limits, Planned, QueryEngine, Relation, RelationKind, Rows};
pub use error::{OrQueryError, lacks_memory, query_error};
pub use sort::sorted;
pub use sql::{
    AsOf, HashKey, ParsedQuery, SESSION_END, TableUse, base_context, exact, function_names,
    parse_query,
};
