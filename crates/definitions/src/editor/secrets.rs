//! No statement puts a secret in the lake, where whoever reads the tables may get it.

use super::Editor;
use crate::ScriptResult;
use crate::secrets::remedy_for_literal;
use crate::syntax::{Name, Object, WrittenOption};

impl Editor {
    /// Refuses a literal secret, unless the lake has it already: then it gives a warning.
    pub(super) fn judge_secrets(&self, name: &Name, object: &Object) -> ScriptResult<Vec<String>> {
        let options: &[WrittenOption] = match object {
            Object::Catalog(options)
            | Object::Connection(options)
            | Object::Pipeline { options, .. }
            | Object::Assertion { options, .. } => options,
            Object::Table(table)
            | Object::MaterializedView { table, .. }
            | Object::Static { table, .. }
            | Object::Override { table, .. } => &table.options,
            Object::Namespace | Object::View(_) | Object::Function(_) => &[],
        };
        let mut warnings = Vec::new();
        for option in options {
            let Some(remedy) = remedy_for_literal(&option.name, &option.value) else { continue };
            let remedy = format!("Write {remedy}, or ${{secret:ARN}} for Secrets Manager");
            let is_stored = self.definitions.written_options().any(|(owner, stored)| {
                *owner == name.last && stored.get(&option.name) == Some(&option.value)
            });
            if !is_stored {
                let place = if self.is_restricted { ", and run `frazil apply`" } else { "" };
                return Err(option.refuse(format_args!(
                    "it holds a secret, which would be stored in the lake. {remedy}{place}."
                )));
            }
            warnings.push(format!(
                "option '{}' holds a secret, which is stored in the lake. {remedy}, and then run \
                 `frazil doctor --purge-secrets`.",
                option.name
            ));
        }
        Ok(warnings)
    }
}
