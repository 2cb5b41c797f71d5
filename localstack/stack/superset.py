"""Starts Superset, imports dashboards.json by its API, and checks that every chart has data."""

import json
import secrets
from pathlib import Path
from typing import Any

import requests

from .processes import TOOLS, Processes, StackError, free_port, run, wait_until
from .services import answers

USER = PASSWORD = "admin"
DASHBOARDS = Path(__file__).parents[1] / "superset/dashboards.json"
GRID_COLUMNS = 12


def start(processes: Processes) -> str:
    programs = TOOLS / "superset/bin"
    environment = {
        "SUPERSET_HOME": str(processes.folder / "superset"),
        "SUPERSET_SECRET_KEY": secrets.token_hex(32),
        "SUPERSET_CONFIG_PATH": str(DASHBOARDS.with_name("superset_config.py")),
    }
    account = ["--username", USER, "--password", PASSWORD, "--email", "admin@localhost"]
    names = ["--firstname", "Local", "--lastname", "Admin"]
    for step in (["db", "upgrade"], ["init"], ["fab", "create-admin", *account, *names]):
        run([programs / "superset", *step], environment)
    address = f"127.0.0.1:{free_port()}"
    command = [programs / "gunicorn", "--bind", address, "--threads", 8, "--timeout", 600]
    processes.start(
        "superset",
        [*command, "superset.app:create_app()"],
        environment,
        ready=lambda: answers(f"http://{address}/health"),
    )
    return f"http://{address}"


class Api:
    def __init__(self, url: str) -> None:
        self._url = url
        self._session = requests.Session()
        login = {"username": USER, "password": PASSWORD, "provider": "db"}
        token = self.call("POST", "security/login", login)["access_token"]
        self._session.headers["Authorization"] = f"Bearer {token}"
        self._session.headers["X-CSRFToken"] = self.call("GET", "security/csrf_token/")["result"]

    def call(self, method: str, path: str, body: Any = None) -> Any:
        reply = self._session.request(method, f"{self._url}/api/v1/{path}", json=body, timeout=300)
        if not reply.ok:
            raise StackError(f"Superset answered {method} {path} with {reply.text[:1000]}")
        return reply.json()

    def create(self, kind: str, **fields: object) -> int:
        return int(self.call("POST", f"{kind}/", fields)["id"])


def import_dashboards(url: str, trino: str) -> list[str]:
    """Returns the dashboards' addresses, once each of their charts has rows."""
    api = Api(url)
    database = api.create(
        "database", database_name="Frazil", sqlalchemy_uri=f"trino://superset@{trino}/iceberg"
    )
    dashboards = json.loads(DASHBOARDS.read_text())
    datasets = {}
    for view in sorted({chart["view"] for each in dashboards for chart in _charts(each)}):
        schema, table = view.split(".")
        datasets[view] = api.create("dataset", database=database, schema=schema, table_name=table)
    for dashboard in dashboards:
        _import_dashboard(api, dashboard, datasets)
    return [f"{url}/superset/dashboard/{dashboard['slug']}/" for dashboard in dashboards]


def _charts(dashboard: Any) -> list[Any]:
    return [chart for row in dashboard["rows"] for chart in row["charts"]]


def _import_dashboard(api: Api, dashboard: Any, datasets: dict[str, int]) -> None:
    dashboard_id = api.create(
        "dashboard", dashboard_title=dashboard["title"], slug=dashboard["slug"], published=True
    )
    chart_ids = {}
    for chart in _charts(dashboard):
        dataset = datasets[chart["view"]]
        chart_ids[chart["title"]] = api.create(
            "chart",
            slice_name=chart["title"],
            viz_type=chart["type"],
            datasource_type="table",
            datasource_id=dataset,
            dashboards=[dashboard_id],
            params=json.dumps(_form(chart, dataset)),
        )
        _wait_for_rows(api, chart, dataset)
    settings = {
        "position_json": json.dumps(_layout(dashboard["rows"], chart_ids)),
        "json_metadata": json.dumps({"refresh_frequency": 60}),
    }
    api.call("PUT", f"dashboard/{dashboard_id}", settings)


def _metric(chart: Any) -> dict[str, str]:
    return {"expressionType": "SQL", "sqlExpression": chart["value"], "label": chart["label"]}


def _form(chart: Any, dataset: int) -> dict[str, object]:
    return {
        "datasource": f"{dataset}__table",
        "viz_type": chart["type"],
        "metric": _metric(chart),
        "metrics": [_metric(chart)],
        "x_axis": chart.get("x"),
        "groupby": chart.get("by", []),
        "time_grain_sqla": None,
        "row_limit": 10_000,
        **chart.get("options", {}),
    }


def _wait_for_rows(api: Api, chart: Any, dataset: int) -> None:
    columns = [name for name in [chart.get("x"), *chart.get("by", [])] if name]
    request = {
        "datasource": {"id": dataset, "type": "table"},
        "queries": [{"columns": columns, "metrics": [_metric(chart)]}],
        "force": True,
    }

    def has_rows() -> bool:
        rows = api.call("POST", "chart/data", request)["result"][0]["data"]
        return any(row[chart["label"]] for row in rows)

    wait_until(f"data in the chart '{chart['title']}'", has_rows, seconds=420)


def _layout(rows: list[Any], chart_ids: dict[str, int]) -> dict[str, object]:
    layout: dict[str, object] = {"DASHBOARD_VERSION_KEY": "v2"}

    def add(kind: str, key: str, children: list[str], **meta: object) -> str:
        layout[key] = {"type": kind, "id": key, "children": children, "meta": meta}
        return key

    row_keys = []
    for number, row in enumerate(rows):
        size = {"width": GRID_COLUMNS // len(row["charts"]), "height": row["height"]}
        ids = [chart_ids[chart["title"]] for chart in row["charts"]]
        keys = [add("CHART", f"CHART-{each}", [], chartId=each, **size) for each in ids]
        row_keys.append(add("ROW", f"ROW-{number}", keys, background="BACKGROUND_TRANSPARENT"))
    add("ROOT", "ROOT_ID", [add("GRID", "GRID_ID", row_keys)])
    return layout
