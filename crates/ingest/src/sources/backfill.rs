//! Parquet, CSV and JSON files, local or on S3, each once.

use std::fs::File;
use std::io::{Read, Seek, Write};
use std::time::UNIX_EPOCH;

use async_trait::async_trait;
use frazil_base::{Context, Error, ErrorKind, Result};
use frazil_formats::files::Conventions;
use frazil_lake::storage::{ObjectInfo, canonical_uri};
use frazil_lake::{Input, Lake, Position, SourceId};

use super::file_reader::{FileReader, blocking, check_conventions_apply};
use crate::chunk::Origin;
use crate::ledger::{Ledger, Loaded};
use crate::route::Route;
use crate::source::{Move, Source, SourceBatch, Then};

const DOWNLOAD_BYTES: u64 = 16 << 20;
/// An object that is younger could be replaced within the same tick of S3's clock.
const SETTLED_MS: i64 = 60_000;

pub(crate) struct Backfill<'a> {
    route: &'a Route,
    id: SourceId,
    csv: Conventions,
    files: Vec<ObjectInfo>,
    ledger: Ledger,
    /// When the ledger was committed.
    loaded_ms: i64,
    /// The first file that is not done, and its reader once it is open.
    next_file: usize,
    open: Option<(FileReader, Origin, Loaded)>,
    has_new_records: bool,
}

impl<'a> Backfill<'a> {
    /// A location is a file or a folder.
    pub(crate) async fn list(
        route: &'a Route,
        locations: &[String],
        csv: Conventions,
    ) -> Result<Self> {
        let mut files = Vec::new();
        for location in locations {
            files.extend(files_at(&route.lake, location).await?);
        }
        check_conventions_apply(csv, files.iter().map(|file| file.uri.as_str()))?;
        let (ledger, loaded_ms, next_file, open, has_new_records) = Default::default();
        let id = route.source_id(Input::Backfill);
        Ok(Self { route, id, csv, files, ledger, loaded_ms, next_file, open, has_new_records })
    }

    /// How many records of these files the last checkpoint covers.
    pub(crate) fn covered(&self) -> u64 {
        self.files.iter().filter_map(|file| self.ledger.get(&file.uri)).map(|it| it.records).sum()
    }

    /// Opens the file past what is loaded of it. `None` if that is all.
    async fn open(&mut self, file: &ObjectInfo) -> Result<Option<(FileReader, Origin, Loaded)>> {
        let (route, known) = (self.route, self.ledger.get(&file.uri).cloned());
        if known.as_ref().is_some_and(|it| it.is_done && it.modified_ms == Some(file.modified_ms)) {
            return Ok(None);
        }
        self.ledger.check_knows(&file.uri, file.modified_ms)?;
        let (content, crc32) = fetch(&route.lake, file).await?;
        let is_same = |it: &Loaded| {
            it.size == file.size
                && it.crc32.map_or(file.modified_ms <= self.loaded_ms, |it| it == crc32)
        };
        if !known.as_ref().is_none_or(is_same) {
            return Err(Error::needs_repair(
                "it has changed since it was loaded. Leave it out, or give it another name to \
                 load all of it as new rows.",
            ));
        }
        let is_settled =
            file.uri.starts_with("s3://") && route.env().now_ms() - file.modified_ms > SETTLED_MS;
        let (size, modified_ms) = (file.size, is_settled.then_some(file.modified_ms));
        let loaded = Loaded { size, crc32: Some(crc32), modified_ms, ..known.unwrap_or_default() };
        self.ledger.set(&file.uri, loaded.clone())?;
        if loaded.is_done {
            return Ok(None);
        }
        let decoder = route.row_decoder(route.spec.value_fields())?;
        let (reader, decoder) = match FileReader::of_parquet(&content)? {
            Some((reader, columns)) => (reader, decoder.for_rows_of(&columns)),
            None => (FileReader::of_text(content, &file.uri, route, self.csv).await?, decoder),
        };
        let origin = Origin::new(self.id.clone(), &file.uri, decoder.into());
        Ok(Some((reader.skip(route.env(), loaded.records).await?, origin, loaded)))
    }

    async fn read(&mut self, file: &ObjectInfo) -> Result<Option<SourceBatch>> {
        if self.open.is_none() {
            self.open = self.open(file).await?;
        }
        let Some((reader, origin, loaded)) = self.open.take() else { return Ok(None) };
        let (content, reader) = reader.next(self.route.env()).await?;
        if let Some(line) = reader.unfinished_line() {
            return Err(Error::invalid(format_args!(
                "it is cut off in line {line}. Export it again, or end that line with a newline."
            )));
        }
        let loaded = Loaded { records: reader.count, is_done: content.is_none(), ..loaded };
        self.ledger.set(&file.uri, loaded.clone())?;
        let Some(content) = content else { return Ok(None) };
        (self.open, self.has_new_records) = (Some((reader, origin.clone(), loaded)), true);
        Ok(Some(SourceBatch { origin, content }))
    }
}

