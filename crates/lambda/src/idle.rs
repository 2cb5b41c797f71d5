//! What the last rounds found of the jobs that had nothing to do, in one object for all of them.
//!
//! It is a hint. Without it, a round looks at every table, and a job may start once before its time.

use std::collections::BTreeMap;

use frazil_base::Result;
use frazil_base::stored::Stored;
use frazil_lake::{Kind, Lake};
use frazil_schedule::{Facts, Scheduled, Work};
use serde::{Deserialize, Serialize};

#[derive(Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct IdleJobs {
    pub by_table: BTreeMap<String, Idle>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Idle {
    /// The last round that skipped it.
    pub skipped_ms: i64,
    pub version: Option<u64>,
    /// The first round that saw this version.
    pub since_ms: i64,
    /// From then on, time alone may give it work.
    pub until_ms: i64,
}

impl Stored for IdleJobs {
    const NAME: &'static str = "record of a round";
    const FORMAT: u32 = Kind::RunMark.format();
}

impl IdleJobs {
    pub async fn load(lake: &Lake, work: Work) -> Self {
        let loaded = lake.load(&uri(lake, work)).await;
        let loaded = loaded.inspect_err(|error| tracing::warn!(%error, "looking at every table"));
        loaded.ok().flatten().unwrap_or_default()
    }

    pub async fn store(&self, lake: &Lake, work: Work) -> Result<()> {
        lake.store(&uri(lake, work), self).await
    }
}

fn uri(lake: &Lake, work: Work) -> String {
    lake.path(Kind::RunMark, format!("{work:?}.json").to_lowercase())
}

impl Idle {
    pub fn facts(&self, job: &Scheduled, now_ms: i64) -> Facts {
        let is_unchanged = job.version.is_some() && job.version == self.version;
        Facts {
            last_run_ms: Some(self.skipped_ms),
            unchanged_since_ms: is_unchanged.then_some(self.since_ms),
            has_work: (is_unchanged && now_ms < self.until_ms).then_some(false),
            is_running: None,
        }
    }
}
