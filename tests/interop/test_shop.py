"""examples/shop, deployed, changed five times and rolled back while records flow."""

import csv
import dataclasses
import functools
import hmac
import json
import shutil
from collections import Counter

import duckdb
import pyarrow as pa
import pytest

from stack.processes import wait_until
from support.lake import finish
from support.leaks import files_with
from support.server import serving
from support.source_server import source_server
from support.trade import PROJECT, Trade

MASK_KEY = "masking-key-of-this-test"
# The server ingests, and the test says when to merge and refresh.
RARELY = ("--job-interval", "1h")

IN_POSTGRES = {
    "sales": "SELECT id, customer_id, region, gross FROM sales",
    "revenue": "SELECT region, count(*) AS orders, sum(gross) AS gross FROM sales GROUP BY 1",
    "largest_sales": """
        SELECT region, id, gross,
               1 + (SELECT count(*) FROM sales o WHERE o.region = s.region
                    AND (o.gross, -o.id) > (s.gross, -s.id)) AS place
        FROM sales s WHERE id IN (SELECT id FROM sales WHERE region = s.region
                                  ORDER BY gross DESC, id LIMIT 3)""",
}
IN_DUCKDB = {
    "visits": """
        WITH pages AS (SELECT customer_id, clicked_at::TIMESTAMPTZ AS t FROM clicks
                       WHERE type IN ('page_view', 'Page View')),
        starts AS (SELECT DISTINCT customer_id, t FROM pages p WHERE NOT EXISTS (
            FROM pages o WHERE o.customer_id = p.customer_id
            AND o.t < p.t AND o.t >= p.t - INTERVAL {gap} MINUTE))
        SELECT customer_id, starts.t AS started_at, count(*) AS pages
        FROM pages ASOF JOIN starts USING (customer_id, t) GROUP BY ALL""",
    "cart_items": """
        SELECT item.sku, sum(item.quantity) AS quantity
        FROM (SELECT unnest(items) AS item FROM clicks WHERE type = 'add_to_cart') GROUP BY ALL""",
}


def bag(rows):
    return Counter(frozenset(row.items()) for row in rows)


class Deployment:
    """A copy of the project, and what its marts must hold."""

    def __init__(self, lake, trade):
        self.lake, self.trade, self.folder = lake, trade, lake.folder / "project"
        # Whether customers have a domain, once that column exists.
        self.domains = None
        self.restore()

    def restore(self):
        shutil.rmtree(self.folder, ignore_errors=True)
        shutil.copytree(PROJECT, self.folder)
        self.in_postgres, self.in_duckdb = dict(IN_POSTGRES), dict(IN_DUCKDB)
        self.tax, self.gap = "1.20", 30

    def edit(self, name, old, new):
        text = (self.folder / name).read_text()
        assert text.count(old) == 1
        (self.folder / name).write_text(text.replace(old, new))

    def apply(self, *options):
        """What it did, by name."""
        report = json.loads(self.lake.run("apply", self.folder, "--json", *options))
        done = {change["name"]: change["action"] for change in report["changes"]}
        return {name: action for name, action in done.items() if action != "unchanged"}

    def deploy(self, server, *options):
        with self.trade.flowing():
            done = self.apply(*options)
        self.catch_up(server)
        self.lake.run("refresh")
        self.compare()
        return done

    def catch_up(self, server):
        def has(query, value):
            reply = server.attempt(query)
            return reply.ok and reply.json()["results"][-1]["rows"] == [{"n": value}]

        last = "SELECT max(id) AS n FROM shop.orders_live"
        wait_until("the last order", lambda: has(last, self.trade.last_order), 60)
        clicks = """SELECT count(*) AS n FROM (
            SELECT 1 FROM web.page_view UNION ALL SELECT 1 FROM web.add_to_cart)"""
        wait_until("the last click", lambda: has(clicks, len(self.trade.clicks)), 60)
        # The server may take in the last order before it learns of a changed override.
        if self.domains is not None:
            query = "SELECT bool_and(domain IS NOT NULL) AS n FROM shop.customers_live"
            wait_until("the new copy", lambda: has(query, self.domains), 60)
        merges = [self.lake.start("compact", it) for it in ("shop.orders", "shop.customers")]
        assert [end.stderr for end in map(finish, merges) if end.returncode] == []

    @functools.cached_property
    def catalog(self):
        return self.lake.catalog()

    def mart(self, name):
        """Without Frazil's own columns."""
        rows = self.catalog.load_table(f"staging.{name}").scan().to_arrow().to_pylist()
        return bag({k: v for k, v in row.items() if not k.startswith("_")} for row in rows)

    def expected(self):
        with (self.folder / "countries.csv").open() as file:
            regions = ", ".join(
                f"('{it['code']}', '{it['region']}')" for it in csv.DictReader(file)
            )
        sales = f"""
            WITH sales AS (
                SELECT o.*, region, round(total * {self.tax}, 2) AS gross
                FROM orders o JOIN customers c ON c.id = customer_id
                LEFT JOIN (VALUES {regions}) AS k (country, region) USING (country)
                WHERE status <> 'cancelled')"""
        for name, query in self.in_postgres.items():
            yield name, self.trade.database.rows(f"{sales} {query}")
        with duckdb.connect(config={"threads": 1}) as session:
            session.register("clicks", pa.Table.from_struct_array(pa.array(self.trade.clicks)))
            for name, query in self.in_duckdb.items():
                yield name, session.sql(query.format(gap=self.gap)).to_arrow_table().to_pylist()

    def compare(self):
        for name, rows in self.expected():
            assert rows, name
            assert self.mart(name) == bag(rows), name
        masked = [
            {**row, "email_hash": hmac.new(MASK_KEY.encode(), email.encode(), "sha256").hexdigest()}
            for row in self.trade.database.rows("TABLE customers")
            for email in [row.pop("email")]
        ]
        assert bag(self.lake.pyiceberg("shop.customers", *masked[0])) == bag(masked)


