//! The input of one fold: a version of the table, and the changes from its position up to an end.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, RecordBatch};
use frazil_base::{Error, Offset, Result, SnapshotId, Version};
use frazil_lake::columns::{DELETED_AT, LOG_POSITION, PARTITION, SHARD, VERSION};
use frazil_lake::{
    Appended, Cursor, OpenFile, Read, ScanFile, Table, each_offset, id_of, offset_of,
};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use crate::changes::{Changes, may_have_key_changes, row_in_file, shards_in, span};
use crate::dropped::DroppedChanges;
use crate::fold::{NEAR_VERSIONS, Origin, Truncation, Truncations};
use crate::keeping::Keeping;
use crate::pin::{Pin, fold_state, how_to_rebuild, merged_cursor};
use crate::state::{FoldState, InPosition};

const DAY_MS: i64 = 86_400_000;
const HOLD_PREFIX: &str = "key changes, day ";

/// Says which parts of a keyed table may hold rows that a query wants.
pub trait Pruning: Send + Sync {
    fn keeps(&self, file: &ScanFile) -> bool;

    /// In rising order.
    fn row_groups(&self, file: &ScanFile, open: &OpenFile) -> Vec<usize>;

    /// For each row of the key's columns, whether a row with that key may be wanted. `None` is all.
    fn keeps_keys(&self, key: &[ArrayRef]) -> Option<BooleanArray>;
}

pub(crate) struct Window {
    pub table: Table,
    pub changelog: Table,
    pub key: Vec<String>,
    pub keeping: Keeping,
    /// Whether every row of the table goes.
    pub starts_over: bool,
    pub from: Cursor,
    pub to: Cursor,
    /// For what a new TRUNCATE empties, the fold starts from nothing, and takes again the merged
    /// changes that came after it.
    pub emptied: Truncations,
    /// The table's files that count: none when starting over.
    pub rows: Vec<ScanFile>,
    /// The changelog's files that may hold changes to take.
    pub changes: Vec<ScanFile>,
    pub part: Appended,
    pub state: FoldState,
    /// The highest version that retention has dropped.
    pub horizon: Version,
    /// The fold need not name the rows to remove from the parts that this rules out, nor be right
    /// about the keys that it rules out.
    pub pruning: Option<Arc<dyn Pruning>>,
}

impl Window {
    /// `truncations` is what [`truncations`] gave.
    pub async fn new(pin: &Pin, part: &Appended, truncations: Truncations) -> Result<Self> {
        let (table, changelog) = (pin.table.clone(), pin.changelog.clone());
        let (dropped, state) =
            (DroppedChanges::load(changelog.position())?, fold_state(&table, &changelog)?);
        let emptied = truncations.since(&state.truncations);
        let kept = if emptied.whole.is_some() { FoldState::default() } else { state };
        let keeping = Keeping::of(&changelog);
        let starts_over = pin.is_rebuilt || emptied.whole.is_some() && !keeping.is_soft;
        let mut window = Self {
            keeping,
            starts_over,
            key: pin.key.clone(),
            from: pin.merged.clone(),
            to: part.end().clone(),
            rows: if starts_over { Vec::new() } else { table.files().await? },
            changes: part.files.clone(),
            part: part.clone(),
            state: FoldState { truncations, ..kept },
            horizon: dropped.horizon(),
            pruning: None,
            emptied,
            table,
            changelog,
        };
        if window.from.table.is_some()
            && window.emptied.all().any(|it| dropped.may_follow(&window.changelog, it))
        {
            let name = window.table.name();
            return Err(Error::needs_repair(format_args!(
                "a TRUNCATE reached table {name} so late that changelog.retention had dropped \
                 changes which came after it. Raise that setting, {}",
                how_to_rebuild(name)
            )));
        }
        if window.empties_any() {
            let mut files = window.changelog.files().await?;
            files.retain(|file| {
                window.emptied.all().any(|truncation| window.may_follow(file, truncation))
                    || window.emptied.whole.is_none()
                        && part.files.iter().any(|it| it.path() == file.path())
            });
            window.changes = files;
        }
        Ok(window)
    }

    fn may_follow(&self, file: &ScanFile, truncation: &Truncation) -> bool {
        let (rank, partition) = (truncation.rank, i64::from(truncation.partition));
        let span = |column| span(&self.changelog, file, column);
        span(VERSION).1 > rank.version.0.saturating_sub(NEAR_VERSIONS)
            || match rank.log_position {
                Some(at) => span(LOG_POSITION).1 >= at,
                None => span(PARTITION) != (partition, partition),
            }
    }

    /// Whether a record is the first of its partition that is not merged.
    pub fn is_first(&self, (source, partition, offset): (&str, i32, Offset)) -> bool {
        offset == offset_of(&self.from.offsets, source, partition)
    }

