//! The live view as SQL, for engines that cannot run the fold.
//!
//! SQL cannot see the table's position, so it folds the table's rows with all of the changelog.
//! That gives the same rows in whichever order an engine pins the two tables.

use std::collections::BTreeMap;

use frazil_lake::catalog::TableName;
use frazil_lake::columns::{CHANGELOG_SUFFIX, SHARD, is_bookkeeping};

use crate::fold::{NEAR_VERSIONS, PARTITION_SLOTS};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// Athena too.
    Trino,
    Spark,
    DuckDb,
}

impl Dialect {
    pub const ALL: [Self; 3] = [Self::Trino, Self::Spark, Self::DuckDb];

    /// As Iceberg's views spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Trino => "trino",
            Self::Spark => "spark",
            Self::DuckDb => "duckdb",
        }
    }

    pub fn quote(self, name: &str) -> String {
        match self {
            Self::Spark => format!("`{}`", name.replace('`', "``")),
            _ => format!("\"{}\"", name.replace('"', "\"\"")),
        }
    }

    fn text(self, text: &str) -> String {
        match self {
            Self::Spark => format!("'{}'", text.replace('\\', "\\\\").replace('\'', "\\'")),
            _ => format!("'{}'", text.replace('\'', "''")),
        }
    }

    /// The value in the row of highest rank, even if it is NULL. A row of NULL rank is skipped.
    fn newest(self, value: &str, rank: &str) -> String {
        let function = if self == Self::DuckDb { "arg_max_null" } else { "max_by" };
        format!("{function}({value}, {rank})")
    }

    fn contains(self) -> &'static str {
        match self {
            Self::Trino => "contains",
            Self::Spark => "array_contains",
            Self::DuckDb => "list_contains",
        }
    }
}

pub(crate) struct LiveSql<'a> {
    pub dialect: Dialect,
    pub catalog: Option<&'a str>,
    pub table: &'a TableName,
    pub key: &'a [String],
    /// The view's columns, each with whether the keyed table has it yet.
    pub columns: Vec<(&'a str, bool)>,
    pub former_names: BTreeMap<String, String>,
    /// Whether the changelog has `_log_name`.
    pub names_logs: bool,
}

