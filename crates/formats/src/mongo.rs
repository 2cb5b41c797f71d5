//! MongoDB's documents as rows. They have no schema, so their values choose the columns' types.
//!
//! Extended JSON becomes plain JSON, but for the three kinds of value that plain JSON would turn
//! into text or a float. Those keep a tag, in one spelling.

use std::borrow::Cow;

use chrono::{DateTime, SecondsFormat};

use crate::fault::{Fault, Outcome};
use crate::json::{self, Members};
use crate::payload::Payload;
use crate::profile::{IdKind, Profile};
use crate::schema::WriterType;
use crate::types::Type;
use crate::values::{Dialect, Encoding, Tagged, parse_timestamp};

pub(crate) const ID: &str = "_id";
/// What Kafka keys call it.
pub(crate) const KEY_ID: &str = "id";

/// `written` is extended JSON or, with a schema, what the flattening transform made of it.
pub(crate) fn row(
    written: &[u8],
    schema: Option<&WriterType>,
    profile: &Profile,
) -> Outcome<Vec<u8>> {
    Members::of(written)?.rewritten(|name, value| {
        let source = schema.and_then(|schema| schema.field(name)).map(AsRef::as_ref);
        let value = if name == ID { id(value, source, profile)? } else { plain(value, source)? };
        Ok(Some((name, value)))
    })
}

/// The key as a row has it. `None` for the key of another database.
pub(crate) fn key(key: &Payload<'_>, profile: &Profile) -> Outcome<Option<Vec<u8>>> {
    if !profile.dialect.is_mongo() {
        return Ok(None);
    }
    let members = Members::of(&key.json)?;
    let renamed = members.rewritten(|name, value| {
        if name != KEY_ID && name != ID {
            return Ok(Some((name, value.into())));
        }
        let id = match json::text(value).filter(|text| json::is_valid(text.as_bytes())) {
            Some(text) if profile.dialect == Dialect::Mongo => {
                id(text.trim_ascii().as_bytes(), None, profile)?.into_owned()
            }
            _ => {
                let source = key.schema.as_ref().and_then(|schema| schema.field(name));
                id(value, source.map(AsRef::as_ref), profile)?.into_owned()
            }
        };
        Ok(Some((ID, id.into())))
    });
    renamed.map(Some)
}

/// One column holds ids of all kinds, and `7` is not `"7"`. So where such ids could meet, the kind
/// that the collection did not begin with is kept as its JSON.
fn id<'a>(
    written: &'a [u8],
    source: Option<&WriterType>,
    profile: &Profile,
) -> Outcome<Cow<'a, [u8]>> {
    let value = plain(written, source)?;
    let text = json::text(&value).unwrap_or_default();
    let is_object_id = text.len() == 24 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    let is_number = text.parse::<f64>().is_ok();
    let is_document = value.starts_with(b"{") && Tagged::starting(&value).is_none();
    let spelt_out = match (profile.first_id, IdKind::of(written)) {
        _ if is_document => text.into_owned(),
        (Some(IdKind::Other), IdKind::Text) if is_object_id || is_number => format!("\"{text}\""),
        (Some(IdKind::Text), IdKind::Other) if is_object_id => format!(r#"{{"$oid":"{text}"}}"#),
        (Some(IdKind::Text), IdKind::Other) if is_number => format!(r#"{{"$number":{text}}}"#),
        _ => return Ok(value),
    };
    Ok(json::quoted(&spelt_out).into())
}

fn plain<'a>(json: &'a [u8], source: Option<&WriterType>) -> Outcome<Cow<'a, [u8]>> {
    let rewritten = match (json.first(), source) {
        (Some(b'{'), _) => {
            let members = Members::of(json)?;
            match extended(&members).filter(|_| source.is_none()) {
                Some(value) => Some(value),
                None => Some(members.rewritten(|name, value| {
                    let source = source.and_then(|source| source.field(name));
                    Ok(Some((name, plain(value, source.map(AsRef::as_ref))?)))
                })?),
            }
        }
        (Some(b'['), _) => {
            let item = if let Some(WriterType::List(item)) = source { Some(&**item) } else { None };
            Some(json::map_elements(json, |element| plain(element, item))?)
        }
        (_, Some(WriterType::Scalar(_, Encoding::Epoch(_)))) => date(json),
        (_, Some(WriterType::Scalar(Type::Binary, _))) => Tagged::Binary.around(json),
        (Some(b'"'), Some(WriterType::Scalar(Type::Double, _))) => number(json),
        _ => None,
    };
    Ok(rewritten.map_or(json.into(), Cow::Owned))
}

/// `None` for a document, and for the rare types that are well described by their parts.
fn extended(members: &Members<'_>) -> Option<Vec<u8>> {
    let (name, value) = members.0.first()?;
    match (&**name, members.0.len()) {
        ("$oid" | "$symbol", 1) => Some(value.to_vec()),
        ("$numberLong" | "$numberInt" | "$numberDouble", 1) => number(value),
        ("$numberDecimal", 1) => Tagged::Decimal.around(value),
        ("$date", 1) => date(&plain(value, None).ok()?),
        ("$binary", 1) if json::is_object(value) => {
            Tagged::Binary.around(Members::of(value).ok()?.get("base64")?)
        }
        ("$binary", 2) => Tagged::Binary.around(value),
        ("$undefined", 1) => Some(b"null".to_vec()),
        _ => None,
    }
}

fn number(string: &[u8]) -> Option<Vec<u8>> {
    let text = json::text(string)?;
    (text.parse::<f64>().is_ok() && json::is_valid(text.as_bytes())).then(|| text.as_bytes().into())
}

/// Milliseconds or ISO 8601. JavaScript's first and last dates lie past the calendar, and stand
/// for infinity.
fn date(json: &[u8]) -> Option<Vec<u8>> {
    let text = json::text(json)?;
    let millis = text.parse().ok();
    let millis =
        millis.or_else(|| Some(parse_timestamp(text.as_bytes())?.value.div_euclid(1000)))?;
    let Some(instant) = DateTime::from_timestamp_millis(millis) else {
        return Tagged::Date.around(if millis < 0 { b"\"-infinity\"" } else { b"\"infinity\"" });
    };
    Tagged::Date.around(&json::quoted(&instant.to_rfc3339_opts(SecondsFormat::AutoSi, true)))
}

/// The text of a document in an envelope.
pub(crate) fn document(string: &[u8]) -> Outcome<Vec<u8>> {
    let text = json::text(string).ok_or_else(|| Fault::new("the document is not valid text"))?;
    Ok(text.as_bytes().to_vec())
}

/// Whether a flat row and its Kafka key, which has the one member `name`, are a document's.
pub(crate) fn is_flat_document(row: &Payload<'_>, name: &str, key: &[u8]) -> bool {
    let Ok(members) = Members::of(&row.json) else { return false };
    let is_untyped = |(_, source): &(String, std::sync::Arc<WriterType>)| !matches!(**source, WriterType::Scalar(_, encoding) if !matches!(encoding, Encoding::Plain | Encoding::Epoch(_)));
    let is_of_no_table = |schema: &WriterType| matches!(schema, WriterType::Struct(row) if !row.is_relational && row.list.iter().all(is_untyped));
    members.raw(ID).is_some()
        && match name {
            KEY_ID => members.raw(KEY_ID) != Some(key),
            ID => row.schema.as_deref().is_some_and(is_of_no_table),
            _ => false,
        }
}
