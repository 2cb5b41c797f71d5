//! `replicate` and `verify`: a PostgreSQL database in the lake, and the proof of it.

use std::io::IsTerminal;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use clap::Args;
use frazil_base::{Error, ErrorKind, Result};
use frazil_compact::{Options, compact_and_record};
use frazil_definitions::{Definitions, TableRef, quote_identifier};
use frazil_ingest::{Ingestor, OnCommit, Pull, Summary, Verified};
use frazil_lake::Lake;
use frazil_query::output::Format;
use frazil_statements::Session;
use tokio_util::sync::CancellationToken;

use crate::arguments::Layout;
use crate::lookup::existing_definitions;
use crate::terminal;

const FOLLOW_EVERY: Duration = Duration::from_secs(2);
const MERGE_EVERY: Duration = Duration::from_secs(60);
const KEYS_SHOWN: usize = 20;

/// Copy a PostgreSQL database's tables into the lake. Run again, it catches up
#[derive(Args)]
#[command(after_help = "The password comes from PGPASSWORD.

Examples:
  frazil replicate postgres://app@db.example.com/shop --into shop
  frazil replicate postgres://app@localhost/shop --into shop --tables 'orders, sales.*' --follow")]
pub struct Replicate {
    /// postgres://USER@HOST/DATABASE, or '${env:NAME}'
    url: String,
    /// The namespace of the lake's tables
    #[arg(long, value_name = "NAMESPACE")]
    into: String,
    /// A list of tables, in which * stands for any text [default: public.*]
    #[arg(long)]
    tables: Option<String>,
    /// A list of columns whose values stay out of the lake, each as TABLE.COLUMN
    #[arg(long, value_name = "COLUMNS")]
    exclude_columns: Option<String>,
    /// Stay, and take changes as they come
    #[arg(long)]
    follow: bool,
}

impl Replicate {
    fn pipeline(&self) -> String {
        format!("{}_in", self.into)
    }

    /// An option that is not given keeps its value, so that a shorter command exposes no column.
    fn sql(&self, all: &Definitions) -> String {
        let source = format!("{}_db", self.into);
        let mut options =
            all.sources.get(&source).map(|it| it.options.0.clone()).unwrap_or_default();
        options.insert("connector".into(), "postgres-cdc".into());
        options.insert("url".into(), self.url.clone());
        options.extend(self.tables.clone().map(|tables| ("tables".into(), tables)));
        options.entry("tables".into()).or_insert("public.*".into());
        options.extend(self.exclude_columns.clone().map(|list| ("exclude_columns".into(), list)));
        let option = |(name, value): (&String, &String)| {
            let is_word = name.chars().all(|letter| letter.is_ascii_lowercase() || letter == '_');
            let name = if is_word { name.clone() } else { format!("'{name}'") };
            format!("{name} = '{}'", value.replace('\'', "''"))
        };
        let (options, source) =
            (Vec::from_iter(options.iter().map(option)), quote_identifier(&source));
        let mut sql = format!("CREATE TABLE {source} WITH ({});", options.join(", "));
        if !all.pipelines.contains_key(&self.pipeline()) {
            sql += &format!(
                "\nCREATE STREAMING PIPELINE {} AS INSERT INTO {}.\"{{table}}\" SELECT * FROM {source};",
                quote_identifier(&self.pipeline()),
                quote_identifier(&self.into)
            );
        }
        sql
    }

    pub async fn run(self, lake: &Lake) -> Result<()> {
        let before = Definitions::load(lake).await?;
        let (sql, pipeline) = (self.sql(&before), self.pipeline());
        let rehearsal = lake.rehearsal();
        Session::new(rehearsal.clone()).applying().run(&sql).await?;
        let planned = Definitions::load(&rehearsal).await?;
        let checkup = Ingestor::open(lake, &planned, &pipeline).await?.check_database().await?;
        if !checkup.problems.is_empty() {
            return Err(Error::invalid(checkup.problems.join("\n")));
        }
        let mut rows_to_copy = 0;
        if !before.pipelines.contains_key(&pipeline) {
            checkup.advice.iter().for_each(terminal::warning);
            rows_to_copy = checkup.tables.iter().map(|(_, rows)| rows).sum();
        }
        Session::new(lake.clone()).applying().run(&sql).await?;
        terminal::say(&sql)?;

        let (stop, request) = (CancellationToken::new(), terminal::stop_request()?);
        let pull =
            Pull { stop: stop.clone(), progress: progress_bar(rows_to_copy), ..Pull::default() };
        tokio::spawn(async move {
            request.await;
            stop.cancel();
        });
        let definitions = Definitions::load(lake).await?;
        let ingestor = Ingestor::open(lake, &definitions, &pipeline).await?;
        let mut total = ingestor.pull(&pull).await?;
        while let Some(table) =
            ingestor.copying().await?.first().filter(|_| !pull.stop.is_cancelled())
        {
            terminal::progress(format_args!("The copy of {table} waits for an open transaction."));
            total += &ingestor.pull(&pull).await?;
        }
        if !pull.stop.is_cancelled() {
            merge(lake, &definitions, &tables_of(&ingestor).await?).await?;
        }
        terminal::say(format_args!("{pipeline}: {total}"))?;
        if self.follow {
            follow(lake, &pipeline, Pull { progress: None, ..pull }).await?;
        }
        Ok(())
    }
}

