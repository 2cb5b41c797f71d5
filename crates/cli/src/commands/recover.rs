//! `relocate` and `repair`.

use clap::Args;
use frazil_base::Result;

use frazil_lake::Lake;
use frazil_statements::RepairOptions;

use crate::lookup::existing_definitions;
use crate::terminal;

/// Make a lake that was moved or copied whole where it now lies
#[derive(Args)]
#[command(after_help = "Examples:
  cp -r lake backup && frazil relocate --lake backup
  frazil relocate --lake s3://new-bucket/lake --catalog glue --take-over")]
pub struct Relocate {
    /// Take the tables of a catalog that the original used too. The original loses them
    #[arg(long)]
    take_over: bool,
}

impl Relocate {
    pub async fn run(self, lake: &Lake) -> Result<()> {
        existing_definitions(lake).await?;
        let mended = frazil_statements::relocate(lake, self.take_over).await?;
        mended.iter().flatten().try_for_each(terminal::say)?;
        let how = if mended.is_some() { "now" } else { "already" };
        terminal::say(format_args!("The lake is {how} at home in {}.", lake.root()))
    }
}

/// Mend what is damaged, lost or restored from a backup, and say what is gone. It deletes nothing
#[derive(Args)]
#[command(after_help = "Examples:
  frazil repair --dry-run
  frazil repair
  frazil repair shop.orders --accept")]
pub struct Repair {
    /// As namespace.table or catalog.namespace.table. Every value of it is read. By default, every table
    table: Option<String>,
    /// Take the table as the catalog has it, and give up the rows that cannot be found again
    #[arg(long, requires = "table")]
    accept: bool,
    /// Say what would be done, and write nothing
    #[arg(long)]
    dry_run: bool,
}

impl Repair {
    pub async fn run(self, lake: &Lake) -> Result<()> {
        let options =
            RepairOptions { table: self.table, accepts: self.accept, dry_run: self.dry_run };
        let outcomes = frazil_statements::repair(lake, &options).await;
        if options.dry_run && !outcomes.is_empty() {
            terminal::say("Nothing is written. Without --dry-run, it would be so:")?;
        } else if outcomes.is_empty() {
            existing_definitions(lake).await?;
            return terminal::say("Nothing needs repair.");
        }
        let mut tally = super::maintain::Tally::default();
        outcomes.into_iter().try_for_each(|outcome| tally.add(outcome.map(|it| it.to_string())))?;
        tally.finish()
    }
}
