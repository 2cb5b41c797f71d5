"""Runs the manual's code blocks as they are written, with only their addresses replaced.

A `sql` block goes to `frazil sql`, and each line of an `sh` block to bash. A `console` block has
commands after `$ `, each with its exact output. A new page or block runs unless it is listed here.
"""

import json
import os
import re
import shutil
import signal
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest
import requests
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from stack import services
from stack.processes import free_port, listens, wait_until
from support import servers
from support.lake import Lake, binary, finish
from support.source_server import source_server

ROOT = Path(__file__).parents[2]
# By crates/cli/tests/cli/docs.rs.
RUN_BY_CARGO = {"tutorial", "sql", "commands", "migrating"}
FOR_AWS = {"aws", "costs", "runbook", "localstack"}
FOR_DEVELOPERS = {"development", "testing", "guarantees", "benchmarks"}
WITH_OWN_TEST = {"postgres", "cdc", "keyed-tables", "kafka", "files", "projects", "api", "streams"}
NOT_RUN = {
    # They build or install.
    "cargo run -- demo",
    "cargo test",
    "cargo install --locked --git URL frazil-cli",
    # test_recovery.py moves a lake on S3.
    "aws s3 sync s3://old/lake s3://new/lake",
    "frazil relocate --lake s3://new/lake --catalog postgres://host/empty_database",
}
PROGRAMS = {"frazil", "cp", "curl"}
SECONDS = 60

DATABASE = """
CREATE TABLE customers (id int PRIMARY KEY);
CREATE TABLE orders (id int PRIMARY KEY);
INSERT INTO customers SELECT generate_series(1, 100);
INSERT INTO orders SELECT generate_series(1, 1000);
"""
SHOP = """
CREATE CONNECTION local WITH (bootstrap_servers = 'localhost:9092');
CREATE TABLE shop_cdc WITH (connector = 'kafka', connection = 'local',
  topic_pattern = 'shop[.].*', format = 'debezium_json');
CREATE STREAMING PIPELINE shop_in AS INSERT INTO shop."{table}" SELECT * FROM shop_cdc;

CREATE TABLE orders_source (id BIGINT) WITH (connector = 'kafka', connection = 'local',
  topic = 'orders', format = 'json');
CREATE STREAMING PIPELINE orders_in AS INSERT INTO shop.placed SELECT * FROM orders_source;

CREATE TABLE events_source (
  type TEXT, user_id BIGINT, order_id BIGINT, url TEXT,
  sent_at TIMESTAMPTZ METADATA FROM 'timestamp'
) WITH (connector = 'kafka', connection = 'local', topic = 'events', format = 'json');
CREATE STREAMING PIPELINE clicks_in AS INSERT INTO web.clicks SELECT * FROM events_source;
"""
TOPICS = {
    "clicks": [{"user_id": 1, "url": "/home"}, {"user_id": 2, "url": "/cart"}],
    "events": [{"type": "Page View", "user_id": 1, "order_id": 1, "url": "/healthz"}],
    "orders": [{"id": 1}],
    "shop.public.orders": [{"op": "r", "after": {"id": 1, "status": "paid", "total": 20}}],
    "shop.public.customers": [{"op": "r", "after": {"id": 1, "email": "ann@example.com"}}],
}
FILES = {
    "orders.jsonl": '{"id":2}\n',
    "exports/part-0.json": '{"id":3}\n',
    "late.csv": "id\n4\n",
    "countries.csv": "code,name\nNO,Norway\n",
}


