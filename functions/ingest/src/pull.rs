//! A scheduled run that reads the source itself, with its partitions split among invocations.

use std::time::Duration;

use frazil_base::{Deadline, Error, Result};
use frazil_definitions::Mode;
use frazil_ingest::Pull;
use frazil_lambda::{Invocation, Unit};
use futures::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::pipelines::{Pipelines, reported};

const LAG_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_SHARDS: u32 = 1000;
const STARTS_AT_ONCE: usize = 16;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Request {
    pipeline: Option<String>,
    shards: Option<u32>,
    /// Without it, this invocation takes shard 0 and starts the others.
    shard: Option<u32>,
    /// The longest time to read.
    seconds: Option<u64>,
    /// A woken pipeline then leaves to its trigger what that is about to announce.
    #[serde(default)]
    sweep: bool,
}

pub async fn handle(
    pipelines: &Pipelines,
    invocation: Invocation<'_>,
    request: Request,
) -> Result<Value> {
    let (function, shards) = (invocation.function, request.shards.unwrap_or(1));
    if shards > MAX_SHARDS || request.shard.unwrap_or(0) >= shards {
        return Err(Error::invalid(format_args!(
            "`shards` must be from 1 to {MAX_SHARDS}, and `shard` below it."
        )));
    }
    let definitions = function.definitions().await?;
    let mut parts = Vec::new();
    for name in
        pipelines.chosen(&definitions, request.pipeline.clone(), [Mode::Wake, Mode::Pull])?
    {
        if definitions.pipeline(&name)?.is_running() {
            let own = request.shard.map_or(0..shards, |shard| shard..shard + 1);
            parts.extend(own.map(|shard| (name.clone(), shard)));
        }
    }
    let Some(((name, shard), others)) = parts.split_first() else { return Ok(json!({})) };
    let start = |(name, shard): &(String, u32)| {
        let part = Request { pipeline: Some(name.clone()), shard: Some(*shard), ..request };
        async move { function.invoke_again(&part).await }
    };
    let starts: Vec<_> = stream::iter(others).map(start).buffered(STARTS_AT_ONCE).collect().await;
    let time = request.seconds.map_or(Duration::MAX, Duration::from_secs);
    let pull = Pull {
        deadline: Deadline::after(time.min(invocation.working_time())),
        shard: (shards > 1).then_some((*shard, shards)),
        ..Pull::default()
    };
    let ingestor = pipelines.ingestor(function, &definitions, name).await?;
    let read = async |pull| match ingestor.spec().mode() {
        Mode::Wake if request.sweep => ingestor.sweep(&pull).await,
        Mode::Wake => ingestor.pull_beside_trigger(&pull).await,
        Mode::Pull | Mode::Push => ingestor.pull(&pull).await,
    };
    let outcome = reported(function, name, pull, read).await;
    // A run that fails does not learn its lag, and the alarm must not take that for none.
    if outcome.is_err()
        && let Ok(lag) = ingestor.lag(LAG_TIMEOUT).await
    {
        function.emit(Some(name), &[("LagRecords", Unit::Count, lag)]);
    }
    let summary = outcome?;
    // A shard that could not start is reported only now, so that it did not cost this one too.
    starts.into_iter().collect::<Result<()>>()?;
    Ok(json!(summary))
}
