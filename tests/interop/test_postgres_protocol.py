"""Runs the tests of crates/postgres against real servers."""

import os
import subprocess

import pytest

from support.source_server import VERSIONS, source_server
from test_contracts import CARGO_TEST, REPOSITORY

# A session that asks for a synchronous commit then waits, with its commit in the log.
ABSENT_STANDBY = ["synchronous_standby_names = absent", "synchronous_commit = local"]


@pytest.mark.parametrize("version", VERSIONS)
def test_the_stream_and_the_copy_meet_every_trap(version):
    with source_server(version, ABSENT_STANDBY) as server:
        result = subprocess.run(
            [*CARGO_TEST, "--ignored", "against_postgres::"],
            cwd=REPOSITORY,
            env={**os.environ, "FRAZIL_TEST_POSTGRES_SOURCE": server.url},
            capture_output=True,
            text=True,
            check=False,
        )
    assert result.returncode == 0, result.stdout + result.stderr
    assert "::the_lake_ends_equal_to_the_database ... ok" in result.stdout