def blocks(text):
    return re.findall(r"^```([^\n]*)\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)


def commands(code):
    return [line.partition("  #")[0].strip() for line in code.splitlines() if line]


def transcript(code):
    """Each command with its output. A command's line goes on inside double quotes."""
    before, *steps = re.split(r"^\$ ", code, flags=re.MULTILINE)
    assert not before
    return [re.fullmatch(r'((?:[^"\n]|"[^"]*")*)\n(.*)', it, re.DOTALL).groups() for it in steps]


@dataclass
class Reader:
    lake: Lake
    addresses: dict[str, str]

    def local(self, text):
        for written, real in self.addresses.items():
            text = text.replace(written, real)
        return text

    def blocks(self, page):
        path = ROOT / ("README.md" if page == "README" else f"docs/{page}.md")
        return blocks(self.local(path.read_text()))

    def start(self, command):
        assert command.split()[0] in PROGRAMS, f"add to PROGRAMS or to NOT_RUN: {command}"
        path = f"{binary().parent}{os.pathsep}{os.environ['PATH']}"
        return subprocess.Popen(
            ["bash", "-c", f"exec {command}"],
            cwd=self.lake.folder,
            env={**self.lake.environment(), "PATH": path},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def run(self, command):
        result = finish(self.start(command))
        assert result.returncode == 0, f"{command}\n{result.stdout}{result.stderr}"
        return result.stdout

    @contextmanager
    def until_ctrl_c(self, command):
        process = self.start(command)
        try:
            yield process
        finally:
            process.send_signal(signal.SIGINT)
            result = finish(process)
        assert result.returncode == 0, result.stderr

    def follow(self, page):
        """Returns what the `sh` blocks printed."""
        printed = ""
        for label, code in self.blocks(page):
            if label == "sql":
                self.lake.run("sql", code)
            elif label == "sh":
                printed += "".join(self.run(it) for it in commands(code) if it not in NOT_RUN)
            elif label == "console":
                for command, shown in transcript(code):
                    assert self.run(command) == shown
            else:
                assert label == "text", f"{page} has a block labelled '{label}'"
        return printed


@pytest.fixture(scope="module")
def brokers():
    """Its own, since the manual chooses the topics' names."""
    with servers.own_processes() as processes:
        address = services.broker(processes)
        settings = {"bootstrap.servers": address, "log_level": 2}
        admin, producer = AdminClient(settings), Producer(settings)
        for made in admin.create_topics([NewTopic(name, 1, 1) for name in TOPICS]).values():
            made.result(SECONDS)
        for name, records in TOPICS.items():
            for record in records:
                key = json.dumps({"id": record["after"]["id"]}) if "after" in record else None
                producer.produce(name, json.dumps(record), key)
        assert producer.flush(SECONDS) == 0
        yield address


def reader_in(folder, brokers):
    addresses = {"localhost:9092": brokers, "s3://exports/orders/": "exports/"}
    return Reader(Lake(folder, str(folder / "lake")), addresses)


@pytest.fixture
def reader(tmp_path, brokers):
    """With an empty lake."""
    return reader_in(tmp_path, brokers)


@pytest.fixture(scope="module")
def saved_shop(tmp_path_factory, brokers):
    folder = tmp_path_factory.mktemp("manual") / "shop"
    (folder / "exports").mkdir(parents=True)
    for name, content in FILES.items():
        (folder / name).write_text(content)
    reader = reader_in(folder, brokers)
    reader.lake.apply(reader.local(SHOP))
    for pipeline in ("shop_in", "orders_in", "clicks_in"):
        reader.lake.run("ingest", pipeline)
    reader.lake.run("compact")
    return folder, shutil.copytree(folder, folder.with_name("saved"))


@pytest.fixture
def shopkeeper(saved_shop, brokers):
    """With the tables, pipelines and files that the pages take for granted."""
    folder, saved = saved_shop
    shutil.rmtree(folder)
    return reader_in(shutil.copytree(saved, folder), brokers)


@pytest.fixture(scope="module")
def database_server():
    with source_server("system") as server:
        yield server


def other_pages():
    listed = RUN_BY_CARGO | FOR_AWS | FOR_DEVELOPERS | WITH_OWN_TEST
    pages = sorted((ROOT / "docs").glob("*.md"))
    return [it.stem for it in pages if it.stem not in listed and "```" in it.read_text()]


def test_the_readme_prints_what_it_shows(reader, database_server):
    reader.addresses["postgres://app@localhost/shop"] = database_server.new_database(DATABASE).url
    reader.follow("README")
    assert len(reader.lake.pyiceberg("shop.orders")) == 1000
    assert len(reader.lake.pyiceberg("web.clicks")) == 2


@pytest.mark.parametrize("page", other_pages())
def test_a_page_runs_on_a_shop_and_leaves_it_sound(shopkeeper, page):
    shopkeeper.follow(page)
    assert shopkeeper.lake.run("repair", "--dry-run") == "Nothing needs repair.\n"


def test_the_postgres_page_mirrors_a_database(reader, database_server, monkeypatch):
    monkeypatch.setenv("SHOP_URL", database_server.new_database(DATABASE).url)
    reader.follow("postgres")
    assert reader.lake.jsonl("ingest", "shop_in")[0]["rows"] == 1100


def test_the_debezium_page_mirrors_a_database(reader):
    reader.follow("cdc")
    reader.lake.run("ingest", "shop_in")
    assert reader.lake.sql("SELECT status FROM shop.orders_live") == [{"status": "paid"}]


def test_the_page_of_keyed_tables_keys_plain_events(reader):
    source = """CREATE TABLE readings (id BIGINT, updated_at BIGINT, state TEXT) WITH (
      connector = 'kafka', bootstrap_servers = 'localhost:9092', topic = 'r', format = 'json')"""
    reader.lake.apply(reader.local(source))
    reader.follow("keyed-tables")
    events = '{"id":1,"updated_at":2,"state":"on"}\n{"id":1,"updated_at":1,"state":"off"}\n'
    reader.lake.run("ingest", "devices", "--file", reader.lake.file(events))
    assert reader.lake.sql("SELECT state FROM iot.devices_live") == [{"state": "on"}]


def test_the_kafka_page_routes_by_a_field(shopkeeper):
    shopkeeper.follow("kafka")
    shopkeeper.lake.run("ingest", "events_in")
    assert shopkeeper.lake.pyiceberg("web.page_view", "type") == [{"type": "Page View"}]


def test_the_page_of_files_loads_and_writes_them(shopkeeper):
    shopkeeper.follow("files")
    assert sorted(row["id"] for row in shopkeeper.lake.pyiceberg("shop.placed")) == [1, 2, 3, 4]
    assert shopkeeper.lake.pyiceberg("shop.countries") == [{"code": "NO", "name": "Norway"}]
    assert "\n1,paid,20," in (shopkeeper.lake.folder / "closing.csv").read_text()


def test_the_page_of_projects_plans_and_then_deploys(reader):
    (reader.lake.folder / "sql").mkdir()
    (reader.lake.folder / "sql/a.sql").write_text("CREATE VIEW ${var:env}.one AS SELECT 1 AS n")
    printed = reader.follow("projects").splitlines()
    assert printed == ["view staging.one: would create", "view staging.one: created"]


def test_the_page_of_streams_follows_a_table(shopkeeper):
    [(_, command)] = shopkeeper.blocks("streams")
    with shopkeeper.until_ctrl_c(command) as process:
        assert json.loads(process.stdout.readline())["status"] == "paid"


def test_the_tutorial_ends_with_a_server_that_answers_as_the_api_page_says(reader):
    [command] = [code for label, code in reader.blocks("tutorial") if label == "sh unattended"]
    port = free_port()
    address = reader.addresses["localhost:8080"] = f"127.0.0.1:{port}"
    with reader.until_ctrl_c(f"{command.strip()} --listen {address}") as process:
        wait_until("the server", lambda: process.poll() is not None or listens(port))
        assert "<html" in requests.get(f"http://{address}", timeout=SECONDS).text
        assert json.loads(reader.follow("api"))["results"][0]["rows"] == [{"one": 1}]
