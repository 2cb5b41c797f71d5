//! `dlq`.

use clap::Subcommand;
use frazil_base::{Error, Result};
use frazil_ingest::{DeadLetter, Ingestor, Shown, Waiting};
use frazil_lake::Lake;

use crate::arguments::Layout;
use crate::lookup::existing_definitions;
use crate::terminal;

/// List, replay or discard the records that could not become rows
#[derive(Subcommand)]
#[command(after_help = "Examples:
  frazil dlq list orders_in --format jsonl
  frazil apply pipelines.sql && frazil dlq replay orders_in")]
pub(super) enum Dlq {
    /// Show dead letters with their reasons, newest first
    List {
        pipeline: String,
        /// The most to show
        #[arg(long, value_name = "N", default_value_t = 100)]
        limit: usize,
        #[command(flatten)]
        layout: Layout,
    },
    /// Run dead letters through the pipeline as it is now. Each lands once, or stays listed
    Replay {
        pipeline: String,
        #[command(flatten)]
        layout: Layout,
    },
    /// Give up dead letters, for good
    Discard {
        pipeline: String,
        /// Those that `list` counted when it gave this mark, and none that came since
        #[arg(long, value_name = "MARK")]
        shown: Option<Shown>,
        /// All that wait now, seen or not
        #[arg(long, conflicts_with = "shown")]
        all: bool,
    },
}

impl Dlq {
    pub async fn run(self, lake: &Lake) -> Result<()> {
        let (Self::List { pipeline, .. }
        | Self::Replay { pipeline, .. }
        | Self::Discard { pipeline, .. }) = &self;
        let ingestor = Ingestor::open(lake, &existing_definitions(lake).await?, pipeline).await?;
        match &self {
            Self::List { limit, layout, .. } => {
                let Waiting { newest, total, shown } = ingestor.waiting_letters(*limit).await?;
                let objects: Vec<_> = newest.iter().map(DeadLetter::to_json).collect();
                let columns = ["topic", "partition", "offset", "reason", "key", "value"];
                terminal::print_objects(layout.format, &columns, &objects)?;
                if total > newest.len() as u64 {
                    terminal::progress(format_args!(
                        "These are the newest {limit} of {total}. Raise --limit for more."
                    ));
                }
                if total > 0 {
                    terminal::progress(format_args!(
                        "To give up all {total}: frazil dlq discard {pipeline} --shown {shown}"
                    ));
                }
                Ok(())
            }
            Self::Replay { layout, .. } => {
                super::ingest::print_summary(layout.format, pipeline, &ingestor.replay().await?)
            }
            Self::Discard { shown, all, .. } => {
                let now = ingestor.waiting_letters(0).await?;
                if shown.is_none() && !all && now.total > 0 {
                    return Err(Error::invalid(format_args!(
                        "dead letters of {pipeline} that wait now: {}, and some may have come since \
                         you looked. Add the --shown mark that `frazil dlq list` prints, or --all.",
                        now.total
                    )));
                }
                let discarded = ingestor.discard(shown.as_ref().unwrap_or(&now.shown)).await?;
                terminal::say(format_args!("{pipeline}: discarded {discarded}"))
            }
        }
    }
}