#[async_trait]
impl Source for Backfill<'_> {
    fn ids(&self) -> Vec<SourceId> {
        vec![self.id.clone()]
    }

    async fn seek(&mut self, position: &Position) -> Result<()> {
        self.ledger = Ledger::load(&self.route.lake, position, &self.id).await?;
        self.loaded_ms = position.partition(&self.id.to_string(), 0).map_or(0, |at| at.ingested_ms);
        (self.next_file, self.open) = (0, None);
        Ok(())
    }

    async fn poll(&mut self) -> Result<(Vec<SourceBatch>, Then)> {
        let Some(file) = self.files.get(self.next_file).cloned() else {
            return Ok((Vec::new(), Then::End));
        };
        let batch = self.read(&file).await.map_err(|error| error.during(&file.uri))?;
        self.next_file += usize::from(batch.is_none());
        Ok((Vec::from_iter(batch), Then::MayCommit))
    }

    /// Without new records, the next run finds the ends of these files again at no harm.
    async fn checkpoint(&mut self) -> Result<Vec<(SourceId, Move)>> {
        let has_moved = std::mem::take(&mut self.has_new_records);
        Ok(Vec::from_iter(has_moved.then(|| (self.id.clone(), Move::Ledger(self.ledger.clone())))))
    }
}

/// The file or a copy of it, and the checksum of its bytes.
async fn fetch(lake: &Lake, info: &ObjectInfo) -> Result<(File, u32)> {
    let mut file = match info.uri.strip_prefix("file://") {
        Some(path) => File::open(path).or_invalid("cannot open it")?,
        None => {
            const FAILED: &str = "cannot keep a temporary copy";
            let mut copy = tempfile::tempfile().or_internal(FAILED)?;
            for start in (0..info.size).step_by(DOWNLOAD_BYTES as usize) {
                let part =
                    lake.storage().get_range(&info.uri, start..start + DOWNLOAD_BYTES).await?;
                copy.write_all(&part).or_internal(FAILED)?;
            }
            copy
        }
    };
    let sum = move || crc32(&mut file).map(|sum| (file, sum)).or_invalid("cannot read it");
    blocking(lake.env(), sum).await
}

fn crc32(file: &mut File) -> std::io::Result<u32> {
    let (mut hasher, mut block) = (crc32fast::Hasher::new(), vec![0; 1 << 16]);
    file.rewind()?;
    loop {
        match file.read(&mut block)? {
            0 => return Ok(hasher.finalize()),
            count => hasher.update(&block[..count]),
        }
    }
}

/// In a folder, names that begin with `_` or `.` are other tools' bookkeeping.
async fn files_at(lake: &Lake, location: &str) -> Result<Vec<ObjectInfo>> {
    let uri = match canonical_uri(location) {
        uri if uri.starts_with("s3://") => uri.trim_end_matches('/').to_owned(),
        _ => {
            let path = std::fs::canonicalize(location.trim_start_matches("file://"))
                .or_invalid(format_args!("cannot read {location}"))?;
            let uri = format!("file://{}", path.display());
            match path.metadata().or_invalid(format_args!("cannot read {location}"))? {
                file if file.is_file() => {
                    let since =
                        file.modified().ok().and_then(|at| at.duration_since(UNIX_EPOCH).ok());
                    let modified_ms = since.map_or(0, |since| since.as_millis() as i64);
                    return Ok(vec![ObjectInfo { uri, size: file.len(), modified_ms }]);
                }
                _ => uri,
            }
        }
    };
    let mut files = lake.storage().list(&format!("{uri}/")).await?;
    files.retain(|file| {
        !file.uri[uri.len()..].split('/').any(|name| name.starts_with(['_', '.']))
            && !file.uri.ends_with('/')
    });
    if files.is_empty()
        && let Some((folder, _)) = uri
            .rsplit_once('/')
            .filter(|(folder, _)| folder.len() > "s3://".len() && uri.starts_with("s3://"))
    {
        match lake.storage().get_range(&uri, 0..1).await {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            _ => files.extend(
                lake.storage()
                    .list(&format!("{folder}/"))
                    .await?
                    .into_iter()
                    .filter(|file| file.uri == uri),
            ),
        }
    }
    match files.is_empty() {
        true => Err(Error::not_found(format_args!("{location} holds no files"))),
        false => Ok(files),
    }
}
