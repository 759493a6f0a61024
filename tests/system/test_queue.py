"""The order in which waiting jobs get their cards, and what keeps a lease alive."""

import os
import shutil
import signal
import subprocess

import pytest

from support.contention import TIMED_SCRIPT, check_contention, mixed_sizes
from support.jobs import CARDS
from support.outcome import BUILD
from support.sandbox import finish
from support.waiting import wait_until

# A job's command that creates the file NAME.begun, and then runs until NAME.go exists.
HOLD = "touch {0}.begun; until [ -e {0}.go ]; do sleep 0.1; echo; done"


def test_jobs_start_in_the_order_of_their_arrival(job_host):
    jobs = []
    for name, count in [("first", 1), ("large", 4), ("small", 1)]:
        jobs.append(job_host.start("--count", count, "--wait", "1m", script=HOLD.format(name)))
        wait_until(lambda: len(job_host.leases()) == len(jobs))
    waiting = job_host.sandbox.gpuvm("list").json["waiting"]
    assert [(job["count"], job["user"]) for job in waiting] == [(4, "root"), (1, "root")]
    assert job_host.sandbox.text("list").out.count(" waiting ") == 2
    # Three cards are idle, but they are reserved for the large job, which came first.
    refusal = job_host.sandbox.gpuvm("attach", "base", "--count", "1").fails(4, "none-free")
    assert "earlier in the queue" in refusal["message"]
    job_host.run().fails(125, "none-free")
    job_host.run("--wait", "1s").fails(125, "none-free")
    job_host.run("--wait", "1m", "--timeout", "1s").fails(124, "timeout")

    for turn, name in enumerate(["first", "large", "small"], 1):
        wait_until((job_host.guest / f"{name}.begun").exists)
        assert len(list(job_host.guest.glob("*.begun"))) == turn
        (job_host.guest / f"{name}.go").touch()
    assert [finish(job).status for job in jobs] == [0, 0, 0]
    assert job_host.leases() == []


def test_a_killed_job_does_not_block_the_queue(job_host):
    jobs = []
    for name in ["holder", "waiter", "last"]:
        jobs.append(job_host.start("--count", 4, "--wait", "1m", script=HOLD.format(name)))
        wait_until(lambda: len(job_host.leases()) == len(jobs))
    for lease in reversed(job_host.leases()[:2]):
        os.kill(lease["pid"], signal.SIGKILL)
    (job_host.guest / "last.go").parent.mkdir(exist_ok=True)
    (job_host.guest / "last.go").touch()
    assert [finish(job).status for job in jobs] == [125, 125, 0]
    assert job_host.leases() == []


def test_attach_waits_in_the_same_queue(job_host):
    job = job_host.start("--count", 2, script=HOLD.format("job"))
    wait_until((job_host.guest / "job.begun").exists)
    attach = job_host.sandbox.start("attach", "base", "--count", "3", "--wait", "1m")
    wait_until(lambda: len(job_host.leases()) == 2)
    job_host.run().fails(125, "none-free")
    (job_host.guest / "job.go").touch()
    assert [gpu["address"] for gpu in finish(attach).ok().json["gpus"]] == CARDS[:3]
    assert finish(job).status == 0 and job_host.leases() == []


def test_twenty_jobs_share_four_cards(job_host, rng):
    sizes = mixed_sizes(20, rng)
    jobs = [job_host.start("--count", size, "--wait", "2m", script=TIMED_SCRIPT) for size in sizes]
    check_contention([finish(job) for job in jobs], sizes)
    assert job_host.leases() == []


