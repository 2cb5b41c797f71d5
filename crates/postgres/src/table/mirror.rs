//! Turns one table's messages and chunks into batches, and keeps its mark in step with them.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::RecordBatch;
use frazil_base::stored::Stored;
use frazil_base::{Error, Result};
use frazil_formats::{Change, LogPlace, Op};

use super::columns::{Columns, Key, Misfit, keys_of};
use super::generated;
use super::layout::{Layout, Need};
use super::mapping::{Supply, map};
use super::progress::{MOST_KEYS, Part, Progress, Sweep};
use crate::catalog::Table;
use crate::lsn::Lsn;
use crate::pgoutput::{Oid, Relation, RowChange, Transaction};
use crate::rows::{Cell, TextRows};
use crate::settings::{QualifiedName, Settings};
use crate::values::parse_column;
use crate::wire::{Connection, malformed};

/// The next changes of a table. It has none where only the columns are new.
#[derive(Debug)]
pub struct Batch {
    pub table: QualifiedName,
    pub columns: Arc<Columns>,
    pub rows: RecordBatch,
    /// One for each row. An `other_key_row` is a row of `rows`.
    pub changes: Vec<Change>,
}

/// What the lake has of a table.
#[derive(Clone, Debug, Default)]
pub struct Committed {
    pub mark: Option<String>,
    /// How many changes this source has given it.
    pub next_offset: i64,
    pub columns: Option<Columns>,
    /// A run began to give it those columns, and did not finish.
    pub is_altering: bool,
    /// From any source.
    pub has_rows: bool,
}

/// Where the stream goes on.
pub(crate) struct Resumption {
    /// Nothing below this is taken.
    pub confirmed: Lsn,
    /// The table's offset in the slot's record.
    pub recorded: Option<i64>,
    pub is_first_run: bool,
    pub fork: Option<Lsn>,
    /// Past the reading of the catalog.
    pub now: Lsn,
}

pub(crate) struct Mirror {
    pub table: Arc<Table>,
    pub progress: Progress,
    pub columns: Arc<Columns>,
    pub next_offset: i64,
    has_rows: bool,
    /// The progress at the last mark, and the columns of the last batch.
    marked: Option<Progress>,
    announced: Option<Columns>,
    relation: Option<Arc<Relation>>,
    supplies: Option<Vec<Supply>>,
    /// As `Progress::taken`, but of the last change that was sent.
    sent: (Lsn, u64),
    rows: TextRows,
    changes: Vec<Change>,
}

impl Mirror {
    pub fn resume(
        table: Arc<Table>,
        settings: &Settings,
        committed: Committed,
        Resumption { confirmed, recorded, is_first_run, fork, now }: Resumption,
    ) -> Result<Self> {
        let marked = committed.mark.map(|mark| Progress::from_json(mark.as_bytes())).transpose()?;
        let fresh = || Progress::new(Layout::new(&table, settings, None));
        let mut progress = marked.clone().unwrap_or_else(fresh);
        let widened = committed.columns.as_ref().map(|columns| progress.layout.widen_to(columns));
        let mut mirror = Self {
            columns: Arc::new(progress.layout.columns(None)),
            rows: TextRows::new(table.attributes.len()),
            table: table.clone(),
            progress,
            next_offset: committed.next_offset,
            has_rows: committed.has_rows,
            marked,
            announced: committed.columns,
            relation: None,
            supplies: None,
            sent: Default::default(),
            changes: Vec::new(),
        };
        let (Progress { taken, settles_at, .. }, marked_columns) =
            (&mirror.progress, mirror.columns.clone());
        let has_gap = recorded.map_or(taken.0 < confirmed, |offset| committed.next_offset < offset);
        let is_past_fork = fork.is_some_and(|fork| taken.0.max(*settles_at) > fork);
        mirror.follow(table, settings, confirmed, now);
        // A run may have altered the lake's table for a layout that it did not live to commit.
        let is_known = |it: &Columns| it.is_like(&marked_columns) || it.is_like(&mirror.columns);
        let need = match &mirror.marked {
            None if !settings.copies_first && !committed.has_rows && is_first_run => {
                mirror.progress.taken = (now, 0);
                Need::Nothing
            }
            None => Need::Everything,
            Some(_) if has_gap || is_past_fork => Need::Everything,
            Some(_) if !mirror.announced.as_ref().is_some_and(is_known) => Need::Values,
            Some(_) => Need::Nothing,
        };
        mirror.announced.take_if(|_| committed.is_altering);
        mirror.progress.plan(need.max(widened.unwrap_or(Need::Nothing)), now);
        Ok(mirror)
    }

