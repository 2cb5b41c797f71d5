"""The overview, tables and dead letters in a browser. The tests share a lake of 150 tables."""

import pytest
from playwright.sync_api import expect

from support.console import button, console, figure, go
from support.lake import Lake
from support.server import serving

TABLES = 150
NOWHERE = "127.0.0.1:9"
PIPELINE = """
CREATE TABLE source_{n} (id BIGINT)
WITH (connector = 'kafka', bootstrap_servers = '{broker}', topic = 'topic_{n}', format = 'json');
CREATE STREAMING PIPELINE pipe_{n} PAUSED AS INSERT INTO big.t_{n} SELECT * FROM source_{n};
"""
NOW_MS = 1_750_000_000_000


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("many-tables")
    lake = Lake(folder, str(folder / "lake"))
    lake.apply("".join(PIPELINE.format(n=n, broker=NOWHERE) for n in range(TABLES)))
    with serving(lake) as started:
        yield started


@pytest.fixture
def page(browser, server):
    with console(browser, server) as opened:
        yield opened


def pipeline(name, **facts):
    return {
        "name": name,
        "state": "running",
        "health": "flowing",
        "records": 9,
        "lag_records": None,
        "dead_letters": 0,
        "last_commit_ms": NOW_MS - 1000,
        "notes": [],
        "tables": [],
        **facts,
    }


def table(name, kind="append", **facts):
    return {"name": name, "kind": kind, "rows": 0, "files": 0, "bytes": 0, "notes": [], **facts}


def answer(page, path, body):
    page.route(f"**/v1/{path}", lambda route: route.fulfill(json=body))


def pretend(page, pipelines, tables=(), views=()):
    """Answers for a lake whose first pipeline writes every table."""
    status = {"now_ms": NOW_MS, "pipelines": pipelines, "tables": tables, "views": views}
    answer(page, "status*", status)
    answer(page, "pipelines", {"pipelines": pipelines})
    named = [("pipeline", pipelines[0]["name"]), *(("table", it["name"]) for it in tables)]
    nodes = [{"id": f"{kind}:{name}", "kind": kind, "name": name} for kind, name in named]
    edges = [{"from": nodes[0]["id"], "to": node["id"]} for node in nodes[1:]]
    answer(page, "graph", {"nodes": nodes, "edges": edges})


def names(page, label):
    return page.get_by_role("group", name=label, exact=True).locator("tbody td:first-child")


def test_tables_are_searched_and_sorted_without_a_broker_and_back_keeps_the_place(page):
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    go(page, "Tables")
    expect(names(page, "Tables")).to_have_count(TABLES)
    button(page, "Table").click()
    page.get_by_label("Search tables").press_sequentially("t_1")
    found = [f"big.t_{n}" for n in reversed(range(TABLES)) if str(n).startswith("1")]
    expect(names(page, "Tables")).to_have_text(found)

    last = page.get_by_role("link", name="big.t_1", exact=True)
    last.scroll_into_view_if_needed()
    place = page.evaluate("scrollY")
    assert place > 1000
    last.click()
    expect(figure(page, "Files")).to_have_text("0")
    page.go_back()
    expect(names(page, "Tables")).to_have_text(found)
    expect(last).to_be_in_viewport()
    assert page.evaluate("scrollY") == place
    assert {url.split("/v1/")[1] for url in asked if "/v1/" in url} == {
        "status?lag=false",
        "tables/big.t_1",
    }


