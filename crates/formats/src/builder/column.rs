//! One column under construction, of any type.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, ListArray, MapArray, StructArray};
use arrow::buffer::NullBuffer;
use arrow::error::ArrowError;
use arrow::util::display::array_value_to_string;
use jiter::Peek;

use super::buffer::{Ends, Values, pack};
use super::input::Input;
use super::tree::{Body, ColumnBuilder, Pass, StructBuilder};
use crate::fault::{Fault, Outcome};
use crate::json;
use crate::rules::Rules;
use crate::schema::WriterType;
use crate::types::{self, Column, Type};
use crate::values::coerce::Target;
use crate::values::logical::{self, Plain};
use crate::values::{Classes, Dialect, Encoding, Habits, Scalar};

impl<'r> ColumnBuilder<'r> {
    /// `kind` is the type of `column`, or of an element in it.
    pub fn new(kind: &'r Type, column: &'r Column, rules: &'r Rules, rows: usize) -> Self {
        let inner = |kind| Box::new(Self::new(kind, column, rules, 0));
        let body = match kind {
            Type::Struct(columns) => Body::Struct(StructBuilder::nested(columns, rules, rows)),
            Type::List(element) => Body::List(inner(element), Ends::new(rows)),
            Type::Map(key, value) => {
                Body::Map { keys: inner(key), values: inner(value), ends: Ends::new(rows) }
            }
            _ => Body::Scalar(Values::new(kind, rows)),
        };
        let is_exact = rules.infers(column, kind) && *kind != Type::String;
        let target = Target {
            kind: kind.clone(),
            encoding: Encoding::implied(kind, column, &rules.settings, Habits::default()),
            is_key: false,
            from_database: rules.settings.is_change_format(),
            dialect: Default::default(),
        };
        Self {
            body,
            valid: Vec::with_capacity(rows),
            width: 1 + kind.nested_columns(),
            target,
            accepts: is_exact.then(|| Classes::held_by(kind)),
            outgrown_by: None,
            branches: None,
            column,
            rules,
        }
    }

    pub fn mark_as_key(&mut self) {
        self.target.is_key = true;
    }

    pub fn is_key(&self) -> bool {
        self.target.is_key
    }

    /// Sets how the values that follow are encoded.
    pub fn bind(&mut self, source: Option<&WriterType>, habits: Habits) {
        self.branches = match source {
            Some(WriterType::Struct(union))
                if union.is_union && !union.is_spelt_out_by(&self.target.kind) =>
            {
                Some((union.list.as_slice().into(), habits))
            }
            _ => None,
        };
        match (&mut self.body, source) {
            (Body::Struct(object), _) => object.bind(source, habits, Pass::Row),
            (Body::List(items, _), Some(WriterType::List(item))) => items.bind(Some(item), habits),
            (Body::List(items, _), _) => items.bind(None, habits),
            (Body::Map { keys, values, .. }, Some(WriterType::Map(key, value))) => {
                keys.bind(Some(key), habits);
                values.bind(Some(value), habits);
            }
            (Body::Map { values, .. }, _) => values.bind(None, habits),
            (Body::Scalar(_), _) => self.bind_scalar(source, habits),
        }
    }

    fn bind_scalar(&mut self, source: Option<&WriterType>, habits: Habits) {
        self.target.dialect = habits.dialect;
        let (kind, settings) = (&self.target.kind, &self.rules.settings);
        self.outgrown_by = match source {
            Some(WriterType::Scalar(written, _))
                if self.target.from_database && !kind.holds(written) =>
            {
                Some(written.clone())
            }
            _ => None,
        };
        self.target.encoding = match source {
            Some(WriterType::Scalar(_, encoding)) if *encoding != Encoding::Plain => *encoding,
            Some(WriterType::Scalar(Type::Long, _))
                if *kind == Type::UNSIGNED_LONG && habits.dialect == Dialect::Mysql =>
            {
                Encoding::Unsigned
            }
            Some(_) => Encoding::configured(kind, self.column, settings),
            None => Encoding::implied(kind, self.column, settings, habits),
        };
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.valid.len()
    }

    #[inline]
    pub fn has_value_at(&self, row: usize) -> bool {
        self.valid.get(row) == Some(&true)
    }

    /// Adds one row. After a fault, the caller must truncate.
    #[inline]
    pub fn read(&mut self, input: &mut Input<'_>, peek: Peek) -> Outcome {
        if peek == Peek::Null {
            input.parser.known_null()?;
            self.push_null();
            Ok(())
        } else if self.branches.is_some() {
            self.read_branch(input, peek)
        } else if matches!(self.body, Body::Scalar(_)) {
            self.push(&Scalar::read(&mut input.parser, peek)?)
        } else {
            self.read_nested(input, peek)
        }
    }