@pytest.mark.parametrize("change", ["moved", "emptied", "removed"])
def test_a_running_job_is_never_reclaimed(job_host, change):
    running = job_host.start("--count", 4, script=HOLD.format("job"))
    wait_until((job_host.guest / "job.begun").exists)
    waiting = job_host.start("--count", 4, "--wait", "1m", script="true")
    wait_until(lambda: len(job_host.leases()) == 2)
    if change == "moved":
        job_host.state.rename(job_host.state.with_name("old"))
        shutil.copytree(job_host.state.with_name("old"), job_host.state)
        assert not job_host.sandbox.gpuvm("recover").ok().json["changed"]
        listing = job_host.sandbox.gpuvm("list").json
        assert listing["gpus"][0]["job"]["state"] == "running" and len(listing["waiting"]) == 1
    elif change == "emptied":
        held = job_host.leases()[0]
        (job_host.state / f"lease-{held['id']}.json").unlink()
        wait_until(lambda: held in job_host.leases())
    else:
        shutil.rmtree(job_host.state)
    (job_host.guest / "job.go").touch()
    assert [finish(job).status for job in (running, waiting)] == [0, 0]
    assert job_host.leases() == []


def test_a_job_is_alive_to_a_container_with_a_run_folder_of_its_own(job_host):
    job = job_host.start(script=HOLD.format("job"))
    wait_until((job_host.guest / "job.begun").exists)
    recover = job_host.sandbox.run("sh", "-c", 'mount -t tmpfs none /run/lock && "$0" --json recover', BUILD / "gpuvm")
    assert not recover.ok().json["changed"]
    (job_host.guest / "job.go").touch()
    assert finish(job).status == 0


# The source of a library that sets the clock of one process back by an hour.
HOUR_EARLIER = """
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>
extern "C" int clock_gettime(clockid_t clock, timespec* time) noexcept {
    const long result = syscall(SYS_clock_gettime, clock, time);
    time->tv_sec -= clock == CLOCK_REALTIME ? 3600 : 0;
    return result;
}"""


def test_setting_the_clock_back_does_not_reorder_the_queue(job_host):
    library = job_host.work / "earlier.so"
    subprocess.run(["c++", "-shared", "-fPIC", "-xc++", "-o", library, "-"], input=HOUR_EARLIER, text=True, check=True)
    jobs = []
    for name, env in [("holder", {}), ("first", {}), ("second", {"LD_PRELOAD": str(library)})]:
        script = f"echo {name} >>order; {HOLD.format('all')}"
        jobs.append(job_host.sandbox.start(*job_host.arguments(["--no-verify", "--count", 4, "--wait", "1m"], script),
                                           env=env))
        wait_until(lambda: len(job_host.leases()) == len(jobs) and (job_host.guest / "order").exists())
    assert job_host.leases()[2]["since"] < job_host.leases()[1]["since"]
    (job_host.guest / "all.go").touch()
    assert [finish(job).status for job in jobs] == [0, 0, 0]
    assert (job_host.guest / "order").read_text().split() == ["holder", "first", "second"]


def test_waiting_jobs_start_when_earlier_jobs_are_cancelled(job_host):
    holder = job_host.start("--count", 3, script=HOLD.format("holder"))
    wait_until((job_host.guest / "holder.begun").exists)
    jobs = []
    for count in [4, 4, 1, 1]:
        jobs.append(job_host.start("--count", count, "--wait", "1m", script="true"))
        wait_until(lambda: len(job_host.leases()) == len(jobs) + 1)
    for job in jobs[:2]:
        job.terminate()
    assert [finish(job).status for job in jobs] == [125, 125, 0, 0]
    (job_host.guest / "holder.go").touch()
    assert finish(holder).status == 0


def test_a_job_waits_for_a_template_that_is_running(job_host):
    job = job_host.sandbox.start("run", "busy", "--count", "4", "--wait", "4s", "--", "true")
    wait_until(job_host.leases)
    assert [waiter["for"] for waiter in job_host.sandbox.gpuvm("list").json["waiting"]] == ["busy"]
    job_host.run("--no-verify", "--count", "4").ok()
    outcome = finish(job)
    outcome.fails(125, "template-unfit")
    assert outcome.json["seconds"]["wait"] >= 4 and outcome.err.count("waiting: domain 'busy' is not shut off") == 1
