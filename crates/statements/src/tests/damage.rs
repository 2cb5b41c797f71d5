//! Damages an object of each kind in the registry, by deletion and by truncation, and repairs it.

use std::collections::BTreeMap;
use std::fs;
use std::panic::AssertUnwindSafe;
use std::path::{Path, PathBuf};

use frazil_base::{Error, Result};
use frazil_compact::{Options, compact, merge_all};
use frazil_ingest::{EmbeddedBroker, Producer, Pull};
use frazil_lake::catalog::TableName;
use frazil_lake::{Depth, Kind, Table};
use frazil_streams::{Consumer, Start};
use futures::FutureExt;

use super::*;
use crate::{RepairOptions, StatusOptions, faults, repair, status};

const SCRIPT: &str = "
    CREATE TABLE events (id BIGINT) WITH (connector = 'kafka', bootstrap_servers = '127.0.0.1:9',
      topic = 'events', format = 'json');
    CREATE STREAMING PIPELINE p AS INSERT INTO web.events SELECT * FROM events;
    CREATE TABLE late (id BIGINT) WITH (connector = 'kafka', bootstrap_servers = '127.0.0.1:9',
      topic = 'late', format = 'json', 'source.offset' = 'latest');
    CREATE STREAMING PIPELINE late AS INSERT INTO web.late SELECT * FROM late;
    CREATE STREAMING PIPELINE gone AS INSERT INTO web.gone SELECT * FROM events;
    CREATE STREAMING PIPELINE old AS INSERT INTO web.old SELECT * FROM events;
    CREATE MATERIALIZED VIEW shop.counts AS
      SELECT status, count(DISTINCT id) AS n FROM shop.orders GROUP BY status;";
const QUERIES: &str = "
    SELECT count(*), sum(id) FROM web.events;
    SELECT count(*), sum(id) FROM web.late;
    SELECT status, count(*), sum(id) FROM shop.orders GROUP BY 1 ORDER BY 1;
    SELECT status, count(*), sum(id) FROM shop.orders_live GROUP BY 1 ORDER BY 1;
    SELECT status, n FROM shop.counts ORDER BY 1;";
/// What the sources hold, by those queries.
const ROWS: [&str; 8] =
    ["6,15", "1,7", "new,19,190", "paid,1,0", "new,19,190", "paid,1,0", "new,19", "paid,1"];
const WHOLE: &str = "is lost.";

/// What must happen to one object.
struct Case {
    uri: String,
    /// What `repair` says after a deletion. `None` where nothing names the object, so that it
    /// cannot be missed.
    deleted: Option<&'static str>,
    /// `None` where its content is never read.
    truncated: Option<&'static str>,
}

struct Site {
    folder: tempfile::TempDir,
    _broker: EmbeddedBroker,
}

fn name(text: &str) -> TableName {
    let (namespace, name) = text.split_once('.').unwrap();
    TableName::new(namespace, name)
}

impl Site {
    fn root(&self) -> PathBuf {
        self.folder.path().canonicalize().unwrap().join("lake")
    }

    /// As a new process sees it.
    async fn open(&self) -> Lake {
        Lake::open(self.root().to_str().unwrap(), None).await.unwrap()
    }

