//! Applies a person's answers about renamed and dropped columns, also to older records.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Shape;
use crate::fault::Outcome;
use crate::json::{Members, same_name};
use crate::payload::Payload;
use crate::profile::{Answer, Replacement};
use crate::schema::WriterType;
use crate::types::Origin;

impl Shape {
    /// By the names of the columns, where the fields have some.
    pub fn replacements(&self) -> Vec<Replacement> {
        let name = |field: &String| self.column_of(field).map_or(field, |it| &it.name).clone();
        let named = |question: &Replacement| Replacement {
            gone: name(&question.gone),
            by: question.by.iter().map(name).collect(),
        };
        self.profile.fields.open.iter().map(named).collect()
    }

    /// Takes the renames of the table's columns as answers.
    pub(super) fn follow_renames(&mut self, renamed: &BTreeMap<String, String>) {
        for (fields, names) in self.profile.fields.open.clone().iter().zip(self.replacements()) {
            let is_chosen =
                |name: &String| renamed.get(&names.gone).is_some_and(|it| same_name(it, name));
            let Some(chosen) = names.by.iter().position(is_chosen) else { continue };
            self.profile.fields.answer(&fields.gone, &fields.by[chosen], true);
            let successor = self.column(&names.by[chosen]).is_some();
            if successor {
                self.forget(&names.gone);
                let old_key = self.key.iter_mut().filter(|name| **name == names.gone);
                old_key.for_each(|name| name.clone_from(&names.by[chosen]));
            }
            for column in self.columns.iter_mut().filter(|it| it.name == names.by[chosen]) {
                column.default = None;
            }
        }
    }

    /// After the table's column of this name was dropped.
    pub fn drop_column(&mut self, name: &str) {
        let Some(field) = self.column(name).map(|column| column.field.clone()) else { return };
        let history = &mut self.profile.fields;
        if let Some(question) = history.open.iter().find(|it| same_name(&it.gone, &field)).cloned()
        {
            history.answer(&question.gone, &question.by[0], false);
        }
        match history.present().find(&field).is_some() {
            // It comes back, and its old rows did not hold the default.
            true => self
                .columns
                .iter_mut()
                .filter(|it| it.name == name)
                .for_each(|it| it.default = None),
            false => self.forget(name),
        }
    }

    fn forget(&mut self, name: &str) {
        self.columns.retain(|column| column.name != name || column.origin == Origin::Declared);
    }

    /// For a row that `has` some fields: each that must take another name, or none.
    fn present_names(&self, has: impl Fn(&str) -> bool) -> BTreeMap<&str, Option<&str>> {
        let mut names = BTreeMap::new();
        for Answer { old, new, is_rename } in &self.profile.fields.answered {
            let keeps_old = self.column_of(old).is_some() && self.column_of(new).is_none();
            let (from, to) = if *is_rename && keeps_old { (new, old) } else { (old, new) };
            let to_name = is_rename.then_some(to.as_str());
            // An older name still leads to this one.
            names
                .values_mut()
                .filter(|it| **it == Some(from.as_str()))
                .for_each(|it| *it = to_name);
            if has(from) && !has(to) {
                names.insert(from.as_str(), to_name);
            }
        }
        names
    }

    /// `None` for a row that has them already.
    pub(crate) fn row_with_present_names(&self, row: &[u8]) -> Outcome<Option<Vec<u8>>> {
        let members = Members::of(row)?;
        let names = self.present_names(|name| members.raw(name).is_some());
        let renamed = || {
            members.rewritten(|name, value| {
                Ok(names.get(name).copied().unwrap_or(Some(name)).map(|name| (name, value.into())))
            })
        };
        (!names.is_empty()).then(renamed).transpose()
    }

    pub(crate) fn schema_with_present_names(&self, schema: &Arc<WriterType>) -> Arc<WriterType> {
        let names = self.present_names(|name| schema.field(name).is_some());
        let name_for =
            |name: &str| names.get(name).copied().unwrap_or(Some(name)).map(String::from);
        if names.is_empty() { schema.clone() } else { schema.renamed(name_for).into() }
    }

    pub(crate) fn with_present_names<'a>(&self, mut key: Payload<'a>) -> Outcome<Payload<'a>> {
        if self.profile.fields.has_former_names()
            && let Some(renamed) = self.row_with_present_names(&key.json)?
        {
            key.json = renamed.into();
            key.schema = key.schema.map(|schema| self.schema_with_present_names(&schema));
        }
        Ok(key)
    }

    /// Whether a column of the key is among those that may have been renamed.
    pub(crate) fn doubts_key(&self) -> bool {
        self.replacements().iter().any(|question| self.key.contains(&question.gone))
    }
}
