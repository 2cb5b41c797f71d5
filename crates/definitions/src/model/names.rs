//! Table names, and the scope in which short ones are looked up.

use std::fmt;

use frazil_lake::catalog::TableName;
use serde::{Deserialize, Serialize};

pub const DEFAULT_NAMESPACE: &str = "default";

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TableRef {
    /// `None` is the default catalog. A sink's own `catalog.*` options make a catalog that has
    /// the sink's name.
    pub catalog: Option<String>,
    pub name: TableName,
}

impl TableRef {
    pub fn in_default_catalog(name: TableName) -> Self {
        Self { catalog: None, name }
    }

    pub fn with_suffix(&self, suffix: &str) -> Self {
        Self { catalog: self.catalog.clone(), name: self.name.with_suffix(suffix) }
    }

    /// The name as a statement must spell it.
    pub fn to_sql(&self) -> String {
        let parts = self.catalog.iter().chain([&self.name.namespace, &self.name.name]);
        parts.map(|part| quote_identifier(part)).collect::<Vec<_>>().join(".")
    }
}

impl fmt::Display for TableRef {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.catalog {
            Some(catalog) => write!(formatter, "{catalog}.{}", self.name),
            None => self.name.fmt(formatter),
        }
    }
}

/// The catalog and namespace that `USE` chose, which short names are looked up in.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Scope {
    pub catalog: Option<String>,
    pub namespace: String,
}

impl Default for Scope {
    fn default() -> Self {
        Self { catalog: None, namespace: DEFAULT_NAMESPACE.into() }
    }
}

/// Puts a name in double quotes unless it is a plain lower-case word.
pub fn quote_identifier(name: &str) -> String {
    let is_plain = name.starts_with(|first: char| first.is_ascii_lowercase() || first == '_')
        && name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_');
    if is_plain { name.into() } else { format!("\"{}\"", name.replace('"', "\"\"")) }
}
