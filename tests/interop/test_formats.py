"""Records of other tools' making, into tables that PyIceberg and DuckDB read."""

import dataclasses
import json
import math
import subprocess
import sys
import uuid
import zlib
from datetime import UTC, date, datetime, time
from decimal import Decimal
from pathlib import Path

import confluent_kafka.schema_registry as confluent
import pytest
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.confluent.type import decimal_pb2
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.type import date_pb2, timeofday_pb2

from support.events import NO_BROKER
from support.kafka import lambda_event
from support.lake import finish
from support.registry import running_registry

PUBLIC = Path(__file__).parents[3] / "shared/data/public"
needs_public_files = pytest.mark.skipif(not PUBLIC.is_dir(), reason=f"needs {PUBLIC}")

TABLE = "app.rows"
LINEAGE = {"_source", "_source_partition", "_offset", "_ingested_at", "_version"}
INSTANT = datetime(2024, 2, 29, 13, 14, 15, 123456, UTC)
MILLIS = INSTANT.replace(microsecond=123000)


@pytest.fixture
def registry():
    with running_registry() as server:
        yield server


def define(lake, columns="", topic="t", broker=NO_BROKER, **options):
    """Options have `__` for `.`."""
    written = [f"'{name.replace('__', '.')}' = '{value}'" for name, value in options.items()]
    lake.apply(f"""
        CREATE TABLE src {columns} WITH (connector = 'kafka', bootstrap_servers = '{broker}',
            topic = '{topic}', {", ".join(written)});
        CREATE STREAMING PIPELINE p AS INSERT INTO {TABLE} SELECT * FROM src;
    """)


def delivery(lake, values, first_offset=0, partition=0):
    event = lambda_event("t", dict(enumerate(values, first_offset)), partition)
    return ("ingest", "p", "--event", lake.file(event))


def plain(value):
    """Evens out how the two readers return maps and floats."""
    match value:
        case dict() if not value:
            return []
        case dict():
            return {name: plain(item) for name, item in value.items()}
        case [(_, _), *_] if isinstance(value[0], tuple):
            return plain(dict(value))
        case list():
            return [plain(item) for item in value]
        case float() if math.isfinite(value):
            return round(value, 5)
    return value


def read_by_both(lake, order="id"):
    """The rows on which PyIceberg and DuckDB agree, without lineage and NULLs at the top level."""
    assert lake.jsonl("dlq", "list", "p") == []
    first, second = (
        [
            {k: plain(v) for k, v in row.items() if k not in LINEAGE and v is not None}
            for row in sorted(rows, key=lambda row: row[order])
        ]
        for rows in (lake.pyiceberg(TABLE), lake.duckdb(TABLE))
    )
    assert first == second
    return first


def produce(topic, serializer, values):
    producer = topic.producer()
    for value in values:
        context = SerializationContext(topic.name, MessageField.VALUE, [])
        producer.produce(topic.name, serializer(value, context), headers=context.headers)
    assert producer.flush(60) == 0


def client(registry):
    return confluent.SchemaRegistryClient({"url": registry.url})


def serializer_settings(id_in_header=False):
    place = "header" if id_in_header else "prefix"
    return {
        "subject.name.strategy": confluent.topic_subject_name_strategy,
        "schema.id.serializer": getattr(confluent, f"{place}_schema_id_serializer"),
    }


def define_with_registry(lake, topic, registry, language):
    options = {"format": language, "schema_registry__url": registry.url}
    define(lake, topic=topic.name, broker=topic.broker, **options)


def avro_schema(name="Row", /, **fields):
    listed = [{"name": field, "type": kind} for field, kind in fields.items()]
    return json.dumps({"type": "record", "name": name, "fields": listed})


def logical(base, meaning, **more):
    return {"type": base, "logicalType": meaning, **more}


