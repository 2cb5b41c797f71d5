//! One connection of a process to the model of PostgreSQL. It knows the product's statements by
//! their beginnings, and any of them may meet a fault.

use std::collections::BTreeMap;
use std::time::Duration;

use async_trait::async_trait;
use frazil_base::Result;
use frazil_postgres::{Network, Socket};
use parking_lot::MutexGuard;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::time::{sleep, timeout};
use tracing::{debug, trace};

use super::postgres::{Commit, Postgres, Publication, Slot, TABLES};
use super::postgres_wire::{frame, keepalive, lsn_text, messages, refusal, row};
use super::process::{Process, Request};

const TARGET: &str = "postgres";
/// `wal_sender_timeout`. It also takes the locks of a process that is suspended.
const LONGEST_SILENCE: Duration = Duration::from_secs(20);
const TICK: Duration = Duration::from_millis(100);
const IN_USE: &str = "55006";
const FACTS: &str = r#"{"is_standby": false, "wal_level": "logical", "is_rds": false,
    "may_replicate": true, "may_publish": true, "has_free_slot": true, "has_senders": true,
    "limits_slots": true, "has_standby": false, "waits_for_standby": false}"#;

#[async_trait]
impl Network for Process {
    async fn connect(&self) -> Result<Box<dyn Socket>> {
        self.reach(Request::Get).await?;
        let ((client, socket), process) = (tokio::io::duplex(1 << 16), self.clone());
        let id = self.cloud.postgres.lock().advance();
        self.cloud.postgres.lock().sessions.insert(id);
        tokio::spawn(async move {
            process.run(Session { process: process.clone(), socket, id }.serve()).await;
            process.cloud.postgres.lock().disconnect(id);
        });
        Ok(Box::new(client))
    }
}

impl Process {
    /// A run sends many statements, so only some can meet a fault.
    async fn reach(&self, request: Request) -> Result<()> {
        if request == Request::Acknowledge || self.cloud.dice.one_in(5) {
            return self.send(request, TARGET, async { Ok(()) }).await;
        }
        sleep(self.cloud.dice.millis(1..=20)).await;
        self.until_awake().await;
        Ok(())
    }
}

/// Each method gives `None` once the connection has ended.
struct Session {
    process: Process,
    socket: DuplexStream,
    id: u64,
}

