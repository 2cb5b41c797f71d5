//! `sql`.

use std::io::IsTerminal;
use std::path::Path;

use clap::Args;
use frazil_base::{Error, ErrorKind, Result};
use frazil_lake::Lake;
use frazil_query::output::Format;
use frazil_statements::Session;

use super::shell;
use crate::arguments::Layout;
use crate::lookup::existing_definitions;
use crate::terminal::run_script;
use crate::{files, terminal};

/// Run a query or any other statement. With none, open a shell
#[derive(Args)]
#[command(after_help = "Examples:
  frazil sql \"SELECT status, count(*) FROM shop.orders_live GROUP BY status\"
  frazil sql \"STOP PIPELINE orders_in\"
  frazil sql --format csv < report.sql > report.csv")]
pub struct Sql {
    /// One statement, or several with ; between them. Read from standard input if that is no terminal
    #[arg(value_parser = statement, allow_hyphen_values = true)]
    statement: Option<String>,
    /// Say what the statements would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    layout: Layout,
}

/// A script may start with a `--` comment, but then it has a second line.
fn statement(text: &str) -> Result<String, &'static str> {
    match text.starts_with('-') && !text.contains('\n') {
        true => Err("there is no such option"),
        false => Ok(text.to_owned()),
    }
}

impl Sql {
    pub async fn run(self, lake: Lake) -> Result<()> {
        let (mut session, format) = (Session::new(lake.clone()), self.layout.format);
        if self.dry_run {
            session = session.dry_run();
        }
        let outcome = match self.statement {
            Some(sql) => run_script(&mut session, &sql, format).await.map_err(Error::from),
            None if std::io::stdin().is_terminal() => shell::run(session, format).await,
            None => run_file(session, Path::new("-"), format).await,
        };
        if outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound) {
            // The name may be right, and the lake wrong.
            existing_definitions(&lake).await.err().into_iter().for_each(terminal::warning);
        }
        outcome
    }
}

async fn run_file(mut session: Session, path: &Path, format: Format) -> Result<()> {
    let outcome = run_script(&mut session, &files::read_text(path)?, format).await;
    outcome.map_err(|error| match error.place {
        Some(_) => Error::from(error).during(files::name_of(path)),
        None => error.into(),
    })
}
