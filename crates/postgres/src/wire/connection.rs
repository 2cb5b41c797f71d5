//! One session: signing in, and simple queries.

use std::str::FromStr;

use bytes::{Buf, Bytes, BytesMut};
use frazil_base::{Context, Error, Result};
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};
use postgres_protocol::message::frontend;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncWriteExt, WriteHalf};

use super::address::Address;
use super::frames::{Frames, Refusal, Socket, lost, malformed};
use super::tls;

const OLDEST_VERSION: u32 = 14;
const NUL_IN_TEXT: &str = "PostgreSQL takes no NUL in text";
/// They fix the text of values, whatever the database and the role have set.
const SETTINGS: [(&str, &str); 16] = [
    ("application_name", "frazil"),
    ("client_encoding", "UTF8"),
    ("DateStyle", "ISO, YMD"),
    ("TimeZone", "UTC"),
    ("IntervalStyle", "iso_8601"),
    ("bytea_output", "hex"),
    ("extra_float_digits", "3"),
    ("search_path", "pg_catalog"),
    // A policy then fails a copy, where it would shorten it.
    ("row_security", "off"),
    ("statement_timeout", "0"),
    ("idle_session_timeout", "0"),
    ("lock_timeout", "5s"),
    ("default_transaction_isolation", "read committed"),
    ("default_transaction_read_only", "off"),
    ("synchronous_commit", "local"),
    ("jit", "off"),
];

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Session {
    Queries,
    Replication,
}

pub(crate) struct Connection {
    pub frames: Frames,
    writer: WriteHalf<Box<dyn Socket>>,
    /// The major version.
    pub version: u32,
}

#[derive(Debug)]
pub(crate) struct Row(pub Vec<Option<String>>);

impl Row {
    pub fn text(&self, column: usize) -> Option<&str> {
        self.0.get(column)?.as_deref()
    }

    pub fn get<T: FromStr>(&self, column: usize) -> Result<T> {
        self.text(column).and_then(|text| text.parse().ok()).ok_or_else(malformed)
    }

    pub fn json<T: DeserializeOwned>(&self, column: usize) -> Result<T> {
        serde_json::from_str(self.text(column).unwrap_or("null"))
            .or_internal("cannot read PostgreSQL's catalog")
    }

    pub fn parse(mut body: Bytes) -> Result<Self> {
        let count = body.try_get_u16().map_err(|_| malformed())?;
        let value = |_| match usize::try_from(body.try_get_i32().ok()?) {
            Ok(length) if length > body.len() => None,
            Ok(length) => Some(Some(String::from_utf8_lossy(&body.split_to(length)).into_owned())),
            Err(_) => Some(None),
        };
        (0..count).map(value).collect::<Option<_>>().map(Self).ok_or_else(malformed)
    }
}

impl Connection {
    pub async fn open(address: &Address, session: Session) -> Result<Self> {
        let opening = tokio::time::timeout(address.connect_timeout, Self::start(address, session));
        let opened = opening.await.unwrap_or_else(|_| Err(Error::unavailable("no answer in time")));
        opened.map_err(|error| error.during(format_args!("cannot connect to {address}")))
    }

    async fn start(address: &Address, session: Session) -> Result<Self> {
        let (reader, writer) = tokio::io::split(tls::open(address).await?);
        let mut connection = Self { frames: Frames::new(reader), writer, version: 0 };
        let names = [("user", &*address.user), ("database", &*address.database)];
        let mode = (session == Session::Replication).then_some(("replication", "database"));
        let parameters: Vec<_> = names.into_iter().chain(mode).chain(SETTINGS).collect();
        connection.send(|out| frontend::startup_message(parameters, out)).await?;
        connection.sign_in(address).await?;
        let mut has_no_encoding = false;
        loop {
            match connection.frames.next().await? {
                (b'Z', _) => break,
                (b'E', body) => return Err(refused_start(&body)),
                (b'S', body) => {
                    has_no_encoding |= body == b"server_encoding\0SQL_ASCII\0"[..];
                    if let Some(version) = body.strip_prefix(b"server_version\0") {
                        let major = lexical_core::parse_partial(version);
                        connection.version = major.map_or(0, |(major, _)| major);
                    }
                }
                _ => {}
            }
        }
        if has_no_encoding {
            // Else one byte that is not UTF-8 would stop the stream for ever.
            connection.query("SET client_encoding = 'SQL_ASCII'").await?;
        }
        Ok(connection)
    }

