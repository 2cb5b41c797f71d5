//! Compares a table with the database's, while both take writes.
//!
//! Rows are summed by ranges of their keys' hashes, and only the ranges that differ are read by
//! key. A key that differs may just have changed, so it counts only if the database has the same
//! row before and after the pipeline has caught up, twice in a row.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::compute::{filter_record_batch, is_null};
use arrow::row::{RowConverter, SortField};
use foldhash::quality::FixedState;
use frazil_base::{Context, Error, Result};
use frazil_definitions::TableRef;
use frazil_keyed::{Keeping, Live, LiveScan};
use frazil_lake::Table;
use frazil_lake::columns::{DELETED_AT, OP};
use frazil_postgres::{Key, Ledger, QualifiedName, Scan};
use futures::{TryStreamExt, stream};
use serde::Serialize;

use super::pull::Repairs;
use crate::chunk::Chunk;
use crate::driver::Pull;
use crate::ingestor::Ingestor;
use crate::route::Route;
use crate::source::Content;
use crate::sources::DatabaseTable;

const RANGES: usize = 1 << 20;
const KEYS_AT_ONCE: u64 = 500_000;
/// It stops looking once it has found so many.
const MOST_KEYS: usize = 10_000;
const ROUNDS: usize = 5;
const MEMORY_BYTES: usize = 256 << 20;
const FAILED: &str = "cannot compare rows";

#[derive(Clone, Debug, Serialize)]
pub struct Verified {
    pub table: TableRef,
    pub source: String,
    /// In the database.
    pub rows: u64,
    pub key: Vec<String>,
    /// The keys whose rows differ, or that only one side has.
    pub differing: Vec<Key>,
    /// Whether there may be more of them.
    pub is_cut_short: bool,
    /// How many rows changed between every two looks at them, and so could not be compared.
    pub changing: usize,
}

/// The sum of the hashes of the rows with each key.
type Hashes = BTreeMap<Key, u64>;

impl Ingestor {
    /// Catches up, and compares each of `tables` with the database. With none, compares all.
    pub async fn verify(&self, tables: &[String]) -> Result<Vec<Verified>> {
        if self.spec().sink.append_only {
            return Err(Error::invalid("an append_only sink has no rows to compare."));
        }
        self.catch_up(&Repairs::new()).await?;
        let mut verified = Vec::new();
        for route in self.database_routes().await? {
            if tables.is_empty() || tables.iter().any(|table| table == route.topic()) {
                let compared = async { Comparison::open(self, &route).await?.run().await };
                verified.push(compared.await.map_err(|error| error.during(route.spec.table()))?);
            }
        }
        Ok(verified)
    }

    /// Reads the rows that differ from the database again.
    pub async fn repair(&self, verified: &[Verified]) -> Result<()> {
        let repair = |it: &Verified| {
            let names_all =
                !it.is_cut_short && it.differing.iter().all(|key| key.len() == it.key.len());
            (it.source.clone(), names_all.then(|| it.differing.clone()))
        };
        self.catch_up(&verified.iter().filter(|it| !it.differing.is_empty()).map(repair).collect())
            .await
    }

    pub(crate) async fn catch_up(&self, repairs: &Repairs) -> Result<()> {
        self.check_running()?;
        self.pull_database(repairs, &Pull::default()).await?;
        match self.copying().await?.first() {
            None => Ok(()),
            Some(table) => Err(Error::unavailable(format_args!(
                "the copy of {table} waits for an open transaction. Try again once that has ended."
            ))),
        }
    }
}

struct Comparison<'a> {
    ingestor: &'a Ingestor,
    route: &'a Route,
    scan: Scan,
    source: DatabaseTable,
    changelog: Table,
    /// Those that the pipeline writes, and its key in the order of the database's.
    columns: Vec<String>,
    key: Vec<String>,
}

impl<'a> Comparison<'a> {
    async fn open(ingestor: &'a Ingestor, route: &'a Arc<Route>) -> Result<Self> {
        let (changelog, name) = (route.table().await?, QualifiedName::parse(route.topic()));
        let (changelog, name) = changelog.zip(name).ok_or_else(altered)?;
        let source = DatabaseTable::new(route, Some(&changelog))?;
        let (settings, record) =
            (ingestor.database_settings().await?, ingestor.ledger().load().await?);
        let (names, mark) =
            (record.map(|record| record.names), source.committed(Some(&changelog)).mark);
        let scan = Scan::open(&settings, names.as_ref(), &name, mark.as_deref()).await?;
        let mut comparison =
            Self { ingestor, route, scan, source, changelog, columns: Vec::new(), key: Vec::new() };
        comparison.as_written(&RecordBatch::new_empty(comparison.scan.columns().schema())).await?;
        Ok(comparison)
    }

