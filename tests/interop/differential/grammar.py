"""Random expressions and queries, each as Frazil and as PostgreSQL spell it.

A rule is one template, or Frazil's and then PostgreSQL's. `<kind>` stands for an expression of that
kind, and PostgreSQL's template names those by place, as `<1>`. PostgreSQL computes integers as
`numeric`, so that it has the true value where they overflow.
"""

import random
import re
from dataclasses import dataclass

from .rows import COLUMNS, value

Rule = str | tuple[str, str]

KINDS = ["int", "exact", "double", "text", "date", "clock", "instant"]

WORDS = {
    "zone": [
        "'Asia/Tokyo'",
        "'America/New_York'",
        "'Europe/Berlin'",
        "'Asia/Kolkata'",
        "'Australia/Lord_Howe'",
        "'America/Sao_Paulo'",
        "'Pacific/Apia'",
        "'UTC'",
    ],
    "compares": ["=", "<>", "<", "<=", ">", ">=", "IS DISTINCT FROM", "IS NOT DISTINCT FROM"],
    "adds": ["+", "-"],
    "operates": ["+", "-", "*", "%"],
    "unit": ["'year'", "'quarter'", "'month'", "'week'", "'day'", "'hour'", "'minute'"],
    "day_part": ["YEAR", "QUARTER", "MONTH", "WEEK", "DAY", "DOY", "ISODOW"],
    "part": ["DAY", "HOUR", "MINUTE"],
    "interval": [
        "INTERVAL '1' DAY",
        "INTERVAL '1' MONTH",
        "INTERVAL '90' MINUTE",
        "INTERVAL '400' YEAR",
        "INTERVAL '1 day 2 hours'",
    ],
    "small": ["1", "2", "3", "5"],
    "digits": ["-2", "0", "1", "2", "8"],
    "rounds": ["round", "trunc"],
    "decimal": ["DECIMAL(38,0)", "DECIMAL(38,10)", "DECIMAL(10,1)", "DECIMAL(3,2)", "NUMERIC"],
    "like": ["'a%'", "'%b%'", "'_'", "'%'", "'a_c'", "'a.c'"],
    "regex": ["'[0-9]'", "'a|b'", "'^a'", "'b+'"],
    "pattern": ["'MM-DD'", "'HH24:MI:SS.US'", "'Dy, DD Mon'", "'IW/Q DDD'", "'HH12 AM'"],
    "order": ["", "DESC", "NULLS FIRST", "DESC NULLS LAST"],
    "frame": [
        "",
        "ROWS BETWEEN 2 PRECEDING AND CURRENT ROW",
        "ROWS BETWEEN 1 PRECEDING AND 1 FOLLOWING",
    ],
    "distinct": ["", "", "DISTINCT"],
    "extreme": ["min", "max"],
    "combines": ["UNION", "UNION ALL", "INTERSECT", "EXCEPT"],
    "join": ["JOIN", "LEFT JOIN"],
    "ranks": ["rank", "dense_rank"],
    "gap": ["INTERVAL '90' MINUTE", "INTERVAL '1' DAY", "INTERVAL '60' DAY"],
}

# Kinds that one may compare, or choose between.
_ALIKE = [
    *((kind, kind) for kind in KINDS),
    ("int", "exact"),
    ("exact", "double"),
    ("double", "int"),
    ("date", "clock"),
    ("instant", "date"),
    ("clock", "instant"),
]


def _choices(kind: str) -> list[Rule]:
    either = "CASE WHEN <1> IS NOT NULL AND <2> IS NOT NULL THEN {}(<1>, <2>) END"
    return [
        f"coalesce(<{kind}>, <{kind}>)",
        f"nullif(<{kind}>, <{kind}>)",
        f"CASE WHEN <bool> THEN <{kind}> ELSE <{kind}> END",
        (f"greatest(<{kind}>, <{kind}>)", either.format("greatest")),
        (f"least(<{kind}>, <{kind}>)", either.format("least")),
    ]


