//! A database of its own for each test, and runs over it.

use std::collections::BTreeMap;
use std::sync::Arc;

use frazil_base::Result;

use super::lake::{Records, Table, Values, values_of};
use crate::table::keys_of;
use crate::wire::{Connection, Session};
use crate::{
    Address, Capture, Ledger, QualifiedName, Reached, Scan, Selection, Settings, SlotRecord,
};

/// Too large for a page, and hard to compress.
pub const LARGE: &str = "(SELECT string_agg(md5(random()::text), '') FROM generate_series(1, 200))";

pub fn settings_for(url: &str) -> Settings {
    Settings {
        pipeline: "shop_in".into(),
        generation: 0,
        address: Address::new(Some(url), &[]).unwrap(),
        tables: Selection::of_list("public.*").unwrap(),
        excluded: Vec::new(),
        slot: None,
        publication: None,
        owner: url.into(),
        recipe: String::new(),
        own_recipes: Vec::new(),
        copies_first: true,
        copiers: 2,
        chunk_rows: 100,
    }
}

pub fn public(table: &str) -> QualifiedName {
    QualifiedName { schema: "public".into(), table: table.into() }
}

pub struct Site {
    pub settings: Settings,
    pub records: Arc<Records>,
    pub lake: BTreeMap<QualifiedName, Table>,
    pub application: Connection,
}

/// A capture, and what it has given since its last commit.
pub struct Run {
    pub capture: Capture,
    pub pending: BTreeMap<QualifiedName, Table>,
}

impl Site {
    pub async fn new(sql: &str) -> Self {
        Self::with_options("", sql).await
    }

    /// `options` are those of CREATE DATABASE.
    pub async fn with_options(options: &str, sql: &str) -> Self {
        let server = std::env::var("FRAZIL_TEST_POSTGRES_SOURCE").expect("the server's URL is set");
        let name = format!("test_{}", uuid::Uuid::new_v4().simple());
        let admin = settings_for(&format!("{server}/postgres"));
        session(&admin).await.query(&format!("CREATE DATABASE {name} {options}")).await.unwrap();
        let settings = settings_for(&format!("{server}/{name}"));
        let application = session(&settings).await;
        let mut site =
            Self { settings, records: Arc::default(), lake: BTreeMap::new(), application };
        site.sql(sql).await;
        site
    }

    pub async fn session(&self) -> Connection {
        session(&self.settings).await
    }

    pub async fn sql(&mut self, sql: &str) {
        self.application.query(sql).await.unwrap();
    }

    pub async fn value(&mut self, sql: &str) -> String {
        self.application.one(sql).await.unwrap().get(0).unwrap()
    }

    pub async fn record(&self) -> SlotRecord {
        self.records.load().await.unwrap().unwrap()
    }

    pub async fn open(&self) -> Result<Run> {
        let mut capture = Capture::open(&self.settings, self.records.clone()).await?.unwrap();
        let committed = |name: &QualifiedName| {
            (name.clone(), self.lake.get(name).map(|it| it.committed.clone()).unwrap_or_default())
        };
        capture.resume(capture.tables().map(committed).collect()).await?;
        Ok(Run { capture, pending: self.lake.clone() })
    }

    pub async fn commit(&mut self, run: &mut Run) {
        run.mark().await;
        self.lake = run.pending.clone();
        run.capture.acknowledge().await.unwrap();
    }

    pub async fn finish(&mut self, mut run: Run) {
        while run.poll().await != Reached::End {}
        self.commit(&mut run).await;
        run.capture.close().await;
    }

    /// One whole run, after which every table equals the database's.
    pub async fn run(&mut self) {
        self.finish(self.open().await.unwrap()).await;
        self.assert_equal().await;
    }

    /// Runs `sql` and then a run. Gives the letters of the changes that table `t` took.
    pub async fn after(&mut self, sql: &str) -> String {
        let before = self.lake.get(&public("t")).map_or(0, |table| table.ops.len());
        self.sql(sql).await;
        self.run().await;
        self.lake[&public("t")].ops[before..].to_owned()
    }

    pub async fn failure(&self) -> String {
        self.open().await.err().expect("the run fails").to_string()
    }

    pub fn rows(&self, table: &str) -> Vec<&Values> {
        self.lake[&public(table)].rows.values().collect()
    }

    pub fn column(&self, table: &str, column: &str) -> Vec<&str> {
        self.rows(table).iter().map(|row| row[column].as_deref().unwrap_or("NULL")).collect()
    }

    pub async fn assert_equal(&mut self) {
        let record = self.record().await;
        for name in record.offsets.keys().map(|name| QualifiedName::parse(name).unwrap()) {
            let table = &self.lake[&name];
            let mark = table.committed.mark.as_deref();
            let whole = Settings { chunk_rows: usize::MAX, ..self.settings.clone() };
            let mut scan = Scan::open(&whole, Some(&record.names), &name, mark).await.unwrap();
            let mut expected = BTreeMap::new();
            while let Some(rows) = scan.next().await.unwrap() {
                let keys = keys_of(&rows, scan.columns().key()).into_iter().enumerate();
                expected.extend(keys.map(|(row, key)| (key, values_of(&rows, row))));
            }
            scan.close().await;
            for key in expected.keys().chain(table.rows.keys()) {
                assert_eq!(table.rows.get(key), expected.get(key), "{name} at {key:?}");
            }
        }
    }
}

impl Run {
    pub async fn poll(&mut self) -> Reached {
        let (batches, reached) = self.capture.poll().await.unwrap();
        for batch in batches {
            self.pending.entry(batch.table.clone()).or_default().take(&batch);
        }
        reached
    }

    pub async fn mark(&mut self) {
        for (name, mark) in self.capture.marks().await.unwrap() {
            self.pending.entry(name).or_default().committed.mark = Some(mark);
        }
    }

    pub fn ops(&self) -> &str {
        self.pending.get(&public("t")).map_or("", |table| &table.ops)
    }

    pub async fn poll_until_copied(&mut self, rows: usize) {
        while self.ops().matches('R').count() < rows {
            assert_ne!(self.poll().await, Reached::End);
        }
    }
}

async fn session(settings: &Settings) -> Connection {
    let mut connection = Connection::open(&settings.address, Session::Queries).await.unwrap();
    connection.query("SET search_path = public").await.unwrap();
    connection
}
