import json
import os
import random
import shutil
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
import requests
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic
from pyiceberg.catalog.glue import GlueCatalog

from stack import functions, policies, services
from stack.processes import Processes, wait_until
from support.bank import BANK
from support.source_server import source_server

ROOT = Path(__file__).parents[2]
ORDERS = "shop.public.orders"
LARGE = {"max.message.bytes": str(20 << 20)}
# Scheduler fires once a minute, and a job also waits for the cron of its table.
THREE_FIRINGS_SECONDS = 240
QUICK_FIRING_SECONDS = 10


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="fire the schedules; do not destroy")


def pytest_runtest_setup(item):
    if item.get_closest_marker("heavy") and item.config.getoption("--quick"):
        pytest.skip("runs without --quick")


@pytest.fixture(scope="session")
def processes(tmp_path_factory):
    started = Processes(tmp_path_factory.mktemp("stack"))
    yield started
    started.stop_all()


@pytest.fixture(scope="session")
def brokers(processes):
    address = services.broker(processes)
    create_topics(address, ORDERS, "payments", "events", "clicks")
    # From before the deployment, and in a group that has been read.
    producer = Producer({"bootstrap.servers": address})
    for topic in ("events", "clicks"):
        producer.produce(topic, '{"id": 0}', partition=0)
    assert producer.flush(60) == 0
    group = Consumer({"bootstrap.servers": address, "group.id": "old-readers"})
    group.commit(offsets=[TopicPartition("events", 0, 1)], asynchronous=False)
    group.close()
    return address


@pytest.fixture(scope="session")
def bank_server():
    with source_server("system") as server:
        yield server


@pytest.fixture(scope="session")
def bank(bank_server):
    return bank_server.new_database(BANK)


def create_topics(brokers, *names):
    admin = AdminClient({"bootstrap.servers": brokers})
    for created in admin.create_topics(
        [NewTopic(name, 3, 1, config=LARGE) for name in names]
    ).values():
        created.result()


