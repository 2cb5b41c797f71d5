//! The replication connection, from `START_REPLICATION` on.

use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use frazil_base::Result;
use tokio::io::{AsyncWriteExt, WriteHalf};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use crate::lsn::Lsn;
use crate::wire::{Connection, Frames, Refusal, Socket, literal, lost, malformed, quoted};

/// Well within any sensible `wal_sender_timeout`.
const HEARTBEAT: Duration = Duration::from_millis(500);
/// The server sends each message alone. Waking for each would slow both sides.
const SHORT_READ_BYTES: usize = 16 << 10;
const SHORT_READS_BEFORE_A_PAUSE: u32 = 8;
const LONGEST_GOODBYE: Duration = Duration::from_secs(2);

pub(crate) enum Event {
    /// A message of `pgoutput`, and the place of the record that it tells of.
    Data(Lsn, Bytes),
    /// Every transaction that committed below this has been sent.
    Passed(Lsn),
}

enum Reply {
    Received(Lsn),
    Confirm(Lsn),
    End,
}

pub(crate) struct Stream {
    frames: Frames,
    replies: mpsc::UnboundedSender<Reply>,
    short_reads: u32,
}

impl Stream {
    /// Starts at the slot's own position. A refusal gives the connection back.
    pub async fn start(
        mut connection: Connection,
        slot: &str,
        publication: &str,
    ) -> Result<Result<Self, (Connection, Refusal)>> {
        let command = format!(
            "START_REPLICATION SLOT {} LOGICAL 0/0 (proto_version '1', publication_names {})",
            quoted(slot),
            literal(&quoted(publication))
        );
        connection.begin(&command).await?;
        loop {
            match connection.frames.next().await? {
                (b'W', _) => break,
                (b'E', body) => {
                    let refusal = connection.recover(&body).await?;
                    return Ok(Err((connection, refusal)));
                }
                _ => {}
            }
        }
        let ((frames, writer), (replies, inbox)) =
            (connection.into_halves(), mpsc::unbounded_channel());
        tokio::spawn(keep_replying(writer, inbox));
        Ok(Ok(Self { frames, replies, short_reads: 0 }))
    }

    /// The next event that has arrived.
    pub fn buffered(&mut self) -> Result<Option<Event>> {
        while let Some((tag, mut body)) = self.frames.buffered()? {
            match (tag, body.first()) {
                (b'd', Some(b'w')) if body.len() > 25 => {
                    let lsn = Lsn((&body[1..]).get_u64());
                    body.advance(25);
                    return Ok(Some(Event::Data(lsn, body)));
                }
                (b'd', Some(b'k')) if body.len() >= 18 => {
                    let lsn = Lsn((&body[1..]).get_u64());
                    drop(self.replies.send(Reply::Received(lsn)));
                    return Ok(Some(Event::Passed(lsn)));
                }
                (b'd', _) => return Err(malformed()),
                (b'E', _) => return Err(Refusal::parse(&body).into()),
                (b'c' | b'C', _) => return Err(lost("the server is shutting down")),
                _ => {}
            }
        }
        Ok(None)
    }

    /// Waits for more to arrive, but no longer than `patience`.
    pub async fn wait(&mut self, patience: Duration) -> Result<()> {
        if self.short_reads >= SHORT_READS_BEFORE_A_PAUSE {
            sleep(Duration::from_millis(1)).await;
        }
        if let Ok(read) = timeout(patience, self.frames.fill()).await {
            self.short_reads += u32::from(read? < SHORT_READ_BYTES);
        }
        Ok(())
    }

    /// Lets the server forget the log below `lsn`.
    pub fn confirm(&mut self, lsn: Lsn) {
        self.short_reads = 0;
        drop(self.replies.send(Reply::Confirm(lsn)));
    }

    /// Returns once the server has taken every confirmation and let go of the slot, unless it is
    /// in the middle of a long transaction.
    pub async fn close(mut self) {
        drop(self.replies.send(Reply::End));
        let ready = async { while self.frames.next().await.is_ok_and(|(tag, _)| tag != b'Z') {} };
        drop(timeout(LONGEST_GOODBYE, ready).await);
    }
}

/// Answers while the reader is busy elsewhere, until the stream is dropped.
///
/// Only a confirmation names a flushed position. With none, the server goes by what we have
/// received, and so can shut down before the lake has committed it.
async fn keep_replying(
    mut writer: WriteHalf<Box<dyn Socket>>,
    mut inbox: mpsc::UnboundedReceiver<Reply>,
) -> std::io::Result<()> {
    let (mut received, mut has_ended) = (Lsn::default(), false);
    loop {
        let mut out = Vec::new();
        match timeout(HEARTBEAT, inbox.recv()).await {
            Ok(Some(Reply::Received(lsn))) => {
                received = received.max(lsn);
                put_status(&mut out, received, Lsn::default(), false);
            }
            Ok(Some(Reply::Confirm(lsn))) => {
                put_status(&mut out, received, lsn, false);
                put_status(&mut out, received, Lsn::default(), false);
            }
            Ok(Some(Reply::End)) => {
                has_ended = true;
                out.put_slice(b"c\0\0\0\x04");
            }
            Ok(None) => {
                writer.write_all(b"X\0\0\0\x04").await?;
                return writer.shutdown().await;
            }
            Err(_) if has_ended => {}
            Err(_) => put_status(&mut out, received, Lsn::default(), true),
        }
        writer.write_all(&out).await?;
        writer.flush().await?;
    }
}

fn put_status(out: &mut Vec<u8>, received: Lsn, flushed: Lsn, wants_reply: bool) {
    let (applied, clock) = (flushed.0, 0);
    out.put_slice(b"d\0\0\0\x26r");
    [received.0, flushed.0, applied, clock].into_iter().for_each(|number| out.put_u64(number));
    out.put_u8(wants_reply.into());
}
