//! `changes` and `consumers`.

use clap::{Args, Subcommand};
use frazil_base::Result;
use frazil_definitions::Definitions;
use frazil_lake::Lake;
use frazil_streams::{
    Format, PrintOptions, Start, drop_consumer, list_consumers, print_changes, reset_consumer,
};

use crate::arguments::Layout;
use crate::lookup::find_table;
use crate::terminal;

/// Read a table as a stream: one JSON line for each change
#[derive(Args)]
#[command(after_help = "Examples:
  frazil changes shop.orders --from latest --follow
  frazil changes shop.revenue --consumer billing --retract")]
pub struct Changes {
    /// An append table, a keyed table or a materialized view
    table: String,
    /// Keep the position in the lake under this name, and go on from it next time
    #[arg(long, value_name = "NAME")]
    consumer: Option<String>,
    /// Where a new reader starts: snapshot, earliest, latest or a time
    #[arg(long, value_name = "START", default_value = "snapshot")]
    from: Start,
    /// Wait for more changes, until Ctrl-C
    #[arg(long)]
    follow: bool,
    /// Give insert, update_before, update_after and delete
    #[arg(long)]
    retract: bool,
    /// jsonl or debezium_json
    #[arg(long, default_value = "jsonl")]
    format: Format,
}

impl Changes {
    pub async fn run(self, lake: &Lake) -> Result<()> {
        let Self { table, consumer, from, follow, retract, format } = self;
        let (lake, table) = find_table(lake, &Definitions::load(lake).await?, &table).await?;
        let options = PrintOptions { consumer, from, retract, follow, format };
        print_changes(
            &lake,
            &table.name,
            options,
            &mut std::io::stdout(),
            terminal::stop_request()?,
        )
        .await
    }
}

/// List, reset or drop the named readers of `changes`
#[derive(Subcommand)]
#[command(after_help = "Examples:
  frazil consumers list shop.orders
  frazil consumers reset shop.orders billing --from latest")]
pub(super) enum Consumers {
    /// Show a table's consumers with their lag
    List {
        table: String,
        #[command(flatten)]
        layout: Layout,
    },
    /// Make a consumer start again
    Reset {
        table: String,
        name: String,
        /// snapshot, earliest, latest or a time
        #[arg(long, value_name = "START", default_value = "snapshot")]
        from: Start,
    },
    /// Forget a consumer, so that no history is kept for it
    Drop { table: String, name: String },
}

impl Consumers {
    pub async fn run(self, lake: &Lake) -> Result<()> {
        let (Self::List { table, .. } | Self::Reset { table, .. } | Self::Drop { table, .. }) =
            &self;
        let (lake, table) = find_table(lake, &Definitions::load(lake).await?, table).await?;
        match self {
            Self::List { layout, .. } => {
                let consumers = list_consumers(&lake, &table.name).await?;
                let objects =
                    consumers.iter().map(terminal::to_json).collect::<Result<Vec<_>>>()?;
                let columns = ["name", "lag", "lag_unit", "retract", "history_lost"];
                terminal::print_objects(layout.format, &columns, &objects)
            }
            Self::Reset { name, from, .. } => {
                reset_consumer(&lake, &table.name, &name, from).await?;
                terminal::say(format_args!("consumer {name} of {table}: reset"))
            }
            Self::Drop { name, .. } => {
                drop_consumer(&lake, &table.name, &name).await?;
                terminal::say(format_args!("consumer {name} of {table}: dropped"))
            }
        }
    }
}