AVRO_FIELDS = {
    "id": ("int", 1),
    "big": ("long", -(2**63)),
    "ok": ("boolean", True),
    "real": ("float", 1.5),
    "wide": ("double", -math.inf),
    "text": ("string", 'Zoë "東京" 🚀'),
    "blob": ("bytes", b"\0\xff"),
    "pair": ({"type": "fixed", "name": "Pair", "size": 2}, b"ab"),
    "kind": ({"type": "enum", "name": "Kind", "symbols": ["A", "B"]}, "B"),
    "list": ({"type": "array", "items": ["null", "int"]}, [1, None]),
    "map": ({"type": "map", "values": "long"}, {"a": 1}),
    "place": ("Place", {"zip": 8002}),
    "price": (
        logical("bytes", "decimal", precision=38, scale=9),
        Decimal(f"-{'9' * 29}.000000001"),
    ),
    "cost": (
        logical("fixed", "decimal", name="Cost", size=4, precision=9, scale=2),
        Decimal("1.50"),
    ),
    "uid": (logical("string", "uuid"), uuid.UUID(int=7)),
    "day": (logical("int", "date"), date(1969, 12, 31)),
    "time_ms": (logical("int", "time-millis"), MILLIS.time()),
    "time_us": (logical("long", "time-micros"), INSTANT.time()),
    "at_ms": (logical("long", "timestamp-millis"), MILLIS),
    "at_us": (logical("long", "timestamp-micros"), INSTANT),
    "local_ms": (logical("long", "local-timestamp-millis"), MILLIS.replace(tzinfo=None)),
    "local_us": (logical("long", "local-timestamp-micros"), INSTANT.replace(tzinfo=None)),
}


@pytest.mark.parametrize("id_in_header", [False, True])
def test_confluents_avro_round_trips_in_two_versions(lake, topic, registry, id_in_header):
    define_with_registry(lake, topic, registry, "avro")
    place = registry.register({"schema": avro_schema("Place", zip="int")})
    references = [confluent.SchemaReference("Place", "place", place)]
    first = avro_schema(**{name: kind for name, (kind, _) in AVRO_FIELDS.items()})
    second = json.loads(avro_schema(id="long", added=["int", "null"]))
    second["fields"][1]["default"] = 7
    full = {name: value for name, (_, value) in AVRO_FIELDS.items()}
    later = [{"id": 2**40, "added": 1}, {"id": 2**41, "added": None}]

    settings = serializer_settings(id_in_header)
    for schema, values in [
        (confluent.Schema(first, "AVRO", references), [full]),
        (json.dumps(second), later),
    ]:
        produce(topic, AvroSerializer(client(registry), schema, conf=settings), values)
    lake.run("ingest", "p")
    assert read_by_both(lake) == [full, later[0], {"id": 2**41}]


PROTO_FILES = {
    "place.proto": "syntax = 'proto3'; package shop; message Place { int32 zip = 1; }",
    "row.proto": """syntax = 'proto3'; package shop;
        import 'place.proto'; import 'confluent/type/decimal.proto';
        import 'google/protobuf/duration.proto'; import 'google/protobuf/struct.proto';
        import 'google/protobuf/timestamp.proto'; import 'google/protobuf/wrappers.proto';
        import 'google/type/date.proto'; import 'google/type/timeofday.proto';
        message Outer {
          map<string, string> labels = 1;
          message Row {
            enum Kind { NONE = 0; BIG = 1; }
            int32 id = 1; uint64 big = 2; sint64 low = 3; fixed32 small = 4; float real = 5;
            bytes blob = 6; Kind kind = 7; repeated string list = 8; map<int32, bool> map = 9;
            Place place = 10; optional int32 maybe = 11;
            oneof choice { bool a = 12; string b = 13; }
            google.protobuf.Timestamp at = 14; google.protobuf.Duration span = 15;
            google.protobuf.Int64Value wrapped = 16; google.protobuf.Struct free = 17;
            google.type.Date day = 18; google.type.TimeOfDay time = 19;
            confluent.type.Decimal price = 20; Row parent = 21;
          }
        }""",
}


