"""The order in which waiting jobs get their cards, and what keeps a lease alive."""

import os
import shutil
import signal
import subprocess

import pytest

from support.contention import TIMED, check_contention, mixed_sizes
from support.jobs import CARDS
from support.outcome import BUILD
from support.sandbox import finish
from support.waiting import wait_until

# A job's command that creates the file NAME.begun, and then runs until NAME.go exists.
HOLD = "touch {0}.begun; until [ -e {0}.go ]; do sleep 0.1; echo; done"


def test_jobs_start_in_the_order_of_their_arrival(fleet):
    jobs = []
    for name, count in [("first", 1), ("large", 4), ("small", 1)]:
        jobs.append(fleet.start("--count", count, "--wait", "1m", script=HOLD.format(name)))
        wait_until(lambda: len(fleet.leases()) == len(jobs))
    waiting = fleet.box.gpuvm("list").json["waiting"]
    assert [(job["count"], job["user"]) for job in waiting] == [(4, "root"), (1, "root")]
    assert fleet.box.text("list").out.count(" waiting ") == 2
    # Three cards are idle, but they are reserved for the large job, which came first.
    assert "came first" in fleet.box.gpuvm("attach", "base", "--count", "1").fails(4, "none-free")["message"]
    fleet.run().fails(125, "none-free")
    fleet.run("--wait", "1s").fails(125, "none-free")
    fleet.run("--wait", "1m", "--timeout", "1s").fails(124, "timeout")

    for turn, name in enumerate(["first", "large", "small"], 1):
        wait_until((fleet.guest / f"{name}.begun").exists)
        assert len(list(fleet.guest.glob("*.begun"))) == turn
        (fleet.guest / f"{name}.go").touch()
    assert [finish(job).status for job in jobs] == [0, 0, 0]
    assert fleet.leases() == []


def test_a_killed_job_holds_up_nobody(fleet):
    jobs = []
    for name in ["holder", "waiter", "last"]:
        jobs.append(fleet.start("--count", 4, "--wait", "1m", script=HOLD.format(name)))
        wait_until(lambda: len(fleet.leases()) == len(jobs))
    for lease in reversed(fleet.leases()[:2]):
        os.kill(lease["pid"], signal.SIGKILL)
    (fleet.guest / "last.go").parent.mkdir(exist_ok=True)
    (fleet.guest / "last.go").touch()
    assert [finish(job).status for job in jobs] == [125, 125, 0]
    assert fleet.leases() == []


def test_attach_waits_in_the_same_queue(fleet):
    job = fleet.start("--count", 2, script=HOLD.format("job"))
    wait_until((fleet.guest / "job.begun").exists)
    attach = fleet.box.start("attach", "base", "--count", "3", "--wait", "1m")
    wait_until(lambda: len(fleet.leases()) == 2)
    fleet.run().fails(125, "none-free")
    (fleet.guest / "job.go").touch()
    assert [gpu["address"] for gpu in finish(attach).ok().json["gpus"]] == CARDS[:3]
    assert finish(job).status == 0 and fleet.leases() == []


def test_twenty_jobs_share_four_cards(fleet, chance):
    sizes = mixed_sizes(20, chance)
    jobs = [fleet.start("--count", size, "--wait", "2m", script=TIMED) for size in sizes]
    check_contention([finish(job) for job in jobs], sizes)
    assert fleet.leases() == []


@pytest.mark.parametrize("change", ["moved", "emptied", "removed"])
def test_a_living_job_is_never_reclaimed(fleet, change):
    running = fleet.start("--count", 4, script=HOLD.format("job"))
    wait_until((fleet.guest / "job.begun").exists)
    waiting = fleet.start("--count", 4, "--wait", "1m", script="true")
    wait_until(lambda: len(fleet.leases()) == 2)
    if change == "moved":
        fleet.state.rename(fleet.state.with_name("old"))
        shutil.copytree(fleet.state.with_name("old"), fleet.state)
        assert not fleet.box.gpuvm("recover").ok().json["changed"]
        listing = fleet.box.gpuvm("list").json
        assert listing["gpus"][0]["job"]["state"] == "running" and len(listing["waiting"]) == 1
    elif change == "emptied":
        held = fleet.leases()[0]
        (fleet.state / f"lease-{held['id']}.json").unlink()
        wait_until(lambda: held in fleet.leases())
    else:
        shutil.rmtree(fleet.state)
    (fleet.guest / "job.go").touch()
    assert [finish(job).status for job in (running, waiting)] == [0, 0]
    assert fleet.leases() == []


def test_a_job_is_alive_to_a_container_with_a_run_folder_of_its_own(fleet):
    job = fleet.start(script=HOLD.format("job"))
    wait_until((fleet.guest / "job.begun").exists)
    recover = fleet.box.run("sh", "-c", 'mount -t tmpfs none /run/lock && "$0" --json recover', BUILD / "gpuvm")
    assert not recover.ok().json["changed"]
    (fleet.guest / "job.go").touch()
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


def test_setting_the_clock_back_does_not_reorder_the_queue(fleet):
    library = fleet.work / "earlier.so"
    subprocess.run(["c++", "-shared", "-fPIC", "-xc++", "-o", library, "-"], input=HOUR_EARLIER, text=True, check=True)
    jobs = []
    for name, env in [("holder", {}), ("first", {}), ("second", {"LD_PRELOAD": str(library)})]:
        script = f"echo {name} >>order; {HOLD.format('all')}"
        jobs.append(fleet.box.start(*fleet.arguments(["--no-verify", "--count", 4, "--wait", "1m"], script), env=env))
        wait_until(lambda: len(fleet.leases()) == len(jobs) and (fleet.guest / "order").exists())
    assert fleet.leases()[2]["since"] < fleet.leases()[1]["since"]
    (fleet.guest / "all.go").touch()
    assert [finish(job).status for job in jobs] == [0, 0, 0]
    assert (fleet.guest / "order").read_text().split() == ["holder", "first", "second"]


def test_jobs_leave_the_queue_when_those_before_them_give_up(fleet):
    holder = fleet.start("--count", 3, script=HOLD.format("holder"))
    wait_until((fleet.guest / "holder.begun").exists)
    jobs = []
    for count in [4, 4, 1, 1]:
        jobs.append(fleet.start("--count", count, "--wait", "1m", script="true"))
        wait_until(lambda: len(fleet.leases()) == len(jobs) + 1)
    for job in jobs[:2]:
        job.terminate()
    assert [finish(job).status for job in jobs] == [125, 125, 0, 0]
    (fleet.guest / "holder.go").touch()
    assert finish(holder).status == 0


def test_a_job_waits_for_a_template_that_is_running(fleet):
    job = fleet.box.start("run", "busy", "--count", "4", "--wait", "4s", "--", "true")
    wait_until(fleet.leases)
    assert [waiter["for"] for waiter in fleet.box.gpuvm("list").json["waiting"]] == ["busy"]
    fleet.run("--no-verify", "--count", "4").ok()
    outcome = finish(job)
    outcome.fails(125, "template-unfit")
    assert outcome.json["seconds"]["wait"] >= 4 and outcome.err.count("waiting: domain 'busy' is not shut off") == 1
