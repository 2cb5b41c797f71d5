//! `dlq`.

use clap::Subcommand;
use frazil_base::Result;
use frazil_ingest::{DeadLetter, Ingestor};
use frazil_lake::Lake;

use super::{Layout, existing_definitions};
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
    /// Give up all of a pipeline's dead letters, for good
    Discard { pipeline: String },
}

impl Dlq {
    pub async fn run(self, lake: &Lake) -> Result<()> {
        let (Self::List { pipeline, .. }
        | Self::Replay { pipeline, .. }
        | Self::Discard { pipeline }) = &self;
        let ingestor = Ingestor::open(lake, &existing_definitions(lake).await?, pipeline).await?;
        match self {
            Self::List { limit, layout, .. } => {
                let letters = ingestor.dead_letters(limit.saturating_add(1)).await?;
                if letters.len() > limit {
                    terminal::progress(format_args!(
                        "These are the newest {limit}. Raise --limit for more."
                    ));
                }
                let objects: Vec<_> = letters.iter().take(limit).map(DeadLetter::to_json).collect();
                let columns = ["topic", "partition", "offset", "reason", "key", "value"];
                terminal::print_objects(layout.format, &columns, &objects)
            }
            Self::Replay { layout, .. } => {
                super::ingest::print_summary(layout.format, pipeline, &ingestor.replay().await?)
            }
            Self::Discard { .. } => {
                terminal::say(format_args!("{pipeline}: discarded {}", ingestor.discard().await?))
            }
        }
    }
}
