//! The result of a fold: rows to remove, and rows to write.

use std::collections::BTreeMap;

use frazil_base::Version;
use serde::{Deserialize, Serialize};

use crate::fold::{Event, Patches, Rank};
use crate::rows::NewRows;
use crate::shard::Shard;
use crate::state::UnknownValues;

/// What a fold learned that the next state depends on.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Findings {
    pub changes: u64,
    pub changes_of_all_shards: u64,
    pub highest: Option<Rank>,
    pub last_carry: Option<Version>,
    pub awaits_other_half: bool,
    pub unknown: UnknownValues,
    /// Versions of removed rows that had unknown values.
    pub no_longer_unknown: Vec<Version>,
    /// How many more there are now.
    pub unmatched_deletes: i64,
}

impl Findings {
    pub fn absorb(&mut self, other: Self) {
        self.changes += other.changes;
        self.changes_of_all_shards = self.changes_of_all_shards.max(other.changes_of_all_shards);
        self.highest = self.highest.into_iter().chain(other.highest).reduce(Rank::covering);
        self.last_carry = self.last_carry.max(other.last_carry);
        self.awaits_other_half |= other.awaits_other_half;
        self.unknown.extend(other.unknown);
        self.no_longer_unknown.extend(other.no_longer_unknown);
        self.unmatched_deletes += other.unmatched_deletes;
    }
}

pub(crate) struct Folded {
    pub shard: Shard,
    /// In order of key where they are in memory, but for the few that needed their whole history.
    pub rows: NewRows,
    /// Row positions, in no order, by the index of their file in the window.
    pub removed: BTreeMap<usize, Vec<u64>>,
    pub findings: Findings,
    /// By version, the columns of stored rows whose NULL stands for an unknown value.
    pub unknown: BTreeMap<Version, Vec<String>>,
}

impl Folded {
    pub fn write(&mut self, base: &Event, patches: &Patches) {
        let mut lacking = Vec::new();
        for &(column, from) in patches {
            let name = &self.rows.projection.names[column];
            let lacks =
                |row: &Event| self.unknown.get(&row.version).is_some_and(|c| c.contains(name));
            if from.is_none_or(|from| from.is_row() && lacks(from)) {
                lacking.push(name.clone());
            }
        }
        if !lacking.is_empty() {
            self.findings.unknown.add(base.version, lacking);
        }
        self.rows
            .push(base.id, patches.iter().map(|(column, from)| (*column, from.map(|it| it.id))));
    }

    pub fn remove(&mut self, row: &Event) {
        self.removed.entry(row.id.input as usize).or_default().push(row.id.row.into());
        if self.unknown.contains_key(&row.version) {
            self.findings.no_longer_unknown.push(row.version);
        }
    }
}
