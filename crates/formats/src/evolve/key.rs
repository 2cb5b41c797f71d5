//! Learns the key of a source that declares none, and notices when it changes.

use std::sync::Arc;

use frazil_base::{Error, Result};

use crate::Shape;
use crate::envelope::MAXWELL_KEY_PREFIX;
use crate::fault::{Outcome, excerpt};
use crate::json::{self, Members, same_name};
use crate::payload::Payload;
use crate::rules::{Rules, excluded_key};
use crate::schema::WriterType;
use crate::settings::{SHARD_FIELD, Tool};

#[derive(Default)]
pub(super) struct Keys {
    /// Each distinct list of key fields. Two are enough to show a change.
    lists: Vec<Vec<String>>,
    last_schema: Option<Arc<WriterType>>,
    noted: usize,
}

impl Keys {
    pub fn note_list(&mut self, json: Option<&[u8]>) -> Outcome {
        let names = json.map(json::elements).transpose()?.unwrap_or_default();
        self.note(names.into_iter().filter_map(json::text).map(String::from).collect());
        Ok(())
    }

    pub fn note_kafka_key(&mut self, rules: &Rules, key: &Payload<'_>) {
        self.noted += 1;
        if key
            .schema
            .as_ref()
            .zip(self.last_schema.as_ref())
            .is_some_and(|(a, b)| Arc::ptr_eq(a, b))
        {
            return;
        }
        self.last_schema.clone_from(&key.schema);
        let prefix = match rules.settings.tool {
            None | Some(Tool::Debezium) => "",
            Some(Tool::Maxwell) => MAXWELL_KEY_PREFIX,
            Some(Tool::Canal | Tool::Dms) => return,
        };
        let Ok(Members(members)) = Members::of(&key.json) else { return };
        let names = members.iter().filter_map(|(name, _)| name.strip_prefix(prefix));
        let is_shard =
            |name: &str| name == rules.settings.shard_field.as_deref().unwrap_or(SHARD_FIELD);
        self.note(names.filter(|name| !is_shard(name)).map(String::from).collect());
    }

    /// Whether only one Kafka key has been noted.
    pub fn is_first_sight(&self) -> bool {
        self.noted == 1
    }

    fn note(&mut self, fields: Vec<String>) {
        let is_known = self.lists.iter().any(|known| same_names(known, &fields));
        if !fields.is_empty() && !is_known && self.lists.len() < 2 {
            self.lists.push(fields);
        }
    }

    pub fn settle(&self, rules: &Rules, shape: &mut Shape) -> Result<()> {
        if shape.columns.is_empty() {
            return Ok(());
        }
        if !rules.primary_key.is_empty() {
            shape.key = column_names(shape, &rules.primary_key).map_err(missing)?;
            return Ok(());
        }
        if shape.doubts_key() {
            return Ok(());
        }
        for fields in &self.lists {
            if let Some(field) = fields.iter().find(|field| rules.excluded.has_field(field)) {
                return Err(excluded_key(field));
            }
            let key = column_names(shape, fields);
            if shape.key.is_empty() {
                shape.key = key.map_err(missing)?;
            } else if !key.is_ok_and(|key| same_names(&key, &shape.key)) {
                return Err(Error::needs_repair(format_args!(
                    "the source's key changed from ({}) to ({}). Declare the PRIMARY KEY that \
                     still tells rows apart. For the new one, run `frazil apply FILE --rebuild \
                     PIPELINE`; nothing is lost meanwhile",
                    shape.key.join(", "),
                    excerpt(&fields.join(", "))
                )));
            }
        }
        Ok(())
    }
}

/// The columns that these fields fill, or the first field that has none.
pub(super) fn column_names<'f>(
    shape: &Shape,
    fields: &'f [String],
) -> Result<Vec<String>, &'f str> {
    let name = |field: &'f String| {
        let find = |matches: &dyn Fn(&str, &str) -> bool| {
            shape.columns.iter().find(|c| matches(&c.field, field) || matches(&c.name, field))
        };
        let column = find(&|left, right| left == right).or_else(|| find(&same_name));
        column.map(|column| column.name.clone()).ok_or(field.as_str())
    };
    fields.iter().map(name).collect()
}

fn same_names(left: &[String], right: &[String]) -> bool {
    left.len() == right.len() && left.iter().all(|l| right.iter().any(|r| same_name(l, r)))
}

fn missing(field: &str) -> Error {
    Error::needs_repair(format_args!(
        "the key has the field `{}`, and the source has no such column. \
         Declare the column, or another PRIMARY KEY. If it names a shard, set `debezium.shard_field`",
        excerpt(field)
    ))
}
