//! How far a pipeline has come, for `status`.

use frazil_base::{ErrorKind, Offset, Result};
use frazil_definitions::{RunReport, TableRef};
use frazil_lake::{Input, SourceId};
use futures::{StreamExt, TryStreamExt, stream};
use serde::Serialize;

use crate::dead_letters::Queue;
use crate::findings::Mirror;
use crate::ingestor::{Ingestor, Reads};
use crate::route::Route;

const TABLES_AT_ONCE: usize = 8;

#[derive(Clone, Debug, Serialize)]
pub struct TableProgress {
    /// The sink. For a keyed one, the position is its changelog's.
    pub table: TableRef,
    /// The topic or table that it reads.
    pub source: String,
    pub partitions: Vec<PartitionProgress>,
    /// Records passed so far, whatever became of them.
    pub records: u64,
    /// Those that still wait.
    pub dead_letters: u64,
    /// When the oldest of those first failed, if their folder can be listed.
    pub oldest_dead_letter_ms: Option<i64>,
    pub dropped: u64,
    pub gaps: u64,
    pub last_commit_ms: Option<i64>,
    pub newest_record_ms: Option<i64>,
    pub report: RunReport,
    /// Values that the source may have lost before it sent them, each with the remedy.
    pub doubts: Vec<String>,
    /// Why the table is no whole mirror, and the remedy.
    pub fault: Option<String>,
    /// A database's rows are still being copied.
    pub is_copying: bool,
    /// A field routes to it, and another table counts its records too.
    pub is_branch: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct PartitionProgress {
    pub source: String,
    pub partition: i32,
    pub next: Offset,
}

impl Ingestor {
    /// One for each table written. It contacts no broker.
    pub async fn progress(&self) -> Result<Vec<TableProgress>> {
        let routes = self.known_routes().await?;
        let each: Vec<_> = routes.iter().map(|route| self.progress_of(route)).collect();
        let mut each: Vec<_> = stream::iter(each).buffered(TABLES_AT_ONCE).try_collect().await?;
        let mirrors = Vec::from_iter(each.iter_mut().map(|(_, mirror)| mirror.take()));
        // One that is stuck only seems to have fallen silent.
        let sound = mirrors.iter().zip(&each).filter(|(_, it)| it.0.report.last_error.is_none());
        let all = Vec::from_iter(sound.filter_map(|(mirror, _)| mirror.as_ref()));
        for ((progress, _), mirror) in each.iter_mut().zip(&mirrors) {
            if let Some(mirror) = mirror {
                (progress.doubts, progress.fault) =
                    (mirror.shape.doubts(), mirror.fault(&all).await?);
            }
        }
        Ok(each.into_iter().map(|(progress, _)| progress).collect())
    }

    async fn progress_of<'a>(
        &self,
        route: &'a Route,
    ) -> Result<(TableProgress, Option<Mirror<'a>>)> {
        let (table, pipeline) = (route.table().await?, &route.spec.pipeline);
        let all = table.iter().flat_map(|table| table.position().partitions());
        let all = all
            .filter_map(|(id, partition, at)| Some((id.parse::<SourceId>().ok()?, partition, at)));
        let own: Vec<_> = all.filter(|(id, ..)| id.pipeline == pipeline.position_name()).collect();
        let read = || {
            own.iter().filter(|(id, ..)| !id.is_replay && !matches!(id.input, Input::Amendment(_)))
        };
        let queues: Vec<_> = table.iter().flat_map(|table| Queue::all(table, pipeline)).collect();
        let mut failures_ms = Vec::new();
        for queue in &queues {
            match queue.oldest_ms().await {
                Err(error) if error.kind() == ErrorKind::Denied => {}
                oldest_ms => failures_ms.extend(oldest_ms?),
            }
        }
        let progress = TableProgress {
            table: route.spec.table().clone(),
            source: match &self.reads {
                Reads::Table(upstream) => upstream.source.table.to_string(),
                _ => route.topic().to_owned(),
            },
            partitions: read()
                .map(|(source, partition, at)| PartitionProgress {
                    source: source.to_string(),
                    partition: *partition,
                    next: at.next,
                })
                .collect(),
            records: read()
                .map(|(.., at)| (at.next - at.first).unsigned_abs().saturating_sub(at.gaps))
                .sum(),
            dead_letters: queues.iter().map(Queue::waiting).sum(),
            oldest_dead_letter_ms: failures_ms.into_iter().min(),
            dropped: read().map(|(.., at)| at.dropped).sum(),
            gaps: read().map(|(.., at)| at.gaps).sum(),
            last_commit_ms: own.iter().map(|(.., at)| at.ingested_ms).max(),
            newest_record_ms: read().filter_map(|(.., at)| at.newest_ms).max(),
            report: match route.value() {
                Some(_) => RunReport::default(),
                None => RunReport::load(&route.lake, &route.job()).await?,
            },
            doubts: Vec::new(),
            fault: None,
            is_copying: route.is_copying(table.as_ref()),
            is_branch: route.value().is_some(),
        };
        Ok((progress, Mirror::of(route, table.as_ref())?))
    }
}
