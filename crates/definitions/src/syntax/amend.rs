//! Parses the statements that change stored rows.

use super::tokens::Cursor;
use super::{Amendment, Body, Erasing, Name, QueryText};
use crate::ScriptResult;
use crate::values::parse_time_ms;

pub(super) fn body(amendment: Amendment) -> Body {
    Body::Amend { amendment, dry_run: false }
}

pub(super) fn delete(cursor: &mut Cursor) -> ScriptResult<Body> {
    cursor.expect("FROM")?;
    let table = cursor.name("a table")?;
    let condition = cursor.eat("WHERE").then(|| QueryText::rest_of(cursor)).transpose()?;
    Ok(body(Amendment::Delete { table, condition }))
}

pub(super) fn erase(cursor: &mut Cursor, manner: Erasing) -> ScriptResult<Body> {
    let is_now = manner != Erasing::Check && cursor.eat("NOW");
    cursor.expect("FROM")?;
    let table = cursor.name("a table")?;
    cursor.expect("WHERE")?;
    let (condition, manner) =
        (QueryText::rest_of(cursor)?, if is_now { Erasing::Now } else { manner });
    Ok(body(Amendment::Erase { table, condition, manner }))
}

/// What follows `REWIND`, or else `REBUILD`.
pub(super) fn read_again(cursor: &mut Cursor, pipeline: Name, rewinds: bool) -> ScriptResult<Body> {
    let table = cursor.eat("TABLE").then(|| cursor.name("a table")).transpose()?;
    if !rewinds {
        return Ok(body(Amendment::Rebuild { pipeline, table }));
    }
    cursor.expect("TO TIMESTAMP")?;
    Ok(body(Amendment::Rewind { pipeline, table, time_ms: time_ms(cursor)? }))
}

pub(super) fn prune(cursor: &mut Cursor, table: Name) -> ScriptResult<Body> {
    cursor.expect("BEFORE TIMESTAMP")?;
    Ok(body(Amendment::Prune { table, time_ms: time_ms(cursor)? }))
}

pub(super) fn time_ms(cursor: &mut Cursor) -> ScriptResult<i64> {
    let time = cursor.text("a time in quotes")?;
    parse_time_ms(&time.value).map_err(|why| time.place.invalid(why))
}
