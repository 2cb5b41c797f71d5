//! Tells statements apart by their first words, and parses the short ones.

use super::create::KINDS;
use super::tokens::Cursor;
use super::{
    Body, Definition, Erasing, Name, ObjectKind, QueryText, Read, Statement, Use, amend, create,
};

use crate::{ScriptResult, Start};

type Parse = fn(&mut Cursor) -> ScriptResult<Body>;

const QUERY_WORDS: [&str; 4] = ["SELECT", "WITH", "VALUES", "EXPLAIN"];

const COMMANDS: [(&str, Parse); 18] = [
    ("CREATE", |cursor| create::create(cursor).map(define)),
    ("INSERT", |cursor| create::insert(cursor).map(Definition::Insert).map(define)),
    ("DROP", drop),
    ("UNDROP", |cursor| {
        cursor.expect("TABLE").and_then(|()| cursor.name("a table")).map(Body::Undrop)
    }),
    ("ALTER", alter),
    ("START", |cursor| pipeline_name(cursor).map(Definition::Start).map(define)),
    ("RESUME", |cursor| pipeline_name(cursor).map(Definition::Start).map(define)),
    ("STOP", |cursor| pipeline_name(cursor).map(Definition::Stop).map(define)),
    ("USE", use_scope),
    ("SET", |cursor| create::option(cursor).map(Body::Set)),
    ("SHOW", show),
    ("DESCRIBE", describe),
    ("DESC", describe),
    ("REFRESH", refresh),
    ("COPY", copy),
    ("DELETE", amend::delete),
    ("ERASE", |cursor| amend::erase(cursor, Erasing::Gracefully)),
    ("CHECK", |cursor| cursor.expect("ERASE").and_then(|()| amend::erase(cursor, Erasing::Check))),
];

/// `None` for an empty statement, and for the brackets of Flink's statement sets.
pub(super) fn parse(mut cursor: Cursor) -> ScriptResult<Option<Statement>> {
    cursor.eat_any(&["EXECUTE STATEMENT SET BEGIN", "BEGIN STATEMENT SET", "END"]);
    if cursor.peek(0).is_none() {
        return Ok(None);
    }
    let place = cursor.place();
    let is_explained =
        ["DELETE", "ERASE", "ALTER"].iter().any(|word| cursor.at(&format!("EXPLAIN {word}")))
            && cursor.eat("EXPLAIN");
    let mut body = if cursor.at_symbol('(') || QUERY_WORDS.iter().any(|word| cursor.at(word)) {
        Body::Read(Read::Query(QueryText::rest_of(&mut cursor)?))
    } else if let Some((_, parse)) = COMMANDS.iter().find(|(word, _)| cursor.eat(word)) {
        parse(&mut cursor)?
    } else if ["UPDATE", "MERGE", "TRUNCATE"].iter().any(|word| cursor.at(word)) {
        return Err(place.invalid(
            "rows come only through pipelines. Change them at the source, load a file with \
             `frazil ingest`, or remove them with DELETE.",
        ));
    } else {
        let words = QUERY_WORDS.into_iter().chain(COMMANDS.iter().map(|(word, _)| *word));
        return Err(cursor.expected_one_of(&words.collect::<Vec<_>>()));
    };
    cursor.expect_end()?;
    match &mut body {
        Body::Amend { dry_run, .. } => *dry_run = is_explained,
        _ if is_explained => {
            return Err(
                place.invalid("EXPLAIN is for queries, and for statements that change rows.")
            );
        }
        _ => {}
    }
    Ok(Some(Statement { place, body }))
}

fn define(definition: Definition) -> Body {
    Body::Define(Box::new(definition))
}

fn pipeline_name(cursor: &mut Cursor) -> ScriptResult<Name> {
    cursor.eat("STREAMING");
    cursor.choose(&[("PIPELINE", ())])?;
    cursor.name("a pipeline's name")
}

fn drop(cursor: &mut Cursor) -> ScriptResult<Body> {
    cursor.eat("TEMPORARY");
    let kind = cursor.choose(&KINDS)?;
    let if_exists = cursor.eat("IF EXISTS");
    let name = cursor.name("a name")?;
    let cascades = !cursor.eat("RESTRICT") && cursor.eat("CASCADE");
    Ok(define(Definition::Drop { kind, name, if_exists, cascades }))
}

fn copy(cursor: &mut Cursor) -> ScriptResult<Body> {
    let query = match cursor.at_symbol('(') {
        true => QueryText::in_brackets(cursor)?,
        false => QueryText::all_of(&cursor.name("a table, or a query in brackets")?),
    };
    if cursor.at("FROM") {
        return Err(cursor.place().invalid(
            "load a file with CREATE TABLE name FROM 'file.csv', or into a pipeline's table with \
             `frazil ingest --file`.",
        ));
    }
    cursor.expect("TO")?;
    let path = cursor.text("a file's name in quotes")?;
    let options = if cursor.at("WITH") { create::with_options(cursor)? } else { Vec::new() };
    Ok(Body::Copy { query, path, options })
}

