//! The names in `_source`. Each has positions of its own, so they are a stored format.
//!
//! ```text
//! PIPELINE[@GENERATION]:TOPIC          PIPELINE:file:PATH  PIPELINE:file:*
//! PIPELINE[@GENERATION]:table:NS.NAME  PIPELINE:backfill:files
//! PIPELINE:amend:undo                  PIPELINE:amend:kept :amend:delete
//! ```
//!
//! Any of them may end in `~earlier`, more than once, and then in `~replay`. A topic's name holds
//! neither `:` nor `~`.

use std::fmt::{self, Display};
use std::str::FromStr;

use frazil_base::{Error, Result};

const EARLIER: &str = "~earlier";
const REPLAY: &str = "~replay";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceId {
    /// The name that the position began under, which a renamed pipeline keeps.
    pub pipeline: String,
    /// How many resets came before it.
    pub generation: u32,
    pub input: Input,
    /// Each step holds the records from before the first offset that the one above it covers.
    pub earlier: usize,
    /// Replayed dead letters. Their offsets are never given twice, even after a rollback.
    pub is_replay: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Input {
    Topic(String),
    Table(String),
    File(String),
    /// The files that a table has no room to name. A ledger lists them.
    Files,
    Backfill,
    /// Rows that no record gave.
    Amendment(Amendment),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Amendment {
    /// The changes by which a rewind puts keys back.
    Undo,
    /// What a rebuild keeps, since its source no longer has it.
    Kept,
    /// The changes of a DELETE.
    Delete,
}

impl Amendment {
    fn suffix(self) -> &'static str {
        match self {
            Self::Undo => ":amend:undo",
            Self::Kept => ":amend:kept",
            Self::Delete => ":amend:delete",
        }
    }

    /// Of a name in `_source`.
    pub fn of(source: &str) -> Option<Self> {
        [Self::Undo, Self::Kept, Self::Delete].into_iter().find(|it| source.ends_with(it.suffix()))
    }
}

impl SourceId {
    /// A reset does not make a file new, so files have no generation.
    pub fn new(pipeline: &str, generation: u32, input: Input) -> Self {
        let is_log = matches!(input, Input::Topic(_) | Input::Table(_));
        let generation = if is_log { generation } else { 0 };
        Self { pipeline: pipeline.to_owned(), generation, input, earlier: 0, is_replay: false }
    }
}

pub(crate) fn is_replay(source: &str) -> bool {
    source.parse().is_ok_and(|id: SourceId| id.is_replay)
}

/// Whether `source` is `other`, or that after further resets.
pub(crate) fn follows(source: &str, other: &str) -> bool {
    source.parse::<SourceId>().ok().zip(other.parse::<SourceId>().ok()).is_some_and(
        |(own, other)| {
            own.generation >= other.generation
                && SourceId { generation: other.generation, ..own } == other
        },
    )
}

impl Display for SourceId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.pipeline.replace('%', "%25").replace(':', "%3A").replace('@', "%40"))?;
        if self.generation > 0 {
            write!(out, "@{}", self.generation)?;
        }
        match &self.input {
            Input::Topic(topic) => write!(out, ":{topic}"),
            Input::Table(table) => write!(out, ":table:{table}"),
            Input::File(path) => write!(out, ":file:{}", path.replace('~', "%7E")),
            Input::Files => out.write_str(":file:*"),
            Input::Backfill => out.write_str(":backfill:files"),
            Input::Amendment(amendment) => out.write_str(amendment.suffix()),
        }?;
        write!(out, "{}{}", EARLIER.repeat(self.earlier), if self.is_replay { REPLAY } else { "" })
    }
}

impl FromStr for SourceId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let refused = || Error::invalid(format_args!("'{text}' is not the name of a source"));
        let (head, rest) = text.split_once(':').ok_or_else(refused)?;
        let (pipeline, generation) = head.split_once('@').unwrap_or((head, "0"));
        let replayed = rest.strip_suffix(REPLAY);
        let with_earlier = replayed.unwrap_or(rest);
        let input = with_earlier.trim_end_matches(EARLIER);
        Ok(Self {
            pipeline: pipeline.replace("%40", "@").replace("%3A", ":").replace("%25", "%"),
            generation: generation.parse().map_err(|_| refused())?,
            input: match input.split_once(':') {
                Some(("table", table)) => Input::Table(table.to_owned()),
                Some(("file", "*")) => Input::Files,
                Some(("file", path)) => Input::File(path.replace("%7E", "~")),
                Some(("backfill", _)) => Input::Backfill,
                Some(("amend", _)) => Input::Amendment(Amendment::of(text).ok_or_else(refused)?),
                _ => Input::Topic(input.to_owned()),
            },
            earlier: (with_earlier.len() - input.len()) / EARLIER.len(),
            is_replay: replayed.is_some(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_of_name_keeps_its_stored_spelling() {
        let id = |input| SourceId::new("a:@%", 2, input);
        let topic = id(Input::Topic("t".into()));
        for (id, text) in [
            (topic.clone(), "@2:t"),
            (SourceId { earlier: 2, is_replay: true, ..topic }, "@2:t~earlier~earlier~replay"),
            (id(Input::Table("n.a:b".into())), "@2:table:n.a:b"),
            (id(Input::File("/x:y~replay".into())), ":file:/x:y%7Ereplay"),
            (id(Input::Files), ":file:*"),
            (id(Input::Backfill), ":backfill:files"),
        ] {
            let text = format!("a%3A%40%25{text}");
            assert_eq!((text.parse::<SourceId>().unwrap(), id.to_string()), (id, text));
        }
    }
}