@pytest.fixture
def shop(lake, topic):
    with source_server("system") as server:
        trade = Trade(server.new_database(), topic)
        variables = {
            "SHOP_URL": trade.database.url,
            "SHOP_MASK_KEY": MASK_KEY,
            "FRAZIL_VAR_brokers": topic.broker,
            "FRAZIL_VAR_topic": topic.name,
            "FRAZIL_VAR_marts": "staging",
            "FRAZIL_VAR_interval": "500ms",
        }
        yield Deployment(dataclasses.replace(lake, variables=variables), trade)


def add_a_column_to_a_mart_and_to_one_that_reads_it(shop, server):
    shop.edit("marts/sales.sql", "k.region,", "k.region, o.status,")
    shop.edit("marts/revenue.sql", "region, count(*)", "region, status, count(*)")
    shop.edit("marts/revenue.sql", "GROUP BY region", "GROUP BY region, status")
    shop.in_postgres["sales"] = "SELECT id, customer_id, region, status, gross FROM sales"
    shop.in_postgres["revenue"] = """
        SELECT region, status, count(*) AS orders, sum(gross) AS gross FROM sales GROUP BY 1, 2"""
    assert "staging.revenue gains status" in shop.lake.run("apply", shop.folder, "--dry-run")
    assert shop.deploy(server) == {"staging.sales": "updated", "staging.revenue": "updated"}


def change_the_function(shop, server):
    shop.tax = "1.07"
    shop.edit("lookups.sql", "1.20", shop.tax)
    assert shop.deploy(server)["with_tax"] == "updated"


def change_the_lookup_file(shop, server):
    shop.edit("countries.csv", "Brazil,Americas", "Brazil,South America")
    assert shop.deploy(server) == {"lookups.countries": "updated"}


def change_the_mask_and_add_a_mart_on_its_new_column(shop, server):
    shop.edit("mirror.sql", "country FROM", "country, split_part(email, '@', 2) AS domain FROM")
    (shop.folder / "marts/domains.sql").write_text("""
        CREATE MATERIALIZED VIEW ${var:marts}.domains AS
        SELECT domain, count(*) AS customers FROM shop.customers GROUP BY domain""")
    shop.domains = True
    shop.in_postgres["domains"] = """
        SELECT split_part(email, '@', 2) AS domain, count(*) AS customers
        FROM customers GROUP BY 1"""
    assert shop.deploy(server) == {"shop_in.customers": "updated", "staging.domains": "created"}


