//! What the fold remembers between merges. It is part of the position, so it moves with the rows.

use std::collections::{BTreeMap, BTreeSet};

use frazil_base::stored::Stored;
use frazil_base::{Result, Version};
use frazil_lake::{Position, Table};
use serde::{Deserialize, Serialize};

use crate::fold::{Rank, Truncations};

/// Every snapshot repeats the list, so it stays short.
const LISTED_ROWS: usize = 50;

/// A step's own state, which is committed with a table's rows.
pub trait InPosition: Stored + Default + PartialEq {
    const KEY: &'static str;

    fn load(position: &Position) -> Result<Self> {
        let json = position.state.get(Self::KEY);
        json.map_or_else(|| Ok(Self::default()), |json| Self::from_json(json.as_bytes()))
    }

    fn store(&self, position: &mut Position) -> Result<()> {
        match *self == Self::default() {
            true => position.state.remove(Self::KEY),
            false => position.state.insert(Self::KEY.to_owned(), self.to_json()?),
        };
        Ok(())
    }
}

/// Kept with the keyed table.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct FoldState {
    /// Covers every merged change, so that a merge can tell when none of them matters to it.
    pub merged: Option<Rank>,
    /// Changes that arrive late are tested against these.
    #[serde(flatten)]
    pub truncations: Truncations,
    /// The highest version of a merged key change that took values from its old key.
    pub last_carry: Option<Version>,
    pub unknown: UnknownValues,
    /// Where rows are counted: the deletes that have found no row.
    pub unmatched_deletes: i64,
}

impl Stored for FoldState {
    const NAME: &'static str = "merge state";
    const FORMAT: u32 = 1;
}

impl InPosition for FoldState {
    const KEY: &'static str = "fold";
}

/// Rows that hold NULL in place of a value that no change gave.
///
/// A row is named by its `_version`, which keeps users' keys out of the table's metadata.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct UnknownValues {
    rows: Vec<(Version, Vec<String>)>,
    /// Rows past the end of the list. They are not followed, so this count never falls.
    unlisted: u64,
}

impl UnknownValues {
    pub fn by_version(&self) -> BTreeMap<Version, Vec<String>> {
        self.rows.iter().cloned().collect()
    }

    pub fn add(&mut self, version: Version, columns: Vec<String>) {
        match self.rows.len() < LISTED_ROWS {
            true => self.rows.push((version, columns)),
            false => self.unlisted += 1,
        }
    }

    pub fn extend(&mut self, more: Self) {
        self.unlisted += more.unlisted;
        more.rows.into_iter().for_each(|(version, columns)| self.add(version, columns));
    }

    pub fn forget(&mut self, versions: &[Version]) {
        self.rows.retain(|(version, _)| !versions.contains(version));
    }
}

/// For status: which rows of a keyed table lack a value that the source has, and the remedy.
pub fn unknown_values(table: &Table) -> Result<Option<String>> {
    let UnknownValues { rows, unlisted } = FoldState::load(table.position())?.unknown;
    let count = match (rows.len() as u64, unlisted) {
        (0, 0) => return Ok(None),
        (1, 0) => "1 row".to_owned(),
        (listed, 0) => format!("{listed} rows"),
        (listed, unlisted) => format!("up to {} rows", listed + unlisted),
    };
    let columns: BTreeSet<_> = rows.iter().flat_map(|(_, columns)| columns.clone()).collect();
    let which = rows.first().map_or_else(String::new, |(version, _)| {
        format!(" in {} (one has _version {version})", Vec::from_iter(columns).join(", "))
    });
    Ok(Some(format!(
        "NULL stands for an unknown value in {count}{which}. The source sent an unchanged \
         TOAST value, and no earlier change holds it. Set REPLICA IDENTITY FULL on the source \
         table, and take a new Debezium snapshot of it."
    )))
}

/// For status: whether a table without a key has deletes that found no row, and the remedy.
pub fn unmatched_deletes(table: &Table) -> Result<Option<String>> {
    let count = FoldState::load(table.position())?.unmatched_deletes;
    Ok((count > 0).then(|| {
        format!(
            "its source has no key, and {count} of the rows that it updated or deleted match none \
             that it sent. If that stays so once the pipeline has caught up, a column was dropped \
             or retyped there, or there was no snapshot. Take a new Debezium snapshot of the table."
        )
    }))
}
