//! Runs over input that the caller names: an event's records, or files.

use std::path::Path;

use frazil_base::{Error, Result};
use frazil_formats::RecordRun;

use crate::sources::{Backfill, FileSource, Pushed, by_topic};
use crate::{Ingestor, Pull, Summary};

impl Ingestor {
    /// Commits the records that the table does not have yet. On an error, acknowledge nothing.
    pub async fn push(&self, runs: Vec<RecordRun>) -> Result<Summary> {
        self.check_running()?;
        let (mut summary, mut failure) = (Summary::default(), None);
        for (topic, partitions) in by_topic(runs) {
            let route = self.route_for(&topic)?;
            let pushed = async {
                let mut source = Pushed { origin: route.topic_origin().await?, partitions };
                self.driver(&route).await?.run(&mut source, &Pull::default()).await
            };
            match route.reported(pushed.await).await {
                Ok(pushed) => summary += &pushed,
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        failure.map_or(Ok(summary), Err::<_, Error>)
    }

    pub async fn load_file(&self, path: &Path, pull: &Pull) -> Result<Summary> {
        self.check_running()?;
        let route = self.only_route()?;
        let mut source = FileSource::open(&route, path, pull.csv).await?;
        let loaded = self.driver(&route).await?.run(&mut source, pull).await;
        let summary = route.reported(loaded.map_err(|error| error.during(path.display()))).await?;
        Ok(Summary { already_covered: source.covered.saturating_sub(summary.records), ..summary })
    }

    /// A location is a file or a folder, local or on S3. The pipeline may be stopped. In a keyed
    /// table, these rows lose to every streamed change.
    pub async fn backfill(&self, locations: &[String], pull: &Pull) -> Result<Summary> {
        let route = self.only_route()?;
        let mut source = Backfill::list(&route, locations, pull.csv).await?;
        let summary = self.driver(&route).await?.run(&mut source, pull).await?;
        Ok(Summary { already_covered: source.covered().saturating_sub(summary.records), ..summary })
    }
}
