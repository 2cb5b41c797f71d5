//! Places in the write-ahead log, and which transactions a query sees.

use std::fmt::{self, Display};
use std::str::FromStr;

use frazil_base::{Error, Result};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Lsn(pub u64);

impl Display for Lsn {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:X}/{:X}", self.0 >> 32, self.0 as u32)
    }
}

impl FromStr for Lsn {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let half = |digits| u32::from_str_radix(digits, 16).ok().map(u64::from);
        let lsn = text.split_once('/').and_then(|(high, low)| Some(half(high)? << 32 | half(low)?));
        lsn.map(Self).ok_or_else(|| Error::internal(format_args!("'{text}' is no LSN")))
    }
}

/// A transaction's id as the log has it, without its epoch.
pub(crate) type Xid = u32;

/// The value of `pg_current_snapshot()`.
#[derive(Clone, Debug, Default)]
pub(crate) struct Snapshot {
    next: Xid,
    running: Vec<Xid>,
}

impl Snapshot {
    /// Whether the transaction had ended. One that waits for a synchronous standby has not,
    /// though its commit is in the log.
    pub fn sees(&self, xid: Xid) -> bool {
        (xid.wrapping_sub(self.next) as i32) < 0 && !self.running.contains(&xid)
    }
}

impl FromStr for Snapshot {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let ids = text.split([':', ',']).skip(1).filter(|id| !id.is_empty());
        let ids: Option<Vec<Xid>> = ids.map(|id| Some(id.parse::<u64>().ok()? as Xid)).collect();
        match ids.as_deref() {
            Some([next, running @ ..]) => Ok(Self { next: *next, running: running.to_vec() }),
            _ => Err(Error::internal(format_args!("'{text}' is no snapshot"))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_lsn_reads_as_postgres_writes_it() {
        assert_eq!("16/B374D848".parse::<Lsn>().unwrap(), Lsn(0x16_B374_D848));
        assert_eq!(Lsn(0x16_0000_0048).to_string(), "16/48");
    }

    #[test]
    fn a_snapshot_sees_what_ended_across_the_wrap_of_ids() {
        let snapshot: Snapshot = "4294967290:4294967301:4294967290,4294967299".parse().unwrap();
        let seen = [4294967289, 4294967290, 4294967295, 3, 4, 5, 6].map(|xid| snapshot.sees(xid));
        assert_eq!(seen, [true, false, true, false, true, false, false]);
    }
}
