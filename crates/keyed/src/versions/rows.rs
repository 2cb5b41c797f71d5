//! Where the versions come from: the changelog, the table, its history, and earlier readings.
//!
//! Only keys and bookkeeping are held while the fold runs. Values are fetched as rows are given.

use std::sync::Arc;

use arrow::array::{
    Array, BooleanArray, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray,
};
use arrow::datatypes::{Schema, SchemaRef};
use frazil_base::{Error, Result, Version};
use frazil_lake::batches::typed;
use frazil_lake::columns::{
    HISTORY_SUFFIX, INGESTED_AT, OFFSET, OP, PARTITION, VALID_FROM, VALID_TO, VERSION,
    is_bookkeeping,
};
use frazil_lake::settings::HISTORY;
use frazil_lake::{Alteration, BatchStream, ScanFile, Table, TableKind};
use futures::{StreamExt, TryStreamExt, stream};

use super::reading::{Part, Reading, Sought};
use crate::changes::BYTES_PER_CHANGE;
use crate::dropped::DroppedChanges;
use crate::fold::{Op, Origin};
use crate::keeping::time_field;
use crate::pin::{fold_state, following, is_counted, key_of, merged_cursor};
use crate::state::InPosition;
use crate::window::former_table;

pub(super) fn has_history(changelog: &Table) -> bool {
    changelog.property(HISTORY).is_some() && !is_counted(changelog)
}

/// Also one that is no longer kept up.
pub async fn history_of(keyed: &Table) -> Result<Option<Table>> {
    let history = keyed.lake().table(&keyed.name().with_suffix(HISTORY_SUFFIX)).await?;
    Ok(history.filter(|table| table.kind() == TableKind::History))
}

/// What gives a history the columns of its changelog.
pub(super) fn following_changelog(changelog: &Table, history: Option<&Table>) -> Alteration {
    let own = changelog.arrow_schema().fields().iter();
    let own = own.filter(|it| it.name() == VERSION || !is_bookkeeping(it.name())).cloned();
    let span = [VALID_FROM, VALID_TO].map(|name| Arc::new(time_field(name)));
    let mut alteration = changelog.alteration_for_copy(own.chain(span).collect());
    let stored = history.iter().flat_map(|it| it.arrow_schema().fields()).map(|it| it.name());
    let is_gone = |name: &&String| {
        alteration.columns.find(name).is_none() && !alteration.renamed.contains_key(*name)
    };
    alteration.dropped = stored.filter(is_gone).cloned().collect();
    alteration
}

/// A version has the changelog's columns without its offsets, plus `_valid_from` and `_valid_to`.
/// Deletes and TRUNCATEs are among them, since later changes are judged by those.
#[derive(Clone)]
pub struct RowVersions {
    pub keyed: Table,
    /// Loaded after `keyed`, so that it is not behind it.
    pub changelog: Table,
    key: Vec<String>,
    schema: SchemaRef,
}

impl RowVersions {
    pub fn new(keyed: &Table, changelog: Table) -> Result<Self> {
        if is_counted(&changelog) {
            return Err(Error::invalid(format_args!(
                "the source of {} has no key, so its rows have no versions for a temporal join. \
                 Declare a PRIMARY KEY, or join it without FOR SYSTEM_TIME.",
                keyed.name()
            )));
        }
        let stored = changelog.arrow_schema().fields().iter();
        let stored = stored.filter(|it| ![PARTITION, OFFSET, INGESTED_AT].contains(&&**it.name()));
        let span = [VALID_FROM, VALID_TO].map(time_field);
        let fields = stored.map(|field| (**field).clone().with_nullable(true)).chain(span);
        let (schema, keyed) =
            (Arc::new(Schema::new(Vec::from_iter(fields))), following(keyed, &changelog)?);
        Ok(Self { key: key_of(&keyed, &changelog), keyed, changelog, schema })
    }

    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    pub fn key(&self) -> &[String] {
        &self.key
    }

    /// All versions that the table, its changelog, its history and `earlier` know of, in some of
    /// their `columns`. It reads them once for each part of the keys that fits in `memory_bytes`.
    pub fn read(
        &self,
        columns: SchemaRef,
        earlier: Option<Table>,
        memory_bytes: usize,
    ) -> BatchStream {
        let this = self.clone();
        let start = async move {
            let history = this.history().await?;
            let (reading, shards) =
                this.reading(columns, earlier, history, None, memory_bytes).await?;
            reading.versions(shards).await
        };
        stream::once(start).try_flatten().boxed()
    }