fn alter(cursor: &mut Cursor) -> ScriptResult<Body> {
    let redefine = cursor.place().invalid(
        "to change a definition, edit its file and apply it again, or use CREATE OR REPLACE. ALTER \
         has RENAME TO, and for a table also RENAME COLUMN, DROP COLUMN and PRUNE.",
    );
    let kind = cursor.choose(&KINDS)?;
    let (if_exists, name) = (cursor.eat("IF EXISTS"), cursor.name("a name")?);
    let pipeline = match kind {
        _ if cursor.eat("RENAME TO") => {
            let new_name = cursor.name("the new name")?;
            return Ok(define(Definition::Rename { kind, name, new_name, if_exists }));
        }
        ObjectKind::Table if cursor.eat("PRUNE") => return amend::prune(cursor, name),
        ObjectKind::Table => return alter_column(cursor, name)?.map(define).ok_or(redefine),
        ObjectKind::Pipeline => name,
        _ => return Err(redefine),
    };
    let actions = [("RESET SOURCE TO", None), ("REWIND", Some(true)), ("REBUILD", Some(false))];
    if let Some(rewinds) = cursor.choose(&actions)? {
        return amend::read_again(cursor, pipeline, rewinds);
    }
    let points =
        [("EARLIEST", Some(Start::Earliest)), ("LATEST", Some(Start::Latest)), ("TIMESTAMP", None)];
    let start = match cursor.choose(&points)? {
        Some(start) => start,
        None => Start::TimestampMs(amend::time_ms(cursor)?),
    };
    Ok(define(Definition::ResetSource { pipeline, start }))
}

fn alter_column(cursor: &mut Cursor, table: Name) -> ScriptResult<Option<Definition>> {
    let is_rename = cursor.eat("RENAME");
    if !is_rename && !cursor.eat("DROP") {
        return Ok(None);
    }
    cursor.eat("COLUMN");
    let (if_exists, column) = (cursor.eat("IF EXISTS"), cursor.column_name()?.value);
    let new_name = is_rename.then(|| cursor.expect("TO").and_then(|()| cursor.column_name()));
    let new_name = new_name.transpose()?.map(|name| name.value);
    Ok(Some(Definition::AlterColumn { table, column, new_name, if_exists }))
}

fn use_scope(cursor: &mut Cursor) -> ScriptResult<Body> {
    if cursor.peek(1).is_some() && cursor.eat("CATALOG") {
        return Ok(Body::Use(Use::Catalog(cursor.identifier("a catalog's name")?)));
    }
    if cursor.peek(1).is_some() {
        cursor.eat_any(&["DATABASE", "SCHEMA", "NAMESPACE"]);
    }
    Ok(Body::Use(Use::Namespace(cursor.name("a namespace")?)))
}

fn show(cursor: &mut Cursor) -> ScriptResult<Body> {
    if cursor.eat("CREATE") {
        let kind = cursor.choose(&KINDS)?;
        return Ok(Body::Read(Read::ShowCreate { kind, name: cursor.name("a name")? }));
    }
    if cursor.eat_any(&["COLUMNS FROM", "COLUMNS IN"]) {
        return Ok(Body::Read(Read::Describe { kind: None, name: cursor.name("a table")? }));
    }
    let kind = cursor.choose(&[
        ("TABLES", ObjectKind::Table),
        ("PIPELINES", ObjectKind::Pipeline),
        ("STREAMING PIPELINES", ObjectKind::Pipeline),
        ("VIEWS", ObjectKind::View),
        ("MATERIALIZED VIEWS", ObjectKind::MaterializedView),
        ("CATALOGS", ObjectKind::Catalog),
        ("CONNECTIONS", ObjectKind::Connection),
        ("SOURCES", ObjectKind::Source),
        ("SINKS", ObjectKind::Sink),
        ("NAMESPACES", ObjectKind::Namespace),
        ("DATABASES", ObjectKind::Namespace),
        ("SCHEMAS", ObjectKind::Namespace),
        ("ASSERTIONS", ObjectKind::Assertion),
        ("OVERRIDES", ObjectKind::Override),
        ("FUNCTIONS", ObjectKind::Function),
    ])?;
    let can_narrow = matches!(kind, ObjectKind::Table | ObjectKind::Namespace);
    let within = (can_narrow && cursor.eat_any(&["FROM", "IN"])).then(|| cursor.name("a name"));
    Ok(Body::Read(Read::Show { kind, within: within.transpose()? }))
}

fn describe(cursor: &mut Cursor) -> ScriptResult<Body> {
    // A table may be named `source`, or be in a namespace named `catalog`.
    let has_kind = cursor.peek(1).is_some_and(|token| token.identifier().is_some());
    let kind = has_kind.then(|| cursor.choose(&KINDS)).transpose()?;
    Ok(Body::Read(Read::Describe { kind, name: cursor.name("a name")? }))
}

fn refresh(cursor: &mut Cursor) -> ScriptResult<Body> {
    cursor.eat_any(&["MATERIALIZED VIEW", "VIEW"]);
    let view = cursor.name("a materialized view's name")?;
    Ok(Body::Refresh { view, full: cursor.eat("FULL") })
}
