//! Reads chunks on several connections while the stream stands still, and gives them in order.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use frazil_base::{Context, Error, Result};
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::chunk::{Attempt, Chunk, ChunkReader, ChunkSize, Setback};
use crate::database::Database;
use crate::lsn::Lsn;
use crate::pgoutput::Oid;
use crate::table::{Batch, Key, Mirror, Part};
use crate::wire::{Connection, Session};

/// How long the stream waits for chunks at a time.
const TURN: Duration = Duration::from_secs(2);
const KEYS_AT_ONCE: usize = 500;
const MOST_REFUSALS: u32 = 8;

#[derive(Default)]
pub(crate) struct Copier {
    idle: Vec<Connection>,
    /// The tables with chunks to start in this turn.
    queue: VecDeque<Planner>,
    running: VecDeque<Running>,
    sizes: BTreeMap<Oid, ChunkSize>,
    turn_ends: Option<Instant>,
    /// In a row.
    refusals: u32,
}

struct Planner {
    table: Oid,
    reader: Arc<ChunkReader>,
    keys: Vec<Key>,
    /// Where the next range begins, if there is one.
    after: Option<Option<Key>>,
}

struct Running {
    table: Oid,
    part: Part,
    /// Of one task, which ends when this is dropped.
    task: JoinSet<Attempt<(Chunk, Connection)>>,
}

impl Copier {
    pub fn has_turn(&self) -> bool {
        !self.queue.is_empty() || !self.running.is_empty()
    }

    /// Every change that the table has taken must be visible to queries.
    pub async fn enlist(&mut self, database: &mut Database, mirror: &Mirror) -> Result<()> {
        let Some(copying) = &mirror.progress.copying else { return Ok(()) };
        let (table, columns) = (mirror.table.clone(), mirror.columns.clone());
        let partitions = copying.sweep.as_ref().map_or(&[][..], |sweep| &sweep.partitions);
        let reader = ChunkReader::new(&mut database.connection, table, columns, partitions).await?;
        // A truncate would take away the single rows that came before it.
        let empties = copying.sweep.as_ref().is_some_and(|sweep| sweep.empties);
        self.queue.push_back(Planner {
            table: mirror.table.oid,
            reader: reader.into(),
            keys: copying.keys.iter().filter(|_| !empties).cloned().collect(),
            after: copying.sweep.as_ref().map(|sweep| sweep.after.clone()),
        });
        self.turn_ends = Some(Instant::now() + TURN);
        Ok(())
    }

    /// The batches of the next chunk.
    pub async fn next(
        &mut self,
        database: &mut Database,
        mirrors: &mut BTreeMap<Oid, Mirror>,
        now: Lsn,
    ) -> Result<Vec<Batch>> {
        self.start_more(database).await?;
        let Some(Running { table, part, mut task }) = self.running.pop_front() else {
            return Ok(Vec::new());
        };
        let read = task.join_next().await.transpose().or_internal("reading a chunk")?;
        let (Some(read), Some(mirror)) = (read, mirrors.get_mut(&table)) else {
            return Err(Error::internal("a chunk has no table"));
        };
        let size = self.sizes.get_mut(&table);
        match read? {
            Ok((chunk, connection)) => {
                size.into_iter().for_each(|size| size.learn(&chunk));
                self.idle.push(connection);
                self.refusals = 0;
                self.start_more(database).await?;
                return mirror.take_chunk(&part, chunk.rows, chunk.read_by);
            }
            Err(Setback::TooLarge) => size.into_iter().for_each(ChunkSize::shrink),
            Err(Setback::Misfit(misfit)) => mirror.widen(misfit, now),
            Err(Setback::Refused(error)) => {
                self.bear(error.during(format_args!("cannot copy {}", mirror.table.name)))?
            }
        }
        self.queue.retain(|planner| planner.table != table);
        self.running.retain(|running| running.table != table);
        Ok(Vec::new())
    }

    /// The next turn begins with a new reading of the catalog, which mends most refusals.
    fn bear(&mut self, refusal: Error) -> Result<()> {
        self.refusals += 1;
        if self.refusals > MOST_REFUSALS { Err(refusal) } else { Ok(()) }
    }

    async fn start_more(&mut self, database: &mut Database) -> Result<()> {
        while self.running.len() < database.settings.copiers.max(1) {
            let Some(mut planner) = self.queue.pop_front() else { break };
            let most = database.settings.chunk_rows;
            let rows = self.sizes.entry(planner.table).or_insert(ChunkSize::up_to(most)).rows;
            let part = match planner.keys.len().min(rows).min(KEYS_AT_ONCE) {
                0 => {
                    let Some(after) = planner.after.take() else { continue };
                    match planner.reader.range_after(&mut database.connection, after, rows).await? {
                        Ok(part) => part,
                        Err(error) => {
                            self.bear(error)?;
                            continue;
                        }
                    }
                }
                count => Part::Keys(planner.keys.drain(..count).collect()),
            };
            if let Part::Range { through, .. } = &part {
                planner.after = through.clone().map(Some);
            }
            let (idle, address) = (self.idle.pop(), database.settings.address.clone());
            let (mut task, reader, wanted) = (JoinSet::new(), planner.reader.clone(), part.clone());
            task.spawn(async move {
                let mut connection = match idle {
                    Some(connection) => connection,
                    None => Connection::open(&address, Session::Queries).await?,
                };
                let chunk = reader.read(&mut connection, &wanted).await?;
                Ok(chunk.map(|chunk| (chunk, connection)))
            });
            self.running.push_back(Running { table: planner.table, part, task });
            match self.turn_ends.is_some_and(|end| Instant::now() < end) {
                true => self.queue.push_front(planner),
                false => self.queue.clear(),
            }
        }
        Ok(())
    }

    pub async fn close(self) {
        for connection in self.idle {
            connection.close().await;
        }
    }
}
