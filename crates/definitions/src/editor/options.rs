//! Reads an option list. Whatever no one asked for is an error, with the nearest known name.
//!
//! Names match in any letter case, and `.`, `_` and `-` in them are the same.

use std::fmt::Display;
use std::str::FromStr;

use crate::syntax::{Placed, WrittenOption};
use crate::values::parse_duration_ms;
use crate::{
    BadData, DeadLetterPolicy, LineColumn, Options, Schedule, ScriptError, ScriptResult,
    did_you_mean,
};

pub(super) struct OptionReader {
    unread: Vec<WrittenOption>,
    /// Every name that was asked for.
    known: Vec<String>,
    /// The statement's.
    pub place: LineColumn,
    pub written: Options,
    pub warnings: Vec<String>,
}

pub(super) fn fold(name: &str) -> String {
    name.trim().to_lowercase().replace(['_', '-'], ".")
}

impl WrittenOption {
    pub(super) fn refuse(&self, why: impl Display) -> ScriptError {
        self.place.invalid(format_args!("option '{}': {why}", self.name))
    }

    /// Values match as names do.
    pub(super) fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> ScriptResult<T> {
        let found = choices.iter().find(|(name, _)| fold(name) == fold(&self.value));
        found.map(|(_, value)| *value).ok_or_else(|| {
            let names: Vec<&str> = choices.iter().map(|(name, _)| *name).collect();
            let (value, hint) = (&self.value, did_you_mean(&self.value, &names));
            self.refuse(format_args!("'{value}' is not one of {}.{hint}", names.join(", ")))
        })
    }

    /// Items parted by commas or semicolons.
    pub(super) fn list(&self) -> impl Iterator<Item = &str> {
        self.value.split([',', ';']).map(str::trim).filter(|item| !item.is_empty())
    }
}

impl OptionReader {
    pub fn new(options: &[WrittenOption], place: LineColumn) -> ScriptResult<Self> {
        let mut seen = std::collections::BTreeSet::new();
        if let Some(twin) = options.iter().find(|option| !seen.insert(fold(&option.name))) {
            return Err(twin.refuse("it is given twice."));
        }
        let written = options.iter().map(|option| (option.name.clone(), option.value.clone()));
        let written = Options(written.collect());
        let (known, warnings) = Default::default();
        Ok(Self { unread: options.to_vec(), known, place, written, warnings })
    }

    /// Takes an option by any of its spellings.
    pub fn take(&mut self, spellings: &[impl AsRef<str>]) -> ScriptResult<Option<WrittenOption>> {
        let mut found = self.take_all(spellings).into_iter();
        match (found.next(), found.next()) {
            (Some(first), Some(second)) => {
                Err(second.refuse(format_args!("it repeats '{}'.", first.name)))
            }
            (first, _) => Ok(first),
        }
    }

    pub fn take_all(&mut self, names: &[impl AsRef<str>]) -> Vec<WrittenOption> {
        self.known.extend(names.iter().map(|name| name.as_ref().to_owned()));
        self.take_where(|name| names.iter().any(|wanted| fold(wanted.as_ref()) == name))
    }

    /// `wanted` sees folded names.
    pub fn take_where(&mut self, wanted: impl Fn(&str) -> bool) -> Vec<WrittenOption> {
        self.unread.extract_if(.., |option| wanted(&fold(&option.name))).collect()
    }

    /// Accepts other engines' options that have nothing to act on here.
    pub fn ignore(&mut self, names: &[impl AsRef<str>]) {
        let ignored = self.take_all(names).into_iter();
        self.warnings
            .extend(ignored.map(|option| format!("option '{}' has no effect.", option.name)));
    }

    pub fn parse<T, E: Display>(
        &mut self,
        spellings: &[&str],
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> ScriptResult<Option<T>> {
        let parse = |option: WrittenOption| parse(&option.value).map_err(|why| option.refuse(why));
        self.take(spellings)?.map(parse).transpose()
    }

    pub fn text(&mut self, spellings: &[&str]) -> ScriptResult<Option<String>> {
        self.parse(spellings, |value| match value.trim() {
            "" => Err("it is empty."),
            value => Ok(value.to_owned()),
        })
    }

    pub fn choice<T: Copy>(
        &mut self,
        spellings: &[&str],
        choices: &[(&str, T)],
    ) -> ScriptResult<Option<T>> {
        self.take(spellings)?.map(|option| option.choice(choices)).transpose()
    }

    pub fn flag(&mut self, spellings: &[&str]) -> ScriptResult<Option<bool>> {
        self.choice(spellings, &[("true", true), ("false", false)])
    }

    pub fn duration_ms(&mut self, spellings: &[&str]) -> ScriptResult<Option<u64>> {
        self.parse(spellings, parse_duration_ms)
    }

    pub fn schedule(&mut self, spellings: &[&str]) -> ScriptResult<Option<Schedule>> {
        self.parse(spellings, Schedule::from_str)
    }

    /// Call this before complaining of a missing option, which may only be misspelt.
    pub fn finish(&self, what: &str) -> ScriptResult<()> {
        let Some(unknown) = self.unread.first() else { return Ok(()) };
        let hint = did_you_mean(&unknown.name, &self.known);
        Err(unknown.place.invalid(format_args!("{what} has no option '{}'.{hint}", unknown.name)))
    }

    pub fn missing(&self, what: &str, example: &str) -> ScriptError {
        self.place.invalid(format_args!("{what} needs {example}."))
    }

    /// Hands options to the parser of another crate, and places its complaint.
    pub fn delegate(
        &self,
        options: &[WrittenOption],
        check: impl FnOnce(&Options) -> Result<(), (String, String)>,
    ) -> ScriptResult<Options> {
        let map = options.iter().map(|option| (option.name.clone(), option.value.clone()));
        let map = Options(map.collect());
        check(&map).map(|()| map).map_err(|(name, message)| {
            let culprit = options.iter().find(|option| option.name == name);
            culprit.map_or(self.place, |option| option.place).invalid(message)
        })
    }
}

/// Checks a list of column names against the declared ones, if there are any.
pub(super) fn spelt_as_declared(
    names: &[Placed<String>],
    declared: &[&str],
) -> ScriptResult<Vec<String>> {
    let mut spelt: Vec<String> = Vec::new();
    for Placed { value: name, place } in names {
        if spelt.iter().any(|earlier| earlier.eq_ignore_ascii_case(name)) {
            return Err(place.invalid(format_args!("'{name}' is listed twice.")));
        }
        spelt.push(match declared.iter().find(|column| column.eq_ignore_ascii_case(name)) {
            Some(column) => (*column).to_owned(),
            None if declared.is_empty() => name.clone(),
            None => {
                let hint = did_you_mean(name, declared);
                return Err(place.invalid(format_args!("there is no column '{name}'.{hint}")));
            }
        });
    }
    Ok(spelt)
}

pub(super) fn read_dead_letter_policy(reader: &mut OptionReader) -> ScriptResult<DeadLetterPolicy> {
    let outcomes = [
        ("dead_letter", BadData::DeadLetter),
        ("fail", BadData::Fail),
        ("drop", BadData::Drop),
        ("dlq", BadData::DeadLetter),
    ];
    Ok(DeadLetterPolicy {
        bad_data: reader.choice(&["bad_data"], &outcomes)?,
        retention_ms: reader.duration_ms(&["dead_letter.retention", "dlq.retention"])?,
    })
}
