//! The contract of [`Catalog`].

use std::sync::Arc;

use frazil_base::Env;
use futures::future::{join_all, try_join_all};
use iceberg::spec::FormatVersion;
use iceberg::{TableRequirement, TableUpdate};

use super::rest_server::RestServer;
use super::{
    append, committed, create, describe, history, new_table, reload, schema, server, unique,
};
use crate::Lake;
use crate::catalog::{Catalog, CommitOutcome, PublishedView, TableName};

const WRITERS: i64 = 6;
const COMMITS_EACH: i64 = 4;

/// Clients that share nothing but the catalog, as processes do.
type Clients = Vec<Arc<dyn Catalog>>;

async fn clients(lake: &str, catalog: Option<&str>) -> Clients {
    let lakes = try_join_all((0..WRITERS).map(|_| Lake::open(lake, catalog))).await.unwrap();
    lakes.iter().map(|lake| lake.unguarded().clone()).collect()
}

#[tokio::test]
async fn memory_keeps_the_contract() {
    let catalog = Lake::in_memory(Env::system()).catalog().clone();
    check_racing(&vec![catalog.clone(); WRITERS as usize]).await;
    check_alone(&*catalog).await;
}

#[tokio::test]
async fn sqlite_keeps_the_contract() {
    let folder = tempfile::tempdir().unwrap();
    check_all(&clients(&format!("{}/my 100% lake?", folder.path().display()), None).await).await;
}

