"""The entries in the systemd journal that say how each job ended."""

import signal

import pytest

from support.jobs import CARDS
from support.sandbox import finish
from support.waiting import wait_until


@pytest.fixture
def outcomes(journald):
    """Returns a function that reads the job outcomes which were logged since its last call."""
    return lambda: [entry for entry in journald() if entry["GPUVM_ACTION"].startswith("job-")]


def test_a_job_that_passes_is_logged_for_each_of_its_cards(job_host, outcomes):
    name = job_host.run("--no-verify", "--count", "2").ok().json["domain"]
    assert [(entry["GPUVM_ACTION"], entry["GPUVM_DEVICE"], entry["GPUVM_DOMAIN"]) for entry in outcomes()] == [
        ("job-passed", card, name) for card in CARDS[:2]]


@pytest.mark.parametrize("status", [3, 124])
def test_a_failed_command_is_logged_with_its_status(job_host, outcomes, status):
    name = job_host.run("--no-verify", script=f"exit {status}").json["domain"]
    [entry] = outcomes()
    assert (entry["GPUVM_ACTION"], entry["GPUVM_DEVICE"]) == ("job-failed", CARDS[0])
    assert entry["MESSAGE"] == f"root: {name} from template 'base' failed with status {status}, on GPU {CARDS[0]}"


def test_a_cancelled_job_is_logged(job_host, outcomes):
    job = job_host.start(script="touch begun; sleep 60")
    wait_until((job_host.guest / "begun").exists)
    job.send_signal(signal.SIGTERM)
    finish(job).fails(125, "interrupted")
    assert [(entry["GPUVM_ACTION"], entry["GPUVM_DEVICE"]) for entry in outcomes()] == [("job-cancelled", CARDS[0])]


def test_a_job_that_times_out_is_logged(job_host, outcomes):
    job_host.run("--no-verify", "--timeout", "5s", script="sleep 60").fails(124, "timeout")
    assert [(entry["GPUVM_ACTION"], entry["GPUVM_DEVICE"]) for entry in outcomes()] == [("job-timed-out", CARDS[0])]


def test_a_job_that_gets_no_card_is_logged_once(sandbox, job_host, outcomes):
    sandbox.gpuvm("run", "absent", "--", "true").fails(125, "unknown-domain")
    [entry] = outcomes()
    assert entry["GPUVM_ACTION"] == "job-failed" and "GPUVM_DEVICE" not in entry
    assert entry["MESSAGE"].endswith("failed with status 125 in phase wait [unknown-domain]")


def test_a_dry_run_is_not_logged(job_host, outcomes):
    job_host.run("--dry-run").ok()
    assert outcomes() == []
