//! What the routes under `/v1` do.

use super::*;

#[tokio::test]
async fn a_decimal_arrives_exactly() {
    let site = Site::shop().await;
    let query = json!({ "sql": "SELECT total FROM shop.orders_live WHERE id = 1" });
    let text =
        site.request("POST /v1/sql").json(&query).send().await.unwrap().text().await.unwrap();
    assert!(text.contains(r#""rows":[{"total":12345678901234567890.12}]"#), "{text}");
}

#[tokio::test]
async fn a_failing_script_gives_its_place_and_earlier_results() {
    let site = Site::shop().await;
    let post = |body: Value| answer(site.request("POST /v1/sql").json(&body));
    let (status, body) =
        post(json!({ "sql": "USE shop; SELECT 1 AS one;\nSELECT * FROM ordres" })).await;
    assert_eq!((status, &body["error"]["line"]), (404, &json!(2)), "{body}");
    assert_eq!(body["results"][1]["rows"], json!([{ "one": 1 }]));
    assert_eq!(body["namespace"], "shop");

    assert_eq!(post(json!({ "sql": "SELECT * FROM orders", "namespace": "shop" })).await.0, 200);
    assert_eq!(post(json!({ "sql": "STOP PIPELINE orders_in", "read_only": true })).await.0, 403);
    assert_eq!(post(json!({ "query": "SELECT 1" })).await.1["error"]["kind"], "invalid");
}

#[tokio::test]
async fn a_result_names_the_query_that_gives_all_of_it_as_csv() {
    let site = Site::shop().await;
    let script = "USE shop; SHOW TABLES; SELECT id FROM orders_live ORDER BY id; USE other";
    let body = json!({ "sql": script, "max_rows": 1 });
    let results = succeeding(site.request("POST /v1/sql").json(&body)).await["results"].take();
    let sql = "SELECT id FROM orders_live ORDER BY id";
    let query = json!({ "sql": sql, "catalog": null, "namespace": "shop" });
    assert_eq!(each(&results, "query"), json!([null, null, query, null]));

    let csv = |body: &Value| site.request("POST /v1/sql/csv").json(body);
    assert_eq!(csv(&query).send().await.unwrap().text().await.unwrap(), "id\n1\n2\n");
    let refused = [
        ("STOP PIPELINE orders_in", 403),
        ("SELECT 1; SELECT 2", 400),
        ("SELECT 1 / (2 - id) FROM shop.orders_live", 400),
        ("SELECT * FROM generate_series(1, 500000)", 413),
    ];
    for (sql, status) in refused {
        assert_eq!(answer(csv(&json!({ "sql": sql }))).await.0, status, "{sql}");
    }
    assert_eq!(answer(site.request("POST /spool")).await.0, 404);
}

#[tokio::test]
async fn dead_letters_are_paged_past_ten_thousand() {
    let site = Site::shop().await;
    let broken = |offset: i64| Record {
        offset: frazil_base::Offset(offset),
        value: Some("{".into()),
        ..Record::default()
    };
    let records = (4..10_010).map(broken).collect();
    let definitions = Definitions::load(&site.lake).await.unwrap();
    let ingestor = Ingestor::open(&site.lake, &definitions, "orders_in").await.unwrap();
    ingestor.push(vec![RecordRun { topic: "orders".into(), partition: 0, records }]).await.unwrap();
    let page = site.ok("GET /v1/pipelines/orders_in/dead-letters?skip=10005").await;
    assert_eq!(each(&page["dead_letters"], "offset"), json!([4, 3]));
}

#[tokio::test]
async fn a_request_that_cannot_be_read_gets_an_error_in_json() {
    let site = Site::new(None, Limits::default()).await;
    let cases = [
        ("GET /v1/sql", 405),
        ("POST /v1/sql", 400),
        ("GET /v1/tables/%FF", 400),
        ("GET /v1/tables/t/changes?limit=-1", 400),
    ];
    for (line, expected) in cases {
        let (status, body) = answer(site.request(line)).await;
        assert_eq!((status, &body["error"]["kind"]), (expected, &json!("invalid")), "{line}");
    }
    succeeding(site.request("POST /v1/sql").body("\u{feff}{\"sql\": \"SELECT 1\"}")).await;
}

#[tokio::test]
async fn changes_to_pipelines_are_safe_to_retry() {
    let site = Site::shop().await;
    let create = |sql: &str| {
        site.request("POST /v1/pipelines")
            .json(&json!({ "name": "A-Copy", "sql": sql, "paused": true }))
    };
    let path = "/v1/pipelines/A-Copy";
    let state = async || site.ok(&format!("GET {path}")).await["state"].clone();
    for _ in 0..2 {
        succeeding(create("INSERT INTO shop.copy SELECT * FROM orders_cdc;")).await;
        assert_eq!(state().await, "Stopped");
    }
    for (action, expected) in
        [("start", "Running"), ("start", "Running"), ("stop", "Stopped"), ("stop", "Stopped")]
    {
        site.ok(&format!("POST {path}/{action}")).await;
        assert_eq!(state().await, expected);
    }
    for _ in 0..2 {
        site.ok(&format!("DELETE {path}")).await;
        assert_eq!(answer(site.request(&format!("GET {path}"))).await.0, 404);
    }

    let two = create("INSERT INTO shop.copy SELECT * FROM orders_cdc; DROP PIPELINE orders_in");
    for refused in [two, create("SELECT 1")] {
        assert!(answer(refused).await.1.to_string().contains("must be one INSERT"));
    }
    let (_, misspelt) =
        answer(create("INSERT INTO shop.copy\nSELECT id, totl FROM orders_cdc")).await;
    assert_eq!(misspelt["error"]["line"], 2, "{misspelt}");
    assert_eq!(
        each(&site.ok("GET /v1/pipelines").await["pipelines"], "name"),
        json!(["orders_in"])
    );
}

#[tokio::test]
async fn a_table_is_described_compacted_and_its_view_refreshed() {
    let site = Site::shop().await;
    let figures = async || {
        let table = site.ok("GET /v1/tables/shop.orders").await;
        json!([table["rows"], table["unmerged_changes"], table["key"]])
    };
    assert_eq!(figures().await, json!([0, 3, ["id"]]));
    site.ok("POST /v1/tables/shop.orders/compact?force=true").await;
    assert_eq!(figures().await, json!([2, 0, ["id"]]));
    site.ok("POST /v1/views/shop.revenue/refresh").await;
    let total = site.sql("SELECT CAST(total AS TEXT) AS total FROM shop.revenue").await;
    assert_eq!(total, json!([{ "total": "12345678901234567892.62" }]));

    let kinds = each(&site.ok("GET /v1/tables").await["tables"], "kind");
    assert_eq!(kinds, json!(["keyed", "changelog", "live", "view"]));
}

#[tokio::test]
async fn changes_come_newest_first_by_key_and_by_the_page() {
    let site = Site::shop().await;
    assert_eq!(
        each(&site.ok("GET /v1/tables/shop.orders/tail?limit=2").await["rows"], "_offset"),
        json!([2, 1])
    );
    let history = |key: Value| {
        site.request("GET /v1/tables/shop.orders/history").query(&[("key", key.to_string())])
    };
    assert_eq!(
        each(&succeeding(history(json!({ "id": "1" }))).await["rows"], "_op"),
        json!(["u", "c"])
    );
    let newest = succeeding(history(json!({ "id": "1" })).query(&[("limit", "1")])).await;
    assert_eq!(newest["truncated"], true);
    assert_eq!(answer(history(json!({ "id": "1' OR '1'='1" }))).await.0, 400);

    let first = site.ok("GET /v1/tables/shop.orders/changes?from=earliest&limit=2").await;
    let cursor = first["cursor"].as_str().unwrap();
    let second = site.ok(&format!("GET /v1/tables/shop.orders/changes?cursor={cursor}")).await;
    assert_eq!(
        [each(&first["changes"], "id"), each(&second["changes"], "id")],
        [json!([1, 2]), json!([1])]
    );
}

#[tokio::test]
async fn dead_letters_are_listed_replayed_and_discarded() {
    let site = Site::shop().await;
    let path = "/v1/pipelines/orders_in/dead-letters";
    assert_eq!(
        each(&site.ok(&format!("GET {path}")).await["dead_letters"], "value"),
        json!(["<b>broken"])
    );
    let replay = site.ok(&format!("POST {path}/replay")).await;
    assert_eq!([&replay["replayed"], &replay["remaining"]], [0, 1]);
    let shown = site.ok(&format!("GET {path}")).await["shown"].take();
    let discard = site.ok(&format!("DELETE {path}?shown={}", shown.as_str().unwrap())).await;
    assert_eq!([&discard["discarded"], &discard["remaining"]], [1, 0]);
    let none = json!({ "dead_letters": [], "total": 0, "shown": "" });
    assert_eq!(site.ok(&format!("GET {path}")).await, none);
}

#[tokio::test]
async fn the_graph_draws_a_live_view_as_its_table() {
    let site = Site::shop().await;
    site.sql("CREATE VIEW shop.recent AS SELECT * FROM shop.orders_live").await;
    let expected = json!([
        { "from": "pipeline:orders_in", "to": "table:shop.orders" },
        { "from": "table:shop.orders", "to": "view:shop.recent" },
        { "from": "table:shop.orders", "to": "view:shop.revenue" },
        { "from": "topic:orders", "to": "pipeline:orders_in" },
    ]);
    assert_eq!(site.ok("GET /v1/graph").await["edges"], expected);
}

#[tokio::test]
async fn a_dashboard_is_kept_under_a_plain_name() {
    let site = Site::new(None, Limits::default()).await;
    let panels = json!([{ "title": "One", "sql": "SELECT 1", "chart": "number" }]);
    let put = |name| {
        site.request(&format!("PUT /v1/dashboards/{name}"))
            .json(&json!({ "title": "Sales", "panels": panels }))
    };
    succeeding(put("sales")).await;
    assert_eq!(answer(put("..%2Fdefinitions%2F1")).await.0, 400);
    assert_eq!(each(&site.ok("GET /v1/dashboards").await["dashboards"], "panels"), json!([panels]));
    site.ok("DELETE /v1/dashboards/sales").await;
    assert_eq!(answer(site.request("GET /v1/dashboards/sales")).await.0, 404);
}

#[tokio::test]
async fn the_console_needs_no_token_and_may_load_only_its_own_scripts() {
    let site = Site::new(Some("sesame"), Limits::default()).await;
    for (line, media_type) in [("GET /", "text/html"), ("GET /lib/api.js", "text/javascript")] {
        let response = site.request(line).send().await.unwrap().error_for_status().unwrap();
        let header = |name| response.headers()[name].to_str().unwrap();
        assert!(header("content-type").starts_with(media_type));
        assert!(header("content-security-policy").starts_with("default-src 'self'"));
    }
    assert_eq!(answer(site.request("GET /..%2FCargo.toml")).await.0, 404);
}
