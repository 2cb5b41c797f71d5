//! The answer to `tables.sql`.

use serde::Deserialize;

use crate::pgoutput::Oid;
use crate::settings::QualifiedName;

#[derive(Debug, Deserialize)]
pub(crate) struct Publication {
    /// Changes with its options.
    pub version: String,
    pub comment: Option<String>,
    /// It has inserts, updates, deletes and truncates.
    pub is_whole: bool,
    pub is_by_root: bool,
    pub has_generated: bool,
    /// Those that it lists, each with its name in SQL.
    pub tables: Vec<(Oid, String)>,
}

#[derive(Debug, Deserialize)]
pub(super) struct TypeEntry {
    /// In SQL.
    pub schema: String,
    /// Of a domain, with `modifier`.
    pub base: Option<Oid>,
    pub modifier: i32,
    pub element: Option<Oid>,
    pub delimiter: u8,
    /// The types that it is made of.
    pub parts: Vec<Oid>,
    pub labels: Vec<(Oid, String)>,
}

/// One that is unique at every moment, over columns that take no NULL.
#[derive(Debug, Deserialize)]
pub(super) struct IndexEntry {
    pub is_primary: bool,
    pub is_identity: bool,
    pub columns: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub(super) enum Identity {
    #[serde(rename = "d")]
    PrimaryKey,
    #[serde(rename = "i")]
    Index,
    #[serde(rename = "f")]
    Full,
    #[serde(rename = "n")]
    Nothing,
}

#[derive(Debug, Deserialize)]
pub(super) struct TableEntry {
    pub oid: Oid,
    pub name: QualifiedName,
    pub is_partitioned: bool,
    pub is_logged: bool,
    pub identity: Identity,
    pub file: Oid,
    pub rows: u64,
    pub is_owned: bool,
    pub is_readable: bool,
    pub has_policies: bool,
    pub membership: Option<Membership>,
    pub is_published: bool,
    pub leaves: Vec<LeafEntry>,
    pub attributes: Vec<AttributeEntry>,
}

#[derive(Debug, Deserialize)]
pub(super) struct Membership {
    pub oid: Oid,
    /// It has a row filter or a column list.
    pub is_partial: bool,
}

#[derive(Debug, Deserialize)]
pub(super) struct LeafEntry {
    pub oid: Oid,
    pub file: Oid,
    /// Changes when it is attached again.
    pub attached: String,
    pub is_logged: bool,
    pub identity: Identity,
}

#[derive(Debug, Deserialize)]
pub(super) struct AttributeEntry {
    pub number: i16,
    pub name: String,
    pub is_dropped: bool,
    pub version: u32,
    pub type_oid: Oid,
    pub modifier: i32,
    pub is_readable: bool,
    pub missing: Option<String>,
    pub generation: Option<Generation>,
}

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Generation {
    pub is_stored: bool,
    pub expression: String,
    pub version: Oid,
    /// The number of each column that it reads, and its type in SQL.
    pub inputs: Vec<(i16, String)>,
}
