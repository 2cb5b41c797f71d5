//! `apply`.

use clap::Args;
use frazil_base::{Error, Result};
use frazil_definitions::Project;
use frazil_lake::Lake;
use frazil_query::output::Format;
use frazil_statements::{Action, Change, Output, ScriptResult, Session};
use serde_json::{Value, json};

use crate::project::ProjectFiles;
use crate::terminal;

/// Create or update what SQL files define. A second run changes nothing
#[derive(Args)]
#[command(after_help = "Examples:
  frazil apply pipelines.sql --dry-run
  frazil apply sql/ --var env=staging --prune
  frazil apply pipelines.sql --lake s3://bucket/lake --catalog glue")]
pub struct Apply {
    #[command(flatten)]
    files: ProjectFiles,
    /// Check the files, and show what would change and what follows from it
    #[arg(long)]
    dry_run: bool,
    /// Also drop the definitions that the files do not have. Tables keep their rows
    #[arg(long)]
    prune: bool,
    /// Then rebuild this pipeline's tables, which need not fit the file. It may be repeated
    #[arg(long, value_name = "PIPELINE")]
    rebuild: Vec<String>,
    /// Print one JSON object, also on failure
    #[arg(long)]
    json: bool,
}

#[derive(Default, serde::Serialize)]
struct Report {
    dry_run: bool,
    changes: Vec<Value>,
    messages: Vec<String>,
    /// What `--prune` would drop.
    unstated: Vec<Value>,
    error: Option<String>,
}

impl Apply {
    pub async fn run(self, lake: Lake) -> Result<()> {
        let mut report = Report { dry_run: self.dry_run, ..Report::default() };
        let applied = async {
            let project = self.files.read()?;
            self.apply(lake, &project, &mut report).await.map_err(|error| project.blame(error))
        };
        let outcome: Result<()> = applied.await;
        if self.json {
            report.error = outcome.as_ref().err().map(Error::to_string);
            terminal::say_exactly(terminal::to_json(report)?)?;
        } else if self.dry_run && outcome.is_ok() {
            terminal::progress("This was a dry run: nothing was changed.");
        }
        outcome
    }

    async fn apply(&self, lake: Lake, project: &Project, report: &mut Report) -> ScriptResult<()> {
        let session =
            Session::new(lake).applying().rebuilding(self.rebuild.clone()).pruning(self.prune);
        let mut session = if self.dry_run { session.dry_run() } else { session };
        let mut script = session.start_statements(project.statements()?).await?;
        while let Some(output) = script.next().await? {
            match output {
                // Each kind of statement takes a file's USE again.
                Output::Change(change)
                    if project.is_folder()
                        && change.action == Action::Using
                        && change.warnings.is_empty() => {}
                output if !self.json => terminal::print_output(output, Format::Table).await?,
                Output::Change(change) => report.changes.push(described(&change, project)),
                Output::Message(message) => report.messages.push(message),
                Output::Rows(_) => {}
            }
        }
        for (kind, name) in script.unstated() {
            report.unstated.push(json!({ "kind": kind, "name": name }));
            if self.dry_run && !self.json {
                terminal::say(format_args!(
                    "{kind} {name}: not in the files, and --prune would drop it"
                ))?;
            }
        }
        Ok(())
    }
}

fn described(change: &Change, project: &Project) -> Value {
    let (file, place) = project.locate(change.place);
    json!({
        "kind": change.kind, "name": change.name, "action": change.action,
        "file": file.to_string_lossy(), "line": place.line,
        "details": change.details.as_deref().unwrap_or_default(), "warnings": change.warnings,
    })
}
