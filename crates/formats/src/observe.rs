//! Reads a batch for what it shows of its source. Reading it again changes nothing.

use std::collections::BTreeSet;
use std::sync::Arc;

use frazil_base::Result;

use crate::envelope::{Envelopes, Event, Message};
use crate::exclusions::Spelling;
use crate::fault::Outcome;
use crate::json::{self, Members, is_default};
use crate::name_index::NameIndex;
use crate::opener::{Opener, Schemas};
use crate::payload::Payload;
use crate::profile::{IdKind, kind_of_type, kind_of_value};
use crate::rules::Rules;
use crate::schema::WriterType;
use crate::settings::Tool;
use crate::types::{Column, Origin, Type, by_field};
use crate::values::logical::decimal_handling;
use crate::values::{DAY, Dialect, Encoding, Unit};
use crate::{Op, Record, Shape, mongo};

/// More shards than any table has. A TRUNCATE of one past these is known by its name alone.
const MAX_TABLES: usize = 4096;

pub(crate) fn observe(
    rules: &Rules,
    schemas: &Schemas,
    known: &Shape,
    records: &[Record],
) -> Result<Shape> {
    let mut observer = Observer {
        rules,
        known,
        shape: known.clone(),
        by_field: by_field(&known.columns),
        opener: Opener::new(rules, schemas),
        envelopes: Envelopes::new(rules, known),
        spelling: Spelling::new(&rules.excluded, |it| known.profile.met_exclusions.contains(it)),
        inserted: is_default(&known.profile.beginning).then(BTreeSet::new),
        last_schema: None,
    };
    if rules.is_keyed || !rules.excluded.is_empty() {
        // A broken record proves nothing, and `decode` says what is wrong with it.
        records.iter().for_each(|record| drop(observer.record(record)));
    }
    let Observer { mut shape, spelling, .. } = observer;
    shape.profile.met_exclusions = spelling.finish()?.collect();
    if shape.profile.dialect.is_mongo() {
        leave_to_values(&mut shape.columns);
    }
    Ok(shape)
}

struct Observer<'a> {
    rules: &'a Rules,
    known: &'a Shape,
    shape: Shape,
    /// Of `known` and `shape`, which have the same columns.
    by_field: NameIndex,
    opener: Opener<'a>,
    envelopes: Envelopes<'a>,
    spelling: Spelling<'a>,
    /// The Kafka keys so far, while these are the table's first records.
    inserted: Option<BTreeSet<Vec<u8>>>,
    last_schema: Option<Arc<WriterType>>,
}

