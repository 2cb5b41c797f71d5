//! What the server says of a slot.

use std::fmt::{self, Display};

use frazil_base::{Error, Result};

use super::record::SlotRecord;
use crate::database::SlotNames;
use crate::lsn::Lsn;
use crate::settings::Settings;
use crate::wire::{Connection, Session, literal, quoted};

#[derive(Clone, Debug, PartialEq)]
pub struct SlotState {
    /// `None` while it is being made.
    pub confirmed: Option<Lsn>,
    /// The log that the server keeps for it.
    pub held_bytes: u64,
    /// The log that it has yet to confirm.
    pub behind_bytes: u64,
    pub is_invalidated: bool,
    /// The process that reads it.
    pub reader: Option<u32>,
}

impl SlotState {
    pub(crate) async fn read(connection: &mut Connection, slot: &str) -> Result<Option<Self>> {
        let query = format!(
            "SELECT confirmed_flush_lsn, greatest(latest - restart_lsn, 0), \
               greatest(latest - confirmed_flush_lsn, 0), \
               wal_status = 'lost' OR to_json(s) ->> 'invalidation_reason' IS NOT NULL, active_pid \
             FROM pg_replication_slots s, coalesce( \
               CASE WHEN NOT pg_is_in_recovery() THEN pg_current_wal_lsn() END, \
               pg_last_wal_replay_lsn()) latest \
             WHERE slot_name = {}",
            literal(slot)
        );
        let Some(row) = connection.query(&query).await?.pop() else { return Ok(None) };
        Ok(Some(Self {
            confirmed: row.get(0).ok(),
            held_bytes: row.get(1)?,
            behind_bytes: row.get(2)?,
            is_invalidated: row.text(3) == Some("t"),
            reader: row.get(4).ok(),
        }))
    }

    /// Fails unless the slot still has every change that the lake lacks.
    pub fn check(state: Option<&Self>, record: &SlotRecord, settings: &Settings) -> Result<()> {
        let Some(recorded) = record.confirmed else { return Ok(()) };
        let fault = match state {
            None => "no longer exists: it was dropped, or a failover did not keep it".into(),
            Some(Self { is_invalidated: true, .. }) => {
                "was invalidated, as happens when it holds more than max_slot_wal_keep_size".into()
            }
            Some(Self { confirmed: Some(confirmed), .. }) if *confirmed > recorded => format!(
                "stands at {confirmed}, and this lake has read it only to {recorded}: something \
                 else has read it, or the lake was restored"
            ),
            Some(_) => return Ok(()),
        };
        Err(Error::needs_repair(format_args!(
            "replication slot {} {fault}. Changes may be missing. {}",
            record.names.slot,
            settings.reset_remedy()
        )))
    }
}

impl Display for SlotState {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [held, behind] = [self.held_bytes, self.behind_bytes].map(|bytes| bytes as f64 / 1e6);
        write!(
            formatter,
            "its slot holds back {held:.1} MB of the database's log, {behind:.1} MB unread."
        )
    }
}

pub async fn slot_state(settings: &Settings, names: &SlotNames) -> Result<Option<SlotState>> {
    let mut connection = Connection::open(&settings.address, Session::Queries).await?;
    let state = SlotState::read(&mut connection, &names.slot).await;
    connection.close().await;
    state
}

/// Drops the slot, and the publication if we made it. A run that reads the slot is ended.
pub async fn release(settings: &Settings, record: &SlotRecord) -> Result<()> {
    let mut connection = Connection::open(&settings.address, Session::Replication).await?;
    let (system, _) = identify(&mut connection).await?;
    let released = match system == record.system {
        true => drop_both(&mut connection, &record.names).await,
        false => Err(Error::invalid(format_args!("{} is not where it was made", settings.address))),
    };
    connection.close().await;
    released
}

/// The server with the database, and the timeline.
pub(super) async fn identify(replication: &mut Connection) -> Result<(String, u32)> {
    let row = replication.one("IDENTIFY_SYSTEM").await?;
    Ok((format!("{}/{}", row.get::<String>(0)?, row.get::<String>(3)?), row.get(1)?))
}

pub(super) async fn drop_both(replication: &mut Connection, names: &SlotNames) -> Result<()> {
    if let Some(state) = SlotState::read(replication, &names.slot).await? {
        if let Some(reader) = state.reader {
            let end = format!(
                "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity \
                 WHERE pid = {reader} AND application_name = 'frazil'"
            );
            replication.query(&end).await?;
        }
        replication.query(&format!("DROP_REPLICATION_SLOT {}", quoted(&names.slot))).await?;
    }
    let ours = format!(
        "SELECT FROM pg_publication WHERE pubname = {} AND obj_description(oid, 'pg_publication') = {}",
        literal(&names.publication),
        literal(&names.comment())
    );
    if !replication.query(&ours).await?.is_empty() {
        replication.query(&format!("DROP PUBLICATION {}", quoted(&names.publication))).await?;
    }
    Ok(())
}