    async fn new() -> Self {
        let broker = EmbeddedBroker::start().unwrap();
        let script = [KEYED, SCRIPT].concat().replace("127.0.0.1:9", broker.address());
        ["events", "late", "cdc"].iter().for_each(|topic| broker.create_topic(topic, 1).unwrap());
        let producer = Producer::connect(broker.address()).unwrap();
        let site = Self { folder: tempfile::tempdir().unwrap(), _broker: broker };
        let lake = site.open().await;
        apply(&lake, &script).await;
        for ids in [["0", "\"bad\"", "1", "2"], ["3", "4", "\"worse\"", "5"]] {
            for value in ids.map(|id| format!(r#"{{"id":{id}}}"#)) {
                producer.send("events", Some(0), None, Some(value.as_bytes())).unwrap();
            }
            producer.flush().unwrap();
            ingestor(&lake, "p").await.pull(&Pull::default()).await.unwrap();
        }
        ingestor(&lake, "late").await.pull(&Pull::default()).await.unwrap();
        fs::write(site.export(), "{\"id\":7}\n").unwrap();
        site.backfill(&lake).await.unwrap();

        let change = |op, id, status| {
            format!(r#"{{"op":"{op}","after":{{"id":{id},"status":"{status}"}}}}"#)
        };
        let mut changes = Vec::from_iter((0..20).map(|id| change("c", id, "new")));
        for _ in 0..2 {
            deliver(&lake, "orders_in", &Vec::from_iter(changes.iter().map(String::as_str))).await;
            merge_all(table(&lake, "shop.orders").await).await.unwrap();
            changes.push(change("u", 0, "paid"));
        }
        sql(&lake, "REFRESH MATERIALIZED VIEW shop.counts").await;
        compact(&lake, &name("web.events"), &Options::default()).await.unwrap();
        let mut consumer = consumer(&lake).await.unwrap();
        let end = consumer.step().await.unwrap().end;
        consumer.advance(end).await.unwrap();
        deliver(&lake, "gone", &[r#"{"id":1}"#]).await;
        sql(&lake, "ERASE NOW FROM web.gone WHERE id = 1").await;
        deliver(&lake, "old", &[r#"{"id":1}"#]).await;
        sql(&lake, "DROP PIPELINE old; DROP TABLE web.old").await;

        // Of other crates, or of runs that were killed.
        let events = table(&lake, "web.events").await.uuid();
        for (kind, rest) in [
            (Kind::Deployment, String::new()),
            (Kind::Dashboard, "sales.json".into()),
            (Kind::DropOutcome, "a-1.outcome".into()),
            (Kind::CommitNote, format!("{events}/note-1-a")),
            (Kind::ReplayOrigins, format!("{events}/a.json")),
            (Kind::SlotRecord, "late/0.json".into()),
            (Kind::RunMark, "compact/a.json".into()),
            (Kind::Reply, "a.json".into()),
            (Kind::Shuffle, format!("{events}/a/b")),
            (Kind::Probe, "a".into()),
            (Kind::SetAside, "1/a".into()),
        ] {
            let json = r#"{"format":1,"pipelines":{}}"#;
            lake.storage().put(&lake.path(kind, rest), json.into()).await.unwrap();
        }
        site
    }

    fn export(&self) -> PathBuf {
        self.folder.path().join("export.jsonl")
    }

    async fn backfill(&self, lake: &Lake) -> Result<()> {
        let ingestor = Ingestor::open(lake, &Definitions::load(lake).await?, "late").await?;
        ingestor.backfill(&[self.export().display().to_string()], &Pull::default()).await.map(drop)
    }

    /// A new kind does not compile until it has a case here.
    async fn cases(&self, kind: Kind) -> Vec<Case> {
        let lake = self.open().await;
        let case = |uri: &str, deleted, truncated| Case { uri: uri.to_owned(), deleted, truncated };
        let both = |uri: &str, said| case(uri, Some(said), Some(said));
        let mut own = Vec::new();
        if Kind::internal().any(|it| it == kind) {
            own.extend(lake.objects(kind).await.unwrap().into_iter().map(|it| it.info.uri));
            assert!(!own.is_empty(), "the lake has no {kind:?}");
        }
        let last = own.last().map_or("", String::as_str);
        let hint = |said| vec![case(last, None, Some(said))];
        let mut tables = Vec::new();
        for name in ["web.events", "shop.orders", "shop.counts"] {
            tables.push(table(&lake, name).await);
        }
        let files_in = |folder: &str, ending: &str| {
            let all = files(&self.root().join(folder)).into_keys();
            let uris = all.map(|path| format!("file://{}", path.display()));
            Vec::from_iter(uris.filter(|uri| uri.ends_with(ending)))
        };
        match kind {
            Kind::Home
            | Kind::DefinitionsCopy
            | Kind::TableRecord
            | Kind::CommitClaim
            | Kind::CommitNote
            | Kind::CommitReceipt
            | Kind::RunMark
            | Kind::Reply => hint(WHOLE),
            Kind::Deployment => hint("terraform apply"),
            Kind::Dashboard => hint("The dashboard is gone"),
            Kind::DroppedTable => hint("UNDROP no longer finds"),
            Kind::CleanupList => hint("one more grace period"),
            Kind::Report => hint("lacks its notes"),
            Kind::SlotRecord => hint("ahead of the lake"),
            Kind::ReplayOrigins => hint("where those rows came from"),
            Kind::Erasures => vec![both(last, "no longer known what was erased")],
            Kind::Start => hint("asks the broker"),
            Kind::Hold => hint("holds no history"),
            Kind::DropOutcome | Kind::DropMark | Kind::Shuffle | Kind::Probe | Kind::SetAside => {
                vec![case(last, None, None)]
            }
            Kind::Definitions => vec![both(last, WHOLE), both(&own[0], "earlier version is gone")],
            Kind::DeadLetters => own.iter().map(|uri| both(uri, "1 dead letters")).collect(),
            Kind::Backfill => vec![both(last, "no longer known which files")],
            Kind::Consumer => vec![both(last, "goes on from its hold")],
            Kind::Catalog => vec![both(&lake.path(kind, ""), "added to the catalog again")],
            Kind::Metadata => {
                tables.iter().map(|it| both(&it.loaded().metadata_location, WHOLE)).collect()
            }
            Kind::ManifestList => {
                let lists = tables.iter().map(|it| it.snapshot().unwrap().manifest_list());
                let oldest = tables[0].kept_snapshots()[0].manifest_list();
                lists.map(|uri| both(uri, WHOLE)).chain([both(oldest, "rows are whole")]).collect()
            }
            Kind::Manifest => {
                let mut uris = files_in("shop/orders", "-m0.avro");
                for log in ["web/events", "shop/orders_changelog"] {
                    uris.extend(files_in(log, "-m0.avro").pop());
                }
                uris.iter().map(|uri| both(uri, WHOLE)).collect()
            }
            Kind::DataFile => {
                let mut cases = Vec::new();
                for table in &tables {
                    cases.push(both(table.files().await.unwrap()[0].path(), WHOLE));
                }
                let changes = table(&lake, "shop.orders_changelog").await.files().await.unwrap();
                let said = "20 rows are gone, among offsets 0 to 19 of orders_in:cdc partition 0";
                cases.push(both(changes[0].path(), said));
                cases
            }
            Kind::DeleteFile => {
                let files = tables[1].files().await.unwrap();
                vec![both(files[0].deletes[0].file().file_path(), WHOLE)]
            }
            Kind::HelperTable => {
                let names = lake.catalog().list_tables("shop__frazil").await.unwrap();
                let helper = names.iter().find(|name| name.name.starts_with("counts__")).unwrap();
                let files = lake.existing_table(helper).await.unwrap().files().await.unwrap();
                vec![both(files[0].path(), "computed again")]
            }
            Kind::ViewMetadata => {
                vec![both(files_in("shop/orders_live", ".json").last().unwrap(), "published again")]
            }
        }
    }

    /// Does what users do, on a lake that stores nothing. Gives the rows, and every failure.
    async fn used(&self) -> (Vec<String>, Vec<Error>) {
        let lake = &self.open().await.rehearsal();
        let rows = lines(Session::new(lake.clone()), QUERIES).await;
        let mut failures = Vec::from_iter(rows.clone().err().map(Error::from));
        let others = async {
            let all = Definitions::load(lake).await?;
            status(lake, &all, &StatusOptions::default()).await?;
            consumer(lake).await?.step().await?;
            Ingestor::open(lake, &all, "p").await?.dead_letters(9).await?;
            for table in ["web.events", "shop.orders"] {
                compact(lake, &name(table), &Options { force: true, ..Options::default() }).await?;
            }
            self.backfill(lake).await
        };
        failures.extend(others.await.err());
        (rows.unwrap_or_default(), failures)
    }

    async fn faults(&self) -> Vec<String> {
        let lake = self.open().await;
        let all = Definitions::load(&lake).await.unwrap_or_default();
        faults(&lake, &all, Depth::History).await.iter().map(Error::to_string).collect()
    }

    async fn repair(&self, options: RepairOptions) -> Result<String> {
        let outcomes = repair(&self.open().await, &options).await.into_iter();
        outcomes.map(|outcome| outcome.map(|mended| format!("{mended}\n"))).collect()
    }

    async fn check(&self, path: &Path, said: Option<&str>) {
        let object = path.to_str().unwrap();
        let names_it = |text: &str| text.contains(object) && text.contains("`frazil repair");
        let (faults, (rows, failures)) = (self.faults().await, self.used().await);
        assert_eq!(faults.iter().any(|it| names_it(it)), said.is_some(), "{faults:?}");
        assert!(failures.iter().all(|it| names_it(&it.to_string())), "{failures:?}");
        assert!(rows.is_empty() || rows == ROWS, "{rows:?}");
        if said.is_none() {
            return assert!(failures.is_empty() && rows == ROWS, "{failures:?}");
        }

        let before = files(&self.root());
        let planned = self.repair(RepairOptions { dry_run: true, ..Default::default() }).await;
        assert!(files(&self.root()) == before, "a dry run wrote");
        let done = self.repair(RepairOptions::default()).await.unwrap();
        for report in [planned.unwrap(), done] {
            assert_has(&report, said.unwrap_or_default());
        }
        let after = files(&self.root());
        for (gone, content) in before.iter().filter(|(path, _)| !after.contains_key(*path)) {
            let is_hint =
                ["/commits/", "/holds/"].iter().any(|it| gone.to_str().unwrap().contains(it));
            assert!(is_hint || after.values().any(|kept| kept == content), "{gone:?} was deleted");
        }

        assert_eq!(self.faults().await, [""; 0]);
        assert_eq!(self.repair(RepairOptions::default()).await.unwrap(), "");
        let (rows, mut failures) = self.used().await;
        // Loading the file again must be refused, since that could double its rows.
        failures.retain(|it| {
            !(object.contains("/backfills/") && it.to_string().contains("may have been loaded"))
        });
        assert!(failures.is_empty(), "{failures:?}");
        assert_eq!(rows, ROWS);
    }

    fn restore(&self, whole: &BTreeMap<PathBuf, Vec<u8>>) {
        fs::remove_dir_all(self.root()).unwrap();
        for (path, content) in whole {
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, content).unwrap();
        }
    }
}

async fn table(lake: &Lake, text: &str) -> Table {
    lake.existing_table(&name(text)).await.unwrap()
}

async fn consumer(lake: &Lake) -> Result<Consumer> {
    Consumer::open(lake, &name("web.events"), "c", Start::Earliest, false).await
}

fn files(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut all = BTreeMap::new();
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        match path.is_dir() {
            true => all.extend(files(&path)),
            false => drop(all.insert(path.clone(), fs::read(path).unwrap())),
        }
    }
    all
}

fn path_of(uri: &str) -> &Path {
    Path::new(uri.trim_start_matches("file://"))
}

#[tokio::test(flavor = "multi_thread")]
async fn every_kind_of_damage_is_named_and_then_mended_or_stated() {
    let site = Site::new().await;
    let (whole, lake) = (files(&site.root()), site.open().await);
    let registered = lake.all_objects().await.unwrap();
    let internal = whole.keys().filter(|path| path.starts_with(site.root().join("_frazil")));
    assert_eq!(internal.count(), registered.len(), "each object is of one kind");
    site.check(Path::new("nothing"), None).await;
    let mut failed = Vec::new();
    for kind in Kind::ALL {
        site.restore(&whole);
        for Case { uri, deleted, truncated } in site.cases(*kind).await {
            let (path, content) = (path_of(&uri), &whole[path_of(&uri)]);
            // SQLite takes an empty file for a new one.
            let emptied = (*kind == Kind::Catalog).then_some((Some(0), truncated));
            let damages = [(None, deleted), (Some(content.len() / 2), truncated)];
            for (length, said) in damages.into_iter().chain(emptied) {
                site.restore(&whole);
                match length {
                    None => fs::remove_file(path).unwrap(),
                    Some(length) => fs::write(path, &content[..length]).unwrap(),
                }
                if AssertUnwindSafe(site.check(path, said)).catch_unwind().await.is_err() {
                    failed.push(format!("{kind:?} cut to {length:?}: {uri}"));
                }
            }
        }
    }
    assert_eq!(failed, [""; 0]);
}