def remove_a_mart_and_shorten_the_visits(shop, server):
    (shop.folder / "marts/carts.sql").unlink()
    del shop.in_duckdb["cart_items"]
    shop.gap = 10
    shop.edit("marts/visits.sql", "'30'", "'10'")
    done = shop.deploy(server, "--prune")
    assert done == {"staging.visits": "updated", "staging.cart_items": "dropped"}


def roll_back(shop, server):
    shop.restore()
    shop.domains = False
    done = shop.deploy(server, "--prune")
    assert (done["staging.domains"], done["staging.cart_items"]) == ("dropped", "created")
    assert shop.apply("--prune") == {}


def test_the_project_goes_through_five_changes_and_a_rollback_while_records_flow(shop):
    lake = shop.lake
    with serving(lake, *RARELY) as server:
        assert set(shop.deploy(server).values()) == {"created"}
        add_a_column_to_a_mart_and_to_one_that_reads_it(shop, server)
        change_the_function(shop, server)
        change_the_lookup_file(shop, server)
        change_the_mask_and_add_a_mart_on_its_new_column(shop, server)
        remove_a_mart_and_shorten_the_visits(shop, server)
        roll_back(shop, server)
        lake.run("status", "--check")

    tables = {name for _, name in lake.catalog().list_tables("staging")}
    assert tables == {*IN_POSTGRES, *IN_DUCKDB, "no_negative_total", "every_sale_has_a_region"}
    mirrored = {name for _, name in lake.catalog().list_tables("shop")}
    assert mirrored == {"orders", "orders_changelog", "customers", "customers_changelog"}
    found = files_with(lake, "mailbox_", "cardtoken_", MASK_KEY, "example.net")
    # The domains were let through, which shows that the search reads the rows.
    assert {path.suffix for path in found.pop("example.net")} >= {".parquet", ".avro"}
    assert found == {"mailbox_": [], "cardtoken_": [], MASK_KEY: []}


def test_the_assertions_hold_back_a_wrong_total_and_name_an_unknown_country(shop):
    lake, database = shop.lake, shop.trade.database

    def refresh_after(sql):
        database.rows(sql)
        lake.run("ingest", "shop_in")
        lake.run("compact")
        return json.loads(lake.attempt("refresh", "--json").stdout)["errors"]

    shop.apply()
    lake.run("ingest", "clicks_in")
    assert refresh_after("SELECT") == []
    before = shop.mart("revenue")
    assert "no_negative_total" in refresh_after("UPDATE orders SET total = -1 WHERE id = 1")[0]
    assert shop.mart("no_negative_total") == bag([{"id": 1, "total": -1}])
    assert shop.mart("revenue") == before
    assert "no_negative_total" in lake.fail("status", "--check")
    lake.run("status", "--check", "visits")

    (alarm,) = refresh_after("""UPDATE orders SET total = 9 WHERE id = 1;
                                UPDATE customers SET country = 'JP' WHERE id = 2""")
    assert "every_sale_has_a_region" in alarm
    assert shop.mart("revenue") == bag(dict(shop.expected())["revenue"])

    shop.edit("countries.csv", "US,", "JP,Japan,Asia\nUS,")
    shop.apply()
    lake.run("refresh")
    shop.compare()
    lake.run("status", "--check")


@pytest.mark.parametrize(
    ("file", "old", "new", "named"),
    [
        ("marts/sales.sql", "AS gross", "AS amount", "gross"),
        ("marts/revenue.sql", "sum(gross)", "summ(gross)", "summ"),
        ("marts/sales.sql", "c.country", "c.contry", "contry"),
        ("marts/sales.sql", "shop.orders", "shop.payment_cards", "payment_cards"),
        ("marts/visits.sql", "(clicked_at)", "(clickd_at)", "clickd_at"),
    ],
)
def test_a_slip_fails_the_dry_run_on_an_empty_lake(lake, file, old, new, named):
    project = Deployment(lake, None)
    project.edit(file, old, new)
    assert named in lake.fail("apply", project.folder, "--dry-run")
