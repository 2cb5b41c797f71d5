//! Column lists and types, in the spellings of Flink, Trino, Spark and PostgreSQL.

use super::tokens::{Cursor, Kind};
use super::{Placed, Table};
use crate::{Column, ColumnType, LineColumn, MetadataKind, ScriptResult, did_you_mean};

/// Also keeps stored definitions within the depth that the JSON reader accepts.
const MAX_NESTING: usize = 20;

const SIMPLE_TYPES: [(&[&str], ColumnType); 12] = [
    (&["BOOLEAN", "BOOL"], ColumnType::Boolean),
    (&["INT", "INTEGER", "SMALLINT", "TINYINT", "INT2", "INT4"], ColumnType::Int),
    (&["BIGINT", "LONG", "INT8"], ColumnType::Long),
    (&["FLOAT", "REAL", "FLOAT4"], ColumnType::Float),
    (&["DOUBLE", "FLOAT8"], ColumnType::Double),
    (&["STRING", "TEXT", "VARCHAR", "CHAR", "CHARACTER", "JSON", "JSONB"], ColumnType::String),
    (&["BYTES", "BINARY", "VARBINARY", "BYTEA"], ColumnType::Binary),
    (&["UUID"], ColumnType::Uuid),
    (&["DATE"], ColumnType::Date),
    (&["TIME"], ColumnType::Time),
    (&["TIMESTAMP", "DATETIME", "TIMESTAMP_NTZ"], ColumnType::Timestamp),
    (&["TIMESTAMPTZ", "TIMESTAMP_LTZ"], ColumnType::Timestamptz),
];

/// One item of a table's column list.
pub(super) fn element(cursor: &mut Cursor, table: &mut Table) -> ScriptResult<()> {
    if cursor.eat("WATERMARK FOR") {
        // Late rows are kept, so a watermark decides nothing.
        cursor.skip_item();
        return Ok(());
    }
    if cursor.eat("CONSTRAINT") {
        cursor.identifier("a constraint's name")?;
    }
    let place = cursor.place();
    let key = if cursor.eat("PRIMARY KEY") {
        let key = cursor.parenthesized(Cursor::column_name)?;
        cursor.eat("NOT ENFORCED");
        key
    } else {
        let (column, is_key) = column(cursor)?;
        let key = is_key.then(|| Placed { value: column.name.clone(), place });
        table.columns.push(Placed { value: column, place });
        key.into_iter().collect()
    };
    if !key.is_empty() && !table.primary_key.is_empty() {
        return Err(place.invalid("a table has one key. List its columns in PRIMARY KEY (a, b)."));
    }
    table.primary_key.extend(key);
    Ok(())
}

/// A column, and whether it is declared to be the key.
fn column(cursor: &mut Cursor) -> ScriptResult<(Column, bool)> {
    let name = cursor.column_name()?;
    if cursor.at("AS") {
        return Err(name.place.invalid(format_args!(
            "'{0}' is a computed column. Compute it in the pipeline: SELECT …, expression AS {0}.",
            name.value
        )));
    }
    let mut column = typed(cursor, name.value, 0)?;
    let mut is_key = false;
    loop {
        field_attributes(cursor, &mut column)?;
        if cursor.eat("PRIMARY KEY") {
            cursor.eat("NOT ENFORCED");
            is_key = true;
        } else if cursor.eat("METADATA") {
            column.metadata = Some(metadata(cursor, &column, name.place)?);
        } else {
            return Ok((column, is_key));
        }
    }
}

fn typed(cursor: &mut Cursor, name: String, depth: usize) -> ScriptResult<Column> {
    let number_after = |symbol, at| match (cursor.peek(at), cursor.peek(at + 1).map(|it| &it.kind))
    {
        (Some(it), Some(Kind::Number(digits))) if it.is_symbol(symbol) => digits.parse().ok(),
        _ => None,
    };
    let mut element = 0;
    while cursor.peek(element).is_some_and(|token| token.is("ARRAY")) {
        element += 2;
    }
    let (first, second) = (number_after('(', element + 1), number_after(',', element + 3));
    let column = Column::new(name, column_type(cursor, depth)?);
    let precision = match column.column_type.element() {
        ColumnType::Time | ColumnType::Timestamp | ColumnType::Timestamptz => first,
        ColumnType::Numeric => first.map(|_| second.unwrap_or(0)),
        _ => None,
    };
    Ok(Column { precision, ..column })
}

