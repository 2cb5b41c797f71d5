//! Decides, from a partition's position alone, which records are new and whether it is safe to
//! take them.

use frazil_base::{Error, Offset, Result};
use frazil_formats::Record;
use frazil_lake::PartitionPosition;

/// Whether missing offsets are known to be missing from the log itself.
#[derive(Clone, Copy)]
pub(crate) enum Delivery {
    /// Read from the position onwards.
    Pulled,
    /// Handed over by a trigger, which may have moved on without the table. With the highest
    /// position before a rollback, or 0.
    Pushed { rolled_back_from: Offset },
}

pub(crate) struct TopicPartition<'a> {
    pub pipeline: &'a str,
    pub topic: &'a str,
    pub partition: i32,
}

#[derive(Default)]
pub(crate) struct Admitted {
    pub new: Vec<Record>,
    /// Below the lowest offset covered: a later batch was the partition's first to commit.
    pub earlier: Vec<Record>,
    pub covered: u64,
}

/// Moves `position` past the new records, which must be in order of offset.
pub(crate) fn admit(
    position: &mut Option<PartitionPosition>,
    records: Vec<Record>,
    place: &TopicPartition,
    delivery: Delivery,
) -> Result<Admitted> {
    let judge = |record| judge(position, record, place, delivery);
    let standings = records.iter().map(judge).collect::<Result<Vec<_>>>()?;
    if standings.iter().all(|standing| matches!(standing, Standing::New)) {
        return Ok(Admitted { new: records, ..Admitted::default() });
    }
    let mut admitted = Admitted::default();
    for (record, standing) in records.into_iter().zip(standings) {
        match standing {
            Standing::New => admitted.new.push(record),
            Standing::Earlier => admitted.earlier.push(record),
            Standing::Covered => admitted.covered += 1,
        }
    }
    Ok(admitted)
}

enum Standing {
    New,
    Earlier,
    Covered,
}

fn judge(
    position: &mut Option<PartitionPosition>,
    record: &Record,
    place: &TopicPartition,
    delivery: Delivery,
) -> Result<Standing> {
    if !(0..i64::MAX).contains(&record.offset.0) {
        return Err(Error::invalid(format_args!(
            "{place} has a record at offset {}, which Kafka never gives",
            record.offset
        )));
    }
    let next = position.as_ref().map(|at| at.next).unwrap_or_default();
    if let Delivery::Pushed { rolled_back_from } = delivery
        && next < record.offset.min(rolled_back_from)
    {
        return Err(place.rolled_back(next, record.offset));
    }
    let begun =
        || PartitionPosition { first: record.offset, next: record.offset, ..Default::default() };
    let at = position.get_or_insert_with(begun);
    if record.offset >= at.next {
        at.gaps += (record.offset - at.next) as u64;
        at.next = record.offset + 1;
        at.newest_ms = at.newest_ms.max(record.timestamp_ms);
        return Ok(Standing::New);
    }
    if at.newest_ms.is_some() && record.timestamp_ms > at.newest_ms {
        let sign = format!(
            "offset {} is already covered, yet newer than every record seen",
            record.offset
        );
        return Err(place.recreated(sign));
    }
    Ok(if record.offset < at.first { Standing::Earlier } else { Standing::Covered })
}

impl std::fmt::Display for TopicPartition<'_> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "topic {} partition {}", self.topic, self.partition)
    }
}

impl TopicPartition<'_> {
    fn reset(&self) -> String {
        format!(
            "ALTER PIPELINE {} RESET SOURCE TO EARLIEST",
            frazil_definitions::quote_identifier(self.pipeline)
        )
    }

    pub(crate) fn recreated(&self, sign: impl std::fmt::Display) -> Error {
        Error::needs_repair(format_args!(
            "{self} seems to have been recreated: {sign}. To read it as a new topic, run {}.",
            self.reset()
        ))
    }

    pub(crate) fn lost_to_retention(&self, next: Offset, log_start: Offset) -> Error {
        Error::needs_repair(format_args!(
            "{self} now starts at offset {log_start}, and the table stands at {next}: Kafka's \
             retention removed the records between. To accept the loss, run {}; \
             `frazil ingest --backfill` can load them from files.",
            self.reset()
        ))
    }

    fn rolled_back(&self, next: Offset, arrived: Offset) -> Error {
        Error::needs_repair(format_args!(
            "the table was rolled back to offset {next} of {self}, and this batch goes on at \
             {arrived}. Run `frazil ingest {}` to read the records between from the broker, or \
             accept their loss with {}.",
            self.pipeline,
            self.reset()
        ))
    }
}

#[cfg(test)]
mod tests {
    use frazil_base::ErrorKind;

    use super::*;

    fn records(offsets: impl IntoIterator<Item = i64>, timestamp_ms: i64) -> Vec<Record> {
        let record = |offset| Record {
            offset: Offset(offset),
            timestamp_ms: Some(timestamp_ms),
            ..Record::default()
        };
        offsets.into_iter().map(record).collect()
    }

    const PLACE: &TopicPartition = &TopicPartition { pipeline: "p", topic: "t", partition: 0 };

    fn pushed(rolled_back_from: i64) -> Delivery {
        Delivery::Pushed { rolled_back_from: Offset(rolled_back_from) }
    }

    fn after(offsets: std::ops::Range<i64>) -> Option<PartitionPosition> {
        let mut position = None;
        admit(&mut position, records(offsets, 100), PLACE, pushed(0)).unwrap();
        position
    }

    #[test]
    fn a_batch_partly_covered_is_trimmed_and_gaps_are_counted() {
        let mut position = after(0..10);
        let admitted =
            admit(&mut position, records([8, 9, 10, 13], 100), PLACE, pushed(0)).unwrap();
        assert_eq!(admitted.new, records([10, 13], 100));
        assert_eq!(admitted.covered, 2);
        assert_eq!(position.map(|at| (at.next.0, at.gaps)), Some((14, 2)));
    }

    #[test]
    fn records_below_the_first_commit_are_not_taken_for_covered() {
        let admitted = admit(&mut after(5..15), records(0..10, 100), PLACE, pushed(0)).unwrap();
        assert_eq!((admitted.earlier, admitted.covered), (records(0..5, 100), 5));
    }

    #[test]
    fn a_covered_record_newer_than_all_seen_means_a_recreated_topic() {
        let error =
            admit(&mut after(0..10), records(0..1, 101), PLACE, Delivery::Pulled).err().unwrap();
        assert_eq!(error.kind(), ErrorKind::NeedsRepair);
        assert!(error.to_string().contains("RESET SOURCE"), "{error}");
    }

    #[test]
    fn a_gap_after_a_rollback_stops_a_push_and_not_a_pull() {
        let error =
            admit(&mut after(0..10), records(20..30, 100), PLACE, pushed(20)).err().unwrap();
        assert!(error.to_string().contains("rolled back to offset 10"), "{error}");
        let pulled = admit(&mut after(0..10), records(20..30, 100), PLACE, Delivery::Pulled);
        assert_eq!(pulled.unwrap().new.len(), 10);
    }
}