impl LiveSql<'_> {
    /// `_kept` leaves out repeated changes and those before a TRUNCATE. `_moved` gives a
    /// changed key what its old key held, ranked just below the change.
    pub fn render(&self) -> String {
        let changelog = self.path(&self.table.with_suffix(CHANGELOG_SUFFIX));
        let table = self.path(self.table);
        let key = self.each_key(", ", |name| name.to_owned());
        let values = self.each_value(|_, quoted, _| quoted.to_owned());
        let stored = self.each_value(|_, quoted, has| if has { quoted } else { "NULL" }.to_owned());
        let new_key = self.each_key(", ", |name| format!("n.{name}"));
        let same_as_old = self.each_key(" AND ", |name| format!("e.{name} = n._other_key.{name}"));
        let newest_values = self.each_value(|name, quoted, _| self.newest_value(name, quoted));
        let newest_op = self.dialect.newest("e._op", "e._rank");
        let output: Vec<_> =
            self.columns.iter().map(|(name, _)| self.dialect.quote(name)).collect();
        let output = output.join(", ");
        let log_name = if self.names_logs { "coalesce(_log_name, '')" } else { "''" };
        let grouped_log = if self.names_logs { "_log_name, " } else { "" };
        let (shard, same_shard) = match self.key.iter().any(|name| name == SHARD) {
            true => (", _shard", "coalesce(e._shard = t._shard, true) AND "),
            false => ("", ""),
        };
        format!(
            "WITH _events AS (
  SELECT {key}{values}, _version, _op, concat(_source, ' ', {log_name}) AS _in,
    _log_position, _event_time, _unchanged, 0.0 AS _tie
  FROM {changelog} WHERE _op <> 't'
  UNION ALL
  SELECT {key}{stored}, _version, 'r', NULL, NULL, NULL, NULL, 0.1
  FROM {table}
), _placed AS (
  SELECT {key}{values}, _version, _op, _unchanged,
    CAST(_version AS DECIMAL(21, 1)) + _tie AS _rank,
    max(_in) OVER (PARTITION BY {key}, _version) AS _log,
    max(_log_position) OVER (PARTITION BY {key}, _version) AS _place,
    max(_event_time) OVER (PARTITION BY {key}, _version) AS _time,
    max(_log_position) OVER (PARTITION BY {key}, _in ORDER BY _version) AS _reached,
    min(_version) OVER (PARTITION BY {key}, _op, _in, _log_position, _event_time) AS _first
  FROM _events
), _truncates AS (
  SELECT concat(_source, ' ', {log_name}) AS _log, _log_position AS _place, _event_time AS _time{shard},
    CASE WHEN {log_name} = '' AND _log_position IS NOT NULL THEN min(_version) ELSE max(_version) END AS _version
  FROM {changelog} WHERE _op = 't'
  GROUP BY _source, {grouped_log}_log_position, _event_time{shard}
), _kept AS (
  SELECT e.* FROM _placed e LEFT JOIN _truncates t ON {same_shard}CASE
    WHEN e._log = t._log AND e._place < t._place
      THEN NOT coalesce(e._version > t._version AND e._time >= t._time + INTERVAL '1' SECOND, false)
    WHEN e._log = t._log AND e._place > t._place
      THEN e._version < t._version AND e._time + INTERVAL '1' SECOND <= t._time
    WHEN e._place IS NOT NULL AND t._place IS NOT NULL AND e._time <> t._time
      AND abs(e._version - t._version) < {NEAR_VERSIONS} AND (e._version - t._version) % {PARTITION_SLOTS} <> 0
      THEN e._time < t._time
    ELSE e._version < t._version END
  WHERE t._version IS NULL
    AND NOT coalesce(e._op <> 'r' AND e._first < e._version AND e._place < e._reached, false)
), _moved AS (
  SELECT {new_key}{newest_values}, n._version, 'r' AS _op, NULL AS _unchanged,
    CAST(n._version AS DECIMAL(21, 1)) - 0.1 AS _rank
  FROM {changelog} n JOIN _kept e ON {same_as_old}
  WHERE n._op = 'c' AND n._unchanged IS NOT NULL AND e._op <> 'd'
    AND coalesce(e._place < n._log_position, e._version < n._version)
  GROUP BY {new_key}, n._version
), _folded AS (
  SELECT {key}{newest_values}, max(e._version) AS _version, {newest_op} AS _op
  FROM (
    SELECT {key}{values}, _version, _op, _unchanged, _rank FROM _kept
    UNION ALL
    SELECT * FROM _moved WHERE _version IN (SELECT _version FROM _kept WHERE _op = 'c')
  ) e
  GROUP BY {key}
)
SELECT {output} FROM _folded WHERE _op <> 'd'"
        )
    }

    fn newest_value(&self, name: &str, quoted: &str) -> String {
        let former = self.former_names.iter().filter(|(_, present)| *present == name);
        let names = former.map(|(former, _)| former.as_str()).chain([name]);
        let lacks = |name| {
            format!("{}(e._unchanged, {})", self.dialect.contains(), self.dialect.text(name))
        };
        let lacks = names.map(lacks).collect::<Vec<_>>().join(" OR ");
        let rank = format!("CASE WHEN {lacks} THEN NULL ELSE e._rank END");
        format!("\n    {} AS {quoted}", self.dialect.newest(&format!("e.{quoted}"), &rank))
    }

    fn path(&self, table: &TableName) -> String {
        let parts = self.catalog.into_iter().chain([&*table.namespace, &*table.name]);
        parts.map(|part| self.dialect.quote(part)).collect::<Vec<_>>().join(".")
    }

    fn each_key(&self, separator: &str, render: impl Fn(&str) -> String) -> String {
        let parts = self.key.iter().map(|name| render(&self.dialect.quote(name)));
        parts.collect::<Vec<_>>().join(separator)
    }

    /// The columns outside the key, each after a comma, since there may be none.
    fn each_value(&self, render: impl Fn(&str, &str, bool) -> String) -> String {
        let is_value = |name: &str| !is_bookkeeping(name) && self.key.iter().all(|key| key != name);
        let values = self.columns.iter().filter(|(name, _)| is_value(name));
        let parts = values.map(|&(name, has)| render(name, &self.dialect.quote(name), has));
        parts
            .map(
                |part| {
                    if part.starts_with('\n') { format!(",{part}") } else { format!(", {part}") }
                },
            )
            .collect()
    }
}
