//! Which fields a database's table has had, so that a renamed column is not taken for a new one.
//!
//! A rename and a drop with an add look alike in the records. Only a person can tell which it was,
//! and the answer then also applies to the older records that are still to come.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::json::is_default;
use crate::name_index::NameIndex;
use crate::schema::WriterType;
use crate::types::Type;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct FieldHistory {
    /// Of the last row, in its order.
    present: Vec<Field>,
    #[serde(skip_serializing_if = "is_default")]
    gone: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    added: BTreeSet<String>,
    /// Not yet answered.
    #[serde(skip_serializing_if = "is_default")]
    pub open: Vec<Replacement>,
    #[serde(skip_serializing_if = "is_default")]
    pub answered: Vec<Answer>,
    /// The default of each field that was added with one, as records write it.
    #[serde(skip_serializing_if = "is_default")]
    pub initial: BTreeMap<String, String>,
}

/// A name, and what kind of value it has: `None` while that is unknown.
pub(crate) type Field = (String, Option<String>);

/// A field that went as others of its type came.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Replacement {
    pub gone: String,
    pub by: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Answer {
    pub old: String,
    pub new: String,
    /// Otherwise the old one was dropped.
    pub is_rename: bool,
}

/// Coarse, since a column may be widened as it is renamed.
pub(crate) fn kind_of_type(source: &WriterType) -> Option<String> {
    Some(match source {
        WriterType::Scalar(Type::Int | Type::Long, _) => "integer".into(),
        WriterType::Scalar(Type::Float | Type::Double, _) => "float".into(),
        WriterType::Scalar(Type::Decimal { .. } | Type::Numeric, _) => "decimal".into(),
        WriterType::Scalar(kind, _) => kind.to_string().to_lowercase(),
        WriterType::List(_) => "array".into(),
        WriterType::Struct(_) | WriterType::Map(..) => "object".into(),
        WriterType::Any => return None,
    })
}

pub(crate) fn kind_of_value(json: &[u8]) -> Option<String> {
    Some(String::from(match json.first()? {
        b'n' => return None,
        b'"' => "text",
        b't' | b'f' => "boolean",
        b'[' => "array",
        b'{' => "object",
        _ => "number",
    }))
}

impl FieldHistory {
    pub fn has_former_names(&self) -> bool {
        !self.answered.is_empty()
    }

    /// The first name of a field, and what the rows from before it hold in it.
    pub fn origin_of<'a>(&'a self, field: &'a str) -> (&'a str, &'a [u8]) {
        let earlier =
            |name: &'a str, answer: &'a Answer| match answer.is_rename && answer.new == name {
                true => answer.old.as_str(),
                false => name,
            };
        let first = self.answered.iter().rev().fold(field, earlier);
        (first, self.initial.get(first).map_or(b"null", String::as_bytes))
    }

    /// Whether there were rows before the field came.
    pub fn is_added(&self, field: &str) -> bool {
        self.added.contains(field)
    }

    pub fn present(&self) -> NameIndex {
        NameIndex::of(self.present.iter().map(|(name, _)| name))
    }

    pub fn of_kind(&self, kind: &str) -> impl Iterator<Item = &String> {
        self.present.iter().filter(move |(_, its)| its.as_deref() == Some(kind)).map(|it| &it.0)
    }

    /// Takes the fields of a whole row. Without a schema kinds say little, so there a field must
    /// also stand where the other stood.
    pub fn add(&mut self, mut row: Vec<Field>, has_schema: bool) {
        for (place, (name, kind)) in row.iter_mut().enumerate() {
            let known = self.present.get(place).filter(|known| known.0 == *name);
            *kind = known.and_then(|known| known.1.clone()).filter(|_| !has_schema).or(kind.take());
        }
        if row.iter().map(|it| &it.0).ne(self.present.iter().map(|it| &it.0)) {
            let (present, gone) = (self.present(), NameIndex::of(&self.gone));
            let is_new = |name: &str| present.find(name).or(gone.find(name)).is_none();
            let names = NameIndex::of(row.iter().map(|(name, _)| name));
            let has = |name: &str| names.find(name).is_some();
            let came: Vec<_> = row.iter().enumerate().filter(|(_, it)| is_new(&it.0)).collect();
            let went = self.present.iter().enumerate().filter(|(_, it)| !has(&it.0));
            for (place, (gone, kind)) in went {
                let may_be_it = |(at, (_, its)): &&(usize, &Field)| {
                    (kind.is_none() || its.is_none() || kind == its) && (has_schema || *at == place)
                };
                let by: Vec<_> = came.iter().filter(may_be_it).map(|it| it.1.0.clone()).collect();
                self.open.extend((!by.is_empty()).then(|| Replacement { gone: gone.clone(), by }));
                self.gone.push(gone.clone());
            }
            let added = came.iter().filter(|_| !self.present.is_empty());
            self.added.extend(added.map(|(_, (name, _))| name.clone()));
            self.gone.retain(|name| !has(name));
            self.gone.sort();
            // Another partition may show the rows between an add and a drop.
            self.open.retain_mut(|question| {
                let has_old = has(&question.gone);
                question.by.retain(|new| !has_old || !has(new));
                !question.by.is_empty()
            });
        }
        self.present = row;
    }

    pub fn answer(&mut self, old: &str, new: &str, is_rename: bool) {
        self.open.retain_mut(|question| {
            question.by.retain(|name| !is_rename || name != new);
            question.gone != old && !question.by.is_empty()
        });
        self.gone.retain(|name| name != old);
        self.answered.push(Answer { old: old.into(), new: new.into(), is_rename });
    }
}