RULES: dict[str, list[Rule]] = {
    "int": [
        *["<int> <operates> <int>"] * 4,
        ("<int> / <int>", "div(<1>, <2>)"),
        "- <int>",
        "abs(<int>)",
        ("<rounds>(<int>, <digits>)", "trim_scale(<1>(<2>, <3>))"),
        ("CAST(<exact> AS BIGINT)", "trunc(<1>)::bigint::numeric"),
        ("CAST(<int> AS INT)", "<1>::int::numeric"),
        ("length(<text>)", "length(<1>)::numeric"),
        ("position(<text> IN <text>)", "position(<1> IN <2>)::numeric"),
        "extract(<day_part> FROM <date>)",
        "extract(<part> FROM <clock>)",
        "extract(<part> FROM <instant> AT TIME ZONE <zone>)",
        "extract(<part> FROM <clock> - <clock>)",
        "extract(<part> FROM <instant> - <instant>)",
        ("<date> - <date>", "(<1> - <2>)::numeric"),
        *_choices("int"),
    ],
    "exact": [
        *["<exact> <operates> <exact>"] * 4,
        "<exact> <operates> <int>",
        "<int> <operates> <exact>",
        "- <exact>",
        "abs(<exact>)",
        "floor(<exact>)",
        "ceil(<exact>)",
        "round(<exact>)",
        "<rounds>(<exact>, <digits>)",
        "CAST(<exact> AS <decimal>)",
        "CAST(<int> AS <decimal>)",
        ("CAST(<double> AS <decimal>)", "CAST(<1>::text AS <2>)"),
        "coalesce(<int>, <exact>)",
        *_choices("exact"),
    ],
    "double": [
        "<double> <adds> <double>",
        "<double> * <exact>",
        "<int> <adds> <double>",
        "- <double>",
        "abs(<double>)",
        "floor(<double>)",
        ("round(<double>, <digits>)", "round(<1>::text::numeric, <2>)::float8"),
        ("CAST(<exact> AS DOUBLE)", "<1>::float8"),
        ("CAST(<int> AS DOUBLE)", "<1>::float8"),
        "coalesce(<exact>, <double>)",
        *_choices("double"),
    ],
    "text": [
        "<text> || <text>",
        ("concat(<text>, <text>)", "<1> || <2>"),
        "concat_ws('-', <text>, <text>)",
        "upper(<text>)",
        "lower(<text>)",
        "trim(<text>)",
        "reverse(<text>)",
        "substr(<text>, <small>, <small>)",
        "left(<text>, <small>)",
        "right(<text>, <small>)",
        "lpad(<text>, <small>, '*')",
        "replace(<text>, 'a', <text>)",
        "split_part(<text>, ' ', <small>)",
        "md5(<text>)",
        ("regexp_replace(<text>, <regex>, '#')", "regexp_replace(<1>, <2>, '#', 'g')"),
        "CAST(<int> AS TEXT)",
        "to_char(ts, 'YYYY-MM')",
        "to_char(<clock>, <pattern>)",
        "to_char(<instant> AT TIME ZONE <zone>, <pattern>)",
        ("date_format(<clock>, 'MM/dd HH:mm:ss')", "to_char(<1>, 'MM/DD HH24:MI:SS')"),
        *_choices("text"),
    ],
    "date": [
        "CAST(<clock> AS DATE)",
        "CAST(<instant> AS DATE)",
        *["CAST(<instant> AT TIME ZONE <zone> AS DATE)"] * 3,
        "<date> <adds> <small>",
        *_choices("date"),
    ],
    "clock": [
        *["CAST(<instant> AT TIME ZONE <zone> AS TIMESTAMP)"] * 3,
        "CAST(date_trunc(<unit>, <instant> AT TIME ZONE <zone>) AS TIMESTAMP)",
        "CAST(<date> AS TIMESTAMP)",
        "<clock> <adds> <interval>",
        "CAST(<date> <adds> INTERVAL '<small>' MONTH AS TIMESTAMP)",
        "<clock> + (<clock> - <clock>)",
        "date_trunc(<unit>, <clock>)",
        "date_bin(INTERVAL '15' MINUTE, <clock>, TIMESTAMP '1970-01-01 00:00:00')",
        "coalesce(<date>, <clock>)",
        *_choices("clock"),
    ],
    "instant": [
        "<instant> + (<instant> - <instant>)",
        *["<clock> AT TIME ZONE <zone>"] * 3,
        "CAST(<clock> AS TIMESTAMPTZ)",
        "<instant> <adds> <interval>",
        "date_trunc(<unit>, <instant>)",
        *_choices("instant"),
    ],
    "bool": [
        *(f"<{one}> <compares> <{other}>" for one, other in _ALIKE * 2),
        *(f"<{one}> BETWEEN <{other}> AND <{other}>" for one, other in _ALIKE),
        *(f"<{one}> IN (<{other}>, <{other}>)" for one, other in _ALIKE),
        *(f"<{kind}> NOT IN (<{kind}>, <{kind}>, <{kind}>, <{kind}>)" for kind in KINDS),
        *["<bool> AND <bool>", "<bool> OR <bool>", "NOT <bool>"] * 3,
        "<clock> - <clock> <compares> <interval>",
        "<text> LIKE <like>",
        "<text> SIMILAR TO <like>",
    ],
    # These are rounded, so nothing is computed from them.
    "quotient": ["<exact> / <exact>", "<exact> / <int>", "<int> / <exact>"],
    "approximate": [
        "<double> / <double>",
        "sqrt(abs(<double>))",
        ("ln(abs(<exact>) + 1)", "ln((abs(<1>) + 1)::float8)"),
        ("power(<exact>, <small>)", "power(<1>::float8, <2>)"),
        "extract(EPOCH FROM <instant>)",
        "extract(EPOCH FROM <clock> - <clock>)",
    ],
}