impl Session {
    fn server(&self) -> Option<MutexGuard<'_, Postgres>> {
        Some(self.process.cloud.postgres.lock()).filter(|it| it.sessions.contains(&self.id))
    }

    async fn receive(&mut self) -> Option<Vec<u8>> {
        let mut body = vec![0; self.socket.read_u32().await.ok()? as usize - 4];
        self.socket.read_exact(&mut body).await.ok()?;
        Some(body)
    }

    async fn reach(&self, request: Request) -> Option<()> {
        timeout(LONGEST_SILENCE, self.process.reach(request)).await.ok()?.ok()
    }

    async fn send(&mut self, bytes: &[u8]) -> Option<()> {
        timeout(LONGEST_SILENCE, self.socket.write_all(bytes)).await.ok()?.ok()
    }

    async fn serve(mut self) -> Option<()> {
        self.receive().await?;
        let mut answer = [frame(b'R', &[0; 4]), frame(b'S', b"server_version\x0017\0")].concat();
        loop {
            self.send(&[answer, frame(b'Z', b"I")].concat()).await?;
            self.next_tag().await.filter(|tag| *tag == b'Q')?;
            let sql = String::from_utf8(self.receive().await?).ok()?;
            self.reach(Request::Get).await?;
            trace!(session = self.id, sql = sql.lines().next());
            answer = self.answer(&sql).await?;
        }
    }

    async fn next_tag(&mut self) -> Option<u8> {
        // Keeps a suspended process from holding the advisory lock for ever.
        let has_lock = self.server()?.locked_by == Some(self.id);
        let patience = if has_lock { LONGEST_SILENCE } else { Duration::from_hours(1) };
        timeout(patience, self.socket.read_u8()).await.ok()?.ok()
    }

    async fn answer(&mut self, sql: &str) -> Option<Vec<u8>> {
        if sql.contains("pg_advisory_lock") {
            for _ in 0..20 {
                if *self.server()?.locked_by.get_or_insert(self.id) == self.id {
                    return Some(Vec::new());
                }
                sleep(TICK).await;
            }
            Some(refusal("55P03"))
        } else if sql.starts_with("CREATE_REPLICATION_SLOT") {
            let last = self.server()?.last_xid;
            while self.server()?.running.keys().any(|xid| *xid <= last) {
                sleep(TICK).await;
            }
            let mut server = self.server()?;
            let lsn = server.lsn;
            server.slot = Some(Slot { confirmed: lsn, saved: lsn, reader: None });
            Some(row(["slot", &lsn_text(lsn)]))
        } else if sql.starts_with("START_REPLICATION") {
            let start = match &mut self.server()?.slot {
                None => return Some(refusal("42704")),
                Some(Slot { reader: Some(_), .. }) => return Some(refusal(IN_USE)),
                Some(slot) => {
                    slot.reader = Some(self.id);
                    slot.confirmed
                }
            };
            self.stream(start).await?;
            self.server()?.slot.as_mut()?.reader = None;
            Some(frame(b'c', &[]))
        } else {
            Some(self.server()?.execute(sql))
        }
    }

    /// Until the reader says that it is done. Whatever commits below `sent` has been sent.
    async fn stream(&mut self, mut sent: u64) -> Option<()> {
        let (cloud, mut described) = (self.process.cloud.clone(), BTreeMap::new());
        self.send(&frame(b'W', &[0; 3])).await?;
        let mut told = None;
        loop {
            let next = {
                let server = self.server()?;
                let is_next = |it: &&Commit| it.lsn >= sent && !it.changes.is_empty();
                let next = server.log.iter().find(is_next);
                if next.is_some_and(|commit| server.running.contains_key(&commit.xid)) {
                    debug!("a commit was streamed before it was visible");
                }
                sent = next.map_or(server.lsn, |commit| commit.lsn + 8);
                next.map(|commit| messages(commit, &mut described))
            };
            let wait = if next.is_some() { cloud.dice.millis(0..=100) } else { TICK };
            let news =
                || Vec::from_iter((told.replace(sent) != Some(sent)).then(|| keepalive(sent)));
            for message in next.unwrap_or_else(news) {
                if cloud.dice.one_in(12) {
                    sleep(4 * TICK).await;
                }
                self.send(&message).await?;
            }
            while let Ok(tag) = timeout(wait, self.socket.read_u8()).await {
                let (tag, body) = (tag.ok()?, self.receive().await?);
                if tag != b'd' {
                    return (tag == b'c').then_some(());
                }
                self.take_status(u64::from_be_bytes(*body[9..].first_chunk()?)).await?;
            }
        }
    }

    async fn take_status(&self, flushed: u64) -> Option<()> {
        if flushed == 0 {
            return timeout(LONGEST_SILENCE, self.process.until_awake()).await.ok();
        }
        self.reach(Request::Acknowledge).await?;
        let mut server = self.server()?;
        let slot = server.slot.as_mut()?;
        slot.confirmed = slot.confirmed.max(flushed);
        if self.process.cloud.dice.one_in(3) {
            slot.saved = slot.confirmed;
        }
        Some(())
    }
}

fn between<'a>(sql: &'a str, before: &str, after: &str) -> Option<&'a str> {
    Some(sql.split_once(before)?.1.split_once(after)?.0)
}

fn numbers(text: &str) -> Vec<i64> {
    text.split(|letter: char| !letter.is_ascii_digit()).filter_map(|it| it.parse().ok()).collect()
}

