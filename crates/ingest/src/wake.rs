//! A trigger's event as a signal: the records themselves come from the broker.
//!
//! An event may hold aborted transactions, leaves out records that are too large for it, and says
//! nothing of a loss to retention. So only its offsets are used.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use frazil_base::{Deadline, Error, ErrorKind, Offset, Result};
use frazil_formats::{Record, RecordRun};
use frazil_lake::PartitionPosition;

use crate::ingestor::{Ingestor, Kafka, Reads};
use crate::kafka::TIMEOUT;
use crate::route::Route;
use crate::sources::{Share, by_topic};
use crate::{Pull, Summary};

/// A little more than the time after which Kafka's producers give a transaction up by default.
const LONGEST_WAIT: Duration = Duration::from_secs(70);
const PAUSE: Duration = Duration::from_secs(1);

impl Ingestor {
    /// Reads from the table's position. Success means that it has read past every record of the
    /// event. If the table is there already, no broker is asked.
    pub async fn wake(&self, event: Vec<RecordRun>, pull: &Pull) -> Result<Summary> {
        self.check_running()?;
        let mut summary = Summary::default();
        for (topic, partitions) in by_topic(event) {
            let route = self.route_for(&topic)?;
            let Reads::Kafka(kafka) = &self.reads else { continue };
            summary += &self.read_past(kafka, &route, partitions, pull).await?;
        }
        Ok(summary)
    }

    /// A pull that gives way to a trigger's runs where it races them.
    pub async fn pull_beside_trigger(&self, pull: &Pull) -> Result<Summary> {
        self.pull_share(&Share::Uncontested, pull).await
    }

    /// Reads the records that no event announces. Where the trigger is at work, it spares a commit.
    pub async fn sweep(&self, pull: &Pull) -> Result<Summary> {
        self.pull_share(&Share::Unattended, pull).await
    }

    async fn read_past(
        &self,
        kafka: &Kafka,
        route: &Arc<Route>,
        announced: BTreeMap<i32, Vec<Record>>,
        pull: &Pull,
    ) -> Result<Summary> {
        let (source, mut driver) = (route.topic_id(), self.driver(route).await?);
        let known =
            driver.position(&[]).sources.get(&source.to_string()).cloned().unwrap_or_default();
        let (mut summary, mut unread) = (Summary::default(), BTreeMap::new());
        for (partition, records) in announced {
            let at = known.get(&partition);
            let covered = records.iter().filter(|it| at.is_some_and(|at| covers(at, it))).count();
            summary.already_covered += covered as u64;
            let last = records.last().filter(|_| covered < records.len());
            unread.extend(last.map(|last| (partition, last.offset)));
        }
        let mut patience = None;
        while let Some((&partition, &offset)) = unread.first_key_value() {
            if let Some(patience) = patience {
                if pull.deadline.has_passed() || Deadline::has_passed(patience) {
                    return Err(not_reached(route.topic(), partition, offset));
                }
                tokio::time::sleep(PAUSE).await;
            }
            let share = Share::Announced(unread.keys().copied().collect());
            let read = async {
                let partitions =
                    kafka.partitions(route.topic(), TIMEOUT).await.map_err(with_other_remedy)?;
                self.read_topic(kafka, route, &mut driver, partitions, &share, pull).await
            };
            let (read, reached) = route.reported(read.await).await?;
            unread.retain(|partition, last| reached.get(partition) <= Some(&*last));
            summary += &Summary { lag: None, ..read };
            patience.get_or_insert_with(|| Deadline::after(LONGEST_WAIT));
        }
        Ok(summary)
    }
}

/// A record that is newer than all seen may be of a recreated topic, which only the broker can tell.
fn covers(at: &PartitionPosition, record: &Record) -> bool {
    record.offset < at.next && (at.newest_ms.is_none() || record.timestamp_ms <= at.newest_ms)
}

fn not_reached(topic: &str, partition: i32, offset: Offset) -> Error {
    Error::unavailable(format_args!(
        "the event has offset {offset} of topic {topic} partition {partition}, and this run did not \
         get that far: there is a backlog before it, or a transaction that is still open. What was \
         read is committed, and the trigger repeats the event."
    ))
}

fn with_other_remedy(error: Error) -> Error {
    match error.kind() {
        ErrorKind::Unavailable => Error::unavailable(format_args!(
            "{error} If the function cannot reach the brokers, give the pipeline mode = 'push'."
        ))
        .caused_by(error),
        _ => error,
    }
}
