//! What a source's records have shown of the database and the producer behind them.
//!
//! One record often cannot be read alone: `"1200"` may be digits or base64, and a TRUNCATE may be of
//! one shard. Other records settle that, and the shape keeps what they proved.

mod doubts;
mod fields;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use self::doubts::Doubts;
use self::fields::FieldHistory;
pub use self::fields::Replacement;
pub(crate) use self::fields::{Answer, kind_of_type, kind_of_value};
use crate::fault::{Fault, Outcome, excerpt};
use crate::json::is_default;
use crate::settings::DecimalHandling;
use crate::values::{Dialect, Habits};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Profile {
    #[serde(skip_serializing_if = "is_default")]
    pub dialect: Dialect,
    #[serde(skip_serializing_if = "is_default")]
    pub generation: u64,
    /// The source's tables that the topic carries, each with its shard where keys name one.
    #[serde(skip_serializing_if = "is_default")]
    pub tables: BTreeMap<String, Option<String>>,
    #[serde(skip_serializing_if = "is_default")]
    pub is_sharded: bool,
    /// Whether every update and delete came with the whole old row. It matters where there is no key.
    #[serde(skip_serializing_if = "is_default")]
    pub has_old_rows: Option<bool>,
    #[serde(skip_serializing_if = "is_default")]
    pub beginning: Beginning,
    #[serde(skip_serializing_if = "is_default")]
    pub fields: FieldHistory,
    #[serde(skip_serializing_if = "is_default")]
    pub decimals: Evidence<DecimalHandling>,
    #[serde(skip_serializing_if = "is_default")]
    pub integer_keys: Evidence<IntegerKeys>,
    /// For MongoDB: the kind of the first `_id`, and whether an update came with its document.
    #[serde(skip_serializing_if = "is_default")]
    pub first_id: Option<IdKind>,
    #[serde(skip_serializing_if = "is_default")]
    pub looks_up_documents: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub doubts: Doubts,
    /// The entries of `exclude_columns` that have met a field.
    #[serde(skip_serializing_if = "is_default")]
    pub met_exclusions: BTreeSet<String>,
}

/// What the records that could be read in only one way said.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Evidence<T> {
    #[default]
    Lacking,
    Agreed(T),
    Mixed,
}

impl<T: Copy + PartialEq> Evidence<T> {
    pub fn agreed(self) -> Option<T> {
        if let Self::Agreed(finding) = self { Some(finding) } else { None }
    }

    pub fn add(&mut self, finding: Option<T>) {
        *self = match (*self, finding) {
            (Self::Lacking, Some(finding)) => Self::Agreed(finding),
            (Self::Agreed(known), Some(finding)) if known != finding => Self::Mixed,
            (known, _) => known,
        };
    }
}

/// How a table's changes began, which tells whether it has the rows from before them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Beginning {
    /// The records do not say, or the table had rows before anyone looked.
    pub is_unknown: bool,
    pub has_snapshot: bool,
    /// The time of the first record that was no row of a snapshot.
    pub first_change_ms: Option<i64>,
    /// Its first records changed rows that they had not inserted.
    pub is_midway: bool,
}

/// The kinds of `_id`, as far as their texts can be mistaken for each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum IdKind {
    Text,
    Other,
}

impl IdKind {
    pub fn of(written: &[u8]) -> Self {
        if written.starts_with(b"\"") { Self::Text } else { Self::Other }
    }
}

/// How a producer writes a key that is one integer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum IntegerKeys {
    /// Big-endian, as Kafka's own serializers do.
    Binary,
    Printed,
}

impl Profile {
    pub fn habits(&self, dialect: Dialect) -> Habits {
        Habits { dialect, decimals: self.decimals.agreed() }
    }

    /// The shard that a TRUNCATE of `table` empties. `None` is the whole topic.
    pub fn truncated_shard(&self, table: Option<&str>, by_shard: bool) -> Outcome<Option<String>> {
        let own = table.map(|table| self.tables.get(table).cloned().flatten());
        let shard = own.flatten().or(table.map(str::to_owned)).filter(|_| by_shard);
        let shares_rows = |(other, its): &(&String, &Option<String>)| {
            Some(other.as_str()) != table && (!by_shard || shard.is_none() || **its == shard)
        };
        match self.tables.iter().find(shares_rows).filter(|_| by_shard || self.tables.len() > 1) {
            None if by_shard && shard.is_none() => Err(Fault::new("its TRUNCATE names no table")
                .stopping("Send Debezium's whole envelope; nothing is lost meanwhile")),
            None => Ok(shard),
            Some((other, _)) => Err(Fault::new(format_args!(
                "it truncates `{}`, and nothing tells that table's rows from those of `{}` in \
                 the same topic",
                excerpt(table.unwrap_or_default()),
                excerpt(other)
            ))
            .stopping(
                "Give each table its own topic, or route with key.enforce.uniqueness=true, and \
                 write to a new table from a new snapshot",
            )),
        }
    }
}
