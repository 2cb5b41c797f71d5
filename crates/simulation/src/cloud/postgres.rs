//! A model of PostgreSQL: tables, transactions, the log, one publication and one slot.
//!
//! It has the traps of the real one. A change is logged only if its table is published when it is
//! written. A commit is streamed before queries see it. DDL sends nothing. A crash moves the slot back.

use std::collections::{BTreeMap, BTreeSet};

use tracing::debug;

use crate::dice::Dice;

/// A table's index is its oid.
pub const TABLES: [&str; 2] = ["accounts", "tellers"];
const BIGINT: u32 = 20;
const TEXT: u32 = 25;
const KEYS: i64 = 10;
/// The indexes of the columns that every table has, after its key. The second is stored out of line.
const SERIAL: usize = 1;
const LARGE: usize = 2;

/// By key, with a value for each column that the table ever had.
pub type Rows = BTreeMap<i64, Vec<i64>>;

#[derive(Clone, PartialEq)]
pub(super) struct Column {
    pub name: String,
    pub type_oid: u32,
    pub version: u64,
    pub default: Option<i64>,
    pub is_dropped: bool,
}

#[derive(Default)]
pub(super) struct Table {
    pub columns: Vec<Column>,
    /// As queries see them.
    pub rows: Rows,
    pub file: u64,
    /// The oid of its entry in the publication.
    pub membership: Option<u64>,
}

#[derive(Clone, Copy, Debug)]
pub enum Ddl {
    Truncate,
    Add,
    Rename,
    Rewrite,
    Drop,
}

/// An insert has no `old_key`, a delete no `row`, and a truncate neither.
pub(super) struct Change {
    pub lsn: u64,
    pub table: usize,
    pub columns: Vec<Column>,
    pub old_key: Option<i64>,
    /// `None` is a value that it leaves out.
    pub row: Option<Vec<Option<i64>>>,
}

pub(super) struct Commit {
    pub xid: u32,
    pub lsn: u64,
    pub time_ms: i64,
    pub changes: Vec<Change>,
}

#[derive(Default)]
pub(super) struct Transaction {
    /// By table and key, which it has locked.
    pub writes: BTreeMap<(usize, i64), Option<Vec<i64>>>,
    changes: Vec<Change>,
    is_committed: bool,
}

pub(super) struct Publication {
    pub oid: u64,
    pub comment: String,
}

pub struct Slot {
    pub confirmed: u64,
    /// Where a crash leaves it.
    pub(super) saved: u64,
    pub(super) reader: Option<u64>,
}

#[derive(Default)]
pub struct Postgres {
    /// The end of the log. It also gives out ids.
    pub lsn: u64,
    pub slot: Option<Slot>,
    /// The rows of every table after each commit.
    pub states: Vec<[Rows; 2]>,
    pub(super) tables: Vec<Table>,
    pub(super) log: Vec<Commit>,
    pub(super) running: BTreeMap<u32, Transaction>,
    pub(super) last_xid: u32,
    pub(super) publication: Option<Publication>,
    pub(super) sessions: BTreeSet<u64>,
    /// The session that has the advisory lock.
    pub(super) locked_by: Option<u64>,
}

impl Postgres {
    /// Takes the place of a record in the log.
    pub fn advance(&mut self) -> u64 {
        self.lsn += 8;
        self.lsn - 8
    }

    pub fn table_count(&self) -> usize {
        self.tables.len()
    }

    /// The names of a table's columns, with their indexes in a row.
    pub fn columns(&self, table: usize) -> Vec<(usize, String)> {
        let all = self.tables[table].columns.iter().enumerate();
        all.filter(|(_, it)| !it.is_dropped).map(|(index, it)| (index, it.name.clone())).collect()
    }

    pub fn create_table(&mut self) {
        let version = self.advance();
        let column = |(name, type_oid): (&str, u32)| Column {
            name: name.into(),
            type_oid,
            version,
            default: None,
            is_dropped: false,
        };
        let columns = [("id", BIGINT), ("serial", BIGINT), ("large", TEXT)].map(column).into();
        self.tables.push(Table { columns, ..Table::default() });
    }

    /// Opens a transaction, and writes a few rows that no other has locked.
    pub fn begin(&mut self, dice: &Dice) -> u32 {
        let mut own = Transaction::default();
        for _ in 0..dice.between(1..=6) {
            let table = dice.index(self.tables.len());
            let [key, other] = [(); 2].map(|()| dice.between(1..=KEYS));
            let is_locked =
                |key| self.running.values().any(|it| it.writes.contains_key(&(table, key)));
            if !is_locked(key) && !is_locked(other) {
                self.write(&mut own, table, [key, other], dice);
            }
        }
        self.last_xid += 1;
        self.running.insert(self.last_xid, own);
        self.last_xid
    }

