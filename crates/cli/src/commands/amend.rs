//! `rewind`, `rebuild` and `erase`.

use clap::Args;
use frazil_amend::{Amending, Target};
use frazil_base::Result;
use frazil_definitions::parse_time_ms;
use frazil_definitions::syntax::Erasing;
use frazil_ingest::Ingestor;
use frazil_lake::Lake;

use crate::arguments::size;
use crate::lookup::{existing_definitions, find_table};
use crate::terminal;

#[derive(Args)]
struct Manner {
    /// Say what would change, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// The memory to plan for, as in 512MB
    #[arg(long, value_name = "SIZE", value_parser = size)]
    memory: Option<usize>,
}

impl Manner {
    fn options(&self) -> Amending {
        Amending {
            dry_run: self.dry_run,
            memory_bytes: self.memory.unwrap_or(Amending::default().memory_bytes),
        }
    }
}

/// Take back what a pipeline has ingested since some time, so that it is read again
#[derive(Args)]
#[command(after_help = "Examples:
  frazil apply pipelines.sql && frazil rewind orders_in --to '2026-01-31 14:00' --dry-run")]
pub struct Rewind {
    pipeline: String,
    /// A time of ingest, in UTC unless it has an offset
    #[arg(long, value_name = "TIME", value_parser = parse_time_ms)]
    to: i64,
    /// Only this one of its tables
    #[arg(long)]
    table: Option<String>,
    #[command(flatten)]
    manner: Manner,
}

impl Rewind {
    pub async fn run(self, lake: &Lake) -> Result<()> {
        let ingestor =
            Ingestor::open(lake, &existing_definitions(lake).await?, &self.pipeline).await?;
        let lines =
            frazil_amend::rewind(&ingestor, self.to, self.table.as_deref(), self.manner.options())
                .await?;
        terminal::say(lines.join("\n"))
    }
}

/// Read a pipeline's source again from its start, and switch its table to those rows
#[derive(Args)]
#[command(after_help = "Examples:
  frazil rebuild orders_in
  frazil rebuild shop_in --table orders")]
pub struct Rebuild {
    pipeline: String,
    /// Only this one of its tables
    #[arg(long)]
    table: Option<String>,
    #[command(flatten)]
    manner: Manner,
}

impl Rebuild {
    pub async fn run(self, lake: &Lake) -> Result<()> {
        let all = existing_definitions(lake).await?;
        let ingestor = Ingestor::open(lake, &all, &self.pipeline).await?;
        let lines = frazil_amend::rebuild(
            lake,
            &all,
            &ingestor,
            self.table.as_deref(),
            self.manner.options(),
        )
        .await?;
        terminal::say(lines.join("\n"))
    }
}

/// Remove rows from a table, from all that was made of it, and from every old file
#[derive(Args)]
#[command(after_help = "Examples:
  frazil erase shop.customers --where \"email = 'ann@example.com'\" --dry-run
  frazil erase shop.customers --where \"id = 7\" --now
  frazil erase shop.customers --where \"id = 7\" --check")]
pub struct Erase {
    table: String,
    /// Which rows, as after WHERE
    #[arg(long = "where", value_name = "CONDITION")]
    condition: String,
    /// Delete the old files at once. A query that is reading them fails
    #[arg(long)]
    now: bool,
    /// Say what is left of those rows, and fail if anything is
    #[arg(long, conflicts_with_all = ["now", "dry_run"])]
    check: bool,
    #[command(flatten)]
    manner: Manner,
}

impl Erase {
    pub async fn run(self, lake: &Lake) -> Result<()> {
        let all = existing_definitions(lake).await?;
        let target =
            Target::open(lake, &all, &find_table(lake, &all, &self.table).await?.1).await?;
        let manner = match (self.check, self.now) {
            (true, _) => Erasing::Check,
            (_, true) => Erasing::Now,
            _ => Erasing::Gracefully,
        };
        let lines = frazil_statements::erase(
            lake,
            &all,
            &target,
            &self.condition,
            manner,
            self.manner.options(),
        )
        .await?;
        terminal::say(lines.join("\n"))
    }
}
