use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use frazil_base::{ErrorKind, ManualClock, Result};
use frazil_definitions::{Definitions, Scope};
use frazil_lake::catalog::{NewTable, TableName};
use frazil_lake::{Lake, Operation, Rewrite, Rewriting, Table, schema};
use futures::TryStreamExt;
use iceberg::spec::{SortOrder, Transform, UnboundPartitionSpec};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use super::{Limits, QueryEngine};
use crate::output::{Format, render};

const NEW_YEAR_MS: i64 = 1_767_225_600_000;

struct World {
    lake: Lake,
    clock: Arc<ManualClock>,
    engine: QueryEngine,
}

impl World {
    fn new(script: &str) -> Self {
        let (clock, env) = ManualClock::at(NEW_YEAR_MS);
        let lake = Lake::in_memory(env);
        let definitions = Arc::new(Definitions::from_script(script).unwrap());
        Self { engine: QueryEngine::new(lake.clone(), definitions), lake, clock }
    }

    fn limited(self, limits: Limits) -> Self {
        Self { engine: self.engine.with_limits(limits), ..self }
    }

    async fn batches(&self, sql: &str) -> Result<Vec<RecordBatch>> {
        self.engine.query(sql, &Scope::default()).await?.try_collect().await
    }

    /// The rows as CSV, with no header.
    async fn rows(&self, sql: &str) -> Vec<String> {
        let batches = self.batches(sql).await.unwrap_or_else(|error| panic!("{sql}: {error}"));
        let Some(first) = batches.first() else { return Vec::new() };
        let text = render(Format::Csv, &first.schema(), &batches).unwrap();
        text.lines().skip(1).map(str::to_owned).collect()
    }

    async fn error(&self, sql: &str) -> String {
        self.batches(sql).await.expect_err(sql).to_string()
    }

    /// Such as `1 of 3`.
    async fn files_read(&self, sql: &str) -> String {
        let plan = self.rows(&format!("EXPLAIN {sql}")).await.join("\n");
        let scan = plan.lines().find(|line| line.contains("LakeScan")).expect(&plan);
        scan.split_once(" files").unwrap().0.rsplit(", ").next().unwrap().to_owned()
    }

    /// Commits the rows of `sql` to a table in `default`, a minute after the last commit.
    async fn insert(&self, name: &str, by_first_column: Option<Transform>, sql: &str) -> Table {
        self.clock.advance(60_000);
        let batches = self.batches(sql).await.unwrap();
        let fields = batches[0].schema_ref().fields().iter();
        let fields = fields.map(|field| (**field).clone().with_nullable(true)).collect();
        let mut spec = UnboundPartitionSpec::builder();
        if let Some(transform) = by_first_column {
            spec = spec.add_partition_field(1, "part", transform).unwrap();
        }
        let new = NewTable {
            schema: schema::from_arrow(&fields).unwrap(),
            partition_spec: spec.build(),
            sort_order: SortOrder::unsorted_order(),
            properties: Default::default(),
        };
        let table = self.lake.create_table(&TableName::new("default", name), new).await.unwrap();
        let table = table.evolve(&fields).await.unwrap();
        let mut writer = table.writer();
        for batch in &batches {
            writer.write(batch).await.unwrap();
        }
        let added = writer.finish().await.unwrap();
        commit(&table, Rewrite { added, ..Rewrite::new(Operation::Append) }).await
    }
}

async fn commit(table: &Table, rewrite: Rewrite) -> Table {
    match table.rewrite(&rewrite, |_| true).await.unwrap() {
        Rewriting::Committed(table) => table,
        Rewriting::Superseded(_) => panic!("nothing else writes"),
    }
}

fn numbers(from: i64, to: i64) -> String {
    format!("SELECT value AS n FROM generate_series({from}, {to})")
}

#[tokio::test]
async fn bounds_and_partitions_rule_out_files() {
    let world = World::new("");
    for start in [0, 10, 20] {
        world.insert("t", None, &numbers(start, start + 9)).await;
    }
    assert_eq!(world.files_read("SELECT n FROM t WHERE n = 12").await, "1 of 3");
    assert_eq!(world.files_read("SELECT n FROM t WHERE NOT n < 10").await, "2 of 3");
    assert_eq!(world.files_read("SELECT n FROM t WHERE n IS NULL").await, "0 of 3");
    assert!(world.rows("SELECT n FROM t WHERE n > 99").await.is_empty());

    world.insert("buckets", Some(Transform::Bucket(4)), &numbers(0, 99)).await;
    assert_eq!(world.files_read("SELECT n FROM buckets WHERE n = 50").await, "1 of 4");
    assert_eq!(
        world.rows("SELECT n FROM buckets WHERE n IN (50, 51) ORDER BY n").await,
        ["50", "51"]
    );

    let hours = "SELECT CAST(value * 3600 AS TIMESTAMP) AS ts FROM range(72)";
    world.insert("days", Some(Transform::Day), hours).await;
    assert_eq!(world.files_read("SELECT * FROM days WHERE ts >= '1970-01-03'").await, "1 of 3");
}