impl Postgres {
    /// A statement that takes no time.
    fn execute(&mut self, sql: &str) -> Vec<u8> {
        let begins = |text: &str| sql.starts_with(text);
        let table = TABLES.iter().position(|name| sql.contains(&format!("\"{name}\"")));
        if begins("IDENTIFY_SYSTEM") {
            return row(["1", "1", "", "shop"]);
        } else if begins("SELECT c.oid") {
            let name = |oid: usize| row([&*oid.to_string(), "public", TABLES[oid]]);
            return (0..self.tables.len()).flat_map(name).collect();
        } else if begins("-- The tables") {
            return self.catalog();
        } else if begins("SELECT row_to_json(facts)") {
            return row([FACTS]);
        } else if begins("SELECT CASE") {
            return row([lsn_text(self.lsn)]);
        } else if begins("SELECT pg_current_snapshot") {
            return row([self.snapshot()]);
        } else if begins("SELECT confirmed_flush_lsn") {
            let state = |slot: &Slot| {
                let reader = slot.reader.map(|it| it.to_string()).unwrap_or_default();
                row([&*lsn_text(slot.confirmed), "0", "0", "f", &reader])
            };
            return self.slot.iter().flat_map(state).collect();
        } else if begins("SELECT FROM pg_publication") {
            return self.publication.iter().flat_map(|_| row([""; 0])).collect();
        } else if let Some(oid) = between(sql, "WHERE relation IN (", ")") {
            let writers = self.writers(numbers(oid)[0] as usize);
            return writers.into_iter().flat_map(|xid| row([xid.to_string()])).collect();
        } else if let Some(table) = table.filter(|_| begins("BEGIN READ ONLY")) {
            return self.read(table, sql);
        } else if let Some(table) = table.filter(|_| begins("ALTER PUBLICATION")) {
            let oid = self.advance();
            if self.publication.is_none() || self.tables[table].membership.is_some() {
                return refusal("42710");
            } else if !self.writers(table).is_empty() {
                debug!("a transaction wrote before its table was published");
            }
            self.tables[table].membership = Some(oid);
        } else if let Some(comment) = between(sql, " IS '", "'") {
            self.publication = Some(Publication { oid: self.advance(), comment: comment.into() });
        } else if begins("DROP PUBLICATION") {
            self.publication = None;
            self.tables.iter_mut().for_each(|table| table.membership = None);
        } else if begins("DROP_REPLICATION_SLOT") {
            if self.slot.take_if(|slot| slot.reader.is_none()).is_none() {
                return refusal(IN_USE);
            }
        } else if let Some(session) = between(sql, "WHERE pid = ", " ") {
            self.disconnect(numbers(session)[0] as u64);
        } else {
            assert!(begins("SET ") || begins("ROLLBACK"), "the model has no answer to {sql}");
        }
        Vec::new()
    }

    /// The end of a range of keys, or a chunk.
    fn read(&self, oid: usize, sql: &str) -> Vec<u8> {
        let keys = |operator| between(sql, &format!("(\"id\") {operator} ("), "')").map(numbers);
        let (after, through) = (keys(">"), keys("<="));
        let listed = between(sql, "(\"id\") IN (", " TO STDOUT").map(numbers);
        let mut rows = self.tables[oid].rows.iter().filter(|(key, _)| {
            after.as_ref().is_none_or(|after| **key > after[0])
                && through.as_ref().is_none_or(|through| **key <= through[0])
                && listed.as_ref().is_none_or(|listed| listed.contains(key))
        });
        let Some(names) = between(sql, "COPY (SELECT ", " FROM") else {
            let skipped = between(sql, "OFFSET ", " ").map_or(0, |it| numbers(it)[0] as usize);
            return rows.nth(skipped).map(|(key, _)| row([key.to_string()])).unwrap_or_default();
        };
        let columns = self.columns(oid);
        let index_of =
            |name: &str| Some(columns.iter().find(|it| it.1 == name.trim_matches('"'))?.0);
        let Some(indexes) = names.split(", ").map(index_of).collect::<Option<Vec<_>>>() else {
            return refusal("42703");
        };
        let line = |(_, row): (&i64, &Vec<i64>)| {
            let values = Vec::from_iter(indexes.iter().map(|index| row[*index].to_string()));
            frame(b'd', format!("{}\n", values.join("\t")).as_bytes())
        };
        let version =
            |(index, _): &(usize, String)| self.tables[oid].columns[*index].version.to_string();
        let versions = format!("{oid}:{}", Vec::from_iter(columns.iter().map(version)).join(" "));
        rows.flat_map(line).chain(row([versions])).chain(row([lsn_text(self.lsn)])).collect()
    }
}
