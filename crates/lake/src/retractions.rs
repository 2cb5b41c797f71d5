//! What a log remembers of the rows that were taken out of it, for its readers by position.
//!
//! Invariant: a reader that has a row which is gone is told so, unless later rows undo it. One that
//! has passed offsets which are given again reads them again.

use frazil_base::{Offset, Result};
use serde::{Deserialize, Serialize};

use crate::position::is_default;
use crate::{Cursor, Offsets, Table, each_offset, offset_of};

/// Every snapshot repeats the lists. Older entries are joined, which can only stop more readers,
/// or have them read more.
const LISTED: usize = 4;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Retractions {
    /// How many there were. A cursor names those that its reader knows of.
    pub(crate) count: u32,
    /// The number of the last one that replaced every row.
    #[serde(skip_serializing_if = "is_default")]
    rebuilt_at: u32,
    #[serde(skip_serializing_if = "is_default")]
    removals: Vec<Step>,
    #[serde(skip_serializing_if = "is_default")]
    rewinds: Vec<Step>,
    #[serde(skip_serializing_if = "is_default")]
    erasures: Vec<Step>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Step {
    number: u32,
    /// The lowest offset concerned, for each partition that has one.
    from: Offsets,
}

/// Lowers the offset of a partition to at most `offset`.
pub fn lower_offset(offsets: &mut Offsets, source: &str, partition: i32, offset: Offset) {
    let known = offsets.entry(source.to_owned()).or_default().entry(partition).or_insert(offset);
    *known = offset.min(*known);
}

fn add(steps: &mut Vec<Step>, number: u32, from: &Offsets) {
    if !from.is_empty() {
        steps.push(Step { number, from: from.clone() });
    }
    if steps.len() > LISTED {
        let oldest = steps.remove(0);
        for (source, partition, offset) in each_offset(&oldest.from) {
            lower_offset(&mut steps[0].from, source, partition, offset);
        }
    }
}

fn since(steps: &[Step], known: u32) -> impl Iterator<Item = (&str, i32, Offset)> {
    steps.iter().filter(move |step| step.number > known).flat_map(|step| each_offset(&step.from))
}

impl Retractions {
    pub fn count(&self) -> u32 {
        self.count
    }

    /// Rows went from `removed` on with nothing to undo them, and offsets from `rewound` on are
    /// given again.
    pub fn add(&mut self, removed: &Offsets, rewound: &Offsets) {
        self.count += 1;
        add(&mut self.removals, self.count, removed);
        add(&mut self.rewinds, self.count, rewound);
    }

    /// An erasure goes on into the tables of chained pipelines, so only other readers are told.
    pub fn add_erasure(&mut self, removed: &Offsets) {
        self.count += 1;
        add(&mut self.erasures, self.count, removed);
    }

    pub fn add_rebuild(&mut self) {
        let count = self.count + 1;
        *self = Self { count, rebuilt_at: count, ..Self::default() };
    }

    /// Whether records were ever to be read again through a newer query.
    pub fn has_reread(&self) -> bool {
        self.rebuilt_at > 0 || !self.rewinds.is_empty()
    }
}

impl Table {
    /// Whether every row was replaced after `cursor` was taken.
    pub fn is_rebuilt_since(&self, cursor: &Cursor) -> bool {
        cursor.retractions < self.position().retractions.rebuilt_at
    }

    /// Where the reader of `cursor` goes on, if it need not be told of rows that are gone.
    pub fn followed(&self, cursor: &Cursor) -> Cursor {
        let all = &self.position().retractions;
        let mut followed =
            if self.is_rebuilt_since(cursor) { Cursor::default() } else { cursor.clone() };
        for (source, partition, from) in since(&all.rewinds, cursor.retractions) {
            if offset_of(&followed.offsets, source, partition) > from {
                lower_offset(&mut followed.offsets, source, partition, from);
            }
        }
        Cursor { retractions: all.count, ..followed }
    }

    /// Fails if the reader of `cursor` may have a row that was taken out since, but for erased ones.
    pub fn check_not_retracted(&self, cursor: &Cursor) -> Result<()> {
        if cursor.table == Some(self.uuid()) && self.is_rebuilt_since(cursor) {
            return Err(self.history_lost("it was rebuilt"));
        }
        self.check_unread(cursor, &self.position().retractions.removals, "rewound or deleted")
    }

    pub fn check_not_erased(&self, cursor: &Cursor) -> Result<()> {
        self.check_unread(cursor, &self.position().retractions.erasures, "erased")
    }

    fn check_unread(&self, cursor: &Cursor, steps: &[Step], how: &str) -> Result<()> {
        let has_read =
            |(source, partition, from)| offset_of(&cursor.offsets, source, partition) > from;
        if cursor.table == Some(self.uuid()) && since(steps, cursor.retractions).any(has_read) {
            return Err(
                self.history_lost(format_args!("rows that were read have since been {how}"))
            );
        }
        Ok(())
    }
}
