//! What a caller may say about a run.

use std::sync::Arc;

use frazil_base::Deadline;
use frazil_keyed::Rounds;

use crate::tasks::TaskRunner;

/// Gets a line of text for each piece of work.
pub type Progress = Arc<dyn Fn(&str) + Send + Sync>;

#[derive(Clone)]
pub struct Options {
    /// Ignores the thresholds that make work worth doing. Retention and grace periods still hold.
    pub force: bool,
    /// Reports the work, and writes nothing.
    pub dry_run: bool,
    /// No work starts after it. What has started is finished and committed.
    pub deadline: Deadline,
    pub memory_bytes: usize,
    pub rounds: Rounds,
    /// Takes parts of a merge or of packing that is too large for `memory_bytes`.
    pub runner: Option<Arc<dyn TaskRunner>>,
    pub progress: Option<Progress>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            force: false,
            dry_run: false,
            deadline: Deadline::NEVER,
            memory_bytes: 1 << 30,
            rounds: Rounds::default(),
            runner: None,
            progress: None,
        }
    }
}

impl Options {
    pub(crate) fn tell(&self, table: &frazil_lake::Table, news: std::fmt::Arguments) {
        if let Some(progress) = &self.progress {
            progress(&format!("{}: {news}", table.name()));
        }
    }
}
