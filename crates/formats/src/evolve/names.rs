//! ColumnNames for new columns, which every engine can tell apart.

use std::collections::BTreeSet;

use crate::types::Column;

/// Frazil's own columns, and the metadata columns of Iceberg.
const RESERVED: &[&str] = &[
    "_source",
    "_source_partition",
    "_offset",
    "_ingested_at",
    "_op",
    "_version",
    "_event_time",
    "_log_name",
    "_log_position",
    "_shard",
    "_row_hash",
    "_unchanged",
    "_other_key",
    "_partition",
    "_file",
    "_pos",
    "_deleted",
    "_spec_id",
    "_row_id",
    "_last_updated_sequence_number",
    "_change_type",
    "_change_ordinal",
    "_commit_snapshot_id",
];

/// The names that one row or struct has, in lower case.
pub struct ColumnNames(BTreeSet<String>);

/// For a table's own columns.
impl Default for ColumnNames {
    fn default() -> Self {
        Self::new(&[], true)
    }
}

impl ColumnNames {
    pub(super) fn new(columns: &[Column], is_top_level: bool) -> Self {
        let reserved = RESERVED.iter().filter(|_| is_top_level).map(|name| name.to_string());
        Self(columns.iter().map(|column| column.name.to_lowercase()).chain(reserved).collect())
    }

    /// A dot would be taken for nesting, and most engines ignore letter case.
    pub fn claim(&mut self, wanted: &str) -> String {
        let mut base = wanted.replace(|c: char| c == '.' || c.is_control(), "_");
        if base.trim().is_empty() {
            base = "unnamed".to_owned();
        }
        let (mut name, mut number) = (base.clone(), 1);
        while !self.0.insert(name.to_lowercase()) {
            number += 1;
            name = format!("{base}_{number}");
        }
        name
    }
}