def protobuf_class(folder, name):
    for file, text in PROTO_FILES.items():
        (folder / file).write_text(text)
    known = [module.DESCRIPTOR for module in (decimal_pb2, date_pb2, timeofday_pb2)]
    files = [descriptor_pb2.FileDescriptorProto.FromString(file.serialized_pb) for file in known]
    (folder / "known.pb").write_bytes(
        descriptor_pb2.FileDescriptorSet(file=files).SerializeToString()
    )
    protoc = [sys.executable, "-m", "grpc_tools.protoc", "-I.", "--descriptor_set_in=known.pb"]
    subprocess.run([*protoc, "--include_imports", "-oall.pb", "row.proto"], cwd=folder, check=True)
    pool = descriptor_pool.DescriptorPool()
    for file in descriptor_pb2.FileDescriptorSet.FromString((folder / "all.pb").read_bytes()).file:
        pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))


@pytest.mark.parametrize("id_in_header", [False, True])
def test_confluents_protobuf_round_trips(lake, topic, registry, id_in_header):
    define_with_registry(lake, topic, registry, "protobuf")
    row = protobuf_class(lake.folder, "shop.Outer.Row")
    same = {"id": 1, "big": 2**64 - 1, "low": -(2**63), "small": 2**32 - 1, "real": 1.5}
    same |= {"blob": b"\0\xff", "kind": "BIG", "list": ["é"], "map": {-1: True}, "maybe": 0}
    same |= {"place": {"zip": 8002}, "b": "", "at": INSTANT}
    message = row(
        **same,
        span={"seconds": -1, "nanos": -5},
        wrapped={"value": 0},
        free={"x": [1, None]},
        day={"year": 2024, "month": 2, "day": 29},
        time={"hours": 13, "nanos": 1000},
        price={"value": b"\xff\x85", "scale": 2},
        parent={"id": 9},
    )
    serializer = ProtobufSerializer(row, client(registry), serializer_settings(id_in_header))
    produce(topic, serializer, [message])
    lake.run("ingest", "p")

    (stored,) = read_by_both(lake)
    assert json.loads(stored.pop("parent"))["id"] == 9
    assert json.loads(stored.pop("free")) == {"x": [1, None]}
    converted = {"span": Decimal("-1.000000005"), "wrapped": 0, "price": "-1.23"}
    assert stored == same | converted | {"day": date(2024, 2, 29), "time": time(13, 0, 0, 1)}


def test_confluents_json_schema_gives_the_types(lake, topic, registry):
    define_with_registry(lake, topic, registry, "json")
    fields = {"id": {"type": "integer"}, "at": {"type": "string", "format": "date-time"}}
    schema = json.dumps({"title": "Row", "type": "object", "properties": fields})
    serializer = JSONSerializer(schema, client(registry), conf=serializer_settings())
    produce(topic, serializer, [{"id": 1, "at": INSTANT.isoformat(), "more": [True]}])
    lake.run("ingest", "p")
    assert read_by_both(lake) == [{"id": 1, "at": INSTANT, "more": [True]}]


@pytest.mark.parametrize("service", ["confluent", "glue"])
def test_a_registry_outage_stops_the_run_and_makes_no_dead_letters(lake, registry, service):
    lake = dataclasses.replace(lake, variables={"AWS_ENDPOINT_URL_GLUE": registry.url})
    define(lake, format="avro", schema_registry__url="glue" if service == "glue" else registry.url)
    version = uuid.UUID(int=registry.register({"schema": avro_schema(id="int")})).bytes
    values = {
        "confluent": [b"\0\0\0\0\1\2", b"\1" + version + b"\4"],
        "glue": [b"\3\0" + version + b"\2", b"\3\5" + version + zlib.compress(b"\4")],
    }
    registry.is_down = True
    assert "from the registry" in lake.fail(*delivery(lake, values[service]))
    registry.is_down = False
    lake.run(*delivery(lake, values[service]))
    assert read_by_both(lake) == [{"id": 1}, {"id": 2}]


