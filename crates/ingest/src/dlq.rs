//! Lists a pipeline's dead letters, replays them, and gives them up.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use frazil_base::{Error, Result};
use frazil_lake::Input;

use crate::dead_letters::{DeadLetter, Queue};
use crate::driver::{Driver, Pull};
use crate::ingestor::{Ingestor, Reads};
use crate::route::Route;
use crate::sources::{Discard, Replay};
use crate::summary::Summary;

/// The letters that waited at one moment: how many each queue had ever had. As text it is
/// `ID.COUNT.COUNT` for each, joined by `-`.
#[derive(Clone, Debug, Default)]
pub struct Shown(BTreeMap<String, [u64; 2]>);

impl Shown {
    fn add(&mut self, queue: &Queue) {
        if queue.waiting() > 0 {
            self.0.insert(queue.id(), queue.chains.each_ref().map(|chain| chain.count));
        }
    }
}

impl fmt::Display for Shown {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let each = self.0.iter().map(|(id, [own, again])| format!("{id}.{own}.{again}"));
        formatter.write_str(&each.collect::<Vec<_>>().join("-"))
    }
}

impl FromStr for Shown {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let queue = |part: &str| match part.split('.').collect::<Vec<_>>()[..] {
            [id, own, again] => Some((id.to_owned(), [own.parse().ok()?, again.parse().ok()?])),
            _ => None,
        };
        let queues: Option<_> = text.split_terminator('-').map(queue).collect();
        queues.map(Self).ok_or_else(|| {
            Error::invalid(
                "that is not the `shown` mark of a list of dead letters. List them again.",
            )
        })
    }
}

/// A pipeline's letters at one moment.
#[derive(Default)]
pub struct Waiting {
    /// Newest first.
    pub newest: Vec<DeadLetter>,
    pub total: u64,
    /// Stands for all of them.
    pub shown: Shown,
}

impl Ingestor {
    /// The newest `limit` letters that still wait, newest first.
    pub async fn dead_letters(&self, limit: usize) -> Result<Vec<DeadLetter>> {
        Ok(self.waiting_letters(limit).await?.newest)
    }

    /// With a `limit` of 0, it reads no letter.
    pub async fn waiting_letters(&self, limit: usize) -> Result<Waiting> {
        let mut waiting = Waiting::default();
        for route in self.known_routes().await? {
            let Some(table) = route.table().await? else { continue };
            for queue in Queue::all(&table, &route.spec.pipeline) {
                waiting.total += queue.waiting();
                waiting.shown.add(&queue);
                for chain in &queue.chains {
                    let mut letters = Vec::new();
                    for mut file in chain.newest_by_file(limit).await? {
                        file.sort_by_key(|letter| std::cmp::Reverse(recency(letter)));
                        letters.extend(file);
                    }
                    waiting.newest = merged(waiting.newest, letters, limit);
                }
            }
        }
        Ok(waiting)
    }

    /// Gives every waiting letter to the pipeline as it is defined now. Those that fail again stay,
    /// and are counted in `dead_letters`.
    pub async fn replay(&self) -> Result<Summary> {
        if self.spec().postgres().is_some() {
            return self.replay_database().await;
        }
        let mut summary = Summary::default();
        for route in self.known_routes().await? {
            let Some(table) = route.table().await? else { continue };
            let mut all = Queue::all(&table, &route.spec.pipeline);
            all.retain(|queue| queue.waiting() > 0);
            for queues in Vec::from_iter(all.chunk_by(|a, b| a.source == b.source)) {
                let decoder = match (&queues[0].source.input, &self.reads) {
                    (Input::Topic(_), _) => Some(route.decoder().await?),
                    (Input::File(_) | Input::Files | Input::Amendment(_), _) => None,
                    (Input::Backfill, _) => {
                        Some(route.row_decoder(route.spec.value_fields())?.into())
                    }
                    (Input::Table(_), Reads::Table(upstream)) => {
                        Some(route.upstream_decoder(&upstream.existing_table().await?)?)
                    }
                    (Input::Table(_), _) => {
                        let name = route.name();
                        return Err(Error::invalid(format_args!(
                            "pipeline {name} no longer reads a table"
                        )));
                    }
                };
                let mut source = Replay::new(&route, queues, decoder);
                summary += &self.driver(&route).await?.run(&mut source, &Pull::default()).await?;
            }
        }
        Ok(summary)
    }

    /// Gives up those of the shown letters that still wait, and none that came since. Returns how
    /// many that were.
    pub async fn discard(&self, shown: &Shown) -> Result<u64> {
        let mut discarded = 0;
        for route in self.known_routes().await? {
            let Some(table) = route.table().await? else { continue };
            let queues = Queue::all(&table, &route.spec.pipeline);
            let counts = queues.iter().filter_map(|it| Some((it, *shown.0.get(&it.id())?)));
            discarded += route.pass_letters(&Vec::from_iter(counts)).await?;
        }
        Ok(discarded)
    }
}

fn recency(letter: &DeadLetter) -> (i64, i32, i64) {
    (letter.failed_at_ms, letter.partition, letter.offset.0)
}

/// Keeps the order within each list, so that a longer listing begins with the shorter one.
fn merged(first: Vec<DeadLetter>, second: Vec<DeadLetter>, limit: usize) -> Vec<DeadLetter> {
    let (mut first, mut second) = (first.into_iter().peekable(), second.into_iter().peekable());
    let next = || match first.peek().map(recency) >= second.peek().map(recency) {
        true => first.next(),
        false => second.next(),
    };
    std::iter::from_fn(next).take(limit).collect()
}

impl Route {
    pub(crate) async fn tidy_dead_letters(self: &Arc<Self>) -> Result<()> {
        let Some(table) = self.table().await? else { return Ok(()) };
        let queues = Queue::all(&table, &self.spec.pipeline);
        for chain in queues.iter().flat_map(|queue| &queue.chains) {
            chain.delete_settled_files().await?;
        }
        let Some(retention_ms) = self.spec.pipeline.dead_letters.retention_ms else {
            return Ok(());
        };
        let cutoff_ms = self.env().now_ms().saturating_sub_unsigned(retention_ms);
        let (mut counts, mut files) = (Vec::new(), Vec::new());
        for queue in &queues {
            let (own, own_files) = queue.chains[0].expired(cutoff_ms).await?;
            let (again, again_files) = queue.chains[1].expired(cutoff_ms).await?;
            counts.push((queue, [own, again]));
            files.extend(own_files.into_iter().chain(again_files));
        }
        if files.is_empty() {
            return Ok(());
        }
        let expired = self.pass_letters(&counts).await?;
        if expired > 0 {
            tracing::warn!(pipeline = self.name(), expired, "dead letters passed their retention");
        }
        self.lake.storage().delete(&files).await
    }

    /// Commits that the given numbers of oldest letters no longer wait. Returns how many did.
    async fn pass_letters(self: &Arc<Self>, counts: &[(&Queue, [u64; 2])]) -> Result<u64> {
        let (mut driver, mut passed) = (Driver::open(vec![self.clone()], None).await?, 0);
        for counts in Vec::from_iter(counts.chunk_by(|a, b| a.0.source == b.0.source)) {
            let mut source = Discard::new(counts);
            driver.run(&mut source, &Pull::default()).await?;
            passed += source.passed;
        }
        Ok(passed)
    }
}
