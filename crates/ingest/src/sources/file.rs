//! JSON Lines or CSV from a file. The position counts its records and fingerprints them, so a file
//! loaded twice adds nothing, one that grew adds its new lines, and one that changed is refused.

use std::fs::File;
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use frazil_base::{Context, Error, Result};
use frazil_formats::files::Conventions;
use frazil_lake::{Input, Position, SourceId};

use super::file_reader::{FileReader, check_conventions_apply};
use crate::chunk::Origin;
use crate::ledger::{Ledger, Loaded};
use crate::route::Route;
use crate::source::{Move, Source, SourceBatch, Then};

/// Every snapshot carries the position, so further files share one source, and a ledger lists them.
const MOST_NAMED_FILES: usize = 100;

pub(crate) struct FileSource<'a> {
    route: &'a Route,
    path: PathBuf,
    csv: Conventions,
    origin: Origin,
    ledger: Option<Ledger>,
    /// The source that a racing run could have chosen for this file.
    rival: Option<SourceId>,
    reader: Option<FileReader>,
    /// How many of the file's records the last checkpoint covers.
    pub covered: u64,
}

impl<'a> FileSource<'a> {
    pub(crate) async fn open(route: &'a Route, given: &Path, csv: Conventions) -> Result<Self> {
        let path =
            given.canonicalize().or_invalid(format_args!("cannot read {}", given.display()))?;
        if !path.is_file() {
            return Err(Error::invalid(format_args!(
                "{} is not a plain file. Save the records to one first.",
                given.display()
            )));
        }
        let name = path.to_string_lossy();
        check_conventions_apply(csv, [&*name])?;
        let id = route.source_id(Input::File(name.to_string()));
        let origin = Origin::new(id, &name, route.file_decoder(&name).await?);
        Ok(Self { route, path, csv, origin, ledger: None, rival: None, reader: None, covered: 0 })
    }
}

#[async_trait]
impl Source for FileSource<'_> {
    fn ids(&self) -> Vec<SourceId> {
        vec![self.origin.source.clone()]
    }

    async fn seek(&mut self, position: &Position) -> Result<()> {
        let (route, name) = (self.route, &self.origin.topic);
        let [own, shared] = [Input::File(name.clone()), Input::Files].map(|it| route.source_id(it));
        let is_named = |id: &SourceId| matches!(id.input, Input::File(_)) && !id.is_replay;
        let named = position.source_ids().filter(|id| id.pipeline == own.pipeline && is_named(id));
        let is_full =
            named.count() >= MOST_NAMED_FILES || position.sources.contains_key(&shared.to_string());
        let at = position.partition(&own.to_string(), 0);
        let mut loaded = at.map(|at| (at.next.0 as u64, at.mark.clone()));
        (self.origin.source, self.ledger, self.rival) = if at.is_none() && is_full {
            let ledger = Ledger::load(&route.lake, position, &shared).await?;
            // It may have grown since it was loaded, so the time of its last change says nothing.
            let created = self.path.metadata().and_then(|it| it.created()).ok();
            let created = created.and_then(|time| time.duration_since(std::time::UNIX_EPOCH).ok());
            ledger.check_knows(name, created.map_or(0, |time| time.as_millis() as i64))?;
            loaded = ledger.get(name).map(|it| (it.records, it.fingerprint.clone()));
            (shared, Some(ledger), Some(own))
        } else {
            (own, None, at.is_none().then_some(shared))
        };
        let file = File::open(&self.path).or_invalid("cannot open it")?;
        let mut reader = FileReader::of_text(file, name, route, self.csv).await?;
        if let Some((records, fingerprint)) = loaded {
            reader = reader.skip(route.env(), records).await?;
            if reader.count < records || fingerprint != reader.fingerprint() {
                return Err(Error::needs_repair(format_args!(
                    "its first {records} records were loaded before, and have changed since. Nothing \
                     was loaded. To load all of it as new records, give the file another name."
                )));
            }
        }
        (self.covered, self.reader) = (reader.count, Some(reader));
        Ok(())
    }

    async fn poll(&mut self) -> Result<(Vec<SourceBatch>, Then)> {
        let Some(reader) = self.reader.take() else { return Ok((Vec::new(), Then::End)) };
        let (content, reader) = reader.next(self.route.env()).await?;
        let reader = self.reader.insert(reader);
        if let Some(content) = content {
            return Ok((
                vec![SourceBatch { origin: self.origin.clone(), content }],
                Then::MayCommit,
            ));
        } else if let Some(line) = reader.unfinished_line() {
            tracing::warn!(
                "line {line} of {} is cut off, and waits until it is complete or ends in a newline",
                self.path.display()
            );
        }
        Ok((Vec::new(), Then::End))
    }

    async fn checkpoint(&mut self) -> Result<Vec<(SourceId, Move)>> {
        let Some(reader) = self.reader.as_ref().filter(|it| it.count > self.covered) else {
            return Ok(Vec::new());
        };
        let (records, fingerprint) = (reader.count, reader.fingerprint());
        let mark = match &mut self.ledger {
            Some(ledger) => {
                ledger.set(
                    &self.origin.topic,
                    Loaded { records, fingerprint, ..Loaded::default() },
                )?;
                Move::Ledger(ledger.clone())
            }
            None => Move::Mark { partition: 0, mark: fingerprint.unwrap_or_default() },
        };
        self.covered = records;
        let moves = self.rival.take().map(Move::Unless).into_iter().chain([mark]);
        Ok(moves.map(|step| (self.origin.source.clone(), step)).collect())
    }
}
