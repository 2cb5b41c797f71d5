"""One deployment from apply to destroy. The tests run in order, each on what the last one left."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import AdminClient

from stack.calls import SCOPE
from stack.processes import wait_until
from support.bank import BALANCE, TABLES, busy

# So that the check of the policies cannot pass for want of calls.
EXPECTED_ACTIONS = {
    *("s3:GetObject", "s3:PutObject", "s3:DeleteObject", "s3:ListBucket"),
    *(
        "glue:GetTable",
        "glue:GetTables",
        "glue:CreateTable",
        "glue:UpdateTable",
        "glue:DeleteTable",
    ),
    *("lambda:InvokeFunction", "lambda:UpdateEventSourceMapping", "secretsmanager:GetSecretValue"),
}


def by(column, rows, columns):
    return sorted(({name: row[name] for name in columns} for row in rows), key=lambda r: r[column])


def orders(aws):
    return by("id", aws.read("shop.orders"), ["id", "status", "total"])


def assert_each_change_lands_once(aws, shop):
    wait_until("the changes", lambda: len(aws.read("shop.orders_changelog")) >= shop.changes)
    places = [
        (row["_source_partition"], row["_offset"]) for row in aws.read("shop.orders_changelog")
    ]
    assert len(places) == len(set(places)) == shop.changes


def ids_in(aws, table):
    return sorted(row["id"] for row in aws.read(f"shop.{table}"))


def trigger_state(aws):
    uuid = aws.outputs["triggers"]["orders_in"]
    return aws.client("lambda").get_event_source_mapping(UUID=uuid)["State"]


def test_apply_creates_the_tables_in_glue(aws):
    expected = {"orders", "orders_changelog", "orders_live", "payments", "revenue"}
    assert expected <= aws.tables("shop")


def test_the_trigger_wakes_the_function_which_commits_through_glue(aws, shop):
    assert not aws.is_raised("shop-dead-letters")
    shop.send("not a change event")
    shop.change(1000)
    assert_each_change_lands_once(aws, shop)
    assert aws.sql("SELECT id, status, total FROM shop.orders_live ORDER BY id") == shop.rows()
    assert "not a change event" in json.dumps(
        aws.api("GET", "/v1/pipelines/orders_in/dead-letters")
    )
    wait_until("the alarm", lambda: aws.is_raised("shop-dead-letters"))


def test_the_schedules_compact_and_refresh(aws, shop):
    def revenue():
        return by("status", aws.read("shop.revenue"), ["status", "orders", "total"])

    aws.await_schedule("compact", "compaction", lambda: orders(aws) == shop.rows())
    aws.await_schedule("refresh", "the refresh", lambda: revenue() == shop.revenue())
    assert aws.sql("SELECT * FROM shop.revenue ORDER BY status") == shop.revenue()


def test_neither_a_declared_group_nor_latest_skips_a_record(aws, ids):
    ids.send("clicks", [1])
    for table, expected in (("events", [0]), ("pushed", [0]), ("clicks", [1])):
        wait_until(f"a row in {table}", lambda table=table: ids_in(aws, table))
        assert ids_in(aws, table) == expected


def test_aborted_transactions_stay_out_though_the_trigger_delivers_them(aws, ids):
    ids.abort_and_commit("events", aborted=[-1, -2], committed=[1, 2], partitions=1)
    wait_until("the rows", lambda: all(2 in ids_in(aws, table) for table in ("events", "pushed")))
    assert ids_in(aws, "events") == [0, 1, 2]
    assert ids_in(aws, "pushed") == [-2, -1, 0, 1, 2]


def test_a_record_of_ten_megabytes_lands_though_no_event_announces_it(aws, ids):
    ids.send("events", [3], partition=1, padding=10 << 20)
    aws.await_schedule("sweep-events_in-0", "the sweep", lambda: 3 in ids_in(aws, "events"))
    sizes = {row["id"]: len(row["padding"] or "") for row in aws.read("shop.events")}
    assert sizes == {0: 0, 1: 0, 2: 0, 3: 10 << 20}


def test_a_loss_to_retention_stops_the_pipeline_and_raises_its_alarm(aws, brokers, ids):
    assert not aws.failures("ingest/events_in", "retention removed")
    aws.sql("STOP PIPELINE events_in")
    for number in (4, 5, 6):
        ids.send("events", [number], partition=2)
    admin = AdminClient({"bootstrap.servers": brokers})
    for deleted in admin.delete_records([TopicPartition("events", 2, 2)]).values():
        deleted.result()
    aws.sql("START PIPELINE events_in")

    wait_until("the failure", lambda: aws.failures("ingest/events_in", "retention removed"))
    wait_until("the alarm", lambda: aws.is_raised("shop-errors"))
    assert ids_in(aws, "events") == [0, 1, 2, 3]
    assert "retention removed" in aws.cli("status", "--check", "--offline", status=1)


def test_a_reset_needs_no_terraform(aws, ids):
    aws.sql("ALTER PIPELINE events_in RESET SOURCE TO LATEST")
    ids.send("events", [7], partition=2)
    wait_until("the next record", lambda: 7 in ids_in(aws, "events"))
    assert ids_in(aws, "events") == [0, 1, 2, 3, 7]


def test_a_trigger_that_never_connects_raises_an_alarm(aws):
    assert not aws.failures("compact", "absent_in")
    aws.sql("START PIPELINE absent_in")
    aws.await_schedule("compact", "the failure", lambda: aws.failures("compact", "absent_in"))
    assert aws.is_raised("shop-errors")
    aws.sql("STOP PIPELINE absent_in")


def test_the_schedule_pulls_committed_records_on_two_invocations(aws, ids):
    ids.abort_and_commit("payments", aborted=range(100, 130), committed=range(30), partitions=3)
    aws.await_schedule(
        "pull-payments_in-0", "the pull", lambda: len(aws.read("shop.payments")) >= 30
    )
    assert sorted(row["id"] for row in aws.read("shop.payments")) == list(range(30))
    role = aws.outputs["roles"]["ingest/payments_in"]
    assert (role, "lambda:InvokeFunction") in {(c["role"], c["action"]) for c in aws.calls()}


def test_a_topic_pattern_makes_a_table_for_each_topic_as_it_appears(aws, new_crm_table):
    def await_row(table):
        aws.await_schedule(
            "pull-crm_in-0",
            f"a row in crm.{table}",
            lambda: table in aws.tables("crm") and aws.read(f"crm.{table}"),
        )
        [row] = aws.read(f"crm.{table}")
        return {name: value for name, value in row.items() if not name.startswith("_")}

    new_crm_table("crm.public.users", {"id": 1, "name": "Ada", "ssn": "123"}, key={"id": 1})
    assert await_row("users_changelog") == {"id": 1, "name": "Ada"}
    assert aws.sql("SELECT id, name FROM crm.users_live") == [{"id": 1, "name": "Ada"}]

    # The first two would share a table, so they fail. The third has no key.
    for topic in ("crm.east.notes", "crm.west.notes", "crm.public.visits"):
        new_crm_table(topic, {"page": "home"})
    assert await_row("visits_changelog") == {"page": "home"}
    wait_until("the refusal", lambda: "crm.east.notes" in "".join(aws.logs("ingest/crm_in")))

    aws.await_schedule("compact", "a merge of the new table", lambda: aws.read("crm.users"))


@pytest.mark.parametrize("committed", [False, True], ids=["before_its_commit", "after_its_commit"])
def test_a_function_killed_at_its_timeout_loses_and_doubles_nothing(aws, shop, committed):
    with aws.killing("ingest/orders_in", committed):
        shop.change(300)
    shop.change(100)
    assert_each_change_lands_once(aws, shop)
    assert aws.sql("SELECT id, status, total FROM shop.orders_live ORDER BY id") == shop.rows()


def test_a_function_mirrors_a_database_through_kills_races_and_a_restart(aws, bank_server, bank):
    def race():
        with ThreadPoolExecutor(2) as threads:
            return list(threads.map(aws.fire, ["pull-bank_in-0"] * 2))

    totals = set()
    for committed, ddl in [(False, "ADD extra int DEFAULT 7"), (True, "RENAME extra TO more")]:
        with busy(bank_server, bank, seed=committed):
            with aws.killing("ingest/bank_in", committed) as has_stalled:
                wait_until("a run that commits", lambda: race() and has_stalled())
            bank.rows(f"ALTER TABLE notes {ddl}")
            assert race() == [None, None]
            aws.invoke("compact", table="bank.pgbench_tellers")
            [balance] = aws.sql(BALANCE.format("bank"))
            assert balance["difference"] == 0
            totals.add(balance["total"])
            bank_server.control("restart", "immediate")
    assert len(totals) == 2

    assert aws.fire("pull-bank_in-0") is None
    for table in TABLES:
        aws.invoke("compact", table=f"bank.{table}")
        expected = bank.rows(f"TABLE {table} ORDER BY 1")
        columns = list(expected[0])
        assert by(columns[0], aws.read(f"bank.{table}"), columns) == expected
    aws.cli("verify", "bank_in")


def test_stop_switches_the_trigger_off_and_a_second_plan_is_empty(aws, shop):
    aws.sql("STOP PIPELINE orders_in")
    assert trigger_state(aws) == "Disabled"
    shop.change(100)
    assert "No changes" in aws.terraform("plan", "-detailed-exitcode")
    assert len(aws.read("shop.orders_changelog")) == shop.changes - 100


def test_start_from_the_cli_switches_the_trigger_on_and_the_schedule_keeps_it_so(aws, shop):
    aws.cli("sql", "START PIPELINE orders_in")
    assert trigger_state(aws) == "Enabled"
    uuid = aws.outputs["triggers"]["orders_in"]
    aws.client("lambda").update_event_source_mapping(UUID=uuid, Enabled=False)
    aws.await_schedule("compact", "the trigger", lambda: trigger_state(aws) == "Enabled")
    assert_each_change_lands_once(aws, shop)
    aws.invoke("compact", table="shop.orders")
    wait_until("a second compaction", lambda: orders(aws) == shop.rows())


def test_the_api_makes_replaces_and_drops_a_view(aws, shop):
    query = "SELECT count(*) n, avg(total) a FROM shop.orders"
    aws.sql(f"CREATE MATERIALIZED VIEW shop.mean AS {query}")
    aws.api("POST", "/v1/views/shop.mean/refresh")
    aws.sql(f"CREATE OR REPLACE MATERIALIZED VIEW shop.mean PARTITIONED BY (n) AS {query}")
    aws.invoke("refresh", view="shop.mean")
    assert aws.sql("SELECT n FROM shop.mean") == [{"n": len(shop.orders)}]
    aws.sql("DROP MATERIALIZED VIEW shop.mean")
    assert [view["name"] for view in aws.api("GET", "/v1/status")["views"]] == ["shop.revenue"]


def test_a_failing_assertion_is_an_error_of_refresh_at_every_round(aws):
    def failures():
        return aws.failures("refresh", "assertion shop.empty fails")

    aws.sql("CREATE ASSERTION shop.empty AS SELECT id FROM shop.orders")
    aws.await_schedule("refresh", "a failure", failures)
    earlier = failures()
    aws.await_schedule("refresh", "another failure", lambda: failures() > earlier)
    assert aws.is_raised("shop-refresh-errors")
    aws.sql("DROP ASSERTION shop.empty")


def test_the_functions_emit_the_metrics_that_the_alarms_watch_and_no_others(aws):
    emitted = set()
    for function in aws.outputs["functions"]:
        for line in (json.loads(line) for line in aws.logs(function) if '"_aws"' in line):
            for group in line["_aws"]["CloudWatchMetrics"]:
                emitted |= {
                    (metric["Name"], frozenset((name, line[name]) for name in dimensions))
                    for metric in group["Metrics"]
                    for dimensions in group["Dimensions"]
                }
    watched = {
        (alarm["MetricName"], frozenset((d["Name"], d["Value"]) for d in alarm["Dimensions"]))
        for alarm in aws.client("cloudwatch").describe_alarms()["MetricAlarms"]
        if alarm["Namespace"] == "Frazil"
    }
    assert watched <= emitted
    names = {"DeadLetters", "SlotHeldBytes"}
    assert {name for name, _ in watched} == {name for name, _ in emitted} == names


def test_every_recorded_call_is_allowed_by_its_role(aws):
    calls = aws.calls()
    unused = set(aws.outputs["roles"].values()) - {call["role"] for call in calls}
    assert unused == {aws.outputs["roles"]["ingest/absent_in"]}
    assert {call["action"] for call in calls} >= EXPECTED_ACTIONS
    assert aws.refusals(calls) == []
    print(f"{len(calls)} calls: {sorted({call['action'] for call in calls})}")


@pytest.mark.parametrize(
    ("action", "resource"),
    [
        ("s3:DeleteObject", "{lake}/shop/orders/data/file.parquet"),
        ("s3:DeleteObject", "{lake}/shop/orders/metadata/00001.metadata.json"),
        (
            "secretsmanager:GetSecretValue",
            f"arn:aws:secretsmanager:{SCOPE}:secret:kafka-client-AbCdEf",
        ),
        ("s3:PutObject", "{lake}/_frazil/definitions/00000000000000000009.json"),
        ("glue:DeleteTable", f"arn:aws:glue:{SCOPE}:table/shop/orders"),
        ("glue:GetTable", f"arn:aws:glue:{SCOPE}:table/payroll/salaries"),
    ],
)
def test_the_same_check_refuses_what_ingest_has_no_need_of(aws, action, resource):
    resource = resource.format(lake=aws.outputs["lake"].replace("s3://", "arn:aws:s3:::"))
    role = aws.outputs["roles"]["ingest/orders_in"]
    call = {"role": role, "action": action, "resources": [resource], "context": {}}
    assert aws.refusals([call])


@pytest.mark.parametrize("role", ["table-reader", "bucket-reader"])
def test_the_rights_that_read_tables_do_not_read_dead_letters(aws, role):
    bucket, iam = aws.outputs["bucket"], aws.client("iam")
    everything = {"Effect": "Allow", "Action": "s3:GetObject", "Resource": "*"}
    policies = {
        "table-reader": aws.outputs["table_reader_policy"],
        "bucket-reader": json.dumps({"Version": "2012-10-17", "Statement": [everything]}),
    }
    iam.create_role(RoleName=role, AssumeRolePolicyDocument="{}")
    iam.put_role_policy(RoleName=role, PolicyName="read", PolicyDocument=policies[role])

    def refusals(folder):
        listed = aws.client("s3").list_objects_v2(Bucket=bucket, Prefix=f"lake/{folder}/")
        resources = [f"arn:aws:s3:::{bucket}/{listed['Contents'][0]['Key']}"]
        call = {"role": role, "action": "s3:GetObject", "resources": resources, "context": {}}
        return aws.refusals([call])

    assert refusals("_frazil/dead-letters")
    assert not refusals("shop")


@pytest.mark.heavy
def test_destroy_removes_what_runs_and_keeps_the_data(aws, shop):
    refusal = aws.terraform("destroy", "-auto-approve", status=1)
    assert "Kept the database shop" in " ".join(refusal.split())
    assert aws.client("lambda").list_functions()["Functions"] == []
    assert orders(aws) == shop.rows()
    aws.client("s3").get_public_access_block(Bucket=aws.outputs["bucket"])


@pytest.mark.heavy
def test_deleting_the_module_block_keeps_the_databases(aws, shop):
    main = aws.folder / "localstack/tests/deployment/main.tf"
    whole = main.read_text()
    main.write_text(whole.partition('module "frazil"')[0])
    assert "BucketNotEmpty" in aws.terraform("apply", "-auto-approve", status=1)
    main.write_text(whole)
    assert orders(aws) == shop.rows()


@pytest.mark.heavy
def test_a_later_apply_finds_the_data_and_destroy_data_deletes_it(aws, shop):
    aws.terraform("apply", "-auto-approve", "-var=destroy_data=true")
    shop.change(50)
    assert_each_change_lands_once(aws, shop)
    aws.terraform("destroy", "-auto-approve", "-var=destroy_data=true")
    assert aws.client("s3").list_buckets().get("Buckets", []) == []
    assert aws.client("glue").get_databases()["DatabaseList"] == []
