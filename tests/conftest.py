"""Rules for every Python test: nothing reaches AWS, and slow tests run only on request."""

import os

import pytest

from support.environment import isolate

isolate(os.environ)


def pytest_addoption(parser):
    parser.addoption("--heavy", action="store_true", help="also run the tests that start a JVM")
    parser.addoption("--jvm", action="store_true", help="of those, only one for each engine")
    parser.addoption("--seeds", type=int, default=1, help="how many the differential test tries")


def pytest_runtest_setup(item):
    is_sampled = item.get_closest_marker("jvm") and item.config.getoption("--jvm")
    if item.get_closest_marker("heavy") and not (is_sampled or item.config.getoption("--heavy")):
        pytest.skip("needs --heavy")
