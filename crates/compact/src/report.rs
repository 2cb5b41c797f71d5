//! What a run did, or in a dry run would do.

use std::fmt;

use frazil_base::Result;
use frazil_lake::Table;
use serde::Serialize;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Report {
    pub dry_run: bool,
    /// `false` if the deadline or another writer left work for the next run.
    pub finished: bool,
    /// The table, and then its changelog if it has one.
    pub tables: Vec<TableReport>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct TableReport {
    pub table: String,
    pub before: Size,
    pub after: Size,
    pub merged_changes: u64,
    pub rows_written: u64,
    pub rows_removed: u64,
    pub rows_past_retention: u64,
    /// Data files that were small, or had many deleted rows.
    pub rewritten_files: u64,
    pub joined_delete_files: u64,
    pub expired_snapshots: u64,
    pub deleted_files: u64,
    pub deleted_bytes: u64,
    /// Unreachable files whose grace period began in this run.
    pub files_to_delete_later: u64,
    /// Findings, each with its remedy.
    pub notes: Vec<String>,
    #[serde(skip)]
    pub(crate) is_cut_short: bool,
}

/// Of the current snapshot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Size {
    pub data_files: u64,
    pub delete_files: u64,
    pub bytes: u64,
}

impl Size {
    pub(crate) async fn of(table: &Table) -> Result<Self> {
        let files = table.files().await?;
        let deletes = files.iter().flat_map(|file| &file.deletes).map(|delete| delete.file());
        let deletes: std::collections::BTreeMap<_, _> =
            deletes.map(|file| (file.file_path(), file.file_size_in_bytes())).collect();
        Ok(Self {
            data_files: files.len() as u64,
            delete_files: deletes.len() as u64,
            bytes: files.iter().map(|file| file.bytes()).chain(deletes.values().copied()).sum(),
        })
    }
}

impl Report {
    pub fn did_nothing(&self) -> bool {
        self.tables.iter().all(|table| table.actions(self.dry_run).is_empty())
    }

    pub fn merged_changes(&self) -> u64 {
        self.tables.iter().map(|table| table.merged_changes).sum()
    }
}

impl TableReport {
    pub(crate) async fn begin(table: &Table) -> Result<Self> {
        let before = Size::of(table).await?;
        Ok(Self { table: table.name().to_string(), before, after: before, ..Self::default() })
    }

    fn actions(&self, dry_run: bool) -> Vec<String> {
        let rows = match dry_run {
            true => String::new(),
            false => format!(
                " ({} written, {} removed)",
                count(self.rows_written, "row"),
                self.rows_removed
            ),
        };
        let freed = format!(" ({})", bytes(self.deleted_bytes));
        let all = [
            ("merged", "merge", self.merged_changes, "change", rows.as_str()),
            ("dropped", "drop", self.rows_past_retention, "row", " past retention"),
            ("rewrote", "rewrite", self.rewritten_files, "file", ""),
            ("joined", "join", self.joined_delete_files, "delete file", ""),
            ("expired", "expire", self.expired_snapshots, "snapshot", ""),
            ("deleted", "delete", self.deleted_files, "unreachable file", freed.as_str()),
            ("marked", "mark", self.files_to_delete_later, "unreachable file", " to delete later"),
        ];
        let describe =
            |(did, would, number, noun, rest): (&str, &str, u64, &str, &str)| match dry_run {
                true => format!("would {would} {}{rest}", count(number, noun)),
                false => format!("{did} {}{rest}", count(number, noun)),
            };
        all.into_iter().filter(|(_, _, number, ..)| *number > 0).map(describe).collect()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lines = Vec::new();
        for table in &self.tables {
            let TableReport { table: name, before, after, .. } = table;
            let actions = table.actions(self.dry_run).join(", ");
            let actions = match (actions.is_empty(), table.is_cut_short) {
                (false, _) => &actions,
                (true, true) => "nothing done",
                (true, false) => "nothing due",
            };
            lines.push(match before == after {
                true => format!("{name}: {actions}; {before}"),
                false => format!("{name}: {actions}; {before} -> {after}"),
            });
            lines.extend(table.notes.iter().map(|note| format!("{name}: {note}")));
        }
        if !self.finished {
            lines.push("More is due. The next run goes on from here.".to_owned());
        }
        formatter.write_str(&lines.join("\n"))
    }
}

impl fmt::Display for Size {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&count(self.data_files, "file"))?;
        if self.delete_files > 0 {
            write!(formatter, " + {}", count(self.delete_files, "delete file"))?;
        }
        write!(formatter, " ({})", bytes(self.bytes))
    }
}

pub fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub(crate) fn bytes(number: u64) -> String {
    let units = [(1e12, "TB"), (1e9, "GB"), (1e6, "MB"), (1e3, "kB")];
    match units.into_iter().find(|(size, _)| number as f64 >= *size) {
        Some((size, unit)) => format!("{:.1} {unit}", number as f64 / size),
        None => format!("{number} B"),
    }
}
