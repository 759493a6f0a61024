import os
import signal

from support.contention import TIMED, check_contention, mixed_sizes
from support.jobs import CARDS
from support.sandbox import finish
from support.waiting import wait_until

HOLD = "touch {0}.begun; until [ -e {0}.go ]; do sleep 0.1; echo; done"


def test_jobs_start_in_the_order_of_their_arrival(fleet):
    jobs = []
    for name, count in [("first", 1), ("large", 4), ("small", 1)]:
        jobs.append(fleet.start("--count", count, "--wait", "1m", script=HOLD.format(name)))
        wait_until(lambda: len(fleet.leases()) == len(jobs))
    waiting = fleet.box.gpuvm("list").json["waiting"]
    assert [(job["count"], job["user"]) for job in waiting] == [(4, "root"), (1, "root")]
    assert fleet.box.text("list").out.count(" waiting ") == 2
    # Three cards are idle, and left to the large job.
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
