//! The model: every record ever produced, and a trigger that delivers them at least once.

use std::collections::BTreeMap;

use anyhow::Context;
use frazil_formats::{Record, RecordRun};
use frazil_lake::{Offsets, offset_of};
use serde_json::json;

use crate::dice::Dice;
use crate::plan::{MAX_SKEW_MS, PIPELINE, Plan, TOPIC, Upset};
use crate::rows::Row;

const KEYS: i64 = 12;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Write,
    Delete,
    /// The query drops it.
    Filtered,
    /// A dead letter, until it is replayed through the mended query.
    Mendable,
    /// Always a dead letter.
    Garbage,
    /// A write that became a dead letter, since retention had dropped a later delete.
    Late,
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub row: Row,
    pub kind: Kind,
    pub source: String,
    pub partition: i32,
    pub offset: i64,
    pub timestamp_ms: i64,
    /// A run that carried it reported success, and no rollback has come since.
    pub is_promised: bool,
}

impl Entry {
    pub fn is_below(&self, offsets: &Offsets) -> bool {
        self.offset < offset_of(offsets, &self.source, self.partition).0
    }

    fn record(&self, is_keyed: bool) -> Record {
        let weight = match self.kind {
            Kind::Filtered => -1,
            Kind::Mendable => 0,
            _ => 1,
        };
        let mut row = json!({ "id": self.row.id, "serial": self.row.serial, "weight": weight });
        if let Some(field) = &self.row.extra {
            // A database's row has every column that is older than its newest.
            for older in (0..).map(|n| format!("extra{n}")).take_while(|name| name != field) {
                row[older] = json!(null);
            }
            row[field] = self.row.serial.into();
        }
        let value = match self.kind {
            Kind::Garbage => "{broken".to_owned(),
            Kind::Delete => json!({ "op": "d", "before": { "id": self.row.id } }).to_string(),
            _ if is_keyed => json!({ "op": "u", "after": row }).to_string(),
            _ => row.to_string(),
        };
        let (offset, timestamp_ms) = (self.offset, Some(self.timestamp_ms));
        Record {
            offset: frazil_base::Offset(offset),
            timestamp_ms,
            value: Some(value.into()),
            ..Record::default()
        }
    }
}

#[derive(Clone, Default)]
struct Partition {
    serials: Vec<usize>,
    /// How many of them the trigger takes to be done.
    acknowledged: usize,
}

/// A batch on its way to a function.
#[derive(Default)]
pub struct Delivery {
    pub runs: Vec<RecordRun>,
    serials: Vec<usize>,
    rollbacks: u32,
}

pub struct Topic {
    /// By serial number, which is the order of time.
    pub entries: Vec<Entry>,
    /// How often the topic was recreated.
    pub generation: u32,
    /// Of the table that it is read into.
    pub rollbacks: u32,
    partitions: Vec<Partition>,
    homes: BTreeMap<i64, usize>,
}

impl Topic {
    pub fn new(partitions: usize) -> Self {
        let partitions = vec![Partition::default(); partitions];
        Self { entries: Vec::new(), generation: 0, rollbacks: 0, partitions, homes: [].into() }
    }

    fn source(&self) -> String {
        match self.generation {
            0 => format!("{PIPELINE}:{TOPIC}"),
            generation => format!("{PIPELINE}@{generation}:{TOPIC}"),
        }
    }

    pub fn produce(&mut self, plan: &Plan, dice: &Dice, timestamp_ms: i64) {
        let (id, serial) = (dice.between(0..=KEYS - 1), self.entries.len());
        let kind = match (dice.index(12), plan.is_keyed) {
            (0, _) => Kind::Garbage,
            (1..=3, true) => Kind::Delete,
            (1, false) => Kind::Filtered,
            (2, false) => Kind::Mendable,
            _ => Kind::Write,
        };
        let has_extra = plan.has_new_fields && kind == Kind::Write && dice.one_in(4);
        let extra = has_extra.then(|| format!("extra{}", dice.index(4)));
        let home = *self.homes.entry(id).or_insert_with(|| dice.index(self.partitions.len()));
        let source = self.source();
        let serials = &mut self.partitions[home].serials;
        // After a rollback only a broker can vouch for a gap, and there is none here.
        let gap = i64::from(plan.upset != Upset::Rollbacks && dice.one_in(8));
        let offset = serials.last().map_or(0, |last| self.entries[*last].offset + 1 + gap);
        serials.push(serial);
        self.entries.push(Entry {
            row: Row { id, serial, extra },
            kind,
            source,
            partition: home as i32,
            offset,
            timestamp_ms,
            is_promised: false,
        });
    }

