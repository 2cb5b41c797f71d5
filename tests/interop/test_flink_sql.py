"""The Flink and Trino statements of a published lakehouse run with only their addresses changed.

The article is not ours to include. It is read from ../shared beside the checkout, if that exists.
"""

import re
from pathlib import Path

import pytest

from support.kafka import Topic
from support.lake import Lake

ARTICLE = Path(__file__).parents[3] / "shared/background/streaming-lakehouse.txt"

SENSOR_PIPELINE = """
CREATE TABLE sensor_source (
  sensor_type STRING, `timestamp` TIMESTAMP(3), location ROW<facility STRING>, reading DOUBLE
) WITH ('connector' = 'kafka', 'topic' = '{0.name}', 'format' = 'json',
        'properties.bootstrap.servers' = '{0.broker}');
INSERT INTO sensor_data
SELECT sensor_type, `timestamp` AS event_time, location.facility AS facility, reading
FROM sensor_source;
"""


@pytest.mark.skipif(not ARTICLE.exists(), reason=f"needs {ARTICLE}")
def test_the_articles_views_see_what_its_flink_job_writes(tmp_path, seaweedfs, broker):
    activity, sensors = Topic(broker), Topic(broker)
    text = ARTICLE.read_text(encoding="utf-8")
    for address, ours in {
        "http://iceberg-rest:8181": seaweedfs.catalog,
        "http://minio:9000": seaweedfs.s3,
        "kafka:9092": activity.broker,
        "'user-activity'": f"'{activity.name}'",
    }.items():
        text = text.replace(address, ours)
    catalog, source, insert, *views = re.findall(r"^(?:CREATE|INSERT INTO) [^;]+;", text, re.M)
    use = "USE CATALOG iceberg_catalog; USE warehouse;"
    lake = Lake(tmp_path, str(tmp_path / "lake"))
    lake.apply("\n".join([catalog, use, source, insert, SENSOR_PIPELINE.format(sensors), *views]))

    times = ["2026-01-31T09:10:00.000", "2026-01-31T09:50:00.000", "2026-01-31T10:00:00.000"]
    activity.produce({"event_type": "click", "timestamp": time} for time in times)
    sensors.produce(
        {"sensor_type": "heat", "timestamp": time, "location": {"facility": "a"}, "reading": number}
        for number, time in enumerate(times)
    )
    lake.run("ingest", "user_activity")
    lake.run("ingest", "sensor_data")

    def column(view, name):
        return [
            row[name] for row in lake.sql(f"SELECT * FROM iceberg.warehouse.{view} ORDER BY hour")
        ]

    assert column("hourly_user_activity", "event_count") == [2, 1]
    assert column("sensor_stats", "avg_value") == [0.5, 2]
