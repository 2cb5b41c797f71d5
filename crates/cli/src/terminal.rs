//! Standard output, standard error and signals. No text from a record can act on the terminal.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use frazil_base::{Context, Error, Result};
use frazil_query::Rows;
use frazil_query::output::{Format, JsonRows, RowWriter, printable};
use frazil_statements::{Output, ScriptResult, Session, holds_documents};
use futures::TryStreamExt;
use serde_json::Value;
use tokio::signal::unix::{SignalKind, signal};

const EXIT_ON_SECOND_SIGNAL: i32 = 130;
const EXIT_ON_CLOSED_PIPE: i32 = 141;

/// Ends the process quietly once nobody reads it, as in `frazil sql … | head`.
struct Stdout;

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        io::stdout().write(bytes).inspect_err(exit_if_closed)
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stdout().flush().inspect_err(exit_if_closed)
    }
}

fn exit_if_closed(error: &io::Error) {
    if error.kind() == io::ErrorKind::BrokenPipe {
        std::process::exit(EXIT_ON_CLOSED_PIPE);
    }
}

fn harmless(text: impl Display) -> String {
    text.to_string().lines().map(printable).collect::<Vec<_>>().join("\n")
}

/// Prints a result for people.
pub fn say(text: impl Display) -> Result<()> {
    say_exactly(harmless(text))
}

/// Prints a result for programs.
pub fn say_exactly(text: impl Display) -> Result<()> {
    let written = writeln!(Stdout, "{text}");
    written.map_err(|error| Error::unavailable(error).during("cannot write the result"))
}

pub fn progress(text: impl Display) {
    // With stderr gone there is nowhere left to complain.
    let _ = writeln!(io::stderr(), "{}", harmless(text));
}

pub fn warning(text: impl Display) {
    progress(format_args!("warning: {text}"));
}

pub fn error(text: impl Display) {
    progress(format_args!("error: {text}"));
}

/// Keeps stdout for rows alone where a program reads it.
pub fn remark(format: Format, text: impl Display) -> Result<()> {
    if format == Format::Table {
        return say(text);
    }
    progress(text);
    Ok(())
}

pub async fn run_script(session: &mut Session, sql: &str, format: Format) -> ScriptResult<()> {
    let mut script = session.start(sql).await?;
    while let Some(output) = script.next().await? {
        print_output(output, format).await?;
    }
    Ok(())
}

pub async fn print_output(output: Output, format: Format) -> Result<()> {
    match output {
        Output::Rows(rows) => print_rows(format, rows).await,
        Output::Message(message) => remark(format, message),
        Output::Change(change) => {
            remark(format, &change).map(|()| change.warnings.iter().for_each(warning))
        }
    }
}

pub async fn print_rows(format: Format, mut rows: Rows) -> Result<()> {
    if format == Format::Table && holds_documents(&rows) {
        return print_documents(rows).await;
    }
    let mut writer = RowWriter::new(format, rows.schema(), Stdout);
    while let Some(batch) = rows.try_next().await? {
        writer.write(&batch)?;
    }
    writer.finish().map(drop)
}

/// Each row's last value as it is, under the others as comments.
async fn print_documents(mut rows: Rows) -> Result<()> {
    while let Some(batch) = rows.try_next().await? {
        let cells = JsonRows::new(&batch)?;
        for row in 0..batch.num_rows() {
            let mut texts: Vec<_> = (0..batch.num_columns())
                .map(|column| cells.text(column, row).unwrap_or_default())
                .collect();
            let document = texts.pop().unwrap_or_default();
            texts.iter().try_for_each(|label| say(format_args!("-- {label}")))?;
            match serde_json::from_str::<Value>(&document) {
                Ok(json) => say(format_args!("{json:#}"))?,
                Err(_) => say(document)?,
            }
        }
    }
    Ok(())
}

pub fn print_batches(format: Format, batches: &[RecordBatch]) -> Result<()> {
    for alike in batches.chunk_by(|a, b| a.schema() == b.schema()) {
        let mut writer = RowWriter::new(format, &alike[0].schema(), Stdout);
        alike.iter().try_for_each(|batch| writer.write(batch))?;
        writer.finish()?;
    }
    Ok(())
}

/// JSON Lines has all of each object. The other formats have `columns`.
pub fn print_objects(format: Format, columns: &[&str], objects: &[Value]) -> Result<()> {
    if format == Format::Jsonl {
        return objects.iter().try_for_each(say_exactly);
    }
    let cell = |value: &Value| match value {
        Value::Null => None,
        Value::String(text) => Some(text.clone()),
        other => Some(other.to_string()),
    };
    let column = |name: &&str| {
        let cells: StringArray = objects.iter().map(|object| cell(&object[name])).collect();
        (name.to_string(), Arc::new(cells) as ArrayRef)
    };
    let batch = RecordBatch::try_from_iter(columns.iter().map(column));
    print_batches(format, &[batch.or_internal("cannot lay out a table")?])
}

pub fn to_json(value: impl serde::Serialize) -> Result<Value> {
    serde_json::to_value(value).or_internal("cannot encode a result")
}

/// Listens from now on. The future ends at Ctrl-C or SIGTERM, and a second signal ends the process.
pub fn stop_request() -> Result<impl Future<Output = ()>> {
    let listen = |kind| signal(kind).or_internal("cannot listen for signals");
    let (mut interrupt, mut terminate) =
        (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
    let (first, requested) = tokio::sync::oneshot::channel();
    tokio::spawn(async move {
        tokio::select! { _ = interrupt.recv() => {} _ = terminate.recv() => {} }
        if first.send(()).is_ok() {
            tokio::select! { _ = interrupt.recv() => {} _ = terminate.recv() => {} }
        }
        std::process::exit(EXIT_ON_SECOND_SIGNAL);
    });
    Ok(async { requested.await.unwrap_or_default() })
}