    pub fn add_partition(&mut self, moves_keys: bool) {
        self.partitions.push(Partition::default());
        if moves_keys {
            self.homes.clear();
        }
    }

    /// Offsets begin at 0 again. A partition that the table has never seen could not show that, so
    /// the new topic has none such. Returns `false` if that leaves nothing, or records are unread.
    pub fn recreate(&mut self) -> bool {
        let used = self.partitions.iter().take_while(|part| !part.serials.is_empty()).count();
        let can = used > 0 && self.is_drained();
        if can {
            self.generation += 1;
            self.partitions = vec![Partition::default(); used];
            self.homes.clear();
        }
        can
    }

    pub fn is_drained(&self) -> bool {
        self.partitions.iter().all(|partition| partition.acknowledged == partition.serials.len())
    }

    /// Like Lambda's, the trigger cuts anywhere and repeats itself, but skips nothing unacknowledged.
    pub fn deliver(&self, plan: &Plan, dice: &Dice, takes_all: bool) -> Delivery {
        let mut delivery = Delivery { rollbacks: self.rollbacks, ..Delivery::default() };
        let chosen = dice.index(self.partitions.len());
        for (number, Partition { serials, acknowledged }) in self.partitions.iter().enumerate() {
            let repeated = if dice.one_in(3) { dice.index(4) } else { 0 };
            let new = if takes_all { serials.len() } else { 1 + dice.index(5) };
            let end = serials.len().min(acknowledged + new);
            let serials = &serials[acknowledged.saturating_sub(repeated)..end];
            if !serials.is_empty() && (takes_all || number == chosen || dice.one_in(4)) {
                let records = serials.iter().map(|at| self.entries[*at].record(plan.is_keyed));
                let (topic, partition) = (TOPIC.to_owned(), number as i32);
                delivery.runs.push(RecordRun { topic, partition, records: records.collect() });
                delivery.serials.extend(serials);
            }
        }
        delivery
    }

    pub fn acknowledge(&mut self, delivery: &Delivery) {
        for serial in &delivery.serials {
            self.entries[*serial].is_promised |= delivery.rollbacks == self.rollbacks;
            for partition in &mut self.partitions {
                if let Ok(index) = partition.serials.binary_search(serial) {
                    partition.acknowledged = partition.acknowledged.max(index + 1);
                }
            }
        }
    }

    pub fn note_rollback(&mut self) {
        self.rollbacks += 1;
        self.entries.iter_mut().for_each(|entry| entry.is_promised = false);
    }

    /// The remedy for a rollback: the trigger goes back to where the table stands.
    pub fn rewind(&mut self, offsets: &Offsets) {
        for Partition { serials, acknowledged } in &mut self.partitions {
            *acknowledged = serials.partition_point(|at| self.entries[*at].is_below(offsets));
        }
    }

    pub fn find(&self, source: &str, partition: i32, offset: i64) -> anyhow::Result<&Entry> {
        let place = (source, partition, offset);
        let mut entries = self.entries.iter();
        let found = entries.find(|entry| (&*entry.source, entry.partition, entry.offset) == place);
        found.with_context(|| format!("no record was produced at {place:?}"))
    }

    /// For a dead letter: takes it as [`Kind::Late`] if a delete below `floor` justifies that.
    pub fn excuse_if_late(&mut self, serial: usize, floor: &Offsets) {
        let Entry { kind, timestamp_ms, .. } = self.entries[serial];
        let is_later_delete = |other: &Entry| {
            other.kind == Kind::Delete
                && other.is_below(floor)
                && other.timestamp_ms + 2 * MAX_SKEW_MS >= timestamp_ms
        };
        if kind == Kind::Write && self.entries.iter().any(is_later_delete) {
            self.entries[serial].kind = Kind::Late;
        }
    }

    /// The rows of a keyed table that has taken the changes below `offsets`.
    pub fn folded(&self, offsets: &Offsets) -> Vec<Row> {
        let mut rows = BTreeMap::new();
        for entry in self.entries.iter().filter(|entry| entry.is_below(offsets)) {
            match entry.kind {
                Kind::Write => drop(rows.insert(entry.row.id, entry.row.clone())),
                Kind::Delete => drop(rows.remove(&entry.row.id)),
                _ => {}
            }
        }
        rows.into_values().collect()
    }
}
