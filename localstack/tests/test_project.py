"""A folder of SQL files through its changes. The tests run in order, each on what the last left.

Terraform makes only what `frazil apply` needs, and plans the rest.
"""

import json
import os
import shutil
import socket
from pathlib import Path

import pytest

from stack import functions, services
from stack.processes import Processes, run

ROOT = Path(__file__).parents[2]
DEFINITIONS = "module.frazil.terraform_data.definitions"
# A shell would expand it.
NOTE = "a=b $HOME * & c"

pytestmark = pytest.mark.heavy


class Project:
    def __init__(self, processes, brokers):
        self.brokers = brokers
        self.endpoint = services.emulator(processes)
        self.frazil = Path(os.environ["FRAZIL_BIN"]).resolve()
        for part in ("infra/terraform", "localstack/tests/project"):
            shutil.copytree(
                ROOT / part, processes.folder / part, ignore=shutil.ignore_patterns(".*")
            )
        self.folder = processes.folder / "localstack/tests/project"
        self.marts = self.folder / "sql/marts"
        self.environment = {**services.AWS_ENVIRONMENT, "AWS_ENDPOINT_URL": self.endpoint}
        self.terraform("init")

    def terraform(self, *words):
        return run(["terraform", f"-chdir={self.folder}", *words], self.environment)

    def plan(self, *options, note=NOTE, prune=False):
        settings = {
            "endpoint": self.endpoint,
            "frazil": str(self.frazil),
            "variables": {"env": "test", "note": note, "brokers": self.brokers},
            "prune": prune,
        }
        (self.folder / "terraform.tfvars.json").write_text(json.dumps(settings))
        self.terraform("plan", "-out=saved", *options)

    def planned(self):
        self.plan()
        changes = json.loads(self.terraform("show", "-json", "saved"))["resource_changes"]
        return {change["address"]: change["change"] for change in changes}

    def apply(self, **settings):
        self.plan(f"-target={DEFINITIONS}", **settings)
        self.terraform("apply", "saved")

    def cli(self, *words):
        lake = ("--lake", "s3://project/lake", "--catalog", "glue")
        return run([self.frazil, *words, *lake], self.environment)

    def column(self, query):
        return self.cli("sql", "--format", "csv", query).splitlines()[1:]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    processes = Processes(tmp_path_factory.mktemp("project"))
    try:
        # No pipeline runs, so the broker is a port that refuses.
        with socket.socket() as broker:
            broker.bind(("127.0.0.1", 0))
            yield Project(processes, f"127.0.0.1:{broker.getsockname()[1]}")
    finally:
        processes.stop_all()


def test_a_folder_is_applied_with_its_variables(project):
    project.apply()
    assert project.column("SELECT note FROM marts.about") == [NOTE]
    assert project.column("SELECT name FROM lookup.countries") == ["Germany"]


def test_the_roles_reach_every_database_and_an_unchanged_folder_is_not_applied_again(project):
    project.cli("refresh")
    (project.folder / "sql/terraform.tfstate").write_text("{}")
    planned = project.planned()
    assert planned[DEFINITIONS]["actions"] == ["no-op"]

    glue = functions.client("glue", project.endpoint)
    assert glue.get_tables(DatabaseName="marts__frazil")["TableList"]
    databases = {database["Name"] for database in glue.get_databases()["DatabaseList"]}
    assert databases >= {"web_test", "crm", "lookup", "marts", "marts__frazil"}
    policies = {
        role: planned[f'module.frazil.aws_iam_role_policy.function["{role}"]']["after"]["policy"]
        for role in ("api", "compact", "refresh", "ingest/clicks_in", "ingest/crm_in")
    }
    for policy in policies.values():
        assert [name for name in databases if f":table/{name}/*" not in policy] == []
    assert "secret:mask-key-" in policies["ingest/crm_in"]
    for pipeline in ("clicks_in", "crm_in"):
        assert f'module.frazil.aws_scheduler_schedule.this["pull-{pipeline}-0"]' in planned


def test_a_changed_lookup_file_is_loaded(project):
    (project.marts / "countries.csv").write_text("code,name\nfr,France\n")
    project.apply()
    assert project.column("SELECT name FROM lookup.countries") == ["France"]


def test_a_removed_definition_is_dropped_only_by_prune(project):
    (project.marts / "assertions.sql").unlink()
    project.apply(note="new")
    assert project.column("SELECT note FROM marts.about") == ["new"]
    assert len(project.column("SHOW ASSERTIONS")) == 1
    project.apply(note="new", prune=True)
    assert project.column("SHOW ASSERTIONS") == []
