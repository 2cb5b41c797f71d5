//! Takes letters out of their queues when their records are to be read again, and blanks erased ones.

use frazil_base::{Offset, Result};
use frazil_lake::storage::is_damage;
use frazil_lake::{Kind, PartitionPosition, Position, Table};

use super::DeadLetter;
use super::store::{Chain, File, Queue, SETTLED};

impl Chain {
    /// Its files, newest first, for as long as `is_wanted`. Those of settled letters may be gone.
    async fn back_while(
        &self,
        mut is_wanted: impl FnMut(&File) -> bool,
    ) -> Result<Vec<(String, u64, Option<String>)>> {
        let (all, mut files) = (Self { settled: 0, ..self.clone() }, Vec::new());
        let (mut next, mut end) = (self.newest_file.clone(), self.count);
        while let Some(id) = next.take() {
            let file = match all.read(&id).await {
                Err(error) if is_damage(&error) && end <= self.settled => break,
                file => file?,
            };
            if is_wanted(&file) {
                (next, end) = (file.previous.clone(), file.first);
                files.push((id, file.first, file.previous));
            }
        }
        Ok(files)
    }

    /// The offset of each letter and when it failed, back to one from before `time_ms`.
    pub(crate) async fn failures_back_to(&self, time_ms: i64) -> Result<Vec<(Offset, i64)>> {
        let mut failures = Vec::new();
        let note = |file: &File| {
            failures.extend(file.letters.iter().map(|it| (it.offset, it.failed_at_ms)));
            file.letters.iter().all(|it| it.failed_at_ms >= time_ms)
        };
        self.back_while(note).await?;
        Ok(failures)
    }

    /// Stores anew the part that has letters from `from` on, without those that go. Returns how many are
    /// settled then.
    async fn without(
        &self,
        (source, partition, at): (&str, i32, &mut PartitionPosition),
        from: Offset,
        goes: &(impl Fn(Offset) -> bool + Sync),
    ) -> Result<u64> {
        let files = self.back_while(|file| file.letters.iter().any(|it| it.offset >= from)).await?;
        let Some((_, first, previous)) = files.last().cloned() else { return Ok(self.settled) };
        (at.dead_letters, at.dead_letter_file) = (first, previous);
        let (all, mut settled) = (Self { settled: 0, ..self.clone() }, self.settled.min(first));
        for (id, first, _) in files.into_iter().rev() {
            let mut letters = Vec::from_iter((first..).zip(all.read(&id).await?.letters));
            letters.retain(|(_, letter)| !goes(letter.offset));
            settled += letters.iter().filter(|(number, _)| *number < self.settled).count() as u64;
            if !letters.is_empty() {
                let letters = letters.into_iter().map(|(_, letter)| letter).collect();
                Self::extend(&self.table, source, partition, at, letters).await?;
            }
        }
        Ok(settled)
    }
}

impl Queue {
    /// Leaves out of a position, which is yet to be committed, the letters whose offset `goes`. None
    /// below `from` does.
    pub(crate) async fn take_out(
        &self,
        position: &mut Position,
        from: Offset,
        goes: impl Fn(Offset) -> bool + Sync,
    ) -> Result<()> {
        let (names, mut after) =
            ([self.source.to_string(), self.replay_source().to_string()], self.at(position));
        // Letters that failed again are in no order.
        for (index, from) in [from, Offset(0)].into_iter().enumerate() {
            let name = &names[index];
            if let Some(at) =
                position.sources.get_mut(name).and_then(|it| it.get_mut(&self.partition))
            {
                after.chains[index].settled =
                    self.chains[index].without((name, self.partition, at), from, &goes).await?;
            }
        }
        if let Some(at) =
            position.sources.get_mut(&names[1]).and_then(|it| it.get_mut(&self.partition))
        {
            at.mark = Some(after.mark());
        }
        Ok(())
    }

    /// Adds its waiting letters to the same queue of another table.
    pub(crate) async fn copy_to(&self, table: &Table, at: &mut PartitionPosition) -> Result<()> {
        let chain = &self.chains[0];
        for id in chain.waiting_files(chain.count).await? {
            let (letters, _) = chain.waiting_in(&id).await?;
            Chain::extend(table, &self.source.to_string(), self.partition, at, letters).await?;
        }
        Ok(())
    }
}

/// A file of letters, whether or not a position names it.
pub(crate) struct StoredLetters {
    uri: String,
    file: File,
}

impl StoredLetters {
    pub async fn uris(table: &Table) -> Result<Vec<String>> {
        let folder = table.lake().path(Kind::DeadLetters, format_args!("{}/", table.uuid()));
        let listed =
            table.lake().storage().list(&folder).await?.into_iter().map(|object| object.uri);
        Ok(listed.filter(|uri| !uri.ends_with(SETTLED)).collect())
    }

    /// Whether it is what a repair kept of a damaged file.
    pub fn is_remnant(uri: &str) -> bool {
        uri.ends_with("_damaged.json")
    }

    pub async fn load(table: &Table, uri: String) -> Result<Option<Self>> {
        Ok(table.lake().load(&uri).await?.map(|file| Self { uri, file }))
    }

    pub fn letters(&mut self) -> &mut [DeadLetter] {
        &mut self.file.letters
    }

    pub async fn store(&self, table: &Table) -> Result<()> {
        table.lake().store(&self.uri, &self.file).await
    }
}
