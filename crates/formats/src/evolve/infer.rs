//! Adds columns until every value that was seen has one that holds it exactly.
//!
//! Iceberg cannot turn a BIGINT into a DOUBLE, so a field whose type changes gets another column
//! beside the first. A TEXT column holds anything, as JSON if it is nested.

use super::names::Names;
use super::seen::{Seen, SeenObject};
use crate::cells::Classes;
use crate::decoder::Rules;
use crate::json::same_name;
use crate::shape::{Column, Origin, Type, count_columns};

/// After this many, a field's next column is TEXT.
const MAX_TYPED_COLUMNS: usize = 3;

/// A field that finds no room is left for the decoder to refuse.
pub(super) fn fit(rules: &Rules, columns: &mut Vec<Column>, row: &SeenObject) {
    let limit = rules.settings.max_columns;
    let room = limit.saturating_sub(count_columns(columns));
    Fitter { room, max_nested_fields: limit.div_ceil(5) }.members(columns, row, true);
}

struct Fitter {
    room: usize,
    /// An object with more names than this uses them as ids, and must not take all the room.
    max_nested_fields: usize,
}

/// Some of the forms of a value.
#[derive(Clone, Copy)]
struct Forms<'s> {
    scalars: Classes,
    object: Option<&'s SeenObject>,
    items: Option<&'s Seen>,
}

impl<'s> Forms<'s> {
    fn all(seen: &'s Seen) -> Self {
        Self { scalars: seen.scalars, object: seen.object.as_deref(), items: seen.items.as_deref() }
    }

    /// In a field, unlike in a list, an empty container that no column takes becomes NULL.
    fn filled(seen: &'s Seen) -> Self {
        let Self { scalars, object, items } = Self::all(seen);
        Self {
            scalars,
            object: object.filter(|o| !o.is_hollow()),
            items: items.filter(|i| !i.is_hollow()),
        }
    }

    fn is_empty(&self) -> bool {
        self.scalars.is_empty() && self.object.is_none() && self.items.is_none()
    }
}

impl Fitter {
    /// Returns whether every member found room.
    fn members(
        &mut self,
        columns: &mut Vec<Column>,
        object: &SeenObject,
        is_top_level: bool,
    ) -> bool {
        let (mut names, mut all_fit) = (None, true);
        for member in &object.members {
            let mut forms = Forms::filled(&member.seen);
            if forms.is_empty() {
                continue;
            }
            let loose = || columns.iter().find(|c| same_name(&c.field, &member.name));
            let first = (columns.iter().find(|column| column.field == member.name))
                .or_else(|| loose().filter(|_| !object.clashes(member)));
            let (field, name) = first.map_or((&member.name, &member.name), |c| (&c.field, &c.name));
            let (field, name, mut count) = (field.clone(), name.clone(), 0);
            let mut outgrew_a_row = false;
            for column in columns.iter_mut().filter(|column| column.field == field) {
                count += 1;
                forms = self.take(&mut column.kind, forms);
                outgrew_a_row |= matches!(column.kind, Type::Struct(_)) && forms.object.is_some();
                if column.origin != Origin::Inferred {
                    forms = Forms { scalars: Classes::default(), object: None, items: None };
                }
            }
            if forms.is_empty() {
                continue;
            }
            if count == 0 && self.room == 0 {
                all_fit = false;
                continue;
            }
            let is_last = self.room == 0 || count >= MAX_TYPED_COLUMNS || outgrew_a_row;
            self.room = self.room.saturating_sub(1);
            let kind = if is_last { Type::String } else { self.new_type(forms) };
            let wanted = if count == 0 { name } else { format!("{name}_{}", suffix(&kind)) };
            let names = names.get_or_insert_with(|| Names::new(columns, is_top_level));
            columns.push(Column::new(names.claim(&wanted), &field, kind, Origin::Inferred));
        }
        all_fit
    }

    /// Extends the type where it can, and returns the forms that it still cannot hold.
    fn take<'s>(&mut self, kind: &mut Type, mut forms: Forms<'s>) -> Forms<'s> {
        forms.scalars = forms.scalars.without(Classes::held_by(kind));
        match kind {
            Type::String => (forms.object, forms.items) = (None, None),
            Type::Struct(columns) => {
                forms.object = forms.object.filter(|o| !self.nested(columns, o))
            }
            Type::List(item) => {
                forms.items = forms.items.filter(|i| !self.take(item, Forms::all(i)).is_empty());
            }
            Type::Map(_, value) => {
                for member in forms.object.iter().flat_map(|object| &object.members) {
                    self.take(value, Forms::filled(&member.seen));
                }
            }
            _ => {}
        }
        forms
    }

    fn nested(&mut self, columns: &mut Vec<Column>, object: &SeenObject) -> bool {
        let is_new = |name: &str| !columns.iter().any(|column| same_name(&column.field, name));
        let filled = object.members.iter().filter(|member| !member.seen.is_hollow());
        let new =
            filled.filter(|member| is_new(&member.name)).take(self.max_nested_fields + 1).count();
        let is_tame =
            !object.overflowed && (new == 0 || columns.len() + new <= self.max_nested_fields);
        is_tame && self.members(columns, object, false)
    }

    fn new_type(&mut self, forms: Forms<'_>) -> Type {
        match (forms.scalars.is_empty(), forms.object, forms.items) {
            (false, None, None) => forms.scalars.best_type(),
            (true, None, Some(items)) => Type::List(self.new_type(Forms::all(items)).into()),
            (true, Some(object), None) => {
                let (mut columns, room) = (Vec::new(), self.room);
                if self.nested(&mut columns, object) && !columns.is_empty() {
                    return Type::Struct(columns);
                }
                self.room = room;
                Type::String
            }
            _ => Type::String,
        }
    }
}

fn suffix(kind: &Type) -> String {
    match kind {
        Type::Decimal { .. } => "decimal".to_owned(),
        _ => kind.to_string().to_lowercase(),
    }
}
