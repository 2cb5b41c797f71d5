//! The clients of a process. Each has threads and descriptors, so all pipelines share a few.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use frazil_base::{Context, Result};
use frazil_definitions::KafkaSource;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::client::Client;

/// Those that are idle or closing count too.
const MOST_OPEN: usize = 32;
/// Fewer, so that whoever needs a new client finds one that can be closed.
const MOST_IN_USE: usize = 24;
/// A cluster that is down leaves clients for the others.
const MOST_IN_USE_A_CLUSTER: usize = 16;
/// An MSK token lasts 15 minutes, also while a function is frozen and nothing renews it.
const LONGEST_IAM_REUSE_MS: i64 = 600_000;

static SHARED: Mutex<Weak<Pool>> = Mutex::new(Weak::new());

pub(super) struct Pool {
    open: Arc<Semaphore>,
    in_use: Arc<Semaphore>,
    in_use_by_cluster: Mutex<BTreeMap<String, Arc<Semaphore>>>,
    /// The longest idle come first.
    idle: Mutex<Vec<Client>>,
}

/// A client that failed is dropped and not given back, so that the next reads its secrets anew.
pub(super) struct Lease {
    pub client: Client,
    pool: Arc<Pool>,
    _turns: [OwnedSemaphorePermit; 2],
}

impl Pool {
    /// It lasts while any pipeline has it.
    pub fn shared() -> Arc<Self> {
        let mut shared = SHARED.lock();
        let pool = shared.upgrade().unwrap_or_else(Self::new);
        *shared = Arc::downgrade(&pool);
        pool
    }

    fn new() -> Arc<Self> {
        let [open, in_use] = [MOST_OPEN, MOST_IN_USE].map(|most| Arc::new(Semaphore::new(most)));
        Arc::new(Self { open, in_use, in_use_by_cluster: Mutex::default(), idle: Mutex::default() })
    }

    /// A client belongs to one consumer group, which only matters for that group's offsets.
    pub async fn take(
        self: &Arc<Self>,
        source: &KafkaSource,
        needs_group: bool,
        now_ms: i64,
    ) -> Result<Lease> {
        let address = source.cluster.bootstrap_servers().unwrap_or_default().to_owned();
        let new = || Arc::new(Semaphore::new(MOST_IN_USE_A_CLUSTER));
        let of_cluster = self.in_use_by_cluster.lock().entry(address).or_insert_with(new).clone();
        let _turns = [permit(&of_cluster).await?, permit(&self.in_use).await?];
        let serves = |client: &Client| {
            let own = &client.source;
            (&own.cluster, own.isolation) == (&source.cluster, source.isolation)
                && (!needs_group || own.group_id == source.group_id)
        };
        let (found, room) = {
            let mut idle = self.idle.lock();
            idle.retain(|it| {
                it.source.cluster.msk_iam.is_none() || now_ms - it.made_ms < LONGEST_IAM_REUSE_MS
            });
            let found = idle.iter().rposition(serves).map(|index| idle.remove(index));
            let room =
                found.is_none().then(|| self.open.clone().try_acquire_owned().ok()).flatten();
            if found.is_none() && room.is_none() && !idle.is_empty() {
                idle.remove(0);
            }
            (found, room)
        };
        let client = match (found, room) {
            (Some(client), _) => client,
            (None, Some(room)) => Client::connect(source, now_ms, room).await?,
            (None, None) => Client::connect(source, now_ms, permit(&self.open).await?).await?,
        };
        Ok(Lease { client, pool: self.clone(), _turns })
    }
}

async fn permit(of: &Arc<Semaphore>) -> Result<OwnedSemaphorePermit> {
    of.clone().acquire_owned().await.or_internal("Kafka's clients")
}

impl Lease {
    pub fn give_back(self) {
        self.pool.idle.lock().push(self.client);
    }
}

#[cfg(test)]
mod tests {
    use frazil_definitions::Definitions;

    use super::*;
    use crate::EmbeddedBroker;

    fn source(address: &str, options: &str) -> KafkaSource {
        let script = format!(
            "CREATE TABLE s WITH (connector = 'kafka', bootstrap_servers = '{address}',
               topic = 't', format = 'json', {options});
             INSERT INTO n.t SELECT * FROM s"
        );
        let spec = Definitions::from_script(&script).unwrap().ingest_spec("t").unwrap();
        spec.kafka().unwrap().clone()
    }

    #[tokio::test]
    async fn a_client_is_not_used_again_once_its_iam_token_may_have_run_out() {
        let (pool, source) = (Pool::new(), source("127.0.0.1:9", "auth = 'msk_iam'"));
        let mut made = Vec::new();
        for minute in [0, 9, 16, 17] {
            let lease = pool.take(&source, true, minute * 60_000).await.unwrap();
            made.push(lease.client.made_ms / 60_000);
            // It stays open: closing would poll it, and so ask this machine for credentials.
            std::mem::forget(lease.client.connection.clone());
            lease.give_back();
        }
        assert_eq!(made, [0, 0, 16, 16]);
    }

    #[tokio::test]
    async fn any_number_of_groups_take_turns_with_a_bounded_number_of_clients() {
        let (pool, broker) = (Pool::new(), EmbeddedBroker::start().unwrap());
        let of_group = |group: usize| source(broker.address(), &format!("group_id = 'g{group}'"));
        for needs_group in [false, true] {
            for group in 0..MOST_OPEN + 3 {
                let lease = pool.take(&of_group(group), needs_group, 0).await.unwrap();
                let own = format!("g{}", if needs_group { group } else { 0 });
                assert_eq!(lease.client.source.group_id, Some(own));
                lease.give_back();
            }
            assert_eq!(pool.idle.lock().len(), if needs_group { MOST_OPEN } else { 1 });
        }
    }
}
