//! The bounds of a run, and the run of a pipeline that fetches its own input.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use frazil_base::{Deadline, Result};
use frazil_definitions::Definitions;
use frazil_formats::files::Conventions;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::lane::Lane;
use crate::{Ingestor, Summary};

const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const LAST_ROUND: Duration = Duration::from_secs(5);

type OnCommit = Arc<dyn Fn(&Summary) + Send + Sync>;

#[derive(Clone, Default)]
pub struct Pull {
    /// After this, the run takes no more records and commits what it has.
    pub deadline: Deadline,
    /// Does what the deadline does, at once.
    pub stop: CancellationToken,
    /// This run's index, and the number of runs that share the partitions, or a pattern's topics.
    pub shard: Option<(u32, u32)>,
    /// Hears what each commit added.
    pub progress: Option<OnCommit>,
    /// For the CSV files that it loads.
    pub csv: Conventions,
}

/// The partitions that a run takes. A quiet one is one that no run has committed lately.
#[derive(Clone, Default)]
pub(crate) enum Share {
    #[default]
    All,
    /// All, and after a lost race only the quiet ones.
    Uncontested,
    /// These and the quiet ones. Other invocations get the events of the rest.
    Announced(BTreeSet<i32>),
}

#[derive(Clone, Default)]
pub(crate) struct Run {
    pub pull: Pull,
    pub share: Share,
    pub stop: CancellationToken,
    /// For a preview: the most records to take. Nothing outside the lake may hear of such a run.
    pub preview_limit: Option<u64>,
}

impl Run {
    pub(crate) fn new(pull: &Pull) -> Self {
        Self { pull: pull.clone(), stop: pull.stop.clone(), ..Self::default() }
    }

    /// How many more records the run may take.
    pub(crate) fn room(&self, taken: u64) -> usize {
        self.preview_limit.map_or(usize::MAX, |limit| limit.saturating_sub(taken) as usize)
    }

    pub(crate) fn must_end(&self, taken: u64) -> bool {
        self.pull.deadline.has_passed() || self.stop.is_cancelled() || self.room(taken) == 0
    }

    pub(crate) fn has_share(&self, number: u32) -> bool {
        self.pull.shard.is_none_or(|(index, count)| number % count.max(1) == index)
    }

    pub(crate) fn count(&self, total: &mut Summary, committed: &Summary) {
        *total += committed;
        if let Some(progress) = self.pull.progress.as_ref().filter(|_| committed.commits > 0) {
            progress(committed);
        }
    }
}

impl Ingestor {
    /// Reads what the source has now, or until the deadline.
    pub async fn pull(&self, pull: &Pull) -> Result<Summary> {
        self.check_running()?;
        self.round(&Run::new(pull)).await
    }

    /// Pulls once every checkpoint interval, and a last time when `stop` is cancelled. Failures go
    /// to the log and to `status`, and it tries again.
    pub async fn follow(&self, pull: &Pull, stop: CancellationToken) {
        let pipeline = &self.spec().pipeline;
        let interval = Duration::from_millis(pipeline.settings.checkpoint_interval_ms);
        let run = Run { stop: stop.clone(), ..Run::new(pull) };
        let (mut pause, mut last_failure) = (interval, None);
        while pipeline.is_running() && !run.must_end(0) {
            let began = Instant::now();
            let failure = self.round(&run).await.err().map(|error| error.to_string());
            if let Some(error) = failure.as_ref().filter(|_| failure != last_failure) {
                tracing::error!(
                    pipeline = pipeline.name,
                    error,
                    "ingest failed, and will try again"
                );
            }
            // One topic's failure must not slow the others.
            let backs_off = failure.is_some() && !self.spec().has_topic_pattern();
            pause = if backs_off { (pause * 2).min(LONGEST_PAUSE).max(interval) } else { interval };
            last_failure = failure;
            let rest = pause
                .saturating_sub(began.elapsed())
                .min(pull.deadline.remaining().unwrap_or(Duration::MAX));
            stop.run_until_cancelled(tokio::time::sleep(rest)).await;
        }
        let is_wanted =
            |definitions: Definitions| pipeline.is_running() && self.is_current(&definitions);
        if stop.is_cancelled()
            && last_failure.is_none()
            && Definitions::load(self.lake()).await.is_ok_and(is_wanted)
        {
            let last = Pull { deadline: Deadline::after(LAST_ROUND), ..pull.clone() };
            if let Err(error) = self.round(&Run::new(&last)).await {
                tracing::warn!(pipeline = pipeline.name, %error, "the last records are left for the next run");
            }
        }
    }

    pub(crate) async fn round(&self, run: &Run) -> Result<Summary> {
        match self.spec().kafka() {
            Some(kafka) => self.pull_topics(kafka, run).await,
            None if !run.has_share(0) => Ok(Summary::default()),
            None => {
                let lane: Arc<Lane> = self.only_lane()?;
                lane.reported(self.pull_table(&lane, run).await).await
            }
        }
    }
}
