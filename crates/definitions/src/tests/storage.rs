//! Definitions and reports in a lake.

use std::collections::BTreeMap;

use frazil_base::{Env, Error};
use frazil_lake::Lake;

use super::*;
use crate::{Job, RunReport};

#[tokio::test]
async fn of_two_changes_to_one_version_only_the_first_is_stored() {
    let lake = Lake::in_memory(Env::system());
    let (mut first, mut second) = (define(SOURCE), define(EVERYTHING));
    assert!(first.store(&lake).await.unwrap());
    assert!(!second.store(&lake).await.unwrap());
    assert_eq!(first.newer(&lake).await.unwrap(), None);
    assert_eq!(Definitions::default().newer(&lake).await.unwrap(), Some(first));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn racing_updates_are_all_kept() {
    let lake = Lake::in_memory(Env::system());
    let writers = (0..16).map(|number| {
        let (lake, script) =
            (lake.clone(), SOURCE.replace("TABLE events", &format!("TABLE s{number}")));
        tokio::spawn(async move {
            Definitions::update(&lake, |all| Ok(run(all, Manner::Apply, &script).map(drop)?))
                .await
                .unwrap();
        })
    });
    futures::future::try_join_all(writers).await.unwrap();
    let stored = Definitions::load(&lake).await.unwrap();
    assert_eq!((stored.version, stored.sources.len()), (16, 16));
}

#[tokio::test]
async fn a_success_clears_the_last_error_and_keeps_the_notes() {
    let (lake, job) = (
        Lake::in_memory(Env::system()),
        Job::IngestTopic { pipeline: "p q".into(), topic: "a.b".into() },
    );
    let notes = BTreeMap::from([("fields".to_owned(), "x is ignored".to_owned())]);
    RunReport::record(&lake, &job, Some(&Error::unavailable("no broker")), notes.clone())
        .await
        .unwrap();
    let failed = RunReport::load(&lake, &job).await.unwrap();
    assert_eq!(
        (failed.last_error.unwrap().message.as_str(), failed.last_success_ms),
        ("no broker", None)
    );

    RunReport::record(&lake, &job, None, BTreeMap::new()).await.unwrap();
    let healed = RunReport::load(&lake, &job).await.unwrap();
    assert_eq!((healed.last_error, healed.notes), (None, notes));
    assert_eq!(RunReport::topics(&lake, "p q").await.unwrap(), ["a.b"]);
}
