//! A connection to a cluster. Partitions are assigned by hand, so it never joins a group.

use std::sync::Arc;
use std::time::{Duration, Instant};

use frazil_base::aws::{AwsIdentity, AwsSettings};
use frazil_base::{Context, Error, Result, resolve_references};
use frazil_definitions::KafkaSource;
use parking_lot::Mutex;
use rdkafka::client::OAuthToken;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::{ClientConfig, ClientContext, Offset, TopicPartitionList};
use tokio::runtime::Handle;
use tokio::sync::OwnedSemaphorePermit;

use super::broker::PartitionOffsets;

/// A source may override these.
const DEFAULTS: [(&str, &str); 6] = [
    ("client.id", "frazil"),
    ("fetch.wait.max.ms", "100"),
    ("fetch.queue.backoff.ms", "5"),
    ("fetch.max.bytes", "16777216"),
    ("queued.max.messages.kbytes", "16384"),
    ("session.timeout.ms", "10000"),
];

const REQUIRED: [(&str, &str); 6] = [
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("enable.partition.eof", "true"),
    ("auto.offset.reset", "error"),
    ("allow.auto.create.topics", "false"),
    ("enable.metrics.push", "false"),
];

pub(super) struct Client {
    pub connection: Arc<Connection>,
    /// The one that it was made for.
    pub source: KafkaSource,
    pub made_ms: i64,
}

pub(super) struct Connection {
    pub consumer: BaseConsumer<Callbacks>,
    /// As written, so that it shows no secret.
    address: String,
    /// Dropped last, so that it counts until it is closed.
    _room: OwnedSemaphorePermit,
}

pub(super) struct Callbacks {
    msk_iam: Option<(AwsIdentity, Handle)>,
    /// What librdkafka last said about a failure. Its error codes alone say little.
    last_reason: Mutex<Option<String>>,
}

impl Client {
    pub async fn connect(
        source: &KafkaSource,
        made_ms: i64,
        _room: OwnedSemaphorePermit,
    ) -> Result<Self> {
        let mut config = ClientConfig::new();
        let own = source.cluster.properties.resolved().await?;
        let own = own.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let group = resolve_references(source.group_id.as_deref().unwrap_or("frazil")).await?;
        let reading = [("isolation.level", source.isolation.level()), ("group.id", group.as_str())];
        for (name, value) in DEFAULTS.into_iter().chain(own).chain(REQUIRED).chain(reading) {
            config.set(name, value);
        }
        if needs_system_authorities(&config) {
            config.set("ssl.ca.location", "probe");
        }
        let region = match source.cluster.msk_iam.as_ref().and_then(|iam| iam.region.as_ref()) {
            Some(region) => Some(resolve_references(region).await?),
            None => None,
        };
        let msk_iam = source.cluster.msk_iam.as_ref().map(|_| {
            let settings = AwsSettings { region, ..AwsSettings::default() };
            (AwsIdentity::new(settings), Handle::current())
        });
        let callbacks = Callbacks { msk_iam, last_reason: Mutex::default() };
        let consumer = config.create_with_context(callbacks).map_err(|error| match error {
            // The library's text repeats the value, which may be a secret.
            KafkaError::ClientConfig(_, _, name, _) => {
                Error::invalid(format_args!("Kafka's client refuses the property '{name}' or its value. Correct it in the source."))
            }
            other => Error::invalid(format_args!("cannot start Kafka's client: {other}")).caused_by(other),
        })?;
        let address = source.cluster.bootstrap_servers().unwrap_or_default().to_owned();
        let connection = Arc::new(Connection { consumer, address, _room });
        Ok(Self { connection, source: source.clone(), made_ms })
    }

    pub(super) async fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let connection = self.connection.clone();
        tokio::task::spawn_blocking(move || work(&connection))
            .await
            .or_internal("Kafka's client")?
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        // Closing waits for the broker, so another thread gets the last reference.
        let connection = self.connection.clone();
        std::thread::spawn(move || {
            while Arc::strong_count(&connection) > 1 {
                std::thread::sleep(Duration::from_millis(10));
            }
        });
    }
}

