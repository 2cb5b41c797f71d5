"""The console in headless Chromium, against `frazil serve` and a broker."""

import csv
import json

import pytest
from playwright.sync_api import expect

from stack.processes import wait_until
from support.console import button, cells, console, figure, go, run
from support.server import serving

TUTORIAL = """
CREATE TABLE orders_source (order_id BIGINT, customer_id BIGINT, amount DOUBLE, status TEXT)
WITH (connector = 'kafka', bootstrap_servers = '{broker}', topic = '{topic}', format = 'json');
CREATE TABLE paid_orders_sink WITH (connector = 'iceberg', namespace = 'analytics',
  table = 'paid_orders', append_only = 'true', infer_schema = 'true');
CREATE STREAMING PIPELINE orders_to_iceberg WITH (checkpoint_interval = '1 second')
AS INSERT INTO paid_orders_sink
SELECT order_id, customer_id, amount, amount * 1.10 AS amount_with_tax
FROM orders_source WHERE status = 'paid' AND amount > 0;
"""
ORDERS = [(1, 101, 20, "paid"), (2, 102, 30, "pending"), (3, 103, 40, "paid"), (4, 104, -5, "paid")]
PAID = "SELECT order_id, customer_id, amount FROM analytics.paid_orders ORDER BY order_id"

NOTES = """
CREATE OR REPLACE TABLE notes_source (n BIGINT, note TEXT)
WITH (connector = 'kafka', bootstrap_servers = '{broker}', topic = '{topic}', format = 'json');
CREATE OR REPLACE STREAMING PIPELINE notes WITH (checkpoint_interval = '1 second')
AS INSERT INTO web.notes SELECT 10 / {divisor} AS share, note FROM notes_source;
"""
ACCOUNTS = """
CREATE TABLE accounts_cdc (id BIGINT, balance BIGINT, PRIMARY KEY (id)) WITH (connector = 'kafka',
  bootstrap_servers = '{broker}', topic = '{topic}', format = 'debezium_json');
CREATE STREAMING PIPELINE accounts WITH (checkpoint_interval = '1 second')
AS INSERT INTO bank.accounts SELECT * FROM accounts_cdc;
"""
HTML = "<img src=x onerror=document.title='ran'><b>bold</b>"


@pytest.fixture
def server(request):
    """On a folder lake, unless the test names another."""
    with serving(request.getfixturevalue(getattr(request, "param", "lake"))) as started:
        yield started


@pytest.fixture
def page(browser, server):
    with console(browser, server) as opened:
        go(opened, "Overview")
        expect(opened.get_by_text("No pipelines yet")).to_be_visible()
        yield opened


def coloured_pixels(page):
    """Axes and labels are grey, so these belong to the data."""
    return page.locator("canvas").evaluate("""(canvas) => {
      const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
      return data.filter((red, at) => at % 4 === 0 && Math.abs(red - data[at + 2]) > 80).length;
    }""")


@pytest.mark.parametrize("server", ["lake", "postgres_lake"], indirect=True)
def test_the_tutorial_runs_in_the_workbench_and_fills_a_chart(page, server, topic):
    go(page, "Workbench")
    run(page, TUTORIAL.format(broker=topic.broker, topic=topic.name))
    run(page, "DESCRIBE PIPELINE orders_to_iceberg")
    expect(page.locator(".document")).to_contain_text('"state": "Running"')

    run(page, PAID)
    page.get_by_label("Show as").select_option(label="Bar chart")
    page.get_by_role("button", name="Add to dashboard").click()
    page.get_by_label("Title of the panel").fill("Paid")
    page.get_by_label("Title of the dashboard").fill("Orders")
    page.get_by_role("button", name="Add", exact=True).click()
    expect(page.get_by_text("Added Paid to Orders.")).to_be_visible()
    go(page, "Dashboards")
    expect(page.get_by_text("The query returns no rows yet.")).to_be_visible()

    names = ("order_id", "customer_id", "amount", "status")
    topic.produce(dict(zip(names, order, strict=True)) for order in ORDERS)
    wait_until("the chart's bars", lambda: coloured_pixels(page) > 1000)
    wait_until("every partition's rows", lambda: len(server.sql(PAID)) == 2)

    go(page, "Workbench")
    run(page, PAID)
    expect(cells(page)).to_have_text(["1", "101", "20.0", "3", "103", "40.0"])
    go(page, "Overview")
    page.get_by_role("button", name="Stop orders_to_iceberg").click()
    expect(page.get_by_role("group", name="Pipelines")).to_contain_text("Stopped")