# With the kind of their result.
AGGREGATES: list[tuple[str, Rule]] = [
    ("int", "sum(<distinct> <int>)"),
    ("exact", "sum(<distinct> <exact>)"),
    ("exact", "sum(<exact>) FILTER (WHERE <bool>)"),
    ("approximate", "avg(<distinct> <int>)"),
    ("quotient", ("avg(<distinct> <exact>)", f"avg(<1> <2> * 1.{'0' * 30})")),
    ("approximate", "sum(abs(<double>))"),
    ("bool", "bool_and(<bool>)"),
]
AGGREGATES *= 3
AGGREGATES += [(kind, f"<extreme>(<{kind}>)") for kind in KINDS]
AGGREGATES += [("int", f"count(<distinct> <{kind}>)") for kind in KINDS]
# A view recomputes these in full.
STATISTICS: list[tuple[str, Rule]] = [
    ("approximate", ("median(<int>)", "percentile_cont(0.5) WITHIN GROUP (ORDER BY <1>)")),
    ("approximate", ("median(<exact>)", "percentile_cont(0.5) WITHIN GROUP (ORDER BY <1>)")),
    ("approximate", "stddev_samp(i)"),
    ("approximate", "var_pop(d)"),
    ("text", "string_agg(<text>, ',' ORDER BY id)"),
]
WINDOWS: list[tuple[str, Rule]] = [
    *(("int", f"rank() OVER (ORDER BY <{kind}> <order>)") for kind in KINDS),
    *(("int", f"count(*) OVER (PARTITION BY <{kind}>)") for kind in KINDS),
    *((kind, f"<extreme>(<{kind}>) OVER (ORDER BY id <frame>)") for kind in KINDS),
    *((kind, f"lag(<{kind}>) OVER (ORDER BY id)") for kind in KINDS),
    *[(kind, f"sum(<{kind}>) OVER (ORDER BY id <frame>)") for kind in ("int", "exact")] * 3,
]


@dataclass(frozen=True)
class Sql:
    ours: str
    theirs: str


@dataclass(frozen=True)
class Query:
    """It reads the table `{t}`, and has a column for each of `kinds`."""

    sql: Sql
    kinds: list[str]