    #[inline(never)]
    fn read_branch(&mut self, input: &mut Input<'_>, peek: Peek) -> Outcome {
        let Some((branches, habits)) = self.branches.clone() else { return Ok(()) };
        let chosen = json::Members::of(json::span(&mut input.parser, peek)?)?.0.pop();
        let (name, value) = chosen.ok_or_else(|| Fault::new("the union has no value"))?;
        self.bind(branches.iter().find(|(branch, _)| *branch == name).map(|it| &*it.1), habits);
        let read = self.read_span(value, input);
        self.branches = Some((branches, habits));
        read
    }

    #[inline(never)]
    fn read_nested(&mut self, input: &mut Input<'_>, peek: Peek) -> Outcome {
        match (&mut self.body, peek) {
            (Body::Struct(object), Peek::Object) => {
                object.read_members(input, Pass::Row)?;
                object.finish_row(Pass::Row)?;
            }
            (Body::List(items, ends), Peek::Array) => {
                let mut next = input.parser.known_array()?;
                while let Some(peek) = next {
                    input.count_element(items.width)?;
                    items.read(input, peek)?;
                    next = input.parser.array_step()?;
                }
                ends.push(items.len())?;
            }
            (Body::Map { keys, values, ends }, Peek::Object | Peek::Array) => {
                let map = json::span(&mut input.parser, peek)?;
                read_entries(map, input, keys, values)?;
                ends.push(keys.len())?;
            }
            _ => return self.push(&Scalar::read(&mut input.parser, peek)?),
        }
        self.valid.push(true);
        Ok(())
    }

    /// Adds one row. After a fault, the caller must truncate.
    #[inline]
    pub fn push(&mut self, scalar: &Scalar<'_>) -> Outcome {
        let classes = || Classes::of(scalar, self.target.dialect);
        if self.accepts.is_some_and(|held| !classes().without(held).is_empty()) {
            return Err(self.target.refuse(scalar, ""));
        }
        if matches!(self.target.encoding, Encoding::Plain) {
            return self.push_plain(scalar);
        }
        self.push_encoded(scalar)
    }

    /// Like [`Self::push`], for UTF-8. Text for a text column, the commonest case, goes straight in.
    #[inline]
    pub fn push_text(&mut self, text: &[u8]) -> Outcome {
        match (&mut self.body, self.target.encoding) {
            (Body::Scalar(Values::Text(bytes, ends)), Encoding::Plain) => {
                bytes.extend_from_slice(text);
                self.valid.push(true);
                ends.push(bytes.len())
            }
            _ => self.push(&Scalar::Text(json::utf8(text)?)),
        }
    }

    #[inline(never)]
    fn push_encoded(&mut self, scalar: &Scalar<'_>) -> Outcome {
        match logical::decode(scalar, &self.target)? {
            Plain::Unchanged => self.push_plain(scalar),
            Plain::Number(number) => self.push_plain(&Scalar::Number(number.as_bytes())),
            Plain::Text(text) => self.push_plain(&Scalar::Text(&text)),
            Plain::Null => {
                self.push_null();
                Ok(())
            }
        }
    }

    /// Adds one row, with a value that has no encoding. After a fault, the caller must truncate.
    #[inline]
    pub fn push_plain(&mut self, scalar: &Scalar<'_>) -> Outcome {
        let stored = match &mut self.body {
            Body::Scalar(values) => values.push(scalar, &self.target),
            _ => Err(self.target.refuse(scalar, "")),
        };
        stored.map_err(|fault| self.blame(fault))?;
        self.valid.push(true);
        Ok(())
    }

    /// A database's column that no longer fits is a schema change, and no fault of one record.
    #[cold]
    fn blame(&self, fault: Fault) -> Fault {
        match &self.outgrown_by {
            Some(written) => fault.stopping(format_args!(
                "At the source the column is {written}. Declare a type that holds it; \
                 nothing is lost meanwhile"
            )),
            None => fault,
        }
    }

    pub fn push_null(&mut self) {
        match &mut self.body {
            Body::Scalar(values) => values.push_empty(),
            Body::Struct(object) => object.fill_row(),
            Body::List(_, ends) | Body::Map { ends, .. } => ends.push_empty(),
        }
        self.valid.push(false);
    }

