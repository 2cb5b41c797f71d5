//! Finds the definitions and the tables that a command is about.

use frazil_base::{Error, Result};
use frazil_definitions::{Definitions, Scope, TableRef};
use frazil_lake::Lake;
use frazil_lake::columns::LIVE_SUFFIX;
use frazil_query::QueryEngine;

/// For commands that have no use for an empty lake, which most often is the wrong lake.
pub async fn existing_definitions(lake: &Lake) -> Result<Definitions> {
    let definitions = Definitions::load(lake).await?;
    if definitions.version == 0 {
        return Err(Error::not_found(format_args!(
            "the lake at {} defines nothing. Run `frazil apply FILE.sql`, or name another with --lake.",
            lake.root()
        )));
    }
    Ok(definitions)
}

/// A live view stands for its keyed table.
fn live_views_table<'a>(definitions: &Definitions, text: &'a str) -> &'a str {
    let is_named = |text: &str| {
        definitions
            .defined_tables()
            .any(|table| table.to_string() == text || table.name.name == text)
    };
    text.strip_suffix(LIVE_SUFFIX)
        .filter(|table| is_named(table) && !is_named(text))
        .unwrap_or(text)
}

/// A stored table, by a name as a user types it. A sink's name stands for its table, and a bare
/// name will do if only one namespace has it.
pub async fn find_table(
    lake: &Lake,
    definitions: &Definitions,
    text: &str,
) -> Result<(Lake, TableRef)> {
    let text = live_views_table(definitions, text);
    let namesakes: Vec<_> =
        definitions.defined_tables().filter(|table| table.name.name == text).collect();
    let name = match (definitions.sinks.get(text), namesakes.as_slice()) {
        (Some(sink), _) => sink.target.table().clone(),
        (None, &[only]) => only.clone(),
        _ => definitions.resolve_text(&Scope::default(), text)?,
    };
    let its_lake = definitions.lake_for(lake, name.catalog.as_deref()).await?;
    if its_lake.table(&name.name).await?.is_none() {
        // The engine's error for an unknown name has a suggestion.
        QueryEngine::new(lake.clone(), definitions.clone().into()).relation(&name).await?;
        return Err(Error::invalid(format_args!(
            "{name} stores no rows. Name a table that it reads."
        )));
    }
    Ok((its_lake, name))
}
