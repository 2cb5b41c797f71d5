//! Finds the changes in the envelopes of CDC tools.

mod canal;
mod debezium;
mod dms;
mod maxwell;
mod message;
mod source_block;

use std::sync::Arc;

pub(crate) use debezium::{NEW_KEY_HEADER, OLD_KEY_HEADER, is_envelope};
pub(crate) use maxwell::KEY_PREFIX as MAXWELL_KEY_PREFIX;
use message::bare_row;
pub(crate) use message::{Event, Message};

use crate::fault::Outcome;
use crate::json::Members;
use crate::payload::Payload;
use crate::rules::Rules;
use crate::schema::WriterType;
use crate::settings::Tool;
use crate::values::Dialect;
use crate::{Op, Shape, mongo};

/// Reads the envelopes of one batch.
pub(crate) struct Envelopes<'s> {
    rules: &'s Rules,
    shape: &'s Shape,
    canal_types: canal::Types,
    /// The last schema that had former names, and the same with the present ones.
    renamed: Option<(Arc<WriterType>, Arc<WriterType>)>,
}

impl<'s> Envelopes<'s> {
    pub fn new(rules: &'s Rules, shape: &'s Shape) -> Self {
        Self { rules, shape, canal_types: canal::Types::default(), renamed: None }
    }

    /// The rows as the columns take them: plain JSON, under their present names, and without the
    /// nested fields that are excluded.
    pub fn read<'a>(&mut self, payload: &'a Payload<'_>) -> Outcome<Message<'a>> {
        let message = self.as_written(payload)?;
        self.for_columns(message)
    }

    /// A value without an envelope is one row, which replaces that of its key.
    pub fn as_written<'a>(&mut self, payload: &'a Payload<'_>) -> Outcome<Message<'a>> {
        let (members, settings) = (|| Members::of(&payload.json), &self.rules.settings);
        let mut message = match settings.tool {
            None => return Ok(Message { may_lack_key: true, ..bare_row(Op::Update, payload) }),
            Some(Tool::Debezium) => debezium::read(payload, &members()?)?,
            Some(Tool::Canal) => canal::read(&members()?, settings, &mut self.canal_types)?,
            Some(Tool::Maxwell) => maxwell::read(&members()?, settings)?,
            Some(Tool::Dms) => dms::read(&members()?, settings)?,
        };
        if message.dialect == Dialect::Standard {
            message.dialect = self.shape.profile.dialect;
        }
        Ok(message)
    }

    pub fn for_columns<'a>(&mut self, mut message: Message<'a>) -> Outcome<Message<'a>> {
        let (shape, excluded) = (self.shape, &self.rules.excluded);
        if message.dialect.is_mongo() {
            let schema = message.schema.take();
            message.is_complete = false;
            message.rewrite(|row| mongo::row(row, schema.as_deref(), &shape.profile).map(Some))?;
        }
        if excluded.has_nested() {
            message.rewrite(|row| excluded.remove_from(row).map(Some))?;
        }
        if !shape.profile.fields.has_former_names() {
            return Ok(message);
        }
        if let Some(schema) = message.schema.take() {
            if !self.renamed.as_ref().is_some_and(|(last, _)| Arc::ptr_eq(last, &schema)) {
                self.renamed = Some((schema.clone(), shape.schema_with_present_names(&schema)));
            }
            message.schema = self.renamed.as_ref().map(|(_, present)| present.clone());
            if message.schema.as_ref().is_some_and(|present| Arc::ptr_eq(present, &schema)) {
                return Ok(message);
            }
        }
        message.rewrite(|row| shape.row_with_present_names(row))?;
        Ok(message)
    }
}
