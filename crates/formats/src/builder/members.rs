//! Routes the members of JSON objects to their columns.
//!
//! Each spelling of a name is resolved once. It then remembers which name followed it, so a
//! producer that keeps its order costs one comparison a member, and no hashing.

use std::collections::BTreeSet;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Fields, Schema};
use arrow::error::ArrowError;
use foldhash::HashMap;
use jiter::Peek;

use super::input::Input;
use super::route::{OVERFLOW, Route, Routing, START};
use super::tree::{ColumnBuilder, Pass, StructBuilder};
use crate::fault::{Fault, Outcome, excerpt};
use crate::rules::Rules;
use crate::schema::WriterType;
use crate::types::{Column, arrow_fields, by_field};
use crate::values::{Habits, Scalar};
use crate::{Shape, json};

/// Ids used as names would otherwise grow the routes, and the report, without end.
const MAX_SPARE_ROUTES: usize = 4096;
const MAX_IGNORED_NAMES: usize = 100;

impl<'r> StructBuilder<'r> {
    pub fn top_level(shape: &'r Shape, rules: &'r Rules, rows: usize) -> Self {
        let mut object = Self { is_top_level: true, ..Self::nested(&shape.columns, rules, rows) };
        for (column, builder) in object.columns.iter().zip(&mut object.builders) {
            if shape.key.contains(&column.name) {
                builder.mark_as_key();
            }
        }
        object
    }

