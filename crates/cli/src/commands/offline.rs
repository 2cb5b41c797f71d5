//! The commands that need no lake: `init`, `manifest` and `completions`.

use std::collections::BTreeMap;
use std::io::{IsTerminal, Write};
use std::path::{Path, PathBuf};

use clap::Args;
use frazil_base::stored::Stored;
use frazil_base::{Context, Error, Result};
use frazil_definitions::Definitions;
use serde_json::json;

use crate::project::{ProjectFiles, environment};
use crate::{files, terminal};

const STARTER: &str = include_str!("../../../../examples/starter.sql");

/// Write a starter SQL file
#[derive(Args)]
#[command(after_help = "Examples:\n  frazil init && frazil apply pipelines.sql")]
pub struct Init {
    /// It must not exist yet
    #[arg(default_value = "pipelines.sql")]
    file: PathBuf,
}

impl Init {
    pub fn run(self) -> Result<()> {
        let name = self.file.display();
        let written = std::fs::File::create_new(&self.file)
            .and_then(|mut file| file.write_all(STARTER.as_bytes()));
        written.or_invalid(format_args!("cannot create {name}"))?;
        terminal::say(format_args!(
            "Wrote {name}. Put in your broker, topic and columns, and then run:\n  frazil apply {name}\n  frazil serve"
        ))
    }
}

/// Print, as JSON, the triggers and schedules that SQL files need on AWS
#[derive(Args)]
#[command(after_help = "Examples:\n  frazil manifest pipelines.sql")]
pub struct Manifest {
    #[command(flatten)]
    files: ProjectFiles,
    /// Speak the protocol of Terraform's `external` data source, which sends variables on standard input
    #[arg(long)]
    terraform: bool,
}

impl Manifest {
    pub fn run(self) -> Result<()> {
        let project = self.files.read()?;
        let definitions = project.statements().and_then(|it| Definitions::from_statements(&it));
        let definitions = definitions.map_err(|error| project.blame(error))?;
        if !self.terraform {
            return terminal::say_exactly(definitions.manifest(&environment())?.to_json()?);
        }
        let manifest = definitions.manifest(&terraform_query()?)?.to_json()?;
        terminal::say_exactly(json!({ "manifest": manifest }))
    }
}

/// The variables that the functions will have. This machine's own do not count.
fn terraform_query() -> Result<BTreeMap<String, String>> {
    let text = if std::io::stdin().is_terminal() {
        String::new()
    } else {
        files::read_text(Path::new("-"))?
    };
    match text.trim() {
        "" | "null" => Ok(BTreeMap::new()),
        text => serde_json::from_str(text)
            .map_err(|_| Error::invalid("standard input must be a JSON object of strings.")),
    }
}

/// Print a completion script for a shell
#[derive(Args)]
#[command(after_help = "Examples:
  source <(frazil completions bash)
  frazil completions fish > ~/.config/fish/completions/frazil.fish")]
pub struct Completions {
    shell: clap_complete::Shell,
}

impl Completions {
    pub fn run(self, mut frazil: clap::Command) -> Result<()> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut frazil, "frazil", &mut script);
        terminal::say_exactly(String::from_utf8_lossy(&script))
    }
}
