//! The model: every record ever produced, and a trigger that delivers them at least once.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use frazil_base::Offset;
use frazil_formats::{Record, RecordRun};
use frazil_lake::Offsets;
use tracing::debug;

use crate::cloud::TOPIC;
use crate::dice::Dice;
use crate::entry::{Entry, Kind, Row};
use crate::plan::{MAX_SKEW_MS, PIPELINE, Plan};

const KEYS: i64 = 12;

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
    /// The name in `_source`, where the records lie in files.
    files: Option<String>,
}

impl Topic {
    pub fn new(partitions: usize) -> Self {
        let partitions = vec![Partition::default(); partitions];
        let (entries, homes) = Default::default();
        Self { entries, generation: 0, rollbacks: 0, partitions, homes, files: None }
    }

    pub fn of_files(source: String) -> Self {
        Self { files: Some(source), ..Self::new(1) }
    }

    fn source(&self) -> String {
        match (&self.files, self.generation) {
            (Some(source), _) => source.clone(),
            (None, 0) => format!("{PIPELINE}:{TOPIC}"),
            (None, generation) => format!("{PIPELINE}@{generation}:{TOPIC}"),
        }
    }

    pub fn produce(&mut self, plan: &Plan, dice: &Dice, timestamp_ms: i64) {
        let (id, serial) = (dice.between(0..=KEYS - 1), self.entries.len());
        let kind = match (dice.index(12), plan.is_keyed) {
            (0, _) => Kind::Garbage,
            (1..=3, true) => Kind::Delete,
            (4, true) if plan.has_truncates => Kind::Truncate,
            (1, false) => Kind::Filtered,
            (2, false) => Kind::Mendable,
            _ => Kind::Write,
        };
        let has_extra = plan.has_new_fields && kind == Kind::Write && dice.one_in(4);
        let extra = has_extra.then(|| format!("extra{}", dice.index(4)));
        let home = *self.homes.entry(id).or_insert_with(|| dice.index(self.partitions.len()));
        // A truncate has no key, and may be sent to any partition.
        let home = if kind == Kind::Truncate { dice.index(self.partitions.len()) } else { home };
        let has_large = plan.has_toast && kind == Kind::Write;
        let exists = || fold(&self.entries.iter().collect::<Vec<_>>()).contains_key(&id);
        let keeps_large = has_large && exists() && !dice.one_in(3);
        let large = (has_large && !keeps_large).then_some(serial);
        if keeps_large {
            debug!("the database left a value out");
        } else if kind == Kind::Truncate {
            debug!("the database truncated its table");
        }
        let source = self.source();
        let serials = &mut self.partitions[home].serials;
        let step = 1 + i64::from(plan.has_gaps() && dice.one_in(8));
        let offset = serials.last().map_or(Offset(0), |last| self.entries[*last].offset + step);
        serials.push(serial);
        self.entries.push(Entry {
            row: Row { id, serial, extra, large },
            kind,
            keeps_large,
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
    /// the new topic has none such. It stays if that leaves nothing, or if records are unread.
    pub fn recreate(&mut self) {
        let used = self.partitions.iter().take_while(|part| !part.serials.is_empty()).count();
        if used > 0 && self.is_drained() {
            self.generation += 1;
            self.partitions = vec![Partition::default(); used];
            self.homes.clear();
        }
    }

    pub fn is_drained(&self) -> bool {
        self.partitions.iter().all(|partition| partition.acknowledged == partition.serials.len())
    }

    /// What a broker has in each partition.
    pub fn records(&self, plan: &Plan) -> Vec<Vec<Record>> {
        let record = |serial: &usize| self.entries[*serial].record(plan.envelope());
        self.partitions.iter().map(|part| part.serials.iter().map(record).collect()).collect()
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
                let records = serials.iter().map(|at| self.entries[*at].record(plan.envelope()));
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

    pub fn find(&self, source: &str, partition: i32, offset: Offset) -> Result<&Entry> {
        let place = (source, partition, offset);
        let mut entries = self.entries.iter();
        let found = entries.find(|entry| (&*entry.source, entry.partition, entry.offset) == place);
        found.with_context(|| format!("no record was produced at {place:?}"))
    }

    /// For a dead letter: takes it as [`Kind::Late`] if a delete below `floor` justifies that.
    pub fn excuse_if_late(&mut self, serial: usize, floor: &Offsets) {
        let Entry { kind, timestamp_ms, .. } = self.entries[serial];
        let is_later_delete = |other: &Entry| {
            matches!(other.kind, Kind::Delete | Kind::Truncate)
                && other.is_below(floor)
                && other.timestamp_ms + 2 * MAX_SKEW_MS >= timestamp_ms
        };
        // A delete is refused only where the log puts it before one, as if it was sent again.
        let passes = |other: &Entry| kind == Kind::Delete && other.row.serial > serial;
        let justifies = |other: &&Entry| kind == Kind::Write || passes(other);
        if self.entries.iter().filter(justifies).any(is_later_delete) {
            self.entries[serial].kind = Kind::Late;
        }
    }

    /// Fails unless `rows` are those of a keyed table that has taken the changes below `offsets`.
    /// A merge of only some changes also applies the last truncate that it finds below `in_sight`.
    pub fn check_folded(&self, rows: &[Row], offsets: &Offsets, in_sight: &Offsets) -> Result<()> {
        let with = |ahead: Option<usize>| {
            let is_taken = |it: &&Entry| it.is_below(offsets) || Some(it.row.serial) == ahead;
            Vec::from_iter(
                fold(&Vec::from_iter(self.entries.iter().filter(is_taken))).into_values(),
            )
        };
        // A rollback can take such a truncate out of sight, until it is read again.
        let was_in_sight = |it: &&Entry| it.is_below(in_sight) || self.rollbacks > 0;
        let mut truncates =
            self.entries.iter().filter(|it| it.kind == Kind::Truncate).filter(was_in_sight);
        let expected = with(None);
        let is_right = rows == expected || truncates.any(|it| rows == with(Some(it.row.serial)));
        ensure!(is_right, "it has {rows:?}, and its changes give {expected:?}");
        Ok(())
    }
}

/// Does to a map what the database did to its table.
fn fold(changes: &[&Entry]) -> BTreeMap<i64, Row> {
    let mut rows = BTreeMap::<_, Row>::new();
    for Entry { kind, row, keeps_large, .. } in changes {
        match kind {
            Kind::Write => {
                let kept = rows.get(&row.id).and_then(|old| old.large).filter(|_| *keeps_large);
                rows.insert(row.id, Row { large: row.large.or(kept), ..row.clone() });
            }
            Kind::Delete => drop(rows.remove(&row.id)),
            Kind::Truncate => rows.clear(),
            _ => {}
        }
    }
    rows
}
