//! Adds and widens columns until every value that was seen has one that holds it exactly.
//!
//! A field is one column. Its type only moves towards TEXT, which holds anything, as JSON if it is
//! nested.

use super::names::ColumnNames;
use super::survey::{ObjectTypes, ValueTypes};
use crate::rules::Rules;
use crate::types::{Column, Origin, Type, by_field, count_columns};
use crate::values::Classes;

/// A field that finds no room is left for the decoder to refuse.
pub(super) fn fit(rules: &Rules, columns: &mut Vec<Column>, row: &ObjectTypes) {
    let limit = rules.settings.max_columns;
    let room = limit.saturating_sub(count_columns(columns));
    Fitter { rules, room, max_nested_fields: limit.div_ceil(5) }.members(columns, row, true);
}

struct Fitter<'r> {
    rules: &'r Rules,
    room: usize,
    /// An object with more names than this uses them as ids, and must not take all the room.
    max_nested_fields: usize,
}

/// Some of the forms of a value.
#[derive(Clone, Copy)]
struct Forms<'s> {
    scalars: Classes,
    object: Option<&'s ObjectTypes>,
    items: Option<&'s ValueTypes>,
}

impl<'s> Forms<'s> {
    fn of(types: &'s ValueTypes) -> Self {
        Self {
            scalars: types.scalars,
            object: types.object.as_deref(),
            items: types.items.as_deref(),
        }
    }

    /// Of the scalars at any depth of lists.
    fn has_large_integer(&self) -> bool {
        self.scalars.has_large_integer()
            || self.items.is_some_and(|it| Self::of(it).has_large_integer())
    }

    fn is_empty(&self) -> bool {
        self.scalars.is_empty() && self.object.is_none() && self.items.is_none()
    }
}

impl Fitter<'_> {
    /// Returns whether every member found room.
    fn members(
        &mut self,
        columns: &mut Vec<Column>,
        object: &ObjectTypes,
        is_top_level: bool,
    ) -> bool {
        let (mut fields, mut names, mut all_fit) = (by_field(columns), None, true);
        for member in object.members_with_values() {
            let forms = Forms::of(&member.types);
            let loose = || fields.loose(&member.name).next().filter(|_| !object.clashes(member));
            if let Some(index) = fields.exact(&member.name).or_else(loose) {
                let column = &mut columns[index];
                let (is_inferred, is_small) =
                    (self.rules.infers(column, &column.kind), column.is_small);
                self.take(&mut column.kind, forms, is_inferred.then_some(is_small));
                column.is_small &= !forms.has_large_integer();
            } else if self.room == 0 {
                all_fit = false;
            } else {
                self.room -= 1;
                let kind = self.new_type(forms);
                let name = names
                    .get_or_insert_with(|| ColumnNames::new(columns, is_top_level))
                    .claim(&member.name);
                let column = Column::new(name, &member.name, kind, Origin::Inferred);
                fields.insert(&member.name, columns.len());
                columns.push(Column { is_small: !forms.has_large_integer(), ..column });
            }
        }
        all_fit
    }

    /// Extends the type to hold the forms. `is_small` is `None` for a type that values do not
    /// choose, which only gains fields.
    fn take(&mut self, kind: &mut Type, mut forms: Forms<'_>, is_small: Option<bool>) {
        if *kind == Type::Unknown || kind.is_empty_object() && forms.object.is_some() {
            *kind = self.new_type(forms);
            return;
        }
        let scalars = forms.scalars;
        forms.scalars = scalars.without(Classes::held_by(kind));
        match kind {
            Type::String => return,
            Type::Struct(columns) => {
                forms.object = forms.object.filter(|o| !self.nested(columns, o))
            }
            Type::List(item) if let Some(items) = forms.items.take() => {
                self.take(item, Forms::of(items), is_small);
            }
            Type::Map(_, value) => {
                for member in forms.object.take().iter().flat_map(|object| &object.members) {
                    self.take(value, Forms::of(&member.types), None);
                }
            }
            _ => {}
        }
        if let Some(is_small) = is_small.filter(|_| !forms.is_empty()) {
            let mut all = Classes::within(kind, is_small);
            all.add(scalars);
            let is_scalar = forms.object.is_none() && forms.items.is_none();
            *kind = if is_scalar { all.best_type() } else { Type::String };
        }
    }

    fn nested(&mut self, columns: &mut Vec<Column>, object: &ObjectTypes) -> bool {
        let fields = by_field(columns);
        let new = object.members_with_values().filter(|it| fields.find(&it.name).is_none()).count();
        let is_tame =
            !object.overflowed && (new == 0 || columns.len() + new <= self.max_nested_fields);
        is_tame && self.members(columns, object, false)
    }

    fn new_type(&mut self, forms: Forms<'_>) -> Type {
        match (forms.scalars.is_empty(), forms.object, forms.items) {
            (true, None, None) => Type::Unknown,
            (false, None, None) => forms.scalars.best_type(),
            (true, None, Some(items)) => Type::List(self.new_type(Forms::of(items)).into()),
            (true, Some(object), None) => {
                let (mut columns, room) = (Vec::new(), self.room);
                if self.nested(&mut columns, object) {
                    return if columns.is_empty() {
                        Type::empty_object()
                    } else {
                        Type::Struct(columns)
                    };
                }
                self.room = room;
                Type::String
            }
            _ => Type::String,
        }
    }
}
