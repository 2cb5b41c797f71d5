//! Publishes a plain view in its catalog, so that Trino and Athena can read it.

use arrow::datatypes::Schema;
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};
use frazil_base::{Context, Error, Result};
use frazil_definitions::Definitions;
use frazil_lake::catalog::PublishedView;
use frazil_lake::{Lake, schema};
use frazil_query::parse_query;

use crate::view_inputs::{AnyView, resolve_use};

pub(crate) async fn publish(
    lake: &Lake,
    all: &Definitions,
    view: AnyView<'_>,
    columns: &Schema,
) -> Result<()> {
    let optional = columns.fields().iter().map(|field| field.as_ref().clone().with_nullable(true));
    let published = PublishedView {
        schema: schema::from_arrow(&optional.collect())?,
        sql: vec![("trino".into(), portable_query(all, view)?)],
    };
    lake.catalog().publish_view(&view.table.name, &published).await.map(drop)
}

/// The query with double quotes for back quotes, and each table as `"namespace"."table"`: another
/// engine has its own name for the catalog.
pub(crate) fn portable_query(all: &Definitions, view: AnyView<'_>) -> Result<String> {
    let query = all.expanded(view.query)?;
    let parsed = parse_query(&query)?;
    let tokens =
        Tokenizer::new(&GenericDialect, &query).with_unescape(false).tokenize_with_location();
    let mut text = String::new();
    for token in tokens.or_invalid("the view's query")? {
        let at = token.span.start;
        let within = parsed.tables().iter().find_map(|used| {
            let (start, end) = (used.name.first()?.span.start, used.name.last()?.span.end);
            (start <= at && at < end).then_some((used, at == start))
        });
        match (within, token.token) {
            (Some((used, true)), _) => {
                let table = resolve_use(all, view.scope, used)?;
                if table.catalog != view.table.catalog {
                    return Err(Error::invalid(format_args!(
                        "it reads {table}, in another catalog."
                    )));
                }
                text += &format!("{}.{}", quoted(&table.name.namespace), quoted(&table.name.name));
            }
            (Some((_, false)), _) => {}
            (None, Token::Word(word)) if word.quote_style == Some('`') => {
                text += &quoted(&word.value)
            }
            (None, other) => text += &other.to_string(),
        }
    }
    Ok(text)
}

fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}
