"""Servers, each started on free loopback ports when a test first needs it, and lakes on them."""

import os
import shutil
import uuid

import pytest
from playwright.sync_api import sync_playwright

from stack import services
from support import servers
from support.kafka import Topic
from support.lake import Lake


@pytest.fixture(scope="session")
def processes():
    with servers.own_processes() as started:
        yield started


@pytest.fixture
def own_processes():
    """For servers that end with the test."""
    with servers.own_processes() as started:
        yield started


@pytest.fixture(scope="session")
def seaweedfs(processes):
    return servers.seaweedfs(processes)


@pytest.fixture(scope="session")
def postgres_server(processes):
    return services.postgres(processes)


@pytest.fixture
def postgres(postgres_server):
    """The URL of an empty database."""
    return servers.new_database(postgres_server)


@pytest.fixture(scope="session")
def broker(processes):
    return services.broker(processes)


@pytest.fixture
def topic(broker):
    """An empty topic with one partition."""
    return Topic(broker)


@pytest.fixture(scope="session")
def aws(processes):
    """The endpoint of emulated S3, Glue and Secrets Manager."""
    endpoint = services.emulator(processes)
    servers.create_bucket(endpoint)
    return endpoint


@pytest.fixture
def s3_location():
    return f"s3://{servers.BUCKET}/{uuid.uuid4().hex[:12]}"


@pytest.fixture
def lake(tmp_path):
    """A folder lake. The space in its path must trouble no engine."""
    return Lake(tmp_path, str(tmp_path / "my lake"))


@pytest.fixture
def postgres_lake(tmp_path, s3_location, seaweedfs, postgres):
    """On SeaweedFS, with its catalog in PostgreSQL."""
    return Lake(tmp_path, s3_location, postgres, seaweedfs.s3)


@pytest.fixture
def glue_lake(tmp_path, s3_location, aws):
    """Tests share one Glue, so each needs a namespace of its own."""
    return Lake(tmp_path, s3_location, "glue", aws)


@pytest.fixture
def python_path(pytestconfig):
    return {"PYTHONPATH": os.pathsep.join(map(str, pytestconfig.getini("pythonpath")))}


@pytest.fixture
def shared_lake(tmp_path, postgres):
    """A folder whose catalog Spark can open."""
    return Lake(tmp_path, str(tmp_path / "lake"), postgres)


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or pytest.fail("install Chromium, and put it on PATH")
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=quiet)
