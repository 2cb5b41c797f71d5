//! The SQL files of one deployment, with their variables filled in.
//!
//! The statements of several files are taken by kind, so that their order does not matter. Lines count
//! on from one file to the next, which lets a place say which file it is in.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use frazil_base::{Error, Result};
use regex::Regex;

use crate::syntax::{Body, Contents, Definition, Object, ObjectKind, Statement, Use, parse_script};
use crate::values::pattern;
use crate::{LineColumn, ScriptError, ScriptResult, did_you_mean};

static VARIABLE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"\$\{var:([^}:\n]*)(?::-([^}\n]*))?\}"));

pub struct Project {
    files: Vec<File>,
    is_folder: bool,
}

struct File {
    path: PathBuf,
    text: String,
    lines_before: u64,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Phase {
    Unscoped,
    Renames,
    Tables,
    Pipelines,
    Rest,
    /// What is no definition.
    Commands,
}

const PHASES: [Phase; 6] = [
    Phase::Unscoped,
    Phase::Renames,
    Phase::Tables,
    Phase::Pipelines,
    Phase::Rest,
    Phase::Commands,
];

impl Project {
    /// Each file has its path and its text. One that is no folder's runs in the order of its statements.
    pub fn new(
        files: Vec<(PathBuf, String)>,
        is_folder: bool,
        variables: &BTreeMap<String, String>,
    ) -> Result<Self> {
        let (mut project, mut lines_before) = (Self { files: Vec::new(), is_folder }, 0);
        for (path, text) in files {
            let text =
                filled(&text, variables).map_err(|it| Error::from(it).during(path.display()))?;
            let lines = text.matches('\n').count() as u64 + 1;
            project.files.push(File { path, text, lines_before });
            lines_before += lines;
        }
        Ok(project)
    }

    pub fn is_folder(&self) -> bool {
        self.is_folder
    }

    pub fn statements(&self) -> ScriptResult<Vec<Statement>> {
        if let ([file], false) = (&self.files[..], self.is_folder) {
            return file.statements();
        }
        let mut all = Vec::new();
        for phase in PHASES {
            for file in &self.files {
                let mut own = file.statements()?;
                own.retain(|it| counts_in(it, phase));
                if let Some(last) = own.iter().rposition(|it| phase_of(it).is_some()) {
                    all.push(Statement { place: own[0].place, body: Body::Use(Use::Nothing) });
                    all.extend(own.drain(..=last));
                }
            }
        }
        Ok(all)
    }

    /// The file, and the place within it.
    pub fn locate(&self, place: LineColumn) -> (&Path, LineColumn) {
        match self.files.iter().rfind(|file| file.lines_before < place.line) {
            Some(file) => {
                (&file.path, LineColumn { line: place.line - file.lines_before, ..place })
            }
            None => (Path::new(""), place),
        }
    }

    pub fn blame(&self, ScriptError { error, place }: ScriptError) -> Error {
        let Some((path, place)) = place.map(|place| self.locate(place)) else { return error };
        Error::from(place.blame(error)).during(path.display())
    }
}

impl File {
    fn statements(&self) -> ScriptResult<Vec<Statement>> {
        let mut statements = parse_script(&("\n".repeat(self.lines_before as usize) + &self.text))?;
        for statement in &mut statements {
            if let Body::Define(definition) = &mut statement.body
                && let Definition::Create { object: Object::Static { contents, .. }, .. } =
                    &mut **definition
                && let Contents::File { path, .. } = contents
            {
                *path = self.path.with_file_name(&path);
            }
        }
        Ok(statements)
    }
}

fn counts_in(statement: &Statement, phase: Phase) -> bool {
    match &statement.body {
        Body::Use(_) => phase > Phase::Unscoped,
        Body::Set(_) => phase == Phase::Pipelines,
        _ => phase_of(statement) == Some(phase),
    }
}

fn phase_of(statement: &Statement) -> Option<Phase> {
    use ObjectKind as Kind;
    let definition = match &statement.body {
        Body::Use(_) | Body::Set(_) => return None,
        Body::Define(definition) => &**definition,
        _ => return Some(Phase::Commands),
    };
    Some(match definition {
        Definition::Create {
            object: Object::Catalog(_) | Object::Connection(_) | Object::Function(_),
            ..
        }
        | Definition::Drop { kind: Kind::Catalog | Kind::Connection | Kind::Function, .. } => {
            Phase::Unscoped
        }
        Definition::Rename { .. } => Phase::Renames,
        Definition::Create {
            object: Object::Namespace | Object::Table(_) | Object::Static { .. },
            ..
        }
        | Definition::Drop { kind: Kind::Table | Kind::Source | Kind::Sink, .. }
        | Definition::AlterColumn { .. } => Phase::Tables,
        Definition::Create { object: Object::Pipeline { .. }, .. }
        | Definition::Drop { kind: Kind::Pipeline, .. }
        | Definition::Insert(_) => Phase::Pipelines,
        _ => Phase::Rest,
    })
}

/// A value can end no string and no statement, so it stays what it stands for.
fn filled(text: &str, variables: &BTreeMap<String, String>) -> ScriptResult<String> {
    let (mut filled, mut copied) = (String::new(), 0);
    for found in VARIABLE.captures_iter(text) {
        let (whole, name) = (found.get_match(), &found[1]);
        let before = &text[..whole.start()];
        let line = before.matches('\n').count() as u64 + 1;
        let place = LineColumn {
            line,
            column: before.chars().rev().take_while(|it| *it != '\n').count() as u64 + 1,
        };
        let value = variables.get(name).map(String::as_str).or(found.get(2).map(|it| it.as_str()));
        let start_of_line = before.rsplit('\n').next().unwrap_or_default();
        if value.is_none() && start_of_line.trim_start().starts_with("--") {
            continue;
        }
        let value = value.ok_or_else(|| {
            let hint = did_you_mean(name, variables.keys());
            place.invalid(format_args!(
                "the variable {name} has no value. Give it one with --var {name}=VALUE.{hint}"
            ))
        })?;
        if value.contains(['\'', '"', '`', ';', '\n', '\r']) {
            return Err(place.invalid(format_args!(
                "the value of {name} has a quote, a semicolon or a line break."
            )));
        }
        filled.extend([&text[copied..whole.start()], value]);
        copied = whole.end();
    }
    Ok(filled + &text[copied..])
}
