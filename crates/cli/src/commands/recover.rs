//! `relocate` and `repair`.

use clap::Args;
use frazil_base::Result;
use frazil_definitions::Scope;
use frazil_lake::Lake;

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

/// Bring a catalog that was lost or restored up to the tables' files
#[derive(Args)]
#[command(after_help = "Examples:
  frazil repair
  frazil repair shop.orders --accept")]
pub struct Repair {
    /// As namespace.table or catalog.namespace.table. By default, every table
    table: Option<String>,
    /// Take the table as the catalog has it, even if it is gone or lacks rows
    #[arg(long, requires = "table")]
    accept: bool,
}

impl Repair {
    pub async fn run(self, lake: &Lake) -> Result<()> {
        let definitions = existing_definitions(lake).await?;
        let named = self.table.map(|text| definitions.resolve_text(&Scope::default(), &text));
        let outcomes = match (named.transpose()?, self.accept) {
            (Some(table), true) => {
                let lake = definitions.lake_for(lake, table.catalog.as_deref()).await?;
                Vec::from_iter(lake.accept(&table.name).await.transpose())
            }
            (only, _) => frazil_statements::repair(lake, only.as_ref()).await?,
        };
        if outcomes.is_empty() {
            return terminal::say("Nothing needs repair.");
        }
        let mut tally = super::maintain::Tally::default();
        outcomes.into_iter().try_for_each(|outcome| tally.add(outcome))?;
        tally.finish()
    }
}
