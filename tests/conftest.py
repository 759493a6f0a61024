"""The option --everything, and the fixtures that choose between a sample of a test's cases and all of them."""

import os
import random

import pytest


def pytest_addoption(parser):
    parser.addoption("--everything", action="store_true", help="run every case of a sampled test, and the slow tests")


def pytest_collection_modifyitems(config, items):
    """Leaves out the tests that are marked as slow, unless --everything is given."""
    if not config.getoption("--everything"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("slow")])
        items[:] = [item for item in items if not item.get_closest_marker("slow")]


@pytest.fixture
def everything(request):
    """True if this run takes every case of a test, as `scripts/test slow` does."""
    return request.config.getoption("--everything")


@pytest.fixture
def rng():
    """A random number generator with a fixed seed. GPUVM_SEED chooses another seed."""
    return random.Random(int(os.environ.get("GPUVM_SEED", "1")))


@pytest.fixture
def sample(everything, rng):
    """A function of `cases` and `count` that picks that many cases at random, or all of them with --everything."""
    return lambda cases, count: cases if everything else rng.sample(cases, count)