impl Observer<'_> {
    fn record(&mut self, record: &Record) -> Outcome {
        let key = self.rules.is_keyed.then(|| self.opener.key(record, self.known).ok()).flatten();
        let key = key.flatten();
        let shard = key.as_ref().and_then(|key| self.rules.shard_in(&key.json));
        self.shape.profile.is_sharded |= shard.is_some();
        let Some(payload) = self.opener.value(record)? else {
            self.integer_keys(record, None);
            return Ok(());
        };
        let mut message = self.envelopes.as_written(&payload)?;
        for row in message.events.iter().filter_map(|event| event.row.as_deref()) {
            self.spelling.add(row);
        }
        if !self.rules.is_keyed || message.events.is_empty() {
            return Ok(());
        }
        if self.rules.settings.tool == Some(Tool::Debezium) {
            self.connector(&mut message, &payload, key.as_ref());
            self.table(&message, shard);
            self.course(record, &message);
        }
        let message = self.envelopes.for_columns(message)?;
        for event in &message.events {
            let Some(row) = event.row.as_deref().map(Members::of).transpose()? else { continue };
            self.integer_keys(record, Some(&row));
            if event.op != Op::Delete && !message.dialect.is_mongo() {
                self.whole_row(&message, event, &row);
            }
        }
        Ok(())
    }

    fn integer_keys(&mut self, record: &Record, row: Option<&Members<'_>>) {
        let finding = self.opener.integer_keys(record, row, self.known);
        self.shape.profile.integer_keys.add(finding.filter(|_| self.rules.is_keyed));
    }

    fn connector(
        &mut self,
        message: &mut Message<'_>,
        row: &Payload<'_>,
        key: Option<&Payload<'_>>,
    ) {
        let profile = &mut self.shape.profile;
        if message.is_flat
            && message.dialect == Dialect::Standard
            && let Some(Ok(Members(key))) = key.map(|key| Members::of(&key.json))
            && let [(name, value)] = &key[..]
            && (profile.dialect.is_mongo() || mongo::is_flat_document(row, name, value))
        {
            message.dialect = Dialect::FlatMongo;
        }
        if message.dialect != Dialect::Standard {
            profile.dialect = message.dialect;
        }
        let documents = message.events.iter().filter(|_| message.dialect.is_mongo());
        for (op, row) in documents.filter_map(|event| Some((event.op, event.row.as_deref()?))) {
            profile.looks_up_documents |= op == Op::Update;
            let kind = || Members::of(row).ok()?.get(mongo::ID).map(IdKind::of);
            profile.first_id = profile.first_id.or_else(kind);
        }
    }

    fn table(&mut self, message: &Message<'_>, shard: Option<String>) {
        let tables = &mut self.shape.profile.tables;
        if let Some(table) = message.table.as_ref().filter(|_| tables.len() < MAX_TABLES) {
            let known = tables.entry(table.clone()).or_default();
            *known = known.take().or(shard);
        }
    }

    /// How the changes began, and whether they name the rows that they remove.
    fn course(&mut self, record: &Record, message: &Message<'_>) {
        let profile = &mut self.shape.profile;
        for event in &message.events {
            let beginning = &mut profile.beginning;
            beginning.is_unknown |=
                message.is_flat && is_default(beginning) && event.op == Op::Update;
            beginning.has_snapshot |= event.op == Op::Read;
            if event.op != Op::Read {
                beginning.first_change_ms.get_or_insert(record.timestamp_ms.unwrap_or(0));
            }
            if let Some((inserted, key)) = self.inserted.as_mut().zip(record.key.as_deref()) {
                let is_first = inserted.insert(key.to_vec());
                beginning.is_midway |= is_first && matches!(event.op, Op::Update | Op::Delete);
            }
            let has_old_row = match event.op {
                Op::Update => event.old.is_some(),
                Op::Delete => event.row.is_some(),
                _ => true,
            };
            if self.known.key.is_empty() && record.key.is_none() {
                let so_far = profile.has_old_rows.unwrap_or(true);
                profile.has_old_rows = Some(so_far && has_old_row && !message.is_flat);
            }
        }
    }

    fn whole_row(&mut self, message: &Message<'_>, event: &Event<'_>, row: &Members<'_>) {
        let (rules, schema) = (self.rules, message.schema.as_ref());
        if !matches!(rules.settings.tool, Some(Tool::Debezium | Tool::Canal | Tool::Maxwell)) {
            return;
        }
        let profile = &mut self.shape.profile;
        let column_of = |field: &str| self.by_field.find(field).map(|at| &self.known.columns[at]);
        let is_same = |(a, b): (&Arc<WriterType>, &Arc<WriterType>)| Arc::ptr_eq(a, b);
        match schema.filter(|_| message.is_complete) {
            Some(_) if schema.zip(self.last_schema.as_ref()).is_some_and(is_same) => {}
            Some(schema) => {
                let fields = schema.fields().iter().filter(|(name, _)| !rules.hides(name));
                let fields = fields.map(|(name, source)| (name.clone(), kind_of_type(source)));
                profile.fields.add(fields.collect(), true);
                profile.doubts.add_schema(schema, message.dialect);
                // A declared column is there before its field, so its old rows get no default.
                let unfilled = schema.described().filter(|(name, _, traits)| {
                    (traits.default.is_some() || !traits.is_optional)
                        && profile.fields.is_added(name)
                        && column_of(name).is_some_and(|it| it.origin == Origin::Declared)
                });
                profile.doubts.unfilled.extend(unfilled.map(|(name, ..)| name.to_owned()));
            }
            None => {
                let fields = row.0.iter().filter(|(name, _)| !rules.hides(name));
                let fields = fields.map(|(name, value)| (name.to_string(), kind_of_value(value)));
                profile.fields.add(fields.collect(), false);
            }
        }
        self.last_schema = schema.cloned();
        profile.doubts.lacks_schema =
            schema.is_none() && rules.settings.tool == Some(Tool::Debezium);
        let doubts = &mut profile.doubts;
        doubts.keeps_nulls |=
            row.0.iter().any(|(name, it)| *it == b"null" && doubts.with_default.contains(&**name));
        if event.op == Op::Update && !doubts.without_placeholder.is_empty() {
            doubts.has_full_identity |= event.old.is_some();
        }
        let is_long = |name: &str| column_of(name).is_some_and(|it| it.kind == Type::Long);
        let negative = row.0.iter().filter(|(name, value)| {
            message.dialect == Dialect::Mysql && value.starts_with(b"-") && is_long(name)
        });
        doubts.negative.extend(negative.map(|(name, _)| name.to_string()));
        let may_show =
            |it: &Column| matches!(it.kind, Type::Decimal { .. } | Type::Numeric | Type::Time);
        let members = if self.known.columns.iter().any(may_show) { &row.0[..] } else { &[] };
        for (name, value) in members {
            let Some(index) = self.by_field.find(name) else { continue };
            let column = &mut self.shape.columns[index];
            match (&column.kind, schema) {
                (Type::Decimal { .. } | Type::Numeric, None)
                    if column.origin == Origin::Declared =>
                {
                    let text = Some(*value).filter(|value| value.starts_with(b"\""));
                    let text = text.and_then(json::text).filter(|text| !text.is_empty());
                    profile.decimals.add(text.as_deref().and_then(decimal_handling));
                }
                (Type::Time, Some(schema))
                    if column.origin == Origin::Schema && message.dialect == Dialect::Mysql =>
                {
                    let is_micros = schema.field(&column.field).is_some_and(|source| {
                        matches!(**source, WriterType::Scalar(_, Encoding::TimeOfDay(Unit::Micros)))
                    });
                    let micros =
                        json::text(value).and_then(|it| it.parse().ok()).filter(|_| is_micros);
                    if micros.is_some_and(|micros: i64| !(0..DAY).contains(&micros)) {
                        column.kind = Type::Long;
                    }
                }
                _ => {}
            }
        }
    }
}

/// A document's schema describes only that document.
fn leave_to_values(columns: &mut [Column]) {
    for column in columns {
        if column.origin == Origin::Schema {
            column.origin = Origin::Inferred;
        }
        if let Some(nested) = column.kind.columns_mut() {
            leave_to_values(nested);
        }
    }
}