    async fn sign_in(&mut self, address: &Address) -> Result<()> {
        let password = || {
            let password = address.password.as_ref().map(|password| password.expose().as_bytes());
            password.ok_or_else(|| {
                Error::denied("it asks for a password. Set PGPASSWORD, or the option `password`.")
            })
        };
        let unproven = |_| Error::denied("it cannot prove that it knows the password");
        let mut scram: Option<ScramSha256> = None;
        loop {
            let mut body = match self.frames.next().await? {
                (b'R', body) => body,
                (b'E', body) => return Err(refused_start(&body)),
                _ => return Err(malformed()),
            };
            match (body.try_get_u32().map_err(|_| malformed())?, &mut scram) {
                (0, None) => return Ok(()),
                (3, None) => {
                    let password = password()?;
                    self.send(|out| frontend::password_message(password, out)).await?;
                }
                (5, None) => {
                    let salt = *body.first_chunk().ok_or_else(malformed)?;
                    let hash = md5_hash(address.user.as_bytes(), password()?, salt);
                    self.send(|out| frontend::password_message(hash.as_bytes(), out)).await?;
                }
                (10, None) => {
                    let begun = ScramSha256::new(password()?, ChannelBinding::unsupported());
                    let first = scram.insert(begun).message();
                    self.send(|out| frontend::sasl_initial_response(SCRAM_SHA_256, first, out))
                        .await?;
                }
                (11, Some(scram)) => {
                    scram.update(&body).map_err(unproven)?;
                    self.send(|out| frontend::sasl_response(scram.message(), out)).await?;
                }
                (12, Some(exchange)) => {
                    exchange.finish(&body).map_err(unproven)?;
                    scram = None;
                }
                _ => {
                    return Err(Error::denied(
                        "it asks for a kind of sign-in that Frazil lacks. Allow scram-sha-256 or \
                         cert for this user in pg_hba.conf.",
                    ));
                }
            }
        }
    }

    async fn send(
        &mut self,
        write: impl FnOnce(&mut BytesMut) -> std::io::Result<()>,
    ) -> Result<()> {
        let mut message = BytesMut::new();
        write(&mut message).or_invalid(NUL_IN_TEXT)?;
        self.writer.write_all(&message).await.map_err(lost)?;
        self.writer.flush().await.map_err(lost)
    }

    /// Sends statements, whose answers the caller reads from `frames`.
    pub async fn begin(&mut self, sql: &str) -> Result<()> {
        self.send(|out| frontend::query(sql, out)).await
    }

    /// The rows of all the statements, or why the server refused one.
    pub async fn attempt(&mut self, sql: &str) -> Result<Result<Vec<Row>, Refusal>> {
        self.begin(sql).await?;
        let mut rows = Vec::new();
        loop {
            match self.frames.next().await? {
                (b'D', body) => rows.push(Row::parse(body)?),
                (b'E', body) => return self.recover(&body).await.map(Err),
                (b'Z', _) => return Ok(Ok(rows)),
                _ => {}
            }
        }
    }

    /// Reads on from an `ErrorResponse` until the server is ready. One that ends the session is
    /// the error.
    pub async fn recover(&mut self, response: &[u8]) -> Result<Refusal> {
        let refusal = Refusal::parse(response);
        loop {
            match self.frames.next().await {
                Ok((b'Z', _)) => return Ok(refusal),
                Ok(_) => {}
                Err(_) => return Err(refusal.into()),
            }
        }
    }

    pub async fn query(&mut self, sql: &str) -> Result<Vec<Row>> {
        Ok(self.attempt(sql).await??)
    }

    pub async fn one(&mut self, sql: &str) -> Result<Row> {
        self.query(sql).await?.pop().ok_or_else(malformed)
    }

    /// Says goodbye, which keeps a complaint out of the server's log.
    pub async fn close(mut self) {
        drop(self.writer.write_all(b"X\0\0\0\x04").await);
        drop(self.writer.shutdown().await);
    }

    pub fn into_halves(self) -> (Frames, WriteHalf<Box<dyn Socket>>) {
        (self.frames, self.writer)
    }
}

fn refused_start(response: &[u8]) -> Error {
    let refusal = Refusal::parse(response);
    // That setting came with the oldest version that we read.
    match refusal.message.contains("idle_session_timeout") {
        true => Error::invalid(format_args!("Frazil needs PostgreSQL {OLDEST_VERSION} or later")),
        false => refusal.into(),
    }
}