# Each record is a commit of its own. The rows are given where they differ from the records.
EVOLUTIONS = {
    "empty, then filled": (
        ['"a":{},"b":[],"c":null', '"a":{"x":1},"b":[2],"c":3', '"a":null', '"a":{"y":{"z":1}}'],
        [
            {"a": {"x": None, "y": None}, "b": []},
            {"a": {"x": 1, "y": None}, "b": [2], "c": 3},
            {},
            {"a": {"x": None, "y": {"z": 1}}},
        ],
    ),
    "empty beside other forms": (
        ['"a":[],"b":{},"c":1,"d":[],"e":[]', '"a":1,"b":[],"c":[],"d":["x"],"e":[null]'],
        [
            {"a": "[]", "b": "{}", "c": "1", "d": [], "e": []},
            {"a": "1", "b": "[]", "c": "[]", "d": ["x"], "e": [None]},
        ],
    ),
    # Each row has a `b`, since PyIceberg reads a NULL list of structs as an empty one.
    "empty within": (
        ['"a":{"t":[]},"b":[{}]', '"a":{"t":[[]]},"b":[]', '"a":{"t":[[1.5]]},"b":[{"x":true}]'],
        [
            {"a": {"t": []}, "b": [{"x": None}]},
            {"a": {"t": [[]]}, "b": []},
            {"a": {"t": [[1.5]]}, "b": [{"x": True}]},
        ],
    ),
    "numbers": (
        ['"v":1,"w":0.001', '"v":1.5,"w":1E+2', f'"v":{2**53 + 1}', f'"v":{2**63}', '"v":"x"'],
        [
            {"v": "1", "w": 0.001},
            {"v": "1.5", "w": 100},
            {"v": str(2**53 + 1)},
            {"v": str(2**63)},
            {"v": "x"},
        ],
    ),
    "names": (
        ['"ID":1,"id":2', '"a.b":1,"a":{"b":2}', '"_offset":5,"größe 名":6,"a b":{"c d":7}'],
        [
            {"ID": 1, "id_2": 2},
            {"a_b": 1, "a": {"b": 2}},
            {"_offset_2": 5, "größe 名": 6, "a b": {"c d": 7}},
        ],
    ),
    "fields in a list": (
        ['"a":[{"x":1}]', '"a":[{"y":"b"},null]'],
        [{"a": [{"x": 1, "y": None}]}, {"a": [{"x": None, "y": "b"}, None]}],
    ),
    "ids as names": (
        ['"m":{"u0":1}', '"m":' + json.dumps({f"u{n}": n for n in range(500)})],
        [{"m": '{"u0":1}'}, {"m": json.dumps({f"u{n}": n for n in range(500)})}],
    ),
}


@pytest.mark.parametrize(("members", "expected"), EVOLUTIONS.values(), ids=EVOLUTIONS)
def test_other_engines_read_an_evolved_table(lake, members, expected):
    define(lake, format="json")
    for number, text in enumerate(members):
        lake.run(*delivery(lake, [f'{{"n":{number},{text}}}'.encode()], number))
    assert read_by_both(lake, "n") == [{"n": n, **row} for n, row in enumerate(expected)]


def test_racing_writers_add_different_columns(lake):
    define(lake, "(id BIGINT)", format="json", schema_evolution="add")
    rows = [{"id": n, f"only_{n}": n, "shared": f"s{n}"} for n in range(4)]
    runs = [lake.start(*delivery(lake, [row], partition=row["id"])) for row in rows]
    for result in map(finish, runs):
        assert result.returncode == 0, result.stderr
    assert read_by_both(lake) == rows


def test_status_names_the_fields_that_no_column_reads(lake):
    define(lake, "(id BIGINT)", format="json")
    lake.run(*delivery(lake, [{"id": 1, "coupon": "x"}]))
    assert read_by_both(lake) == [{"id": 1}]
    assert "coupon" in lake.run("status")


def load_flink_sample(lake, name, columns, **options):
    define(lake, columns, **options)
    lines = (PUBLIC / "apache-flink-connector-kafka" / name).read_bytes().splitlines()
    lake.run(*delivery(lake, lines))
    lake.run("compact", TABLE, "--force")
    return read_by_both(lake)


