//! Deals the changes of a round out to its shards, so that each reads only its own.
//!
//! A shard's own pieces hold its changes in the changelog's order. Shared pieces hold, without their
//! values, the changes that every shard must know of. No table names the objects that hold the
//! pieces, and they go when their round ends.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::buffer::Buffer;
use arrow::compute::{concat_batches, filter_record_batch, take_record_batch};
use arrow::error::ArrowError;
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::StreamWriter;
use frazil_base::{Context, Error, ErrorKind, Result};
use frazil_lake::batches::{BATCH_BYTES, bytes_held, columns_of, runs_within};
use frazil_lake::storage::ObjectInfo;
use frazil_lake::{KeyIndex, Kind, Lake, ScanFile, Table, TableKind};
use futures::future::{BoxFuture, ok};
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};
use zstd::bulk::Compressor;

use crate::changes::{Changes, key_index};
use crate::rows::Projection;
use crate::shard::Shard;
use crate::window::Window;

/// Of the changes that go into one object, as they are in memory.
const MOST_HELD_BYTES: usize = 256 << 20;
const PIECES_AT_ONCE: usize = 4;
const FAILED: &str = "cannot shuffle changes";

/// One batch in Arrow's stream format, compressed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Piece {
    uri: String,
    bytes: Range<u64>,
    decoded_bytes: usize,
}

/// What one shard reads.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Pieces {
    pub own: Vec<Piece>,
    pub shared: Vec<Piece>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Shuffled {
    /// Each with the index of its shard, unless it is shared.
    pub pieces: Vec<(Option<usize>, Piece)>,
    pub files: usize,
    pub changes: u64,
}

/// A batch whose rows are in order of shard.
struct Dealt {
    batch: RecordBatch,
    /// The rows of shard `n` are at `starts[n]..starts[n + 1]`.
    starts: Vec<usize>,
    shared: RecordBatch,
}

impl Dealt {
    /// With about their bytes.
    fn rows_of(&self, shard: Option<usize>) -> (RecordBatch, usize) {
        let Some(shard) = shard else { return (self.shared.clone(), bytes_held(&self.shared)) };
        let (start, rows) = (self.starts[shard], self.starts[shard + 1] - self.starts[shard]);
        let bytes = bytes_held(&self.batch) * rows / self.batch.num_rows().max(1);
        (self.batch.slice(start, rows), bytes)
    }
}

/// A new one for a round of `table`. Its name tells which erasures the round knew of.
pub(crate) fn new_folder(table: &Table) -> String {
    format!("{}{}/", start_of_folders(table), table.env().uuid())
}

fn start_of_folders(table: &Table) -> String {
    table
        .lake()
        .path(Kind::Shuffle, format_args!("{}/{}-", table.uuid(), table.position().erased_ms))
}

/// What rounds have left that began before the table's last erasure, and so may hold erased rows.
pub async fn shuffled_before_erasure(table: &Table) -> Result<Vec<ObjectInfo>> {
    if table.position().erased_ms == 0 || table.kind() != TableKind::Keyed {
        return Ok(Vec::new());
    }
    let (lake, current) = (table.lake(), start_of_folders(table));
    let folder = lake.path(Kind::Shuffle, format_args!("{}/", table.uuid()));
    let mut objects = lake.storage().list(&folder).await?;
    objects.retain(|object| !object.uri.starts_with(&current));
    Ok(objects)
}

/// Writes the new changes of `files` to `folder`.
pub(crate) async fn shuffle(
    window: &Arc<Window>,
    projection: &Projection,
    (files, shards): (Vec<ScanFile>, Vec<Shard>),
    folder: &str,
    budget: usize,
) -> Result<Shuffled> {
    let changelog = &window.changelog;
    let (mut old_keys, mut carries) =
        (key_index(changelog, &window.key)?, window.merged_carries().await?);
    while let Some(carries) = carries.try_next().await? {
        old_keys.insert(&carries.other_keys(&window.key)?)?;
    }
    let read = Changes::read(changelog, window.key.iter().chain(projection.names_in(changelog)));
    let (key, count) = (window.key.clone(), shards.len());
    let no_values = Changes::columns(changelog, &window.key).len();
    let deal = move |_, changes| deal(changes, &key, no_values, &shards, &old_keys);
    let shuffled = Shuffled { files: files.len(), ..Shuffled::default() };
    let mut batches = window.scan_new(files, read, budget / 2, deal);
    let (mut held, mut held_bytes) = (Vec::new(), 0);
    let mut writer = PieceWriter {
        lake: changelog.lake().clone(),
        folder,
        shards: count,
        shuffled,
        uploading: ok(()).boxed(),
    };
    while let Some(dealt) = batches.try_next().await? {
        held_bytes += bytes_held(&dealt.batch) + bytes_held(&dealt.shared);
        held.push(dealt);
        if held_bytes >= budget.min(MOST_HELD_BYTES) {
            writer.write(std::mem::take(&mut held)).await?;
            held_bytes = 0;
        }
    }
    writer.write(held).await?;
    writer.uploading.await.map(|()| writer.shuffled)
}

