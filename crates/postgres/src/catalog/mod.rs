//! What the database's catalog says of the selected tables, and which of them can be read.

mod entries;
mod read;
mod table;

pub(crate) use entries::Generation;
pub(crate) use read::Catalog;
pub use read::LeftOut;
pub(crate) use table::{Attribute, Table};
