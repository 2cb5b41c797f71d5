//! `ingest`.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use clap::Args;
use frazil_base::Result;
use frazil_formats::files::{Conventions, DateOrder, DecimalSeparator};
use frazil_formats::{RecordRun, parse_lambda_event};
use frazil_ingest::{Ingestor, Preview, Pull, Summary};
use frazil_lake::Lake;
use frazil_query::output::Format;

use crate::arguments::deadline;
use crate::lookup::existing_definitions;
use crate::{files, terminal};

const PREVIEWED_RECORDS: usize = 20;

/// Run a pipeline once: read what its source has now, commit, and exit
#[derive(Args)]
#[command(after_help = "Examples:
  frazil ingest orders_in
  frazil ingest orders_in --preview --limit 5
  frazil ingest orders_in --file orders.jsonl
  frazil ingest orders_in --backfill s3://exports/orders/")]
pub struct Ingest {
    /// As SHOW PIPELINES lists it
    pipeline: String,
    /// Read a saved event of Lambda's Kafka trigger
    #[arg(long, value_name = "FILE", group = "input")]
    event: Option<PathBuf>,
    /// Read JSON Lines or CSV. A file loaded again adds only its new lines
    #[arg(long, groups = ["input", "files"])]
    file: Option<PathBuf>,
    /// Load Parquet, CSV or JSON files or folders, local or on S3, each once
    #[arg(long, value_name = "PATH", num_args = 1.., groups = ["input", "files"], conflicts_with = "preview")]
    backfill: Vec<String>,
    /// For CSV that does not show it: point, as in 1,234.5, or comma, as in 1.234,5
    #[arg(long, value_name = "SEPARATOR", requires = "files")]
    decimal_separator: Option<DecimalSeparator>,
    /// For CSV that does not show it: dmy, mdy, or serial for a spreadsheet's counts of days
    #[arg(long, value_name = "ORDER", requires = "files")]
    date_order: Option<DateOrder>,
    /// Commit and exit after this long, even if records are left
    #[arg(long, value_name = "N", conflicts_with_all = ["preview", "event"])]
    seconds: Option<u32>,
    /// Show the rows and dead letters that the next records would give, and commit nothing
    #[arg(long)]
    preview: bool,
    /// How many records to preview [default: 20]
    #[arg(long, value_name = "N", requires = "preview")]
    limit: Option<usize>,
    /// table, jsonl or csv
    #[arg(long, default_value = "table")]
    format: Format,
}

impl Ingest {
    pub async fn run(self, lake: &Lake) -> Result<()> {
        let ingestor =
            Ingestor::open(lake, &existing_definitions(lake).await?, &self.pipeline).await?;
        if self.preview {
            return self.show_preview(&ingestor).await;
        }
        let pull = self.pull();
        let summary = match (&self.event, &self.file) {
            (Some(event), _) => ingestor.push(read_event(event)?).await?,
            (_, Some(file)) => ingestor.load_file(file, &pull).await?,
            _ if !self.backfill.is_empty() => ingestor.backfill(&self.backfill, &pull).await?,
            _ => ingestor.pull(&pull).await?,
        };
        print_summary(self.format, &self.pipeline, &summary)
    }

    fn conventions(&self) -> Conventions {
        Conventions { decimal_separator: self.decimal_separator, date_order: self.date_order }
    }

    fn pull(&self) -> Pull {
        let mut pull =
            Pull { deadline: deadline(self.seconds), csv: self.conventions(), ..Pull::default() };
        if std::io::stderr().is_terminal() {
            let total = Mutex::new(Summary::default());
            pull.progress = Some(Arc::new(move |commit: &Summary| {
                if let Ok(mut total) = total.lock() {
                    *total += &Summary { lag: None, ..commit.clone() };
                    terminal::progress(format_args!("committed so far: {total}"));
                }
            }));
        }
        pull
    }

    async fn show_preview(&self, ingestor: &Ingestor) -> Result<()> {
        let input = match (&self.event, &self.file) {
            (Some(event), _) => Preview::Records(read_event(event)?),
            (_, Some(file)) => Preview::File(file.clone(), self.conventions()),
            _ => Preview::Next,
        };
        for previewed in ingestor.preview(input, self.limit.unwrap_or(PREVIEWED_RECORDS)).await? {
            let rows: usize = previewed.rows.iter().map(|batch| batch.num_rows()).sum();
            terminal::progress(format_args!("Rows for {}: {rows}", previewed.table));
            terminal::print_batches(self.format, &previewed.rows)?;
            for letter in &previewed.dead_letters {
                let place = format!("partition {}, offset {}", letter.partition, letter.offset);
                terminal::remark(
                    self.format,
                    format_args!("dead letter at {place}: {}", letter.reason),
                )?;
            }
        }
        terminal::progress("This was a preview: nothing was committed.");
        Ok(())
    }
}

pub(super) fn print_summary(format: Format, name: &str, summary: &Summary) -> Result<()> {
    if summary.dead_letters > 0 {
        terminal::warning(format_args!(
            "some records became dead letters. See `frazil dlq list {name}`."
        ));
    }
    let columns = [
        "records",
        "bytes",
        "rows",
        "dead_letters",
        "dropped",
        "already_covered",
        "commits",
        "lag",
    ];
    match format {
        Format::Table => terminal::say(format_args!("{name}: {summary}")),
        format => terminal::print_objects(format, &columns, &[terminal::to_json(summary)?]),
    }
}

fn read_event(path: &Path) -> Result<Vec<RecordRun>> {
    parse_lambda_event(files::read_text(path)?.as_bytes())
        .map_err(|error| error.during(files::name_of(path)))
}
