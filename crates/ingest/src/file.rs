//! JSON Lines or CSV from a file. The position counts its records and fingerprints them, so a file loaded
//! twice adds nothing, one that grew adds its new lines, and one that changed is refused.

use std::fs::File;
use std::io::Seek;
use std::path::Path;

use bytes::Bytes;
use frazil_base::{Context, Error, Result};
use frazil_formats::files::{self, Conventions, Records};
use frazil_lake::Table;

use crate::convert::Chunk;
use crate::draft::{CHUNK_BYTES, Draft, Outcome, Restarts};
use crate::lane::Lane;
use crate::run::Run;
use crate::{Ingestor, Pull, Summary, sources};

impl Ingestor {
    pub async fn load_file(&self, path: &Path, pull: &Pull) -> Result<Summary> {
        self.check_running()?;
        self.read_file(path, &Run::new(pull)).await
    }

    pub(crate) async fn read_file(&self, path: &Path, run: &Run) -> Result<Summary> {
        let lane = self.only_lane()?;
        let real =
            path.canonicalize().or_invalid(format_args!("cannot read {}", path.display()))?;
        if !real.is_file() {
            return Err(Error::invalid(format_args!(
                "{} is not a plain file. Save the records to one first.",
                path.display()
            )));
        }
        let topic = real.to_string_lossy().into_owned();
        let source = sources::of_file(&lane.spec.pipeline, &topic);
        check_conventions_apply(run.pull.csv, [topic.as_str()])?;
        let decoder = if sources::is_csv_file(&source) {
            lane.backfill_decoder()?
        } else {
            lane.decoder().await?
        };
        let chunk = Chunk { source, topic, partition: 0, records: Default::default(), decoder };
        let (mut table, mut summary, mut restarts) =
            (lane.table().await?, Summary::default(), Restarts::default());
        let loaded = async {
            while let Some(newer) =
                load(&lane, table.take(), &real, &chunk, run, &mut summary).await?
            {
                table = Some(newer);
                restarts.allow(&lane).await?;
            }
            Ok(summary)
        };
        lane.reported(loaded.await.map_err(|error: Error| error.during(path.display()))).await
    }
}

pub(crate) fn check_conventions_apply<'a>(
    conventions: Conventions,
    names: impl IntoIterator<Item = &'a str>,
) -> Result<()> {
    if conventions == Conventions::default() || names.into_iter().any(files::is_csv) {
        return Ok(());
    }
    Err(Error::invalid("--decimal-separator and --date-order are for files named *.csv or *.tsv."))
}

/// Returns a newer table if another run moved the position first.
async fn load(
    lane: &Lane,
    mut table: Option<Table>,
    path: &Path,
    chunk: &Chunk,
    run: &Run,
    summary: &mut Summary,
) -> Result<Option<Table>> {
    let file = File::open(path).or_invalid("cannot open it")?;
    let mut reader = Reader::of_text(file, &chunk.topic, lane, run.pull.csv).await?;
    if let Some(at) = table.as_ref().and_then(|table| table.position().partition(&chunk.source, 0))
    {
        while reader.count < at.next.0 as u64
            && !reader.next((at.next.0 as u64 - reader.count) as usize).await?.is_empty()
        {}
        if reader.count < at.next.0 as u64 || at.mark != Some(reader.fingerprint()) {
            return Err(Error::needs_repair(format_args!(
                "its first {} records were loaded before, and have changed since. Nothing was \
                 loaded. To load all of it as new records, give the file another name.",
                at.next
            )));
        }
        summary.already_covered = reader.count.saturating_sub(summary.records);
    }
    loop {
        let (mut draft, mut has_ended) = (Draft::new(lane, table)?, false);
        while !has_ended && !draft.is_due() {
            let taken = summary.records + draft.records_taken();
            let values =
                if run.must_end(taken) { Vec::new() } else { reader.next(run.room(taken)).await? };
            has_ended = values.is_empty();
            if !has_ended {
                draft.admit_values(chunk, values).await?;
                draft.position(&chunk.source, 0).mark = Some(reader.fingerprint());
            }
        }
        match draft.commit().await? {
            Outcome::Stale(newer) => return Ok(Some(newer)),
            Outcome::Committed(committed, newer) => {
                run.count(summary, &committed);
                table = newer;
            }
        }
        if has_ended {
            if let Some(line) = reader.unfinished_line() {
                tracing::warn!(
                    "line {line} of {} is cut off, and waits until it is complete or ends in a newline",
                    path.display()
                );
            }
            return Ok(None);
        }
    }
}

