//! Names the values that may be wrong, each with the setting that ends the loss.

use std::collections::BTreeSet;

use super::Shape;
use crate::types::{Column, Origin, Type, by_field};

const MAX_NAMED: usize = 100;

impl Shape {
    /// What may be wrong, each with its remedy.
    pub fn doubts(&self) -> Vec<String> {
        let doubts = &self.profile.doubts;
        let by_field = by_field(&self.columns);
        let column_of = |field: &String| by_field.find(field).map(|index| &self.columns[index]);
        let say = |fields: &BTreeSet<String>, applies: bool, problem: &str| {
            let mut names = Vec::from_iter(fields.iter().filter_map(column_of).map(|it| &*it.name));
            let more = format!("and {} more", names.len().saturating_sub(MAX_NAMED));
            if names.len() > MAX_NAMED {
                names.splice(MAX_NAMED.., [&*more]);
            }
            (applies && !names.is_empty()).then(|| format!("In {}, {problem}", names.join(", ")))
        };
        let mut negative =
            &doubts.negative - &self.profile.fields.of_kind("time").cloned().collect();
        negative.retain(|field| column_of(field).is_some_and(|it| it.origin != Origin::Declared));
        let may_be_encoded = |it: &&Column| {
            it.origin == Origin::Inferred && matches!(it.kind, Type::Long | Type::String)
        };
        let undeclared = self.columns.iter().filter(may_be_encoded).map(|it| it.field.clone());
        let all = [
            say(
                &undeclared.collect(),
                doubts.lacks_schema,
                "a decimal lands as base64 text, and a date or a time as a plain number, since the \
                 records have no schema. Declare any such column as the database has it.",
            ),
            say(
                &doubts.with_default,
                !doubts.keeps_nulls,
                "a NULL may arrive as the column's default. Set value.converter.replace.null.with.default=false \
                 on the connector, and replace.null.with.default=false on a flattening transform, and \
                 take a new snapshot.",
            ),
            say(
                &doubts.without_placeholder,
                !doubts.has_full_identity,
                "a large value that an update leaves unchanged arrives as NULL, and replaces the stored \
                 one. Run ALTER TABLE … REPLICA IDENTITY FULL at the source, and take a new snapshot.",
            ),
            say(
                &negative,
                !doubts.names_types,
                "a negative number may be a BIGINT UNSIGNED that wrapped around. Set \
                 column.propagate.source.type=.* on the connector, or declare the column, and take a new \
                 snapshot.",
            ),
            say(
                &doubts.unfilled,
                true,
                "older rows are NULL, since the source added the column with values that it did not send. \
                 Take a new snapshot of the table.",
            ),
            say(
                &doubts.filled_with_zero,
                true,
                "older rows got the default, which is zero or empty. Debezium reports a sequence or a \
                 function in the same way: if it is one, take a new snapshot of the table.",
            ),
        ];
        all.into_iter().flatten().collect()
    }
}
