"""The workbench and dashboards in a browser. The tests share one server."""

import csv
import uuid

import pytest
from playwright.sync_api import expect

from support.console import button, cells, console, go, run
from support.lake import Lake
from support.server import serving

ONE = {"title": "One", "sql": "SELECT 1 AS n", "chart": "number"}
SPREAD = """
SELECT * FROM (VALUES (DATE '2025-03-01', 1, 2, 3), (DATE '2025-04-01', 2, 3, 4),
  (DATE '2025-05-01', 1, 4, 5)) AS t (began, low, mean, high)"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("workbench")
    with serving(Lake(folder, str(folder / "lake"))) as started:
        yield started


@pytest.fixture
def page(browser, server):
    with console(browser, server) as opened:
        go(opened, "Workbench")
        yield opened


def show_dashboard(page, server, *panels):
    """Returns its path in the API."""
    name = uuid.uuid4().hex
    body = {"title": name, "refresh_seconds": 0, "panels": panels}
    assert server.request("PUT", f"/v1/dashboards/{name}", json=body).ok
    page.goto(f"/#/dashboards/{name}")
    expect(page.get_by_role("heading", name=name)).to_be_visible()
    return f"/v1/dashboards/{name}"


def save(page):
    button(page, "Save").click()
    expect(page.get_by_role("dialog")).to_be_hidden()


def drawn(page, expression):
    """Evaluates `expression` on the page's `chart`, once it has data."""
    return page.evaluate(f"""async () => {{
      const {{ Chart }} = await import("./vendor/chart.js");
      for (;;) {{
        const canvas = document.querySelector("canvas");
        const chart = canvas && Chart.getChart(canvas);
        if (chart?.data.datasets.length) return {expression};
        await new Promise(requestAnimationFrame);
      }}
    }}""")


def test_enter_begins_a_line_and_only_tab_accepts_a_completion(page):
    editor = page.get_by_role("textbox", name="SQL")
    offered = page.get_by_role("listbox").get_by_role("option", selected=True)
    editor.press_sequentially("SELECT count(*) AS n")
    expect(offered).to_have_text("NOT")
    page.keyboard.press("Enter")
    editor.press_sequentially("FROM (VALUES (1), (2)) AS t (a) wher")
    expect(offered).to_have_text("WHERE")
    page.keyboard.press("Tab")
    editor.press_sequentially(" a > 1")
    lines = ["SELECT count(*) AS n", "FROM (VALUES (1), (2)) AS t (a) WHERE a > 1"]
    expect(editor.locator(".cm-line")).to_have_text(lines)


def test_a_download_holds_the_rows_that_the_page_does_not(page):
    run(page, "SELECT 1; SELECT value AS n, '=x' AS text FROM generate_series(1, 120000)")
    expect(page.get_by_text("The first 10,000 rows")).to_be_visible()
    with page.expect_download() as download:
        button(page, "Download CSV").last.click()
    head, *rows = csv.reader(download.value.path().read_text(encoding="utf-8-sig").splitlines())
    assert head == ["n", "text"]
    assert sorted((int(n), text) for n, text in rows) == [(n, "'=x") for n in range(1, 120_001)]


@pytest.mark.parametrize(
    ("last_line", "marked"), [("WHERE a IN (1, 2", "("), ("WHERE", "WHERE"), ("WHERE b = 1", "b")]
)
def test_a_mistake_is_marked_on_its_own_line(page, last_line, marked):
    run(page, f"SELECT a\nFROM (SELECT 1 AS a)\n{last_line}")
    expect(page.get_by_role("alert")).to_contain_text("Go to line 3")
    expect(page.locator(".cm-lintRange-error")).to_have_text(marked)


def test_a_mistake_is_never_blamed_on_select_or_on_the_engine(page):
    for ending in ["d > DATE '2025-13-01'", "d + d > 1", "true HAVING sum(status) > 0"]:
        run(page, f"SELECT 1\nFROM (SELECT current_date AS d, 'a' AS status)\nWHERE {ending}")
        expect(page.get_by_role("alert")).not_to_contain_text("DataFusion")
        expect(page.locator(".cm-lintRange-error", has_text="SELECT")).to_have_count(0)


def test_a_number_keeps_its_digits_and_admits_to_other_rows(page, server):
    queries = ["SELECT 0.004", "SELECT 0.9996", "SELECT value FROM generate_series(7, 11)"]
    show_dashboard(page, server, *({**ONE, "sql": sql} for sql in queries))
    expect(page.locator(".big-number")).to_have_text(["0.004", "0.9996", "7"])
    expect(page.locator(".hint")).to_have_text("This is value in the first of 5 rows.")


