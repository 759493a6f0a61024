"""The fixtures of the tests that share this machine's first GPU."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from support.cuda_programs import RECIPES, Programs, native_environment
from support.real_card import RealCard
from support.real_shares import RealShares
from support.torch_runs import wheel_folders
from support.transcripts import chosen_programs, transcript

SERVICE_LOGS = pytest.StashKey()


@pytest.fixture(scope="session")
def card():
    return RealCard()


@pytest.fixture(scope="session")
def programs():
    return Programs(RECIPES)


def serve(request, service):
    with service:
        yield service
        if request.session.testsfailed:
            lines = dict.fromkeys(service.log().splitlines())
            request.config.stash.setdefault(SERVICE_LOGS, []).append("\n".join(lines)[-2000:])


@pytest.fixture(scope="session")
def shares(request, card):
    yield from serve(request, RealShares(card))


@pytest.fixture(scope="session")
def torch_shares(request, card):
    """A service whose workers run the same libraries as this Python's PyTorch."""
    yield from serve(request, RealShares(card, library_dirs=wheel_folders()))


@pytest.fixture(scope="session")
def native(request, programs):
    """The native transcript of each chosen program."""
    names = chosen_programs(request.session)
    with ThreadPoolExecutor(4) as pool:
        return dict(zip(names, pool.map(lambda name: transcript(programs, name, native_environment()), names)))


def pytest_terminal_summary(terminalreporter, config):
    """Prints the services' logs after a failure, and the figures that the tests have recorded."""
    for log in config.stash.get(SERVICE_LOGS, []):
        terminalreporter.write_line(f"The service's log ends with:\n{log}")
    for report in [*terminalreporter.getreports("passed"), *terminalreporter.getreports("failed")]:
        if report.when == "call" and report.user_properties:
            figures = ", ".join(f"{name} {value}" for name, value in report.user_properties)
            terminalreporter.write_line(f"{report.head_line}: {figures}")
