"""A busy PostgreSQL database: pgbench's transfers, and random transactions beside them."""

import random
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import count, takewhile
from threading import Event

import psycopg2

from .source_server import Database, SourceServer

# Too large for a page, and hard to compress.
LARGE = "(SELECT string_agg(md5(random()::text), '') FROM generate_series(1, 200))"
BANK = f"""
CREATE TABLE pgbench_branches (bid int PRIMARY KEY, bbalance int);
CREATE TABLE pgbench_tellers (tid int PRIMARY KEY, bid int, tbalance int);
CREATE TABLE pgbench_accounts (aid int PRIMARY KEY, bid int, abalance int);
CREATE TABLE pgbench_history (tid int, bid int, aid int, delta int, mtime timestamp);
CREATE TABLE notes (id int PRIMARY KEY, edits int, body text);
INSERT INTO pgbench_branches VALUES (1, 0);
INSERT INTO pgbench_tellers SELECT i, 1, 0 FROM generate_series(1, 10) i;
INSERT INTO pgbench_accounts SELECT i, 1, 0 FROM generate_series(1, 100000) i;
INSERT INTO notes SELECT i, 0, i || {LARGE} FROM generate_series(1, 100, 2) i;
"""
# Each transfer adds the same amount to all three tables.
BALANCE = """SELECT (SELECT sum(abalance) FROM {0}.pgbench_accounts)
                    - (SELECT sum(tbalance) FROM {0}.pgbench_tellers) AS difference,
                    (SELECT sum(bbalance) FROM {0}.pgbench_branches) AS total"""
TABLES = ("pgbench_accounts", "pgbench_tellers", "pgbench_branches", "notes")
STATEMENTS = [
    f"INSERT INTO notes (id, edits, body) VALUES ({{0}}, 0, {LARGE}) ON CONFLICT DO NOTHING",
    "UPDATE notes SET edits = edits + 1 WHERE id BETWEEN {0} AND {0} + 2",
    "UPDATE notes SET id = {1} WHERE id = {0} AND NOT EXISTS (SELECT FROM notes WHERE id = {1})",
    "DELETE FROM notes WHERE id = {0}",
    "SAVEPOINT s; UPDATE notes SET edits = -1 WHERE id = {0}; ROLLBACK TO s",
]
# For each session, the most statements in one transaction.
LENGTHS = (2, 8, 50)


@contextmanager
def busy(server: SourceServer, bank: Database, seed: float) -> Iterator[None]:
    """The load ends early if the server goes away."""
    done = Event()
    load = server.pgbench(bank, "--no-vacuum", "--client=2", "--rate=100", "--time=600")
    with ThreadPoolExecutor(1) as threads:
        editing = threads.submit(edit_notes, bank, random.Random(seed), done)
        try:
            yield
        finally:
            done.set()
            load.kill()
            load.wait()
        editing.result()


def edit_notes(bank: Database, chance: random.Random, done: Event) -> None:
    with suppress(psycopg2.OperationalError, psycopg2.InterfaceError), ExitStack() as stack:
        options = "-c lock_timeout=20ms"
        sessions = [
            (stack.enter_context(closing(psycopg2.connect(bank.url, options=options))), length)
            for length in LENGTHS
        ]
        for step in takewhile(lambda _: not done.wait(0.02), count()):
            session, length = sessions[step % len(sessions)]
            keys = chance.randrange(100), chance.randrange(100)
            try:
                session.cursor().execute(chance.choice(STATEMENTS).format(*keys))
                if step // len(sessions) % length == 0:
                    (session.commit if chance.random() < 0.8 else session.rollback)()
            except psycopg2.DatabaseError:
                session.rollback()
