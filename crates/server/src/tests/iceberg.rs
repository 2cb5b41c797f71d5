//! The REST catalog, by Iceberg's own types and names of errors.

use ::iceberg::spec::{TableMetadata, ViewMetadata};

use super::*;

const SHOP_PATH: &str = "/iceberg/v1/namespaces/shop";

#[tokio::test]
async fn tables_and_live_views_load() {
    let site = Site::shop().await;
    assert_eq!(site.ok("GET /iceberg/v1/namespaces").await["namespaces"], json!([["shop"]]));
    let table = site.ok(&format!("GET {SHOP_PATH}/tables/orders_changelog")).await;
    let metadata: TableMetadata = serde_json::from_value(table["metadata"].clone()).unwrap();
    assert_eq!(metadata.snapshots().len(), 1);

    let views = site.ok(&format!("GET {SHOP_PATH}/views")).await;
    assert_eq!(views["identifiers"], json!([{ "namespace": ["shop"], "name": "orders_live" }]));
    let view = site.ok(&format!("GET {SHOP_PATH}/views/orders_live")).await;
    let metadata: ViewMetadata = serde_json::from_value(view["metadata"].clone()).unwrap();
    assert_eq!(metadata.current_version().representations().len(), 3);
    assert_eq!(answer(site.request(&format!("HEAD {SHOP_PATH}/tables/orders"))).await.0, 204);
}

#[tokio::test]
async fn pages_together_are_the_whole_list() {
    let site = Site::shop().await;
    let (mut names, mut token) = (Vec::new(), json!(""));
    while let Some(text) = token.as_str() {
        let page = site.ok(&format!("GET {SHOP_PATH}/tables?pageSize=1&pageToken={text}")).await;
        names.extend(page["identifiers"].as_array().unwrap().clone());
        token = page["next-page-token"].clone();
    }
    assert!(names.len() >= 3);
    assert_eq!(json!(names), site.ok(&format!("GET {SHOP_PATH}/tables")).await["identifiers"]);
}

#[tokio::test]
async fn a_warehouse_chooses_a_catalog_by_its_name() {
    let (site, folder) = (Site::shop().await, tempfile::tempdir().unwrap());
    let script = format!(
        "CREATE CATALOG other WITH (uri = 'sqlite:{0}/catalog.db', warehouse = '{0}');
         CREATE TABLE other.app.events (id INT)",
        folder.path().display()
    );
    frazil_statements::Session::new(site.lake.clone()).run(&script).await.unwrap();
    let config = site.ok("GET /iceberg/v1/config?warehouse=other").await;
    let prefix = config["overrides"]["prefix"].as_str().unwrap();
    let namespaces = site.ok(&format!("GET /iceberg/v1/{prefix}/namespaces")).await;
    assert_eq!(namespaces["namespaces"], json!([["app"]]));
    assert_eq!(answer(site.request("GET /iceberg/v1/config?warehouse=none")).await.0, 404);
}

#[tokio::test]
async fn errors_have_icebergs_names_and_nothing_can_be_written() {
    let site = Site::shop().await;
    let cases = [
        ("GET /iceberg/v1/namespaces/none/tables", 404, "NoSuchNamespaceException"),
        ("GET /iceberg/v1/namespaces/shop/tables/none", 404, "NoSuchTableException"),
        ("GET /iceberg/v1/namespaces/shop/views/orders", 404, "NoSuchViewException"),
        ("GET /iceberg/v1/namespaces?pageSize=x", 400, "BadRequestException"),
        ("POST /iceberg/v1/namespaces", 403, "ForbiddenException"),
        ("POST /iceberg/v1/namespaces/shop/tables/orders", 403, "ForbiddenException"),
        ("DELETE /iceberg/v1/namespaces/shop/tables/orders", 403, "ForbiddenException"),
        ("POST /iceberg/v1/tables/rename", 403, "ForbiddenException"),
    ];
    for (line, code, exception) in cases {
        let (status, body) = answer(site.request(line)).await;
        assert_eq!(
            json!([status, body["error"]["code"], body["error"]["type"]]),
            json!([code, code, exception]),
            "{line}"
        );
    }
}