    fn empties_any(&self) -> bool {
        self.emptied.all().next().is_some()
    }

    /// Whether a row of the table, read with its key, goes by a new TRUNCATE. One that is kept as
    /// deleted stays.
    pub fn is_emptied(&self, rows: &RecordBatch, row: usize) -> bool {
        self.empties_any()
            && self.emptied.over(shards_in(rows).map(|it| it.value(row))).next().is_some()
            && !self.keeping.is_deleted(rows, row)
    }

    /// The positions of all such rows, by the index of their file.
    pub async fn emptied_rows(self: &Arc<Self>) -> Result<BTreeMap<usize, Vec<u64>>> {
        let mut emptied = BTreeMap::<usize, Vec<u64>>::new();
        if !self.empties_any() {
            return Ok(emptied);
        }
        let window = self.clone();
        let ids_in = move |file, rows: RecordBatch| {
            let found = (0..rows.num_rows()).filter(|row| window.is_emptied(&rows, *row));
            found.map(|row| row_in_file(&rows, file, row)).collect::<Result<Vec<_>>>()
        };
        let names =
            [SHARD, DELETED_AT, VERSION].into_iter().filter(|it| self.table.column(it).is_ok());
        let read = Read { row_positions: true, ..Read::columns(names) };
        let read = move |_: &_, _: &_| read.clone();
        for id in self.table.scan(self.rows.clone(), usize::MAX, read, ids_in).try_concat().await? {
            emptied.entry(id.input as usize).or_default().push(id.row.into());
        }
        Ok(emptied)
    }

    /// Like [`Table::scan`], over the new changes in some of `changes`.
    pub fn scan_new<T: Send + 'static>(
        self: &Arc<Self>,
        files: Vec<ScanFile>,
        read: Read,
        memory_bytes: usize,
        digest: impl Fn(usize, Changes) -> Result<T> + Send + Sync + 'static,
    ) -> BoxStream<'static, Result<T>> {
        let this = self.clone();
        let choose = move |file: &ScanFile, open: &OpenFile| Read {
            row_groups: (!this.empties_any()).then(|| this.part.row_groups(file, open)),
            ..read.clone()
        };
        let this = self.clone();
        let of_new = move |file, batch| digest(file, this.only(Origin::New, Changes::new(batch)?)?);
        self.changelog.scan(files, memory_bytes, choose, of_new)
    }

    /// The merged key changes whose new row took values from the old key.
    pub async fn merged_carries(self: &Arc<Self>) -> Result<BoxStream<'static, Result<Changes>>> {
        let Some(last) = self.state.last_carry.filter(|last| *last > self.horizon) else {
            return Ok(stream::empty().boxed());
        };
        let changelog = &self.changelog;
        let mut files = changelog.files().await?;
        files.retain(|file| {
            span(changelog, file, VERSION).0 <= last.0
                && may_have_key_changes(changelog, file, &self.key)
        });
        let (read, this) = (Changes::read(changelog, &self.key), self.clone());
        let only_carries =
            move |_, batch| this.only(Origin::Merged, Changes::new(batch)?)?.carries();
        Ok(changelog.scan(files, usize::MAX, move |_, _| read.clone(), only_carries))
    }

    /// How the fold sees each row. `None` is a row past the end, or one that a TRUNCATE removed.
    pub fn standings(&self, changes: &Changes) -> Vec<Option<Origin>> {
        let mut known = (None, Offset(0)..Offset(0));
        let standing = |row: usize| {
            let (source, partition, offset) = changes.origin(row);
            if known.0 != Some((source, partition)) {
                let offset = |cursor: &Cursor| offset_of(&cursor.offsets, source, partition);
                known = (Some((source, partition)), offset(&self.from)..offset(&self.to));
            }
            let shard = changes.shard(row);
            let is_out = changes.offsets.is_null(row)
                || offset >= known.1.end
                || self
                    .state
                    .truncations
                    .over(shard)
                    .any(|it| it.removes(source, changes.rank(row)));
            let is_merged = offset < known.1.start && self.emptied.over(shard).next().is_none();
            (!is_out).then_some(if is_merged { Origin::Merged } else { Origin::New })
        };
        (0..changes.len()).map(standing).collect()
    }

    /// The changes of one standing, without TRUNCATEs.
    pub fn only(&self, origin: Origin, changes: Changes) -> Result<Changes> {
        check_order(&self.table, &self.state.truncations, &changes)?;
        let standings = self.standings(&changes).into_iter().enumerate();
        let wanted = standings.map(|(row, is)| is == Some(origin) && changes.op(row).is_some());
        let wanted = BooleanArray::from(wanted.collect::<Vec<_>>());
        changes.filter(&wanted)
    }
}