#[tokio::test]
async fn a_plan_grows_with_a_chain_of_steps_and_still_rules_out_files() {
    let world = World::new("");
    for start in [0, 10] {
        world.insert("t", None, &numbers(start, start + 1)).await;
    }
    let case = "CASE WHEN n > 0 THEN n + 1 ELSE n END";
    for step in [
        format!("SELECT k, {case} AS n FROM LAST"),
        format!("SELECT k, {case} AS n FROM LAST WHERE n >= 0"),
        format!("SELECT k, {case} AS n FROM LAST GROUP BY 1, 2"),
        "SELECT k, n + n - n + least(n, 1) AS n FROM LAST".into(),
        "SELECT k, coalesce(nullif(n, 0) + 1, n) AS n FROM LAST".into(),
    ] {
        let query = |steps: usize| {
            let link =
                |it| format!(", c{} AS ({})", it + 1, step.replace("LAST", &format!("c{it}")));
            let chain: String = (0..steps).map(link).collect();
            format!(
                "WITH c0 AS (SELECT n AS k, n FROM t){chain} \
                 SELECT n FROM c{steps} WHERE n > 5 AND k < 5 ORDER BY n LIMIT 3"
            )
        };
        let size =
            async |steps| world.rows(&format!("EXPLAIN {}", query(steps))).await.concat().len();
        assert!(size(8).await < 4 * size(4).await, "{step}");
        assert_eq!(world.rows(&query(8)).await, ["9"], "{step}");
        assert_eq!(world.files_read(&query(8)).await, "1 of 2", "{step}");
    }
}