    fn write(&mut self, own: &mut Transaction, table: usize, [key, other]: [i64; 2], dice: &Dice) {
        let lsn = self.advance();
        let Table { columns, rows, membership, .. } = &self.tables[table];
        let present = |key: i64| match own.writes.get(&(table, key)) {
            Some(written) => written.clone(),
            None => rows.get(&key).cloned(),
        };
        let old = present(key);
        let moves = old.is_some() && present(other).is_none() && dice.one_in(2);
        let mut row = vec![lsn as i64; columns.len()];
        row[0] = if moves { other } else { key };
        let kept = old.as_ref().filter(|_| !dice.one_in(4)).map(|old| old[LARGE]);
        row[LARGE] = kept.unwrap_or(row[SERIAL]);
        let row = Some(row).filter(|_| old.is_none() || !dice.one_in(5));
        own.writes.insert((table, key), None);
        own.writes.extend(row.clone().map(|row| ((table, row[0]), Some(row))));
        if membership.is_some() {
            let sent = |(index, value)| (index != LARGE || kept.is_none()).then_some(value);
            let row = row.map(|row| row.into_iter().enumerate().map(sent).collect());
            let (columns, old_key) = (columns.clone(), old.map(|_| key));
            own.changes.push(Change { lsn, table, columns, old_key, row });
        }
    }

    /// Writes its commit to the log. It keeps its locks, unseen, until it ends.
    pub fn commit(&mut self, xid: u32, time_ms: i64) {
        let lsn = self.advance();
        let Some(own) = self.running.get_mut(&xid) else { return };
        own.is_committed = true;
        let mut state = self.states.last().cloned().unwrap_or_default();
        for ((table, key), row) in &own.writes {
            put(&mut state[*table], *key, row.clone());
        }
        self.states.push(state);
        self.log.push(Commit { xid, lsn, time_ms, changes: std::mem::take(&mut own.changes) });
    }

    /// Without a commit, this is a rollback.
    pub fn end(&mut self, xid: u32) {
        let committed = self.running.remove(&xid).filter(|own| own.is_committed);
        for ((table, key), row) in committed.into_iter().flat_map(|own| own.writes) {
            put(&mut self.tables[table].rows, key, row);
        }
    }

    pub(super) fn writers(&self, table: usize) -> Vec<u32> {
        let writes_to = |own: &Transaction| own.writes.keys().any(|(other, _)| *other == table);
        self.running.iter().filter(|(_, own)| writes_to(own)).map(|(xid, _)| *xid).collect()
    }

    /// It gives up if a transaction has a lock on the table.
    pub fn alter(&mut self, index: usize, ddl: Ddl, time_ms: i64) {
        if !self.writers(index).is_empty() {
            return;
        }
        let (lsn, mut changes) = (self.advance(), Vec::new());
        let Table { columns, rows, file, membership } = &mut self.tables[index];
        let added = (LARGE + 1..columns.len()).find(|at| !columns[*at].is_dropped);
        match (ddl, added) {
            (Ddl::Truncate, _) => {
                (*rows, *file) = (Rows::new(), lsn);
                let (table, columns) = (index, columns.clone());
                let truncate = Change { lsn, table, columns, old_key: None, row: None };
                changes.extend(membership.map(|_| truncate));
            }
            (Ddl::Add, _) | (_, None) => {
                let (name, default) = (format!("added{lsn}"), Some(lsn as i64));
                columns.push(Column {
                    name,
                    type_oid: BIGINT,
                    version: lsn,
                    default,
                    is_dropped: false,
                });
                rows.values_mut().for_each(|row| row.extend(default));
            }
            (Ddl::Rename, Some(at)) => {
                (columns[at].name, columns[at].version) = (format!("renamed{lsn}"), lsn);
            }
            (Ddl::Rewrite, Some(at)) => {
                (columns[at].version, *file) = (lsn, lsn);
                columns.iter_mut().for_each(|column| column.default = None);
                rows.values_mut().for_each(|row| row[at] += 1);
            }
            (Ddl::Drop, Some(at)) => columns[at].is_dropped = true,
        }
        if !matches!(ddl, Ddl::Truncate) {
            debug!("the database changed a table's columns");
        }
        let mut state = self.states.last().cloned().unwrap_or_default();
        state[index] = rows.clone();
        self.states.push(state);
        self.last_xid += 1;
        let (xid, lsn) = (self.last_xid, self.advance());
        self.log.push(Commit { xid, lsn, time_ms, changes });
    }

    pub fn crash(&mut self) {
        Vec::from_iter(self.running.keys().copied()).into_iter().for_each(|xid| self.end(xid));
        self.sessions.clone().into_iter().for_each(|session| self.disconnect(session));
        if let Some(slot) = self.slot.as_mut().filter(|slot| slot.saved < slot.confirmed) {
            debug!("a crash moved the slot back");
            slot.confirmed = slot.saved;
        }
    }

    /// Another hand drops the slot, or reads it to the end. Says whether it could.
    pub fn lose_slot(&mut self, drops: bool) -> bool {
        let lost = self.slot.take_if(|slot| slot.reader.is_none()).is_some();
        if lost && !drops {
            self.slot = Some(Slot { confirmed: self.lsn, saved: self.lsn, reader: None });
        }
        lost
    }

    pub(super) fn disconnect(&mut self, session: u64) {
        self.sessions.remove(&session);
        self.locked_by.take_if(|holder| *holder == session);
        self.slot.iter_mut().for_each(|slot| _ = slot.reader.take_if(|it| *it == session));
    }
}

fn put(rows: &mut Rows, key: i64, row: Option<Vec<i64>>) {
    rows.remove(&key);
    rows.extend(row.map(|row| (key, row)));
}
