//! Where and when a change of Debezium's happened, in each connector's own terms.

use std::borrow::Cow;

use crate::values::Dialect;
use crate::{LogPlace, json};

/// Looks up the members of `source`.
pub(super) struct SourceBlock<F>(pub F);

impl<'a, F: Fn(&str) -> Option<&'a [u8]>> SourceBlock<F> {
    pub fn integer(&self, name: &str) -> Option<i64> {
        let json = self.0(name)?;
        lexical_core::parse(json).ok().or_else(|| json::text(json)?.parse().ok())
    }

    fn text(&self, name: &str) -> Option<Cow<'a, str>> {
        json::text(self.0(name).filter(|json| *json != b"null")?)
    }

    pub fn dialect(&self) -> Dialect {
        match self.text("connector").as_deref() {
            Some("postgresql") => Dialect::Postgres,
            Some("mysql" | "mariadb") => Dialect::Mysql,
            Some("sqlserver") => Dialect::SqlServer,
            Some("oracle") => Dialect::Oracle,
            Some("mongodb") => Dialect::Mongo,
            _ => Dialect::Standard,
        }
    }

    /// The name that the table's topic has before any routing, as far as the record gives it.
    pub fn table(&self) -> Option<String> {
        let table = self.text("table").or_else(|| self.text("collection"))?;
        let has_schema_alone = self.dialect() != Dialect::SqlServer && self.0("schema").is_some();
        let database = self.text("db").filter(|_| !has_schema_alone);
        let parts = [self.text("name"), database, self.text("schema"), Some(table)];
        Some(parts.into_iter().flatten().collect::<Vec<_>>().join("."))
    }

    pub fn begins_snapshot(&self) -> bool {
        self.0("snapshot").is_some_and(|state| state.starts_with(b"\"first"))
    }

    /// Transactions interleave in a log, but not on one row, nor around a truncate.
    pub fn place(&self) -> Option<LogPlace> {
        let unnamed = |position| LogPlace { log: None, position };
        (self.integer("lsn").or_else(|| self.last_in_sequence()).map(unnamed))
            .or_else(|| self.in_binlog())
            .or_else(|| self.in_transaction_log())
            .or_else(|| self.integer("scn").or_else(|| self.in_oplog()).map(unnamed))
    }

    /// The rows of PostgreSQL's incremental snapshots have no LSN of their own.
    fn last_in_sequence(&self) -> Option<i64> {
        let sequence = self.text("sequence")?;
        let numbers = json::elements(sequence.as_bytes()).ok()?;
        numbers.into_iter().filter_map(|number| json::text(number)?.parse().ok()).max()
    }

    /// MySQL and MariaDB. An event is longer than it has rows, so each row has its own position.
    fn in_binlog(&self) -> Option<LogPlace> {
        const FILE_SIZE: i64 = 1 << 36;
        let file = self.text("file")?;
        let (stem, number) = file.rsplit_once('.')?;
        let within = self.integer("pos")?.checked_add(self.integer("row").unwrap_or(0))?;
        Some(LogPlace {
            log: Some(format!("{stem} of server {}", self.integer("server_id").unwrap_or(0))),
            position: number.parse::<i64>().ok()?.checked_mul(FILE_SIZE)?.checked_add(within)?,
        })
    }

    /// SQL Server's LSN has 80 bits. Those that hardly ever change go to the log's name.
    fn in_transaction_log(&self) -> Option<LogPlace> {
        let lsn = self.text("change_lsn").or_else(|| self.text("commit_lsn"))?;
        let mut parts = lsn.split(':').map(|part| u32::from_str_radix(part, 16).map(i64::from));
        let [file, block, slot] = [parts.next()?.ok()?, parts.next()?.ok()?, parts.next()?.ok()?];
        (slot >> 16 == 0).then(|| LogPlace {
            log: Some(format!("files from {:08x}", file & !0x7fff)),
            position: (file & 0x7fff) << 48 | block << 16 | slot,
        })
    }

    /// MongoDB counts the operations of each second.
    fn in_oplog(&self) -> Option<i64> {
        let count = u32::try_from(self.integer("ord")?).ok()?;
        (self.integer("ts_ms")? / 1000).checked_mul(1 << 32)?.checked_add(count.into())
    }
}
