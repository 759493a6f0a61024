import os
import random

import pytest


def pytest_addoption(parser):
    parser.addoption("--everything", action="store_true", help="run every case of a sampled test, and the slow tests")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--everything"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("slow")])
        items[:] = [item for item in items if not item.get_closest_marker("slow")]


@pytest.fixture
def everything(request):
    return request.config.getoption("--everything")


@pytest.fixture
def chance():
    return random.Random(int(os.environ.get("GPUVM_SEED", "1")))


@pytest.fixture
def sample(everything, chance):
    return lambda cases, count: cases if everything else chance.sample(cases, count)
