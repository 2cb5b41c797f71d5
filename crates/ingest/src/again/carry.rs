//! The rows that a rebuild keeps as they are, since the source no longer has their records or never had.

use std::collections::BTreeMap;

use arrow::array::{Array, BooleanArray, Int64Array, RecordBatch};
use arrow::compute::kernels::cmp::distinct;
use arrow::compute::{cast, filter_record_batch, is_null};
use frazil_base::{Context, Error, Offset, Result, Version};
use frazil_keyed::{Keeping, Live, is_counted, kept_changes};
use frazil_lake::batches::typed;
use frazil_lake::columns::{DELETED_AT, VERSION};
use frazil_lake::{Amendment, Batch, Input, Read, SourceId, Table, offset_of};
use futures::TryStreamExt;
use roaring::RoaringTreemap;

use super::available::Available;
use crate::driver::{AmendmentRows, Versions};
use crate::kafka::PartitionOffsets;
use crate::provenance::{Provenance, log_of};
use crate::route::Route;

const FAILED: &str = "cannot keep rows";

/// The records that a shadow has read.
pub(super) struct Reach {
    /// The name of the source.
    pub log: String,
    /// A partition that it leaves out was read from its beginning.
    pub starts: PartitionOffsets,
    pub available: Available,
    /// Whether those are all that the table ever had of that source.
    pub is_whole: bool,
}

impl Reach {
    pub fn has(&self, partition: i32, offset: Offset) -> bool {
        self.starts.get(&partition).is_none_or(|start| offset >= *start)
            && !self.available.lacks(partition, offset)
    }

    /// Whether the table may have rows that those records do not give.
    pub fn leaves_rows_of(&self, table: &Table) -> bool {
        let gives_rows = |id: &SourceId| {
            !matches!(id.input, Input::Amendment(Amendment::Undo | Amendment::Delete))
        };
        let position = table.position();
        // An erased change may have held values that later ones of its key leave out.
        let lacks_changes =
            position.erasures.is_some() && !table.key().is_empty() && !is_counted(table);
        !self.is_whole
            || lacks_changes
            || position.has_foreign_changes()
            || position.source_ids().filter(gives_rows).any(|id| log_of(&id) != self.log)
    }
}

pub(super) struct Carry<'a> {
    pub route: &'a Route,
    pub reach: &'a Reach,
    pub shadow: &'a Table,
    /// The table, in the columns that it is to have.
    pub staged: &'a Table,
}

