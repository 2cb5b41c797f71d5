//! The framing by which Confluent's and Glue's serializers name a record's schema.

use std::borrow::Cow;
use std::fmt::{self, Display};
use std::io::Read;

use uuid::Uuid;

use crate::fault::{Fault, Outcome};
use crate::schema::protobuf::Selector;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum SchemaId {
    Number(u32),
    /// Confluent's GUID, or Glue's schema version.
    Uuid(Uuid),
}

impl SchemaId {
    pub fn parse(text: &str) -> Option<Self> {
        text.parse().map(Self::Number).ok().or_else(|| Uuid::try_parse(text).ok().map(Self::Uuid))
    }
}

impl Display for SchemaId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(formatter),
            Self::Uuid(uuid) => uuid.fmt(formatter),
        }
    }
}

/// Where and how a Protobuf record says which message it is.
#[derive(Clone, Copy)]
pub(crate) enum Indexes<'a> {
    Absent,
    Confluent,
    ConfluentHeader(&'a [u8]),
    Glue,
}

#[derive(Clone, Copy)]
pub(crate) struct Frame<'a> {
    pub id: Option<SchemaId>,
    pub indexes: Indexes<'a>,
    body: &'a [u8],
    is_compressed: bool,
}

impl<'a> Frame<'a> {
    pub fn new(id: Option<SchemaId>, indexes: Indexes<'a>, body: &'a [u8]) -> Self {
        Self { id, indexes, body, is_compressed: false }
    }

    pub fn bare(body: &'a [u8]) -> Self {
        Self::new(None, Indexes::Absent, body)
    }

    /// `None` if the bytes start with no known prefix.
    pub fn prefixed(bytes: &'a [u8]) -> Option<Self> {
        let mut input = Bytes(bytes);
        let uuid =
            |input: &mut Bytes<'_>| input.array().ok().map(Uuid::from_bytes).map(SchemaId::Uuid);
        let (id, indexes, is_compressed) = match bytes {
            [0, ..] => {
                let [_, number @ ..] = input.array::<5>().ok()?;
                (SchemaId::Number(u32::from_be_bytes(number)), Indexes::Confluent, false)
            }
            [1, ..] => {
                (input.take(1).ok().and_then(|_| uuid(&mut input))?, Indexes::Confluent, false)
            }
            [3, compression @ (0 | 5), ..] => (
                input.take(2).ok().and_then(|_| uuid(&mut input))?,
                Indexes::Glue,
                *compression == 5,
            ),
            _ => return None,
        };
        Some(Self { id: Some(id), indexes, body: input.0, is_compressed })
    }

    /// A header holds what would otherwise precede the body.
    pub fn with_header(header: &'a [u8], body: &'a [u8]) -> Option<Self> {
        let prefix = Self::prefixed(header)?;
        Some(Self::new(prefix.id, Indexes::ConfluentHeader(prefix.body), body))
    }

    pub fn body(&self, max_bytes: usize) -> Outcome<Cow<'a, [u8]>> {
        if !self.is_compressed {
            return Ok(Cow::Borrowed(self.body));
        }
        let mut body = Vec::new();
        let mut inflater = flate2::read::ZlibDecoder::new(self.body).take(max_bytes as u64 + 1);
        match inflater.read_to_end(&mut body) {
            Ok(size) if size <= max_bytes => Ok(Cow::Owned(body)),
            Ok(_) => Err(Fault::new("the record expands past `max_record_bytes`")),
            Err(cause) => {
                Err(Fault::new(format_args!("the record's zlib data is damaged: {cause}")))
            }
        }
    }
}

impl Indexes<'_> {
    /// Takes the indexes off the front of `body`, if that is where they are.
    pub fn read<'n>(
        self,
        body: &mut Bytes<'_>,
        configured: Option<&'n str>,
    ) -> Outcome<Selector<'n>> {
        Ok(match self {
            Self::Absent | Self::ConfluentHeader([]) => Selector::Named(configured),
            Self::Confluent => Selector::Path(message_path(body)?),
            Self::ConfluentHeader(header) => Selector::Path(message_path(&mut Bytes(header))?),
            Self::Glue => Selector::Sorted(body.varint()? as usize),
        })
    }
}

fn message_path(input: &mut Bytes<'_>) -> Outcome<Vec<usize>> {
    match input.zigzag()? {
        0 => Ok(vec![0]),
        length @ 1..=100 => (0..length).map(|_| Ok(input.zigzag()? as usize)).collect(),
        _ => Err(Fault::new("the record's Protobuf message indexes are damaged")),
    }
}

/// What is left to read of a binary record.
pub(crate) struct Bytes<'a>(pub &'a [u8]);

impl<'a> Bytes<'a> {
    pub fn take(&mut self, count: usize) -> Outcome<&'a [u8]> {
        self.0.split_off(..count).ok_or_else(cut_off)
    }

    pub fn array<const N: usize>(&mut self) -> Outcome<[u8; N]> {
        self.take(N)?.try_into().map_err(|_| cut_off())
    }

    /// Bytes that follow their length.
    pub fn sized(&mut self) -> Outcome<&'a [u8]> {
        let length = self.zigzag()?.try_into().map_err(|_| Fault::new("a length is negative"))?;
        self.take(length)
    }

    pub fn varint(&mut self) -> Outcome<u64> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let [byte] = self.array()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 && (shift < 63 || byte < 2) {
                return Ok(value);
            }
        }
        Err(Fault::new("an integer has over 64 bits"))
    }

    pub fn zigzag(&mut self) -> Outcome<i64> {
        self.varint().map(|value| (value >> 1) as i64 ^ -((value & 1) as i64))
    }
}

fn cut_off() -> Fault {
    Fault::new("the record ends too early")
}
