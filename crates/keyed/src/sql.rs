//! The live view as SQL, for engines that cannot run the fold.
//!
//! SQL cannot see the table's position, so it folds the table's rows with all of the changelog.
//! That gives the same rows in whichever order an engine pins the two tables. Nor can it follow a
//! value through any number of key changes, so it fails where it would have to.
//! `tests/interop/test_cdc_agreement.py` holds it equal to the fold.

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

    fn fail(self) -> &'static str {
        match self {
            Self::Trino => "fail",
            Self::Spark => "raise_error",
            Self::DuckDb => "error",
        }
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
    /// `_merged` is how far the table's rows prove it to have merged. `_kept` leaves out repeated
    /// changes and those before a TRUNCATE. `_moved` gives a changed key what its old key held,
    /// ranked just below the change.
    pub fn render(&self) -> String {
        let changelog = self.path(&self.table.with_suffix(CHANGELOG_SUFFIX));
        let table = self.path(self.table);
        let key = self.each_key(", ", |_, name| name.to_owned());
        let values = self.each_value(", ", |_, quoted, _| quoted.to_owned());
        let stored =
            self.each_value(", ", |_, quoted, has| if has { quoted } else { "NULL" }.into());
        let same_key = self.each_key(" AND ", |_, name| format!("c.{name} = r.{name}"));
        let old_key = self.each_key(", ", |part, name| format!("_other_key.{name} AS _old{part}"));
        let no_key = self.each_key(", ", |_, _| "NULL".to_owned());
        let new_key = self.each_key(", ", |_, name| format!("n.{name}"));
        let same_as_old = self.each_key(" AND ", |part, name| format!("e.{name} = n._old{part}"));
        let newest_values = |unless: &str| {
            self.each_value(",\n    ", |name, quoted, _| {
                let rank =
                    format!("CASE WHEN ({}){unless} THEN NULL ELSE e._rank END", self.lacks(name));
                format!("{} AS {quoted}", self.dialect.newest(&format!("e.{quoted}"), &rank))
            })
        };
        let (carried, newest) = (newest_values(" AND e._old0 IS NULL"), newest_values(""));
        let newest_op = self.dialect.newest("e._op", "e._rank");
        let newest_gaps =
            self.dialect.newest("e._unchanged", "CASE WHEN e._tie = 0 THEN e._rank END");
        let has_unknown = self.each_value("\n    OR ", |name, quoted, _| {
            format!("({}) AND e.{quoted} IS NULL", self.lacks(name))
        });
        let refusal = format!(
            "a key of {0} changed, and this view cannot tell a large value that moved with it. \
             Read {0}, or try again after its next compaction.",
            self.table
        );
        let refusal = format!("{}({})", self.dialect.fail(), self.dialect.text(&refusal));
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
            "WITH _merged AS (
  SELECT c._source AS _from, c._source_partition AS _part, max(c._offset) AS _last
  FROM {changelog} c JOIN {table} r ON {same_key} AND c._version = r._version
  GROUP BY c._source, c._source_partition
), _events AS (
  SELECT {key}{values}, _version, _op, _source, {log_name} AS _in, _log_position, _event_time,
    _unchanged, {old_key}, _ingested_at, _offset <= _last AS _is_merged, 0.0 AS _tie
  FROM {changelog} LEFT JOIN _merged ON _source = _from AND _source_partition = _part
  WHERE _op <> 't'
  UNION ALL
  SELECT {key}{stored}, _version, 'r', NULL, NULL, NULL, NULL, NULL, {no_key}, NULL, false, 0.1
  FROM {table}
), _placed AS (
  SELECT e.*, CAST(_version AS DECIMAL(21, 1)) + _tie AS _rank,
    max(CASE WHEN _tie > 0 THEN _version END) OVER (PARTITION BY {key}) AS _row,
    max(concat(_source, ' ', _in)) OVER (PARTITION BY {key}, _version) AS _log,
    max(_log_position) OVER (PARTITION BY {key}, _version) AS _place,
    max(_event_time) OVER (PARTITION BY {key}, _version) AS _time,
    coalesce(_op <> 'r'
      AND _log_position < max(_log_position) OVER (PARTITION BY {key}, _in ORDER BY _version)
      AND _version > min(_version) OVER (PARTITION BY {key}, _op, _in, _log_position, _event_time),
      false) AS _is_repeat
  FROM _events e
), _judged AS (
  SELECT e.*, _op = 'd' AND _place IS NULL
    AND lag(_is_repeat AND _op = 'd') OVER (PARTITION BY {key} ORDER BY _rank) AS _ends_repeat
  FROM _placed e
), _truncates AS (
  SELECT concat(_source, ' ', {log_name}) AS _log, _log_position AS _place, _event_time AS _time{shard},
    CASE WHEN {log_name} = '' AND _log_position IS NOT NULL THEN min(_version) ELSE max(_version) END AS _version
  FROM {changelog} WHERE _op = 't'
  GROUP BY _source, {grouped_log}_log_position, _event_time{shard}
), _kept AS (
  SELECT e.* FROM _judged e LEFT JOIN _truncates t ON {same_shard}CASE
    WHEN e._log = t._log AND e._place < t._place
      THEN NOT coalesce(e._version > t._version AND e._time >= t._time + INTERVAL '1' SECOND, false)
    WHEN e._log = t._log AND e._place > t._place
      THEN e._version < t._version AND e._time + INTERVAL '1' SECOND <= t._time
    WHEN e._place IS NOT NULL AND t._place IS NOT NULL AND e._time <> t._time
      AND abs(e._version - t._version) < {NEAR_VERSIONS} AND (e._version - t._version) % {PARTITION_SLOTS} <> 0
      THEN e._time < t._time
    ELSE e._version < t._version END
  WHERE t._version IS NULL
    AND NOT coalesce(e._is_repeat OR e._ends_repeat OR e._is_merged AND e._version > e._row, false)
), _moved AS (
  SELECT {new_key}{carried}, n._version, 'r' AS _op, NULL AS _unchanged, -0.1 AS _tie,
    max(n._rank) - 0.1 AS _rank, NULL AS _carry,
    max(CASE WHEN e._version > e._row AND e._ingested_at > n._ingested_at THEN n._version END) AS _late
  FROM _kept n JOIN _kept e ON {same_as_old}
  WHERE n._unchanged IS NOT NULL AND coalesce(e._place < n._place, e._version < n._version AND e._op <> 'd')
  GROUP BY {new_key}, n._version
), _folded AS (
  SELECT {key}{newest}, max(e._version) AS _version, {newest_op} AS _op, {newest_gaps} AS _unchanged,
    max(e._carry) AS _carry, min(e._late) AS _late, max(CASE WHEN e._tie > 0 THEN e._version END) AS _row
  FROM (
    SELECT {key}{values}, _version, CASE WHEN _is_merged AND _row IS NULL THEN 'd' ELSE _op END AS _op,
      _unchanged, _tie, _rank,
      CASE WHEN _unchanged IS NOT NULL AND _old0 IS NOT NULL THEN 1 END AS _carry, NULL AS _late
    FROM _kept
    UNION ALL
    SELECT * FROM _moved
  ) e
  GROUP BY {key}
)
SELECT {output} FROM _folded e WHERE CASE
  WHEN _late <= _row OR _late IS NOT NULL AND _op = 'd' OR _op <> 'd' AND _carry = 1 AND (false{has_unknown})
  THEN {refusal}
  ELSE _op <> 'd' END"
        )
    }

    /// Whether the change `e` leaves a column out, under any name that it has had.
    fn lacks(&self, name: &str) -> String {
        let former = self.former_names.iter().filter(|(_, present)| *present == name);
        let names = former.map(|(former, _)| former.as_str()).chain([name]);
        let lacks = |name| {
            format!("{}(e._unchanged, {})", self.dialect.contains(), self.dialect.text(name))
        };
        names.map(lacks).collect::<Vec<_>>().join(" OR ")
    }

    fn path(&self, table: &TableName) -> String {
        let parts = self.catalog.into_iter().chain([&*table.namespace, &*table.name]);
        parts.map(|part| self.dialect.quote(part)).collect::<Vec<_>>().join(".")
    }

    fn each_key(&self, separator: &str, render: impl Fn(usize, &str) -> String) -> String {
        let parts = self.key.iter().enumerate();
        Vec::from_iter(parts.map(|(part, name)| render(part, &self.dialect.quote(name))))
            .join(separator)
    }

    /// The columns outside the key, each after `separator`, since there may be none.
    fn each_value(&self, separator: &str, render: impl Fn(&str, &str, bool) -> String) -> String {
        let is_value = |name: &str| !is_bookkeeping(name) && self.key.iter().all(|key| key != name);
        let values = self.columns.iter().filter(|(name, _)| is_value(name));
        let parts = values.map(|&(name, has)| render(name, &self.dialect.quote(name), has));
        parts.flat_map(|part| [separator.to_owned(), part]).collect()
    }
}
