//! What a changelog remembers of the changes that retention removed from it.

use arrow::array::RecordBatch;
use frazil_base::stored::Stored;
use frazil_base::{Result, Version};
use frazil_lake::{Position, Read, Table};
use serde::{Deserialize, Serialize};

use crate::changes::Changes;
use crate::fold::{Op, Rank, Truncation};
use crate::state::InPosition;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DroppedChanges {
    /// Covers them all.
    highest: Option<Rank>,
    /// Covers the deletes. Nothing else remains of the keys that they removed.
    #[serde(default)]
    deletes: Option<Rank>,
}

impl Stored for DroppedChanges {
    const NAME: &'static str = "changelog horizon";
    const FORMAT: u32 = 2;

    /// Format 1 did not say which changes were deletes.
    fn migrated(self, _: u32) -> Self {
        Self { deletes: self.highest, ..self }
    }
}

impl InPosition for DroppedChanges {
    const KEY: &'static str = "dropped";
}

fn cover(known: Option<Rank>, more: impl IntoIterator<Item = Rank>) -> Option<Rank> {
    more.into_iter().chain(known).reduce(Rank::covering)
}

impl DroppedChanges {
    /// The columns that [`Self::add`] needs.
    pub fn read(changelog: &Table) -> Read {
        Changes::read(changelog, [])
    }

    /// For a changelog that a rebuild begins anew: it lacks the changes up to `version`.
    pub fn up_to(version: Version, lacks_deletes: bool) -> Self {
        let highest = Some(Rank { version, ..Rank::default() });
        Self { highest, deletes: highest.filter(|_| lacks_deletes) }
    }

    pub fn add(&mut self, changes: RecordBatch) -> Result<()> {
        let changes = Changes::new(changes)?;
        let deletes = (0..changes.len()).filter(|row| changes.op(*row) == Some(Op::Delete));
        self.deletes = cover(self.deletes, deletes.map(|row| changes.rank(row)));
        self.highest = cover(self.highest, (0..changes.len()).map(|row| changes.rank(row)));
        Ok(())
    }

    /// To be called in the commit that removes the changes.
    pub fn record_in(&self, position: &mut Position) -> Result<()> {
        let Self { highest, deletes } = Self::load(position)?;
        let (highest, deletes) = (cover(highest, self.highest), cover(deletes, self.deletes));
        Self { highest, deletes }.store(position)
    }

    /// The highest version that was dropped.
    pub(crate) fn horizon(&self) -> Version {
        self.highest.map_or(Version(i64::MIN), |rank| rank.version)
    }

    /// Whether a change from before a delete of this version is refused as too late.
    pub(crate) fn bars(&self, version: Version) -> bool {
        self.deletes.is_some_and(|deletes| version <= deletes.version)
    }

    /// Whether one of them may have come after a TRUNCATE.
    pub(crate) fn may_follow(&self, changelog: &Table, truncation: &Truncation) -> bool {
        let is_same_source = changelog.position().floor.contains_key(&truncation.source);
        self.highest.is_some_and(|highest| truncation.rank.precedes(highest, is_same_source))
    }

    pub fn has_deletes(&self) -> bool {
        self.deletes.is_some()
    }

    /// Among new changes of one partition, the rows that may be from before a dropped delete of
    /// their key, and so would bring its row back.
    pub fn too_late(&self, changes: &RecordBatch) -> Result<Vec<usize>> {
        let Some(deletes) = self.deletes else { return Ok(Vec::new()) };
        let changes = Changes::new(changes.clone())?;
        // Such deletes are refused too, or they would remove the row of a create that is refused.
        let is_sent_again = |row: usize| {
            let rank = changes.rank(row);
            matches!(changes.op(row), Some(Op::Write | Op::Delete))
                && rank.log == deletes.log
                && rank.log_position.is_some_and(|at| Some(at) < deletes.log_position)
                && rank.time_us <= deletes.time_us
                && rank.version > deletes.version
        };
        let is_late = |row: &usize| match (changes.op(*row), changes.rank(*row)) {
            (Some(Op::Delete), Rank { log_position: None, .. }) => {
                row + 1 < changes.len() && is_sent_again(row + 1)
            }
            (Some(Op::Write | Op::Read), rank) if rank.version < deletes.version => true,
            _ => is_sent_again(*row),
        };
        Ok((0..changes.len()).filter(is_late).collect())
    }
}
