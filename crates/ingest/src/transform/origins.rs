//! What follows for a query's columns from the fields that they are made of.

use std::collections::{BTreeMap, BTreeSet};

use frazil_formats::{Replacement, Shape};

use super::{Output, Transform};

/// The query reads a field that went as another came, and does not say what became of it.
pub(crate) struct Question {
    pub replacement: Replacement,
    /// The table's column, where the query passes the field on under its own name.
    pub column: Option<String>,
}

impl Transform {
    fn fields_read<'a>(
        &'a self,
        reads: &'a BTreeSet<usize>,
    ) -> impl Iterator<Item = &'a String> + Clone {
        reads.iter().map(|index| self.input.field(*index).name())
    }

    fn field_copied(&self, output: &Output) -> Option<&String> {
        output.lineage.copy_of.map(|index| self.input.field(index).name())
    }

    pub(super) fn questions_about(&self, shape: &Shape) -> Vec<Question> {
        let asked = |replacement: Replacement| {
            let misses_successor = |reads: &BTreeSet<usize>| {
                let mut fields = self.fields_read(reads);
                fields.clone().any(|field| *field == replacement.gone)
                    && !fields.any(|field| replacement.by.contains(field))
            };
            let reader = self.outputs.iter().find(|it| misses_successor(&it.lineage.reads));
            let is_passed_on = |output: &&Output| {
                let selected = self.steps.columns().nth(output.selected);
                self.field_copied(output)
                    .is_some_and(|field| selected.is_some_and(|it| it.0.name() == field))
            };
            let column = reader.filter(is_passed_on).map(|output| output.field.name().clone());
            (reader.is_some() || misses_successor(&self.steps.filtered_by))
                .then_some(Question { replacement, column })
        };
        // Whoever declared both has said that they are two columns.
        let is_declared = |name: &String| shape.is_declared(name);
        let is_open = |it: &Replacement| !is_declared(&it.gone) || !it.by.iter().all(is_declared);
        shape.replacements().into_iter().filter(is_open).filter_map(asked).collect()
    }

    /// Whether a column may be an old one under a new name, and so must not be added yet.
    pub(crate) fn awaits_answer(&self, column: &str) -> bool {
        let is_successor =
            |field| self.questions.iter().any(|it| it.replacement.by.contains(field));
        let mut outputs = self.outputs.iter().filter(|output| output.field.name() == column);
        !self.questions.is_empty()
            && outputs.any(|it| self.fields_read(&it.lineage.reads).any(is_successor))
    }

    /// The columns that read a field which `is_it`.
    pub(crate) fn columns_reading(&self, is_it: impl Fn(&str) -> bool) -> BTreeSet<String> {
        let reads = |output: &&Output| self.fields_read(&output.lineage.reads).any(|it| is_it(it));
        self.outputs.iter().filter(reads).map(|output| output.field.name().clone()).collect()
    }

    /// For each column that is a field with a default, that default.
    pub(crate) fn defaults(&self, shape: &Shape) -> BTreeMap<String, String> {
        let defaults = shape.defaults();
        let default = |output: &Output| {
            let default = *defaults.get(self.field_copied(output)?.as_str())?;
            Some((output.field.name().clone(), default.to_owned()))
        };
        self.outputs.iter().filter_map(default).collect()
    }
}
