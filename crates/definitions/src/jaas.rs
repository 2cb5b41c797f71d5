//! The JAAS line in which Java clients carry a user name and a password.

/// The value of `name="…"`, with Java's backslash escapes undone.
pub(crate) fn field(config: &str, name: &str) -> Option<String> {
    let pattern = r#"(\w+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'|([^\s;]+))"#;
    let fields = regex::Regex::new(pattern).ok()?;
    let found = fields.captures_iter(config).find(|field| &field[1] == name)?;
    let value = found.iter().skip(2).flatten().next()?.as_str();
    Some(regex::Regex::new(r"\\(.)").ok()?.replace_all(value, "$1").into_owned())
}