    /// What the pipeline makes of rows of the database. It learns the columns from the first call.
    async fn as_written(&mut self, rows: &RecordBatch) -> Result<Option<RecordBatch>> {
        let batch = self.source.read(self.scan.columns(), rows)?;
        let Content::Changes(stated, rows, changes) = batch.content else { return Err(altered()) };
        if self.changelog.property(&self.route.stated_property()) != Some(&stated.text) {
            return Err(altered());
        }
        self.route.fetch_hash_key().await?;
        let plan = self.route.plan_for(stated.shape.clone(), Some(&self.changelog), false).await?;
        if let Some(transform) = plan.transform.as_ref().filter(|_| self.key.is_empty()) {
            self.columns = transform.columns.iter().map(|column| column.name().clone()).collect();
            self.key = transform.key.clone();
        }
        let chunk = Chunk::of_changes(batch.origin, stated, rows, changes, Default::default());
        let Some(rows) = plan.convert(&chunk, &self.changelog, self.route.env().now_ms())?.rows
        else {
            return Ok(None);
        };
        // A row that the WHERE leaves out has become a delete.
        let ops = rows
            .column_by_name(OP)
            .and_then(|ops| ops.as_string_opt::<i32>())
            .ok_or_else(altered)?;
        let is_kept = BooleanArray::from_iter(ops.iter().map(|op| Some(op != Some("d"))));
        filter_record_batch(&rows, &is_kept).map(Some).or_internal(FAILED)
    }

    async fn each_in_database(
        &mut self,
        mut take: impl FnMut(Hashed) -> Result<()> + Send,
    ) -> Result<()> {
        self.scan.rewind();
        while let Some(rows) = self.scan.next().await? {
            if let Some(rows) = self.as_written(&rows).await? {
                take(Hashed::new(rows, &self.key, &self.columns)?)?;
            }
        }
        Ok(())
    }

    async fn each_in_lake(
        &mut self,
        mut take: impl FnMut(Hashed) -> Result<()> + Send,
    ) -> Result<()> {
        let live = Live::open(self.route.lake.existing_table(&self.route.spec.table().name).await?)
            .await?;
        let schema = live.schema();
        let columns = self.columns.iter().map(|name| schema.index_of(name).map_err(|_| altered()));
        let deleted_at =
            schema.index_of(DELETED_AT).ok().filter(|_| Keeping::of(live.changelog()).is_soft);
        let scan = LiveScan {
            columns: columns.chain(deleted_at.map(Ok)).collect::<Result<_>>()?,
            partitions: 1,
            memory_bytes: MEMORY_BYTES,
            keep: None,
        };
        let mut batches = stream::select_all(live.scan(scan));
        while let Some(mut rows) = batches.try_next().await? {
            if let Some(times) = rows.columns().last().filter(|_| deleted_at.is_some()) {
                rows = is_null(times)
                    .and_then(|stays| filter_record_batch(&rows, &stays))
                    .or_internal(FAILED)?;
            }
            take(Hashed::new(rows, &self.key, &self.columns)?)?;
        }
        Ok(())
    }

    async fn run(mut self) -> Result<Verified> {
        let (mut sums, mut rows) = (vec![0_u64; RANGES], 0);
        let mut add = |hashed: Hashed, sign: u64| {
            let each = hashed.ranges.iter().zip(&hashed.hashes);
            each.for_each(|(range, hash)| {
                sums[*range] = sums[*range].wrapping_add(hash.wrapping_mul(sign))
            });
            rows += if sign == 1 { hashed.hashes.len() as u64 } else { 0 };
            Ok(())
        };
        self.each_in_lake(|hashed| add(hashed, u64::MAX)).await?;
        self.each_in_database(|hashed| add(hashed, 1)).await?;

        let unequal = Vec::from_iter((0..RANGES).filter(|range| sums[*range] != 0));
        let (table, source) = (self.route.spec.table().clone(), self.route.topic().to_owned());
        let key = self.key.clone();
        let mut verified = Verified {
            table,
            source,
            rows,
            key,
            differing: Vec::new(),
            is_cut_short: false,
            changing: 0,
        };
        for ranges in unequal.chunks((KEYS_AT_ONCE / (rows / RANGES as u64 + 2)).max(1) as usize) {
            if verified.differing.len() >= MOST_KEYS {
                verified.is_cut_short = true;
                break;
            }
            let suspects = self.unequal_keys(ranges).await?;
            self.judge(suspects, &mut verified).await?;
        }
        self.scan.close().await;
        Ok(verified)
    }

