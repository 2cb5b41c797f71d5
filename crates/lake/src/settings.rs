//! A table describes itself by its properties, so that maintenance needs no definitions.

use iceberg::spec::TableMetadata;
use serde::{Deserialize, Serialize};

pub const KIND: &str = "frazil.kind";
/// Marks a table that was made for a declaration which no pipeline wrote yet.
pub const DECLARED: &str = "frazil.declared";
/// A JSON list of column names.
pub const KEY: &str = "frazil.key";
/// How long a file must be unreachable before it is deleted.
pub const GRACE_MS: &str = "frazil.cleanup.grace-ms";
/// How long a reader that stands still keeps history from expiring.
pub const HOLD_MAX_AGE_MS: &str = "frazil.consumer.retention-ms";
/// The most snapshots that a table keeps.
pub const SNAPSHOTS_MAX_COUNT: &str = "frazil.snapshot.max-count";
/// How long a snapshot is kept.
pub const SNAPSHOTS_MAX_AGE_MS: &str = "frazil.snapshot.retention-ms";
/// Set if a keyed table keeps its deleted rows.
pub const SOFT_DELETES: &str = "frazil.deletes.soft";
/// Set if a keyed table has a table of its versions.
pub const HISTORY: &str = "frazil.history";
/// How long a version stays there after its end.
pub const HISTORY_RETENTION_MS: &str = "frazil.history.retention-ms";
/// The column whose highest value wins among the rows of a key.
pub const ORDER_BY: &str = "frazil.upsert.order-by";
/// Set if the first wins instead.
pub const KEEPS_FIRST: &str = "frazil.upsert.keeps-first";
/// Set if the table is to have no delete files.
pub const COPY_ON_WRITE: &str = "frazil.copy-on-write";
/// As in Iceberg's own libraries, it is set like a property and stored as none.
pub const FORMAT_VERSION: &str = "format-version";
pub const TARGET_FILE_BYTES: &str = "write.target-file-size-bytes";
pub const COMPRESSION_LEVEL: &str = "write.parquet.compression-level";

pub(crate) const HOUR_MS: i64 = 3_600_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum TableKind {
    Append,
    Changelog,
    Keyed,
    /// The versions of a keyed table's rows.
    History,
    View,
    ViewState,
    /// Filled by one statement, from a query or a file.
    Static,
    /// Made by another engine.
    Foreign,
}

impl TableKind {
    pub(crate) fn of(metadata: &TableMetadata) -> Self {
        use TableKind::*;
        let declared = metadata.properties().get(KIND).map(String::as_str);
        let mut own = [Append, Changelog, Keyed, History, View, ViewState, Static].into_iter();
        own.find(|kind| declared == Some(kind.as_str())).unwrap_or(Foreign)
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Append => "append",
            Self::Changelog => "changelog",
            Self::Keyed => "keyed",
            Self::History => "history",
            Self::View => "view",
            Self::ViewState => "view-state",
            Self::Static => "static",
            Self::Foreign => "foreign",
        }
    }

    /// The table property that declares this kind.
    pub fn property(self) -> (String, String) {
        (KIND.to_owned(), self.as_str().to_owned())
    }

    /// Whether rows carry their offsets, so that the table is read by position.
    pub fn is_log(self) -> bool {
        matches!(self, Self::Append | Self::Changelog)
    }
}

/// The table property that declares a key.
pub fn key_property(columns: &[String]) -> (String, String) {
    (KEY.to_owned(), serde_json::Value::from(columns).to_string())
}
