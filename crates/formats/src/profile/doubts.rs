//! The values that Debezium's defaults lose before they reach Kafka. No reader can mend them.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::json::is_default;
use crate::schema::WriterType;
use crate::values::Dialect;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Doubts {
    /// Fields that allow NULL and have a default, and whether one of them ever came as NULL.
    #[serde(skip_serializing_if = "is_default")]
    pub with_default: BTreeSet<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub keeps_nulls: bool,
    /// Fields that Debezium has no placeholder for, and whether the last update had its old row.
    #[serde(skip_serializing_if = "is_default")]
    pub without_placeholder: BTreeSet<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub has_full_identity: bool,
    /// MySQL's 64-bit integers that came negative, and whether schemas say which are unsigned.
    #[serde(skip_serializing_if = "is_default")]
    pub negative: BTreeSet<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub names_types: bool,
    /// Whether the last row came without a schema.
    #[serde(skip_serializing_if = "is_default")]
    pub lacks_schema: bool,
    /// Columns that the source added to rows which the table had, with values that it did not send.
    #[serde(skip_serializing_if = "is_default")]
    pub unfilled: BTreeSet<String>,
    /// Those whose default is zero or empty, as Debezium also reports a function's.
    #[serde(skip_serializing_if = "is_default")]
    pub filled_with_zero: BTreeSet<String>,
}

impl Doubts {
    pub fn add_schema(&mut self, schema: &WriterType, dialect: Dialect) {
        let optional = |also: &dyn Fn(&WriterType, bool) -> bool| {
            let fields = schema.described().filter(|(name, source, traits)| {
                traits.is_optional
                    && !name.starts_with("__")
                    && also(source, traits.default.is_some())
            });
            fields.map(|(name, ..)| name.to_owned()).collect()
        };
        let may_be_postgres = matches!(dialect, Dialect::Postgres | Dialect::Standard);
        self.with_default = optional(&|_, has_default| has_default);
        self.without_placeholder = optional(&|it, _| may_be_postgres && it.lacks_placeholder());
        self.names_types = schema.described().any(|(.., traits)| traits.has_source_type);
    }
}
