import json
import os
import random
import shutil
import subprocess
from pathlib import Path

import pytest
import requests
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewTopic
from pyiceberg.catalog.glue import GlueCatalog

from stack import functions, policies, services
from stack.processes import Processes

ROOT = Path(__file__).parents[2]
ORDERS = "shop.public.orders"


@pytest.fixture(scope="session")
def processes(tmp_path_factory):
    started = Processes(tmp_path_factory.mktemp("stack"))
    yield started
    started.stop_all()


@pytest.fixture(scope="session")
def brokers(processes):
    address = services.broker(processes)
    admin = AdminClient({"bootstrap.servers": address})
    topics = [NewTopic(name, 3, 1) for name in (ORDERS, "payments")]
    for created in admin.create_topics(topics).values():
        created.result()
    return address


class Aws:
    """The module's test deployment on the emulator."""

    def __init__(self, processes, brokers):
        self.folder = processes.folder
        self.endpoint = services.emulator(processes)
        self.frazil = Path(os.environ["FRAZIL_BIN"]).resolve()
        variables = {
            "endpoint": self.endpoint,
            "brokers": brokers,
            "frazil": self.frazil,
            "functions_dir": functions.zips(self.frazil, self.folder),
        }
        self.environment = {
            **os.environ,
            **services.AWS_ENVIRONMENT,
            **{f"TF_VAR_{name}": str(value) for name, value in variables.items()},
            "AWS_ENDPOINT_URL": self.endpoint,
        }
        # A copy, so that state and providers stay out of the checkout.
        for part in ("infra/terraform", "localstack/tests/deployment"):
            shutil.copytree(ROOT / part, self.folder / part, ignore=shutil.ignore_patterns(".*"))
        self.terraform("init")
        self.terraform("apply", "-auto-approve")
        self.outputs = json.loads(self.terraform("output", "-json", "frazil"))

    def run(self, *command, status=0):
        result = subprocess.run(
            command,
            cwd=self.folder / "localstack/tests/deployment",
            env=self.environment,
            capture_output=True,
            text=True,
            check=False,
        )
        assert result.returncode == status, result.stdout[-6000:] + result.stderr
        return result.stderr if status else result.stdout

    def terraform(self, command, *options, status=0):
        return self.run("terraform", command, "-no-color", *options, status=status)

    def cli(self, *words):
        return self.run(self.frazil, *words, "--lake", self.outputs["lake"], "--catalog", "glue")

    def client(self, service):
        return functions.client(service, self.endpoint)

    def api(self, method, path, body=None):
        """Through the function URL, which the emulator serves under a path."""
        url_id = self.outputs["api_url"].removeprefix("https://").split(".")[0]
        url = f"{self.endpoint}/_aws/lambda-url/{url_id}{path}"
        signed = {
            "Authorization": "AWS4-HMAC-SHA256 Credential=test/1/us-east-1/lambda/aws4_request"
        }
        reply = requests.request(method, url, json=body, headers=signed, timeout=120)
        assert reply.ok, reply.text
        return reply.json()

    def sql(self, statement):
        return self.api("POST", "/v1/sql", {"sql": statement})["results"][-1].get("rows")

    def read(self, table):
        """With PyIceberg, through Glue."""
        catalog = GlueCatalog(
            "glue",
            **{
                "glue.endpoint": self.endpoint,
                "s3.endpoint": self.endpoint,
                "client.region": services.REGION,
                "client.access-key-id": services.ACCESS_KEY,
                "client.secret-access-key": services.SECRET_KEY,
            },
        )
        return catalog.load_table(table).scan().to_arrow().to_pylist()

    def calls(self):
        return policies.recorded_calls(self.folder / "calls.jsonl")

    def logs(self, function):
        group = f"/aws/lambda/{self.outputs['functions'][function]}"
        events = self.client("logs").filter_log_events(logGroupName=group)["events"]
        return [event["message"] for event in events]


@pytest.fixture(scope="session")
def aws(processes, brokers):
    return Aws(processes, brokers)


class Shop:
    """A database whose changes go to Kafka as Debezium writes them."""

    def __init__(self, brokers):
        self.producer = Producer({"bootstrap.servers": brokers})
        self.random = random.Random(5)
        self.orders = {}
        self.changes = 0

    def change(self, count):
        for _ in range(count):
            key = self.random.randrange(200)
            before = self.orders.pop(key, None)
            after = None
            if before is None or self.random.random() < 0.8:
                status = self.random.choice(["new", "paid", "sent"])
                after = {"id": key, "status": status, "total": self.random.randrange(1000)}
                self.orders[key] = after
            op = "c" if before is None else "u" if after else "d"
            envelope = {"before": before, "after": after, "op": op, "source": {"lsn": self.changes}}
            self.send(json.dumps(envelope), key=json.dumps({"id": key}))
            self.changes += 1
        assert self.producer.flush(60) == 0

    def send(self, value, key=None):
        self.producer.produce(ORDERS, value, key)

    def rows(self):
        return [self.orders[key] for key in sorted(self.orders)]

    def revenue(self):
        totals = {}
        for order in self.orders.values():
            totals.setdefault(order["status"], []).append(order["total"])
        return [
            {"status": status, "orders": len(each), "total": sum(each)}
            for status, each in sorted(totals.items())
        ]


@pytest.fixture(scope="session")
def shop(brokers):
    return Shop(brokers)