impl Connection {
    /// Asks until the timeout. Between attempts it serves the callbacks, which supply tokens and
    /// tell a refusal from an outage. No partition may be assigned.
    pub fn patiently<T>(
        &self,
        timeout: Duration,
        request: impl Fn(Duration) -> KafkaResult<T>,
    ) -> Result<T> {
        let (began, mut wait) = (Instant::now(), Duration::from_millis(500));
        let mut failure = None;
        loop {
            // Polling also gives `None` for each callback that it served.
            for _ in 0..64 {
                if let Some(Err(error)) = self.consumer.poll(Duration::ZERO)
                    && self.is_refusal(&error)
                {
                    return Err(self.failure(error));
                }
            }
            let left = timeout.saturating_sub(began.elapsed());
            match failure {
                Some(error) if left.is_zero() || self.is_refusal(&error) => {
                    return Err(self.failure(error));
                }
                _ => {}
            }
            match request(wait.min(left).max(Duration::from_millis(100))) {
                Ok(answer) => return Ok(answer),
                Err(error) => failure = Some(error),
            }
            std::thread::sleep(wait.min(left) / 10);
            wait *= 2;
        }
    }

    fn is_refusal(&self, error: &KafkaError) -> bool {
        use Code::*;
        // TLS 1.3 refuses a client's certificate after the handshake, as a failure of transport.
        let is_alert = |reason: &String| reason.contains("SSL alert number");
        self.consumer.context().last_reason.lock().as_ref().is_some_and(is_alert)
            || matches!(
                error.rdkafka_error_code(),
                Some(
                    Authentication
                        | SSL
                        | SaslAuthenticationFailed
                        | UnsupportedSASLMechanism
                        | TopicAuthorizationFailed
                        | ClusterAuthorizationFailed
                )
            )
    }

    pub(super) fn failure(&self, error: KafkaError) -> Error {
        let is_refusal = self.is_refusal(&error);
        let reason = self.consumer.context().last_reason.lock().take();
        let cause = reason
            .or_else(|| error.rdkafka_error_code().map(|code| code.to_string()))
            .unwrap_or_else(|| error.to_string());
        let address = &self.address;
        match is_refusal {
            true => Error::denied(format_args!(
                "Kafka at {address} refuses this client: {cause}. Check the source's credentials, certificates and permissions."
            )),
            false => Error::unavailable(format_args!(
                "cannot read from Kafka at {address}: {cause}. Check the address and 'security.protocol', and that the broker is up. Nothing is lost."
            )),
        }
        .caused_by(error)
    }
}

/// OpenSSL is linked in, and by itself looks for authorities where no distribution keeps them.
fn needs_system_authorities(config: &ClientConfig) -> bool {
    ["ssl.ca.location", "ssl.ca.pem"].iter().all(|name| config.get(name).is_none())
        && ["SSL_CERT_FILE", "SSL_CERT_DIR"].iter().all(|name| std::env::var_os(name).is_none())
}

pub(super) fn listed(
    topic: &str,
    offsets: impl IntoIterator<Item = (i32, Offset)>,
) -> Result<TopicPartitionList> {
    if topic.contains('\0') {
        return Err(Error::invalid("a topic's name cannot hold a NUL"));
    }
    let mut list = TopicPartitionList::new();
    for (partition, offset) in offsets {
        list.add_partition_offset(topic, partition, offset)
            .or_internal("cannot list partitions")?;
    }
    Ok(list)
}

pub(super) fn offsets_in(list: &TopicPartitionList) -> PartitionOffsets {
    let elements = list.elements();
    let known = elements.iter().filter_map(|element| match element.offset() {
        Offset::Offset(offset) => Some((element.partition(), frazil_base::Offset(offset))),
        _ => None,
    });
    known.collect()
}

impl ClientContext for Callbacks {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = true;

    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!(facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        tracing::debug!(%error, reason, "Kafka's client");
        if !matches!(error.rdkafka_error_code(), Some(Code::AllBrokersDown | Code::PartitionEOF)) {
            *self.last_reason.lock() = Some(reason.to_owned());
        }
    }

    fn generate_oauth_token(
        &self,
        _: Option<&str>,
    ) -> Result<OAuthToken, Box<dyn std::error::Error>> {
        let (identity, runtime) =
            self.msk_iam.as_ref().ok_or("OAUTHBEARER works with MSK's IAM only")?;
        // A thread of its own, since the caller may be one that must not block on the runtime.
        let made = std::thread::scope(|scope| {
            scope.spawn(|| runtime.block_on(identity.msk_iam_token())).join()
        });
        let token = made.map_err(|_| "the process is stopping")??;
        Ok(OAuthToken {
            token: token.token.expose().to_owned(),
            principal_name: "frazil".into(),
            lifetime_ms: token.expires_at_ms,
        })
    }
}

impl ConsumerContext for Callbacks {}