def test_any_pipeline_is_within_reach_on_a_phone_and_a_double_click_acts_once(page, server):
    page.set_viewport_size({"width": 390, "height": 800})
    go(page, "Overview")
    page.get_by_label("Search pipelines").press_sequentially("pipe_149")
    expect(button(page, "Start pipe_149")).to_be_in_viewport()
    button(page, "Start pipe_149").click()
    posts = []
    page.on("request", lambda request: request.method == "POST" and posts.append(request.url))
    button(page, "Stop pipe_149").click()
    expect(button(page, "Start pipe_149")).to_have_attribute("aria-busy", "false")
    button(page, "Start pipe_149").dispatch_event("click", {"detail": 2})
    page.get_by_role("combobox", name="Show").select_option(label="Running")
    expect(names(page, "Pipelines")).to_have_count(0)
    assert posts == [f"{server.url}/v1/pipelines/pipe_149/stop"]
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_one_outage_is_one_notice(page, server):
    notices = page.locator(".notice", has_text="Kafka")
    some = [f"pipe_{n}" for n in range(5)]
    server.sql("".join(f"START PIPELINE {name};" for name in some))
    try:
        go(page, "Overview")
        expect(notices).to_contain_text(["The same for 4 more"])
        expect(notices).to_have_count(1)
        expect(figure(page, "Lag")).to_have_text("unknown")
    finally:
        server.sql("".join(f"STOP PIPELINE {name};" for name in some))
    expect(notices).to_have_count(0)


def test_a_database_is_one_node_that_opens(page):
    pretend(page, [pipeline("mirror")], [table(f"db.t{n}") for n in range(TABLES)])
    go(page, "Overview")
    expect(page.locator(".node")).to_have_count(2)
    page.get_by_role("button", name=f"{TABLES} tables").click()
    expect(page.locator(".node.table")).to_have_count(TABLES)


def test_one_of_a_databases_tables_is_found_among_the_rest(page):
    written = [
        {"table": f"db.t{n}", "source": f"public.t{n}", "copying": n >= 100} for n in range(TABLES)
    ]
    pretend(page, [pipeline("mirror", tables=written)], [table(it["table"]) for it in written])
    go(page, "Overview")
    expect(page.locator(".node.group")).to_contain_text("Copying")
    page.locator(".node.pipeline").click()
    expect(figure(page, "Tables copied")).to_have_text(f"100 of {TABLES}")
    page.get_by_label("Search tables").press_sequentially("t149")
    expect(names(page, "Tables")).to_have_text(["db.t149 ▸Copying"])


def test_a_hung_server_is_not_shown_as_flowing_and_its_notice_stays_in_view(page):
    page.set_viewport_size({"width": 390, "height": 500})
    page.clock.install()
    pretend(page, [pipeline("mirror")])
    page.goto("/#/overview")
    listed = page.get_by_role("group", name="Pipelines")
    expect(listed).to_contain_text("Flowing")
    with page.expect_request("**/v1/status*"):
        page.route("**/v1/status*", lambda _: None)
    page.clock.fast_forward("05:00")
    expect(listed).to_contain_text("Unknown")
    expect(listed).to_contain_text("5 min ago")
    page.locator(".node").scroll_into_view_if_needed()
    expect(page.get_by_text("What follows is from 5 min ago.")).to_be_in_viewport()


def test_a_partial_lag_a_failing_view_and_unmerged_changes_are_told(page):
    pipelines = [pipeline("a", lag_records=500), pipeline("b")]
    tables = [table("db.keyed", "keyed", unmerged_changes=40), table("db.sums", "view")]
    failure = {"at_ms": NOW_MS, "message": "division by zero"}
    pretend(page, pipelines, tables, [{"name": "db.sums", "last_error": failure}])
    go(page, "Overview")
    expect(figure(page, "Lag")).to_have_text("at least 500")
    expect(page.locator(".node", has_text="db.keyed")).to_contain_text("40 unmerged")
    go(page, "Tables")
    page.get_by_role("combobox", name="Show").select_option(label="Failing")
    expect(names(page, "Tables")).to_have_text(["db.sums ✕Failing"])


def test_the_rows_of_a_view_are_not_called_the_newest(page, server):
    answer(page, "tables/big.t_0", {**server.get("/v1/tables/big.t_0"), "kind": "view"})
    page.goto("/#/tables/big.t_0/tail")
    expect(page.get_by_role("heading", name="Some rows, in no order")).to_be_visible()
