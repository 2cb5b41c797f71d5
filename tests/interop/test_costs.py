"""The cost model, which needs no server."""

import pytest

from benches.costs import model, worksheet
from benches.costs.model import Bill, Estimate, Measurements, Workload
from benches.costs.usage import Usage


def test_the_page_shows_what_the_model_gives():
    page = worksheet.PAGE.read_text()
    assert worksheet.filled_in(page, Measurements.load()) == page, "run scripts/costs page"


def test_a_million_runs_of_a_gigabyte_second_have_their_list_prices():
    bill = Bill()
    bill.run("ingest", Usage(1, s3_reads=1, s3_writes=2, glue_reads=3) * 1e6, 1e6, memory_mb=1024)
    assert bill.dollars == pytest.approx(
        {"Lambda, ingest": 16.8667, "S3 requests": 10.4, "Glue requests": 3, "Monitoring": 0.5}
    )


def test_less_memory_slows_the_computing_and_not_the_waiting():
    used = Usage(cpu_seconds=1, s3_reads=10)
    seconds = [model.run_seconds(used, memory_mb) for memory_mb in (1769 / 2, 1769, 4096)]
    assert seconds == pytest.approx([2.2, 1.2, 1.2])


def test_a_batch_ends_with_its_window_or_when_it_is_full():
    small, large = (Estimate(Measurements.load(), Workload(gb)) for gb in (1, 1000))
    assert small.ingest().a_minute == pytest.approx(1)
    assert large.ingest().a_minute == pytest.approx(large.records_a_minute / 10_000)
