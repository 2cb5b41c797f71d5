//! Dates and times in text. The year comes first, so day and month cannot be confused.

use chrono::{Datelike, NaiveDate};

use super::number::{Digits, split_digits};

pub(crate) const DAY: i64 = 86_400_000_000;
const SECOND: i64 = 1_000_000;

/// 0001-01-01 and 9999-12-31: the range that every engine can show, and what infinities become.
pub(super) const FIRST_DAY: i32 = -719_162;
pub(super) const LAST_DAY: i32 = 2_932_896;
pub(crate) const FIRST_INSTANT: i64 = FIRST_DAY as i64 * DAY;
pub(crate) const LAST_INSTANT: i64 = (LAST_DAY as i64 + 1) * DAY - 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unit {
    Seconds,
    Millis,
    Micros,
    Nanos,
}

/// A time in microseconds, and whether finer digits were cut off.
#[derive(Clone, Copy)]
pub(crate) struct Micros {
    pub value: i64,
    pub exact: bool,
}

impl Micros {
    pub(super) fn exact(value: i64) -> Self {
        Self { value, exact: true }
    }
}

impl Unit {
    /// Converts a count of this unit. Counts past the range of `i64` saturate.
    pub(super) fn micros(self, count: &[u8]) -> Option<Micros> {
        let digits = match self {
            Self::Seconds => 9,
            Self::Millis => 6,
            Self::Micros => 3,
            Self::Nanos => 0,
        };
        if let Ok(count) = lexical_core::parse::<i64>(count)
            && digits >= 3
        {
            return Some(Micros::exact(count.saturating_mul(10_i64.pow(digits - 3))));
        }
        let nanos = Digits::parse(count)?.scaled(digits.into())?;
        let value = nanos.value.div_euclid(1000).clamp(i64::MIN.into(), i64::MAX.into()) as i64;
        Some(Micros { value, exact: nanos.exact && nanos.value % 1000 == 0 })
    }
}

/// Debezium's nanoseconds wrap around outside the years 1677 to 2262. Where a database counts in
/// steps of `finest` nanoseconds, only one of the instants that wrap to `count` lies on a step.
/// Elsewhere, one that lies on a whole second, or ends the year 9999, is no accident.
pub(super) fn unwrap_nanos(count: i64, finest: i128) -> Micros {
    let range = i128::from(FIRST_INSTANT) * 1000..i128::from(LAST_INSTANT + 1) * 1000;
    let is_meant = |nanos: &i128| match finest {
        1 => nanos % 1_000_000_000 == 0 || *nanos >= range.end - 1_000_000_000,
        _ => nanos % finest == 0,
    };
    let wraps = (-4..=14).map(|turns: i128| i128::from(count) + (turns << 64));
    let nanos = match i128::from(count) {
        nanos if nanos % finest.max(100) == 0 => nanos,
        nanos => wraps.filter(|nanos| range.contains(nanos)).find(is_meant).unwrap_or(nanos),
    };
    Micros { value: nanos.div_euclid(1000) as i64, exact: nanos % 1000 == 0 }
}

/// Reads a date with an optional time and offset, as UTC.
pub(crate) fn parse_timestamp(text: &[u8]) -> Option<Micros> {
    let mut cursor = Cursor(text);
    let Some(days) = cursor.date() else { return infinity(text).map(Micros::exact) };
    let time = if cursor.eat(b"Tt ") { cursor.time()? } else { Micros::exact(0) };
    let offset = cursor.offset()?;
    Some(Micros { value: i64::from(days) * DAY + time.value - offset, ..time })
}

/// Reads a date. A time of midnight may follow, and leaves the date as written.
pub(super) fn parse_date(text: &[u8]) -> Option<i32> {
    let mut cursor = Cursor(text);
    let Some(days) = cursor.date() else {
        return infinity(text).map(|instant| instant.div_euclid(DAY) as i32);
    };
    if cursor.eat(b"Tt ") {
        cursor.time().filter(|time| time.value == 0 && time.exact)?;
    }
    cursor.offset().map(|_| days)
}

