//! Option values that carry a unit. An `Err` is a message for the user.

use chrono::{DateTime, NaiveDate, NaiveDateTime};

const DURATION_UNITS: [(&[&str], u64); 6] = [
    (&["ms", "milli", "millis", "millisecond", "milliseconds"], 1),
    (&["s", "sec", "secs", "second", "seconds"], 1_000),
    (&["m", "min", "mins", "minute", "minutes"], 60_000),
    (&["h", "hr", "hour", "hours"], 3_600_000),
    (&["d", "day", "days"], 86_400_000),
    (&["w", "week", "weeks"], 7 * 86_400_000),
];

const SIZE_UNITS: [(&[&str], u64); 4] = [
    (&["", "b", "bytes"], 1),
    (&["k", "kb", "kib"], 1 << 10),
    (&["m", "mb", "mib"], 1 << 20),
    (&["g", "gb", "gib"], 1 << 30),
];

/// Arithmetic on times stays far from overflow.
const MAX_DURATION_MS: u64 = 1_000 * 365 * 86_400_000;

/// `10 seconds`, `5m`, `1.5 h`.
pub fn parse_duration_ms(text: &str) -> Result<u64, String> {
    with_unit(text, &DURATION_UNITS).filter(|ms| *ms <= MAX_DURATION_MS).ok_or_else(|| {
        format!(
            "'{text}' is not a duration. Write a number and a unit, as in '10 seconds' or '7d'."
        )
    })
}

/// `512 MB`, `1g`. Units are powers of 1,024.
pub fn parse_bytes(text: &str) -> Result<u64, String> {
    with_unit(text, &SIZE_UNITS).filter(|bytes| (1..1 << 50).contains(bytes)).ok_or_else(|| {
        format!("'{text}' is not a size. Write a number and a unit, as in '128 MB' or '1g'.")
    })
}

fn with_unit(text: &str, units: &[(&[&str], u64)]) -> Option<u64> {
    let text = text.trim().to_lowercase();
    let unit = text.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    let number: f64 = text.strip_suffix(unit)?.parse().ok()?;
    let (_, factor) = units.iter().find(|(names, _)| names.contains(&unit.trim()))?;
    Some((number * *factor as f64).round() as u64)
}

/// An ISO 8601 date or time, in UTC unless it has an offset.
pub fn parse_time_ms(text: &str) -> Result<i64, String> {
    let iso = text.trim().trim_end_matches(" UTC").replacen(' ', "T", 1);
    let with_offset =
        || Some(DateTime::parse_from_str(&iso, "%Y-%m-%dT%H:%M:%S%.f%#z").ok()?.naive_utc());
    let plain = || iso.parse::<NaiveDateTime>().ok();
    let minutes = || NaiveDateTime::parse_from_str(&iso, "%Y-%m-%dT%H:%M").ok();
    let date = || iso.parse::<NaiveDate>().ok()?.and_hms_opt(0, 0, 0);
    let time = with_offset().or_else(plain).or_else(minutes).or_else(date);
    time.map(|time| time.and_utc().timestamp_millis()).filter(|ms| *ms >= 0).ok_or_else(|| {
        format!("'{text}' is not a time since 1970. Write it as in '2026-01-31 14:00:00', in UTC.")
    })
}

/// For patterns that are written in the source.
pub(crate) fn pattern(text: &'static str) -> regex::Regex {
    regex::Regex::new(text).expect("a valid pattern")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_need_a_unit() {
        assert_eq!(parse_duration_ms("10 seconds"), Ok(10_000));
        assert_eq!(parse_duration_ms("1.5H"), Ok(5_400_000));
        assert_eq!(parse_duration_ms("0s"), Ok(0));
        for text in ["10", "-1s", "1 month", "", "1e9 d", "99999999999999999999 d"] {
            assert!(parse_duration_ms(text).is_err(), "{text}");
        }
    }

    #[test]
    fn times_are_in_utc_unless_they_say_otherwise() {
        for text in
            ["1970-01-02", "1970-01-02 00:00", "1970-01-02T00:00:00Z", "1970-01-02 02:00:00+02:00"]
        {
            assert_eq!(parse_time_ms(text), Ok(86_400_000), "{text}");
        }
        assert!(parse_time_ms("01/02/2026").is_err());
    }
}
