//! A broker inside the process, and a producer, for the demo and for tests.

use std::sync::mpsc;
use std::time::Duration;

use frazil_base::{Context, Error, Result};
use parking_lot::Mutex;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer as _, ProducerContext};
use rdkafka::{ClientConfig, ClientContext};

type NewTopic = (String, i32, mpsc::Sender<Result<()>>);

/// Speaks Kafka's protocol on a loopback port, and keeps the last 5 MiB of each partition.
pub struct EmbeddedBroker {
    address: String,
    /// The cluster cannot leave the thread that made it, and ends when this is dropped.
    requests: mpsc::Sender<NewTopic>,
}

impl EmbeddedBroker {
    pub fn start() -> Result<Self> {
        const FAILED: &str = "cannot start the embedded broker";
        let (started, address) = mpsc::channel();
        let (requests, topics) = mpsc::channel::<NewTopic>();
        std::thread::spawn(move || {
            let cluster = MockCluster::new(1);
            let _ = started
                .send(cluster.as_ref().map(MockCluster::bootstrap_servers).map_err(Clone::clone));
            let Ok(cluster) = cluster else { return };
            for (name, partitions, answer) in topics {
                let _ = answer.send(
                    cluster
                        .create_topic(&name, partitions, 1)
                        .or_invalid(format_args!("topic {name}")),
                );
            }
        });
        Ok(Self { address: address.recv().or_internal(FAILED)?.or_internal(FAILED)?, requests })
    }

    pub fn address(&self) -> &str {
        &self.address
    }

    pub fn create_topic(&self, name: &str, partitions: i32) -> Result<()> {
        let (answer, answered) = mpsc::channel();
        let _ = self.requests.send((name.to_owned(), partitions, answer));
        answered.recv().or_internal("the embedded broker has ended")?
    }
}

/// Its calls may block.
pub struct Producer(BaseProducer<Deliveries>);

#[derive(Default)]
struct Deliveries {
    failure: Mutex<Option<KafkaError>>,
}

impl ClientContext for Deliveries {}

impl ProducerContext for Deliveries {
    type DeliveryOpaque = ();

    fn delivery(&self, outcome: &DeliveryResult<'_>, (): ()) {
        if let Err((error, _)) = outcome {
            *self.failure.lock() = Some(error.clone());
        }
    }
}

impl Producer {
    pub fn connect(address: &str) -> Result<Self> {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", address).set("message.timeout.ms", "30000");
        // Keeps the order of a key's records when a request is repeated.
        config.set("max.in.flight", "1").set("enable.metrics.push", "false");
        config
            .create_with_context(Deliveries::default())
            .map(Self)
            .or_invalid("cannot start Kafka's producer")
    }

    /// Without a partition, the key chooses one.
    pub fn send(
        &self,
        topic: &str,
        partition: Option<i32>,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
    ) -> Result<()> {
        let mut record = BaseRecord { partition, key, payload: value, ..BaseRecord::to(topic) };
        loop {
            self.0.poll(Duration::ZERO);
            match self.0.send(record) {
                Ok(()) => return Ok(()),
                Err((KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull), refused)) => {
                    record = refused
                }
                Err((error, _)) => return Err(undelivered(&error)),
            }
            self.0.poll(Duration::from_millis(10));
        }
    }

    /// Returns once the broker has everything that was sent.
    pub fn flush(&self) -> Result<()> {
        let flushed = self.0.flush(Duration::from_secs(40));
        self.0
            .context()
            .failure
            .lock()
            .take()
            .or(flushed.err())
            .map_or(Ok(()), |error| Err(undelivered(&error)))
    }
}

fn undelivered(error: &KafkaError) -> Error {
    Error::unavailable(format_args!(
        "cannot send to Kafka: {error}. Check the address, and that the topic exists."
    ))
}