impl Carry<'_> {
    fn writer(&self) -> AmendmentRows {
        AmendmentRows::new(self.staged, self.route.spec.pipeline.position_name(), Amendment::Kept)
    }

    /// Rows keep their origins, but for those that lie among the ones read again: readers rely on
    /// `_ingested_at` rising with the offset.
    pub async fn rows_of(&self, table: &Table) -> Result<(Batch, u64)> {
        let (provenance, Reach { log, starts, .. }) = (Provenance::load(table).await?, self.reach);
        let (mut writer, mut apart, mut count) = (self.staged.writer(), self.writer(), 0);
        let landed = self.landed_among_gaps().await?;
        for file in table.files().await? {
            let mut batches = table.read(&file, Read::default());
            while let Some(rows) = batches.try_next().await? {
                let (mut stays, mut moves) = (Vec::new(), Vec::new());
                for origin in provenance.of(&rows)? {
                    let own = origin.filter(|it| it.log == log);
                    let is_read_again = match own.map(|it| (it.partition, it.record)) {
                        None => false,
                        Some((_, None)) if self.reach.is_whole => true,
                        Some((_, None)) => {
                            return Err(Error::invalid(
                                "it is unknown which records a replay has landed, and the source no longer has them all. \
                             DELETE the rows whose _source ends in ~replay, or write to a new table.",
                            ));
                        }
                        Some((partition, Some(record))) => {
                            self.reach.has(partition, record)
                                || landed
                                    .get(&partition)
                                    .is_some_and(|it| it.contains(record.0 as u64))
                        }
                    };
                    let is_among = own.is_some_and(|it| {
                        it.source == log && Some(&it.offset) >= starts.get(&it.partition)
                    });
                    stays.push(!is_read_again && !is_among);
                    moves.push(!is_read_again && is_among);
                }
                let (staying, moving) =
                    (self.only(&rows, stays.into())?, self.only(&rows, moves.into())?);
                count += staying.num_rows() as u64;
                writer.write(&staying).await?;
                apart.write(&moving).await?;
            }
        }
        let count = count + apart.count;
        let mut batch = apart.finish().await?;
        batch.files.extend(writer.finish().await?);
        Ok((batch, count))
    }

    /// The records that the shadow has rows of, though the topic has lost them since.
    async fn landed_among_gaps(&self) -> Result<BTreeMap<i32, RoaringTreemap>> {
        let (mut landed, available) =
            (BTreeMap::<i32, RoaringTreemap>::new(), &self.reach.available);
        if self.reach.starts.keys().all(|partition| available.gaps(*partition) == 0) {
            return Ok(landed);
        }
        let provenance = Provenance::load(self.shadow).await?;
        for file in self.shadow.files().await? {
            let mut batches = self.shadow.read(&file, Read::columns(Provenance::COLUMNS));
            while let Some(rows) = batches.try_next().await? {
                for it in provenance
                    .of(&rows)?
                    .into_iter()
                    .flatten()
                    .filter(|it| available.lacks(it.partition, it.offset))
                {
                    landed.entry(it.partition).or_default().insert(it.offset.0 as u64);
                }
            }
        }
        Ok(landed)
    }

    /// Each row becomes a change below those that were read again, which `lowest` is the first of. So
    /// it stays unless one of them has its key.
    pub async fn changes_of(
        &self,
        live: &Live,
        lowest: Version,
        memory_bytes: usize,
    ) -> Result<(Batch, u64)> {
        let changelog = live.changelog();
        if is_counted(changelog) || is_counted(self.shadow) {
            return Err(Error::invalid(
                "its rows are counted, since its source has no key, and the topic no longer has all their \
                 changes. Take a new Debezium snapshot, which replaces them.",
            ));
        }
        let (slots, key) = (Slots::of(self, changelog).await?, self.shadow.key());
        let is_soft = Keeping::of(changelog).is_soft;
        let drops_deleted =
            is_soft && !self.route.spec.sink.layout.settings.keeping.has_soft_deletes;
        let (mut writer, mut batches, mut count) = (self.writer(), live.rows(memory_bytes), 0);
        while let Some(mut rows) = batches.try_next().await? {
            if let Some(times) = rows.column_by_name(DELETED_AT).filter(|_| drops_deleted) {
                rows = self.only(&rows, is_null(times).or_internal(FAILED)?)?;
            }
            let stays = BooleanArray::from_iter(
                typed::<Int64Array>(&rows, VERSION)?
                    .iter()
                    .map(|it| Some(it.is_none_or(|it| !slots.is_read_again(Version(it))))),
            );
            let rows = self.only(&rows, stays)?;
            let lacks = |name: &&String| {
                rows.num_rows() > 0
                    && rows.column_by_name(name).is_none_or(|it| it.null_count() > 0)
            };
            if let Some(name) = key.iter().find(lacks) {
                return Err(Error::invalid(format_args!(
                    "rows that the topic no longer has lack {name}, of the new key. Fill it at the source and \
                     take a snapshot under the old key, or DELETE those rows."
                )));
            }
            count += rows.num_rows() as u64;
            let place = |version: Version| {
                if slots.is_of_another(version) {
                    version
                } else {
                    version.min(Version(lowest.0 - 1))
                }
            };
            for changes in kept_changes(&rows, &key, is_soft, place)? {
                writer.write(&changes).await?;
            }
        }
        Ok((writer.finish().await?, count))
    }

    /// Fails unless each of these rows keeps its values in the table's new types.
    fn only(&self, rows: &RecordBatch, wanted: BooleanArray) -> Result<RecordBatch> {
        let rows = filter_record_batch(rows, &wanted).or_internal(FAILED)?;
        for (field, values) in rows.schema_ref().fields().iter().zip(rows.columns()) {
            let Ok(new) = self.staged.arrow_schema().field_with_name(field.name()) else {
                continue;
            };
            if new.data_type() == field.data_type()
                || field.data_type().is_nested()
                || values.null_count() == values.len()
            {
                continue;
            }
            let back = cast(values, new.data_type()).and_then(|it| cast(&it, field.data_type()));
            if !back.and_then(|back| distinct(values, &back)).is_ok_and(|it| it.true_count() == 0) {
                return Err(Error::invalid(format_args!(
                    "rows that the source no longer has would lose their values in column {}, as {}. Give it a \
                     type that holds them, or select the new type under another name.",
                    field.name(),
                    frazil_query::output::type_name(new.data_type())
                )));
            }
        }
        Ok(rows)
    }
}