#[tokio::test]
async fn a_rest_catalog_keeps_the_contract() {
    check_all(&clients("s3://unused", Some(&RestServer::start().await.url)).await).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn postgres_keeps_the_contract() {
    let folder = tempfile::tempdir().unwrap();
    check_all(
        &clients(folder.path().to_str().unwrap(), Some(&server("FRAZIL_TEST_POSTGRES"))).await,
    )
    .await;
}

#[tokio::test]
#[ignore = "needs an AWS emulator"]
async fn glue_keeps_the_contract() {
    let catalog = format!("glue?uri={0}&s3.endpoint={0}", server("FRAZIL_TEST_AWS"));
    check_all(&clients("s3://lake/glue", Some(&catalog)).await).await;
}

/// It loses commits when writers race, and has no views.
#[tokio::test]
#[ignore = "needs SeaweedFS"]
async fn seaweedfs_keeps_the_contract_with_one_writer() {
    let lake = Lake::open("s3://unused", Some(&server("FRAZIL_TEST_REST"))).await.unwrap();
    check_alone(&**lake.unguarded()).await;
    let name = create(&**lake.unguarded()).await.name.with_suffix("_live");
    assert!(!lake.unguarded().publish_view(&name, &view("SELECT 1")).await.unwrap());
    lake.unguarded().drop_view(&name).await.unwrap();
}

/// The race comes first, so that it also covers the making of the catalog itself.
async fn check_all(clients: &Clients) {
    check_racing(clients).await;
    check_alone(&*clients[0]).await;
    publishes_views(&*clients[0]).await;
}

async fn check_alone(catalog: &dyn Catalog) {
    creates_lists_and_drops(catalog).await;
    refuses_a_stale_base(catalog).await;
    refuses_a_commit_to_a_recreated_table(catalog).await;
    changes_schema_and_properties(catalog).await;
}

async fn creates_lists_and_drops(catalog: &dyn Catalog) {
    let namespace = unique("contract");
    let names = ["a", "b", "c"].map(|name| TableName::new(&namespace, name));
    assert!(catalog.load_table(&names[0]).await.unwrap().is_none());
    assert_eq!(catalog.list_tables(&namespace).await.unwrap(), []);

    for name in names.iter().rev() {
        let made = catalog.create_table(name, new_table()).await.unwrap().metadata;
        assert_eq!(made.format_version(), FormatVersion::V2);
        assert_eq!(made.default_partition_spec().fields()[0].name, "id_bucket");
        assert_eq!(made.properties()["made-by"], "contract");
        assert_eq!(
            catalog.create_table(name, new_table()).await.unwrap().metadata.uuid(),
            made.uuid()
        );
    }
    catalog.create_namespace(&namespace).await.unwrap();
    assert!(catalog.list_namespaces().await.unwrap().contains(&namespace));
    assert_eq!(catalog.list_tables(&namespace).await.unwrap(), names);

    for _ in 0..2 {
        catalog.drop_table(&names[0]).await.unwrap();
    }
    assert!(catalog.load_table(&names[0]).await.unwrap().is_none());
    assert_eq!(catalog.list_tables(&namespace).await.unwrap(), names[1..]);
}

async fn refuses_a_stale_base(catalog: &dyn Catalog) {
    let empty = create(catalog).await;
    let first = committed(append(catalog, &empty, 1).await);
    assert_eq!(describe(&append(catalog, &empty, 2).await), "conflict");
    committed(append(catalog, &first, 3).await);
    assert_eq!(describe(&append(catalog, &first, 4).await), "conflict");
    assert_eq!(history(&reload(catalog, &empty).await), [1, 3]);
}

async fn refuses_a_commit_to_a_recreated_table(catalog: &dyn Catalog) {
    let old = create(catalog).await;
    catalog.drop_table(&old.name).await.unwrap();
    assert_eq!(describe(&append(catalog, &old, 1).await), "conflict");
    catalog.create_table(&old.name, new_table()).await.unwrap();
    assert_eq!(describe(&append(catalog, &old, 1).await), "conflict");
    assert!(history(&reload(catalog, &old).await).is_empty());
}

async fn changes_schema_and_properties(catalog: &dyn Catalog) {
    let table = committed(append(catalog, &create(catalog).await, 1).await);
    let updates = vec![
        TableUpdate::AddSchema {
            schema: schema(&["id", "total"]).into_builder().with_schema_id(1).build().unwrap(),
        },
        TableUpdate::SetCurrentSchema { schema_id: -1 },
        TableUpdate::SetProperties {
            updates: [("made-by".into(), "someone's \"é\"".into())].into(),
        },
    ];
    let schema_is =
        |current_schema_id| vec![TableRequirement::CurrentSchemaIdMatch { current_schema_id }];
    assert_eq!(describe(&catalog.commit(&table, schema_is(7), updates.clone()).await), "conflict");
    committed(catalog.commit(&table, schema_is(0), updates).await);

    let changed = reload(catalog, &table).await;
    assert!(changed.metadata.current_schema().field_by_name("total").is_some());
    assert_eq!(changed.metadata.properties()["made-by"], "someone's \"é\"");
    assert_eq!(
        (changed.metadata.snapshots().len(), changed.metadata.last_sequence_number()),
        (1, 1)
    );

    let nonsense = vec![TableUpdate::SetCurrentSchema { schema_id: 99 }];
    let outcome = describe(&catalog.commit(&changed, Vec::new(), nonsense).await);
    assert!(outcome.starts_with("rejected"), "{outcome}");
}

async fn check_racing(clients: &Clients) {
    let name = TableName::new(unique("race"), "events");
    let tables =
        try_join_all(clients.iter().map(|catalog| catalog.create_table(&name, new_table())))
            .await
            .unwrap();
    assert!(tables.iter().all(|table| table.metadata.uuid() == tables[0].metadata.uuid()));

    // Every writer starts from the empty table, so all but one must lose the first round.
    let writers = clients.iter().zip(tables.clone()).zip(0..).map(
        |((catalog, mut table), writer)| async move {
            let mut conflicts = 0;
            for id in (1..=COMMITS_EACH).map(|number| writer * COMMITS_EACH + number) {
                table = loop {
                    match append(&**catalog, &table, id).await {
                        CommitOutcome::Conflict => table = reload(&**catalog, &table).await,
                        outcome => break committed(outcome),
                    }
                    conflicts += 1;
                };
            }
            conflicts
        },
    );
    assert!(join_all(writers).await.into_iter().sum::<i64>() >= WRITERS - 1);
    let mut landed = history(&reload(&*clients[0], &tables[0]).await);
    landed.sort();
    assert_eq!(landed, (1..=WRITERS * COMMITS_EACH).collect::<Vec<_>>());
}

pub(super) fn view(sql: &str) -> PublishedView {
    PublishedView { schema: schema(&["id"]), sql: vec![("trino".into(), sql.into())] }
}

async fn publishes_views(catalog: &dyn Catalog) {
    let table = create(catalog).await;
    let name = table.name.with_suffix("_live");
    let (one, two) = (view("SELECT 1"), view("SELECT 2"));
    let wider = PublishedView { schema: schema(&["id", "total"]), ..view("SELECT 1, 2") };
    for view in [&one, &one, &two, &wider, &one] {
        assert!(catalog.publish_view(&name, view).await.unwrap());
    }
    assert!(catalog.load_table(&name).await.unwrap().is_none());
    assert_eq!(
        catalog.list_tables(&name.namespace).await.unwrap(),
        std::slice::from_ref(&table.name)
    );

    // Neither kind may replace or drop the other.
    catalog.publish_view(&table.name, &view("SELECT 1")).await.unwrap_err();
    catalog.drop_view(&table.name).await.unwrap();
    catalog.drop_table(&name).await.unwrap();
    assert!(catalog.create_table(&name, new_table()).await.is_err());
    reload(catalog, &table).await;

    catalog.drop_view(&name).await.unwrap();
    catalog.create_table(&name, new_table()).await.unwrap();
}
