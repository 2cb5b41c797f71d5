"""Copies, verify, rewind, assertions and history in a browser. The tests share one tab."""

from contextlib import closing

import psycopg2
import pytest
from playwright.sync_api import expect

from stack.processes import wait_until
from support.console import button, cells, console, figure, go
from support.kafka import encode
from support.lake import Lake
from support.server import serving
from support.source_server import source_server

HTML = "<img src=x onerror=document.title='ran'><b>bold</b>"
TAGS = "CREATE TABLE tags (name text PRIMARY KEY); INSERT INTO tags VALUES ('a'), ($${}$$)"
MIRROR = """
CREATE TABLE shop_db WITH (connector = 'postgres-cdc', url = '{url}', tables = 'public.*');
CREATE STREAMING PIPELINE shop_in WITH (checkpoint_interval = '1 second')
AS INSERT INTO shop."{{table}}" SELECT * FROM shop_db;
"""
PATTERN = """
CREATE TABLE {name}_source (id BIGINT) WITH (connector = 'kafka', format = 'json',
  bootstrap_servers = '{topic.broker}', topic_pattern = '{topic.name}_(?<table>.*)');
CREATE STREAMING PIPELINE "{name}" WITH (checkpoint_interval = '1 second', bad_data = 'fail')
AS INSERT INTO {name}."{{table}}" SELECT * FROM {name}_source;
"""
PEOPLE = """
CREATE TABLE people_cdc ("order" TEXT, age BIGINT, PRIMARY KEY ("order")) WITH (connector = 'kafka',
  bootstrap_servers = '{topic.broker}', topic = '{topic.name}', format = 'debezium_json');
CREATE TABLE hr.people WITH (history = 'true');
CREATE STREAMING PIPELINE people WITH (checkpoint_interval = '1 second')
AS INSERT INTO hr.people SELECT * FROM people_cdc;
"""
CHECKED = """
CREATE TABLE books.entries
AS SELECT * FROM (VALUES (5, 'fine'), (-1, '{note}')) AS t (amount, note);
CREATE ASSERTION books.positive WITH (on_failure = 'hold')
AS SELECT * FROM books.entries WHERE amount < 0;
CREATE ASSERTION books.small AS SELECT * FROM books.entries WHERE amount > 100;
CREATE MATERIALIZED VIEW books.total AS SELECT sum(amount) AS amount FROM books.entries;
"""


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    folder = tmp_path_factory.mktemp("operations")
    return Lake(folder, str(folder / "lake"))


@pytest.fixture(scope="module")
def server(lake):
    with serving(lake) as started:
        yield started


@pytest.fixture(scope="module")
def tab(browser, server):
    with console(browser, server) as opened:
        yield opened


@pytest.fixture
def page(tab):
    tab.set_viewport_size({"width": 1280, "height": 720})
    go(tab, "Dashboards")
    return tab


@pytest.fixture(scope="module")
def shop(lake, server):
    """A database that `shop_in` has copied."""
    with source_server("system") as source:
        database = source.new_database(TAGS.format(HTML))
        lake.apply(MIRROR.format(url=database.url))
        wait_until("the copy", lambda: copying(server) == {"shop.tags": False})
        yield database
        server.sql("STOP PIPELINE shop_in")


def copying(server):
    return {table["table"]: table["copying"] for table in server.pipeline("shop_in")["tables"]}


def row(page, label, text):
    return (
        page.get_by_role("group", name=label, exact=True).get_by_role("row").filter(has_text=text)
    )


def produce(topic, **values_by_table):
    producer = topic.producer()
    for table, values in values_by_table.items():
        for value in values:
            producer.produce(f"{topic.name}_{table}", encode(value), partition=0)
    assert producer.flush(60) == 0


def assert_is_plain_and_fits_a_phone(page):
    expect(page.locator("main img, main b")).to_have_count(0)
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_verify_names_the_keys_that_differ(page, server, shop):
    page.goto("/#/overview/shop_in")
    button(page, "Verify").click()
    expect(page.get_by_text("No difference was found")).to_be_visible()
    expect(button(page, "Rewind")).to_have_count(0)

    server.sql("DELETE FROM shop.tags WHERE name <> 'a'")
    button(page, "Verify").click()
    expect(page.get_by_text("Tables that differ: 1 of")).to_be_visible()
    page.get_by_text("1 key").click()
    expect(row(page, "Compared tables", "shop.tags").locator("pre")).to_have_text(
        f"(name) = ({HTML})"
    )
    assert_is_plain_and_fits_a_phone(page)


def test_a_first_copy_and_the_slot_are_shown(page, server, shop):
    server.sql("STOP PIPELINE shop_in")
    with closing(psycopg2.connect(shop.url)) as writer:
        # A copy waits for the transactions that write to its table.
        shop.rows("CREATE TABLE late (id int PRIMARY KEY)")
        writer.cursor().execute("INSERT INTO late VALUES (1)")
        server.sql("START PIPELINE shop_in")
        go(page, "Overview")
        expect(row(page, "Pipelines", "shop_in")).to_contain_text("Copying")
        expect(page.locator(".node", has_text="public.*")).to_contain_text("PostgreSQL")
        row(page, "Pipelines", "shop_in").get_by_role("link").click()
        expect(figure(page, "Tables copied")).to_have_text("1 of 2")
        expect(figure(page, "slot")).to_contain_text("B")
        expect(page.get_by_role("note")).to_contain_text(["its slot holds back"])
        page.get_by_role("combobox", name="Show").select_option(label="Being copied")
        expect(row(page, "Tables", "shop.")).to_contain_text(["shop.late"])
        writer.commit()
    expect(figure(page, "Tables copied")).to_have_text("2 of 2")


