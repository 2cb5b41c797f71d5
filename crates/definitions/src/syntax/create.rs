//! `CREATE` statements, `INSERT`, and option lists.

use super::tokens::{Cursor, Kind, Token};
use super::{
    Contents, Definition, Insert, Object, ObjectKind, OnExisting, Placed, QueryText, Table,
    WrittenOption, columns, functions,
};
use crate::{PartitionField, ScriptResult, Transform, did_you_mean};

pub(super) const KINDS: [(&str, ObjectKind); 15] = [
    ("TABLE", ObjectKind::Table),
    ("STREAMING PIPELINE", ObjectKind::Pipeline),
    ("PIPELINE", ObjectKind::Pipeline),
    ("VIEW", ObjectKind::View),
    ("MATERIALIZED VIEW", ObjectKind::MaterializedView),
    ("CATALOG", ObjectKind::Catalog),
    ("CONNECTION", ObjectKind::Connection),
    ("SOURCE", ObjectKind::Source),
    ("SINK", ObjectKind::Sink),
    ("NAMESPACE", ObjectKind::Namespace),
    ("DATABASE", ObjectKind::Namespace),
    ("SCHEMA", ObjectKind::Namespace),
    ("ASSERTION", ObjectKind::Assertion),
    ("OVERRIDE", ObjectKind::Override),
    ("FUNCTION", ObjectKind::Function),
];

pub(super) fn create(cursor: &mut Cursor) -> ScriptResult<Definition> {
    let replace = cursor.eat("OR REPLACE");
    cursor.eat("TEMPORARY");
    let kind = cursor.choose(&KINDS)?;
    let on_existing = match (replace, cursor.eat("IF NOT EXISTS")) {
        (false, false) => OnExisting::Unstated,
        (true, false) => OnExisting::Replace,
        (false, true) => OnExisting::Keep,
        (true, true) => return Err(cursor.place().invalid("choose OR REPLACE or IF NOT EXISTS.")),
    };
    let name = cursor.name(&format!("a name for the {kind}"))?;
    let object = match kind {
        ObjectKind::Catalog => Object::Catalog(with_options(cursor)?),
        ObjectKind::Connection => Object::Connection(with_options(cursor)?),
        ObjectKind::Namespace => Object::Namespace,
        ObjectKind::Setting => return Err(name.place.invalid("use SET for a setting.")),
        ObjectKind::Table | ObjectKind::Source | ObjectKind::Sink => table_object(cursor)?,
        ObjectKind::Function => Object::Function(functions::function(cursor)?),
        ObjectKind::Override => {
            let table = table(cursor)?;
            Object::Override {
                table,
                query: cursor.at("AS").then(|| as_query(cursor)).transpose()?,
            }
        }
        ObjectKind::Assertion => {
            let options = if cursor.at("WITH") { with_options(cursor)? } else { Vec::new() };
            Object::Assertion { options, query: as_query(cursor)? }
        }
        ObjectKind::Pipeline => pipeline(cursor)?,
        ObjectKind::View => Object::View(as_query(cursor)?),
        ObjectKind::MaterializedView => {
            let mut table = Table::default();
            table_clauses(cursor, &mut table)?;
            Object::MaterializedView { table, query: as_query(cursor)? }
        }
    };
    Ok(Definition::Create { name, on_existing, object })
}

/// What follows the word `INSERT`.
pub(super) fn insert(cursor: &mut Cursor) -> ScriptResult<Insert> {
    cursor.expect("INTO")?;
    let target = cursor.name("a table")?;
    let starts_query = |token: &Token| token.is("SELECT") || token.is("WITH");
    let mut columns = Vec::new();
    if cursor.at_symbol('(') && !cursor.peek(1).is_some_and(starts_query) {
        columns = cursor.parenthesized(Cursor::column_name)?;
    }
    Ok(Insert { target, columns, query: QueryText::rest_of(cursor)? })
}

fn as_query(cursor: &mut Cursor) -> ScriptResult<QueryText> {
    cursor.expect("AS")?;
    QueryText::rest_of(cursor)
}

fn pipeline(cursor: &mut Cursor) -> ScriptResult<Object> {
    let mut paused = cursor.eat("PAUSED");
    let options = if cursor.at("WITH") { with_options(cursor)? } else { Vec::new() };
    paused |= cursor.eat("PAUSED");
    cursor.expect("AS INSERT")?;
    Ok(Object::Pipeline { options, paused, insert: insert(cursor)? })
}

