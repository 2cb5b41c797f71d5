//! Takes excluded columns out of a record before it is kept as a dead letter.
//!
//! Invariant: what cannot be parsed is withheld whole, since it may hold them anywhere.

use std::borrow::Cow;

use bytes::Bytes;

use crate::Record;
use crate::envelope::is_envelope;
use crate::fault::Outcome;
use crate::json::{self, Members, Writer};
use crate::opener::Opener;
use crate::rules::Rules;
use crate::settings::{Syntax, Tool};

/// Not a tombstone, and valid in no format, so that a replay fails again and deletes nothing.
const WITHHELD: &[u8] = b"(withheld: this record cannot be parsed, and may hold excluded columns)";

/// The members of envelopes that hold rows.
const ROWS: &[&str] = &["before", "after", "data", "old", "before-image"];
/// The members that hold statements, values and all.
const STATEMENTS: &[&str] = &["query", "sql", "updateDescription", "patch", "filter"];

pub(crate) fn redact(rules: &Rules, opener: &mut Opener<'_>, record: &Record) -> Record {
    let mut redacted = record.clone();
    // The key of a keyed source has no excluded column, and must stay as it is.
    let key = record.key.as_deref().filter(|_| !rules.is_keyed);
    if let Some(key) = key.and_then(|key| document(rules, key).ok()) {
        redacted.key = Some(key.into());
    }
    let Some(value) = record.value.as_deref() else { return redacted };
    let rewritten = if rules.settings.syntax == Syntax::Json && json::is_object(value) {
        // Not opened, so that an embedded schema stays.
        document(rules, value).ok()
    } else if let Ok(Some(payload)) = opener.value(record) {
        if payload.schema.is_some() {
            redacted.value_schema = opener.hint_for_json(record);
        }
        document(rules, &payload.json).ok()
    } else {
        None
    };
    redacted.value = Some(rewritten.map_or(Bytes::from_static(WITHHELD), Bytes::from));
    redacted
}

fn document(rules: &Rules, json: &[u8]) -> Outcome<Vec<u8>> {
    let members = Members::of(json)?;
    match (members.0.len(), members.raw("schema"), members.get("payload")) {
        (2, Some(schema), Some(payload)) if !rules.reads_payload_field => {
            Ok(Writer::object_of([("schema", schema), ("payload", &content(rules, payload)?)]))
        }
        _ => content(rules, json),
    }
}

fn content(rules: &Rules, json: &[u8]) -> Outcome<Vec<u8>> {
    let members = Members::of(json)?;
    let has_envelope = match rules.settings.tool {
        None => false,
        Some(Tool::Debezium) => {
            is_envelope(&members) || members.raw("after").is_some_and(json::is_object)
        }
        Some(_) => members.raw("data").is_some(),
    };
    if !has_envelope {
        return rules.excluded.remove_from(json);
    }
    members.rewritten(|name, value| {
        Ok(Some(match name {
            _ if STATEMENTS.contains(&name) => return Ok(None),
            _ if ROWS.contains(&name) => (name, rows(rules, value)?),
            "source" if json::is_object(value) => (name, without_statements(value)?.into()),
            _ => (name, value.into()),
        }))
    })
}

fn without_statements(source: &[u8]) -> Outcome<Vec<u8>> {
    let members = Members::of(source)?;
    members.rewritten(|name, value| Ok((!STATEMENTS.contains(&name)).then(|| (name, value.into()))))
}

fn rows<'a>(rules: &Rules, json: &'a [u8]) -> Outcome<Cow<'a, [u8]>> {
    Ok(match json {
        b"null" => json.into(),
        [b'[', ..] => json::map_elements(json, |row| rows(rules, row))?.into(),
        // MongoDB's documents are text.
        [b'"', ..] => {
            let kept =
                rules.excluded.remove_from(json::text(json).unwrap_or_default().as_bytes())?;
            json::quoted(json::utf8(&kept)?).into()
        }
        _ => rules.excluded.remove_from(json)?.into(),
    })
}