def test_a_panel_keeps_the_namespace_that_use_chose(page, server):
    server.sql("CREATE VIEW sales AS SELECT 1 AS n; CREATE VIEW eu.sales AS SELECT 2 AS n")
    run(page, "USE eu")
    run(page, "SELECT n FROM sales")
    button(page, "Add to dashboard").click()
    page.get_by_label("Title of the panel").fill("Sales")
    page.get_by_role("combobox", name="Dashboard").select_option(label="A new dashboard")
    page.get_by_label("Title of the dashboard").fill("Europe")
    button(page, "Add").click()
    expect(page.get_by_text("Added Sales to Europe.")).to_be_visible()
    page.goto("/#/dashboards/europe")
    expect(cells(page)).to_have_text(["2"])


def test_bars_stand_side_by_side_over_their_own_month(page, server):
    show_dashboard(page, server, {"title": "Spread", "sql": SPREAD, "chart": "bar"})
    labels = drawn(page, "chart.scales.x.ticks.map((tick) => tick.label)")
    assert labels == ["2025-03", "2025-04", "2025-05"]
    bars = "[0, 1, 2].map((set) => chart.getDatasetMeta(set).data[0])"
    assert len(set(drawn(page, f"{bars}.map((bar) => bar.x)"))) == 3
    assert len(set(drawn(page, f"{bars}.map((bar) => bar.base)"))) == 1


def test_a_chart_keeps_the_order_of_rows_and_tells_what_it_leaves_out(page, server):
    sql = """SELECT 'x' || value AS label, 's' || (value + 10) AS part, value AS n
             FROM generate_series(1, 12) ORDER BY value DESC"""
    panel = {"title": "Parts", "sql": sql, "chart": "bar", "x": "label", "series": "part"}
    show_dashboard(page, server, panel)
    assert drawn(page, "chart.data.labels") == [f"x{n}" for n in range(12, 0, -1)]
    expect(page.locator(".hint")).to_have_text("Only 10 of 12 series are drawn, up to s20.")


def test_a_save_keeps_what_another_user_changed_meanwhile(page, server):
    path = show_dashboard(page, server, ONE)
    button(page, "Settings").click()
    assert server.request("PUT", path, json={**server.get(path), "title": "Theirs"}).ok
    page.get_by_label("Title").fill("Mine")
    button(page, "Save").click()
    expect(page.get_by_role("dialog")).to_contain_text("changed this to Theirs")
    page.get_by_label("Title").fill(path.split("/")[-1])
    page.get_by_label("Seconds between").fill("30")
    save(page)
    assert [server.get(path)[field] for field in ("title", "refresh_seconds")] == ["Theirs", 30]


def test_cancel_adds_no_panel_while_its_query_is_tried(page, server):
    show_dashboard(page, server)
    before = server.get("/v1/dashboards")
    go(page, "Workbench")
    run(page, "SELECT 1")
    button(page, "Add to dashboard").click()
    page.get_by_label("Title of the panel").fill("Unwanted")
    expect(page.get_by_role("combobox", name="Dashboard")).to_be_visible()
    page.route("**/v1/sql", lambda _: None)
    with page.expect_request("**/v1/sql"):
        button(page, "Add").click()
    with page.expect_event("requestfailed"):
        button(page, "Cancel").click()
    assert server.get("/v1/dashboards") == before


def test_a_removed_panel_comes_back_in_its_place(page, server):
    path = show_dashboard(page, server, ONE, {**ONE, "title": "Two"})
    before = server.get(path)
    button(page, "Edit One").click()
    button(page, "Remove").click()
    expect(page.locator(".panel h2")).to_have_text(["Two"])
    button(page, "Undo").click()
    expect(page.locator(".panel h2")).to_have_text(["One", "Two"])
    assert server.get(path) == before


def test_a_chart_is_edited_and_a_failing_panel_moved(page, server):
    broken = {"title": "Broken", "sql": "SELECT * FROM nowhere"}
    path = show_dashboard(page, server, {"title": "Spread", "sql": SPREAD, "chart": "bar"}, broken)
    button(page, "Edit Spread").click()
    page.get_by_role("combobox", name="Value").select_option(label="mean")
    save(page)
    expect(page.get_by_text("Not drawn: low, high.")).to_be_visible()
    button(page, "Edit Broken").click()
    page.get_by_role("combobox", name="Position").select_option(label="1")
    save(page)
    first, second = server.get(path)["panels"]
    assert (first["title"], second["y"]) == ("Broken", ["mean"])


@pytest.mark.parametrize("opener", ["Settings", "Delete", "Edit One"])
def test_back_closes_a_dialog_and_shows_the_page_before(page, server, opener):
    before = show_dashboard(page, server).split("/")[-1]
    show_dashboard(page, server, ONE)
    button(page, opener).click()
    expect(page.get_by_role("dialog")).to_be_visible()
    page.go_back()
    expect(page.get_by_role("heading", name=before)).to_be_visible()
    expect(page.get_by_role("dialog")).to_have_count(0)