    async fn unequal_keys(&mut self, ranges: &[usize]) -> Result<Vec<Key>> {
        let (key, mut in_lake, mut in_database) = (self.key.clone(), Hashes::new(), Hashes::new());
        let is_wanted = |range: &usize| ranges.binary_search(range).is_ok();
        self.each_in_lake(|hashed| hashed.add_to(&mut in_lake, &key, is_wanted)).await?;
        self.each_in_database(|hashed| hashed.add_to(&mut in_database, &key, is_wanted)).await?;
        in_database.retain(|key, hash| in_lake.remove(key) != Some(*hash));
        Ok(in_database.into_keys().chain(in_lake.into_keys()).collect())
    }

    async fn in_database(&mut self, keys: &[Key]) -> Result<Hashes> {
        // Another engine may have written a row with a NULL in its key.
        let whole = Vec::from_iter(keys.iter().filter(|key| key.len() == self.key.len()).cloned());
        let (mut rest, mut hashes) = (&whole[..], Hashes::new());
        while !rest.is_empty() {
            let rows = self.scan.rows_of(&mut rest).await?;
            if let Some(rows) = self.as_written(&rows).await? {
                Hashed::new(rows, &self.key, &self.columns)?.add_to(
                    &mut hashes,
                    &self.key,
                    |_| true,
                )?;
            }
        }
        Ok(hashes)
    }

    async fn judge(&mut self, suspects: Vec<Key>, verified: &mut Verified) -> Result<()> {
        // For each, whether it differed steadily in the last round.
        let mut suspects = BTreeMap::from_iter(suspects.into_iter().map(|key| (key, false)));
        for _ in 0..ROUNDS {
            if suspects.is_empty() {
                break;
            }
            let keys = Vec::from_iter(suspects.keys().cloned());
            let before = self.in_database(&keys).await?;
            self.ingestor.catch_up(&Repairs::new()).await?;
            let (key, mut in_lake) = (self.key.clone(), Hashes::new());
            self.each_in_lake(|hashed| {
                let mut all = Hashes::new();
                hashed.add_to(&mut all, &key, |_| true)?;
                for (key, hash) in all.into_iter().filter(|(key, _)| suspects.contains_key(key)) {
                    add(&mut in_lake, key, hash);
                }
                Ok(())
            })
            .await?;
            let after = self.in_database(&keys).await?;
            suspects.retain(|key, differed| {
                let (before, ours, after) = (before.get(key), in_lake.get(key), after.get(key));
                let differs = before == after && ours != after;
                if differs && *differed {
                    verified.differing.push(key.clone());
                    return false;
                }
                *differed = differs;
                ours != before && ours != after
            });
        }
        verified.changing += suspects.len();
        Ok(())
    }
}

fn altered() -> Error {
    Error::unavailable("its columns changed while it was compared. Try again.")
}

fn add(hashes: &mut Hashes, key: Key, hash: u64) {
    let sum = hashes.entry(key).or_default();
    *sum = sum.wrapping_add(hash);
}

/// Rows, each with the range of its key and the hash of its values.
struct Hashed {
    rows: RecordBatch,
    ranges: Vec<usize>,
    hashes: Vec<u64>,
}

impl Hashed {
    fn new(rows: RecordBatch, key: &[String], columns: &[String]) -> Result<Self> {
        let hashes_of = |names: &[String]| {
            let columns: Option<Vec<ArrayRef>> =
                names.iter().map(|it| rows.column_by_name(it).cloned()).collect();
            let columns = columns.ok_or_else(altered)?;
            let fields = columns.iter().map(|column| SortField::new(column.data_type().clone()));
            let converter = RowConverter::new(fields.collect()).or_internal(FAILED)?;
            let encoded = converter.convert_columns(&columns).or_internal(FAILED)?;
            Result::<Vec<_>>::Ok(
                encoded.iter().map(|row| FixedState::default().hash_one(row.data())).collect(),
            )
        };
        let ranges = hashes_of(key)?.into_iter().map(|hash| hash as usize % RANGES).collect();
        Ok(Self { ranges, hashes: hashes_of(columns)?, rows })
    }

    fn add_to(
        &self,
        hashes: &mut Hashes,
        key: &[String],
        is_wanted: impl Fn(&usize) -> bool,
    ) -> Result<()> {
        let wanted =
            BooleanArray::from_iter(self.ranges.iter().map(|range| Some(is_wanted(range))));
        let rows = filter_record_batch(&self.rows, &wanted).or_internal(FAILED)?;
        for (key, row) in Scan::keys_of(&rows, key).into_iter().zip(wanted.values().set_indices()) {
            add(hashes, key, self.hashes[row]);
        }
        Ok(())
    }
}
