//! What the model of PostgreSQL says, in the bytes of its protocol.

use std::collections::BTreeMap;

use bytes::BufMut;
use serde_json::{Value, json};

use super::postgres::{Change, Column, Commit, Postgres, TABLES, Table};

/// From 1970 to 2000, where PostgreSQL's clock begins.
const EPOCH_MS: i64 = 946_684_800_000;

pub fn frame(tag: u8, body: &[u8]) -> Vec<u8> {
    [&[tag][..], &(body.len() as u32 + 4).to_be_bytes(), body].concat()
}

/// An empty value is NULL.
pub fn row<T: AsRef<str>>(values: impl IntoIterator<Item = T>) -> Vec<u8> {
    let values = Vec::from_iter(values);
    let mut body = Vec::from((values.len() as u16).to_be_bytes());
    for value in values.iter().map(AsRef::as_ref) {
        body.put_i32(if value.is_empty() { -1 } else { value.len() as i32 });
        body.put_slice(value.as_bytes());
    }
    frame(b'D', &body)
}

pub fn refusal(code: &str) -> Vec<u8> {
    frame(b'E', format!("C{code}\0Merror {code}\0\0").as_bytes())
}

pub fn lsn_text(lsn: u64) -> String {
    format!("0/{lsn:X}")
}

pub fn keepalive(lsn: u64) -> Vec<u8> {
    frame(b'd', &[&b"k"[..], &lsn.to_be_bytes(), &[0; 9]].concat())
}

fn streamed(lsn: u64, parts: &[&[u8]]) -> Vec<u8> {
    frame(b'd', &[&b"w"[..], &lsn.to_be_bytes(), &[0; 16], &parts.concat()].concat())
}

/// The messages of a transaction. `described` has the columns that the reader knows of each table.
pub fn messages(commit: &Commit, described: &mut BTreeMap<usize, Vec<Column>>) -> Vec<Vec<u8>> {
    let [start, end] = [commit.lsn, commit.lsn + 8].map(u64::to_be_bytes);
    let time = ((commit.time_ms - EPOCH_MS) * 1000).to_be_bytes();
    let mut all = vec![streamed(0, &[b"B", &start, &time, &commit.xid.to_be_bytes()])];
    for change in &commit.changes {
        if described.insert(change.table, change.columns.clone()).as_ref() != Some(&change.columns)
        {
            all.push(streamed(0, &[&relation(change)]));
        }
        all.push(streamed(change.lsn, &[&change_of_rows(change)]));
    }
    all.push(streamed(commit.lsn + 8, &[b"C\0", &start, &end, &time]));
    all
}

fn relation(Change { table, columns, .. }: &Change) -> Vec<u8> {
    let live = Vec::from_iter(columns.iter().filter(|column| !column.is_dropped));
    let mut out = vec![b'R'];
    out.put_u32(*table as u32);
    out.put_slice(format!("public\0{}\0d", TABLES[*table]).as_bytes());
    out.put_u16(live.len() as u16);
    for (index, column) in live.into_iter().enumerate() {
        out.put_u8((index == 0).into());
        out.put_slice(format!("{}\0", column.name).as_bytes());
        out.put_u32(column.type_oid);
        out.put_i32(-1);
    }
    out
}

fn change_of_rows(Change { table, columns, old_key, row, .. }: &Change) -> Vec<u8> {
    let tuple = |tag: u8, values: &[Option<i64>], absent: u8| {
        let live = Vec::from_iter((0..columns.len()).filter(|at| !columns[*at].is_dropped));
        let mut out = vec![tag];
        out.put_u16(live.len() as u16);
        for value in live.into_iter().map(|at| values.get(at).copied().flatten()) {
            out.put_u8(if value.is_some() { b't' } else { absent });
            if let Some(text) = value.map(|value| value.to_string()) {
                out.put_u32(text.len() as u32);
                out.put_slice(text.as_bytes());
            }
        }
        out
    };
    let head: &[u8] = match (old_key, row) {
        (None, None) => b"T\0\0\0\x01\0",
        (None, Some(_)) => b"I",
        (Some(_), None) => b"D",
        (Some(_), Some(_)) => b"U",
    };
    let old = old_key.filter(|key| row.as_ref().is_none_or(|row| row[0] != Some(*key)));
    let old = old.map(|key| tuple(b'K', &[Some(key)], b'n')).unwrap_or_default();
    let new = row.as_ref().map(|row| tuple(b'N', row, b'u')).unwrap_or_default();
    [head, &(*table as u32).to_be_bytes(), &old, &new].concat()
}

impl Postgres {
    pub(super) fn snapshot(&self) -> String {
        let running = Vec::from_iter(self.running.keys().map(u32::to_string));
        format!("1:{}:{}", self.last_xid + 1, running.join(","))
    }

    /// The answer to the product's query of the catalog.
    pub(super) fn catalog(&self) -> Vec<u8> {
        let tables = || self.tables.iter().enumerate();
        let publication = self.publication.as_ref().map(|publication| {
            let members = tables().filter(|(_, table)| table.membership.is_some());
            json!({
                "version": publication.oid.to_string(), "comment": publication.comment,
                "is_whole": true, "is_by_root": true, "has_generated": false,
                "tables": Vec::from_iter(members.map(|(oid, _)| (oid, TABLES[oid]))),
            })
        });
        let key = json!([{"is_primary": true, "is_identity": false, "columns": ["id"]}]);
        let indexes = Value::from_iter(tables().map(|(oid, _)| (oid.to_string(), key.clone())));
        let entries = Value::from_iter(tables().map(|(oid, table)| entry(oid, table)));
        let answers = [json!(publication), json!(2), json!({}), indexes, entries];
        row([self.snapshot()].into_iter().chain(answers.iter().map(Value::to_string)))
    }
}

fn entry(oid: usize, table: &Table) -> Value {
    let attribute = |(number, column): (i16, &Column)| {
        json!({
            "number": number, "name": column.name, "is_dropped": column.is_dropped,
            "version": column.version, "type_oid": column.type_oid, "modifier": -1,
            "is_readable": true, "missing": column.default.map(|value| value.to_string()),
        })
    };
    json!({
        "oid": oid, "name": {"schema": "public", "table": TABLES[oid]}, "file": table.file,
        "is_partitioned": false, "is_logged": true, "identity": "d", "rows": table.rows.len(),
        "is_owned": true, "is_readable": true, "has_policies": false, "leaves": [],
        "membership": table.membership.map(|oid| json!({"oid": oid, "is_partial": false})),
        "is_published": table.membership.is_some(),
        "attributes": Value::from_iter((1..).zip(&table.columns).map(attribute)),
    })
}
