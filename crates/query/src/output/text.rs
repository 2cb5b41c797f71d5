//! Makes a user's text and names fit to show.

use std::collections::BTreeSet;
use std::fmt::Write;

use arrow::datatypes::Schema;

/// Whether a terminal would act on `character`, or reorder the text around it.
pub(super) fn is_unsafe(character: char) -> bool {
    character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

pub(super) fn push_escaped(character: char, out: &mut String) {
    match character {
        '\n' => out.push_str("\\n"),
        '\r' => out.push_str("\\r"),
        '\t' => out.push_str("\\t"),
        _ => drop(write!(out, "\\u{:04x}", u32::from(character))),
    }
}

/// `text` on one line, with control characters written as escapes such as `\n` and `\u001b`.
pub fn printable(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for character in text.chars() {
        match is_unsafe(character) {
            true => push_escaped(character, &mut out),
            false => out.push(character),
        }
    }
    out
}

/// Quotes by RFC 4180. Text that a spreadsheet would run as a formula gets a leading `'`.
pub(super) fn csv_field(text: &str) -> String {
    let mut field = String::with_capacity(text.len());
    if text.trim_start().starts_with(['=', '+', '-', '@']) && text.parse::<f64>().is_err() {
        field.push('\'');
    }
    let mut characters = text.chars().peekable();
    while let Some(character) = characters.next() {
        match character {
            '"' => field.push_str("\"\""),
            '\r' if characters.peek() == Some(&'\n') => field.push('\r'),
            '\n' | '\t' => field.push(character),
            _ if is_unsafe(character) => push_escaped(character, &mut field),
            _ => field.push(character),
        }
    }
    quoted(field)
}

/// For a field whose own quotes are doubled. An empty one differs from NULL by its quotes.
pub(super) fn quoted(field: String) -> String {
    match field.is_empty() || field.contains([',', ';', '"', '\n', '\r', '\t']) {
        true => format!("\"{field}\""),
        false => field,
    }
}

/// The names of a result's columns. A repeated `id` becomes `id_2`.
pub fn column_names(schema: &Schema) -> Vec<String> {
    let (mut names, mut taken) = (Vec::new(), BTreeSet::new());
    for field in schema.fields() {
        let mut name = field.name().clone();
        for number in 2.. {
            if (number == 2 || schema.index_of(&name).is_err()) && taken.insert(name.clone()) {
                break;
            }
            name = format!("{}_{number}", field.name());
        }
        names.push(name);
    }
    names
}
