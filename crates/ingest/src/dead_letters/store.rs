//! The files of dead letters, in `_frazil/dead-letters/TABLE/SOURCE/PARTITION/`.
//!
//! `MILLIS_FIRST_UUID_FAILED.json` holds letters: when it was stored, how many came before them,
//! and when the oldest first failed. The empty `MILLIS_COUNT_settled.json` says since when that many
//! have no longer waited.

use std::collections::BTreeMap;

use frazil_base::stored::Stored;
use frazil_base::{Error, Result};
use frazil_definitions::Pipeline;
use frazil_lake::storage::{is_damage, unless_damaged};
use frazil_lake::{Kind, Mended, PartitionPosition, Position, SourceId, Table};
use serde::{Deserialize, Serialize};

use super::DeadLetter;
use crate::digest::digest;

/// How long the files of settled letters stay, for a rollback that makes them wait again.
pub(crate) const GRACE_MS: i64 = 7 * 86_400_000;
pub(super) const SETTLED: &str = "_settled.json";

/// What the name of an object in a chain's folder says.
#[derive(PartialEq)]
struct Listed {
    stored_ms: i64,
    first: u64,
    failed_ms: i64,
    uri: String,
}

impl Listed {
    fn of(uri: String) -> Option<Self> {
        let mut parts = uri.rsplit('/').next()?.strip_suffix(".json")?.split('_');
        let (stored_ms, first) = (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
        let failed_ms = parts.nth(1).and_then(|part| part.parse().ok()).unwrap_or(stored_ms);
        Some(Self { stored_ms, first, failed_ms, uri })
    }
}

/// One without letters stands for lost ones, which came just before its `first`.
#[derive(Serialize, Deserialize)]
pub(super) struct File {
    pub previous: Option<String>,
    /// How many letters came before these.
    pub first: u64,
    pub letters: Vec<DeadLetter>,
}

impl Stored for File {
    const NAME: &'static str = "dead letter file";
    const FORMAT: u32 = Kind::DeadLetters.format();
}

/// The letters of one partition of one source.
#[derive(Clone)]
pub(crate) struct Chain {
    pub(super) table: Table,
    pub(super) folder: String,
    pub(super) newest_file: Option<String>,
    pub count: u64,
    /// How many of the oldest no longer wait.
    pub settled: u64,
}

/// What waits for one partition: its own letters, then those that failed again in a replay.
pub(crate) struct Queue {
    pub source: SourceId,
    pub partition: i32,
    pub chains: [Chain; 2],
}

impl Queue {
    pub(crate) fn all(table: &Table, pipeline: &Pipeline) -> Vec<Self> {
        let mut all = Self::of_table(table);
        all.retain(|queue| queue.source.pipeline == pipeline.position_name());
        all
    }

    /// Those that ever had a letter, of any pipeline.
    pub(crate) fn of_table(table: &Table) -> Vec<Self> {
        let own = |(source, partition, at): (&str, i32, &PartitionPosition)| {
            let source: SourceId = source.parse().ok().filter(|_| at.dead_letters > 0)?;
            (!source.is_replay).then(|| Self::of(table, table.position(), source, partition))
        };
        table.position().partitions().filter_map(own).collect()
    }

    fn of(table: &Table, position: &Position, source: SourceId, partition: i32) -> Self {
        let names =
            [source.to_string(), SourceId { is_replay: true, ..source.clone() }.to_string()];
        let replayed = position.partition(&names[1], partition);
        let mut settled = replayed.and_then(|at| at.mark.as_deref()).unwrap_or_default().split(',');
        let chains = names.each_ref().map(|name| Chain {
            settled: settled.next().and_then(|count| count.parse().ok()).unwrap_or(0),
            ..Chain::of(table, name, partition, position.partition(name, partition))
        });
        Self { source, partition, chains }
    }

    /// The same queue at another position of the table.
    pub(crate) fn at(&self, position: &Position) -> Self {
        Self::of(&self.chains[0].table, position, self.source.clone(), self.partition)
    }

    pub(crate) fn replay_source(&self) -> SourceId {
        SourceId { is_replay: true, ..self.source.clone() }
    }

    pub(crate) fn waiting(&self) -> u64 {
        self.chains.iter().map(|chain| chain.count.saturating_sub(chain.settled)).sum()
    }

    /// Changes with a rollback, after which the same counts may stand for other letters.
    pub(crate) fn id(&self) -> String {
        let Chain { table, .. } = &self.chains[0];
        let (source, rollback) = (self.replay_source(), table.position().last_rollback());
        let id = digest(&format!("{} {source} {} {rollback:?}", table.uuid(), self.partition));
        id[..8].to_owned()
    }

