//! A project that is applied, changed and rolled back.

use std::collections::BTreeMap;

use frazil_definitions::Project;

use super::*;

const TWO: [&str; 2] = [r#"{"id":1,"name":"a"}"#, r#"{"id":2,"name":"b"}"#];

fn project(a: &str, b: &str) -> String {
    format!(
        "{SOURCE}{PIPELINE}CREATE MATERIALIZED VIEW web.b AS SELECT {b} FROM web.a;
         CREATE MATERIALIZED VIEW web.a AS SELECT {a} FROM web.events;"
    )
}

async fn refused(lake: &Lake, script: &str) -> String {
    lines(Session::new(lake.clone()).applying(), script).await.expect_err(script).to_string()
}

async fn refreshed(lake: &Lake) -> Vec<String> {
    sql(lake, "REFRESH MATERIALIZED VIEW web.b").await;
    sql(lake, "SELECT * FROM web.b ORDER BY 1").await
}

#[tokio::test]
async fn two_views_gain_a_column_together_and_lose_it_again() {
    let (old, new) = (project("id", "id"), project("id, name", "id, name"));
    let lake = lake_with(&old).await;
    deliver(&lake, "p", &TWO).await;
    assert_eq!(refreshed(&lake).await, ["1", "2"]);
    apply(&lake, &new).await;
    assert_eq!(refreshed(&lake).await, ["1,a", "2,b"]);
    apply(&lake, &old).await;
    assert_eq!(refreshed(&lake).await, ["1", "2"]);
}

#[tokio::test]
async fn a_pipeline_and_its_views_gain_a_column_together() {
    let lake = lake_with(&project("id", "id")).await;
    deliver(&lake, "p", &TWO[..1]).await;
    let new = project("id, n", "id, n").replace("SELECT * FROM", "SELECT *, id + 1 AS n FROM");
    assert_has(&refused(&lake, &new.replace("id, n FROM web.a", "m FROM web.a")).await, "'m'");
    for _ in 0..2 {
        apply(&lake, &new).await;
    }
    deliver(&lake, "p", &TWO).await;
    assert_eq!(refreshed(&lake).await, ["1,", "2,3"]);
}

#[tokio::test]
async fn a_change_that_breaks_a_view_downstream_is_refused() {
    let lake = lake_with(&project("id", "id")).await;
    deliver(&lake, "p", &TWO).await;
    refreshed(&lake).await;
    let (before, change) =
        (definitions(&lake).await, "CREATE MATERIALIZED VIEW web.a AS SELECT name FROM web.events");
    assert_has(&refused(&lake, change).await, "web.b");
    assert!(definitions(&lake).await == before);
}

#[tokio::test]
async fn a_dry_run_shows_the_difference_and_what_follows() {
    let lake = lake_with(&project("id", "id")).await;
    deliver(&lake, "p", &TWO).await;
    refreshed(&lake).await;
    let before = definitions(&lake).await;
    let changed = project("id, name", "id").replace("SELECT * FROM", "SELECT *, id + 1 AS n FROM");
    let plan = lines(Session::new(lake.clone()).applying().dry_run(), &changed).await;
    let plan = plan.unwrap().join("\n");
    for part in [
        "web.a: would update",
        "SELECT id, name FROM web.events",
        "web.a gains name",
        "web.b follows",
        "web.events gains n,",
    ] {
        assert_has(&plan, part);
    }
    assert!(definitions(&lake).await == before);
}

#[tokio::test]
async fn pruning_drops_what_the_files_lack_and_keeps_the_rows() {
    let lake = lake_with(&project("id", "id")).await;
    deliver(&lake, "p", &TWO).await;
    let prune =
        async |script| lines(Session::new(lake.clone()).applying().pruning(true), script).await;
    assert_has(&prune("SELECT 1").await.unwrap_err().to_string(), "would drop everything");
    prune(SOURCE).await.unwrap();
    let left = definitions(&lake).await;
    assert!(left.materialized_views.is_empty() && left.pipelines.is_empty());
    assert_eq!(sql(&lake, "SELECT count(*) FROM web.events").await, ["2"]);
}

#[tokio::test]
async fn slips_are_found_on_an_empty_lake() {
    for (query, slip) in [
        ("SELECT summ(id) AS n FROM web.events", "summ"),
        ("SELECT sum(idd) AS n FROM web.events", "idd"),
        ("SELECT sum(id) AS n FROM web.evnts", "evnts"),
    ] {
        let script = format!("{SOURCE}{PIPELINE}CREATE MATERIALIZED VIEW web.v AS {query}");
        assert_has(&refused(&empty_lake(), &script).await, slip);
    }
}

#[tokio::test]
async fn a_table_of_unknown_columns_hides_no_slip_in_another() {
    let unknown =
        (SOURCE.replace("(id BIGINT, name TEXT)", "") + PIPELINE).replace("events", "open");
    let script = |column: &str| {
        format!(
            "{SOURCE}{PIPELINE}{}CREATE VIEW web.v AS SELECT o.place.city, e.{column}
             FROM web.open AS o JOIN web.events e ON e.id = o.id",
            unknown.replace("PIPELINE p", "PIPELINE q")
        )
    };
    apply(&empty_lake(), &script("name")).await;
    assert_has(&refused(&empty_lake(), &script("nme")).await, "nme");
}

#[test]
fn two_files_cannot_define_one_name() {
    let file =
        |n: u8| (format!("{n}.sql").into(), format!("CREATE OR REPLACE VIEW v AS SELECT {n}"));
    let project = Project::new(vec![file(1), file(2)], true, &BTreeMap::new()).unwrap();
    let refusal = Definitions::from_statements(&project.statements().unwrap()).unwrap_err();
    assert_has(&project.blame(refusal).to_string(), "2.sql: line 1, column 24: another file");
}

#[tokio::test]
async fn files_may_come_in_any_order_and_take_variables() {
    let files = [
        (
            "marts.sql",
            "USE ${var:space}; CREATE MATERIALIZED VIEW n AS SELECT count(*) c FROM events",
        ),
        ("flow.sql", "CREATE STREAMING PIPELINE p AS INSERT INTO ${var:space}.events FROM_EVENTS"),
        ("source.sql", SOURCE),
    ];
    let files = files
        .map(|(path, text)| (path.into(), text.replace("FROM_EVENTS", "SELECT * FROM events")));
    let with = |values: &[(&str, &str)]| {
        let values =
            BTreeMap::from_iter(values.iter().map(|(name, it)| (name.to_string(), it.to_string())));
        Project::new(files.to_vec(), true, &values)
    };
    assert_has(&with(&[]).err().unwrap().to_string(), "space");
    assert!(with(&[("space", "x; DROP TABLE y")]).is_err());

    let lake = empty_lake();
    let mut session = Session::new(lake.clone()).applying();
    let statements = with(&[("space", "staging")]).unwrap().statements().unwrap();
    let mut script = session.start_statements(statements).await.unwrap();
    while script.next().await.unwrap().is_some() {}
    deliver(&lake, "p", &TWO).await;
    let counted = sql(&lake, "REFRESH MATERIALIZED VIEW staging.n; SELECT * FROM staging.n").await;
    assert_eq!(counted[1..], ["2"]);
}
