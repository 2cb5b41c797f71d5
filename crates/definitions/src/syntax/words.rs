//! The names in a query that may be columns, told without planning it.

use std::collections::BTreeSet;

use super::tokens::{Token, tokenize};

/// Every name but those of its tables' aliases.
pub fn possible_columns(sql: &str) -> BTreeSet<String> {
    let tokens = tokenize(sql).unwrap_or_default();
    let starts = (0..tokens.len()).filter(|it| tokens[*it].is("FROM") || tokens[*it].is("JOIN"));
    let aliases = BTreeSet::from_iter(starts.filter_map(|it| alias_of_table(&tokens[it + 1..])));
    let qualifies = |index: usize, name: &String| {
        aliases.contains(name) && tokens.get(index + 1).is_some_and(|it| it.is_symbol('.'))
    };
    let names = tokens.iter().enumerate().filter_map(|(index, it)| Some((index, it.identifier()?)));
    let (qualifiers, others): (Vec<_>, Vec<_>) =
        names.partition(|(index, it)| qualifies(*index, it));
    let qualifiers = BTreeSet::from_iter(qualifiers.into_iter().map(|(_, name)| name));
    let is_field = |index: usize| index > 0 && tokens[index - 1].is_symbol('.');
    let kept =
        others.into_iter().filter(|(index, it)| is_field(*index) || !qualifiers.contains(it));
    kept.map(|(_, name)| name).collect()
}

fn alias_of_table(mut tokens: &[Token]) -> Option<String> {
    while tokens.get(1)?.is_symbol('.') {
        tokens = &tokens[2..];
    }
    tokens[1..].iter().find(|it| !it.is("AS"))?.identifier()
}
