//! The SQL shell.

use std::path::PathBuf;

use frazil_base::{Context, Result};
use frazil_definitions::syntax::ends_statement;
use frazil_query::output::Format;
use frazil_statements::Session;
use rustyline::DefaultEditor;
use rustyline::error::ReadlineError;

use crate::terminal::{self, run_script};

const GREETING: &str =
    "End a statement with ;. Try SHOW TABLES; or SHOW PIPELINES;. Ctrl-D leaves.";

/// A statement with one of these words is not written to the history file.
const SECRET_WORDS: [&str; 8] =
    ["password", "secret", "token", "credential", "jaas", "key.pem", "user-info", "://"];

pub async fn run(mut session: Session, format: Format) -> Result<()> {
    let mut editor = DefaultEditor::new().or_internal("cannot use the terminal")?;
    let history = std::env::var_os("HOME").map(|home| PathBuf::from(home).join(".frazil_history"));
    if let Some(Err(error)) =
        history.iter().find(|file| file.exists()).map(|file| editor.load_history(file))
    {
        terminal::warning(format_args!("cannot read the history: {error}"));
    }
    terminal::progress(GREETING);
    while let Some(sql) = read_statement(&mut editor)? {
        if let Err(error) = remember(&mut editor, history.as_ref(), &sql) {
            terminal::warning(format_args!("cannot keep the history: {error}"));
        }
        tokio::select! {
            outcome = run_script(&mut session, &sql, format) => outcome.unwrap_or_else(terminal::error),
            _ = tokio::signal::ctrl_c() => terminal::progress("Cancelled."),
        }
    }
    Ok(())
}

fn remember(
    editor: &mut DefaultEditor,
    file: Option<&PathBuf>,
    sql: &str,
) -> rustyline::Result<()> {
    let lower = sql.to_lowercase();
    if SECRET_WORDS.iter().any(|word| lower.contains(word)) {
        return Ok(());
    }
    editor.add_history_entry(sql.trim())?;
    file.map_or(Ok(()), |file| editor.append_history(file))
}

/// `None` when the user leaves.
fn read_statement(editor: &mut DefaultEditor) -> Result<Option<String>> {
    let mut sql = String::new();
    loop {
        match editor.readline(if sql.is_empty() { "frazil> " } else { "   ...> " }) {
            Err(ReadlineError::Interrupted) => sql.clear(),
            Err(ReadlineError::Eof) => return Ok(None),
            line => {
                let line = line.or_internal("cannot read the terminal")?;
                match line.trim().trim_end_matches(';').to_lowercase().as_str() {
                    "exit" | "quit" | "\\q" if sql.is_empty() => return Ok(None),
                    "help" | "\\?" if sql.is_empty() => terminal::progress(GREETING),
                    _ => sql += &(line + "\n"),
                }
            }
        }
        if sql.trim().is_empty() {
            sql.clear();
        } else if ends_statement(&sql) {
            return Ok(Some(sql));
        }
    }
}
