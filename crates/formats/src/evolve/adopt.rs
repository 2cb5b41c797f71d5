//! Adds and widens columns to follow a writer's schema.

use frazil_base::{Error, Result};

use super::names::ColumnNames;
use crate::Shape;
use crate::builder::value_as_text;
use crate::fault::excerpt;
use crate::rules::Rules;
use crate::schema::{Fields, WriterType};
use crate::settings::Tool;
use crate::types::{Column, MAX_COLUMN_DEPTH, Origin, Type, by_field, count_columns};
use crate::values::Encoding;

pub(super) fn adopt(rules: &Rules, shape: &mut Shape, schema: &WriterType) -> Result<()> {
    let (columns, before) = (count_columns(&shape.columns), shape.columns.len());
    let room = rules.settings.max_columns.saturating_sub(columns);
    let WriterType::Struct(fields) = schema else { return Ok(()) };
    Adopter { rules, room, path: Vec::new() }.fields(&mut shape.columns, fields, 0)?;
    let (known, new) = shape.columns.split_at(before);
    let has_older_rows = known.iter().any(|column| column.origin == Origin::Schema)
        || new.iter().any(|column| shape.profile.fields.is_added(&column.field));
    if has_older_rows && rules.settings.tool == Some(Tool::Debezium) {
        give_defaults(rules, shape, before, schema);
    }
    Ok(())
}

/// A database fills its old rows with a new column's default, and sends no change for them.
fn give_defaults(rules: &Rules, shape: &mut Shape, first_new: usize, schema: &WriterType) {
    let replacements = shape.replacements();
    let (doubts, history) = (&mut shape.profile.doubts, &mut shape.profile.fields);
    let new = &mut shape.columns[first_new..];
    let fields = by_field(new);
    for (name, source, traits) in schema.described() {
        let Some(column) = fields.exact(name).map(|index| &mut new[index]) else { continue };
        let default = traits.default.as_ref().map(String::as_bytes);
        let default = default.and_then(|json| value_as_text(json, source, column, rules));
        // For a function, such as now(), Debezium gives the type's zero.
        let is_zero = default.as_deref().is_some_and(|text| {
            text.trim_start_matches("1970-01-01").chars().all(|c| "0.:-TZ".contains(c))
        });
        let is_made_up = is_zero
            && matches!(
                column.kind,
                Type::Date | Type::Time | Type::Timestamp | Type::TimestampTz | Type::Uuid
            );
        let may_be_renamed = replacements.iter().any(|it| it.by.contains(&column.name));
        column.default = default.filter(|_| !is_made_up);
        let initial = traits.default.clone().filter(|_| column.default.is_some());
        history.initial.extend(initial.map(|json| (column.field.clone(), json)));
        match &column.default {
            _ if may_be_renamed => {}
            None if is_made_up || !traits.is_optional => {
                doubts.unfilled.insert(column.field.clone());
            }
            Some(_) if is_zero => doubts.filled_with_zero.extend([column.field.clone()]),
            _ => {}
        }
    }
}

struct Adopter<'a> {
    rules: &'a Rules,
    room: usize,
    path: Vec<String>,
}

impl Adopter<'_> {
    fn fields(&mut self, columns: &mut Vec<Column>, schema: &Fields, depth: usize) -> Result<()> {
        let (mut known, mut names) = (by_field(columns), None);
        for (field, source) in &schema.list {
            let is_free = |index: &usize| schema.names().exact(&columns[*index].field).is_none();
            let index = known.exact(field).or_else(|| known.loose(field).find(is_free));
            self.path.push(excerpt(field));
            if let Some(index) = index {
                let Column { kind, origin, .. } = &mut columns[index];
                if awaits(kind, source)
                    && let Some(stated) = self.new_type(source, depth + 1)?
                {
                    (*kind, *origin) = (stated, Origin::Schema);
                }
                self.follow(kind, *origin, source, depth + 1)?;
            } else if !self.is_hidden(field, depth) {
                // Fields without a type count too, or shared types could be walked without end.
                self.room = self.room.checked_sub(1).ok_or_else(|| self.no_room())?;
                if let Some(kind) = self.new_type(source, depth + 1)? {
                    let names = names.get_or_insert_with(|| ColumnNames::new(columns, depth == 0));
                    known.insert(field, columns.len());
                    columns.push(Column::new(names.claim(field), field, kind, Origin::Schema));
                }
            }
            self.path.pop();
        }
        Ok(())
    }

    fn is_hidden(&self, field: &str, depth: usize) -> bool {
        match depth {
            0 => self.rules.hides(field),
            _ => {
                self.rules.excluded.has_nested()
                    && self.rules.excluded.has_field(&self.path.join("."))
            }
        }
    }

    /// `None` where only values can tell.
    fn new_type(&mut self, source: &WriterType, depth: usize) -> Result<Option<Type>> {
        Ok(match source {
            WriterType::Any => None,
            WriterType::Scalar(kind, _) => Some(kind.clone()),
            _ if is_kept_as_text(source, depth) => Some(Type::String),
            WriterType::Struct(fields) => {
                let mut columns = Vec::new();
                self.fields(&mut columns, fields, depth)?;
                (!columns.is_empty()).then_some(Type::Struct(columns))
            }
            WriterType::List(item) => self.new_type(item, depth + 1)?.map(|t| Type::List(t.into())),
            WriterType::Map(key, value) => {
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
        source: &WriterType,
        depth: usize,
    ) -> Result<()> {
        match (kind, source) {
            // A field that became a union keeps its column, which must hold every branch.
            (kind, WriterType::Struct(union)) if union.is_union && !union.is_spelt_out_by(kind) => {
                let branches = union.list.iter().filter(|_| *kind != Type::String);
                let branches: Vec<_> = branches.map(|(_, branch)| branch).collect();
                branches.into_iter().try_for_each(|branch| self.follow(kind, origin, branch, depth))
            }
            (Type::Struct(columns), WriterType::Struct(fields)) => {
                self.fields(columns, fields, depth)
            }
            (Type::List(kind), WriterType::List(source))
            | (Type::Map(_, kind), WriterType::Map(_, source)) => {
                self.follow(kind, origin, source, depth + 1)
            }
            // The type of any other column is not the schema's to change.
            _ if origin != Origin::Schema => Ok(()),
            (_, WriterType::Any)
            | (Type::Long, WriterType::Scalar(Type::Time, Encoding::TimeOfDay(_)))
            | (Type::String, WriterType::Struct(_) | WriterType::List(_) | WriterType::Map(..)) => {
                Ok(())
            }
            (kind, WriterType::Scalar(written, _)) => {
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
             Declare it with a type that holds both, such as TEXT. If that is another type, run \
             `frazil apply FILE --rebuild PIPELINE`; nothing is lost meanwhile",
            self.path.join(".")
        ))
    }
}

/// Whether a column has had only empty lists or objects, which the schema's type can hold too.
fn awaits(kind: &Type, source: &WriterType) -> bool {
    match (kind, source) {
        (Type::List(item), WriterType::List(source)) => awaits(item, source),
        (Type::Map(..), WriterType::Struct(_) | WriterType::Map(..)) => kind.is_empty_object(),
        _ => *kind == Type::Unknown,
    }
}

/// Parquet has no empty struct.
fn is_kept_as_text(source: &WriterType, depth: usize) -> bool {
    depth >= MAX_COLUMN_DEPTH
        || matches!(source, WriterType::Struct(fields) if fields.list.is_empty())
}