    /// Takes the catalog's newer entry, which was read before `now`. Nothing may be pending.
    pub fn follow(&mut self, table: Arc<Table>, settings: &Settings, passed: Lsn, now: Lsn) {
        let layout = Layout::new(&table, settings, Some(&self.progress.layout));
        let need = layout.need_since(&self.progress.layout, &table);
        self.progress.follow(layout, passed, now);
        self.plan(need, now);
        (self.rows, self.supplies) = (TextRows::new(table.attributes.len()), None);
        self.columns = Arc::new(self.progress.layout.columns(Some(&table)));
        self.table = table;
    }

    fn plan(&mut self, need: Need, now: Lsn) {
        if need >= Need::Values && self.progress.copying.is_none() {
            tracing::info!("{} may have changed unseen, so it is copied again", self.table.name);
        }
        self.progress.plan(need, now);
    }

    pub fn repair(&mut self, keys: Option<&[Key]>, now: Lsn) {
        let waiting = self.progress.copying.as_ref().map_or(0, |copying| copying.keys.len());
        match keys.filter(|keys| waiting + keys.len() <= MOST_KEYS / 2) {
            Some(keys) => keys.iter().for_each(|key| self.progress.read_again(key.clone())),
            None => self.progress.plan(Need::Everything, now),
        }
    }

    pub fn describe(&mut self, relation: Option<Arc<Relation>>) {
        (self.relation, self.supplies) = (relation, None);
    }

    /// The stream has a change of this partition. One that is gone took its rows with it.
    pub fn meet_partition(&mut self, oid: Oid, transaction: &Transaction, now: Lsn) {
        let is_known = self.table.leaves.iter().any(|leaf| leaf.oid == oid);
        if !is_known && transaction.commit >= self.progress.taken.0 {
            self.plan(Need::Everything, now);
        }
    }

    /// Counts a change, and says whether the lake lacks it.
    fn takes(&mut self, transaction: &Transaction) -> bool {
        let count = if self.sent.0 == transaction.commit { self.sent.1 } else { 0 };
        self.sent = (transaction.commit, count + 1);
        if self.sent <= self.progress.taken {
            return false;
        }
        self.progress.taken = self.sent;
        if let Some(copying) = &mut self.progress.copying
            && copying.unseen.last() != Some(&transaction.xid)
        {
            copying.unseen.push(transaction.xid);
        }
        true
    }

    pub fn truncate(&mut self, transaction: &Transaction, lsn: Lsn) {
        if self.takes(transaction) {
            self.table.attributes.iter().for_each(|_| self.rows.push(Cell::Null));
            self.changes.push(streamed(Op::Truncate, transaction, lsn));
        }
    }