class Grammar:
    def __init__(self, chance: random.Random) -> None:
        self._chance = chance

    def expression(self) -> Query:
        """One value for each row."""
        kind = self._chance.choice(list(RULES))
        value = self._fill(self._chance.choice(RULES[kind]), self._chance.randrange(3))
        return self._select([("int", Sql("id", "id")), (kind, value)], "")

    def filter(self) -> Query:
        return self._select([("int", Sql("id", "id"))], "WHERE <bool>", depth=2)

    def groups(self, functions: list[tuple[str, Rule]] = AGGREGATES) -> Query:
        kind, rule = self._chance.choice(functions)
        total = (kind, self._fill(rule, self._chance.randrange(2)))
        if self._chance.random() < 0.2:
            return self._select([total], "")
        key = self._chance.choice([*KINDS, "bool"])
        name = "id % 3 = 0" if key == "bool" else self._column(key)
        return self._select([(key, Sql(name, name)), total], "GROUP BY 1")

    def computed_groups(self) -> Query:
        kind = self._chance.choice(KINDS)
        key = self._fill(self._chance.choice(RULES[kind]), 0)
        rows = self._select([(kind, key)], "").sql
        query = "SELECT c0, count(*) AS c1 FROM ({}) AS keys GROUP BY c0"
        return Query(Sql(query.format(rows.ours), query.format(rows.theirs)), [kind, "int"])

    def statistics(self) -> Query:
        return self.groups(STATISTICS)

    def window(self) -> Query:
        kind, rule = self._chance.choice(WINDOWS)
        return self._select([("int", Sql("id", "id")), (kind, self._fill(rule, 0))], "")

    def latest_rows(self) -> Query:
        return self._first_rows("row_number() OVER (PARTITION BY {} ORDER BY {} DESC, id)", "= 1")

    def top_rows(self) -> Query:
        return self._first_rows(
            "<ranks>() OVER (PARTITION BY {} ORDER BY {} <order>)", "<= <small>"
        )

    def sessions(self) -> Query:
        """PostgreSQL has no SESSION, so there a session starts at each row after a gap."""
        rows = "(SELECT id, i, ts FROM {t} x WHERE ts BETWEEN '1900-01-01' AND '2200-01-01')"
        ours = f"""SELECT i AS c0, window_start AS c1, window_end AS c2, sum(id) AS c3
            FROM SESSION({rows} PARTITION BY i, DESCRIPTOR(ts), <gap>) GROUP BY 1, 2, 3"""
        theirs = f"""SELECT i AS c0, min(ts) AS c1, max(ts) + <1> AS c2, sum(id) AS c3 FROM (
            SELECT *, count(*) FILTER (WHERE starts) OVER (PARTITION BY i ORDER BY ts) AS session
            FROM (SELECT *, ts - lag(ts) OVER (PARTITION BY i ORDER BY ts) > <1> AS starts
                  FROM {rows} timed) marked) numbered GROUP BY i, session"""
        return Query(self._fill((ours, theirs), 0), ["int", "clock", "clock", "int"])

    def _first_rows(self, ranking: str, limit: str) -> Query:
        key = self._column(self._chance.choice(["int", "text", "date", "clock"]))
        ranking = ranking.format(key, self._column(self._chance.choice(KINDS)))
        ranked = f"SELECT id AS c0, {ranking} AS c1 FROM {{t}} x"
        return Query(self._fill(f"SELECT * FROM ({ranked}) y WHERE c1 {limit}", 0), ["int", "int"])

    def relations(self) -> Query:
        """Joins, subqueries and set operations, on columns of types that differ."""
        one, other = self._chance.choice(_ALIKE)
        left, right = self._column(one), self._column(other)
        kind = max(one, other, key=KINDS.index)
        pairs = "SELECT x.id AS c0, y.id AS c1 FROM {t} x <join> {t} y"
        ids = "SELECT id AS c0 FROM {t} x WHERE"
        rule, kinds = self._chance.choice(
            [
                (f"{pairs} ON x.{left} = y.{right}", ["int", "int"]),
                (f"{ids} {left} IN (SELECT {right} FROM {{t}} y WHERE y.id % 4 = 0)", ["int"]),
                (f"{ids} {left} < (SELECT max({right}) FROM {{t}} y WHERE y.i = x.i)", ["int"]),
                (f"{ids} id >= 0 ORDER BY {left} <order>, id LIMIT 5", ["int"]),
                (f"SELECT DISTINCT {left} AS c0 FROM {{t}} x", [one]),
                (
                    f"SELECT {left} AS c0 FROM {{t}} x <combines> "
                    f"SELECT {right} FROM {{t}} y WHERE id % 2 = 0",
                    [kind],
                ),
            ]
        )
        return Query(self._fill(rule, 0), kinds)

    def _select(self, columns: list[tuple[str, Sql]], rest: str, depth: int = 0) -> Query:
        end = self._fill(rest, depth)

        def spelt(side: str) -> str:
            items = (f"{getattr(sql, side)} AS c{place}" for place, (_, sql) in enumerate(columns))
            return f"SELECT {', '.join(items)} FROM {{t}} x {getattr(end, side)}"

        return Query(Sql(spelt("ours"), spelt("theirs")), [kind for kind, _ in columns])

    def _fill(self, rule: Rule, depth: int) -> Sql:
        ours, theirs = (rule, None) if isinstance(rule, str) else rule
        slot = re.compile(r"<([a-z_]+|\d)>")
        parts = [self._part(name, depth) for name in slot.findall(ours)]
        own, others = iter(parts), iter(parts)
        return Sql(
            slot.sub(lambda _: next(own).ours, ours),
            slot.sub(lambda it: parts[int(it[1]) - 1].theirs, theirs)
            if theirs
            else slot.sub(lambda _: next(others).theirs, ours),
        )

    def _part(self, kind: str, depth: int) -> Sql:
        if kind in WORDS:
            word = self._chance.choice(WORDS[kind])
            return Sql(word, word)
        if kind == "bool" or (depth > 0 and self._chance.random() < 0.6):
            inner = self._fill(self._chance.choice(RULES[kind]), depth - 1)
            return Sql(f"({inner.ours})", f"({inner.theirs})")
        name = self._column(kind)
        leaf = Sql(name, name) if self._chance.random() < 0.7 else self._literal(name)
        return Sql(leaf.ours, f"{leaf.theirs}::numeric") if kind == "int" else leaf

    def _column(self, kind: str) -> str:
        return self._chance.choice([name for name, it in COLUMNS.items() if it.kind == kind])

    def _literal(self, name: str) -> Sql:
        column = COLUMNS[name]
        text = value(self._chance, column, may_be_extreme=self._chance.random() < 0.6)
        is_bare = column.kind == "int" or (column.kind == "exact" and "." in text)
        if is_bare:
            return Sql(f"({text})", f"({text})")
        quoted = "'" + text.replace("'", "''") + "'"
        return Sql(f"CAST({quoted} AS {column.sql_type})", f"{quoted}::{column.postgres_type}")
