"""Runs the storage and catalog contract suites of crates/lake against real servers."""

import os
import subprocess
from pathlib import Path

REPOSITORY = Path(__file__).parents[2]
# The whole workspace, so that cargo reuses what `cargo test` built.
CARGO_TEST = ["cargo", "test", "--workspace", "--locked", "--lib", "--"]


def test_every_backend_keeps_its_contract(seaweedfs, postgres, aws):
    addresses = {
        "FRAZIL_TEST_S3": seaweedfs.s3,
        "FRAZIL_TEST_REST": f"{seaweedfs.catalog}?warehouse={seaweedfs.warehouse}",
        "FRAZIL_TEST_POSTGRES": postgres,
        "FRAZIL_TEST_AWS": aws,
    }
    result = subprocess.run(
        [*CARGO_TEST, "--ignored", "contract::"],
        cwd=REPOSITORY,
        env={**os.environ, **addresses},
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    for backend in ("seaweedfs", "emulated_s3", "postgres", "glue"):
        assert f"::{backend}_keeps_the_contract ... ok" in result.stdout