/// Reads a time of day with an optional offset, as UTC.
pub(super) fn parse_time(text: &[u8]) -> Option<Micros> {
    let mut cursor = Cursor(text);
    let time = cursor.time()?;
    match cursor.offset()? {
        0 => Some(time),
        offset => Some(Micros { value: (time.value - offset).rem_euclid(DAY), ..time }),
    }
}

fn infinity(text: &[u8]) -> Option<i64> {
    let (limit, word) = match text.strip_prefix(b"-") {
        Some(word) => (FIRST_INSTANT, word),
        None => (LAST_INSTANT, text),
    };
    word.eq_ignore_ascii_case(b"infinity").then_some(limit)
}

struct Cursor<'a>(&'a [u8]);

impl Cursor<'_> {
    fn eat(&mut self, any_of: &[u8]) -> bool {
        match self.0 {
            [first, rest @ ..] if any_of.contains(first) => self.0 = rest,
            _ => return false,
        }
        true
    }

    fn expect(&mut self, any_of: &[u8]) -> Option<()> {
        self.eat(any_of).then_some(())
    }

    fn number(&mut self, fewest_digits: usize, most_digits: usize) -> Option<u32> {
        let (mut value, mut count) = (0, 0);
        while count < most_digits
            && let [digit @ b'0'..=b'9', rest @ ..] = self.0
        {
            value = value * 10 + u32::from(digit - b'0');
            count += 1;
            self.0 = rest;
        }
        (count >= fewest_digits).then_some(value)
    }

    fn date(&mut self) -> Option<i32> {
        let sign = if self.0.starts_with(b"-") { -1 } else { 1 };
        let most_digits = if self.eat(b"+-") { 6 } else { 4 };
        let year = sign * self.number(4, most_digits)? as i32;
        self.expect(b"-/.")?;
        let month = self.number(1, 2)?;
        self.expect(b"-/.")?;
        let date = NaiveDate::from_ymd_opt(year, month, self.number(1, 2)?)?;
        Some(date.num_days_from_ce() - 1 + FIRST_DAY)
    }

    /// Takes `24:00:00` and a leap second, which run over into what follows.
    fn time(&mut self) -> Option<Micros> {
        let hour = self.number(1, 2)?;
        self.expect(b":")?;
        let minute = self.number(2, 2).filter(|minute| *minute < 60)?;
        let second = if self.eat(b":") { self.number(2, 2).filter(|s| *s <= 60)? } else { 0 };
        let mut time = Micros::exact(i64::from(hour * 3600 + minute * 60 + second) * SECOND);
        if self.eat(b".,") {
            let (digits, rest) = split_digits(self.0);
            let fraction = self.number(1, 6)?;
            time.value += i64::from(fraction * 10_u32.pow(6 - digits.len().min(6) as u32));
            time.exact = digits.iter().skip(6).all(|digit| *digit == b'0');
            self.0 = rest;
        }
        (time.value <= DAY).then_some(time)
    }

    /// Reads to the end of the text. No offset means UTC.
    fn offset(&mut self) -> Option<i64> {
        self.eat(b" ");
        if matches!(self.0, b"" | b"Z" | b"z" | b"UTC" | b"GMT") {
            return Some(0);
        }
        let sign = if self.0.starts_with(b"-") { -1 } else { 1 };
        self.expect(b"+-")?;
        let mut seconds = self.number(2, 2).filter(|hours| *hours < 24)? * 3600;
        for unit in [60, 1] {
            if !self.0.is_empty() {
                self.eat(b":");
                seconds += self.number(2, 2).filter(|part| *part < 60)? * unit;
            }
        }
        self.0.is_empty().then_some(sign * i64::from(seconds) * SECOND)
    }
}
