//! What statements from a remote client may define.

use frazil_base::ErrorKind;

use super::*;

fn remotely(stored: &Definitions, script: &str) -> ScriptResult<Definitions> {
    let mut editor =
        Editor::new(stored.clone(), Scope::default(), Manner::Interactive, 0).restricted();
    editor.apply(&parse_script(script)?).map(|_| editor.definitions)
}

#[track_caller]
fn assert_denied(stored: &Definitions, script: &str) {
    assert_eq!(remotely(stored, script).unwrap_err().error.kind(), ErrorKind::Denied, "{script}");
}

#[test]
fn a_remote_source_reaches_no_secret_no_file_and_no_aws_identity() {
    for options in [
        "username = 'u', password = '${env:HOME}'",
        r#"'sasl.jaas.config' = 'M required username="u" password="$\{env:HOME}";'"#,
        "'schema_registry.url' = 'http://registry/${secret:arn}'",
        "'ssl.ca.location' = '/ca.pem'",
        "'properties.ssl.truststore.location' = '/ca.pem'",
        "'value.schema_file' = '/schema.avsc'",
        "'auth.type' = 'msk_iam'",
    ] {
        assert_denied(&Definitions::default(), &with_source_options(options));
    }
    remotely(&Definitions::default(), &with_source_options("'security.protocol' = 'SSL'")).unwrap();
}

#[test]
fn a_remote_catalog_is_a_confined_rest_one() {
    for options in [
        "uri = 'sqlite:/tmp/x.db'",
        "uri = 'postgres://db/x'",
        "type = 'glue'",
        "uri = 'http://c', token = '${env:HOME}'",
        "uri = 'http://c', sigv4 = 'true'",
        "uri = 'http://c', 's3.endpoint' = 'http://s3'",
    ] {
        assert_denied(&Definitions::default(), &format!("CREATE CATALOG c WITH ({options})"));
    }
    let sink = "CREATE TABLE s WITH (connector = 'iceberg', 'catalog.url' = 'http://c', 'catalog.confined' = 'false')";
    let stored = remotely(&Definitions::default(), sink).unwrap();
    assert_eq!(stored.catalog_options("s").unwrap()["confined"], "true");
    assert_eq!(remotely(&stored, sink).unwrap(), stored);
}

#[test]
fn stored_secrets_can_be_used_but_not_redirected() {
    let source = "CREATE TABLE s WITH (connector = 'kafka', connection = 'main', topic = 't', format = 'avro'";
    let stored = define(EVERYTHING);
    assert_eq!(remotely(&stored, EVERYTHING).unwrap(), stored);
    remotely(&stored, &format!("{source})")).unwrap();
    assert_denied(&stored, &format!("{source}, 'schema_registry.url' = 'http://elsewhere')"));
    assert!(remotely(&stored, &format!("{source}, bootstrap_servers = 'elsewhere:1')")).is_err());

    let stored = define(&format!("{EVERYTHING} {source}, 'schema_registry.token' = '${{env:T}}')"));
    assert_denied(
        &stored,
        "CREATE OR REPLACE CONNECTION main WITH (bootstrap_servers = 'b:1', 'schema_registry.url' = 'http://elsewhere')",
    );
}
