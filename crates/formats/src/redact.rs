//! Takes excluded columns out of a record before it is kept as a dead letter.
//!
//! Invariant: what cannot be parsed is withheld whole, since it may hold them anywhere.

use bytes::Bytes;

use crate::Record;
use crate::decoder::Rules;
use crate::envelope::is_envelope;
use crate::fault::Outcome;
use crate::json::{self, Members, Writer};
use crate::payload::Opener;
use crate::settings::{Syntax, Tool};

/// Not a tombstone, and valid in no format, so that a replay fails again and deletes nothing.
const WITHHELD: &[u8] = b"(withheld: this record cannot be parsed, and may hold excluded columns)";

/// The members of envelopes that hold rows.
const ROWS: &[&str] = &["before", "after", "data", "old", "before-image"];
/// The members that hold SQL statements, values and all.
const STATEMENTS: &[&str] = &["query", "sql"];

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
        return without_excluded(rules, json);
    }
    rewrite(&members, |name, value| match name {
        _ if STATEMENTS.contains(&name) => Ok(None),
        _ if ROWS.contains(&name) => rows(rules, value).map(Some),
        "source" if json::is_object(value) => {
            without(value, |name| STATEMENTS.contains(&name)).map(Some)
        }
        _ => Ok(Some(value.to_vec())),
    })
}

fn rows(rules: &Rules, json: &[u8]) -> Outcome<Vec<u8>> {
    let row = |json: &[u8]| {
        if json == b"null" { Ok(json.to_vec()) } else { without_excluded(rules, json) }
    };
    if !json.starts_with(b"[") {
        return row(json);
    }
    let rows = json::elements(json)?.into_iter().map(row).collect::<Outcome<Vec<_>>>()?;
    Ok([b"[", &rows.join(&b',')[..], b"]"].concat())
}

fn without_excluded(rules: &Rules, object: &[u8]) -> Outcome<Vec<u8>> {
    without(object, |name| rules.excludes(name))
}

fn without(object: &[u8], is_unwanted: impl Fn(&str) -> bool) -> Outcome<Vec<u8>> {
    rewrite(&Members::of(object)?, |name, value| Ok((!is_unwanted(name)).then(|| value.to_vec())))
}

fn rewrite(
    members: &Members<'_>,
    change: impl Fn(&str, &[u8]) -> Outcome<Option<Vec<u8>>>,
) -> Outcome<Vec<u8>> {
    let mut kept = Vec::new();
    for (name, value) in &members.0 {
        kept.extend(change(name, value)?.map(|value| (name.as_ref(), value)));
    }
    Ok(Writer::object_of(kept.iter().map(|(name, value)| (*name, value.as_slice()))))
}
