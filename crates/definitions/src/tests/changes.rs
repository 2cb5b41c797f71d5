//! What statements do to definitions that exist.

use super::*;
use crate::{Action, Start};

#[test]
fn applying_a_script_again_changes_nothing() {
    let mut definitions = define(EVERYTHING);
    for manner in [Manner::Apply, Manner::Interactive] {
        let changes = run(&mut definitions, manner, EVERYTHING).unwrap();
        assert!(changes.iter().all(|change| change.action == Action::Unchanged));
        assert_eq!(definitions, define(EVERYTHING));
    }
}

#[test]
fn a_file_updates_what_a_statement_must_replace() {
    let mut definitions = define(SOURCE);
    let changed = SOURCE.replace("TEXT", "INT");
    let error = run(&mut definitions, Manner::Interactive, &changed).unwrap_err();
    assert!(error.to_string().contains("OR REPLACE"), "{error}");
    let kept =
        run(&mut definitions, Manner::Apply, &changed.replace("TABLE", "TABLE IF NOT EXISTS"))
            .unwrap();
    assert_eq!((kept[0].action, kept[0].warnings.len()), (Action::Unchanged, 1));
    assert_eq!(run(&mut definitions, Manner::Apply, &changed).unwrap()[0].action, Action::Updated);
}

#[test]
fn a_pipeline_keeps_its_state_and_generation_when_replaced() {
    let mut definitions = define(&format!("{SOURCE}{PIPELINE}"));
    run(
        &mut definitions,
        Manner::Interactive,
        "STOP PIPELINE p; ALTER PIPELINE p RESET SOURCE TO LATEST",
    )
    .unwrap();
    run(&mut definitions, Manner::Apply, &PIPELINE.replace('*', "id")).unwrap();
    let spec = definitions.ingest_spec("p").unwrap();
    assert_eq!((spec.pipeline.is_running(), spec.pipeline.generation()), (false, 1));
    assert_eq!(spec.kafka().unwrap().start, Start::Latest);

    run(&mut definitions, Manner::Interactive, "DROP PIPELINE p").unwrap();
    assert!(definitions.sinks.is_empty());
    run(&mut definitions, Manner::Interactive, PIPELINE).unwrap();
    assert_eq!(definitions.pipelines["p"].generation(), 1);
}

#[test]
fn a_pipeline_can_be_created_paused() {
    for clause in [" PAUSED AS ", " WITH (paused = true) AS ", " PAUSED WITH (paused = true) AS "] {
        let script = format!("{SOURCE}{}", PIPELINE.replace(" AS ", clause));
        assert!(!define(&script).pipelines["p"].is_running());
        assert!(define(&(script + "START PIPELINE p")).pipelines["p"].is_running());
    }
}

#[test]
fn a_file_cannot_reset_a_source_or_drop_rows() {
    let mut definitions = define(&format!("{SOURCE}{PIPELINE}"));
    assert!(
        run(&mut definitions, Manner::Apply, "ALTER PIPELINE p RESET SOURCE TO EARLIEST").is_err()
    );
    let changes =
        run(&mut definitions, Manner::Apply, "DROP PIPELINE p; DROP TABLE web.events").unwrap();
    assert_eq!(changes[1].dropped_table, None);
}

#[test]
fn what_is_in_use_cannot_be_dropped() {
    for object in ["TABLE clicks", "TABLE other.web.clicks", "CONNECTION main", "CATALOG other"] {
        let error = run(&mut define(EVERYTHING), Manner::Interactive, &format!("DROP {object}"))
            .unwrap_err();
        assert!(error.to_string().contains("still used"), "{error}");
    }
    let again = format!("DROP TABLE clicks; DROP CONNECTION main; {EVERYTHING}");
    run(&mut define(EVERYTHING), Manner::Apply, &again).unwrap();
}

#[test]
fn latest_is_the_moment_of_the_first_start_or_of_the_last_reset() {
    let mut all = Definitions::default();
    let mut moment_after = |script: &str, now_ms| {
        let mut editor = Editor::new(all.clone(), Scope::default(), Manner::Interactive, now_ms);
        editor.apply(&parse_script(script).unwrap()).unwrap();
        all = editor.definitions;
        all.pipelines["p"].start_moment_ms()
    };
    let paused = PIPELINE.replace("p AS", "p PAUSED AS");
    assert_eq!(moment_after(&format!("{SOURCE}{paused}"), 1), None);
    assert_eq!(moment_after("START PIPELINE p", 2), Some(2));
    assert_eq!(moment_after(&format!("STOP PIPELINE p; START PIPELINE p; {PIPELINE}"), 3), Some(2));
    assert_eq!(moment_after(&format!("DROP PIPELINE p; {PIPELINE}"), 4), Some(2));
    let anew = format!("DROP PIPELINE p; DROP TABLE web.events; {PIPELINE}");
    assert_eq!(moment_after(&anew, 4), Some(4));
    assert_eq!(moment_after("ALTER PIPELINE p RESET SOURCE TO LATEST", 5), Some(5));
}