fn field_attributes(cursor: &mut Cursor, column: &mut Column) -> ScriptResult<()> {
    column.nullable &= !cursor.eat("NOT NULL");
    cursor.eat("NULL");
    if cursor.eat("COMMENT")
        || cursor.peek(0).is_some_and(|next| matches!(next.kind, Kind::Text(_)))
    {
        column.comment = Some(cursor.text("a comment in quotes")?.value);
    }
    Ok(())
}

fn metadata(cursor: &mut Cursor, column: &Column, place: LineColumn) -> ScriptResult<MetadataKind> {
    let named = match cursor.eat("FROM") {
        true => cursor.text("the metadata's name in quotes")?,
        false => Placed { value: column.name.clone(), place },
    };
    cursor.eat("VIRTUAL");
    let names = MetadataKind::ALL.map(MetadataKind::name);
    let found =
        MetadataKind::ALL.into_iter().find(|kind| kind.name().eq_ignore_ascii_case(&named.value));
    let kind = found.ok_or_else(|| {
        let (all, hint) = (names.join(", "), did_you_mean(&named.value, names));
        named.place.invalid(format_args!("a record has {all}, but no '{}'.{hint}", named.value))
    })?;
    let types = metadata_types(kind);
    if !types.contains(&column.column_type) {
        let types: Vec<String> = types.iter().map(ColumnType::to_string).collect();
        let types = types.join(" or ");
        return Err(place.invalid(format_args!("declare a record's {} as {types}.", kind.name())));
    }
    Ok(kind)
}

fn metadata_types(kind: MetadataKind) -> Vec<ColumnType> {
    use ColumnType::{Binary, Int, Long, Map, String, Timestamp, Timestamptz};
    match kind {
        MetadataKind::Key => vec![String, Binary],
        MetadataKind::Timestamp => vec![Timestamptz, Timestamp, Long],
        MetadataKind::Headers => {
            [String, Binary].map(|value| Map(String.into(), value.into())).into()
        }
        MetadataKind::Topic => vec![String],
        MetadataKind::Partition => vec![Int, Long],
        MetadataKind::Offset => vec![Long],
    }
}

fn column_type(cursor: &mut Cursor, depth: usize) -> ScriptResult<ColumnType> {
    let place = cursor.place();
    let too_deep = || place.invalid(format_args!("types nest at most {MAX_NESTING} deep."));
    if depth > MAX_NESTING {
        return Err(too_deep());
    }
    let word = cursor.identifier("a type")?.value.to_uppercase();
    let mut parsed = match word.as_str() {
        "ROW" | "STRUCT" => row(cursor, depth)?,
        "ARRAY" | "MAP" => collection(cursor, &word, depth)?,
        "DECIMAL" | "NUMERIC" | "DEC" => decimal(cursor, &word, place)?,
        _ => simple(cursor, &word, place)?,
    };
    while cursor.eat("ARRAY") || (cursor.eat_symbol('[') && cursor.eat_symbol(']')) {
        parsed = ColumnType::List(parsed.into());
        if depth + nesting(&parsed) > MAX_NESTING {
            return Err(too_deep());
        }
    }
    Ok(parsed)
}

fn nesting(column_type: &ColumnType) -> usize {
    match column_type {
        ColumnType::List(inner) | ColumnType::Map(_, inner) => 1 + nesting(inner),
        ColumnType::Struct(fields) => {
            1 + fields.iter().map(|field| nesting(&field.column_type)).max().unwrap_or(0)
        }
        _ => 0,
    }
}

/// Takes the `<` or `(` that opens a nested type, and gives what closes it.
fn open(cursor: &mut Cursor) -> ScriptResult<char> {
    if cursor.eat_symbol('(') { Ok(')') } else { cursor.expect_symbol('<').map(|()| '>') }
}

