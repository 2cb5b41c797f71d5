//! Reads the SQL files that a command is given.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use clap::Args;
use frazil_base::{Context, Error, Result};
use frazil_definitions::Project;

use crate::files;

const VARIABLE_PREFIX: &str = "FRAZIL_VAR_";
/// A link may lead back up.
const MAX_DEPTH: usize = 16;

#[derive(Args)]
pub struct ProjectFiles {
    /// A SQL file, a folder of them, or - for standard input
    #[arg(value_name = "FILE")]
    path: PathBuf,
    /// A value for ${var:NAME}, which FRAZIL_VAR_NAME also gives. It may be repeated
    #[arg(long = "var", value_name = "NAME=VALUE", value_parser = variable)]
    variables: Vec<(String, String)>,
}

fn variable(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write it as NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}

pub fn environment() -> BTreeMap<String, String> {
    std::env::vars_os()
        .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()))
        .collect()
}

impl ProjectFiles {
    pub fn read(&self) -> Result<Project> {
        let inherited = environment().into_iter();
        let inherited = inherited.filter_map(|(name, value)| {
            Some((name.strip_prefix(VARIABLE_PREFIX)?.to_owned(), value))
        });
        let variables = inherited.chain(self.variables.clone()).collect();
        let files = self.texts()?;
        for (name, _) in &self.variables {
            let uses = [format!("${{var:{name}}}"), format!("${{var:{name}:-")];
            // A slip in the name would deploy the default.
            if !files.iter().any(|(_, text)| uses.iter().any(|it| text.contains(it))) {
                return Err(Error::invalid(format_args!(
                    "no file has ${{var:{name}}}. Correct that --var, or leave it out."
                )));
            }
        }
        Project::new(files, self.path.is_dir(), &variables)
    }

    fn texts(&self) -> Result<Vec<(PathBuf, String)>> {
        if !self.path.is_dir() {
            return Ok(vec![(files::name_of(&self.path).into(), files::read_text(&self.path)?)]);
        }
        let mut paths = sql_files(&self.path, MAX_DEPTH)?;
        if paths.is_empty() {
            return Err(Error::invalid(format_args!(
                "the folder {} has no .sql file.",
                self.path.display()
            )));
        }
        paths.sort();
        let read = |path: PathBuf| files::read_text(&path).map(|text| (path, text));
        paths.into_iter().map(read).collect()
    }
}

/// Those in its folders too. Names that begin with a dot are passed over.
fn sql_files(folder: &Path, depth: usize) -> Result<Vec<PathBuf>> {
    let (cannot_read, mut all) = (format!("cannot read {}", folder.display()), Vec::new());
    if depth == 0 {
        return Err(Error::invalid(format_args!(
            "{cannot_read}: it lies under {MAX_DEPTH} other folders."
        )));
    }
    for entry in folder.read_dir().or_invalid(&cannot_read)? {
        let path = entry.or_invalid(&cannot_read)?.path();
        match path.file_name().unwrap_or_default().to_string_lossy().to_lowercase() {
            name if name.starts_with('.') => {}
            _ if path.is_dir() => all.extend(sql_files(&path, depth - 1)?),
            name => all.extend(name.ends_with(".sql").then_some(path)),
        }
    }
    Ok(all)
}
