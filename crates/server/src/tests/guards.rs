//! Who gets an answer, and how much a request may take.

use super::*;

#[tokio::test]
async fn every_documented_route_exists_and_wants_the_token() {
    let site = Site::new(Some("sesame"), Limits::default()).await;
    for (line, is_open) in documented_operations() {
        for token in ["", "sesam", "sesame2"] {
            let (status, _) = answer(site.request(&line).bearer_auth(token)).await;
            assert_eq!(status, if is_open { 200 } else { 401 }, "{line}");
        }
        let (status, body) = answer(site.request(&line).bearer_auth("sesame")).await;
        assert!([200, 400, 404].contains(&status), "{line}: {status} {body}");
        assert!(!body["error"].to_string().contains("no route"), "{line}: {body}");
    }
    assert_eq!(answer(site.request("GET /iceberg/v1/namespaces")).await.0, 401);
}

#[tokio::test]
async fn other_sites_and_host_names_are_refused() {
    let site = Site::new(None, Limits::default()).await;
    let own_origin = format!("http://{}", site.address);
    let cases = [
        ("host", "localhost:1", 200),
        ("host", "[::1]:1", 200),
        ("host", "LAKE.example", 200),
        ("host", "localhost.example", 403),
        ("host", "192.0.2.1", 403),
        ("origin", &own_origin, 200),
        ("origin", "http://127.0.0.1:1", 403),
        ("origin", "https://other.example", 403),
        ("origin", "null", 403),
        ("sec-fetch-site", "cross-site", 403),
    ];
    for (header, value, expected) in cases {
        for line in ["GET /v1/tables", "GET /iceberg/v1/config"] {
            let (status, _) = answer(site.request(line).header(header, value)).await;
            assert_eq!(status, expected, "{line} with {header}: {value}");
        }
    }
}

#[test]
fn an_address_that_others_reach_needs_a_token() {
    let listen = |token: Option<&str>| {
        Access::listening_on(([0, 0, 0, 0], 80).into(), token.map(Secret::new), Vec::new())
    };
    assert!(listen(None).is_err() && listen(Some("")).is_err() && listen(Some("sesame")).is_ok());
}

#[tokio::test]
async fn a_slow_query_is_stopped() {
    let site =
        Site::new(None, Limits { time: Duration::from_millis(200), ..Limits::default() }).await;
    let endless = json!({ "sql": "SELECT sum(value) FROM range(1000000000000)" });
    let (status, body) = answer(site.request("POST /v1/sql").json(&endless)).await;
    assert_eq!((status, &body["error"]["kind"]), (504, &json!("limit")), "{body}");
}

#[tokio::test]
async fn rows_bytes_memory_and_bodies_have_limits() {
    let site =
        Site::new(None, Limits { result_bytes: 35, memory_bytes: 1 << 20, ..Limits::default() })
            .await;
    let post = |body: Value| answer(site.request("POST /v1/sql").json(&body));
    for (rows, max_rows, expected) in [(2, 2, (2, false)), (3, 2, (2, true)), (9, 9, (3, true))] {
        let (_, body) =
            post(json!({ "sql": format!("SELECT * FROM range({rows})"), "max_rows": max_rows }))
                .await;
        let result = &body["results"][0];
        assert_eq!(
            (result["rows"].as_array().unwrap().len(), result["truncated"] == true),
            expected
        );
    }
    let (status, body) =
        post(json!({ "sql": "SELECT array_agg(value) FROM range(10000000)" })).await;
    assert!(status == 400 && body.to_string().contains("more memory"), "{body}");
    assert_eq!(post(json!({ "sql": " ".repeat(1 << 20) })).await.0, 413);
}
