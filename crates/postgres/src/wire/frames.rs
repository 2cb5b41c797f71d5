//! Cuts what a server sends into messages.

use std::fmt::Display;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use frazil_base::{Error, ErrorKind, Result};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadHalf};

const READ_BYTES: usize = 256 << 10;
/// PostgreSQL cannot make a longer message.
const LONGEST_MESSAGE: usize = 1 << 30;
const LONGEST_SILENCE: Duration = Duration::from_secs(600);

pub trait Socket: AsyncRead + AsyncWrite + Send + Sync + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Socket for T {}

pub(crate) struct Frames {
    socket: ReadHalf<Box<dyn Socket>>,
    buffer: BytesMut,
}

impl Frames {
    pub fn new(socket: ReadHalf<Box<dyn Socket>>) -> Self {
        Self { socket, buffer: BytesMut::new() }
    }

    /// The tag and the body of the next message, if all of it has arrived.
    pub fn buffered(&mut self) -> Result<Option<(u8, Bytes)>> {
        let Some(&[tag, a, b, c, d]) = self.buffer.first_chunk() else { return Ok(None) };
        let length = (u32::from_be_bytes([a, b, c, d]) as usize).wrapping_sub(4);
        if length > LONGEST_MESSAGE {
            return Err(malformed());
        }
        if self.buffer.len() < 5 + length {
            return Ok(None);
        }
        self.buffer.advance(5);
        Ok(Some((tag, self.buffer.split_to(length).freeze())))
    }

    /// Waits for more bytes, and says how many came. Cancelling it loses nothing.
    pub async fn fill(&mut self) -> Result<usize> {
        if self.buffer.capacity() - self.buffer.len() < READ_BYTES / 4 {
            self.buffer.reserve(READ_BYTES);
        }
        match tokio::time::timeout(LONGEST_SILENCE, self.socket.read_buf(&mut self.buffer)).await {
            Ok(Ok(0)) => Err(lost("the server closed it")),
            Ok(read) => read.map_err(lost),
            Err(_) => Err(lost("the server is silent")),
        }
    }

    pub async fn next(&mut self) -> Result<(u8, Bytes)> {
        loop {
            match self.buffered()? {
                Some(frame) => return Ok(frame),
                None => self.fill().await?,
            };
        }
    }
}

pub(crate) fn lost(cause: impl Display) -> Error {
    Error::unavailable(format_args!("the connection to PostgreSQL was lost: {cause}"))
}

pub(crate) fn malformed() -> Error {
    Error::internal("the server sent a message that is not of PostgreSQL's protocol")
}

/// An `ErrorResponse`.
#[derive(Debug)]
pub(crate) struct Refusal {
    /// The SQLSTATE.
    pub code: String,
    pub message: String,
}

impl Refusal {
    pub const IN_USE: &str = "55006";
    pub const LOCK_TIMEOUT: &str = "55P03";

    pub fn parse(body: &[u8]) -> Self {
        let field = |tag: u8| {
            let mut fields = body.split(|byte| *byte == 0);
            fields.find_map(|field| field.strip_prefix(&[tag])).map(String::from_utf8_lossy)
        };
        let message: Vec<_> = [b'M', b'H'].into_iter().filter_map(field).collect();
        Self { code: field(b'C').unwrap_or_default().into(), message: message.join(". ") }
    }
}

impl From<Refusal> for Error {
    fn from(Refusal { code, message }: Refusal) -> Self {
        let kind = match (code.get(..2).unwrap_or_default(), code.as_str()) {
            ("28", _) | (_, "42501") => ErrorKind::Denied,
            ("3D", _) => ErrorKind::NotFound,
            ("08" | "40" | "53" | "57", _) | (_, Refusal::IN_USE | Refusal::LOCK_TIMEOUT) => {
                ErrorKind::Unavailable
            }
            _ => ErrorKind::Invalid,
        };
        Self::new(kind, format_args!("PostgreSQL says: {message}"))
    }
}