    pub(super) fn nested(columns: &'r [Column], rules: &'r Rules, rows: usize) -> Self {
        // No JSON name is a bare backslash, so these two never match.
        let reserved = || Route::new(b"\\", Routing::Hidden);
        Self {
            columns,
            builders: columns.iter().map(|c| ColumnBuilder::new(&c.kind, c, rules, rows)).collect(),
            rows: 0,
            routes: vec![reserved(), reserved()],
            route_by_name: HashMap::default(),
            column_by_field: by_field(columns),
            ignored: BTreeSet::new(),
            is_top_level: false,
            unchanged: Vec::new(),
            rules,
        }
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn column_of(&self, field: &str) -> Option<usize> {
        self.column_by_field.exact(field)
    }

    /// Sets the schema of what `pass` reads from now on.
    pub fn bind(&mut self, source: Option<&WriterType>, habits: Habits, pass: Pass) {
        for (column, builder) in self.columns.iter().zip(&mut self.builders) {
            if pass == Pass::Row || builder.is_key() {
                let field = source.and_then(|source| source.field(&column.field));
                builder.bind(field.map(AsRef::as_ref), habits);
            }
        }
    }

    /// Reads a whole JSON text into the open row.
    #[inline]
    pub fn read(&mut self, json: &[u8], pass: Pass) -> Outcome {
        if pass == Pass::Row {
            if self.read_plain(json).is_some() {
                return Ok(());
            }
            self.truncate(self.rows);
        }
        let mut input = Input::new(json);
        json::expect_object(&mut input.parser)?;
        self.read_members(&mut input, pass)?;
        Ok(input.parser.finish()?)
    }

    pub(super) fn read_members(&mut self, input: &mut Input<'_>, pass: Pass) -> Outcome {
        let mut route = START;
        let mut name = input.parser.next_object_bytes()?;
        while let Some(written) = name {
            let guess = self.routes[route].next;
            route = match *self.routes[guess].name == *written {
                true => guess,
                false => self.learn(route, written)?,
            };
            let peek = input.parser.peek()?;
            match (self.routes[route].routing, pass) {
                (Routing::Column(index), Pass::Row) if self.builders[index].len() == self.rows => {
                    self.read_column(index, input, peek)?;
                }
                _ => self.read_unusual(route, input, peek, pass)?,
            }
            name = input.parser.next_key_bytes()?;
        }
        Ok(())
    }

    #[inline]
    pub(super) fn read_column(
        &mut self,
        index: usize,
        input: &mut Input<'_>,
        peek: Peek,
    ) -> Outcome {
        if self.is_placeholder(input.rest()) {
            self.mark_unchanged(index);
            return Ok(input.parser.known_skip(peek)?);
        }
        self.builders[index]
            .read(input, peek)
            .map_err(|fault| fault.within(&self.columns[index].name))
    }

    #[inline]
    pub(super) fn is_placeholder(&self, json: &[u8]) -> bool {
        let placeholder = self.rules.placeholder.as_ref();
        self.is_top_level && placeholder.is_some_and(|text| text.starts(json))
    }

    /// The open row keeps the column's old value.
    pub fn mark_unchanged(&mut self, index: usize) {
        self.displace(index);
        self.unchanged.push(index as u32);
        self.builders[index].push_null();
    }

    /// Whether the open row has NULL, or nothing, in a column.
    pub fn lacks_value(&self, index: usize) -> bool {
        !self.builders[index].has_value_at(self.rows)
    }

    /// Whether the open row has had the column's field.
    pub fn is_filled(&self, index: usize) -> bool {
        self.builders[index].len() > self.rows
    }

    pub(super) fn read_unusual(
        &mut self,
        route: usize,
        input: &mut Input<'_>,
        peek: Peek,
        pass: Pass,
    ) -> Outcome {
        use Routing::{Column, Hidden, Loose, Unknown};
        match (self.routes[route].routing, pass) {
            (Column(index) | Loose(index), Pass::Key) if self.lacks_key_at(index) => {
                self.builders[index].truncate(self.rows);
                self.unchanged.retain(|unchanged| *unchanged as usize != index);
                self.read_column(index, input, peek)
            }
            (Hidden, _) | (_, Pass::Key) => Ok(input.parser.known_skip(peek)?),
            (Unknown, _) => self.pass_over(route, input, peek),
            (Loose(index), _) if self.is_filled(index) => {
                self.report(route);
                self.pass_over(route, input, peek)
            }
            (Column(index) | Loose(index), _) => {
                self.displace(index);
                self.read_column(index, input, peek)
            }
        }
    }

    fn lacks_key_at(&self, index: usize) -> bool {
        self.builders[index].is_key() && !self.builders[index].has_value_at(self.rows)
    }

    /// Makes room for a repeated name. The last value wins, as in most JSON libraries.
    fn displace(&mut self, index: usize) {
        if self.builders[index].len() > self.rows {
            self.builders[index].truncate(self.rows);
            self.unchanged.retain(|unchanged| *unchanged as usize != index);
            let is_loose = |r: &Route| matches!(r.routing, Routing::Loose(i) if i == index);
            if let Some(route) = self.routes.iter().rposition(is_loose) {
                self.report(route);
            }
        }
    }

    /// Where columns are being added, a field without one has met the limit.
    fn pass_over(&mut self, route: usize, input: &mut Input<'_>, peek: Peek) -> Outcome {
        let is_unchanged = self.is_placeholder(input.rest());
        let value = json::span(&mut input.parser, peek)?;
        if !self.rules.evolves || is_unchanged || value == b"null" {
            return Ok(());
        }
        Err(Fault::new(format_args!(
            "there is no room for the field `{}`: a source has at most {} columns, with names of \
             up to 255 bytes. Raise `max_columns`, or declare the columns",
            excerpt(&String::from_utf8_lossy(&self.routes[route].name)),
            self.rules.settings.max_columns
        )))
    }

    fn report(&mut self, route: usize) {
        if self.ignored.len() < MAX_IGNORED_NAMES
            && let Ok(name) = json::unescape(&self.routes[route].name)
        {
            self.ignored.insert(excerpt(&name));
        }
    }

    /// Finds or makes the route for a name, and expects it after `previous` from now on.
    #[inline(never)]
    pub(super) fn learn(&mut self, previous: usize, written: &[u8]) -> Outcome<usize> {
        let route = match self.route_by_name.get(written) {
            Some(route) => *route,
            None => self.add_route(written)?,
        };
        self.routes[previous].next = route;
        Ok(route)
    }

    fn add_route(&mut self, written: &[u8]) -> Outcome<usize> {
        let routing = self.resolve(&json::unescape(written)?);
        let new = Route::new(written, routing);
        let mut route = self.routes.len();
        if route < self.columns.len() + MAX_SPARE_ROUTES {
            self.route_by_name.insert(written.into(), route);
            self.routes.push(new);
        } else {
            route = OVERFLOW;
            self.routes[OVERFLOW] = new;
        }
        if matches!(routing, Routing::Unknown) && !self.rules.evolves {
            self.report(route);
        }
        Ok(route)
    }

    fn resolve(&self, name: &str) -> Routing {
        if self.is_top_level && self.rules.excluded.has_field(name) {
            return Routing::Hidden;
        }
        match self.column_by_field.find(name) {
            Some(index) if self.columns[index].field == name => Routing::Column(index),
            Some(index) => Routing::Loose(index),
            None if self.is_top_level && self.rules.hides(name) => Routing::Hidden,
            None => Routing::Unknown,
        }
    }

    pub fn lacks_key(&self) -> bool {
        (0..self.builders.len()).any(|index| self.lacks_key_at(index))
    }

    /// Closes the open row, after checking the columns that `pass` must fill.
    #[inline]
    pub fn finish_row(&mut self, pass: Pass) -> Outcome {
        for (index, (column, builder)) in self.columns.iter().zip(&mut self.builders).enumerate() {
            if builder.has_value_at(self.rows) {
                continue;
            }
            let is_missing = builder.len() == self.rows;
            let problem = match pass {
                _ if builder.is_key() && self.rules.is_keyed => {
                    "it is part of the key, and has no value"
                }
                Pass::Row if column.required && !self.unchanged.contains(&(index as u32)) => {
                    "it is NOT NULL, and has no value"
                }
                Pass::Row if is_missing && self.rules.settings.fail_on_missing => {
                    "it is missing, and `json.fail-on-missing-field` is set"
                }
                Pass::Row if is_missing && let Some(default) = &column.default => {
                    builder.push_plain(&Scalar::Text(default))?;
                    continue;
                }
                _ => {
                    if is_missing {
                        builder.push_null();
                    }
                    continue;
                }
            };
            return Err(Fault::new(problem).within(&column.name));
        }
        self.rows += 1;
        Ok(())
    }

    /// Adds a row of nulls.
    pub fn fill_row(&mut self) {
        self.builders.iter_mut().for_each(ColumnBuilder::push_null);
        self.rows += 1;
    }

    pub fn has_unchanged(&self) -> bool {
        !self.unchanged.is_empty()
    }

    pub fn take_unchanged(&mut self) -> Vec<u32> {
        std::mem::take(&mut self.unchanged)
    }

    /// Drops the open row, and all rows from `rows` on.
    pub fn truncate(&mut self, rows: usize) {
        self.rows = self.rows.min(rows);
        self.unchanged.clear();
        self.builders.iter_mut().for_each(|builder| builder.truncate(rows));
    }

    pub fn into_batch(self, ignored: &mut BTreeSet<String>) -> Result<RecordBatch, ArrowError> {
        let options = RecordBatchOptions::new().with_row_count(Some(self.rows));
        let (fields, arrays) = self.finish("", ignored)?;
        RecordBatch::try_new_with_options(Schema::new(fields).into(), arrays, &options)
    }

    pub(super) fn finish(
        self,
        prefix: &str,
        ignored: &mut BTreeSet<String>,
    ) -> Result<(Fields, Vec<ArrayRef>), ArrowError> {
        ignored.extend(self.ignored.iter().map(|name| format!("{prefix}{name}")));
        let arrays = (self.columns.iter().zip(self.builders))
            .map(|(column, builder)| builder.finish(&format!("{prefix}{}", column.name), ignored))
            .collect::<Result<_, _>>()?;
        Ok((arrow_fields(self.columns), arrays))
    }
}
