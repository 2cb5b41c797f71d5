//! Named consumers, each with its place in a [`Record`].
//!
//! Delivery is at least once: a place is stored only after its changes were handed on, so a
//! consumer that dies in between gets that step again. The hold moves after the place does.
//!
//! A step that compares snapshots has its end stored before it begins. Were it repeated with a later
//! end, a row that it had handed on and that is gone by then would never get its delete.

use frazil_base::{Error, ErrorKind, Result};
use frazil_lake::catalog::TableName;
use frazil_lake::{Cursor, Lake, TableKind, each_offset, offset_of};
use serde::Serialize;

use crate::records::{self, Record, end_hold, hold};
use crate::repair::lost_records;
use crate::{ChangeReader, Start, Step, StreamPosition, retyped};

/// A consumer that is caught up stores its place this often, which renews its hold.
const RENEW_MS: i64 = 60_000;

pub struct Consumer {
    lake: Lake,
    table: TableName,
    reader: ChangeReader,
    record: Record,
    uri: String,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ConsumerStatus {
    pub name: String,
    pub table: String,
    pub retract: bool,
    /// Unknown once history is lost.
    pub lag: Option<i64>,
    /// `records`, or `snapshots` for a reader of snapshot differences.
    pub lag_unit: &'static str,
    pub updated_ms: i64,
    pub history_lost: bool,
}

impl Consumer {
    /// Goes on where the consumer stopped. Only a new one begins at `start`.
    pub async fn open(
        lake: &Lake,
        table: &TableName,
        name: &str,
        start: Start,
        retract: bool,
    ) -> Result<Self> {
        if name.trim().is_empty() || name.contains(char::is_control) {
            return Err(Error::invalid(format_args!("{name:?} cannot name a consumer")));
        }
        let reader = ChangeReader::open(lake, table, retract).await?;
        let Some((uri, record)) = records::of_table(lake, table).await?.remove(name) else {
            let uri = records::new_uri(lake, table, name);
            if lost_records(lake, table).await?.iter().any(|(_, lost)| lost.name == name) {
                return Err(frazil_lake::storage::lost(&uri));
            }
            return Self::begin(table, reader, uri, name, start, retract).await;
        };
        // A keyed table's two streams have places that do not translate.
        let is_keyed = reader.keyed.is_some() || reader.table.kind() == TableKind::Keyed;
        if is_keyed && record.retract != retract {
            let how = if record.retract { "with" } else { "without" };
            return Err(Error::invalid(format_args!(
                "consumer '{name}' reads {table} {how} --retract. Keep to that, or use another name."
            )));
        }
        Ok(Self { lake: lake.clone(), table: table.clone(), reader, record, uri })
    }

    async fn begin(
        table: &TableName,
        reader: ChangeReader,
        uri: String,
        name: &str,
        start: Start,
        retract: bool,
    ) -> Result<Self> {
        let lake = reader.table.lake().clone();
        let place = reader.place_of(start).await?;
        let updated_ms = lake.env().now_ms();
        let catalog = Some(records::catalog_of(&lake));
        let record = Record { name: name.into(), catalog, retract, place, begun: None, updated_ms };
        let consumer = Self { lake, table: table.clone(), reader, record, uri };
        consumer.store().await?;
        Ok(consumer)
    }

    /// Sees what was committed since the consumer was opened.
    pub async fn reload(&mut self) -> Result<()> {
        self.reader.reload().await
    }

    /// The changes after the stored place, again and again until [`Self::advance`].
    pub async fn step(&mut self) -> Result<Step> {
        let step = self.read_step().await.map_err(|error| self.advise(error))?;
        let compares = !self.reader.by_position() || self.record.place == StreamPosition::Snapshot;
        if compares && step.end.snapshot.is_some() && !self.is_at(&step.end) {
            self.reader.table.hold(&end_hold(&self.record.name), &step.end).await?;
            self.change(self.record.place.clone(), Some(step.end.clone())).await?;
        }
        Ok(step)
    }

    async fn read_step(&mut self) -> Result<Step> {
        let Record { place, begun, .. } = &self.record;
        let Some(end) = begun else { return self.reader.step(place).await };
        self.reader.reload().await?;
        self.reader.step_again(place, end).await
    }