PRODUCTS = "(id INT, name TEXT, description TEXT, weight FLOAT, PRIMARY KEY (id))"


@needs_public_files
@pytest.mark.parametrize(
    ("tool", "columns"), [("canal", PRODUCTS), ("canal", ""), ("maxwell", PRODUCTS)]
)
def test_flinks_canal_and_maxwell_samples_fold_to_their_rows(lake, tool, columns):
    rows = load_flink_sample(lake, f"{tool}-data.txt", columns, format=f"{tool}_json")
    notes = (PUBLIC / "apache-flink-connector-kafka/SOURCE.txt").read_text().splitlines()
    expected = [line for line in notes if line.count("|") == 3]
    assert len(expected) == 8
    assert ["|".join(map(str, row.values())) for row in rows] == expected


@needs_public_files
def test_flinks_debezium_sample_gives_its_sums(lake):
    sample = "debezium-data-schema-exclude.txt"
    rows = load_flink_sample(lake, sample, PRODUCTS, format="debezium_json")
    assert [row["id"] for row in rows] == list(range(101, 111))
    for name, total in {"scooter": 3.14, "hammer": 2.625, "rocks": 5.1, "jacket": 0.6}.items():
        assert sum(row["weight"] for row in rows if row["name"] == name) == pytest.approx(total)


PRODUCT_AVRO = avro_schema(id="int", name="string", price="double")
PRODUCT_PROTO = 'syntax = "proto3"; message P { int32 id = 1; string name = 2; double price = 3; }'
# Only the first fields of the samples' second message, which is the one that they index.
USER_PROTO = 'syntax = "proto3"; message A {} message User { string id = 1; string name = 2; }'
LAPTOP = {"k": b"42", "id": 1001, "name": "Laptop", "price": 999.99}
SIMPLE = {"k": b"recordKey", "key": "value", "h": {"headerKey": b"headerValue"}}
SENT = datetime(2018, 12, 17, 22, 10, 50, 987000, UTC)
LAMBDA_SAMPLES = {
    "aws-lambda-go/kafka-event": ("raw", None, {"h": {"headerKey": b"\x76\xdc\0\x7f\x80"}}),
    "aws-powertools-python/kafkaEventMsk": ("json", None, SIMPLE | {"sent": SENT}),
    "aws-powertools-python/kafkaEventSelfManaged": ("json", None, SIMPLE | {"sent": SENT}),
    "aws-powertools-typescript/default": ("json", None, {"id": 12345, "price": 45, "sent": SENT}),
    "aws-powertools-typescript/avro": ("avro", PRODUCT_AVRO, LAPTOP),
    "aws-powertools-typescript/protobuf": ("protobuf", PRODUCT_PROTO, LAPTOP),
    "aws-powertools-typescript/protobuf-complex.confluent": (
        "protobuf",
        USER_PROTO,
        {"name": "Bob"},
    ),
    "aws-powertools-typescript/protobuf-complex.glue": ("protobuf", USER_PROTO, {"name": "Test"}),
}


@needs_public_files
@pytest.mark.parametrize("sample", LAMBDA_SAMPLES)
def test_awss_sample_events_give_their_first_record(lake, sample):
    language, schema, expected = LAMBDA_SAMPLES[sample]
    path = PUBLIC / f"{sample}.json"
    (records,) = json.loads(path.read_text())["records"].values()
    metadata = """(place BIGINT METADATA FROM 'offset', k BYTES METADATA FROM 'key',
        sent TIMESTAMPTZ METADATA FROM 'timestamp', h MAP<TEXT, BYTES> METADATA FROM 'headers')"""
    options = {"schema": schema} if schema else {}
    define(lake, metadata, records[0]["topic"], format=language, **options)
    lake.run("ingest", "p", "--event", path)
    rows = read_by_both(lake, "place")
    assert len(rows) == len(records)
    assert {name: rows[0][name] for name in expected} == expected
