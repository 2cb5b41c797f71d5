"""Repeated, overlapping and racing deliveries land each record once, as PyIceberg counts."""

import dataclasses
import uuid

import pytest

from support import events
from support.lake import finish
from support.proxy import gateway


@pytest.fixture(params=["lake", "postgres_lake", "glue_lake"])
def any_lake(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def namespace():
    return f"app_{uuid.uuid4().hex[:12]}"


def deliver(lake, *batches):
    for offsets in batches:
        lake.run(*events.delivery(lake, offsets))


def test_repeated_and_overlapping_batches_give_each_row_once(any_lake, namespace):
    table = events.define(any_lake, namespace)
    deliver(any_lake, range(10), range(10), range(5, 15))
    assert events.ids(any_lake, table) == list(range(15))
    assert any_lake.duckdb(table, "SELECT count(*) AS n FROM {table}") == [{"n": 15}]


def test_racing_processes_with_overlapping_batches_give_each_row_once(any_lake, namespace):
    table = events.define(any_lake, namespace)
    partitions = range(3)
    # Kafka sends a batch only once the one before is acknowledged. Until then it may resend it,
    # cut anywhere, to any number of processes.
    for start in (0, 15):
        batches = [range(max(start - 5, 0), start + 10), range(start, start + 15)] * 2
        commands = [events.delivery(any_lake, b, p) for p in partitions for b in batches]
        results = [finish(process) for process in [any_lake.start(*c) for c in commands]]
        assert [result.stderr for result in results if result.returncode] == []
    expected = [1000 * partition + offset for partition in partitions for offset in range(30)]
    assert events.ids(any_lake, table) == expected


def test_a_commit_that_lands_but_answers_504_is_not_repeated(postgres_lake, seaweedfs, namespace):
    direct = dataclasses.replace(postgres_lake, catalog_url=seaweedfs.catalog)
    with gateway(seaweedfs.catalog) as proxy:
        lake = dataclasses.replace(direct, catalog_url=proxy.url)
        table = events.define(lake, namespace)
        proxy.answers_to_lose = 2
        deliver(lake, range(10), range(10), range(5, 15))
        assert proxy.answers_to_lose == 0
    assert events.ids(direct, table) == list(range(15))
    assert len(direct.table(table).snapshots()) == 2


def test_redelivery_after_another_engine_rewrote_and_expired_adds_nothing(lake):
    name = events.define(lake)
    deliver(lake, range(10))
    table = lake.table(name)
    table.overwrite(table.scan().to_arrow())
    current = table.current_snapshot().snapshot_id
    older = [s.snapshot_id for s in table.snapshots() if s.snapshot_id != current]
    table.maintenance.expire_snapshots().by_ids(older).commit()
    (only,) = lake.table(name).snapshots()
    assert not any(key.startswith("frazil") for key in only.summary.additional_properties)

    deliver(lake, range(10), range(5, 15))
    assert events.ids(lake) == list(range(15))
    assert lake.sql(f"SELECT count(*) AS n FROM {name}") == [{"n": 15}]


def test_after_a_rollback_a_gap_stops_the_run_and_redelivery_fills_it(lake):
    name = events.define(lake)
    deliver(lake, range(5))
    first = lake.table(name).current_snapshot().snapshot_id
    deliver(lake, range(5, 10))
    lake.table(name).manage_snapshots().rollback_to_snapshot(first).commit()

    assert "roll" in lake.fail(*events.delivery(lake, range(10, 15)))
    deliver(lake, range(5, 15))
    assert events.ids(lake) == list(range(15))
