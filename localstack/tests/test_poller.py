import base64
import json
import threading

from confluent_kafka import Consumer, Producer, TopicPartition

from stack.poller import LARGEST_EVENT_BYTES, Poller
from stack.processes import wait_until


def deliver(brokers, topic, messages, invoke):
    """Polls until the group's offset covers all the messages."""
    producer = Producer({"bootstrap.servers": brokers})
    for message in messages:
        producer.produce(topic, partition=0, **message)
    assert producer.flush(60) == 0
    poller = Poller(brokers, topic, topic, invoke, window_seconds=3)
    thread = threading.Thread(target=poller.run)
    thread.start()
    try:
        wait_until("the commit", lambda: committed(brokers, topic) == len(messages))
    finally:
        poller.stopping.set()
        thread.join()


def committed(brokers, topic):
    consumer = Consumer({"bootstrap.servers": brokers, "group.id": topic})
    offset = consumer.committed([TopicPartition(topic, 0)], timeout=30)[0].offset
    consumer.close()
    return max(offset, 0)


def records(event):
    return [record for run in json.loads(event)["records"].values() for record in run]


def test_a_batch_ends_at_six_megabytes_and_the_next_goes_on_from_there(brokers):
    events = []
    deliver(brokers, "large", [{"value": b"x" * 100_000}] * 100, events.append)
    assert LARGEST_EVENT_BYTES - 140_000 < max(map(len, events)) <= LARGEST_EVENT_BYTES
    assert [record["offset"] for event in events for record in records(event)] == list(range(100))


def test_a_failed_batch_is_repeated_and_not_committed(brokers):
    attempts = []

    def fail_twice(event):
        attempts.append((event, committed(brokers, "failing")))
        return "an outage" if len(attempts) <= 2 else None

    deliver(brokers, "failing", [{"value": b"1"}, {"value": b"2"}], fail_twice)
    assert attempts == [(attempts[0][0], 0)] * 3


def test_a_tombstone_has_no_value_and_header_bytes_are_signed(brokers):
    events = []
    deliver(brokers, "shapes", [{"key": b"k", "headers": [("h", b"\x01\xff")]}], events.append)
    [record] = records(events[0])
    assert "value" not in record
    assert (base64.b64decode(record["key"]), record["headers"]) == (b"k", [{"h": [1, -1]}])