class Aws:
    """The module's test deployment on the emulator."""

    def __init__(self, processes, brokers, bank, is_quick):
        self.is_quick = is_quick
        self.folder = processes.folder
        self.endpoint = services.emulator(processes)
        if is_quick:
            requests.post(f"{self.endpoint}/_frazil/stop-scheduler", timeout=60).raise_for_status()
        self.frazil = Path(os.environ["FRAZIL_BIN"]).resolve()
        variables = {
            "endpoint": self.endpoint,
            "brokers": brokers,
            "bank_url": bank.url,
            "frazil": self.frazil,
            "functions_dir": functions.zips(self.frazil, self.folder),
        }
        self.environment = {
            **os.environ,
            **services.AWS_ENVIRONMENT,
            **{f"TF_VAR_{name}": str(value) for name, value in variables.items()},
            "AWS_ENDPOINT_URL": self.endpoint,
            "BANK_URL": bank.url,
            # Most of an apply is the provider's waiting.
            "TF_CLI_ARGS_apply": "-parallelism=40",
        }
        # A copy, so that state and providers stay out of the checkout.
        for part in ("infra/terraform", "localstack/tests/deployment"):
            shutil.copytree(ROOT / part, self.folder / part, ignore=shutil.ignore_patterns(".*"))
        self.client("secretsmanager").create_secret(Name="kafka-client", SecretString='{"id":"x"}')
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

    def cli(self, *words, status=0):
        lake = ("--lake", self.outputs["lake"], "--catalog", "glue")
        return self.run(self.frazil, *words, *lake, status=status)

    def client(self, service):
        return functions.client(service, self.endpoint)

    def fire(self, name):
        """Sends a schedule's input to its target, in Scheduler's place. Gives the error, if any."""
        target = self.client("scheduler").get_schedule(GroupName="shop", Name=name)["Target"]
        return functions.invoke(self.client("lambda"), target["Arn"], target["Input"].encode())

    def await_schedule(self, name, what, condition):
        next_firing = 0

        def fire_and_look():
            nonlocal next_firing
            if self.is_quick and time.monotonic() > next_firing:
                self.fire(name)
                next_firing = time.monotonic() + QUICK_FIRING_SECONDS
            time.sleep(1)
            return condition()

        wait_until(what, fire_and_look, THREE_FIRINGS_SECONDS)

    def invoke(self, function, **event):
        name = self.outputs["functions"][function]
        assert functions.invoke(self.client("lambda"), name, event) is None

    @contextmanager
    def killing(self, function, committed):
        """Its next commit stalls, before or after it lands, until the function's time is up."""

        def log():
            return (self.folder / "emulator.log").read_text()

        def has_stalled():
            return "stalled" in log().rpartition("will stall")[2]

        lambdas, name = self.client("lambda"), self.outputs["functions"][function]
        usual = lambdas.get_function_configuration(FunctionName=name)["Timeout"]
        lambdas.update_function_configuration(FunctionName=name, Timeout=8)
        stall = {"role": name, "action": "glue:UpdateTable", "done": committed}
        requests.post(f"{self.endpoint}/_frazil/stall", json=stall, timeout=60).raise_for_status()
        yield has_stalled
        wait_until("the stall", has_stalled)
        wait_until("the timeout", lambda: "Task timed out" in log().rpartition("stalled")[2])
        lambdas.update_function_configuration(FunctionName=name, Timeout=usual)

    def tables(self, database):
        listed = self.client("glue").get_tables(DatabaseName=database)["TableList"]
        return {table["Name"] for table in listed}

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

    def refusals(self, calls):
        of_bucket = self.client("s3").get_bucket_policy(Bucket=self.outputs["bucket"])["Policy"]
        return sorted(set(policies.refusals(calls, self.client("iam"), of_bucket)))

    def is_raised(self, alarm):
        [found] = self.client("cloudwatch").describe_alarms(AlarmNames=[alarm])["MetricAlarms"]
        return found["StateValue"] == "ALARM"

    def failures(self, function, words):
        """How many lines with these words the alarm on errors counts."""
        return sum("FrazilFailure" in line and words in line for line in self.logs(function))

    def logs(self, function):
        group = f"/aws/lambda/{self.outputs['functions'][function]}"
        events = self.client("logs").filter_log_events(logGroupName=group)["events"]
        return [event["message"] for event in events]


@pytest.fixture(scope="session")
def aws(processes, brokers, bank, pytestconfig):
    return Aws(processes, brokers, bank, pytestconfig.getoption("--quick"))


class Ids:
    """Sends records that have an id."""

    def __init__(self, brokers):
        self.settings = {"bootstrap.servers": brokers, "message.max.bytes": 20 << 20}
        self.producer = Producer(self.settings)

    def send(self, topic, ids, partition=0, padding=0, producer=None):
        producer = self.producer if producer is None else producer
        for number in ids:
            value = json.dumps({"id": number, "padding": "x" * padding})
            producer.produce(topic, value, partition=partition)
        assert producer.flush(60) == 0

    def abort_and_commit(self, topic, aborted, committed, partitions):
        producer = Producer({**self.settings, "transactional.id": topic})
        producer.init_transactions()
        ends = (producer.abort_transaction, producer.commit_transaction)
        for ids, end in zip((aborted, committed), ends, strict=True):
            producer.begin_transaction()
            for partition in range(partitions):
                self.send(topic, ids[partition::partitions], partition, producer=producer)
            end()


@pytest.fixture(scope="session")
def ids(brokers):
    return Ids(brokers)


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


@pytest.fixture(scope="session")
def new_crm_table(brokers):
    """Makes a topic with the insert of one row."""

    def create(topic, row, key=None):
        create_topics(brokers, topic)
        producer = Producer({"bootstrap.servers": brokers})
        producer.produce(topic, json.dumps({"op": "c", "after": row}), key and json.dumps(key))
        assert producer.flush(60) == 0

    return create
