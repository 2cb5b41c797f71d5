//! Five-field Unix cron, in UTC: Sunday is 0 or 7, and with both day fields set either matches.

use std::fmt;
use std::str::FromStr;

use chrono::DateTime;
use croner::Cron;
use frazil_base::{Error, Result};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Schedule(String);

impl Schedule {
    pub fn every_minute() -> Self {
        Self("* * * * *".into())
    }

    /// The default for compaction and for materialized views.
    pub fn every_five_minutes() -> Self {
        Self("*/5 * * * *".into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The first firing later than `after_ms`.
    pub fn next_after(&self, after_ms: i64) -> Option<i64> {
        let after = DateTime::from_timestamp(after_ms.div_euclid(1000), 0)?;
        let next = self.0.parse::<Cron>().ok()?.find_next_occurrence(&after, false).ok()?;
        Some(next.timestamp_millis())
    }
}

impl FromStr for Schedule {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let refuse = |why: &dyn fmt::Display| {
            Error::invalid(format_args!(
                "'{text}' is not a schedule: {why}. Write minute, hour, day, month and weekday, \
                 as in '*/5 * * * *'."
            ))
        };
        let fields: Vec<&str> = text.split_whitespace().collect();
        if fields.len() != 5 && !(fields.len() == 1 && text.starts_with('@')) {
            return Err(refuse(&format_args!("it has {} fields", fields.len())));
        }
        if !text.is_ascii() {
            return Err(refuse(&"it has characters that cron does not use"));
        }
        let schedule = Self(fields.join(" "));
        schedule.0.parse::<Cron>().map_err(|error| refuse(&error))?;
        schedule.next_after(0).map(|_| schedule).ok_or_else(|| refuse(&"no such day ever comes"))
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}
