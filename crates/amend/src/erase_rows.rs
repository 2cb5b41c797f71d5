//! Erases rows from the current files of one table: an append table, or a keyed one with its changelog
//! and its histories.
//!
//! The log commits first, with the list of what must not come back. Each commit is a barrier, so no
//! run that read the rows can write them again. Whatever a killed run leaves still matches the
//! condition, and so is found by the next.

use arrow::array::RecordBatch;
use frazil_base::{Error, ErrorKind, Offset, Result};
use frazil_definitions::quote_identifier;
use frazil_ingest::{Amending, Condition, Erasing, Ingestor, Provenance, sift_letters};
use frazil_keyed::{ErasedKeys, Pruning};
use frazil_lake::{Offsets, Position, Rewrite, Rewriting, RowRemover, Table, lower_offset};
use futures::TryStreamExt;

use crate::removal::{Removed, Selection, passing, reading, remove_from_log};
use crate::target::{Target, until_committed};

#[derive(Default)]
pub(crate) struct Erased {
    pub rows: u64,
    /// In a changelog and in histories.
    pub earlier: u64,
    pub letters: u64,
    /// Dead letters of which it cannot be told.
    pub unread: u64,
}

pub(crate) struct RowEraser<'a> {
    pub target: &'a Target,
    pub writers: &'a [Ingestor],
    pub histories: &'a [Table],
    pub condition: &'a str,
    /// For a copy of a changelog, the columns of its key.
    pub copied_key: &'a [String],
    pub options: Amending,
}

