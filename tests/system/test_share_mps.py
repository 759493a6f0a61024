"""Shares with --mps, on stand-ins for NVIDIA's control daemon and server."""

import os
import signal
from contextlib import ExitStack
from pathlib import Path

import pytest

from support.cuda_client import MIB, OUT_OF_MEMORY, UNAVAILABLE, SharedCard
from support.outcome import BUILD
from support.share_service import ShareService
from support.waiting import processes, wait_until

PROGRAMS = BUILD / "tests/standin-mps"
VOLTA = {"STANDIN_CAPABILITY": "70"}


def status_field(pid, name):
    return next(line.split()[1] for line in Path(f"/proc/{pid}/status").read_text().splitlines()
                if line.startswith(name + ":"))


def is_running(pid):
    try:
        return status_field(pid, "State") != "Z"
    except OSError:
        return False


class MpsCard(SharedCard):
    """A SharedCard whose first share has MPS."""

    def turn_mps_on(self, share):
        self.service.change(share, mps=True)
        self.service.wait_until(self.mps_processes)
        return share

    def mps_processes(self):
        """Returns the IDs of the supervisor, the daemon and the server by these names, once all three run."""
        found = {}
        for supervisor in self.service.children("mps"):
            found["supervisor"] = supervisor
            for name, command in (("daemon", "-control\0-f\0"), ("server", "-server\0")):
                for pid in processes(lambda folder: (folder / "cmdline").read_text().endswith(command)
                                     and f"\nNSpgid:\t{supervisor}\n" in (folder / "status").read_text()):
                    found[name] = pid
        return found if len(found) == 3 else None

    def has_joined(self, worker):
        return f"Control: join from {worker}\n" in self.service.log()


@pytest.fixture
def card():
    with ExitStack() as stack:
        service = stack.enter_context(ShareService(env={**VOLTA, "PATH": str(PROGRAMS)}))
        shared = MpsCard(service, stack)
        shared.turn_mps_on(shared.share)
        yield shared


def test_only_the_shares_with_mps_join_it_and_it_ends_with_the_last(card):
    service = card.service
    second, outsider = card.turn_mps_on(service.add(64 * MIB)), service.add(64 * MIB)
    mps = card.mps_processes()
    clients = [card.client(share) for share in (card.share, second, outsider)]
    assert all(client.works() for client in clients)
    (apart,) = service.workers(outsider)
    joined = set(service.workers()) - {apart}
    service.wait_until(lambda: all(map(card.has_joined, joined)))
    assert len(joined) == 2 and not card.has_joined(apart)
    assert not Path(f"/proc/{apart}/root/mps").exists() and not list(Path(f"/proc/{apart}/root/dev/shm").iterdir())

    (user,) = {status_field(pid, "Uid") for pid in (*joined, *mps.values())}
    assert user not in ("0", status_field(apart, "Uid"))
    for pid in mps.values():
        assert (status_field(pid, "Seccomp"), int(status_field(pid, "CapBnd"), 16)) == ("2", 0)
        assert os.readlink(f"/proc/{pid}/ns/net") != os.readlink("/proc/self/ns/net")
        assert not Path(f"/proc/{pid}/root/etc/passwd").exists()

    service.remove(card.share)
    assert clients[1].works() and card.mps_processes() == mps
    service.remove(second)
    wait_until(lambda: not any(map(is_running, mps.values())))
    assert clients[2].works()


def test_the_limit_on_memory_holds_under_mps(card):
    client = card.client()
    client.allocate(50 * MIB)
    card.wait_for_status(used_bytes=51 * MIB)
    assert client.result("allocate", 20 * MIB) == OUT_OF_MEMORY
    client.launch("use_local_memory", [30])
    card.wait_for_status(processes=0)
    assert "a worker was ended, because the guest's programs took" in card.service.log()


def test_mps_stops_a_killed_programs_kernels_before_its_worker_dies(card):
    victim = card.client()
    (worker,), mps = card.service.workers(), card.mps_processes()
    bystander = card.client()
    victim.occupy()
    os.kill(mps["daemon"], signal.SIGSTOP)
    victim.kill()
    card.service.wait_until(lambda: processes(lambda folder: (folder / "cmdline").read_text().endswith("-control\0")
                                              and status_field(folder.name, "PPid") == str(mps["supervisor"])))
    assert bystander.works() and is_running(worker)
    os.kill(mps["daemon"], signal.SIGCONT)
    card.wait_for_status(processes=1)
    card.service.wait_until(lambda: f"Server: stopped {worker}\n" in card.service.log())
    assert bystander.works() and card.mps_processes() == mps


@pytest.mark.parametrize("victim", ["supervisor", "daemon", "server"])
def test_mps_starts_again_after_a_death(card, victim):
    client, before = card.client(), card.mps_processes()
    os.kill(before[victim], signal.SIGKILL)
    wait_until(lambda: not any(map(is_running, before.values())))
    assert client.result("works") == UNAVAILABLE
    assert "NVIDIA's MPS on the host has ended" in client.errors()
    assert card.client().works()
    card.service.wait_until(lambda: card.has_joined(card.service.workers()[0]))
    card.wait_for_status(fault="")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_mps_ends_with_the_service(card, number):
    mps = card.mps_processes()
    card.service.stop(number)
    wait_until(lambda: not any(map(is_running, mps.values())))


@pytest.mark.skipif(os.path.exists("/usr/bin/nvidia-cuda-mps-control"), reason="this machine has MPS")
def test_a_share_says_that_the_host_lacks_mps_until_it_is_installed(tmp_path):
    with ExitStack() as stack:
        shared = SharedCard(stack.enter_context(ShareService(env={**VOLTA, "PATH": str(tmp_path)})), stack)
        shared.service.change(shared.share, mps=True, expect_fault=True)
        fault = shared.service.status(shared.share)["fault"]
        assert "the host has no nvidia-cuda-mps-control" in fault and "install" in fault
        refused = shared.client(started=False)
        assert refused.result("start") == UNAVAILABLE
        assert "nvidia-cuda-mps-control" in refused.errors() and "install" in refused.errors()

        for program in PROGRAMS.iterdir():
            (tmp_path / program.name).symlink_to(program)
        shared.wait_for_status(fault="")
        assert shared.client().works()


def test_a_card_before_volta_gets_no_mps(shared):
    shared.service.change(shared.share, mps=True, expect_fault=True)
    assert "too old for --mps" in shared.service.status(shared.share)["fault"]
    assert shared.client(started=False).result("start") == UNAVAILABLE
