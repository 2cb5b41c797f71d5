//! Dates and times in the `ISO` style and the zone UTC.

use chrono::{Datelike, NaiveDate};

const DAY_US: i64 = 86_400_000_000;
const DAYS_TO_1970: i32 = 719_163;
/// 0001-01-01 and 9999-12-31, which stand for the infinities.
const FIRST_DAY: i32 = -719_162;
const LAST_DAY: i32 = 2_932_896;
/// Later years count as infinity, since other engines cannot read them.
const LAST_YEAR: i32 = 250_000;

pub(super) fn date(text: &[u8]) -> Option<i32> {
    Some(timestamp(text)?.div_euclid(DAY_US) as i32)
}

/// `24:00:00` becomes the instant before it.
pub(super) fn time(text: &[u8]) -> Option<i64> {
    let (&[h1, h2, b':', m1, m2, b':', s1, s2], rest) = text.split_first_chunk()? else {
        return None;
    };
    let seconds = (number(&[h1, h2])? * 60 + number(&[m1, m2])?) * 60 + number(&[s1, s2])?;
    let fraction = match rest {
        [] => 0,
        [b'.', digits @ ..] if digits.len() <= 6 => {
            number(digits)? * 10_i32.pow(6 - digits.len() as u32)
        }
        _ => return None,
    };
    Some((i64::from(seconds) * 1_000_000 + i64::from(fraction)).min(DAY_US - 1))
}

pub(super) fn timestamp(text: &[u8]) -> Option<i64> {
    const LAST: i64 = (LAST_DAY as i64 + 1) * DAY_US - 1;
    match text {
        b"infinity" => return Some(LAST),
        b"-infinity" => return Some(i64::from(FIRST_DAY) * DAY_US),
        _ => {}
    }
    let (text, is_bc) = text.strip_suffix(b" BC").map_or((text, false), |text| (text, true));
    let (year, rest) = text.split_at(text.iter().position(|byte| *byte == b'-')?);
    let (&[_, m1, m2, b'-', d1, d2], rest) = rest.split_first_chunk()? else { return None };
    let year = if is_bc { 1 - number(year)? } else { number(year)? };
    if year > LAST_YEAR {
        return Some(LAST);
    }
    let day = NaiveDate::from_ymd_opt(year, number(&[m1, m2])? as u32, number(&[d1, d2])? as u32)?;
    let time_us = match rest {
        [] => 0,
        [b' ', clock @ .., b'+', b'0', b'0'] | [b' ', clock @ ..] => time(clock)?,
        _ => return None,
    };
    Some(i64::from(day.num_days_from_ce() - DAYS_TO_1970) * DAY_US + time_us)
}

/// As PostgreSQL reads it.
pub(super) fn timestamp_text(time_us: i64) -> Option<String> {
    let time = chrono::DateTime::from_timestamp_micros(time_us)?;
    let (is_ad, year) = time.year_ce();
    let era = if is_ad { "" } else { " BC" };
    Some(format!("{year:04}-{}{era}", time.format("%m-%d %H:%M:%S%.6f+00")))
}

pub(super) fn date_text(days: i32) -> Option<String> {
    timestamp_text(i64::from(days).checked_mul(DAY_US)?)
}

fn number(digits: &[u8]) -> Option<i32> {
    let add = |sum: i32, digit: &u8| {
        sum.checked_mul(10)?.checked_add(digit.is_ascii_digit().then(|| i32::from(digit - b'0'))?)
    };
    digits.iter().try_fold(0, add)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn instants_count_from_1970() {
        assert_eq!(timestamp(b"1969-12-31 23:59:59.5+00"), Some(-500_000));
        assert_eq!(timestamp(b"2001-09-09 01:46:40.000001"), Some(1_000_000_000_000_001));
        assert_eq!(date(b"0001-12-31 BC"), Some(FIRST_DAY - 1));
        assert_eq!(date(b"5874897-12-31"), date(b"9999-12-31"));
        assert_eq!(date(b"-infinity"), date(b"0001-01-01"));
        assert_eq!(timestamp(b"2020-01-01 00:00:00+02"), None);
    }

    #[test]
    fn a_time_before_christ_is_written_as_it_was_read() {
        let text = "0044-03-15 12:00:00.000000+00 BC";
        assert_eq!(timestamp_text(timestamp(text.as_bytes()).unwrap()).unwrap(), text);
    }
}