/// Shared are the key changes, and the changes of `old_keys`, from which merged ones took values.
/// The values follow the first `no_values` columns.
fn deal(
    changes: Changes,
    key: &[String],
    no_values: usize,
    shards: &[Shard],
    old_keys: &KeyIndex,
) -> Result<Dealt> {
    let keys = columns_of(&changes.batch, key)?;
    let mut is_shared = Vec::from_iter((0..changes.len()).map(|row| changes.is_key_change(row)));
    if old_keys.count() > 0 {
        old_keys.find(&keys)?.into_iter().for_each(|(row, _)| is_shared[row] = true);
    }
    let shared = changes.batch.project(&Vec::from_iter(0..no_values));
    let shared = shared.and_then(|all| filter_record_batch(&all, &is_shared.into()));

    let mut rows = vec![Vec::new(); shards.len()];
    for (row, holder) in Shard::holders(shards, old_keys, &keys)?.into_iter().enumerate() {
        rows[holder].push(row as u32);
    }
    let mut starts = vec![0];
    rows.iter().for_each(|rows| starts.push(starts[starts.len() - 1] + rows.len()));
    let batch = take_record_batch(&changes.batch, &UInt32Array::from(rows.concat()));
    Ok(Dealt { batch: batch.or_internal(FAILED)?, starts, shared: shared.or_internal(FAILED)? })
}

struct PieceWriter<'a> {
    lake: Lake,
    folder: &'a str,
    shards: usize,
    shuffled: Shuffled,
    /// The last object, while the next is gathered.
    uploading: BoxFuture<'static, Result<()>>,
}

impl PieceWriter<'_> {
    /// Makes one object of them.
    async fn write(&mut self, held: Vec<Dealt>) -> Result<()> {
        let (env, mut work) = (self.lake.env().clone(), Vec::new());
        for shard in (0..self.shards).map(Some).chain([None]) {
            let slices = held.iter().map(|dealt| dealt.rows_of(shard));
            let (slices, sizes): (Vec<_>, Vec<_>) =
                slices.filter(|(rows, _)| rows.num_rows() > 0).unzip();
            let runs = runs_within(BATCH_BYTES, sizes).into_iter();
            work.extend(runs.map(|run| (shard, slices[run].to_vec())));
        }
        self.shuffled.changes += held.into_iter().map(|it| it.batch.num_rows() as u64).sum::<u64>();
        if work.is_empty() {
            return Ok(());
        }
        std::mem::replace(&mut self.uploading, ok(()).boxed()).await?;

        let (uri, at_once) = (format!("{}{}", self.folder, env.uuid()), env.parallelism() + 1);
        let encode = move |(shard, slices): (_, Vec<_>)| {
            env.compute(move || Ok((shard, encode(&slices).or_internal(FAILED)?)))
        };
        let mut encoded = stream::iter(work).map(encode).buffered(at_once).boxed();
        let mut content = Vec::new();
        while let Some((shard, (piece, decoded_bytes))) = encoded.try_next().await? {
            let bytes = content.len() as u64..(content.len() + piece.len()) as u64;
            self.shuffled.pieces.push((shard, Piece { uri: uri.clone(), bytes, decoded_bytes }));
            content.extend_from_slice(&piece);
        }
        let lake = self.lake.clone();
        self.uploading =
            self.lake.env().spawn(async move { lake.storage().put(&uri, content.into()).await });
        Ok(())
    }
}

/// Also gives its size before it was compressed.
fn encode(slices: &[RecordBatch]) -> Result<(Vec<u8>, usize), ArrowError> {
    let batch = concat_batches(slices[0].schema_ref(), slices)?;
    let mut writer = StreamWriter::try_new(Vec::new(), batch.schema_ref())?;
    writer.write(&batch)?;
    let (stream, mut compressor) = (writer.get_ref(), Compressor::new(1)?);
    compressor.include_checksum(true)?;
    Ok((compressor.compress(stream)?, stream.len()))
}

pub(crate) fn read(lake: &Lake, pieces: &[Piece]) -> BoxStream<'static, Result<Changes>> {
    let lake = lake.clone();
    let read = move |Piece { uri, bytes, decoded_bytes }| {
        let own = lake.clone();
        lake.env().spawn(async move {
            let content = own.storage().get_range(&uri, bytes).await.map_err(unless_removed)?;
            let decode = move || decode(&content, decoded_bytes).or_internal(FAILED);
            Changes::new(own.env().compute(decode).await?)
        })
    };
    stream::iter(pieces.to_vec()).map(read).buffered(PIECES_AT_ONCE).boxed()
}

fn decode(piece: &[u8], decoded_bytes: usize) -> Result<RecordBatch, ArrowError> {
    let mut stream = Buffer::from_vec(zstd::bulk::decompress(piece, decoded_bytes)?);
    let batch = StreamDecoder::new().decode(&mut stream)?;
    let batch = batch.ok_or_else(|| ArrowError::IpcError("a piece has no rows".into()))?;
    // This copies each column out of the one buffer, which the values alone would keep alive.
    concat_batches(batch.schema_ref(), [&batch, &batch.slice(0, 0)])
}

fn unless_removed(error: Error) -> Error {
    match error.kind() {
        ErrorKind::NotFound => Error::unavailable(
            "the shuffled changes of a merge were removed under it, as an erasure does. Nothing \
             was committed: the next run tries again.",
        )
        .caused_by(error),
        _ => error,
    }
}
