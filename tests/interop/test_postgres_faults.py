"""Replication from PostgreSQL while runs are killed and raced, and the server fails."""

import random
import shutil
import time

import pytest

from stack.processes import run, wait_until
from support.bank import BALANCE, BANK, TABLES, busy
from support.lake import finish
from support.source_server import Database, source_server
from test_postgres import ORDERS, assert_equal, replicate

PIPELINE = """
CREATE TABLE db WITH (connector = 'postgres-cdc', url = '{url}', tables = '*', chunk_rows = '2000');
CREATE STREAMING PIPELINE shop_in WITH (checkpoint_interval = '100 ms') AS
INSERT INTO shop."{{table}}" SELECT * FROM db;
"""
DDL = [
    "ADD extra int DEFAULT 7",
    "RENAME extra TO more",
    "ALTER more TYPE bigint USING more + random() * 9",
    "DROP more",
]


def kill_some_runs(lake, chance):
    runs = [lake.start("ingest", "shop_in") for _ in range(2)]
    time.sleep(chance.uniform(0.05, 1))
    for process in runs:
        process.kill()
        assert "panicked" not in finish(process).stderr


@pytest.mark.parametrize("version", [pytest.param("system", marks=pytest.mark.heavy), "newest"])
def test_the_lake_ends_equal_and_never_shows_half_a_transfer(lake, version):
    chance = random.Random(version)
    with source_server(version) as server:
        bank = server.new_database(BANK)
        lake.apply(PIPELINE.format(url=bank.url))
        totals = set()
        for step in range(10):
            with busy(server, bank, chance.random()):
                kill_some_runs(lake, chance)
                for table in ("pgbench_tellers", "notes"):
                    bank.rows(f"ALTER TABLE {table} {DDL[step % len(DDL)]}")
                kill_some_runs(lake, chance)
                if step == 3:
                    lake.run("ingest", "shop_in")
                    lake.apply(f"CREATE MATERIALIZED VIEW shop.balance AS {BALANCE.format('shop')}")
                if step >= 3:
                    lake.run("compact", f"shop.pgbench_{chance.choice(['accounts', 'tellers'])}")
                    lake.run("refresh")
                    [balance] = lake.sql("SELECT * FROM shop.balance")
                    assert balance["difference"] == 0
                    totals.add(balance["total"])
                    lake.run("ingest", "shop_in", "--seconds", 1)
                if step == 9:
                    lake.run("verify", "shop_in")
                elif step % 3 == 1:
                    server.control("restart", chance.choice(["fast", "immediate"]))
        assert len(totals) > 3
        lake.run("verify", "shop_in")
        lake.run("compact")
        for table in TABLES:
            assert_equal(lake, bank, table)


@pytest.mark.parametrize("is_synchronised", [True, False])
def test_a_failover_loses_nothing_or_stops_with_the_remedy(lake, is_synchronised):
    with source_server("newest") as primary:
        shop = primary.new_database(ORDERS)
        standby = primary.standby()
        standby.configure(f"sync_replication_slots = {is_synchronised}")
        with standby.running():
            promoted = Database(shop.url.replace(primary.url, standby.url))
            shop.rows("ALTER SYSTEM SET synchronized_standby_slots = 'standby'")
            shop.rows("SELECT pg_reload_conf()")

            def is_ready():
                shop.rows("SELECT pg_log_standby_snapshot()")
                replicate(lake, shop)
                kept = "SELECT count(*) FROM pg_replication_slots WHERE synced AND NOT temporary"
                return promoted.value(kept) == is_synchronised

            wait_until("the standby's slot", is_ready)
            shop.rows("UPDATE orders SET status = 'read'")
            replicate(lake, shop)
            shop.rows("DELETE FROM orders WHERE id < 5")
            wait_until("the standby", lambda: promoted.value("SELECT count(*) FROM orders") == 16)
            primary.control("stop", "immediate")
            standby.control("promote")
            promoted.rows("UPDATE orders SET total = 0 WHERE id = 9")
            if not is_synchronised:
                error = lake.fail("replicate", promoted.url, "--into", "shop")
                assert "a failover did not keep it" in error
                lake.run("sql", error.split("`")[1])
            said = replicate(lake, promoted)
            assert ("shop_in: 5 records" in said) == is_synchronised, said
            assert_equal(lake, promoted)


def test_an_invalidated_slot_stops_with_the_remedy(lake):
    with source_server("system", ["max_slot_wal_keep_size = 1MB"]) as server:
        shop = server.new_database(ORDERS)
        replicate(lake, shop)
        for number in range(3):
            shop.rows(f"UPDATE orders SET total = {number}; SELECT pg_switch_wal()")
            shop.rows("CHECKPOINT")
        error = lake.fail("ingest", "shop_in")
        assert "was invalidated" in error
        lake.run("sql", error.split("`")[1])
        replicate(lake, shop)
        assert_equal(lake, shop)


def test_a_certificate_is_verified_against_its_authority_and_name(lake):
    def certificate(name):
        files = ["-keyout", lake.folder / f"{name}.key", "-out", lake.folder / f"{name}.crt"]
        subject = ["-subj", f"/CN={name}", "-addext", "subjectAltName=IP:127.0.0.1"]
        run(["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *files, *subject])

    def command(url, query):
        return ["replicate", f"{url}?{query}", "--into", "shop"]

    certificate("server")
    certificate("stranger")
    with source_server("system") as server:
        shop = server.new_database(ORDERS)
        assert "offers no TLS" in lake.fail(*command(shop.url, "sslmode=require"))
        owner = server.data.stat().st_uid
        for name in ("server.key", "server.crt"):
            shutil.chown(shutil.copy(lake.folder / name, server.data), owner)
        server.configure("ssl = on")
        server.control("restart")
        by_name = shop.url.replace("127.0.0.1", "localhost")
        for url, query in [
            (shop.url, "sslmode=verify-full"),
            (shop.url, "sslrootcert=stranger.crt"),
            (by_name, "sslrootcert=server.crt"),
        ]:
            assert "cannot be trusted" in lake.fail(*command(url, query))
        lake.run(*command(by_name, "sslmode=verify-ca&sslrootcert=server.crt"))
        shop.rows("DELETE FROM orders WHERE id = 1")
        lake.run(*command(shop.url, "sslrootcert=server.crt"))
        assert_equal(lake, shop)
