//! A batch: files, and the move of the position that they account for. Whether it may be committed
//! is decided here, from the position alone.

use frazil_base::stored::Stored;
use frazil_base::{Error, Result};
use serde::{Deserialize, Serialize};

use crate::position::{Cursor, PartitionPosition, Position};
use crate::source_id::follows;
use crate::{Kind, NewFile, PortableFile, Table};

/// Moves one partition, on condition that it has not moved since `from` was read.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Advance {
    pub source: String,
    pub partition: i32,
    pub from: Option<PartitionPosition>,
    pub to: PartitionPosition,
}

/// The same for a table that is read as a source.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct InputAdvance {
    pub input: String,
    pub from: Option<Cursor>,
    pub to: Cursor,
}

#[derive(Clone, Debug, Default)]
pub struct Batch {
    pub files: Vec<NewFile>,
    pub advances: Vec<Advance>,
    pub inputs: Vec<InputAdvance>,
    /// Sources that must still have no position.
    pub absent: Vec<String>,
}

impl Batch {
    /// Whether `position` stands exactly where this batch begins.
    pub(super) fn extends(&self, position: &Position) -> bool {
        self.advances.iter().all(|a| position.partition(&a.source, a.partition) == a.from.as_ref())
            && self.inputs.iter().all(|a| position.inputs.get(&a.input) == a.from.as_ref())
            && !self.absent.iter().any(|it| position.sources.keys().any(|own| follows(own, it)))
    }

    /// Whether `position` stands exactly where this batch ends.
    pub(super) fn ends_at(&self, position: &Position) -> bool {
        self.advances.iter().all(|a| position.partition(&a.source, a.partition) == Some(&a.to))
            && self.inputs.iter().all(|a| position.inputs.get(&a.input) == Some(&a.to))
    }

    pub fn apply_to(&self, position: &mut Position) {
        for Advance { source, partition, to, .. } in &self.advances {
            position.sources.entry(source.clone()).or_default().insert(*partition, to.clone());
            if let Some(highest) = position.rolled_back_from.get_mut(source) {
                highest.retain(|other, highest| other != partition || *highest > to.next);
            }
        }
        position.rolled_back_from.retain(|_, partitions| !partitions.is_empty());
        position.inputs.extend(self.inputs.iter().map(|a| (a.input.clone(), a.to.clone())));
    }

    pub(super) fn to_note(&self, table: &Table) -> Result<String> {
        let files = self.files.iter().map(|file| file.to_portable(table)).collect::<Result<_>>()?;
        let Self { advances, inputs, absent, .. } = self.clone();
        Note { files, advances, inputs, absent, last_rollback: table.position().last_rollback() }
            .to_json()
    }

    pub(super) fn from_note(json: &[u8], table: &Table) -> Result<Self> {
        let Note { files, advances, inputs, absent, last_rollback } = Note::from_json(json)?;
        if last_rollback != table.position().last_rollback() {
            return Err(Error::history_lost("the note is from before a rollback"));
        }
        let files =
            files.iter().map(|file| NewFile::from_portable(file, table)).collect::<Result<_>>()?;
        Ok(Self { files, advances, inputs, absent })
    }
}

#[derive(Serialize, Deserialize)]
struct Note {
    files: Vec<PortableFile>,
    advances: Vec<Advance>,
    inputs: Vec<InputAdvance>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    absent: Vec<String>,
    last_rollback: (i64, i64),
}

impl Stored for Note {
    const NAME: &'static str = "commit note";
    const FORMAT: u32 = Kind::CommitNote.format();
}