    /// In the changelog's columns.
    async fn history(&self) -> Result<Option<Table>> {
        if !has_history(&self.changelog) {
            return Ok(None);
        }
        let following = |it: Table| it.as_altered(&following_changelog(&self.changelog, Some(&it)));
        history_of(&self.keyed).await?.map(following).transpose().map_err(|error| {
            error.during("its history has yet to follow a rebuild. Run `frazil compact`")
        })
    }

    /// With the number of its shards.
    pub(super) async fn reading(
        &self,
        columns: SchemaRef,
        earlier: Option<Table>,
        history: Option<Table>,
        sought: Option<Sought>,
        memory_bytes: usize,
    ) -> Result<(Reading, u64)> {
        let Self { keyed, changelog, .. } = self;
        let is_rebuilt = changelog.is_rebuilt_since(&merged_cursor(keyed));
        let mut tables = vec![(Origin::New, changelog.clone())];
        tables.extend((!is_rebuilt).then(|| (Origin::Row, keyed.clone())));
        tables.extend(earlier.into_iter().chain(history).map(|table| (Origin::Versioned, table)));
        let (mut parts, mut rows) = (Vec::new(), 0);
        for (origin, table) in tables {
            let files = table.files().await?;
            let may_have = |file: &&ScanFile| {
                sought.as_ref().is_none_or(|it| it.locator.may_be_in(&table, file))
            };
            rows += files.iter().filter(may_have).map(ScanFile::rows).sum::<u64>();
            parts.push((origin, Part::Files(table, files)));
        }
        if !changelog.position().floor.is_empty()
            && let Some(former) =
                former_table(keyed, changelog, &fold_state(keyed, changelog)?.truncations)?
        {
            let files = former.files().await?;
            parts.push((Origin::FormerRow, Part::Files(former, files)));
        }
        let mut reading = self.reading_of(columns, parts)?;
        let merged = Some(changelog.followed(&merged_cursor(keyed)));
        let merged = merged.filter(|merged| merged.table == Some(changelog.uuid()));
        (reading.merged, reading.sought) =
            (merged.map(|it| it.offsets).unwrap_or_default(), sought);
        Ok((reading, rows.div_ceil((memory_bytes / BYTES_PER_CHANGE).max(1) as u64).max(1)))
    }

    fn reading_of(&self, columns: SchemaRef, parts: Vec<(Origin, Part)>) -> Result<Reading> {
        let Self { keyed, changelog, key, .. } = self;
        let applied = fold_state(keyed, changelog)?.truncations;
        let dropped = DroppedChanges::load(changelog.position())?;
        Reading::new((keyed, changelog, key), applied, dropped, columns, parts)
    }

    /// What `earlier` versions become with `changes`. Every version of each key that occurs must be
    /// there, those of the keys that it took values from, and every TRUNCATE.
    pub async fn extend(
        &self,
        earlier: &[RecordBatch],
        changes: &[RecordBatch],
    ) -> Result<BatchStream> {
        let parts = [(Origin::New, changes), (Origin::Versioned, earlier)];
        let parts = parts.map(|(origin, batches)| (origin, Part::Batches(batches.to_vec())));
        self.reading_of(self.schema.clone(), parts.into())?.versions(1).await
    }

    /// The highest version that the changelog has dropped. No version above it is ever obsolete.
    pub fn horizon(&self) -> Result<Version> {
        Ok(DroppedChanges::load(self.changelog.position())?.horizon())
    }

    /// Which of `versions` bear neither on any row from `time_us` on, nor on a change still to come.
    pub fn obsolete(&self, versions: &RecordBatch, time_us: i64) -> Result<BooleanArray> {
        let dropped = DroppedChanges::load(self.changelog.position())?;
        let (ops, numbers) =
            (typed::<StringArray>(versions, OP)?, typed::<Int64Array>(versions, VERSION)?);
        let from: TimestampMicrosecondArray = typed(versions, VALID_FROM)?;
        let to: TimestampMicrosecondArray = typed(versions, VALID_TO)?;
        let is_obsolete = |row: usize| match (Op::of(ops.value(row)), Version(numbers.value(row))) {
            (Some(Op::Delete), version) => from.value(row) <= time_us && dropped.bars(version),
            (_, version) => {
                to.is_valid(row) && to.value(row) <= time_us && version <= dropped.horizon()
            }
        };
        Ok(Vec::from_iter((0..versions.num_rows()).map(is_obsolete)).into())
    }
}