fn row(cursor: &mut Cursor, depth: usize) -> ScriptResult<ColumnType> {
    let place = cursor.place();
    let close = open(cursor)?;
    let fields = cursor.list_until(close, |cursor| {
        let name = cursor.column_name()?;
        cursor.eat_symbol(':');
        let mut field = typed(cursor, name.value, depth + 1)?;
        field_attributes(cursor, &mut field)?;
        Ok(Placed { value: field, place: name.place })
    })?;
    if fields.is_empty() {
        return Err(place.invalid("a ROW needs at least one field."));
    }
    distinct_columns(&fields).map(ColumnType::Struct)
}

/// Most engines cannot read a table whose names differ only in letter case.
pub(crate) fn distinct_columns(columns: &[Placed<Column>]) -> ScriptResult<Vec<Column>> {
    let mut seen = std::collections::BTreeSet::new();
    match columns.iter().find(|column| !seen.insert(column.value.name.to_lowercase())) {
        Some(twin) => {
            Err(twin.place.invalid(format_args!("'{}' is declared twice.", twin.value.name)))
        }
        None => Ok(columns.iter().map(|column| column.value.clone()).collect()),
    }
}

fn collection(cursor: &mut Cursor, word: &str, depth: usize) -> ScriptResult<ColumnType> {
    let place = cursor.place();
    let close = open(cursor)?;
    let inner = cursor.list_until(close, |cursor| {
        let inner = column_type(cursor, depth + 1)?;
        cursor.eat_any(&["NOT NULL", "NULL"]);
        Ok(Box::new(inner))
    })?;
    match (word, inner.as_slice()) {
        ("ARRAY", [element]) => Ok(ColumnType::List(element.clone())),
        ("MAP", [key, value]) => Ok(ColumnType::Map(key.clone(), value.clone())),
        _ => Err(place.invalid("write ARRAY<type> or MAP<key type, value type>.")),
    }
}

fn arguments(cursor: &mut Cursor) -> ScriptResult<Vec<u32>> {
    if !cursor.at_symbol('(') {
        return Ok(Vec::new());
    }
    cursor.parenthesized(|cursor| Ok(cursor.number()?.value))
}

fn decimal(cursor: &mut Cursor, word: &str, place: LineColumn) -> ScriptResult<ColumnType> {
    match arguments(cursor)?[..] {
        [precision @ 1..=38] => Ok(ColumnType::Decimal { precision: precision as u8, scale: 0 }),
        [precision @ 1..=38, scale] if scale <= precision => {
            Ok(ColumnType::Decimal { precision: precision as u8, scale: scale as i8 })
        }
        [] if word == "NUMERIC" => Ok(ColumnType::Numeric),
        [39..=Column::MAX_DIGITS] => Ok(ColumnType::Numeric),
        [precision @ 39..=Column::MAX_DIGITS, scale @ ..=255] if scale <= precision => Ok(ColumnType::Numeric),
        // Engines disagree on what a bare DECIMAL holds.
        _ => Err(place.invalid(
            "write DECIMAL(precision, scale), with a scale no larger than the precision, or NUMERIC \
             for numbers of any size.",
        )),
    }
}

fn simple(cursor: &mut Cursor, word: &str, place: LineColumn) -> ScriptResult<ColumnType> {
    let Some((_, parsed)) = SIMPLE_TYPES.iter().find(|(names, _)| names.contains(&word)) else {
        let names = SIMPLE_TYPES.iter().flat_map(|(names, _)| names.iter());
        let hint = did_you_mean(word, names.chain(&["DECIMAL", "ROW", "ARRAY", "MAP"]));
        return Err(place.invalid(format_args!("there is no type '{word}'.{hint}")));
    };
    cursor.eat_any(&["PRECISION", "VARYING"]);
    // Iceberg has no lengths, and keeps every time in microseconds.
    let arguments = arguments(cursor)?;
    cursor.eat("WITHOUT TIME ZONE");
    Ok(match parsed {
        ColumnType::Int if cursor.eat("UNSIGNED") => ColumnType::Long,
        ColumnType::Long if cursor.eat("UNSIGNED") => {
            ColumnType::Decimal { precision: 20, scale: 0 }
        }
        ColumnType::Timestamp if cursor.eat_any(&["WITH TIME ZONE", "WITH LOCAL TIME ZONE"]) => {
            ColumnType::Timestamptz
        }
        ColumnType::Float if arguments.first().is_some_and(|bits| *bits > 24) => ColumnType::Double,
        _ => parsed.clone(),
    })
}