def test_a_dead_letter_with_html_stays_text_and_is_replayed(page, server, lake, topic):
    place = {"broker": topic.broker, "topic": topic.name}
    server.sql(NOTES.format(divisor="n", **place))
    record = {"n": 0, "note": HTML}
    topic.produce([record])
    go(page, "Dead letters")
    expect(page.locator(".letter pre")).to_have_text(json.dumps(record))
    expect(page.locator("main img, main b")).to_have_count(0)

    server.sql(NOTES.format(divisor="nullif(n, 0)", **place))
    page.get_by_role("button", name="Replay all").click()
    expect(page.get_by_text("notes has no dead letters")).to_be_visible()
    page.goto("/#/tables/web.notes/tail")
    expect(cells(page).filter(has_text="bold")).to_have_text(HTML)
    expect(page.locator("main img, main b")).to_have_count(0)
    assert lake.pyiceberg("web.notes", "share", "note") == [{"share": None, "note": HTML}]


def test_discard_removes_the_letters_that_its_dialog_counted(page, server, lake, topic):
    server.sql(NOTES.format(divisor="n", broker=topic.broker, topic=topic.name))
    topic.produce([b"early"] * 3)
    go(page, "Dead letters")
    expect(page.locator(".letter")).to_have_count(3)
    page.get_by_role("button", name="Discard all").click()
    topic.produce([b"late"] * 2)
    expect(page.locator(".letter")).to_have_count(5)
    expect(page.get_by_role("dialog")).to_contain_text("3 dead letters")
    page.get_by_role("dialog").get_by_role("button", name="Discard").click()
    expect(page.locator(".letter pre")).to_have_text(["late", "late"])
    assert [letter["value"] for letter in lake.jsonl("dlq", "list", "notes")] == ["late", "late"]


def test_an_error_is_marked_at_its_place_and_a_download_holds_no_formula(page):
    go(page, "Workbench")
    run(page, "SELECT 1;\nCREATE TABLE t (id BIGNIT)")
    expect(page.locator(".cm-lintRange-error")).to_have_text("BIGNIT")
    expect(page.get_by_role("button", name="Go to line 2")).to_be_visible()

    run(page, "SELECT '=1+1' AS text, -9007199254740993 AS number")
    with page.expect_download() as download:
        page.get_by_role("button", name="Download CSV").click()
    lines = download.value.path().read_text(encoding="utf-8-sig").splitlines()
    assert list(csv.reader(lines)) == [["text", "number"], ["'=1+1", "-9007199254740993"]]


def test_a_keys_history_has_every_change(page, server, topic):
    topic.produce({"op": "u", "after": {"id": 1, "balance": n}} for n in range(300))
    server.sql(ACCOUNTS.format(broker=topic.broker, topic=topic.name))
    wait_until("the changes", lambda: server.pipeline("accounts")["records"] == 300)
    page.goto("/#/tables/bank.accounts/history")
    page.get_by_role("textbox", name="id").fill("1")
    button(page, "Show changes").click()
    expect(page.locator(".pager")).to_contain_text("of 300")


def test_records_behind_a_stopped_pipeline_count_as_lag(page, server, topic):
    script = NOTES.format(divisor="n", broker=topic.broker, topic=topic.name)
    server.sql(f"{script} STOP PIPELINE notes")
    topic.produce([{"n": 1}] * 500)
    expect(figure(page, "Lag")).to_have_text("500")


def test_a_cut_payload_is_marked_and_a_failed_replay_is_not_green(page, server, topic):
    topic.produce([b"short"] * 29 + [b"x" * 20_000])
    server.sql(NOTES.format(divisor="n", broker=topic.broker, topic=topic.name))
    go(page, "Dead letters")
    expect(page.locator(".pager")).to_contain_text("of 30")
    expect(page.locator(".letter", has_text="Cut at 16 kB")).to_contain_text("offset 29")
    button(page, "Next").click()
    expect(page.locator(".letter")).to_have_count(5)
    button(page, "Replay all").click()
    expect(page.locator(".toast.bad")).to_contain_text("Replayed: 0. Still failing: 30.")
    expect(page.locator(".letter")).to_have_count(25)
