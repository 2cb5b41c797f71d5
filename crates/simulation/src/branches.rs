//! Counts how often each rare branch runs, by the debug messages that the code logs there.

use std::collections::BTreeMap;
use std::fmt::{Debug, Write};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use crate::cloud::Fault;

/// A run in which one of these never happened has proved too little.
const REQUIRED: &[&str] = &[
    // Logged by the lake.
    "a batch landed though its commit reported failure",
    "another writer committed the batch",
    "a batch no longer fits the table",
    "taking over a silent claim",
    "a note does not fit the running position",
    "a file is too old to commit",
    "a rewrite landed though its commit reported failure",
    "the files that a rewrite read have changed",
    "reserved a sequence number",
    "fencing suspended writers",
    "a commit expires old snapshots",
    "a held snapshot outlives its expiry",
    "expiry has cut the ancestry, so the property gives the position",
    "earlier metadata gives the ancestry that expiry cut",
    // Seen in what the steps return.
    "a batch was trimmed",
    "a batch with no rows moved the position",
    "dead letters became rows",
    "a recreated topic stopped a run",
    "a gap after a rollback stopped a run",
    "a pull committed",
    "a deadline cut a run short",
    "a file was loaded from its middle",
    "a backfill passed files that it had",
    "a chained pipeline committed",
    "a merge's task ran in another process",
    "a merge shuffled its changes",
    "a merge removed rows",
    "files were packed",
    "retention dropped rows",
    "cleanup deleted files",
    "a view followed its input",
    "a view was recomputed",
    "a consumer went on by position",
    "a consumer went on by difference",
    "a consumer was told that its history is lost",
    "a lost slot stopped a run",
    "a database's tables stood at one commit",
    "a bad deploy was rewound",
    "a bad deploy was rebuilt",
    "rows were deleted",
    "a person was erased",
    "an amendment was repeated after a fault",
    // Done to them.
    "a transaction wrote before its table was published",
    "a commit was streamed before it was visible",
    "a crash moved the slot back",
    "the database changed a table's columns",
    "a partition was added",
    "the database left a value out",
    "the database truncated its table",
    "another engine rewrote a table",
];

#[derive(Default)]
pub struct Branches(BTreeMap<String, u64>);

impl Branches {
    pub fn add(&mut self, more: Self) {
        for (branch, count) in more.0 {
            *self.0.entry(branch).or_default() += count;
        }
    }

    pub fn required(&self) -> impl Iterator<Item = (String, u64)> {
        let faults = Fault::ALL.map(|fault| format!("fault: {fault:?}"));
        REQUIRED.iter().map(ToString::to_string).chain(faults).map(|branch| {
            let count = self.0.get(&branch).copied().unwrap_or(0);
            (branch, count)
        })
    }

    pub fn never_ran(&self) -> Vec<String> {
        self.required().filter(|(_, count)| *count == 0).map(|(branch, _)| branch).collect()
    }
}

/// Counts what this thread logs while `work` runs. With `prints`, it also prints every request.
pub async fn count<T>(prints: bool, work: impl Future<Output = T>) -> (T, Branches) {
    let counts = Arc::<Mutex<Branches>>::default();
    let counter = Counter { counts: counts.clone(), prints_since: prints.then(Instant::now) };
    let ours =
        Targets::new().with_target("frazil", if prints { Level::TRACE } else { Level::DEBUG });
    let _guard =
        tracing::subscriber::set_default(tracing_subscriber::registry().with(counter).with(ours));
    let outcome = work.await;
    (outcome, std::mem::take(&mut counts.lock()))
}

struct Counter {
    counts: Arc<Mutex<Branches>>,
    prints_since: Option<Instant>,
}

impl<S: Subscriber> Layer<S> for Counter {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let (mut message, mut details) = (String::new(), String::new());
        event.record(&mut |field: &Field, value: &dyn Debug| match field.name() {
            "message" => message = format!("{value:?}"),
            name => drop(write!(details, " {name}={value:?}")),
        });
        if let Some(start) = self.prints_since {
            println!("{:>11.3} {message}{details}", start.elapsed().as_secs_f64());
        }
        *self.counts.lock().0.entry(message).or_default() += 1;
    }
}
