//! Finds the table's present columns among those of an older change.
//!
//! A `Relation` message has names and no numbers, and columns may have been renamed, dropped or
//! added since.

use super::layout::Need;
use super::progress::Former;
use crate::catalog::{Attribute, Table};
use crate::pgoutput::Relation;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Supply {
    /// The change's cell with this index.
    Cell(usize),
    /// The same, but the column has changed its type since.
    Retyped(usize),
    /// The column is newer than the change, or is computed.
    Absent,
}

/// For each of the table's attributes, where its value is; and what a doubt about that costs.
pub(super) fn map(
    relation: &Relation,
    table: &Table,
    former: Option<&Former>,
) -> (Vec<Supply>, Need) {
    let streamed = || table.attributes.iter().filter(|it| it.computed.is_none());
    let present = || streamed().map(|it| (it.number, &it.name));
    let former = || former.iter().flat_map(|it| &it.names).map(|(number, name)| (*number, name));
    let is_dropped = |number| table.attributes.iter().all(|it| it.number != number);
    let first_unseen = former().filter(|(_, name)| name.is_empty()).map(|(number, _)| number).min();

    let numbers: Vec<Option<i16>> = match former().any(|(number, _)| is_dropped(number)) {
        // Columns are added at the end, so with none dropped their places are their own.
        false => {
            let numbers = present().map(|(number, _)| Some(number)).chain(std::iter::repeat(None));
            numbers.take(relation.columns.len()).collect()
        }
        true => {
            let number_of = |wanted: &String| {
                let mut named = present().chain(former()).filter(|(_, name)| *name == wanted);
                let (number, _) = named.next()?;
                let is_sure = named.all(|(other, _)| other == number)
                    && first_unseen.is_none_or(|unseen| number < unseen);
                is_sure.then_some(number)
            };
            relation.columns.iter().map(|column| number_of(&column.name)).collect()
        }
    };
    let supply = |attribute: &Attribute| {
        let Some(index) = numbers.iter().position(|it| *it == Some(attribute.number)) else {
            return Supply::Absent;
        };
        let column = &relation.columns[index];
        match (column.type_oid, column.modifier) == (attribute.type_oid, attribute.modifier) {
            true => Supply::Cell(index),
            false => Supply::Retyped(index),
        }
    };
    let supplies: Vec<_> = table.attributes.iter().map(supply).collect();
    let identifies = |key: &usize| match supplies[*key] {
        Supply::Cell(index) | Supply::Retyped(index) => relation.columns[index].is_identity,
        Supply::Absent => false,
    };
    let is_sure = numbers.iter().all(Option::is_some) && numbers.is_sorted_by(|a, b| a < b);
    let need = match (table.key.iter().all(identifies), is_sure) {
        (false, _) => Need::Everything,
        (true, false) => Need::Values,
        (true, true) => Need::Nothing,
    };
    (supplies, need)
}