/// The oldest version of a table since which its changelog has every change, and no TRUNCATE is new.
///
/// It has the rows that merged changes removed, whose values a later change may still need.
pub(crate) fn former_table(
    table: &Table,
    changelog: &Table,
    truncations: &Truncations,
) -> Result<Option<Table>> {
    let Some(current) = table.snapshot() else { return Ok(None) };
    let mut older = table.kept_snapshots();
    older.retain(|snapshot| snapshot.sequence_number() < current.sequence_number());
    for snapshot in older {
        let former = table.at_snapshot(id_of(snapshot))?;
        let merged = merged_cursor(&former);
        let offsets = changelog.followed(&merged).offsets;
        let mut floors = each_offset(&changelog.position().floor);
        if !changelog.is_rebuilt_since(&merged)
            && former.position().epoch == table.position().epoch
            && FoldState::load(former.position())?.truncations == *truncations
            && floors.all(|(source, part, floor)| offset_of(&offsets, source, part) >= floor)
        {
            return Ok(Some(former));
        }
    }
    Ok(None)
}

/// Ingest stops at a TRUNCATE with no log position only if it has seen other partitions.
pub(crate) fn check_order(
    table: &Table,
    truncations: &Truncations,
    changes: &Changes,
) -> Result<()> {
    let Some(truncation) = &truncations.whole else { return Ok(()) };
    let is_unplaced = |row: usize| {
        let (source, partition, _) = changes.origin(row);
        truncation.cannot_place(source, partition, changes.rank(row).version)
    };
    if !(0..changes.len()).any(is_unplaced) {
        return Ok(());
    }
    Err(Error::needs_repair(format_args!(
        "table {} had a TRUNCATE with no position in the source's log, so it is unknown which \
         changes of other partitions it removes. Use a topic with one partition, {}",
        table.name(),
        how_to_rebuild(table.name())
    )))
}

/// The last TRUNCATEs, with those among all unmerged changes.
pub(crate) async fn truncations(pin: &Pin) -> Result<Truncations> {
    // A TRUNCATE has no key, so it can only be in a file with NULL keys.
    let first_key = pin.changelog.column(&pin.key[0])?;
    let mut files = pin.unmerged.files.clone();
    files.retain(|file| file.bounds(first_key).nulls != Some(0));
    let (from, to) = (pin.merged.offsets.clone(), pin.unmerged.end().offsets.clone());
    let truncations_in = move |_, batch| {
        let changes = Changes::new(batch)?;
        let is_unmerged = |(row, _, _): &(usize, _, _)| {
            let (source, partition, offset) = changes.origin(*row);
            (offset_of(&from, source, partition)..offset_of(&to, source, partition))
                .contains(&offset)
        };
        Ok(Vec::from_iter(changes.truncations().filter(is_unmerged)))
    };
    let read = Changes::read(&pin.changelog, []);
    let found = pin.changelog.scan(files, usize::MAX, move |_, _| read.clone(), truncations_in);
    let mut found = found.try_concat().await?;
    found.sort_by_key(|(_, _, truncation)| truncation.rank.version);

    let mut all = fold_state(&pin.table, &pin.changelog)?.truncations;
    let dropped = DroppedChanges::load(pin.changelog.position())?;
    for (_, shard, next) in found {
        let may_repeat = !dropped.may_follow(&pin.changelog, &next);
        all.add(shard, next, may_repeat);
    }
    Ok(all)
}

/// Keeps this version of the table for at least a day, since the merge that follows it deletes
/// the old row of a key change whose other half has not come.
///
/// An older version serves as well, so two holds that take turns by day cover every such merge.
pub(crate) async fn await_other_half(table: &Table) -> Result<()> {
    let today = table.env().now_ms() / DAY_MS;
    let reader = format!("{HOLD_PREFIX}{}", today % 2);
    let holds = table.holds().await?;
    if holds.iter().any(|hold| hold.reader == reader && hold.updated_ms / DAY_MS == today) {
        return Ok(());
    }
    table.hold(&reader, &table.cursor()).await
}

/// The places from which a keyed table's changelog must stay, for key changes that are half in.
pub async fn awaited_history(table: &Table) -> Result<Vec<Cursor>> {
    let yesterday = table.env().now_ms() / DAY_MS - 1;
    let mut holds = table.holds().await?;
    holds.retain(|hold| {
        hold.reader.starts_with(HOLD_PREFIX) && hold.updated_ms / DAY_MS >= yesterday
    });
    let place = |snapshot: Option<SnapshotId>| match snapshot {
        Some(id) => table.at_snapshot(id).ok().map(|former| merged_cursor(&former)),
        None => Some(Cursor::default()),
    };
    Ok(holds.iter().filter_map(|hold| place(hold.cursor.snapshot)).collect())
}
