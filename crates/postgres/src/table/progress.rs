//! A table's mark: how far its sequence of changes has come.

use std::collections::BTreeSet;

use frazil_base::stored::Stored;
use serde::{Deserialize, Serialize};

use super::columns::Key;
use super::layout::{Layout, Need};
use crate::lsn::{Lsn, Snapshot, Xid};
use crate::pgoutput::Oid;

/// Beyond this many keys to read again, the whole table is read.
pub(super) const MOST_KEYS: usize = 10_000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Progress {
    /// The commit of the last change taken, and how many of the table's changes in that
    /// transaction have been. A transaction is always sent again whole.
    pub taken: (Lsn, u64),
    pub layout: Layout,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub former: Option<Former>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub copying: Option<Copying>,
    /// Copied rows may be newer than the changes that commit below this.
    pub settles_at: Lsn,
}

impl Stored for Progress {
    const NAME: &'static str = "position in a PostgreSQL table";
    const FORMAT: u32 = 1;
}

/// Whether a table with this mark has yet to copy rows.
pub fn is_copying(mark: &str) -> bool {
    let progress = Progress::from_json(mark.as_bytes());
    progress.is_ok_and(|it| it.is_sweeping())
}

/// The columns that changes from before `until` may name, besides the layout's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Former {
    pub until: Lsn,
    /// One that came and went unseen has an empty name.
    pub names: BTreeSet<(i16, String)>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Copying {
    /// The transactions that were writing to the table when the copy was planned, and have not
    /// ended. The stream may lack some of their changes. `None` until they are listed.
    pub writers: Option<Vec<Xid>>,
    /// Transactions whose changes were taken, and that queries may not see yet.
    pub unseen: Vec<Xid>,
    pub sweep: Option<Sweep>,
    /// Single rows to read.
    pub keys: BTreeSet<Key>,
}

/// A pass over the table in the order of its key.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Sweep {
    /// The end of the last chunk.
    pub after: Option<Key>,
    /// The first chunk follows a truncate.
    pub empties: bool,
    /// If there are any, only their rows are read.
    pub partitions: Vec<Oid>,
}

/// The rows of one chunk.
#[derive(Clone, Debug)]
pub(crate) enum Part {
    Range { after: Option<Key>, through: Option<Key> },
    Keys(Vec<Key>),
}

impl Progress {
    pub fn new(layout: Layout) -> Self {
        let (taken, former, copying, settles_at) = Default::default();
        Self { taken, layout, former, copying, settles_at }
    }

    /// `now` is past every commit that made it needed.
    pub fn plan(&mut self, need: Need, now: Lsn) {
        if need == Need::Nothing {
            return;
        }
        let copying = self.copying.get_or_insert_default();
        let earlier = copying.sweep.take();
        let empties = need == Need::Everything || earlier.as_ref().is_some_and(|it| it.empties);
        let partitions = match (&need, earlier) {
            (Need::Partitions(new), None) => new.clone(),
            (Need::Partitions(new), Some(earlier)) if !earlier.partitions.is_empty() => {
                [&earlier.partitions[..], new].concat()
            }
            _ => Vec::new(),
        };
        if partitions.is_empty() {
            copying.keys.clear();
        }
        (copying.writers, copying.sweep) = (None, Some(Sweep { after: None, empties, partitions }));
        if need == Need::Everything {
            (self.taken, self.former, self.settles_at) = ((now, 0), None, now);
        }
    }

    /// Whether it has a change that commits at `lsn` or later.
    pub fn has_taken_from(&self, lsn: Lsn) -> bool {
        self.taken.0 >= lsn && self.taken.1 > 0
    }

    pub fn is_sweeping(&self) -> bool {
        self.copying.as_ref().is_some_and(|copying| copying.sweep.is_some())
    }

    pub fn has_no_writers(&self) -> bool {
        self.copying.as_ref().is_some_and(|it| it.writers.as_ref().is_some_and(Vec::is_empty))
    }

    pub fn read_again(&mut self, key: Key) {
        let keys = &mut self.copying.get_or_insert_default().keys;
        keys.insert(key);
        if keys.len() > MOST_KEYS {
            self.plan(Need::Values, self.taken.0);
        }
    }

    /// Takes a newer layout, which was read before `now`. The stream has passed `passed`.
    pub fn follow(&mut self, layout: Layout, passed: Lsn, now: Lsn) {
        let older = std::mem::replace(&mut self.layout, layout);
        let is_kept =
            |number, name: &str| self.layout.find(number).is_some_and(|it| it.name == name);
        let gone = older.attributes.into_iter().filter(|old| !is_kept(old.number, &old.name));
        let added = older.last_number + 1..=self.layout.last_number;
        let unseen = added.filter(|number| self.layout.find(*number).is_none());
        let mut names = BTreeSet::from_iter(gone.map(|old| (old.number, old.name)));
        names.extend(unseen.map(|number| (number, String::new())));
        self.former.take_if(|former| former.until <= passed);
        if !names.is_empty() {
            let former = self.former.get_or_insert_default();
            former.names.append(&mut names);
            former.until = now;
        }
    }
}

impl Copying {
    pub fn forget_ended(&mut self, snapshot: &Snapshot) {
        self.unseen.retain(|xid| !snapshot.sees(*xid));
        self.writers.iter_mut().for_each(|writers| writers.retain(|xid| !snapshot.sees(*xid)));
    }
}
