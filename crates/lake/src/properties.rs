//! What a table's properties and its snapshot's summary say.

use std::str::FromStr;

use crate::Table;
use crate::settings::{
    COPY_ON_WRITE, GRACE_MS, HOLD_MAX_AGE_MS, HOUR_MS, KEY, TARGET_FILE_BYTES, TableKind,
};

impl Table {
    pub fn property(&self, name: &str) -> Option<&str> {
        self.metadata().properties().get(name).map(String::as_str)
    }

    /// A property as a number. One that does not parse counts as unset.
    pub fn setting<T: FromStr>(&self, name: &str) -> Option<T> {
        self.property(name)?.parse().ok()
    }

    pub fn kind(&self) -> TableKind {
        TableKind::of(self.metadata())
    }

    /// The key's columns, or none.
    pub fn key(&self) -> Vec<String> {
        self.property(KEY).and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
    }

    pub fn grace_ms(&self) -> i64 {
        self.setting(GRACE_MS).unwrap_or(2 * HOUR_MS)
    }

    pub fn hold_max_age_ms(&self) -> i64 {
        self.setting(HOLD_MAX_AGE_MS).unwrap_or(7 * 24 * HOUR_MS)
    }

    pub fn target_file_bytes(&self) -> usize {
        self.setting(TARGET_FILE_BYTES).unwrap_or(64 << 20)
    }

    pub fn is_copy_on_write(&self) -> bool {
        self.property(COPY_ON_WRITE).is_some()
    }

    /// Whether the tasks of one commit can each take rows from the same data file.
    pub fn stacks_delete_files(&self) -> bool {
        !self.is_copy_on_write() && !self.is_format_3()
    }

    /// Iceberg's switch for a table whose files others use.
    pub fn allows_cleanup(&self) -> bool {
        !self.property("gc.enabled").is_some_and(|value| value.eq_ignore_ascii_case("false"))
    }

    /// One of the snapshot's totals, such as `total-records`.
    pub fn total(&self, name: &str) -> Option<u64> {
        self.snapshot()?.summary().additional_properties.get(name)?.parse().ok()
    }
}
