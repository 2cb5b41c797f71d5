//! Mends a table whose files are missing or damaged.
//!
//! Invariant: rows that still exist are given up only on request. Whatever is given up is stated.

use frazil_base::{Error, ErrorKind, Result};
use frazil_definitions::Definitions;
use frazil_ingest::Ingestor;
use frazil_keyed::{changelog_of, keyed_table_of, merged_cursor};
use frazil_lake::columns::CHANGELOG_SUFFIX;
use frazil_lake::{
    Damage, Depth, Gaps, Input, Lake, Loss, Mended, NewFile, Offsets, Restart, ScanFile, SourceId,
    Table, TableKind, offset_of, raise_offset,
};

const LISTED: usize = 5;
const NEW_SNAPSHOT: &str = "Have the source send every row again with a snapshot.";

pub(super) struct Mending<'a> {
    /// With its default catalog.
    pub lake: &'a Lake,
    pub all: &'a Definitions,
    pub table: Table,
    pub damage: Damage,
    /// Rows that cannot be told from deleted ones may go.
    pub accepts_loss: bool,
}

impl Mending<'_> {
    pub async fn run(self) -> Result<Mended> {
        let Self { table, damage, .. } = &self;
        let (mut mended, mut how) = (table.clone(), "its rows are whole.".to_owned());
        if let Some(loss) = &damage.loss {
            let restart;
            (restart, how) = match table.kind() {
                _ if loss.rows == 0 && !loss.cuts_off_files => (without(Vec::new()), how),
                TableKind::Append | TableKind::Changelog => self.find_records(loss).await?,
                TableKind::Keyed => self.merge_again(loss).await?,
                _ => self.compute_again(),
            };
            mended = table.restart(damage, &restart).await?;
        }
        let expired = mended.expire_damaged(damage).await?;
        let objects = listed(damage.faults.keys());
        let how = format!("without {objects}, {how} Earlier snapshots that are gone: {expired}.");
        Ok(Mended::new(table.name(), how))
    }

    /// From the table's folder, and then from the source.
    async fn find_records(&self, loss: &Loss) -> Result<(Restart, String)> {
        let table = &self.table;
        let mut gaps = table.gaps(loss).await?;
        let mut found = table.salvage(loss, &mut gaps).await?;
        let salvaged = rows_in(&found);
        if salvaged < loss.rows {
            let read = match self.read_again(&gaps, &table.survivors(loss, &found)?).await {
                Err(error) if error.kind() != ErrorKind::Internal && self.accepts_loss => {
                    Vec::new()
                }
                read => read.map_err(|error| self.refusal(format_args!("{error}")))?,
            };
            table.close_gaps_with(&mut gaps, &read).await?;
            found.extend(read);
        }
        // The folder and the source have rows as they were before another engine changed them.
        let may_be_stale = table.position().has_foreign_changes() && !found.is_empty();
        if may_be_stale || rows_in(&found) > loss.rows {
            self.allow_loss(
                "the rows that were found again may have been changed or deleted since",
            )?;
            (found, gaps) = (Vec::new(), table.gaps(loss).await?);
        }
        let (rows, gone) = (loss.rows, loss.rows - rows_in(&found));
        let salvaged = salvaged.min(rows_in(&found));
        let mut how = format!(
            "it lacked {rows} rows. {salvaged} were found in its folder, and {} were read again \
             from the source.",
            rows_in(&found) - salvaged
        );
        if gone == 0 {
            return Ok((without(found), how + " Nothing is lost."));
        } else if loss.cuts_off_files {
            self.allow_loss(&format!(
                "{gone} rows were not found again, and may still be in its files"
            ))?;
        }

        let merged = keyed_table_of(table).await?.map(|keyed| merged_cursor(&keyed).offsets);
        let (mut lost, mut places, mut were_merged) = (Offsets::new(), Vec::new(), true);
        for (source, partition, ranges) in gaps.each() {
            let end = ranges[ranges.len() - 1].end;
            // The merge itself must go on.
            let read = merged.as_ref().map_or(end, |it| offset_of(it, source, partition).min(end));
            were_merged &= read == end;
            raise_offset(&mut lost, source, partition, read);
            let ranges = listed(ranges.iter().map(|it| format!("{} to {}", it.start, it.end + -1)));
            places.push(format!("{ranges} of {source} partition {partition}"));
        }
        how += &format!(" {gone} rows are gone, among offsets {}.", places.join("; "));
        match (merged, were_merged) {
            (None, _) => {}
            (Some(_), true) => how += " The keyed table has them all.",
            (Some(_), false) => how += &format!(" The keyed table lacks some. {NEW_SNAPSHOT}"),
        }
        Ok((Restart::WithoutLost { found, lost }, how))
    }

    async fn read_again(&self, gaps: &Gaps, survivors: &[ScanFile]) -> Result<Vec<NewFile>> {
        let (table, mut files) = (&self.table, Vec::new());
        for (source, partition, offsets) in gaps.each() {
            if let Some(pipeline) = source.parse().ok().and_then(|id| self.writer_of(&id)) {
                let ingestor = Ingestor::open(self.lake, self.all, &pipeline).await?;
                files.extend(
                    ingestor.read_again(table, survivors, source, partition, &offsets).await?,
                );
            }
        }
        Ok(files)
    }

    /// The pipeline that takes this source to this table now.
    fn writer_of(&self, source: &SourceId) -> Option<String> {
        let mut specs = self.all.pipelines.keys().filter_map(|it| self.all.ingest_spec(it).ok());
        let writer = specs.find(|spec| {
            let target = match &source.input {
                Input::Topic(topic) => spec.for_topic(topic).table().name.clone(),
                _ => spec.table().name.clone(),
            };
            spec.pipeline.position_name() == source.pipeline
                && [target.with_suffix(CHANGELOG_SUFFIX), target].contains(self.table.name())
        });
        writer.map(|spec| spec.pipeline.name)
    }

    async fn merge_again(&self, loss: &Loss) -> Result<(Restart, String)> {
        let changelog = changelog_of(&self.table).await?;
        if changelog.damage(Depth::Current).await?.loss.is_some() {
            return Err(Error::needs_repair("its changelog must be repaired first."));
        }
        let mut earlier = None;
        if let Some(old) = self.last_whole_version() {
            let merged = merged_cursor(&old);
            match changelog.appended_since(&merged).await {
                Err(error) if error.kind() != ErrorKind::HistoryLost => return Err(error),
                Ok(_) if merged.table.is_some() => earlier = Some(old),
                _ => {}
            }
        }
        let has_all = changelog.position().floor.is_empty() && changelog.position().lost.is_empty();
        if earlier.is_some() || has_all {
            let loss = match earlier.is_none() && self.table.position().has_foreign_changes() {
                true => "What another engine changed in it is undone.",
                false => "Nothing is lost.",
            };
            return Ok((
                Restart::From(earlier),
                format!("it is merged again from its changelog. {loss}"),
            ));
        } else if loss.cuts_off_files {
            self.allow_loss(
                "its changelog is too short to merge it again, and whole files are cut off",
            )?;
        }
        let key = self.table.key().first().and_then(|name| self.table.column(name).ok().cloned());
        let spans = loss.files.iter().zip(std::iter::repeat(key)).filter_map(|(file, key)| {
            let bounds = file.bounds(key.as_ref()?);
            Some(format!(", with {} from {} to {}", key?.name, bounds.lower?, bounds.upper?))
        });
        let spans = String::from_iter(spans.take(LISTED).filter(|_| !loss.cuts_off_files));
        let how = format!(
            "up to {} rows are gone{spans}, since its changelog no longer has every change. \
             {NEW_SNAPSHOT}",
            loss.rows
        );
        Ok((without(Vec::new()), how))
    }

    fn compute_again(&self) -> (Restart, String) {
        let earlier = self.last_whole_version();
        let loss = match (self.table.kind(), &earlier) {
            (TableKind::ViewState, None) => {
                "If it held a temporal join's history, the versions that their changelog no longer \
                 has are gone."
            }
            (TableKind::History, None) => "The versions that its changelog no longer has are gone.",
            _ => "Nothing is lost.",
        };
        (Restart::From(earlier), format!("it is computed again from its inputs. {loss}"))
    }

    /// Unless the columns have changed since, or another engine has written.
    fn last_whole_version(&self) -> Option<Table> {
        let (table, old) = (&self.table, self.table.at_snapshot(self.damage.last_whole?).ok()?);
        let is_alike = old.schema().schema_id() == table.schema().schema_id()
            && old.position().epoch == table.position().epoch;
        is_alike.then_some(old)
    }

    fn allow_loss(&self, doubt: &str) -> Result<()> {
        if self.accepts_loss { Ok(()) } else { Err(self.refusal(format_args!("{doubt}."))) }
    }

    fn refusal(&self, why: std::fmt::Arguments) -> Error {
        Error::needs_repair(format_args!(
            "it lacks {}, and is left as it is: {why} Restore that from a backup, or try again. To \
             give the rows up, run `frazil repair {} --accept`.",
            listed(self.damage.faults.keys()),
            self.table.name()
        ))
    }
}

fn without(found: Vec<NewFile>) -> Restart {
    Restart::WithoutLost { found, lost: Offsets::new() }
}

fn rows_in(files: &[NewFile]) -> u64 {
    files.iter().map(|it| it.file.record_count()).sum()
}

fn listed(items: impl ExactSizeIterator<Item = impl ToString>) -> String {
    let more = items.len().saturating_sub(LISTED);
    let first = Vec::from_iter(items.take(LISTED).map(|it| it.to_string())).join(", ");
    if more == 0 { first } else { format!("{first} and {more} more") }
}