impl RowEraser<'_> {
    pub async fn run(&self) -> Result<Erased> {
        let attempt = || async {
            let target = self.target.merged(self.options).await?;
            match &target.keyed {
                Some(keyed) => self.erase_keys(&target, keyed).await,
                None => self.erase_from_log(&target.log).await,
            }
        };
        until_committed(&self.target.log, attempt).await
    }

    async fn erase_from_log(&self, table: &Table) -> Result<Option<Erased>> {
        let (condition, provenance) =
            (Condition::plan(table, self.condition).await?, Provenance::load(table).await?);
        let mut erasing = Erasing::begin(table).await?;
        let remember = |rows: &RecordBatch| {
            remember_records(&mut erasing, &provenance, rows)?;
            erasing.add_values(&passing(&condition, rows)?, &condition.columns)
        };
        let selection = Selection::of(&condition).with_earlier(table, self.copied_key).await?;
        let removed =
            remove_from_log(table, &provenance, &selection, self.options, remember).await?;
        let (rows, any_goes) =
            (removed.rows, |rows: &RecordBatch| Ok(condition.test(rows)?.true_count() > 0));
        let erased = self.commit_log(table, removed, erasing, &condition, &any_goes).await?;
        Ok(erased.map(|erased| Erased { rows, ..erased }))
    }

    /// Adds the dead letters to the list, commits, and then blanks them.
    async fn commit_log(
        &self,
        log: &Table,
        Removed { rewrite, from, .. }: Removed,
        mut erasing: Erasing,
        condition: &Condition,
        any_goes: &(dyn Fn(&RecordBatch) -> Result<bool> + Sync),
    ) -> Result<Option<Erased>> {
        let sifted = sift_letters(log, self.writers, condition, any_goes, false).await?;
        for (source, partition, offset) in &sifted.records {
            erasing.add_record(source, *partition, *offset)?;
        }
        erasing.add_values(&condition.named_rows()?, &condition.columns)?;
        let has_found = !erasing.is_empty() || !rewrite.removed.is_empty();
        if has_found && !self.options.dry_run {
            let (list, before) = (erasing.store().await?, log.position());
            let advance = |now: &mut Position| {
                let is_unmoved = now.retractions == before.retractions;
                now.retractions.add_erasure(&from);
                (now.erasures, now.erasure_began_ms) = (Some(list.clone()), log.env().now_ms());
                is_unmoved
            };
            if let Rewriting::Superseded(_) =
                log.rewrite(&Rewrite { is_barrier: true, ..rewrite }, advance).await?
            {
                return Ok(None);
            }
        }
        if !self.options.dry_run {
            sift_letters(log, self.writers, condition, any_goes, true).await?;
        }
        Ok(Some(Erased {
            letters: sifted.records.len() as u64,
            unread: sifted.unread,
            ..Erased::default()
        }))
    }

    async fn erase_keys(&self, target: &Target, keyed: &Table) -> Result<Option<Erased>> {
        let (changelog, condition) = (&target.log, target.condition(self.condition).await?);
        let (mut keys, mut erasing) =
            (ErasedKeys::new(keyed, changelog)?, Erasing::begin(changelog).await?);
        for table in [changelog, keyed].into_iter().chain(self.histories) {
            self.find_keys(&table.reload().await?, &mut keys, &mut erasing).await?;
        }
        keys.settle().await?;
        self.check_is_gone_at_source(&keys)?;
        keys.gone()?.iter().try_for_each(|gone| erasing.add_values(gone, &changelog.key()))?;

        let provenance = Provenance::load(changelog).await?;
        let (rewrite, mut earlier) = self
            .remove_keys(changelog, &keys, |rows| remember_records(&mut erasing, &provenance, rows))
            .await?;
        // A consumer may have the row though its changes have left the changelog.
        let mut from = Offsets::new();
        for (source, partition, _) in changelog.position().partitions().filter(|_| keys.count() > 0)
        {
            lower_offset(&mut from, source, partition, Offset(0));
        }
        let any_goes = |rows: &RecordBatch| {
            let stating = keys.stating(rows, &condition.columns)?;
            Ok(keys.are_gone(rows)?.contains(&true)
                || condition.test(&stating).is_ok_and(|it| it.true_count() > 0))
        };
        let removed = Removed { rewrite, rows: earlier, from };
        let Some(erased) =
            self.commit_log(changelog, removed, erasing, &condition, &any_goes).await?
        else {
            return Ok(None);
        };
        self.erase_copies(keyed, &keys).await?;
        for history in self.histories {
            earlier += self.erase_copies(history, &keys).await?;
        }
        Ok(Some(Erased { rows: keys.live_rows, earlier, ..erased }))
    }

    async fn find_keys(
        &self,
        table: &Table,
        keys: &mut ErasedKeys,
        erasing: &mut Erasing,
    ) -> Result<()> {
        let condition = match Condition::plan(table, self.condition).await {
            // It reads a column that only the keyed table has, or that this one has yet to gain.
            Err(error) if matches!(error.kind(), ErrorKind::Invalid | ErrorKind::NotFound) => {
                return Ok(());
            }
            condition => condition?,
        };
        let read = reading(keys.columns(table).iter().chain(&condition.columns));
        for file in table.files().await?.iter().filter(|file| condition.keeps(file)) {
            let mut batches = table.read(file, read.clone());
            while let Some(rows) = batches.try_next().await? {
                let matching = passing(&condition, &keys.stating(&rows, &condition.columns)?)?;
                keys.add(table, &matching)?;
                erasing.add_values(&matching, &condition.columns)?;
                erasing.check_room_for(keys.count())?;
            }
        }
        Ok(())
    }

    /// A mirror is copied again from its database, which no list of ours can overrule.
    fn check_is_gone_at_source(&self, keys: &ErasedKeys) -> Result<()> {
        let mirror = self.writers.iter().find(|it| it.spec().postgres().is_some());
        match mirror.filter(|_| keys.live_rows > 0 && !self.options.dry_run) {
            None => Ok(()),
            Some(mirror) => Err(Error::invalid(format_args!(
                "the database still has {} of these rows, and its next copy or update would bring them back. \
                 Delete or blank them there, run `frazil ingest {}`, and erase again.",
                keys.live_rows,
                quote_identifier(&mirror.spec().pipeline.name)
            ))),
        }
    }

    /// Also gives how many rows that are.
    async fn remove_keys(
        &self,
        table: &Table,
        keys: &ErasedKeys,
        mut sees: impl FnMut(&RecordBatch) -> Result<()> + Send,
    ) -> Result<(Rewrite, u64)> {
        let (mut remover, read) =
            (RowRemover::new(table, self.options.dry_run)?, reading(keys.columns(table)));
        let mut goes = |rows: &RecordBatch| {
            let goes = keys.goes(table, rows)?;
            sees(&arrow::compute::filter_record_batch(rows, &goes).map_err(Error::internal)?)
                .map(|()| goes)
        };
        for file in table.files().await?.iter().filter(|file| keys.may_be_in(table, file)) {
            remover.remove(file, read.clone(), &mut goes).await?;
        }
        let rows = remover.rows;
        Ok((remover.finish().await?, rows))
    }

    /// From a table that is made from the changelog. A commit since the search may have moved or added some.
    async fn erase_copies(&self, table: &Table, keys: &ErasedKeys) -> Result<u64> {
        let attempt = || async {
            let table = table.reload().await?;
            let (rewrite, rows) = self.remove_keys(&table, keys, |_| Ok(())).await?;
            if self.options.dry_run || keys.count() == 0 {
                return Ok(Some(rows));
            }
            let rewrite = Rewrite { is_barrier: true, ..rewrite };
            let outcome = table.rewrite(&rewrite, |now| now == table.position()).await?;
            Ok(matches!(outcome, Rewriting::Committed(_)).then_some(rows))
        };
        until_committed(table, attempt).await
    }
}

fn remember_records(
    erasing: &mut Erasing,
    provenance: &Provenance,
    rows: &RecordBatch,
) -> Result<()> {
    for it in provenance.of(rows)?.into_iter().flatten() {
        it.record.map_or(Ok(()), |record| erasing.add_record(it.log, it.partition, record))?;
    }
    Ok(())
}
