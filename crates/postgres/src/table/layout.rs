//! What was known of a table when its catalog was last read, and what a difference means.
//!
//! The stream says nothing of DDL, so whatever may have changed values unseen is found here. When
//! in doubt the table is copied again, which is always right.

use std::collections::BTreeMap;

use frazil_formats::ColumnNames;
use serde::{Deserialize, Serialize};

use super::columns::{Column, Columns, default_text};
use crate::catalog::{Attribute, Table};
use crate::pgoutput::Oid;
use crate::settings::Settings;
use crate::values::Kind;

const NAMES_KEPT: usize = 32;
const TEXT_TYPES: [Oid; 2] = [25, 1043];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Layout {
    oid: Oid,
    publishing: u32,
    recipe: String,
    file: Oid,
    pub last_number: i16,
    key: Vec<i16>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    leaves: Vec<(Oid, u32)>,
    /// The last names that renamed columns had. The lake's older changes still call them so.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    given_up: Vec<(i16, String)>,
    /// One for each of the table's attributes.
    pub attributes: Vec<Known>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Known {
    pub number: i16,
    pub name: String,
    /// Wider than its type's own, once a value has not fitted.
    pub kind: Kind,
    /// The type, its modifier, and the attribute's `version` and `definition`.
    catalog: (Oid, i32, u32, u32),
    /// How many, and their checksum.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    labels: Option<(usize, u32)>,
    /// The entry of `exclude_columns`. It holds on through a rename.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub excluded_by: Option<String>,
}

/// What must be copied, from the least to the most.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Need {
    Nothing,
    /// The rows of these partitions.
    Partitions(Vec<Oid>),
    /// Every row, over the one with its key.
    Values,
    /// Every row, into an emptied table, since the lake may have keys that the database lacks.
    Everything,
}

impl Layout {
    pub fn new(table: &Table, settings: &Settings, older: Option<&Self>) -> Self {
        let older = older.filter(|older| older.oid == table.oid);
        let known = |attribute: &Attribute| {
            let Attribute { number, type_oid, modifier, version, definition, .. } = *attribute;
            let old = older.and_then(|older| older.find(number));
            let kept = old.filter(|old| {
                let was_widened = [Kind::Numeric, Kind::Text, Kind::RawText].contains(&old.kind);
                old.catalog.0 == type_oid && (old.catalog.1 == modifier || was_widened)
            });
            let held = old.and_then(|old| old.excluded_by.as_ref());
            let held = held.filter(|entry| settings.excluded.contains(entry));
            let count = attribute.labels.len();
            Known {
                number,
                name: attribute.name.clone(),
                kind: kept.map_or(&attribute.kind, |old| &old.kind).clone(),
                catalog: (type_oid, modifier, version, definition),
                labels: attribute
                    .labels_checksum(count)
                    .filter(|_| count > 0)
                    .map(|sum| (count, sum)),
                excluded_by: held.or(settings.exclusion(&table.name, &attribute.name)).cloned(),
            }
        };
        let is_renamed = |old: &&Known| {
            table.attributes.iter().any(|new| new.number == old.number && new.name != old.name)
        };
        let renamed = older.iter().flat_map(|older| &older.attributes).filter(is_renamed);
        let earlier = older.iter().flat_map(|older| older.given_up.iter().cloned());
        let given_up = renamed.map(|old| (old.number, old.name.clone())).chain(earlier);
        Self {
            given_up: given_up.take(NAMES_KEPT).collect(),
            oid: table.oid,
            publishing: table.publishing,
            recipe: settings.recipe_for(&table.name),
            file: table.file,
            last_number: table.last_number,
            key: table.key.iter().map(|index| table.attributes[*index].number).collect(),
            leaves: table.leaves.iter().map(|leaf| (leaf.oid, leaf.version)).collect(),
            attributes: table.attributes.iter().map(known).collect(),
        }
    }

    pub fn find(&self, number: i16) -> Option<&Known> {
        self.attributes.iter().find(|known| known.number == number)
    }