/// Reads a file's records off the runtime's threads, a chunk at a time.
pub(crate) struct Reader {
    /// Away while a thread reads.
    state: Option<(Source, Fingerprint)>,
    pub count: u64,
}

/// The CRC-32 and the length of the records read so far.
#[derive(Default)]
struct Fingerprint(crc32fast::Hasher, u32);

impl Fingerprint {
    fn add(&mut self, record: &[u8]) {
        self.0.update(record);
        self.1 = self.1.wrapping_add(record.len() as u32);
    }
}

enum Source {
    Text(Records),
    Rows(Box<dyn Iterator<Item = Result<Bytes>> + Send>),
}

impl Reader {
    /// CSV by its name, and otherwise JSON.
    pub(crate) async fn of_text(
        file: File,
        name: &str,
        lane: &Lane,
        conventions: Conventions,
    ) -> Result<Self> {
        let (is_csv, columns) = (files::is_csv(name), lane.spec.value_fields());
        let rewound = move || {
            let again = file.try_clone().and_then(|mut again| again.rewind().map(|()| again));
            again.or_invalid("cannot read it")
        };
        let open = move || match is_csv {
            true => files::open_csv(rewound, &columns, conventions),
            false => files::open_json(rewound()?),
        };
        let records = tokio::task::spawn_blocking(open).await.or_internal("cannot read it")??;
        Ok(Self { state: Some((Source::Text(records), Fingerprint::default())), count: 0 })
    }

    pub(crate) fn of_rows(rows: impl Iterator<Item = Result<Bytes>> + Send + 'static) -> Self {
        Self { state: Some((Source::Rows(Box::new(rows)), Fingerprint::default())), count: 0 }
    }

    /// Gives nothing at the end.
    pub(crate) async fn next(&mut self, most: usize) -> Result<Vec<Bytes>> {
        let (mut source, mut fingerprint) =
            self.state.take().ok_or_else(|| Error::internal("the file was read after an error"))?;
        let read = move || {
            let (mut values, mut bytes) = (Vec::new(), 0);
            while bytes < CHUNK_BYTES && values.len() < most {
                let next = match &mut source {
                    Source::Text(records) => {
                        records.next().map(|record| Ok(record?.value.unwrap_or_default()))
                    }
                    Source::Rows(rows) => rows.next(),
                };
                let Some(value) = next.transpose()? else { break };
                fingerprint.add(&value);
                bytes += value.len() + 1;
                values.push(value);
            }
            Ok::<_, Error>((values, (source, fingerprint)))
        };
        let (values, state) =
            tokio::task::spawn_blocking(read).await.or_invalid("the file is damaged")??;
        self.state = Some(state);
        self.count += values.len() as u64;
        Ok(values)
    }

    /// Of the records read so far.
    fn fingerprint(&self) -> String {
        self.state
            .as_ref()
            .map(|(_, Fingerprint(crc, length))| {
                format!("{:08x}{length:08x}", crc.clone().finalize())
            })
            .unwrap_or_default()
    }

    pub(crate) fn unfinished_line(&self) -> Option<u64> {
        match &self.state {
            Some((Source::Text(records), _)) => records.unfinished_line(),
            _ => None,
        }
    }
}