    /// `now` is past the transaction, and past the reading of the catalog.
    pub fn change(
        &mut self,
        row: RowChange,
        transaction: &Transaction,
        lsn: Lsn,
        now: Lsn,
    ) -> Result<()> {
        if !self.takes(transaction) {
            return Ok(());
        }
        let relation = self.relation.as_ref().ok_or_else(malformed)?;
        let RowChange { is_insert, old, mut new, .. } = row;
        if [&old, &new].iter().any(|it| !it.is_empty() && it.len() != relation.columns.len()) {
            return Err(malformed());
        }
        let supplies = match self.supplies.take() {
            Some(supplies) => supplies,
            None => {
                let former =
                    self.progress.former.as_ref().filter(|it| transaction.commit < it.until);
                let (supplies, need) = map(relation, &self.table, former);
                let is_passed_over = need == Need::Everything;
                self.plan(need, now);
                if is_passed_over {
                    return Ok(());
                }
                supplies
            }
        };
        for (new, old) in new.iter_mut().zip(&old) {
            if let (Cell::Unchanged, Cell::Text(_)) = (*new, old) {
                *new = *old;
            }
        }
        let change = |op| streamed(op, transaction, lsn);
        let moves = |key: &usize| matches!(supplies[*key], Supply::Cell(at) | Supply::Retyped(at) if old[at] != new[at]);
        if new.is_empty() {
            self.push(&supplies, &old, change(Op::Delete))?;
        } else if old.is_empty() || !self.table.key.iter().any(moves) {
            self.push(&supplies, &new, change(if is_insert { Op::Create } else { Op::Update }))?;
        } else {
            let row = self.changes.len();
            let half =
                |op, other: usize| Change { other_key_row: Some(other as u32), ..change(op) };
            self.push(&supplies, &old, half(Op::Delete, row + 1))?;
            self.push(&supplies, &new, half(Op::Create, row))?;
            // The lake may lack the old key's row, or have it as it was later.
            let Progress { copying, settles_at, .. } = &self.progress;
            let is_unsettled = copying.is_some() || transaction.commit < *settles_at;
            if is_unsettled && new.contains(&Cell::Unchanged) {
                self.progress.read_again(self.key_at(row + 1));
            }
        }
        self.supplies = Some(supplies);
        Ok(())
    }

    fn push(&mut self, supplies: &[Supply], cells: &[Cell], change: Change) -> Result<()> {
        if cells.is_empty() {
            return Err(malformed());
        }
        for (index, supply) in supplies.iter().enumerate() {
            let is_key = self.table.key.contains(&index);
            let cell = match *supply {
                _ if change.op == Op::Delete && !is_key => Cell::Null,
                Supply::Cell(at) => cells[at],
                Supply::Absent => Cell::of(self.table.attributes[index].missing.as_deref()),
                // A copy is on its way for a value that the new type cannot read.
                Supply::Retyped(at) => {
                    let mut alone = TextRows::new(1);
                    alone.push(cells[at]);
                    let kind = &self.progress.layout.attributes[index].kind;
                    let is_replaced = self.progress.copying.is_some() && !is_key;
                    match is_replaced && parse_column(kind, &alone, 0).is_none() {
                        true => Cell::Null,
                        false => cells[at],
                    }
                }
            };
            if is_key && cell.text().is_none() {
                return Err(Error::needs_repair(format_args!(
                    "the log has a change of {} without its key. Before 14.2, PostgreSQL leaves out \
                     a key that is stored out of line: upgrade it, and reset the source.",
                    self.table.name
                )));
            }
            self.rows.push(cell);
        }
        self.changes.push(change);
        Ok(())
    }

    fn key_at(&self, row: usize) -> Key {
        self.table.key.iter().filter_map(|index| self.rows.cell(row, *index).to_text()).collect()
    }

    /// The changes that are pending, or a batch of none if the lake has yet to see these columns.
    pub async fn flush(&mut self, connection: &mut Connection, now: Lsn) -> Result<Option<Batch>> {
        if self.changes.is_empty() && self.announced.as_ref() == Some(&self.columns) {
            return Ok(None);
        }
        self.compute_generated(connection, now).await?;
        let rows = std::mem::replace(&mut self.rows, TextRows::new(self.table.attributes.len()));
        let mut changes = std::mem::take(&mut self.changes);
        for (row, change) in changes.iter_mut().enumerate().filter(|_| rows.has_unchanged()) {
            let columns = (0..).zip(&self.columns.list);
            let unchanged = columns.filter(|(_, it)| rows.cell(row, it.index) == Cell::Unchanged);
            change.unchanged = unchanged.map(|(column, _)| column).collect();
        }
        loop {
            match self.columns.typed(&rows)? {
                Ok(rows) => return Ok(Some(self.batch(rows, changes))),
                Err(misfit) => self.widen(misfit, now),
            }
        }
    }