    /// When the oldest letter that waits first failed, by the names of the files.
    pub(crate) async fn oldest_ms(&self) -> Result<Option<i64>> {
        let mut times = Vec::new();
        for chain in self.chains.iter().filter(|chain| chain.settled < chain.count) {
            let (files, _) = chain.listing().await?;
            let waiting =
                files.iter().filter(|it| (chain.settled..chain.count).contains(&it.first));
            // Of two with the same letters, the earlier is of a commit that failed or was undone.
            let mut kept = BTreeMap::new();
            kept.extend(waiting.map(|file| (file.first, file.failed_ms)));
            times.extend(kept.into_values());
        }
        Ok(times.into_iter().min())
    }

    /// The replay source's mark.
    pub(crate) fn mark(&self) -> String {
        format!("{},{}", self.chains[0].settled, self.chains[1].settled)
    }
}

impl Chain {
    fn of(table: &Table, source: &str, partition: i32, at: Option<&PartitionPosition>) -> Self {
        let path = format!("{}/{}/{partition}/", table.uuid(), digest(source));
        Self {
            table: table.clone(),
            folder: table.lake().path(Kind::DeadLetters, path),
            newest_file: at.and_then(|at| at.dead_letter_file.clone()),
            count: at.map_or(0, |at| at.dead_letters),
            settled: 0,
        }
    }

    fn uri(&self, id: &str) -> String {
        format!("{}{id}.json", self.folder)
    }

    /// Stores the letters, and names them in a position that is yet to be committed.
    pub(crate) async fn extend(
        table: &Table,
        source: &str,
        partition: i32,
        at: &mut PartitionPosition,
        letters: Vec<DeadLetter>,
    ) -> Result<()> {
        let (chain, env) = (Self::of(table, source, partition, None), table.env());
        let failed_ms = letters.iter().map(|letter| letter.failed_at_ms).min().unwrap_or(0);
        let id =
            format!("{}_{}_{}_{failed_ms}", env.now_ms(), at.dead_letters, env.uuid().simple());
        let file = File {
            previous: at.dead_letter_file.replace(id.clone()),
            first: at.dead_letters,
            letters,
        };
        at.dead_letters += file.letters.len() as u64;
        table.lake().store(&chain.uri(&id), &file).await
    }

    /// A file's letters that still wait, how many letters came before those, and the file before it
    /// if that has waiting letters too.
    pub(super) async fn read(&self, id: &str) -> Result<File> {
        let File { previous, first, mut letters } =
            self.table.lake().load_existing(&self.uri(id)).await?;
        let settled = (self.settled.saturating_sub(first) as usize).min(letters.len());
        letters.drain(..settled);
        Ok(File {
            previous: previous.filter(|_| first > self.settled),
            first: first + settled as u64,
            letters,
        })
    }

    fn newest_waiting_file(&self) -> Option<String> {
        self.newest_file.clone().filter(|_| self.settled < self.count)
    }

    /// At least the newest `limit` that wait.
    pub(crate) async fn newest(&self, limit: usize) -> Result<Vec<DeadLetter>> {
        Ok(self.newest_by_file(limit).await?.into_iter().flatten().collect())
    }

    /// The newest file comes first.
    pub(crate) async fn newest_by_file(&self, limit: usize) -> Result<Vec<Vec<DeadLetter>>> {
        let (mut files, mut count, mut next) = (Vec::new(), 0, self.newest_waiting_file());
        while let Some(id) = next.filter(|_| count < limit) {
            let file = self.read(&id).await?;
            count += file.letters.len();
            files.push(file.letters);
            next = file.previous;
        }
        Ok(files)
    }

    /// Those that wait and those that no longer do, and whether no file of them is gone.
    pub(crate) async fn still_stored(&self) -> Result<(Vec<DeadLetter>, bool)> {
        let (all, mut letters) = (Self { settled: 0, ..self.clone() }, Vec::new());
        let mut next = all.newest_waiting_file();
        while let Some(id) = next {
            let file = unless_damaged(all.read(&id).await)?.filter(|file| !file.letters.is_empty());
            let Some(file) = file else { return Ok((letters, false)) };
            letters.extend(file.letters);
            next = file.previous;
        }
        Ok((letters, true))
    }

    /// The files that have waiting letters among the first `end`, oldest first.
    pub(crate) async fn waiting_files(&self, end: u64) -> Result<Vec<String>> {
        let (mut ids, mut next) = (Vec::new(), self.newest_waiting_file());
        while let Some(id) = next {
            let file = self.read(&id).await?;
            ids.extend(
                (file.first < end || file.first == end && file.letters.is_empty()).then_some(id),
            );
            next = file.previous;
        }
        ids.reverse();
        Ok(ids)
    }

