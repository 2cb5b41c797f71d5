//! Adds and widens columns to follow a writer's schema.

use std::sync::Arc;

use frazil_base::{Error, Result};

use super::names::Names;
use crate::decoder::Rules;
use crate::fault::excerpt;
use crate::json::same_name;
use crate::schema::Source;
use crate::shape::{Column, MAX_COLUMN_DEPTH, Origin, Type, count_columns};

pub(super) fn adopt(rules: &Rules, columns: &mut Vec<Column>, schema: &Source) -> Result<()> {
    let room = rules.settings.max_columns.saturating_sub(count_columns(columns));
    Adopter { rules, room, path: Vec::new() }.fields(columns, schema.fields(), 0)
}

struct Adopter<'a> {
    rules: &'a Rules,
    room: usize,
    path: Vec<String>,
}

impl Adopter<'_> {
    fn fields(
        &mut self,
        columns: &mut Vec<Column>,
        fields: &[(String, Arc<Source>)],
        depth: usize,
    ) -> Result<()> {
        let mut names = None;
        for (field, source) in fields {
            let is_free = |column: &Column| !fields.iter().any(|(name, _)| *name == column.field);
            let exact = columns.iter().position(|column| column.field == *field);
            let loose = || columns.iter().position(|c| same_name(&c.field, field) && is_free(c));
            self.path.push(excerpt(field));
            if let Some(index) = exact.or_else(loose) {
                let Column { kind, origin, .. } = &mut columns[index];
                self.follow(kind, *origin, source, depth + 1)?;
            } else if !(depth == 0 && self.rules.hides(field)) {
                // Fields without a type count too, or shared types could be walked without end.
                self.room = self.room.checked_sub(1).ok_or_else(|| self.no_room())?;
                if let Some(kind) = self.new_type(source, depth + 1)? {
                    let names = names.get_or_insert_with(|| Names::new(columns, depth == 0));
                    columns.push(Column::new(names.claim(field), field, kind, Origin::Schema));
                }
            }
            self.path.pop();
        }
        Ok(())
    }

    /// `None` where only values can tell.
    fn new_type(&mut self, source: &Source, depth: usize) -> Result<Option<Type>> {
        Ok(match source {
            Source::Any => None,
            Source::Scalar(kind, _) => Some(kind.clone()),
            _ if is_kept_as_text(source, depth) => Some(Type::String),
            Source::Struct(fields) => {
                let mut columns = Vec::new();
                self.fields(&mut columns, fields, depth)?;
                (!columns.is_empty()).then_some(Type::Struct(columns))
            }
            Source::List(item) => self.new_type(item, depth + 1)?.map(|t| Type::List(t.into())),
            Source::Map(key, value) => {
                let key = self.new_type(key, depth + 1)?.unwrap_or(Type::String);
                let value = self.new_type(value, depth + 1)?.unwrap_or(Type::String);
                Some(Type::Map(key.into(), value.into()))
            }
        })
    }

    fn follow(
        &mut self,
        kind: &mut Type,
        origin: Origin,
        source: &Source,
        depth: usize,
    ) -> Result<()> {
        match (kind, source) {
            (Type::Struct(columns), Source::Struct(fields)) => self.fields(columns, fields, depth),
            (Type::List(kind), Source::List(source))
            | (Type::Map(_, kind), Source::Map(_, source)) => {
                self.follow(kind, origin, source, depth + 1)
            }
            // The type of any other column is not the schema's to change.
            _ if origin != Origin::Schema => Ok(()),
            (_, Source::Any)
            | (Type::String, Source::Struct(_) | Source::List(_) | Source::Map(..)) => Ok(()),
            (kind, Source::Scalar(written, _)) => {
                *kind =
                    kind.widened_for(written).ok_or_else(|| self.incompatible(kind, written))?;
                Ok(())
            }
            (kind, _) => Err(self.incompatible(kind, "another nested type")),
        }
    }

    fn no_room(&self) -> Error {
        Error::needs_repair(format_args!(
            "the schema has more than {} columns. Raise `max_columns`, or declare the columns",
            self.rules.settings.max_columns
        ))
    }

    fn incompatible(&self, old: &Type, new: impl std::fmt::Display) -> Error {
        Error::needs_repair(format_args!(
            "column `{}` changed from {old} to {new} at the source, which Iceberg cannot follow. \
             Declare it with a type that holds both, and give it a new name in the SELECT; \
             nothing is lost meanwhile",
            self.path.join(".")
        ))
    }
}

/// Parquet has no empty struct.
fn is_kept_as_text(source: &Source, depth: usize) -> bool {
    depth >= MAX_COLUMN_DEPTH || matches!(source, Source::Struct(fields) if fields.is_empty())
}
