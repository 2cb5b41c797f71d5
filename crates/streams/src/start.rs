//! Where a new reader begins.

use std::str::FromStr;

use arrow::compute::kernels::cast_utils::string_to_datetime;
use chrono::Utc;
use frazil_base::{Error, Result};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Start {
    /// The current rows, then the changes after them.
    #[default]
    Snapshot,
    /// The oldest change that the table still has.
    Earliest,
    Latest,
    /// Milliseconds since 1970, compared with the time of ingest.
    Time(i64),
}

impl FromStr for Start {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.trim().to_ascii_lowercase().as_str() {
            "snapshot" => Ok(Self::Snapshot),
            "earliest" => Ok(Self::Earliest),
            "latest" => Ok(Self::Latest),
            _ => match string_to_datetime(&Utc, text.trim()) {
                Ok(time) => Ok(Self::Time(time.timestamp_millis())),
                Err(_) => Err(Error::invalid(format_args!(
                    "{text:?} is not a start. Write snapshot, earliest, latest, or a time such as \
                     2026-01-31T12:00:00Z."
                ))),
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_without_a_zone_is_utc() {
        for text in ["1970-01-02", "1970-01-02 00:00:00", "1970-01-02T01:00:00.000+01:00"] {
            assert_eq!(text.parse::<Start>().unwrap(), Start::Time(86_400_000), "{text}");
        }
    }

    #[test]
    fn other_text_is_refused() {
        for text in ["", "newest", "02/01/1970", "1700000000", "1970-13-01"] {
            assert!(text.parse::<Start>().is_err(), "{text}");
        }
    }
}
