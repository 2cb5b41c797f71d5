//! The dead letters of one source, which leave their queues by a replay or a discard.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use async_trait::async_trait;
use frazil_base::Result;
use frazil_formats::Decoder;
use frazil_lake::{Position, SourceId};

use crate::chunk::Origin;
use crate::dead_letters::Queue;
use crate::route::Route;
use crate::source::{Content, Move, Source, SourceBatch, Then};

fn mark(queue: &Queue) -> (SourceId, Move) {
    (queue.replay_source(), Move::Mark { partition: queue.partition, mark: queue.mark() })
}

/// Gives the letters that waited when it began, and none that fail again meanwhile.
pub(crate) struct Replay<'a> {
    route: &'a Route,
    /// `None` for files, which each have their own.
    decoder: Option<Arc<Decoder>>,
    at_start: &'a [Queue],
    queues: Vec<Queue>,
    /// By queue and chain.
    files: VecDeque<(usize, usize, String)>,
    moved: BTreeSet<usize>,
}

impl<'a> Replay<'a> {
    pub(crate) fn new(
        route: &'a Route,
        at_start: &'a [Queue],
        decoder: Option<Arc<Decoder>>,
    ) -> Self {
        let (queues, files, moved) = Default::default();
        Self { route, decoder, at_start, queues, files, moved }
    }
}

#[async_trait]
impl Source for Replay<'_> {
    fn ids(&self) -> Vec<SourceId> {
        vec![self.at_start[0].replay_source()]
    }

    async fn seek(&mut self, position: &Position) -> Result<()> {
        self.queues = self.at_start.iter().map(|queue| queue.at(position)).collect();
        self.files.clear();
        for (index, queue) in self.queues.iter().enumerate() {
            for (chain, at_start) in self.at_start[index].chains.iter().enumerate() {
                let ids = queue.chains[chain].waiting_files(at_start.count).await?;
                self.files.extend(ids.into_iter().map(|id| (index, chain, id)));
            }
        }
        Ok(())
    }

    async fn poll(&mut self) -> Result<(Vec<SourceBatch>, Then)> {
        let mut batches = Vec::new();
        let Some((index, chain, id)) = self.files.pop_front() else {
            return Ok((batches, Then::End));
        };
        let queue = &mut self.queues[index];
        let (letters, end) = queue.chains[chain].waiting_in(&id).await?;
        queue.chains[chain].settled = end;
        self.moved.insert(index);
        for letters in Vec::from_iter(letters.chunk_by(|a, b| a.topic == b.topic)) {
            let decoder = match &self.decoder {
                Some(decoder) => decoder.clone(),
                None => self.route.file_decoder(&letters[0].topic).await?,
            };
            let origin = Origin::new(queue.replay_source(), &letters[0].topic, decoder);
            let origin = Origin { partition: queue.partition, ..origin };
            batches.push(SourceBatch { origin, content: Content::Letters(letters.to_vec()) });
        }
        Ok((batches, Then::MayCommit))
    }

    async fn checkpoint(&mut self) -> Result<Vec<(SourceId, Move)>> {
        Ok(std::mem::take(&mut self.moved).iter().map(|index| mark(&self.queues[*index])).collect())
    }

    /// A commit checks only the queues that it moves, and another replay may have moved the rest.
    async fn acknowledge(&mut self, position: &Position, is_last: bool) -> Result<()> {
        let is_moved = self.queues.iter().any(|queue| queue.at(position).mark() != queue.mark());
        if is_moved && !is_last { self.seek(position).await } else { Ok(()) }
    }
}

/// Gives no letter, and passes the given numbers of the oldest.
pub(crate) struct Discard<'a> {
    counts: &'a [(&'a Queue, [u64; 2])],
    moves: Vec<(SourceId, Move)>,
    /// How many of them still waited.
    pub passed: u64,
}

impl<'a> Discard<'a> {
    pub(crate) fn new(counts: &'a [(&'a Queue, [u64; 2])]) -> Self {
        Self { counts, moves: Vec::new(), passed: 0 }
    }
}

#[async_trait]
impl Source for Discard<'_> {
    fn ids(&self) -> Vec<SourceId> {
        vec![self.counts[0].0.replay_source()]
    }

    async fn seek(&mut self, position: &Position) -> Result<()> {
        self.passed = 0;
        for (queue, counts) in self.counts {
            let mut queue = queue.at(position);
            let waited = queue.waiting();
            for (chain, count) in queue.chains.iter_mut().zip(counts) {
                chain.settled = chain.settled.max(chain.count.min(*count));
            }
            self.passed += waited - queue.waiting();
            self.moves.extend((queue.waiting() < waited).then(|| mark(&queue)));
        }
        Ok(())
    }

    async fn poll(&mut self) -> Result<(Vec<SourceBatch>, Then)> {
        Ok((Vec::new(), Then::End))
    }

    async fn checkpoint(&mut self) -> Result<Vec<(SourceId, Move)>> {
        Ok(std::mem::take(&mut self.moves))
    }
}
