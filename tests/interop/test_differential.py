"""Random SQL on extreme values gives what PostgreSQL gives, or an error for a value out of range.

`--seeds 20` tries that many seeds in place of one, and `-s` prints the counts.
"""

import json
import random

from differential.compare import Tally
from differential.engines import Tables, in_frazil, source, stored
from differential.grammar import Grammar
from differential.rows import ROWS, USUAL_ROWS
from support.server import serving

QUERIES = {
    Grammar.expression: 250,
    Grammar.filter: 80,
    Grammar.groups: 80,
    Grammar.computed_groups: 20,
    Grammar.statistics: 10,
    Grammar.window: 30,
    Grammar.relations: 50,
    Grammar.top_rows: 5,
    Grammar.sessions: 3,
}
VIEWS = {Grammar.groups: 10, Grammar.computed_groups: 2, Grammar.filter: 1, Grammar.relations: 3}
INCREMENTAL_VIEWS = {Grammar.latest_rows: 2, Grammar.top_rows: 2, Grammar.sessions: 2}
PIPELINES = 12


def pytest_generate_tests(metafunc):
    metafunc.parametrize("seed", range(metafunc.config.getoption("--seeds")))


def some(grammar, counts):
    return [make(grammar) for make, count in counts.items() for _ in range(count)]


def rows_where(condition):
    return f"(SELECT * FROM db.t WHERE {condition})"


USUAL = rows_where(f"id < {USUAL_ROWS}")


def test_queries(lake, postgres, seed):
    chance, tally = random.Random(f"queries {seed}"), Tally()
    tables = Tables(lake, postgres, chance)
    lake.run("sql", "STOP PIPELINE changes")
    with serving(lake) as server:

        def both_give_rows(query, table):
            ours, theirs = in_frazil(server, query, table), tables.in_postgres(query, table)
            return tally.judge(query, table, ours, theirs)

        for query in some(Grammar(chance), QUERIES):
            if not both_give_rows(query, "db.t"):
                # One row's error must not hide the values of the others.
                both_give_rows(query, USUAL)
                for key in chance.sample(range(USUAL_ROWS, ROWS), 3):
                    both_give_rows(query, rows_where(f"id = {key}"))
    tally.check("queries")


def test_views_through_changes(lake, postgres, seed):
    chance, tally = random.Random(f"views {seed}"), Tally()
    tables = Tables(lake, postgres, chance)
    views = {
        f"db.v{number}": (query, chance.choice(["db.t", "db.t", USUAL]))
        for number, query in enumerate(some(Grammar(chance), VIEWS))
    }
    windows = enumerate(some(Grammar(chance), INCREMENTAL_VIEWS))
    views |= {f"db.window{number}": (query, "db.t") for number, query in windows}
    views |= {f"{name}_of_live": (views[name][0], "db.t_live") for name in list(views)[::4]}
    lake.apply(
        "".join(
            f"CREATE MATERIALIZED VIEW {name} AS {query.sql.ours.replace('{t}', table)};"
            for name, (query, table) in views.items()
        )
    )
    for round_number in range(3):
        if round_number:
            tables.change_some_rows()
        for name, (query, table) in views.items():
            refresh = lake.attempt("refresh", name)
            ours = refresh.stderr if refresh.returncode else stored(lake, name, query)
            if round_number and "window" in name:
                assert "incremental" in refresh.stdout, (query, refresh)
            where = f"{table}, round {round_number}"
            tally.judge(query, where, ours, tables.in_postgres(query, table.removesuffix("_live")))
    tally.check("views")


def test_pipelines(lake, postgres, seed):
    chance, tally = random.Random(f"pipelines {seed}"), Tally()
    tables = Tables(lake, postgres, chance)
    records = lake.file("\n".join(map(json.dumps, tables.rows.values())), ".jsonl")
    lake.apply(source("records"))
    for number, query in enumerate(some(Grammar(chance), {Grammar.expression: PIPELINES})):
        name, select = f"p{number}", query.sql.ours.replace("{t}", "records")
        run = lake.attempt(
            "sql", f"CREATE STREAMING PIPELINE {name} AS INSERT INTO db.{name} {select}"
        )
        run = run if run.returncode else lake.attempt("ingest", name, "--file", records)
        if run.returncode:
            tally.judge(query, "as a pipeline", run.stderr, tables.in_postgres(query, "db.t"))
            continue
        rows = {row[0]: row for row in stored(lake, f"db.{name}", query)}
        reasons = [letter["reason"] for letter in lake.jsonl("dlq", "list", name)]
        assert len(rows) + len(reasons) == ROWS, select
        for key in range(ROWS):
            ours = [rows[key]] if key in rows else reasons.pop()
            tally.judge(
                query, f"row {key}", ours, tables.in_postgres(query, rows_where(f"id = {key}"))
            )
    tally.check("pipelines")
