//! What one history has produced and defined so far, and the cloud that it runs on.

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use frazil_definitions::Definitions;
use frazil_lake::catalog::TableName;
use frazil_lake::storage::Storage;
use frazil_lake::{Table, TableKind};

use crate::cloud::Cloud;
use crate::dice::Dice;
use crate::entry::Entry;
use crate::plan::{Intake, NAMESPACE, PIPELINE, Plan};
use crate::topic::Topic;

/// Where the files of a backfill arrive.
pub const EXPORTS: &str = "s3://exports/events";

pub struct Model {
    pub cloud: Arc<Cloud>,
    pub plan: Plan,
    pub topic: RefCell<Topic>,
    /// Set once the faults have stopped and their victims are done. No job may fail after that.
    pub is_calm: Cell<bool>,
    /// The file that grows, under [`Intake::File`].
    pub file: PathBuf,
    /// How often the operator has reset the source.
    resets: Cell<u32>,
    definitions: RefCell<Arc<Definitions>>,
    _file_lock: Option<File>,
}

impl Model {
    pub fn new(seed: u64) -> Result<Self> {
        let cloud = Cloud::new(seed);
        let plan = Plan::draw(&cloud.dice);
        // The path is the source's name, so a replay needs the same one. Histories take turns at it.
        let name = format!("frazil-simulation-{}.jsonl", seed % 8);
        let file = std::env::temp_dir().canonicalize()?.join(name);
        let file_lock = (plan.intake == Intake::File).then(|| locked(&file)).transpose()?;
        *cloud.weather.lock() = plan.weather.clone();
        let topic = match plan.intake {
            Intake::File => Topic::of_files(format!("{PIPELINE}:file:{}", file.display())),
            Intake::Backfill => Topic::of_files(format!("{PIPELINE}:backfill:files")),
            _ => Topic::new(1 + cloud.dice.index(3)),
        };
        let definitions = Arc::new(plan.definitions(0, false)?).into();
        let (is_calm, resets) = Default::default();
        Ok(Self {
            cloud,
            plan,
            topic: topic.into(),
            is_calm,
            file,
            resets,
            definitions,
            _file_lock: file_lock,
        })
    }

    pub fn dice(&self) -> &Dice {
        &self.cloud.dice
    }

    /// Produces a record for each time, and puts them all where a run will find them.
    pub async fn produce(&self, times_ms: &[i64]) -> Result<()> {
        let first = self.topic.borrow().entries.len();
        for time_ms in times_ms {
            self.topic.borrow_mut().produce(&self.plan, self.dice(), *time_ms);
        }
        let lines = |from: usize| -> String {
            let line = |entry: &Entry| entry.text(self.plan.envelope()) + "\n";
            self.topic.borrow().entries[from..].iter().map(line).collect()
        };
        match self.plan.intake {
            Intake::File => std::fs::write(&self.file, lines(0))?,
            Intake::Backfill => {
                let uri = format!("{EXPORTS}/{first:04}.jsonl");
                self.cloud.storage.put(&uri, lines(first).into()).await?;
            }
            _ => self.change_topic(|_| {}),
        }
        Ok(())
    }

    pub fn change_topic(&self, change: impl FnOnce(&mut Topic)) {
        let (mut topic, mut kafka) = (self.topic.borrow_mut(), self.cloud.kafka.lock());
        change(&mut topic);
        (kafka.generation, kafka.partitions) = (topic.generation, topic.records(&self.plan));
    }

    pub fn definitions(&self) -> Arc<Definitions> {
        self.definitions.borrow().clone()
    }

    /// The same with the mended query, which only replays use.
    pub fn mended_definitions(&self) -> Result<Arc<Definitions>> {
        Ok(Arc::new(self.plan.definitions(self.resets.get(), true)?))
    }

    pub fn reset_source(&self) -> Result<()> {
        self.resets.set(self.topic.borrow().generation);
        self.definitions.replace(Arc::new(self.plan.definitions(self.resets.get(), false)?));
        Ok(())
    }

    /// Whether the topic was recreated, and the operator has yet to reset the source.
    pub fn awaits_reset(&self) -> bool {
        self.resets.get() < self.topic.borrow().generation
    }

    /// As they are now, each before any that is computed from it.
    pub async fn tables(&self) -> Result<Vec<Table>> {
        let (lake, mut tables) = (&self.cloud.direct, Vec::new());
        for namespace in [NAMESPACE, &TableName::helper_namespace(NAMESPACE)] {
            for name in lake.catalog().list_tables(namespace).await? {
                tables.push(lake.existing_table(&name).await?);
            }
        }
        tables.sort_by_key(|table| match table.kind() {
            TableKind::View => 2,
            TableKind::ViewState => 1,
            _ => 0,
        });
        Ok(tables)
    }
}

fn locked(path: &Path) -> Result<File> {
    let file = File::options().create(true).append(true).open(path)?;
    file.lock()?;
    Ok(file)
}
