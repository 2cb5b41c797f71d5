//! Fields whose type no value has shown yet: see [`UNKNOWN_DOC`].

use iceberg::spec::{NestedField, Type};

use crate::columns::UNKNOWN_DOC;

pub(super) fn is_unknown(field: &NestedField) -> bool {
    field.doc.as_deref() == Some(UNKNOWN_DOC)
}

/// Whether `kind` holds the NULLs, empty lists and empty objects of an unknown field's type.
pub(super) fn holds_empty(kind: &Type, unknown: &Type) -> bool {
    match (kind, unknown) {
        (Type::List(kind), Type::List(unknown)) => {
            holds_empty(&kind.element_field.field_type, &unknown.element_field.field_type)
        }
        (Type::Map(kind), Type::Map(unknown)) => {
            holds_empty(&kind.value_field.field_type, &unknown.value_field.field_type)
        }
        (Type::Struct(_), Type::Map(unknown)) => unknown.value_field.field_type.is_primitive(),
        _ => unknown.is_primitive(),
    }
}

/// Whether `new` holds the values of `old` as they are, and only says more of what was unknown.
pub fn refines(new: &NestedField, old: &NestedField) -> bool {
    match (&*new.field_type, &*old.field_type) {
        (new, kind) if is_unknown(old) => holds_empty(new, kind),
        (Type::Struct(new), Type::Struct(old)) => (old.fields().iter())
            .all(|old| new.field_by_name(&old.name).is_some_and(|new| refines(new, old))),
        (Type::List(new), Type::List(old)) => refines(&new.element_field, &old.element_field),
        (Type::Map(new), Type::Map(old)) => {
            refines(&new.key_field, &old.key_field) && refines(&new.value_field, &old.value_field)
        }
        (new, old) => new == old,
    }
}
