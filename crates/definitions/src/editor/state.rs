//! What a script has made of the definitions so far.

use std::collections::BTreeSet;

use std::sync::LazyLock;

use frazil_lake::catalog::HELPER_SUFFIX;
use regex::Regex;

use super::settings::Presets;
use crate::syntax::{Name, ObjectKind};
use crate::values::pattern;
use crate::{Definitions, LineColumn, Scope, ScriptResult, TableRef};

static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| pattern(r"\{\w+\}"));

/// Gives the tables and views that a query names.
pub type Inputs = fn(&Definitions, &str, &Scope) -> frazil_base::Result<Vec<TableRef>>;

/// How a statement treats what already exists.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Manner {
    /// A file says how things should be: CREATE updates, DROP of what is missing does nothing,
    /// and nothing drops rows or resets a source.
    Apply,
    /// Plain SQL: a CREATE that differs from what exists needs OR REPLACE.
    Interactive,
}

#[derive(Clone)]
pub struct Editor {
    pub definitions: Definitions,
    pub scope: Scope,
    pub(super) manner: Manner,
    pub(super) is_restricted: bool,
    pub(super) now_ms: i64,
    pub(super) inputs: Inputs,
    pub(super) presets: Presets,
    /// What this script has created so far.
    pub(super) created: BTreeSet<(ObjectKind, String)>,
    /// What the other files of a folder have created so far.
    pub(super) created_elsewhere: BTreeSet<(ObjectKind, String)>,
}

impl Editor {
    pub fn new(definitions: Definitions, scope: Scope, manner: Manner, now_ms: i64) -> Self {
        let (presets, created, created_elsewhere) = Default::default();
        let inputs: Inputs = |_, _, _| Ok(Vec::new());
        Self {
            definitions,
            scope,
            manner,
            is_restricted: false,
            now_ms,
            inputs,
            presets,
            created,
            created_elsewhere,
        }
    }

    /// Without this, CASCADE finds no view.
    pub fn with_inputs(self, inputs: Inputs) -> Self {
        Self { inputs, ..self }
    }

    /// For statements from a remote client, which may reach no file and no secret.
    pub fn restricted(self) -> Self {
        Self { is_restricted: true, ..self }
    }

    pub(super) fn resolve_new(&self, name: &Name) -> ScriptResult<TableRef> {
        let table = self.definitions.resolve_exactly(&self.scope, &name.parts());
        let table = table.map_err(|error| name.place.blame(error))?;
        check_table_name(&table, name.place).map(|()| table)
    }
}

/// A name becomes a folder of the lake, so it must not be able to lead anywhere else.
pub(super) fn check_table_name(table: &TableRef, place: LineColumn) -> ScriptResult<()> {
    let name = PLACEHOLDER.replace_all(&table.name.name, "t");
    let is_plain = |part: &str| {
        (1..=200).contains(&part.len())
            && part.chars().all(|c| c.is_alphanumeric() || "_- ".contains(c))
    };
    if is_plain(&name)
        && table.name.namespace.split('.').all(is_plain)
        && table.name.namespace != "_frazil"
        && !table.name.namespace.ends_with(HELPER_SUFFIX)
    {
        return Ok(());
    }
    Err(place.invalid(format_args!(
        "'{}' cannot name a table. Use up to 200 letters, digits, '_' and '-' in each part.",
        table.name.to_string().escape_debug()
    )))
}
