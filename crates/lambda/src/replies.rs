//! Work done by another invocation, whose result comes back through the lake.
//!
//! A queued invocation gives its caller nothing, not even its death. So it rewrites its reply
//! every few seconds while it works, and one that falls silent counts as lost.

use std::pin::pin;
use std::time::Duration;

use frazil_base::stored::Stored;
use frazil_base::{Error, Result};
use frazil_lake::{Kind, Lake};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use uuid::Uuid;

const BEAT_INTERVAL: Duration = Duration::from_secs(5);
const POLL_INTERVAL: Duration = Duration::from_millis(500);
const MAX_SILENCE: Duration = Duration::from_secs(30);
/// Where one piece of work reports.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ReplyTo(Uuid);

#[derive(Serialize, Deserialize)]
struct Reply<T> {
    beat: u64,
    outcome: Option<Result<T, String>>,
}

impl<T: Serialize + DeserializeOwned> Stored for Reply<T> {
    const NAME: &'static str = "reply to a task";
    const FORMAT: u32 = Kind::Reply.format();
}

impl ReplyTo {
    pub fn new(lake: &Lake) -> Self {
        Self(lake.env().uuid())
    }

    /// Does the work, and reports on it.
    pub async fn send<T: Serialize + DeserializeOwned>(
        self,
        lake: &Lake,
        work: impl Future<Output = Result<T>>,
    ) -> Result<()> {
        let (mut work, mut reply) = (pin!(work), Reply { beat: 0, outcome: None });
        loop {
            lake.store(&self.uri(lake), &reply).await?;
            if let Some(outcome) = reply.outcome {
                return outcome.map(drop).map_err(Error::unavailable);
            }
            let outcome = tokio::time::timeout(BEAT_INTERVAL, &mut work).await.ok();
            reply.outcome = outcome.map(|outcome| outcome.map_err(|error| error.to_string()));
            reply.beat += 1;
        }
    }

    /// Waits for the result. Work that failed or was lost gives `Unavailable`.
    pub async fn receive<T: Serialize + DeserializeOwned>(self, lake: &Lake) -> Result<T> {
        let (mut last_beat, mut heard) = (None, Instant::now());
        while heard.elapsed() < MAX_SILENCE {
            tokio::time::sleep(POLL_INTERVAL).await;
            let Some(Reply { beat, outcome }) = lake.load(&self.uri(lake)).await? else { continue };
            if let Some(outcome) = outcome {
                return outcome.map_err(Error::unavailable);
            }
            if last_beat.replace(beat) != Some(beat) {
                heard = Instant::now();
            }
        }
        Err(Error::unavailable(format_args!("an invocation was silent for {MAX_SILENCE:?}")))
    }

    fn uri(self, lake: &Lake) -> String {
        lake.path(Kind::Reply, format_args!("{}.json", self.0))
    }
}

#[cfg(test)]
mod tests {
    use frazil_base::{Env, ErrorKind};
    use tokio::time::{sleep, timeout};

    use super::*;

    async fn exchange(work: impl Future<Output = Result<u32>>, killed_after: u64) -> Result<u32> {
        let lake = Lake::in_memory(Env::system());
        let reply = ReplyTo::new(&lake);
        let worker = timeout(Duration::from_secs(killed_after), reply.send(&lake, work));
        tokio::join!(worker, reply.receive(&lake)).1
    }

    async fn slow_work() -> Result<u32> {
        sleep(10 * MAX_SILENCE).await;
        Ok(7)
    }

    #[tokio::test(start_paused = true)]
    async fn slow_work_is_waited_for() {
        assert_eq!(exchange(slow_work(), 900).await.unwrap(), 7);
    }

    #[tokio::test(start_paused = true)]
    async fn killed_work_counts_as_lost() {
        let error = exchange(slow_work(), 60).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unavailable);
        assert!(error.to_string().contains("silent"), "{error}");
    }

    #[tokio::test(start_paused = true)]
    async fn a_failure_comes_back_with_its_cause() {
        let error = exchange(async { Err(Error::denied("no access")) }, 900).await.unwrap_err();
        assert_eq!(error.to_string(), "no access");
    }
}