/// Tells by a row's version which partition it came from. Where that is in doubt, the row is kept.
struct Slots {
    /// From these versions on, the rows of a slot are of records that were read again.
    read_from: BTreeMap<i64, Version>,
    /// The last versions of sources whose rows may be newer than those.
    others: BTreeMap<i64, Version>,
}

impl Slots {
    async fn of(carry: &Carry<'_>, changelog: &Table) -> Result<Self> {
        let (position, Reach { log, starts, available, .. }) = (changelog.position(), carry.reach);
        let own_pipeline = carry.route.spec.pipeline.position_name();
        let (mut others, mut doubts, mut undone) = (BTreeMap::new(), BTreeMap::new(), Version(0));
        for (name, _, at) in position.partitions().filter(|(name, ..)| name != log) {
            let (id, last) = (name.parse::<SourceId>()?, at.last_version);
            let raise = |all: &mut BTreeMap<i64, Version>| {
                all.entry(Versions::slot(last))
                    .and_modify(|known| *known = last.max(*known))
                    .or_insert(last);
            };
            raise(&mut doubts);
            match id.input {
                Input::Amendment(_) => undone = undone.max(last),
                Input::Topic(_) if id.pipeline == own_pipeline => {}
                _ => raise(&mut others),
            }
        }
        let mut read_from = BTreeMap::new();
        // A change says which key it replaces, and may need the values of the row. A plain event may now
        // give another key, or none.
        if carry.route.spec.is_keyed_by_sink() {
            let mut firsts = first_versions(changelog, log, starts).await?;
            let again = first_versions(carry.shadow, log, starts).await?;
            for (partition, at) in position.sources.get(log).into_iter().flatten() {
                let start = starts.get(partition).copied().unwrap_or_default();
                if offset_of(&position.floor, log, *partition) > start
                    && let Some(first) = again.get(partition)
                {
                    firsts
                        .entry(*partition)
                        .and_modify(|it| *it = (*first).min(*it))
                        .or_insert(*first);
                }
                let slot = Versions::slot(at.last_version);
                let doubt = undone.max(doubts.get(&slot).copied().unwrap_or_default());
                let first = firsts.get(partition).filter(|_| available.gaps(*partition) <= at.gaps);
                read_from.extend(first.map(|first| (slot, Version(doubt.0 + 1).max(*first))));
            }
        }
        Ok(Self { read_from, others })
    }

    fn is_read_again(&self, version: Version) -> bool {
        self.read_from.get(&Versions::slot(version)).is_some_and(|from| version >= *from)
    }

    fn is_of_another(&self, version: Version) -> bool {
        self.others.get(&Versions::slot(version)).is_some_and(|last| version <= *last)
    }
}

/// The lowest version that each partition of a source has in a changelog, from its start on.
pub(super) async fn first_versions(
    changelog: &Table,
    log: &str,
    starts: &PartitionOffsets,
) -> Result<BTreeMap<i32, Version>> {
    let (provenance, mut firsts) = (Provenance::load(changelog).await?, BTreeMap::new());
    for file in changelog.files().await? {
        let mut batches =
            changelog.read(&file, Read::columns(Provenance::COLUMNS.into_iter().chain([VERSION])));
        while let Some(rows) = batches.try_next().await? {
            let versions: Int64Array = typed(&rows, VERSION)?;
            for (origin, version) in provenance.of(&rows)?.into_iter().zip(versions.values()) {
                if let Some(it) = origin
                    .filter(|it| it.source == log && Some(&it.offset) >= starts.get(&it.partition))
                {
                    let first = firsts.entry(it.partition).or_insert(Version(*version));
                    *first = Version(*version).min(*first);
                }
            }
        }
    }
    Ok(firsts)
}
