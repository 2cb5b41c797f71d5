//! The command line. Each command has a module with its arguments and what it does.

mod amend;
mod apply;
mod changes;
mod connect;
mod dlq;
mod health;
mod ingest;
pub mod maintain;
mod offline;
mod recover;
mod replicate;
pub mod serve;
mod shell;
mod sql;

use clap::{CommandFactory, Parser, Subcommand};
use frazil_base::Result;
use frazil_lake::Lake;
use frazil_server::LakeAddress;

use crate::demo::Demo;

pub const SERVER_LOG_FILTER: &str = "warn,frazil=info,rdkafka=off,librdkafka=off";

const EXAMPLES: &str = "Examples:
  frazil demo                       see it work, on generated events
  frazil init                       write a starter pipelines.sql
  frazil apply pipelines.sql        create its tables, pipelines and views
  frazil serve                      run them, with a console at http://127.0.0.1:8080
  frazil sql \"SHOW TABLES\"";

/// Kafka topics and database changes into Apache Iceberg, with no cluster
#[derive(Parser)]
#[command(name = "frazil", version, after_help = EXAMPLES, max_term_width = 100)]
pub struct Cli {
    /// A folder, or s3://bucket/prefix
    #[arg(long, env = "FRAZIL_LAKE", default_value = "lake", global = true, help_heading = "Lake")]
    lake: String,
    /// `glue`, or a postgres://, sqlite: or REST URL. A folder needs none
    #[arg(
        long,
        env = "FRAZIL_CATALOG",
        hide_env_values = true,
        global = true,
        help_heading = "Lake"
    )]
    catalog: Option<String>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Demo(Demo),
    Init(offline::Init),
    Apply(apply::Apply),
    Sql(sql::Sql),
    Serve(serve::Serve),
    Ingest(ingest::Ingest),
    Replicate(replicate::Replicate),
    Verify(replicate::Verify),
    Compact(maintain::Compact),
    Refresh(maintain::Refresh),
    Rewind(amend::Rewind),
    Rebuild(amend::Rebuild),
    Erase(amend::Erase),
    Changes(changes::Changes),
    #[command(subcommand)]
    Consumers(changes::Consumers),
    #[command(subcommand)]
    Dlq(dlq::Dlq),
    Status(health::Status),
    /// Check storage, catalogs and brokers, and race a scratch table for lost commits
    #[command(after_help = "Examples:\n  frazil doctor --lake s3://bucket/lake --catalog glue")]
    Doctor {
        /// First empty the earlier versions of the definitions that hold a secret
        #[arg(long)]
        purge_secrets: bool,
    },
    Repair(recover::Repair),
    Relocate(recover::Relocate),
    Connect(connect::Connect),
    Manifest(offline::Manifest),
    Completions(offline::Completions),
}

impl Cli {
    pub fn default_log_filter(&self) -> &'static str {
        match self.command {
            Command::Serve(_) => SERVER_LOG_FILTER,
            _ => "error,frazil=warn,rdkafka=off,librdkafka=off",
        }
    }

    pub async fn run(self) -> Result<()> {
        let lake = Lake::open(&self.lake, self.catalog.as_deref());
        let address = LakeAddress { location: self.lake.clone(), catalog: self.catalog.clone() };
        match self.command {
            Command::Demo(command) => command.run(lake, address).await,
            Command::Init(command) => command.run(),
            Command::Apply(command) => command.run(lake.await?).await,
            Command::Sql(command) => command.run(lake.await?).await,
            Command::Serve(command) => command.run(lake.await?, address).await,
            Command::Ingest(command) => command.run(&lake.await?).await,
            Command::Replicate(command) => command.run(&lake.await?).await,
            Command::Verify(command) => command.run(&lake.await?).await,
            Command::Compact(command) => command.run(&lake.await?).await,
            Command::Refresh(command) => command.run(&lake.await?).await,
            Command::Rewind(command) => command.run(&lake.await?).await,
            Command::Rebuild(command) => command.run(&lake.await?).await,
            Command::Erase(command) => command.run(&lake.await?).await,
            Command::Changes(command) => command.run(&lake.await?).await,
            Command::Consumers(command) => command.run(&lake.await?).await,
            Command::Dlq(command) => command.run(&lake.await?).await,
            Command::Status(command) => command.run(&lake.await?).await,
            Command::Doctor { purge_secrets } => health::doctor(&lake.await?, purge_secrets).await,
            Command::Repair(command) => command.run(&lake.await?).await,
            Command::Relocate(command) => command.run(&lake.await?).await,
            Command::Connect(command) => command.run(&lake.await?).await,
            Command::Manifest(command) => command.run(),
            Command::Completions(command) => command.run(Self::command()),
        }
    }
}