def test_each_table_has_its_own_lag_and_error(page, server, topic):
    produce(topic, good=[{"id": 1}], bad=[b"no JSON"] * 3, worse=[b"no JSON"] * 5)
    server.sql(PATTERN.format(name="mixed", topic=topic))
    page.goto("/#/overview/mixed")
    for table, lag in [("bad", "3"), ("worse", "5")]:
        failing = row(page, "Tables", f"mixed.{table}")
        expect(failing.locator(".remark")).to_contain_text(f"{topic.name}_{table}")
        expect(failing.get_by_role("cell").nth(3)).to_have_text(lag)
    good = row(page, "Tables", "mixed.good").get_by_role("cell")
    expect(good).to_contain_text(["mixed.good", "good", "1", "0"])
    expect(good.first).to_have_text("mixed.good")
    assert_is_plain_and_fits_a_phone(page)
    button(page, "Stop mixed").click()
    expect(page.locator(".remark")).to_have_count(0)


def test_a_rewind_is_shown_first_and_runs_only_when_confirmed(page, server, topic):
    produce(topic, group=[{"id": 1}, {"id": 2}], other=[{"id": 3}])
    server.sql(PATTERN.format(name="user", topic=topic))
    wait_until("the rows", lambda: server.pipeline("user")["records"] == 3)
    server.sql('STOP PIPELINE "user"')
    page.goto("/#/overview/user")
    button(page, "Rewind").click()
    dialog = page.get_by_role("dialog")
    dialog.get_by_label("Time").fill("it's late")
    page.keyboard.press("Enter")
    expect(dialog.get_by_role("alert")).to_contain_text("'it's late' is not a time")

    dialog.get_by_label("Time").clear()
    dialog.get_by_label("Time").press_sequentially("2020-01-31 14:00")
    dialog.get_by_role("combobox", name="Table").select_option(label="user.group")
    button(page, "Preview").click()
    expect(dialog).to_contain_text("user.group: would take back 2 rows")
    expect(dialog.locator("pre")).to_contain_text('PIPELINE "user" REWIND TABLE "user"."group" TO')
    confirm = dialog.get_by_role("button", name="Rewind")
    confirm.dispatch_event("click", {"detail": 2})
    assert server.pipeline("user")["records"] == 3
    expect(confirm).not_to_have_attribute("aria-busy", "true")

    confirm.click()
    expect(page.locator(".toast", has_text="user.group")).to_contain_text("took back 2 rows")
    assert server.sql('SELECT id FROM "user"."group" UNION ALL SELECT id FROM "user".other') == [
        {"id": 3}
    ]


def test_an_assertion_shows_its_rows_and_what_it_holds_back(page, server):
    server.sql(CHECKED.format(note=HTML.replace("'", "''")))
    for view in ("small", "positive", "total"):
        server.request("POST", f"/v1/views/books.{view}/refresh")
    go(page, "Overview")
    expect(row(page, "Assertions", "books.small")).to_contain_text("Passing")
    failing = row(page, "Assertions", "books.positive")
    expect(failing.get_by_role("cell")).to_contain_text(["Failing", "1 row", "books.total"])
    expect(page.get_by_role("alert").filter(has_text="books.positive")).to_have_count(1)
    failing.get_by_role("link", name="1 row").click()
    expect(page.get_by_text("It holds back books.total.")).to_be_visible()
    expect(cells(page)).to_have_text(["-1", HTML])
    assert_is_plain_and_fits_a_phone(page)


def test_a_static_table_has_its_label_and_a_snapshot_is_queried(page, server):
    server.sql("CREATE TABLE lists.primes AS SELECT 7 AS n")
    go(page, "Tables")
    page.get_by_role("combobox", name="Show").select_option(label="Static table")
    expect(row(page, "Tables", "lists.primes")).to_contain_text("Static table")
    page.get_by_role("link", name="lists.primes").click()
    page.get_by_role("link", name="Snapshots").click()
    page.get_by_role("button", name="Query snapshot").click()
    expect(page.get_by_role("textbox", name="SQL")).to_contain_text("FOR VERSION AS OF")
    button(page, "Run").click()
    expect(cells(page)).to_have_text(["7"])


def test_a_table_with_a_history_shows_the_versions_of_a_key(page, server, topic):
    topic.produce(
        {"op": "u", "after": {"order": key, "age": age}, "source": {"ts_ms": age * 10**10}}
        for key, age in [("O'Hara", 30), ("Other", 31), ("O'Hara", 32)]
    )
    server.sql(PEOPLE.format(topic=topic))
    wait_until("the changes", lambda: server.pipeline("people")["records"] == 3)
    page.goto("/#/tables/hr.people")
    button(page, "Compact now").click()
    expect(page.locator(".toast", has_text="hr.people")).to_be_visible()
    expect(page.get_by_role("link", name="hr.people_history")).to_be_visible()
    page.get_by_role("link", name="History of a key").click()
    page.get_by_role("textbox", name="order").press_sequentially("O'Hara")
    button(page, "Show changes").click()
    versions = page.get_by_role("region", name="Versions")
    expect(versions.locator("tbody td:nth-child(2)")).to_have_text(["32", "30"])
