//! The contract of [`Storage`].

use bytes::Bytes;
use frazil_base::aws::AwsSettings;
use frazil_base::{Env, ErrorKind};
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt};

use super::{server, unique};
use crate::storage::{FolderStorage, MemoryStorage, S3Settings, S3Storage, Storage};

#[tokio::test]
async fn memory_keeps_the_contract() {
    check(&MemoryStorage::new(Env::system()), "memory://lake").await;
}

#[tokio::test]
async fn a_folder_keeps_the_contract_in_every_spelling() {
    for scheme in ["file://", "file:", ""] {
        let folder = tempfile::tempdir().unwrap();
        check(&FolderStorage, &format!("{scheme}{}/my lake", folder.path().display())).await;
    }
}

#[tokio::test]
#[ignore = "needs SeaweedFS"]
async fn seaweedfs_keeps_the_contract() {
    check_s3("FRAZIL_TEST_S3").await;
}

#[tokio::test]
#[ignore = "needs an AWS emulator"]
async fn emulated_s3_keeps_the_contract() {
    check_s3("FRAZIL_TEST_AWS").await;
}

async fn check_s3(variable: &str) {
    let aws = AwsSettings { endpoint: Some(server(variable)), ..AwsSettings::default() };
    let storage = S3Storage::new(S3Settings { aws, path_style: None });
    let root = format!("s3://lake/{}", unique("storage"));
    check(&storage, &root).await;
    lists_and_deletes_more_than_a_page(&storage, &root).await;

    let error = storage.get("s3://no-such-bucket/key").await.unwrap_err();
    assert!(error.to_string().contains("Create the bucket"), "{error}");
}

async fn check(storage: &dyn Storage, root: &str) {
    reads_what_was_last_put(storage, root).await;
    reads_ranges(storage, root).await;
    lists_one_folder_in_order(storage, root).await;
    lets_one_of_many_racers_create(storage, root).await;
    holds_a_large_object(storage, root).await;
}

async fn reads_what_was_last_put(storage: &dyn Storage, root: &str) {
    let uri = format!("{root}/day=2026-01-01/a b+c%20é.json");
    assert_eq!(storage.get(&uri).await.unwrap(), None);
    for content in ["first", "", "third"] {
        storage.put(&uri, content.into()).await.unwrap();
        assert_eq!(storage.get_existing(&uri).await.unwrap(), content);
    }
    assert_eq!(storage.list(&format!("{root}/")).await.unwrap()[0].uri, uri);
    storage.delete(&[uri.clone(), format!("{root}/never/there")]).await.unwrap();
    assert_eq!(storage.get(&uri).await.unwrap(), None);
    storage.delete(&[]).await.unwrap();
}

async fn reads_ranges(storage: &dyn Storage, root: &str) {
    let uri = format!("{root}/digits");
    assert_eq!(storage.get_range(&uri, 0..1).await.unwrap_err().kind(), ErrorKind::NotFound);
    storage.put(&uri, "0123456789".into()).await.unwrap();
    for (range, expected) in [(2..5, "234"), (9..10, "9"), (4..4, ""), (8..99, "89"), (20..30, "")]
    {
        assert_eq!(storage.get_range(&uri, range.clone()).await.unwrap(), expected, "{range:?}");
    }
}

async fn lists_one_folder_in_order(storage: &dyn Storage, root: &str) {
    for name in ["t/b", "t/a/z", "t/a.txt", "t2/other"] {
        storage.put(&format!("{root}/{name}"), name.into()).await.unwrap();
    }
    let listed = storage.list(&format!("{root}/t/")).await.unwrap();
    let found: Vec<_> =
        listed.iter().map(|object| (&object.uri[root.len()..], object.size)).collect();
    assert_eq!(found, [("/t/a.txt", 7), ("/t/a/z", 5), ("/t/b", 3)]);
    assert!((Env::system().now_ms() - listed[0].modified_ms).abs() < 3_600_000);
    assert_eq!(storage.list(&format!("{root}/nothing/")).await.unwrap(), []);
}

async fn lets_one_of_many_racers_create(storage: &dyn Storage, root: &str) {
    for round in 0..3 {
        let uri = format!("{root}/claims/{round}");
        let racers = (0..8).map(|racer| storage.put_if_absent(&uri, racer.to_string().into()));
        let outcomes = try_join_all(racers).await.unwrap();
        let winners: Vec<_> = (0..8).filter(|&racer| outcomes[racer]).collect();
        assert_eq!(winners.len(), 1, "{outcomes:?}");
        assert_eq!(storage.get_existing(&uri).await.unwrap(), winners[0].to_string());
    }
}

async fn holds_a_large_object(storage: &dyn Storage, root: &str) {
    let uri = format!("{root}/large");
    // The period is prime, so parts in the wrong order cannot match.
    let content = Bytes::from((0..251).collect::<Vec<u8>>().repeat(70_000));
    storage.put(&uri, content.clone()).await.unwrap();
    assert!(storage.get_existing(&uri).await.unwrap() == content);
}

async fn lists_and_deletes_more_than_a_page(storage: &dyn Storage, root: &str) {
    let folder = format!("{root}/many/");
    let uris: Vec<_> = (0..1005).map(|number| format!("{folder}{number:04}")).collect();
    let puts = futures::stream::iter(&uris).map(|uri| storage.put(uri, "x".into()));
    puts.buffer_unordered(8).try_collect::<()>().await.unwrap();
    assert!(storage.list(&folder).await.unwrap().iter().map(|object| &object.uri).eq(&uris));
    storage.delete(&uris).await.unwrap();
    assert_eq!(storage.list(&folder).await.unwrap(), []);
}
