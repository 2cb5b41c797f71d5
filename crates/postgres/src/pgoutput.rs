//! The messages of the `pgoutput` plugin, in version 1 of its protocol.
//!
//! That version sends a transaction only once it has committed, with rolled-back savepoints left
//! out, and the server keeps a large one on its own disk meanwhile.

use frazil_base::Result;

use crate::lsn::{Lsn, Xid};
use crate::rows::Cell;
use crate::wire::malformed;

pub(crate) type Oid = u32;

/// From 1970 to 2000, where PostgreSQL's clock begins.
const EPOCH_US: i64 = 946_684_800_000_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Transaction {
    /// Where its commit begins.
    pub commit: Lsn,
    pub time_us: i64,
    pub xid: Xid,
}

/// A table's columns as they were at the changes that follow.
#[derive(Debug, PartialEq)]
pub(crate) struct Relation {
    pub oid: Oid,
    pub columns: Vec<RelationColumn>,
}

#[derive(Debug, PartialEq)]
pub(crate) struct RelationColumn {
    pub name: String,
    pub is_identity: bool,
    pub type_oid: Oid,
    pub modifier: i32,
}

/// An insert has no `old`, and a delete no `new`. An update has `old` only where it is needed.
#[derive(Debug, PartialEq)]
pub(crate) struct RowChange<'a> {
    pub table: Oid,
    pub is_insert: bool,
    pub old: Vec<Cell<'a>>,
    pub new: Vec<Cell<'a>>,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Message<'a> {
    Begin(Transaction),
    Commit { end: Lsn },
    Relation(Relation),
    Row(RowChange<'a>),
    Truncate(Vec<Oid>),
    Other,
}

impl<'a> Message<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        Input(bytes).message().ok_or_else(malformed)
    }
}

struct Input<'a>(&'a [u8]);

impl<'a> Input<'a> {
    fn message(&mut self) -> Option<Message<'a>> {
        let [tag] = self.array()?;
        Some(match tag {
            b'B' => Message::Begin(Transaction {
                commit: self.lsn()?,
                time_us: i64::from_be_bytes(self.array()?).saturating_add(EPOCH_US),
                xid: self.u32()?,
            }),
            b'C' => {
                let _flags_and_start: [u8; 9] = self.array()?;
                Message::Commit { end: self.lsn()? }
            }
            b'R' => {
                let (oid, _schema, _name) = (self.u32()?, self.text()?, self.text()?);
                let _replica_identity: [u8; 1] = self.array()?;
                let columns = (0..self.u16()?).map(|_| self.column()).collect::<Option<_>>()?;
                Message::Relation(Relation { oid, columns })
            }
            b'I' | b'U' | b'D' => {
                let (table, mut old, mut new) = (self.u32()?, Vec::new(), Vec::new());
                while let Some([image]) = self.array() {
                    *(if image == b'N' { &mut new } else { &mut old }) = self.tuple()?;
                }
                Message::Row(RowChange { table, is_insert: tag == b'I', old, new })
            }
            b'T' => {
                let (count, _options) = (self.u32()?, self.array::<1>()?);
                Message::Truncate((0..count).map(|_| self.u32()).collect::<Option<_>>()?)
            }
            b'Y' | b'O' | b'M' => Message::Other,
            _ => return None,
        })
    }

    fn column(&mut self) -> Option<RelationColumn> {
        Some(RelationColumn {
            is_identity: self.array()? == [1],
            name: self.text()?,
            type_oid: self.u32()?,
            modifier: self.u32()? as i32,
        })
    }

    fn tuple(&mut self) -> Option<Vec<Cell<'a>>> {
        let count = self.u16()?;
        let mut cells = Vec::with_capacity(count.into());
        for _ in 0..count {
            cells.push(match self.array()? {
                [b'n'] => Cell::Null,
                [b'u'] => Cell::Unchanged,
                [b't'] => {
                    let length = self.u32()? as usize;
                    Cell::Text(self.0.split_off(..length)?)
                }
                _ => return None,
            });
        }
        Some(cells)
    }

    fn text(&mut self) -> Option<String> {
        let end = memchr::memchr(0, self.0)?;
        Some(String::from_utf8_lossy(&self.0.split_off(..=end)?[..end]).into_owned())
    }

    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.try_into().ok()
    }

    fn u16(&mut self) -> Option<u16> {
        self.array().map(u16::from_be_bytes)
    }

    fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_be_bytes)
    }

    fn lsn(&mut self) -> Option<Lsn> {
        self.array().map(u64::from_be_bytes).map(Lsn)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY_CHANGE: &[u8] = b"U\0\0\0\x07K\0\x02t\0\0\0\x011nN\0\x02t\0\0\0\x0222u";

    #[test]
    fn an_update_has_both_images() {
        let old = vec![Cell::Text(b"1"), Cell::Null];
        let new = vec![Cell::Text(b"22"), Cell::Unchanged];
        let expected = Message::Row(RowChange { table: 7, is_insert: false, old, new });
        assert_eq!(Message::parse(KEY_CHANGE).unwrap(), expected);
    }

    #[test]
    fn a_message_that_ends_inside_a_row_is_an_error() {
        assert!((16..KEY_CHANGE.len()).all(|end| Message::parse(&KEY_CHANGE[..end]).is_err()));
    }
}