    /// Stores the end of a step whose changes are all safe with whoever wanted them.
    pub async fn advance(&mut self, end: Cursor) -> Result<()> {
        if self.is_at(&end) && self.lake.env().now_ms() - self.record.updated_ms < RENEW_MS {
            return Ok(());
        }
        let had_begun = self.record.begun.is_some();
        self.change(StreamPosition::After(end), None).await?;
        if had_begun {
            self.reader.table.release(&end_hold(&self.record.name)).await?;
        }
        Ok(())
    }

    async fn change(&mut self, place: StreamPosition, begun: Option<Cursor>) -> Result<()> {
        let stored = self.lake.load::<Record>(&self.uri).await?;
        if stored.is_none_or(|stored| stored.place != self.record.place) {
            return Err(Error::needs_repair(format_args!(
                "consumer '{}' was moved, reset or dropped by another process. \
                 Run one process for each name, and start this one again.",
                self.record.name
            )));
        }
        let updated_ms = self.lake.env().now_ms();
        let catalog = Some(records::catalog_of(&self.lake));
        self.record = Record { catalog, place, begun, updated_ms, ..self.record.clone() };
        self.store().await
    }

    fn is_at(&self, cursor: &Cursor) -> bool {
        matches!(&self.record.place, StreamPosition::After(own) if own == cursor)
    }

    async fn store(&self) -> Result<()> {
        self.lake.store(&self.uri, &self.record).await?;
        let (table, name) = (&self.reader.table, &self.record.name);
        match &self.record.place {
            StreamPosition::After(cursor) => table.hold(&hold(&self.table, name), cursor).await,
            StreamPosition::Snapshot => table.release(&hold(&self.table, name)).await,
        }
    }

    fn advise(&self, error: Error) -> Error {
        match error.kind() {
            ErrorKind::HistoryLost => Error::history_lost(format_args!(
                "{error}. To begin again from the current rows, run: frazil consumers reset {} {}",
                self.table, self.record.name
            )),
            _ => error,
        }
    }
}

pub async fn list_consumers(lake: &Lake, table: &TableName) -> Result<Vec<ConsumerStatus>> {
    lake.existing_table(table).await?;
    let mut consumers = Vec::new();
    for (_, record) in records::of_table(lake, table).await?.into_values() {
        let reader = ChangeReader::open(lake, table, record.retract).await?;
        let lag = match lag(&reader, &record.place).await {
            Err(error) if error.kind() == ErrorKind::HistoryLost => None,
            lag => Some(lag?),
        };
        consumers.push(ConsumerStatus {
            name: record.name,
            table: table.to_string(),
            retract: record.retract,
            lag,
            lag_unit: if reader.by_position() { "records" } else { "snapshots" },
            updated_ms: record.updated_ms,
            history_lost: lag.is_none(),
        });
    }
    Ok(consumers)
}

async fn lag(reader: &ChangeReader, place: &StreamPosition) -> Result<i64> {
    let (table, cursor) = (&reader.table, reader.cursor_of(place));
    let end = table.cursor();
    if !reader.by_position() {
        table.changed_since(&cursor).await?;
        retyped::earlier_version(table, &cursor)?;
        return Ok((end.sequence - cursor.sequence).abs());
    }
    reader.appended(place).await?;
    let cursor = table.followed(&cursor);
    let behind = |(source, partition, next)| next - offset_of(&cursor.offsets, source, partition);
    Ok(each_offset(&end.offsets).map(behind).sum())
}

pub async fn reset_consumer(
    lake: &Lake,
    table: &TableName,
    name: &str,
    start: Start,
) -> Result<()> {
    let (uri, Record { retract, .. }) = existing(lake, table, name).await?;
    let reader = ChangeReader::open(lake, table, retract).await?;
    Consumer::begin(table, reader, uri, name, start, retract).await.map(drop)
}

pub async fn drop_consumer(lake: &Lake, table: &TableName, name: &str) -> Result<()> {
    let (uri, Record { retract, .. }) = existing(lake, table, name).await?;
    if lake.table(table).await?.is_some() {
        let reader = ChangeReader::open(lake, table, retract).await?;
        reader.table.release(&hold(table, name)).await?;
        reader.table.release(&end_hold(name)).await?;
    }
    lake.storage().delete(&[uri]).await
}

async fn existing(lake: &Lake, table: &TableName, name: &str) -> Result<(String, Record)> {
    records::of_table(lake, table).await?.remove(name).ok_or_else(|| {
        Error::not_found(format_args!(
            "table {table} has no consumer named {name:?}. See: frazil consumers list {table}"
        ))
    })
}
