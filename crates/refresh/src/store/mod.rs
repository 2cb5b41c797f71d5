//! The tables of a view: making them, finding rows in them, and writing their changes.

mod edit;
mod lookup;
pub(crate) mod rows;
pub(crate) mod tables;

pub(crate) use edit::Edit;
pub(crate) use lookup::{Found, Lookup};
