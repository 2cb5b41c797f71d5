//! The columns that Frazil adds to a query's own.

pub const SOURCE: &str = "_source";
pub const PARTITION: &str = "_source_partition";
/// What [`PARTITION`] is called in tables and definitions that have not been migrated yet.
pub const FORMER_PARTITION: &str = "_partition";
pub const OFFSET: &str = "_offset";
pub const INGESTED_AT: &str = "_ingested_at";

pub const OP: &str = "_op";
pub const VERSION: &str = "_version";
pub const EVENT_TIME: &str = "_event_time";
/// The log in which a position counts. Changelogs gain this column at their next ingest.
pub const LOG_NAME: &str = "_log_name";
pub const LOG_POSITION: &str = "_log_position";
pub const UNCHANGED: &str = "_unchanged";
pub const OTHER_KEY: &str = "_other_key";

/// Where a row of an append table or a changelog came from.
pub const ORIGIN: [&str; 4] = [SOURCE, PARTITION, OFFSET, INGESTED_AT];
/// What a changelog has besides.
pub const CHANGE: [&str; 7] =
    [OP, VERSION, EVENT_TIME, LOG_NAME, LOG_POSITION, UNCHANGED, OTHER_KEY];

/// The last part of the key where one topic carries several shards of a table.
pub const SHARD: &str = "_shard";
/// The key where the source has none. Equal rows share it.
pub const ROW_HASH: &str = "_row_hash";

/// The span of time in which a version of a keyed row was the row. It is open while the end is NULL.
pub const VALID_FROM: &str = "_valid_from";
pub const VALID_TO: &str = "_valid_to";

/// When the source deleted a row that its table keeps.
pub const DELETED_AT: &str = "_deleted_at";

/// A row's place in its file. A read adds it on request; it is never stored.
pub const ROW_POSITION: &str = "_pos";

pub const CHANGELOG_SUFFIX: &str = "_changelog";
pub const HISTORY_SUFFIX: &str = "_history";
pub const LIVE_SUFFIX: &str = "_live";

/// The doc of a `string` field, or of a list of them, that holds numbers of any size: every digit
/// in plain notation, or `NaN`, `Infinity` or `-Infinity`.
pub const NUMERIC_DOC: &str = "numeric";

/// The doc of a `string` field that has only been NULL, or of a list or map whose innermost values
/// are such: Iceberg's format 2 has no `unknown`, and keeps no doc of an element. Any type may take
/// their place, and a struct that of the innermost map.
pub const UNKNOWN_DOC: &str = "unknown";

pub fn is_bookkeeping(name: &str) -> bool {
    ORIGIN.contains(&name) || CHANGE.contains(&name)
}
