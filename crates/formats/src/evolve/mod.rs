//! Works out which columns a batch needs.
//!
//! Invariant: a shape only grows, to types that hold every value that it held, and widening it
//! again by the same records changes nothing.

mod adopt;
mod infer;
mod key;
mod names;
mod survey;

use std::collections::BTreeSet;
use std::sync::Arc;

use frazil_base::Result;

use self::key::Keys;
pub use self::names::ColumnNames;
use self::survey::Survey;
use crate::envelope::{Envelopes, Message};
use crate::fault::Outcome;
use crate::json::Members;
use crate::name_index::NameIndex;
use crate::opener::{Opener, Schemas};
use crate::payload::Payload;
use crate::rules::Rules;
use crate::schema::WriterType;
use crate::types::{Column, Origin, Type};
use crate::values::Dialect;
use crate::{Op, Record, Shape};

/// The declared columns, with whatever else of `known` the source still takes.
pub(crate) fn with_declared(rules: &Rules, known: &Shape) -> Shape {
    let kept = if rules.evolves { &known.columns[..] } else { &[] };
    let mut columns = overlay(&rules.declared, kept);
    columns.retain(|column| !rules.excluded.has_field(&column.field));
    let mut shape = Shape { columns, key: Vec::new(), profile: known.profile.clone() };
    let key = if rules.primary_key.is_empty() { &known.key } else { &rules.primary_key };
    shape.key = key::column_names(&shape, key).unwrap_or_default();
    shape
}

fn overlay(declared: &[Column], known: &[Column]) -> Vec<Column> {
    let mut columns = declared.to_vec();
    let names = NameIndex::of(declared.iter().map(|column| &column.name));
    for old in known {
        match names.loose(&old.name).next() {
            Some(index) => overlay_nested(&mut columns[index].kind, &old.kind),
            None if old.origin == Origin::Declared => {
                columns.push(Column { origin: Origin::Schema, required: false, ..old.clone() });
            }
            None => columns.push(old.clone()),
        }
    }
    columns
}

fn overlay_nested(declared: &mut Type, known: &Type) {
    match (declared, known) {
        (Type::Struct(declared), Type::Struct(known)) => *declared = overlay(declared, known),
        (Type::List(declared), Type::List(known))
        | (Type::Map(_, declared), Type::Map(_, known)) => {
            overlay_nested(declared, known);
        }
        _ => {}
    }
}

pub(crate) fn widen(
    rules: &Rules,
    schemas: &Schemas,
    known: &Shape,
    records: &[Record],
) -> Result<Shape> {
    let mut shape = with_declared(rules, known);
    if !rules.evolves && (!rules.is_keyed || !rules.primary_key.is_empty()) {
        return Ok(shape);
    }
    // A broken record must leave no column behind, so the batch is read again without it.
    let mut broken = BTreeSet::new();
    let mut findings = Findings::collect(rules, schemas, &shape, records, &mut broken);
    if !broken.is_empty() {
        findings = Findings::collect(rules, schemas, &shape, records, &mut broken);
    }
    if rules.evolves {
        for schema in rules.stated.iter().chain(&findings.schemas) {
            adopt::adopt(rules, &mut shape, schema)?;
        }
        infer::fit(rules, &mut shape.columns, findings.survey.root());
    }
    findings.keys.settle(rules, &mut shape)?;
    Ok(shape)
}

/// What the records of a batch show.
struct Findings<'r> {
    rules: &'r Rules,
    /// In the order of first use.
    schemas: Vec<Arc<WriterType>>,
    survey: Survey<'r>,
    keys: Keys,
}

impl<'r> Findings<'r> {
    /// Passes over the records in `broken`, and adds to it.
    fn collect(
        rules: &'r Rules,
        schemas: &Schemas,
        shape: &Shape,
        records: &[Record],
        broken: &mut BTreeSet<usize>,
    ) -> Self {
        let survey = Survey::new(rules);
        let mut findings = Self { rules, schemas: Vec::new(), survey, keys: Keys::default() };
        let mut opener = Opener::new(rules, schemas);
        let mut envelopes = Envelopes::new(rules, shape);
        let mut last_complete = None;
        for (index, record) in records.iter().enumerate() {
            if broken.contains(&index) {
                continue;
            }
            // Once a schema that says all is noted, its other records need not be read.
            let schema =
                opener.complete_schema(record).filter(|_| !shape.profile.dialect.is_mongo());
            let is_noted = schema.is_some() && schema == last_complete;
            let mut note = || {
                let mut has_row = is_noted;
                let payload = if is_noted { None } else { opener.value(record)? };
                if let Some(payload) = &payload {
                    has_row = findings.note_message(&envelopes.read(payload)?)?;
                }
                if has_row {
                    findings.note_key(&mut opener, record, payload.as_ref(), shape)?;
                }
                Outcome::Ok(has_row)
            };
            match note() {
                Ok(true) => last_complete = schema,
                Ok(false) => {}
                Err(_) => drop(broken.insert(index)),
            }
        }
        findings
    }

    /// Returns whether the message has a row.
    fn note_message(&mut self, message: &Message<'_>) -> Outcome<bool> {
        let mut has_row = false;
        for event in message.events.iter().filter(|event| event.op != Op::Truncate) {
            has_row = true;
            if let Some(row) =
                event.row.as_deref().filter(|_| self.rules.evolves && !message.is_complete)
            {
                self.survey.add(row, message.dialect)?;
            }
        }
        if has_row {
            self.note_schema(message.schema.as_ref());
            self.keys.note_list(message.key_fields)?;
        }
        Ok(has_row)
    }

    fn note_schema(&mut self, schema: Option<&Arc<WriterType>>) {
        let is_new = |schema: &&Arc<_>| !self.schemas.iter().rev().any(|s| Arc::ptr_eq(s, schema));
        self.schemas.extend(schema.filter(is_new).cloned());
    }

    fn note_key(
        &mut self,
        opener: &mut Opener<'_>,
        record: &Record,
        value: Option<&Payload<'_>>,
        shape: &Shape,
    ) -> Outcome {
        let is_upsert = self.rules.is_keyed && self.rules.settings.tool.is_none();
        let seeks_key = self.rules.is_keyed && self.rules.primary_key.is_empty();
        if !is_upsert && !seeks_key {
            return Ok(());
        }
        let Ok(Some(key)) = opener.key(record, shape) else { return Ok(()) };
        self.keys.note_kafka_key(self.rules, &key);
        // An upsert's value may leave its key columns out.
        if is_upsert && self.rules.evolves && shape.key.is_empty() {
            match &key.schema {
                Some(schema) if self.keys.is_first_sight() => {
                    self.schemas.insert(0, schema.clone())
                }
                Some(_) => {}
                // A lone key may be in any encoding, and the value knows its type better.
                None => {
                    let value = value.map(|value| Members::of(&value.json)).transpose()?;
                    let lacks = |name| value.as_ref().is_none_or(|it| it.find(name).is_none());
                    let rest = Members::of(&key.json)?;
                    let rest =
                        rest.rewritten(|name, it| Ok(lacks(name).then(|| (name, it.into()))))?;
                    self.survey.add(&rest, Dialect::Standard)?;
                }
            }
        }
        Ok(())
    }
}
