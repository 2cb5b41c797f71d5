//! Where the changelogs of one database stand at one of its commits.
//!
//! A pipeline commits its tables one by one, and then stores a cut. Merges and live views stop at
//! it, so they show no part of a transaction.

use std::collections::BTreeMap;

use frazil_base::stored::Stored;
use frazil_base::{Error, Offset, Result};

use frazil_lake::storage::path_segment;
use frazil_lake::{Appended, Kind, Lake, Table};
use serde::{Deserialize, Serialize};

/// The next offset of each source, whose one partition is 0.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cut {
    pub offsets: BTreeMap<String, Offset>,
}

impl Stored for Cut {
    const NAME: &'static str = "record of a replication slot";
    const FORMAT: u32 = Kind::SlotRecord.format();
}

impl Cut {
    /// Of a keyed table: the name under which its pipeline stores cuts.
    pub const PROPERTY: &str = "frazil.cuts";

    pub fn folder(lake: &Lake, name: &str) -> String {
        lake.path(Kind::SlotRecord, format_args!("{}/", path_segment(name)))
    }

    /// The newest object that holds a cut of that name, with whatever else its writer keeps there.
    pub async fn newest<T: Stored>(lake: &Lake, name: &str) -> Result<Option<T>> {
        const ATTEMPTS: usize = 5;
        for _ in 0..ATTEMPTS {
            let listed = lake.storage().list(&Self::folder(lake, name)).await?;
            let Some(last) = listed.last() else { return Ok(None) };
            if let Some(json) = lake.storage().get(&last.uri).await? {
                return T::from_json(&json).map(Some);
            }
        }
        Err(Error::unavailable(format_args!("the {} keeps being replaced", T::NAME)))
    }

    /// Read it after every keyed table that it is for, and before their changelogs. No merge has
    /// then passed it, and each changelog has reached it.
    pub async fn of(table: &Table) -> Result<Self> {
        match table.property(Self::PROPERTY) {
            Some(name) => Ok(Self::newest(table.lake(), name).await?.unwrap_or_default()),
            None => Ok(Self::default()),
        }
    }

    /// A source that it does not name is not held back.
    pub(crate) fn limit(&self, changes: Appended) -> Appended {
        if self.offsets.is_empty() {
            return changes;
        }
        let mut end = changes.end().offsets.clone();
        for (source, partitions) in &mut end {
            partitions.extend(self.offsets.get(source).map(|next| (0, *next)));
        }
        changes.up_to(&end)
    }
}