    pub fn truncate(&mut self, rows: usize) {
        self.valid.truncate(rows);
        match &mut self.body {
            Body::Scalar(values) => values.truncate(rows),
            Body::Struct(object) => object.truncate(rows),
            Body::List(items, ends) => items.truncate(ends.truncate(rows)),
            Body::Map { keys, values, ends } => {
                let entries = ends.truncate(rows);
                keys.truncate(entries);
                values.truncate(entries);
            }
        }
    }

    /// Adds what was passed over to `ignored`, under the column's `path`.
    pub fn finish(
        self,
        path: &str,
        ignored: &mut BTreeSet<String>,
    ) -> Result<ArrayRef, ArrowError> {
        let kind = &self.target.kind;
        let nulls = self.valid.contains(&false).then(|| NullBuffer::new(pack(&self.valid)));
        Ok(match self.body {
            Body::Scalar(values) => values.finish(kind, self.valid.len(), nulls)?,
            Body::Struct(object) => {
                let (fields, arrays) = object.finish(&format!("{path}."), ignored)?;
                Arc::new(StructArray::try_new(fields, arrays, nulls)?)
            }
            Body::List(items, ends) => {
                let field = Arc::new(items.target.kind.arrow_field("element"));
                let items = items.finish(path, ignored)?;
                Arc::new(ListArray::try_new(field, ends.finish(), items, nulls)?)
            }
            Body::Map { keys, values, ends } => {
                let fields = types::map_entry_fields(&keys.target.kind, &values.target.kind);
                let arrays = vec![keys.finish(path, ignored)?, values.finish(path, ignored)?];
                let entries = StructArray::try_new(fields.clone(), arrays, None)?;
                let field = types::map_entries(fields);
                Arc::new(MapArray::try_new(field, ends.finish(), entries, nulls, false)?)
            }
        })
    }

    /// Reads a key or value of a map that `outer` has passed over.
    fn read_span(&mut self, json: &[u8], outer: &mut Input<'_>) -> Outcome {
        let mut input = Input { element_values: outer.element_values, ..Input::new(json) };
        input.count_element(self.width)?;
        let peek = input.parser.peek()?;
        self.read(&mut input, peek)?;
        outer.element_values = input.element_values;
        Ok(())
    }
}

/// What a column makes of a writer's value, as text that it would read back. `None` if there is none.
pub(crate) fn value_as_text(
    json: &[u8],
    source: &WriterType,
    column: &Column,
    rules: &Rules,
) -> Option<String> {
    let mut builder = ColumnBuilder::new(&column.kind, column, rules, 1);
    builder.bind(Some(source), Habits::default());
    builder.read_span(json, &mut Input::new(json)).ok()?;
    let value = builder.finish("", &mut BTreeSet::new()).ok().filter(|value| value.is_valid(0))?;
    match column.kind {
        Type::Uuid | Type::Binary => json::text(json).map(String::from),
        Type::Struct(_) | Type::List(_) | Type::Map(..) | Type::Fixed(_) => None,
        _ => array_value_to_string(&value, 0).ok(),
    }
}

/// A map is an object, or pairs in an array, as Kafka Connect writes keys that are not text.
fn read_entries(
    map: &[u8],
    input: &mut Input<'_>,
    keys: &mut ColumnBuilder<'_>,
    values: &mut ColumnBuilder<'_>,
) -> Outcome {
    let first = keys.len();
    let mut names = Vec::new();
    if json::is_object(map) {
        let mut members = json::Members::of(map)?.0;
        // It stands for a struct, which may repeat a name.
        if values.target.kind == Type::Unknown {
            members.sort();
            members.dedup();
        }
        for (name, value) in members {
            keys.push(&Scalar::Text(&name))?;
            values.read_span(value, input)?;
            names.push(name);
        }
    } else {
        for pair in json::elements(map)? {
            let Ok(&[key, value]) = json::elements(pair).as_deref() else {
                return Err(Fault::new("expected an object, or an array of [key, value] pairs"));
            };
            keys.read_span(key, input)?;
            values.read_span(value, input)?;
            names.extend(json::text(key));
        }
    }
    if !(first..keys.len()).all(|entry| keys.has_value_at(entry)) {
        return Err(Fault::new("a map has a null key"));
    }
    // Some engines refuse to read a file in which a map repeats a key.
    names.sort_unstable();
    match names.array_windows().find(|[left, right]| left == right) {
        Some([name, _]) => Err(Fault::new(format_args!("a map has {} twice", Scalar::Text(name)))),
        None => Ok(()),
    }
}