/// It outlasts an outage of the database, and follows changes to the definitions.
async fn follow(lake: &Lake, pipeline: &str, pull: Pull) -> Result<()> {
    let mut merged = Instant::now();
    while pull.stop.run_until_cancelled(tokio::time::sleep(FOLLOW_EVERY)).await.is_some() {
        let step = async {
            let definitions = Definitions::load(lake).await?;
            let ingestor = Ingestor::open(lake, &definitions, pipeline).await?;
            let summary = ingestor.pull(&pull).await?;
            if summary.records > 0 {
                terminal::say(format_args!("{pipeline}: {summary}"))?;
            }
            if merged.elapsed() >= MERGE_EVERY {
                merge(lake, &definitions, &tables_of(&ingestor).await?).await?;
                merged = Instant::now();
            }
            Result::<()>::Ok(())
        };
        match step.await {
            Err(error) if error.kind() == ErrorKind::Unavailable => terminal::warning(error),
            outcome => outcome?,
        }
    }
    Ok(())
}

async fn tables_of(ingestor: &Ingestor) -> Result<Vec<TableRef>> {
    Ok(ingestor.progress().await?.into_iter().map(|progress| progress.table).collect())
}

async fn merge(lake: &Lake, definitions: &Definitions, tables: &[TableRef]) -> Result<()> {
    for table in tables {
        compact_and_record(lake, definitions, table, &Options::default()).await?;
    }
    Ok(())
}

/// `estimate` is the database's, and may be far off.
fn progress_bar(estimate: u64) -> Option<OnCommit> {
    const WIDTH: u64 = 30;
    let copied = AtomicU64::new(0);
    let show = move |commit: &Summary| {
        let rows = copied.fetch_add(commit.records, Ordering::Relaxed) + commit.records;
        let filled = (rows * WIDTH / estimate.max(1)).min(WIDTH) as usize;
        let bar = format!("{:-<1$}", "#".repeat(filled), WIDTH as usize);
        terminal::progress(format_args!("[{bar}] {rows} of about {} rows", estimate.max(rows)));
    };
    (estimate > 0 && std::io::stderr().is_terminal()).then(|| Arc::new(show) as _)
}

/// Compare a pipeline's tables with its PostgreSQL database, and exit 1 if a row differs
#[derive(Args)]
#[command(after_help = "Examples:
  frazil verify shop_in
  frazil verify shop_in --repair")]
pub struct Verify {
    /// As SHOW PIPELINES lists it
    pipeline: String,
    /// Read the rows that differ from the database again, merge them, and compare once more
    #[arg(long)]
    repair: bool,
    #[command(flatten)]
    layout: Layout,
}

impl Verify {
    pub async fn run(self, lake: &Lake) -> Result<()> {
        let definitions = existing_definitions(lake).await?;
        let ingestor = Ingestor::open(lake, &definitions, &self.pipeline).await?;
        let mut unequal = self.report(ingestor.verify(&[]).await?)?;
        if self.repair && !unequal.is_empty() {
            ingestor.repair(&unequal).await?;
            merge(lake, &definitions, &Vec::from_iter(unequal.iter().map(|it| it.table.clone())))
                .await?;
            terminal::progress("Repaired. Comparing again:");
            let sources = Vec::from_iter(unequal.into_iter().map(|it| it.source));
            unequal = self.report(ingestor.verify(&sources).await?)?;
        }
        match unequal.is_empty() {
            true => Ok(()),
            false => Err(Error::needs_repair(format_args!(
                "the lake differs from the database. Run `frazil verify {} --repair`.",
                self.pipeline
            ))),
        }
    }

    /// Gives those that differ.
    fn report(&self, mut all: Vec<Verified>) -> Result<Vec<Verified>> {
        match self.layout.format {
            Format::Table => all.iter().try_for_each(|it| terminal::say(described(it)))?,
            format => {
                let columns =
                    ["table", "source", "rows", "key", "differing", "is_cut_short", "changing"];
                let objects = all.iter().map(terminal::to_json).collect::<Result<Vec<_>>>()?;
                terminal::print_objects(format, &columns, &objects)?
            }
        }
        all.retain(|verified| !verified.differing.is_empty());
        Ok(all)
    }
}

fn described(verified: &Verified) -> String {
    let Verified { table, rows, key, differing, is_cut_short, changing, .. } = verified;
    let mut text = match (differing.len(), is_cut_short) {
        (0, _) => format!("{table}: {rows} rows, none differs"),
        (count, false) => format!("{table}: {rows} rows, {count} differing"),
        (count, true) => format!("{table}: {rows} rows, at least {count} differing"),
    };
    if *changing > 0 {
        text += &format!(", {changing} changing too fast to compare");
    }
    for values in differing.iter().take(KEYS_SHOWN) {
        text += &format!("\n  ({}) = ({})", key.join(", "), values.join(", ").escape_debug());
    }
    if differing.len() > KEYS_SHOWN {
        text += "\n  … --format jsonl lists more";
    }
    text
}