    /// With how many letters the chain has up to the end of this file.
    pub(crate) async fn waiting_in(&self, id: &str) -> Result<(Vec<DeadLetter>, u64)> {
        let File { first, letters, .. } = self.read(id).await?;
        let end = first + letters.len() as u64;
        Ok((letters, end))
    }

    /// The newest damaged file of waiting letters, and how many the chain has up to its end.
    pub(crate) async fn newest_fault(&self) -> Result<Option<(String, u64, Error)>> {
        let (mut next, mut end) = (self.newest_waiting_file(), self.count);
        while let Some(id) = next {
            match self.read(&id).await {
                Err(fault) if is_damage(&fault) => return Ok(Some((id, end, fault))),
                file => (next, end) = file.map(|file| (file.previous, file.first))?,
            }
        }
        Ok(None)
    }

    /// Puts an empty file in the place of a damaged one, which leads on to the last whole one.
    pub(crate) async fn bridge(&self, id: &str, end: u64) -> Result<Mended> {
        let (lake, uri) = (self.table.lake(), self.uri(id));
        let start = Listed::of(uri.clone()).map_or(0, |listed| listed.first);
        let (mut files, _) = self.listing().await?;
        files.retain(|file| file.first < start);
        files.sort_by_key(|file| (file.first, file.stored_ms));
        let (mut previous, mut reached) = (None, self.settled);
        while reached < start
            && let Some(Listed { uri, .. }) = files.pop()
        {
            let Some(file) = unless_damaged(lake.load_existing::<File>(&uri).await)? else {
                continue;
            };
            let its_end = file.first + file.letters.len() as u64;
            if (reached + 1..=start).contains(&its_end) {
                let id = uri[self.folder.len()..].trim_end_matches(".json");
                (previous, reached) = (Some(id.to_owned()), its_end);
            }
        }
        // What is left of it is as private as the letters, and goes when they would have.
        if let Some(left) = lake.storage().get(&uri).await? {
            lake.storage().put(&self.uri(&format!("{id}_damaged")), left).await?;
        }
        lake.store(&uri, &File { previous, first: end, letters: Vec::new() }).await?;
        let how = format!(
            "{} dead letters of table {} are gone. They count as waiting until the next replay or \
             discard.",
            end.saturating_sub(reached),
            self.table.name()
        );
        Ok(Mended::new(uri, how))
    }

    /// How many of the oldest letters were stored before `cutoff_ms`, and their files. Files of
    /// commits that failed go with them.
    pub(crate) async fn expired(&self, cutoff_ms: i64) -> Result<(u64, Vec<String>)> {
        if self.count == 0 {
            return Ok((0, Vec::new()));
        }
        let (files, _) = self.listing().await?;
        // SeaweedFS lists nothing while it stops, which must not pass for "no young letters".
        let newest = self.newest_file.as_ref().and_then(|id| Listed::of(self.uri(id)));
        if newest.is_some_and(|newest| newest.stored_ms >= cutoff_ms && !files.contains(&newest)) {
            return Ok((0, Vec::new()));
        }
        let young = files.iter().filter(|file| file.stored_ms >= cutoff_ms);
        let count = young.map(|file| file.first).fold(self.count, u64::min);
        Ok((count, uris_below(files, count)))
    }

    /// Deletes the files whose letters have been settled for the grace period, and begins that
    /// period for the others.
    pub(crate) async fn delete_settled_files(&self) -> Result<()> {
        if self.count == 0 {
            return Ok(());
        }
        let (storage, now_ms) = (self.table.lake().storage(), self.table.env().now_ms());
        let (files, mut marks) = self.listing().await?;
        let marked = marks.iter().map(|mark| mark.first).max().unwrap_or(0);
        if files.iter().any(|file| (marked..self.settled).contains(&file.first)) {
            let uri = format!("{}{now_ms}_{}{SETTLED}", self.folder, self.settled);
            storage.put(&uri, Default::default()).await?;
        }
        marks.retain(|mark| now_ms - mark.stored_ms >= GRACE_MS);
        let Some(count) = marks.iter().map(|mark| mark.first).max() else { return Ok(()) };
        storage.delete(&uris_below(files, count.min(self.settled))).await?;
        storage.delete(&uris_below(marks, u64::MAX)).await
    }

    /// The files of letters, oldest first, and the marks of what is settled.
    async fn listing(&self) -> Result<(Vec<Listed>, Vec<Listed>)> {
        let objects = self.table.lake().storage().list(&self.folder).await?;
        let listed = objects.into_iter().filter_map(|object| Listed::of(object.uri));
        Ok(listed.partition(|object| !object.uri.ends_with(SETTLED)))
    }
}

fn uris_below(objects: Vec<Listed>, count: u64) -> Vec<String> {
    objects.into_iter().filter(|object| object.first < count).map(|object| object.uri).collect()
}
