//! Names and values, with where a script has them.

use std::fmt;

use crate::{LineColumn, ScriptResult};

#[derive(Clone, Debug)]
pub struct Placed<T> {
    pub value: T,
    pub place: LineColumn,
}

/// A name of one or more parts.
#[derive(Clone, Debug)]
pub struct Name {
    pub qualifiers: Vec<String>,
    pub last: String,
    pub place: LineColumn,
}

impl Name {
    pub fn parts(&self) -> Vec<&str> {
        self.qualifiers.iter().chain([&self.last]).map(String::as_str).collect()
    }

    /// The name of a pipeline, a catalog or a connection, which are in no namespace.
    pub(crate) fn simple(&self) -> ScriptResult<Placed<String>> {
        let is_plain = |c: char| c.is_alphanumeric() || "_- ".contains(c);
        if self.qualifiers.is_empty()
            && (1..=200).contains(&self.last.len())
            && self.last.chars().all(is_plain)
        {
            return Ok(Placed { value: self.last.clone(), place: self.place });
        }
        Err(self
            .place
            .invalid("this name may have up to 200 letters, digits, '_' and '-', and no dot."))
    }
}

impl fmt::Display for Name {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.parts().join("."))
    }
}