    async fn compute_generated(&mut self, connection: &mut Connection, now: Lsn) -> Result<()> {
        let table = self.table.clone();
        for (index, attribute) in table.attributes.iter().enumerate() {
            let is_included = self.progress.layout.attributes[index].excluded_by.is_none();
            let Some(generation) = attribute.computed.as_ref().filter(|_| is_included) else {
                continue;
            };
            let has_values = |row: &usize| matches!(self.changes[*row].op, Op::Create | Op::Update);
            let wanted: Vec<_> = (0..self.changes.len()).filter(has_values).collect();
            let column = (index, generation);
            match generated::compute(connection, &table, column, &mut self.rows, &wanted).await? {
                Some(lacking) => {
                    lacking.into_iter().for_each(|row| self.progress.read_again(self.key_at(row)))
                }
                None => self.plan(Need::Values, now),
            }
        }
        Ok(())
    }

    pub fn widen(&mut self, Misfit(index): Misfit, now: Lsn) {
        let need = self.progress.layout.widen(index);
        self.plan(need, now);
        self.columns = Arc::new(self.progress.layout.columns(Some(&self.table)));
    }

    fn batch(&mut self, rows: RecordBatch, changes: Vec<Change>) -> Batch {
        if self.announced.as_ref() != Some(&self.columns) {
            self.announced = Some(Columns::clone(&self.columns));
        }
        self.next_offset += changes.len() as i64;
        Batch { table: self.table.name.clone(), columns: self.columns.clone(), rows, changes }
    }

    /// Takes the rows of a chunk, which were read before `read_by`. Nothing may be pending.
    pub fn take_chunk(
        &mut self,
        part: &Part,
        rows: RecordBatch,
        read_by: Lsn,
    ) -> Result<Vec<Batch>> {
        let mut removals = TextRows::new(self.table.attributes.len());
        let mut remove = |key: &Key| {
            for index in 0..self.table.attributes.len() {
                let place = self.table.key.iter().position(|it| *it == index);
                removals.push(Cell::of(place.and_then(|place| key.get(place)).map(String::as_str)));
            }
        };
        let copying = self.progress.copying.get_or_insert_default();
        let op = match part {
            Part::Range { through, .. } => {
                let sweep = copying.sweep.take().unwrap_or_default();
                if sweep.empties && (self.has_rows || self.next_offset > 0) {
                    remove(&Key::new());
                }
                let rest = |after| Sweep { after: Some(after), empties: false, ..sweep };
                copying.sweep = through.clone().map(rest);
                Op::Truncate
            }
            Part::Keys(keys) => {
                let found = BTreeSet::from_iter(keys_of(&rows, self.columns.key()));
                keys.iter().filter(|key| !found.contains(*key)).for_each(remove);
                keys.iter().for_each(|key| _ = copying.keys.remove(key));
                Op::Delete
            }
        };
        self.progress.copying.take_if(|it| it.sweep.is_none() && it.keys.is_empty());
        self.progress.settles_at = self.progress.settles_at.max(read_by);
        let removals = self.columns.typed(&removals)?.map_err(|_| malformed())?;
        let parts = [(removals, op), (rows, Op::Read)].into_iter().filter(|it| it.0.num_rows() > 0);
        let batch = |(rows, op): (RecordBatch, Op)| {
            let changes = vec![Change::new(op); rows.num_rows()];
            self.batch(rows, changes)
        };
        Ok(parts.map(batch).collect())
    }

    /// The mark that covers every batch so far, if it is new.
    pub fn new_mark(&mut self) -> Result<Option<String>> {
        // That former names have lapsed is no reason to commit.
        if let Some(marked) = self.marked.as_mut().filter(|_| self.progress.former.is_none()) {
            marked.former = None;
        }
        if self.marked.as_ref() == Some(&self.progress) {
            return Ok(None);
        }
        self.marked.insert(self.progress.clone()).to_json().map(Some)
    }
}

/// A change's own place orders it among those of its key and against a truncate, since each of
/// them holds a lock until it commits.
fn streamed(op: Op, transaction: &Transaction, lsn: Lsn) -> Change {
    Change {
        event_time_us: Some(transaction.time_us),
        place: Some(LogPlace { log: None, position: lsn.0 as i64 }),
        ..Change::new(op)
    }
}
