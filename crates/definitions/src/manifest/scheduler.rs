//! Unix cron in the dialect of EventBridge Scheduler, which counts weekdays from 1 and takes only
//! one of the two day fields.
//!
//! No field is translated as text. Each is asked when it fires, so ours stays the only parser.

use std::iter::successors;

use chrono::{DateTime, Datelike, Timelike, Utc};
use frazil_base::{Error, Result};

use crate::Schedule;

const MINUTE_MS: i64 = 60_000;
const HOUR_MS: i64 = 60 * MINUTE_MS;
const DAY_MS: i64 = 24 * HOUR_MS;
/// 1 January 1973, which starts a month of 31 days and a year of 365.
const START_MS: i64 = 1096 * DAY_MS;

/// Two where both day fields are set, since in Unix either may match.
pub(super) fn expressions(schedule: &Schedule) -> Result<Vec<String>> {
    let text = without_nickname(schedule.as_str());
    let refusal = || {
        Error::invalid(format_args!(
            "the schedule '{schedule}' cannot be given to EventBridge Scheduler. \
             Use only numbers, names, lists, ranges and steps."
        ))
    };
    let &[minute, hour, day, month, weekday] = text.split(' ').collect::<Vec<_>>().as_slice()
    else {
        return Err(refusal());
    };
    if format!("{day}{weekday}").to_uppercase().replace("WED", "").contains(['L', 'W', '#', '+']) {
        return Err(refusal());
    }
    let minutes = field(format!("{minute} * * * *"), HOUR_MS, 60, |at| at.minute())?;
    let hours = field(format!("0 {hour} * * *"), DAY_MS, 24, |at| at.hour())?;
    let days = field(format!("0 0 {day} * *"), 31 * DAY_MS, 31, |at| at.day())?;
    let months = field(format!("0 0 1 {month} *"), 365 * DAY_MS, 12, |at| at.month())?;
    let weekdays =
        field(format!("0 0 * * {weekday}"), 7 * DAY_MS, 7, |at| at.weekday().number_from_sunday())?;
    let by_day = format!("cron({minutes} {hours} {days} {months} ? *)");
    let by_weekday = format!("cron({minutes} {hours} ? {months} {weekdays} *)");
    Ok(match (day, weekday) {
        (_, "*" | "?") => vec![by_day],
        ("*" | "?", _) => vec![by_weekday],
        _ => vec![by_day, by_weekday],
    })
}

/// The shortest time between two firings in a row. Minutes repeat within 61 firings.
pub(super) fn shortest_period_seconds(schedule: &Schedule) -> i64 {
    let times: Vec<i64> = firings(schedule).take(61).collect();
    let gaps = times.iter().zip(times.iter().skip(1)).map(|(earlier, later)| later - earlier);
    gaps.min().unwrap_or(MINUTE_MS) / 1000
}

fn firings(schedule: &Schedule) -> impl Iterator<Item = i64> {
    successors(schedule.next_after(START_MS - 1000), |&ms| schedule.next_after(ms))
}

/// The values, out of `possible`, that a field takes while `cron` fires during `span_ms`.
fn field(
    cron: String,
    span_ms: i64,
    possible: usize,
    of: fn(DateTime<Utc>) -> u32,
) -> Result<String> {
    let schedule: Schedule = cron.parse()?;
    let times = firings(&schedule).take_while(|&ms| ms < START_MS + span_ms);
    let mut values: Vec<u32> = times.filter_map(DateTime::from_timestamp_millis).map(of).collect();
    values.sort_unstable();
    Ok(match values.as_slice() {
        all if all.len() == possible => "*".into(),
        &[0, step, ..]
            if values.iter().copied().eq((0..possible as u32).step_by(step as usize)) =>
        {
            format!("0/{step}")
        }
        some => some.iter().map(u32::to_string).collect::<Vec<_>>().join(","),
    })
}

fn without_nickname(text: &str) -> &str {
    match text.to_lowercase().as_str() {
        "@hourly" => "0 * * * *",
        "@daily" | "@midnight" => "0 0 * * *",
        "@weekly" => "0 0 * * 0",
        "@monthly" => "0 0 1 * *",
        "@yearly" | "@annually" => "0 0 1 1 *",
        _ => text,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn translated(unix: &str) -> Result<String> {
        Ok(expressions(&unix.parse()?)?.join(" and "))
    }

    #[test]
    fn a_schedule_fires_at_the_same_times_in_both_dialects() {
        for (unix, scheduler) in [
            ("* * * * *", "cron(* * * * ? *)"),
            ("*/7 */6 * * *", "cron(0/7 0/6 * * ? *)"),
            ("0,10 9-11 31 JAN,dec *", "cron(0,10 9,10,11 31 1,12 ? *)"),
            ("30 2 * * 1-5", "cron(30 2 ? * 2,3,4,5,6 *)"),
            ("0 0 * * 7,WED", "cron(0 0 ? * 1,4 *)"),
            ("0 0 1 * 6", "cron(0 0 1 * ? *) and cron(0 0 ? * 7 *)"),
            ("@hourly", "cron(0 * * * ? *)"),
        ] {
            assert_eq!(translated(unix).unwrap(), scheduler, "{unix}");
        }
    }

    #[test]
    fn days_that_depend_on_the_month_are_refused() {
        for unix in ["0 0 L * *", "0 0 15W * *", "0 0 * * 5#2"] {
            assert!(translated(unix).unwrap_err().to_string().contains("EventBridge"), "{unix}");
        }
    }

    #[test]
    fn the_period_is_the_shortest_gap() {
        assert_eq!(shortest_period_seconds(&"*/7 * * * *".parse().unwrap()), 240);
    }
}
