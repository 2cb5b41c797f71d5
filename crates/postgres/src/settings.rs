//! What a pipeline asks of a database.

use std::fmt::{self, Display};

use frazil_base::{Context, Error, Result};
use regex::Regex;

use crate::wire::{Address, quoted};

#[derive(Clone, Debug)]
pub struct Settings {
    /// As SQL names it, for the remedies in errors.
    pub pipeline: String,
    /// Rises when the source is reset. A new slot is then made.
    pub generation: u32,
    pub address: Address,
    pub tables: Selection,
    /// Each is `column`, `table.column` or `schema.table.column`.
    pub excluded: Vec<String>,
    pub slot: Option<String>,
    pub publication: Option<String>,
    /// Tells this pipeline from any other that reads the server, in the default names of both.
    pub owner: String,
    /// Stands for what the pipeline makes of a row. When it changes, the rows are read again.
    pub recipe: String,
    /// What is added to it for a table, by the letters and digits of its name.
    pub own_recipes: Vec<(String, String)>,
    /// Whether a table begins with the rows that it has.
    pub copies_first: bool,
    /// How many chunks are read at once, each on its own connection.
    pub copiers: usize,
    /// The most rows of a chunk. Its bytes are bounded too.
    pub chunk_rows: usize,
}

impl Settings {
    pub(crate) fn default_name(&self) -> String {
        let plain = |letter: char| if letter.is_ascii_alphanumeric() { letter } else { '_' };
        let pipeline: String = self.pipeline.to_lowercase().chars().map(plain).take(40).collect();
        format!("frazil_{pipeline}_{:08x}", crc32fast::hash(self.owner.as_bytes()))
    }

    pub(crate) fn recipe_for(&self, table: &QualifiedName) -> String {
        let letters =
            |name: &str| name.to_lowercase().replace(|it: char| !it.is_ascii_alphanumeric(), "");
        let names = [letters(&table.table), letters(&table.to_string())];
        let own = self.own_recipes.iter().filter(|(name, _)| names.contains(&letters(name)));
        own.fold(self.recipe.clone(), |all, (_, recipe)| all + recipe)
    }

    pub(crate) fn reset_remedy(&self) -> String {
        format!(
            "Run `ALTER PIPELINE {} RESET SOURCE TO EARLIEST`, which copies every table again.",
            self.pipeline
        )
    }

    /// The entry of `excluded` that names a column.
    pub(crate) fn exclusion(&self, table: &QualifiedName, column: &str) -> Option<&String> {
        self.excluded.iter().find(|entry| table.has_column_named(column, entry))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Deserialize)]
pub struct QualifiedName {
    pub schema: String,
    pub table: String,
}

impl QualifiedName {
    pub(crate) fn sql(&self) -> String {
        format!("{}.{}", quoted(&self.schema), quoted(&self.table))
    }

    pub(crate) fn has_column_named(&self, column: &str, entry: &str) -> bool {
        let Self { schema, table } = self;
        let names =
            [column.into(), format!("{table}.{column}"), format!("{schema}.{table}.{column}")];
        names.iter().any(|name: &String| name.to_lowercase() == entry.to_lowercase())
    }

    /// The reverse of `to_string`.
    pub fn parse(text: &str) -> Option<Self> {
        let [schema, table] = split(text, '.').try_into().ok()?;
        Some(Self { schema: unquoted(schema), table: unquoted(table) })
    }
}

/// A part is quoted only where it could not be told from the other.
impl Display for QualifiedName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let part = |name: &str| if name.contains(['.', '"']) { quoted(name) } else { name.into() };
        write!(formatter, "{}.{}", part(&self.schema), part(&self.table))
    }
}

/// Which tables are read.
#[derive(Clone, Debug)]
pub struct Selection {
    included: Vec<Pattern>,
    excluded: Vec<Pattern>,
}

#[derive(Clone, Debug)]
struct Pattern {
    schema: Regex,
    table: Regex,
}

impl Selection {
    /// Such as `public.*, sales."Order lines"`. Outside quotes, `*` stands for any text and case
    /// does not count. The schema is `public` where none is given.
    pub fn of_list(list: &str) -> Result<Self> {
        let expression = |part: &str| match part.starts_with('"') {
            true => regex::escape(&unquoted(part)),
            false => format!("(?i){}", regex::escape(part).replace(r"\*", ".*")),
        };
        let pattern = |entry: &str| match split(entry.trim(), '.')[..] {
            [table] if !table.is_empty() => Pattern::new("public", &expression(table)),
            [schema, table] if !schema.is_empty() && !table.is_empty() => {
                Pattern::new(&expression(schema), &expression(table))
            }
            _ => Err(Error::invalid(format_args!(
                "'{entry}' names no tables. Write them as in 'public.*, sales.orders'."
            ))),
        };
        let included = split(list, ',').into_iter().map(pattern).collect::<Result<_>>()?;
        Ok(Self { included, excluded: Vec::new() })
    }

    /// Regular expressions, as Flink CDC takes them.
    pub fn of_expressions(schema: &str, table: &str) -> Result<Self> {
        Ok(Self { included: vec![Pattern::new(schema, table)?], excluded: Vec::new() })
    }

    pub fn without(self, other: Self) -> Self {
        Self { excluded: other.included, ..self }
    }

    pub(crate) fn of_one(name: &QualifiedName) -> Result<Self> {
        Self::of_expressions(&regex::escape(&name.schema), &regex::escape(&name.table))
    }

    pub fn has(&self, name: &QualifiedName) -> bool {
        let matches =
            |it: &Pattern| it.schema.is_match(&name.schema) && it.table.is_match(&name.table);
        self.included.iter().any(matches) && !self.excluded.iter().any(matches)
    }
}

impl Pattern {
    fn new(schema: &str, table: &str) -> Result<Self> {
        let whole = |expression: &str| {
            Regex::new(&format!("^(?s:{expression})$")).or_invalid("a pattern of tables")
        };
        Ok(Self { schema: whole(schema)?, table: whole(table)? })
    }
}

/// At each `separator` outside double quotes.
fn split(text: &str, separator: char) -> Vec<&str> {
    let mut is_quoted = false;
    let is_separator = |letter| {
        is_quoted ^= letter == '"';
        letter == separator && !is_quoted
    };
    text.split(is_separator).collect()
}

fn unquoted(part: &str) -> String {
    let inside = part.strip_prefix('"').and_then(|part| part.strip_suffix('"'));
    inside.map_or(part.into(), |inside| inside.replace("\"\"", "\""))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(schema: &str, table: &str) -> QualifiedName {
        QualifiedName { schema: schema.into(), table: table.into() }
    }

    #[test]
    fn a_list_has_wildcards_and_quoted_names() {
        let selection = Selection::of_list(r#"orders, sales.line_*, "A.b"."c,""*""#).unwrap();
        let has = |schema, table| selection.has(&name(schema, table));
        assert!(has("public", "Orders") && has("sales", "line_items") && has("A.b", "c,\"*"));
        assert!(!has("sales", "orders") && !has("public", "orders2") && !has("a.b", "c,\"*"));
        assert!(Selection::of_list("a.b.c").is_err() && Selection::of_list("a,").is_err());
    }

    #[test]
    fn a_name_reads_back() {
        for name in [name("public", "Order lines"), name("a.b", "\"c\"")] {
            assert_eq!(QualifiedName::parse(&name.to_string()), Some(name));
        }
    }
}
