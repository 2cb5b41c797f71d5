//! What is known about some keys: their changes and their stored rows, in order of version.

use std::collections::BTreeSet;
use std::sync::Arc;

use frazil_base::{Context, Result, Version};
use frazil_lake::{Amendment, KeyId};

use super::rank::Rank;

/// A row of a file, or of a batch that is in memory. The caller numbers these inputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct RowId {
    pub input: u32,
    pub row: u32,
}

impl RowId {
    pub fn new(input: usize, position: u64) -> Result<Self> {
        let row = u32::try_from(position).or_invalid("a data file has over 4 billion rows")?;
        Ok(Self { input: input as u32, row })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Op {
    /// An insert or an update.
    Write,
    /// A row of a snapshot, whose log position says nothing about the row.
    Read,
    Delete,
}

impl Op {
    /// From `_op`. `None` for a TRUNCATE.
    pub fn of(letter: &str) -> Option<Self> {
        match letter {
            "t" => None,
            "d" => Some(Self::Delete),
            "r" => Some(Self::Read),
            _ => Some(Self::Write),
        }
    }
}

/// In the order that events of one version take.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Origin {
    /// A change that the table does not have yet.
    New,
    /// A change that an earlier merge took.
    Merged,
    /// A change that a history of versions has taken.
    Versioned,
    /// A row of an older snapshot of the table, or the values of such a version.
    FormerRow,
    /// A row of the table.
    Row,
}

/// The parts of a change that few changes have.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Gaps {
    /// Columns that the change left as they were, and gives no value for.
    pub unchanged: Vec<usize>,
    /// For half of a key change: the key of the other half, if values move between the two.
    pub other_key: Option<KeyId>,
}

/// A write counts only if it beats the one before. By default, each does.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Merit {
    pub value: i64,
    pub wins_ties: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Event {
    pub key: KeyId,
    pub version: Version,
    pub origin: Origin,
    pub op: Op,
    pub id: RowId,
    pub log: u32,
    pub log_position: Option<i64>,
    pub time_us: i64,
    pub gaps: Option<Arc<Gaps>>,
    /// A [`Merit`], in parts that fill no more room than they must.
    merit: i64,
    wins_ties: bool,
    pub amendment: Option<Amendment>,
}

impl Event {
    pub fn new(key: KeyId, rank: Rank, origin: Origin, op: Op, id: RowId) -> Self {
        let Rank { version, log, log_position, time_us } = rank;
        let (gaps, merit, wins_ties, amendment) = (None, 0, true, None);
        Self {
            key,
            version,
            origin,
            op,
            id,
            log,
            log_position,
            time_us,
            gaps,
            merit,
            wins_ties,
            amendment,
        }
    }

    pub fn with_merit(self, Merit { value, wins_ties }: Merit) -> Self {
        Self { merit: value, wins_ties, ..self }
    }

    /// What a rewind or a rebuild puts back is a read, and so loses to nothing.
    fn loses_to(&self, earlier: &Self) -> bool {
        (self.merit < earlier.merit || self.merit == earlier.merit && !self.wins_ties)
            && (self.op == Op::Write || self.is_row())
            && (earlier.op != Op::Delete && earlier.version != self.version)
    }

    pub fn is_undo(&self) -> bool {
        self.amendment == Some(Amendment::Undo)
    }

    pub fn row(key: KeyId, version: Version, origin: Origin, id: RowId) -> Self {
        Self::new(key, Rank { version, ..Rank::default() }, origin, Op::Read, id)
    }

    pub fn rank(&self) -> Rank {
        let Self { version, log, log_position, time_us, .. } = *self;
        Rank { version, log, log_position, time_us }
    }

    pub fn is_row(&self) -> bool {
        self.origin >= Origin::FormerRow
    }

    /// Such as the tombstone that follows a delete.
    pub fn is_bare_delete(&self) -> bool {
        self.op == Op::Delete && self.log_position.is_none() && !self.is_row()
    }

    pub fn unchanged(&self) -> &[usize] {
        self.gaps.as_ref().map_or(&[], |gaps| &gaps.unchanged)
    }

    pub fn other_key(&self) -> Option<KeyId> {
        self.gaps.as_ref()?.other_key
    }
}