    /// `table` gives the defaults, and must be the one that this was made from.
    pub fn columns(&self, table: Option<&Table>) -> Columns {
        let mut names = ColumnNames::default();
        let column = |(index, known): (usize, &Known)| {
            let missing = table.and_then(|table| table.attributes[index].missing.as_ref());
            let default = missing.and_then(|value| default_text(&known.kind, value));
            let (number, name, kind) = (known.number, names.claim(&known.name), known.kind.clone());
            Column { number, name, kind, default, index }
        };
        let included =
            self.attributes.iter().enumerate().filter(|(_, it)| it.excluded_by.is_none());
        let list = Vec::from_iter(included.map(column));
        let name_of =
            |number: &i16| Some(list.iter().find(|it| it.number == *number)?.name.clone());
        Columns { key: self.key.iter().filter_map(name_of).collect(), list }
    }

    /// What a lake that follows `older` lacks. `table` is the one that this was made from.
    pub fn need_since(&self, older: &Self, table: &Table) -> Need {
        let (was, is) =
            (BTreeMap::from_iter(older.leaves.clone()), BTreeMap::from_iter(self.leaves.clone()));
        let attached: Vec<_> =
            table.leaves.iter().filter(|it| !was.contains_key(&it.oid)).collect();
        if (self.publishing, &self.key) != (older.publishing, &older.key)
            || was.iter().any(|(oid, version)| is.get(oid) != Some(version))
            || attached.iter().any(|leaf| leaf.was_rewritten)
        {
            return Need::Everything;
        }
        let is_rewritten = self.file != older.file;
        let need = |(new, attribute): (&Known, &Attribute)| {
            let present = older.attributes.iter().map(|old| (old.number, &old.name));
            let mut names =
                present.chain(older.given_up.iter().map(|(number, name)| (*number, name)));
            let is_new_name = older.find(new.number).is_none_or(|old| old.name != new.name);
            let is_stale = is_new_name
                && names.any(|old| *old.1 == new.name && old.0 != new.number)
                || match older.find(new.number) {
                    Some(old) => new.differs_unseen(old, attribute, is_rewritten),
                    None => is_rewritten || !attached.is_empty() || !has_plain_past(new, attribute),
                };
            match is_stale && new.excluded_by.is_none() {
                true if self.key.contains(&new.number) => Need::Everything,
                true => Need::Values,
                false => Need::Nothing,
            }
        };
        let partitions = Vec::from_iter(attached.iter().map(|leaf| leaf.oid));
        let partitions = (!partitions.is_empty()).then_some(Need::Partitions(partitions));
        let needs = self.attributes.iter().zip(&table.attributes).map(need);
        let values = (self.recipe != older.recipe).then_some(Need::Values);
        needs.chain(partitions).chain(values).max().unwrap_or(Need::Nothing)
    }

    /// Widens what the lake has widened already, in a run that did not live to commit.
    pub fn widen_to(&mut self, columns: &Columns) -> Need {
        let mut need = Need::Nothing;
        for column in &columns.list {
            let is_narrower = |it: &Known| {
                it.number == column.number
                    && it.kind != column.kind
                    && it.kind.wider() == column.kind
            };
            if let Some(index) = self.attributes.iter().position(is_narrower) {
                need = need.max(self.widen(index));
            }
        }
        need
    }

    /// Makes room for a value that an attribute's kind cannot hold.
    pub fn widen(&mut self, index: usize) -> Need {
        let known = &mut self.attributes[index];
        known.kind = known.kind.wider();
        match known.kind {
            _ if self.key.contains(&known.number) => Need::Everything,
            // The lake writes its decimals as PostgreSQL does.
            Kind::Numeric => Need::Nothing,
            _ => Need::Values,
        }
    }
}

impl Known {
    fn differs_unseen(&self, old: &Self, attribute: &Attribute, is_rewritten: bool) -> bool {
        let ((was_type, _, was_version, was_defined), (is_type, _, version, defined)) =
            (old.catalog, self.catalog);
        let stays_text = TEXT_TYPES.contains(&was_type) && TEXT_TYPES.contains(&is_type);
        // VACUUM FULL rewrites too, but alters no column.
        is_rewritten && version != was_version
            || is_type != was_type && !(stays_text && self.kind == old.kind)
            || defined != was_defined
            || old.labels.is_some_and(|(count, sum)| attribute.labels_checksum(count) != Some(sum))
            || old.excluded_by.is_some()
    }
}

/// Whether the lake can give a new column its value in the older rows.
fn has_plain_past(new: &Known, attribute: &Attribute) -> bool {
    attribute.computed.is_none()
        && attribute.missing.as_ref().is_none_or(|value| default_text(&new.kind, value).is_some())
}
