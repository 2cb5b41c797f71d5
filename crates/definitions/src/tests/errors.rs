//! The wording and the place of errors.

use super::*;

#[track_caller]
fn assert_error(script: &str, parts: &[&str]) {
    let error = Definitions::from_script(script).unwrap_err().to_string();
    assert!(parts.iter().all(|part| error.contains(part)), "{error}");
    assert!(!error.contains("hunter2"), "{error}");
}

#[test]
fn a_misspelling_has_its_place_and_a_suggestion() {
    let table = "CREATE TABLE t (\n  id BIGINT,\n  PRIMARY KEY (id)\n) WITH (\n  connector = 'kafka',\n  \
        bootstrap_servers = 'b:1',\n  topic = 't', format = 'json');\nINSERT INTO x SELECT * FROM t";
    for (right, wrong, place, suggestion) in [
        ("CREATE", "CRAETE", "line 1, column 1", "CREATE"),
        ("BIGINT", "BIGNIT", "line 2, column 6", "BIGINT"),
        ("(id)", "(idd)", "line 3, column 16", "id"),
        ("connector", "conector", "line 5, column 3", "connector"),
        ("'kafka'", "'kafak'", "line 5, column 3", "kafka"),
        ("bootstrap_servers", "bootstrap_server", "line 6, column 3", "bootstrap_servers"),
        ("format", "fromat", "line 7, column 16", "format"),
    ] {
        assert_error(
            &table.replace(right, wrong),
            &[place, &format!("Did you mean '{suggestion}'?")],
        );
    }
}

#[test]
fn a_misspelt_source_or_sink_is_not_taken_for_a_new_table() {
    assert_error(
        &format!("{SOURCE}INSERT INTO x SELECT * FROM evnets"),
        &["line 2, column 29", "'events'?"],
    );
    let sink = "CREATE TABLE events_sink WITH (connector = 'iceberg', table = 'web.events');";
    assert_error(
        &format!("{SOURCE}{sink} INSERT INTO events_snk SELECT * FROM events"),
        &["'events_sink'?"],
    );
}

#[test]
fn a_query_that_needs_state_is_pointed_to_materialized_views() {
    for query in [
        "SELECT name FROM events GROUP BY name",
        "SELECT count(*) FROM events",
        "SELECT DISTINCT name FROM events",
        "SELECT rank() OVER (PARTITION BY id) FROM events",
        "SELECT * FROM events a JOIN events b USING (id)",
        "SELECT * FROM events LIMIT 5",
    ] {
        assert_error(&format!("{SOURCE}INSERT INTO x {query}"), &["line 2", "materialized view"]);
    }
    define(&format!(
        "{SOURCE}INSERT INTO x SELECT 'GROUP BY' AS count FROM events WHERE id IS DISTINCT FROM 1"
    ));
}

#[test]
fn a_syntax_error_does_not_show_a_secret() {
    for options in
        ["password 'hunter2'", "username = 'u, password = 'hunter2 x''", "password = 'hunter2"]
    {
        assert_error(&format!("CREATE CONNECTION c WITH ({options})"), &["line 1"]);
    }
}

#[test]
fn settings_that_cannot_work_are_refused() {
    let committed = with_source_options("'source.read_mode' = 'read_committed'");
    assert_error(&committed.replace(" AS ", " WITH (mode = 'push') AS "), &["mode = 'pull'"]);
    assert_error(&with_source_options("'properties.plugin.library.paths' = 'x'"), &["no option"]);
    assert_error(&with_source_options("'ssl.truststore.location' = 'a.jks'"), &["PEM"]);
    assert_error(&with_source_options("username = 'u'"), &["sasl.password"]);
    assert_error(&with_source_options("TOPIC = 'again'"), &["twice"]);
    assert_error(&(SOURCE.replace("topic =", "topic_pattern =") + PIPELINE), &["{table}"]);
    assert_error("CREATE TABLE \"../up\".t (id INT)", &["cannot name a table"]);
    assert_error("CREATE TABLE t (id INT, ID INT)", &["twice"]);
    assert_error(&format!("CREATE TABLE t (id {}INT)", "ARRAY<".repeat(9_999)), &["deep"]);
}

#[test]
fn pipelines_cannot_feed_each_other_in_a_circle() {
    let source = |name| {
        format!(
            "CREATE TABLE from_{name} WITH (connector = 'iceberg', type = 'source', table = 'n.{name}');"
        )
    };
    let script = source("a") + &source("b") + "INSERT INTO n.b SELECT * FROM from_a;";
    define(&script);
    assert_error(&(script + "INSERT INTO n.a SELECT * FROM from_b"), &["without end"]);
}

#[test]
fn a_second_insert_does_not_replace_the_first() {
    let script = format!("{SOURCE}INSERT INTO a.t SELECT id FROM events;");
    assert_error(
        &format!("{script} INSERT INTO a.t SELECT id + 1 FROM events"),
        &["already exists"],
    );
    assert_error(
        &format!("{script} INSERT INTO b.t SELECT id FROM events"),
        &["already writes to a.t"],
    );
}