#[tokio::test]
async fn pruning_never_drops_a_matching_row() {
    let long = "x".repeat(80);
    let texts = ["''".to_owned(), "'é'".into(), format!("'{long}a'"), format!("'{long}b'")];
    let columns: [(&str, &str, Vec<&str>); 5] = [
        ("i", "INT", vec!["-5", "0", "7", "10"]),
        ("f", "DOUBLE", vec!["'NaN'", "'-0.0'", "0", "1.5", "'-inf'"]),
        ("d", "DECIMAL(9,2)", vec!["'-1.25'", "0", "10.01"]),
        ("s", "STRING", texts.iter().map(String::as_str).collect()),
        (
            "t",
            "TIMESTAMPTZ",
            vec!["'1969-12-31 23:59:59.5'", "'1970-01-01'", "'2026-01-01 10:00:00'"],
        ),
    ];
    let (world, mut random) = (World::new(""), StdRng::seed_from_u64(1));
    for _ in 0..8 {
        let mut row = || {
            let values = columns.iter().map(|(name, kind, values)| {
                let value = values.get(random.random_range(0..=values.len())).unwrap_or(&"NULL");
                format!("CAST({value} AS {kind}) AS {name}")
            });
            format!("SELECT {}", values.collect::<Vec<_>>().join(", "))
        };
        world.insert("t", None, &format!("{} UNION ALL {}", row(), row())).await;
    }
    for _ in 0..100 {
        let (name, kind, values) = columns.choose(&mut random).unwrap();
        let value = format!("CAST({} AS {kind})", values.choose(&mut random).unwrap());
        let test = ["=", "<>", "<", ">=", "IS DISTINCT FROM"].choose(&mut random).unwrap();
        let filter = match random.random_range(0..5) {
            0 => format!("NOT ({name} {test} {value})"),
            1 => format!("CAST({name} AS STRING) {test} CAST({value} AS STRING)"),
            2 => format!("{name} {test} {value} OR i IS NULL"),
            _ => format!("{name} {test} {value}"),
        };
        let both = format!(
            "SELECT (SELECT count(*) FROM t WHERE {filter}) = count(*) FILTER (WHERE {filter}) FROM t"
        );
        assert_eq!(world.rows(&both).await, ["true"], "{filter}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_file_shared_among_cores_gives_each_live_row_once() {
    let world = World::new("");
    let table = world.insert("t", None, &numbers(1, 600_000)).await;
    let file = &table.files().await.unwrap()[0];
    assert_eq!(table.open(file).await.unwrap().row_groups().len(), 2);
    let rows = vec![(file.clone(), vec![0, 599_999], frazil_lake::Removal::AddDeleteFile)];
    commit(&table, table.remove_rows(rows, &mut table.writer()).await.unwrap()).await;
    assert_eq!(world.rows("SELECT count(*) FROM t").await, ["599998"]);
    assert_eq!(world.rows("SELECT sum(n) FROM t").await, ["179999699999"]);
}

#[tokio::test]
async fn time_travel_gives_the_rows_and_columns_of_then() {
    let world = World::new("");
    let first = world.insert("t", None, "SELECT 1 AS n").await.cursor().snapshot.unwrap();
    world.insert("t", None, "SELECT 2 AS n, 'new' AS note").await;
    assert_eq!(world.rows("SELECT * FROM t ORDER BY n").await, ["1,", "2,new"]);
    assert_eq!(world.rows(&format!("SELECT * FROM t FOR VERSION AS OF {first}")).await, ["1"]);
    assert_eq!(
        world.rows("FROM t FOR TIMESTAMP AS OF TIMESTAMP '2026-01-01 00:01:30'").await,
        ["1"]
    );
    let new_rows =
        "SELECT n FROM t EXCEPT SELECT n FROM t TIMESTAMP AS OF now() - INTERVAL '1' SECOND";
    assert_eq!(world.rows(new_rows).await, ["2"]);
    assert!(
        world.error("FROM t TIMESTAMP AS OF '2020-01-01'").await.contains("no snapshot that old")
    );
    assert!(world.error("FROM t VERSION AS OF 5").await.contains("t$snapshots"));
}

#[tokio::test]
async fn metadata_tables_list_snapshots_and_files() {
    let world = World::new("");
    world.insert("t", Some(Transform::Identity), "SELECT 1 AS n").await;
    world.insert("t", None, "SELECT unnest([2, 2]) AS n").await;
    let snapshots = r#"SELECT operation, total_records, is_current FROM "t$snapshots""#;
    assert_eq!(world.rows(snapshots).await, ["append,1,false", "append,3,true"]);
    let files = "SELECT content, partition, record_count FROM default.t$files";
    assert_eq!(world.rows(files).await, ["data,part=1,1", "data,part=2,2"]);
}

#[tokio::test]
async fn plain_views_nest_and_are_listed() {
    let world = World::new(
        "CREATE VIEW odd AS SELECT n FROM t WHERE n % 2 = 1;
         CREATE VIEW total AS SELECT sum(odd.n) AS total FROM odd;
         CREATE VIEW circle AS SELECT * FROM circle;",
    );
    world.insert("t", None, &numbers(1, 5)).await;
    assert_eq!(world.rows("SELECT * FROM iceberg.default.TOTAL").await, ["9"]);
    assert!(world.error("FROM circle").await.contains("reads itself"));
    let listed = "SELECT table_name, column_name, data_type FROM information_schema.columns";
    assert_eq!(world.rows(listed).await, ["odd,n,BIGINT", "t,n,BIGINT", "total,total,BIGINT"]);
}

#[tokio::test]
async fn a_missing_table_gets_a_suggestion_and_no_file_is_a_table() {
    let world = World::new("");
    world.insert("orders", None, "SELECT 1 AS n").await;
    assert!(world.error("FROM ordres").await.contains("Did you mean 'default.orders'?"));
    let manifest = concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml");
    let error = world.batches(&format!("SELECT * FROM '{manifest}'")).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NotFound, "{error}");
    assert!(world.error(&format!("FROM read_csv('{manifest}')")).await.contains("not found"));
}

#[tokio::test]
async fn a_result_is_cut_at_the_row_limit_and_says_so() {
    let world = World::new("").limited(Limits { rows: Some(3), ..Limits::default() });
    for (count, is_cut) in [(3, false), (4, true), (i64::MAX, true)] {
        let mut rows = world.engine.query(&numbers(1, count), &Scope::default()).await.unwrap();
        let batches: Vec<_> = (&mut rows).try_collect().await.unwrap();
        assert_eq!(batches.iter().map(RecordBatch::num_rows).sum::<usize>(), 3);
        assert_eq!(rows.is_truncated(), is_cut);
    }
}

#[tokio::test]
async fn an_endless_query_ends_at_the_time_limit() {
    let time = Some(Duration::from_millis(200));
    let world = World::new("").limited(Limits { time, ..Limits::default() });
    for sql in [
        "SELECT sum(value) FROM range(9000000000000000000)",
        "WITH RECURSIVE r AS (SELECT 1 AS n UNION ALL SELECT n + 1 FROM r) SELECT max(n) FROM r",
    ] {
        assert!(world.error(sql).await.contains("time limit"), "{sql}");
    }
}

#[tokio::test]
async fn a_query_stays_within_the_memory_limit() {
    let world = World::new("").limited(Limits { memory_bytes: Some(1 << 20), ..Limits::default() });
    for sql in [
        "SELECT count(*) FROM range(900000) a JOIN range(900000) b ON a.value = b.value",
        "SELECT repeat('x', 9000000)",
        "SELECT lpad('x', 900 + value) FROM range(8000)",
        "SELECT range(9000000)",
        "SELECT range(TIMESTAMP '2000-01-01', TIMESTAMP '2001-01-01', INTERVAL '1' SECOND)",
        "SELECT array_repeat(1, 9000000)",
    ] {
        assert!(world.error(sql).await.contains("more memory than its limit"), "{sql}");
    }
    assert_eq!(world.rows("SELECT repeat('ab', 2), range(2, 9, 3)[3]").await, ["abab,8"]);
}

#[tokio::test]
async fn only_a_keyed_table_has_a_live_view_or_versions() {
    let world = World::new("");
    world.insert("t", None, "SELECT 1 AS n, now() AS at").await;
    assert!(world.error("FROM t_live").await.contains("does not exist"));
    let join = "FROM t a JOIN t FOR SYSTEM_TIME AS OF a.at b ON a.n = b.n";
    assert!(world.error(join).await.contains("needs a keyed table"));
}