pub(crate) struct History {
    events: Vec<Event>,
    /// Indexes into `events`. Those of key `k` are at `starts[k]..starts[k + 1]`.
    order: Vec<u32>,
    starts: Vec<u32>,
}

impl History {
    pub fn new(keys: usize, events: Vec<Event>) -> Self {
        let mut starts = vec![0; keys + 1];
        events.iter().for_each(|event| starts[event.key as usize] += 1);
        (1..=keys).for_each(|key| starts[key] += starts[key - 1]);
        let mut order = vec![0; events.len()];
        for (index, event) in events.iter().enumerate().rev() {
            let slot = &mut starts[event.key as usize];
            *slot -= 1;
            order[*slot as usize] = index as u32;
        }
        for key in starts.windows(2) {
            order[key[0] as usize..key[1] as usize].sort_unstable_by_key(|&index| {
                let event = &events[index as usize];
                (event.version, event.origin, event.id)
            });
        }
        Self { events, order, starts }
    }

    /// Brings the events of `keys` into the processor's cache. They lie anywhere in memory, and a
    /// loop this short waits for many at once.
    pub fn prefetch(&self, keys: &[KeyId]) {
        let indexes = keys.iter().flat_map(|key| self.indexes_of(*key));
        for event in indexes.map(|&index| &self.events[index as usize]) {
            std::hint::black_box((event.log_position, event.version, event.origin));
        }
    }

    /// Repeats too, oldest first.
    pub fn all_of(&self, key: KeyId) -> impl DoubleEndedIterator<Item = &Event> + Clone {
        self.indexes_of(key).iter().map(|&index| &self.events[index as usize])
    }

    fn indexes_of(&self, key: KeyId) -> &[u32] {
        &self.order[self.starts[key as usize] as usize..self.starts[key as usize + 1] as usize]
    }

    /// Fills `kept` with the events of `key` that count, oldest first.
    pub fn of<'a>(&'a self, key: KeyId, kept: &mut Vec<&'a Event>) {
        let events = self.all_of(key);
        let row = events.clone().rfind(|event| event.origin == Origin::Row);
        let (mut last_position, mut follows_repeated_delete) = (None, false);
        let mut places = LogPlaces::default();
        kept.clear();
        for event in events {
            // A merged change that is newer than the row was judged a repeat when it was merged.
            let was_passed_over = event.origin == Origin::Merged
                && row.is_some_and(|row| event.version > row.version);
            let is_the_row = row.is_some_and(|row| event.version == row.version);
            let is_bare_delete = event.is_bare_delete();
            let is_repeat =
                (is_bare_delete && follows_repeated_delete && event.amendment.is_none())
                    || (!is_the_row && places.is_repeat(event, last_position, kept));
            follows_repeated_delete = is_repeat && event.op == Op::Delete && !is_bare_delete;
            if was_passed_over || is_repeat || kept.last().is_some_and(|last| event.loses_to(last))
            {
                continue;
            }
            let is_tombstone = is_bare_delete
                && !event.is_undo()
                && kept.last().is_some_and(|last| last.op == Op::Delete);
            if !event.is_row() && !is_tombstone {
                last_position = event.log_position.map(|position| (event.log, position));
            }
            kept.push(event);
        }
    }
}

/// The places in the log of a key's first `count` changes. It is filled only if a change steps back.
#[derive(Default)]
struct LogPlaces {
    places: BTreeSet<(u8, u32, Option<i64>, i64)>,
    count: usize,
}

impl LogPlaces {
    /// Whether a restarted connector sent `event` again.
    ///
    /// A low log position alone proves nothing: positions start anew after a failover, and
    /// concurrent transactions interleave. Nor does an equal one, which the rows of one statement
    /// share. So the same change must have been seen, and the key must have moved on since.
    fn is_repeat(&mut self, event: &Event, last: Option<(u32, i64)>, earlier: &[&Event]) -> bool {
        let Some((position, (log, last))) = event.log_position.zip(last) else { return false };
        if event.op == Op::Read || event.log != log || position >= last {
            return false;
        }
        let place = |it: &Event| (it.op as u8, it.log, it.log_position, it.time_us);
        self.places.extend(earlier[self.count..].iter().map(|it| place(it)));
        self.count = earlier.len();
        self.places.contains(&place(event))
    }
}