fn table(cursor: &mut Cursor) -> ScriptResult<Table> {
    let mut table = Table::default();
    if cursor.at_symbol('(') {
        cursor.parenthesized(|cursor| columns::element(cursor, &mut table))?;
    }
    table_clauses(cursor, &mut table)?;
    Ok(table)
}

fn table_object(cursor: &mut Cursor) -> ScriptResult<Object> {
    let table = table(cursor)?;
    let contents = if cursor.at("AS") {
        Contents::Query(as_query(cursor)?, Default::default())
    } else if cursor.eat("FROM") {
        let written = cursor.text("a file's name in quotes")?.value;
        Contents::File { path: written.clone().into(), written }
    } else if cursor.peek(0).is_some() {
        return Err(cursor.expected_one_of(&["WITH", "PARTITIONED BY", "AS", "FROM", "';'"]));
    } else {
        return Ok(Object::Table(table));
    };
    Ok(Object::Static { table, contents })
}

fn table_clauses(cursor: &mut Cursor, table: &mut Table) -> ScriptResult<()> {
    loop {
        if cursor.eat("COMMENT") {
            cursor.text("a comment in quotes")?;
        } else if cursor.eat_any(&["PARTITIONED BY", "PARTITION BY"]) {
            table.partitioning.extend(cursor.parenthesized(partition_field)?);
        } else if cursor.at("WITH") {
            table.options.extend(with_options(cursor)?);
        } else {
            return Ok(());
        }
    }
}

fn partition_field(cursor: &mut Cursor) -> ScriptResult<Placed<PartitionField>> {
    let name = cursor.name("a column or a transform")?;
    let placed = |column, transform| Placed {
        value: PartitionField { column, transform },
        place: name.place,
    };
    if !cursor.eat_symbol('(') {
        return Ok(placed(name.to_string(), Transform::Identity));
    }
    // Spark writes the number first, and Trino last.
    let (mut columns, mut numbers) = (Vec::new(), Vec::new());
    cursor.list_until(')', |cursor| match cursor.peek(0).map(|token| &token.kind) {
        Some(Kind::Number(_)) => cursor.number().map(|number| numbers.push(number.value)),
        _ => cursor.name("a column").map(|column| columns.push(column.to_string())),
    })?;
    let function = name.last.to_lowercase();
    let transform = match (function.trim_end_matches('s'), numbers.as_slice()) {
        ("identity", []) => Some(Transform::Identity),
        ("year", []) => Some(Transform::Year),
        ("month", []) => Some(Transform::Month),
        ("day" | "date", []) => Some(Transform::Day),
        ("hour", []) => Some(Transform::Hour),
        ("bucket", &[count @ 1..0x8000_0000]) => Some(Transform::Bucket(count)),
        ("truncate", &[width @ 1..0x8000_0000]) => Some(Transform::Truncate(width)),
        _ => None,
    };
    if let (Some(transform), [column]) = (transform, columns.as_slice()) {
        return Ok(placed(column.clone(), transform));
    }
    let known = ["year", "month", "day", "hour", "bucket", "truncate"];
    let hint = did_you_mean(&function, known.into_iter().filter(|known| *known != function));
    Err(name.place.invalid(format_args!(
        "partition by a column, year(c), month(c), day(c), hour(c), bucket(N, c) or \
         truncate(N, c), with N above 0.{hint}"
    )))
}

pub(super) fn with_options(cursor: &mut Cursor) -> ScriptResult<Vec<WrittenOption>> {
    cursor.expect("WITH")?;
    cursor.parenthesized(|cursor| {
        let option = option(cursor)?;
        if cursor.at_symbol(',') || cursor.at_symbol(')') {
            return Ok(option);
        }
        // What follows is not shown: after a stray quote it may be a part of a secret.
        Err(cursor.place().invalid(format_args!(
            "expected ',' or ')' after the value of '{}'. A value goes in single quotes.",
            option.name
        )))
    })
}

pub(super) fn option(cursor: &mut Cursor) -> ScriptResult<WrittenOption> {
    let Placed { value: mut name, place } = cursor.take("an option's name", literal)?;
    while let Some(joint) = ['.', '-'].into_iter().find(|joint| cursor.eat_symbol(*joint)) {
        name = format!("{name}{joint}{}", cursor.take("an option's name", literal)?.value);
    }
    cursor.expect_symbol('=')?;
    Ok(WrittenOption { name, value: cursor.take("a value in quotes", literal)?.value, place })
}

fn literal(token: &Token) -> Option<String> {
    match &token.kind {
        Kind::Word(text) | Kind::Quoted(text) | Kind::Text(text) | Kind::Number(text) => {
            Some(text.clone())
        }
        Kind::Symbol(_) | Kind::Other => None,
    }
}
