//! One process's link to the cloud. Every request takes time, and may meet a fault.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use frazil_base::{Env, Error, Result};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tracing::{debug, trace};

use super::faults::Fault;
use super::shared::{Cloud, VirtualClock};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Request {
    Get,
    List,
    Put,
    Delete,
    Load,
    Swap,
    /// Moves the consumer group's offsets, or a slot.
    Acknowledge,
}

impl Request {
    /// Those of S3 and Glue, give or take a quarter.
    fn latency_ms(self) -> u64 {
        match self {
            Self::Get | Self::Acknowledge => 20,
            Self::List | Self::Put | Self::Delete | Self::Load => 40,
            Self::Swap => 100,
        }
    }

    fn writes(self) -> bool {
        matches!(self, Self::Put | Self::Delete | Self::Swap | Self::Acknowledge)
    }
}

#[derive(Clone)]
pub struct Process {
    pub(super) cloud: Arc<Cloud>,
    name: u16,
    death: CancellationToken,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    suspended_until: Option<CancellationToken>,
    throttled_until: Option<Instant>,
    stalls_at_commit: bool,
    requests: u64,
}

impl fmt::Debug for Process {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "process {}", self.name)
    }
}

impl Process {
    /// A new process, with its own clock.
    pub(super) fn new(cloud: &Arc<Cloud>, skew_ms: i64) -> (Self, Env) {
        let process = Self {
            cloud: cloud.clone(),
            name: cloud.dice.between(1000..=9999) as u16,
            death: CancellationToken::new(),
            state: Arc::default(),
        };
        let clock = Arc::new(VirtualClock { skew_ms, ..cloud.clock });
        (process, Env::deterministic(clock, cloud.dice.clone()))
    }

    /// `None` if the process dies first.
    pub async fn run<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        self.death.run_until_cancelled(work).await
    }

    /// Suspends the process when its next commit has passed every check and is about to be sent.
    pub fn set_stalls_at_commit(&self, stalls: bool) {
        self.state.lock().stalls_at_commit = stalls;
    }

    pub fn requests(&self) -> u64 {
        self.state.lock().requests
    }

    pub(super) async fn send<T: Send + 'static>(
        &self,
        request: Request,
        target: &str,
        effect: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        self.until_awake().await;
        let (dice, fault) = (&self.cloud.dice, self.fault_for(request));
        let latency = request.latency_ms();
        let one_way = dice.millis(latency * 3 / 4..=latency * 5 / 4) / 2;
        match fault {
            Some(Fault::DeathBefore) => self.death.cancel(),
            Some(Fault::SuspensionBefore) => self.suspend(),
            Some(Fault::Slowness) => sleep(dice.millis(200..=4_000)).await,
            _ => {}
        }
        self.until_awake().await;
        sleep(one_way).await;
        self.cloud.record((self.name, request, target));
        trace!(process = self.name, ?request, target, ?fault);

        let cloud = self.cloud.clone();
        let effect = async move {
            let outcome = effect.await;
            if matches!(request, Request::Swap | Request::Delete | Request::Acknowledge) {
                cloud.changed.notify_one();
            }
            outcome
        };
        let outcome = match fault {
            Some(Fault::Error | Fault::Throttling) => Err(Error::unavailable("503")),
            Some(Fault::LateArrival) => {
                let longest_ms = dice.pick(&[300, 3_000, 30_000]);
                let delay = sleep(dice.millis(1..=longest_ms));
                tokio::spawn(async move {
                    delay.await;
                    effect.await
                });
                Err(Error::unavailable("timed out"))
            }
            Some(Fault::LostReply) => effect.await.and(Err(Error::unavailable("504"))),
            _ => effect.await,
        };
        match fault {
            Some(Fault::DeathAfter) => self.death.cancel(),
            Some(Fault::SuspensionAfter) => self.suspend(),
            _ => {}
        }
        sleep(one_way).await;
        self.until_awake().await;
        outcome
    }

    /// For the faults that only certain requests can meet.
    pub(super) fn meets(&self, fault: Fault) -> bool {
        let meets = self.cloud.weather.lock().has(fault) && self.cloud.dice.one_in(8);
        if meets {
            debug!("fault: {fault:?}");
        }
        meets
    }

    fn fault_for(&self, request: Request) -> Option<Fault> {
        let mut state = self.state.lock();
        state.requests += 1;
        if request == Request::Swap && std::mem::take(&mut state.stalls_at_commit) {
            return Some(Fault::SuspensionBefore);
        }
        if state.throttled_until.is_some_and(|until| Instant::now() < until) {
            return Some(Fault::Error);
        }
        let weight = if request == Request::Swap { 10 } else { 1 };
        let fault = self.cloud.weather.lock().strike(&self.cloud.dice, weight)?;
        match fault {
            Fault::FalseConflict | Fault::LostHint => return None,
            Fault::LostReply | Fault::LateArrival if !request.writes() => return None,
            Fault::Throttling => {
                state.throttled_until = Some(Instant::now() + Duration::from_millis(300));
            }
            _ => {}
        }
        debug!("fault: {fault:?}");
        Some(fault)
    }

    fn suspend(&self) {
        self.state.lock().suspended_until = Some(self.cloud.alarm.lock().clone());
    }

    pub(super) async fn until_awake(&self) {
        let alarm = self.state.lock().suspended_until.clone();
        if let Some(alarm) = alarm {
            alarm.cancelled().await;
        }
        if self.death.is_cancelled() {
            std::future::pending().await
        }
    }
}
