"""`share --from` between two fake machines, each with its real share service, through an sshd on loopback."""

import fcntl
import shutil
import socket
import subprocess
import sys
import uuid as uuids

import pytest

from support.image_server import raw_disk
from support.launching import launch
from support.libvirt import domain_xml
from support.outcome import BUILD
from support.pasting import paste
from support.sandbox import Sandbox, faults, stand_in
from support.share_guests import SMALL_SHARE
from support.share_service import ShareService
from support.sshd import Sshd, reserve_port

FIRST, SECOND = "0000:01:00.0", "0000:02:00.0"
MIB = 1 << 20
LENT_NAME = f"vm@{socket.gethostname()}"
# This program prints the size of each GPU, and keeps its share in use until its input ends.
CLIENT = """
import ctypes, sys
cuda, count, size = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.c_size_t()
assert cuda.cuInit(0) == cuda.cuDeviceGetCount(ctypes.byref(count)) == 0
print([cuda.cuDeviceTotalMem_v2(ctypes.byref(size), one) or size.value for one in range(count.value)], flush=True)
sys.stdin.read()
"""


def write_program(sandbox, path, command):
    sandbox.write(path, f"#!/bin/sh\n{command}\n")
    (sandbox.folder / path).chmod(0o755)


class TwoHosts:
    """A host with the domain "vm", and a lender with two cards of which 240 MiB each can be shared."""

    def __init__(self, sandbox, qemu):
        self.sandbox, self.qemu, self.gpuvm = sandbox, qemu, sandbox.gpuvm
        self.lender = Sandbox(sandbox.folder / "far")
        sandbox.set_cpu(46)
        # This host's own card has the address of one of the lender's, and must not be taken for it.
        sandbox.add_device(FIRST, group=1)
        for card in (FIRST, SECOND):
            self.lender.add_device(card)
        self.lender.env.update(stand_in(gpus=2), STANDIN_MEMORY="256", STANDIN_HOST=str(self.lender.folder),
                               STANDIN_DRIVER="580.65.06")
        for program in ("gpuvm", "gpuvm-share"):
            write_program(self.lender, f"bin/{program}", f'exec {BUILD / program} "$@"')
        self.sshd = Sshd(self.lender)
        self.uri = f"test+ssh://root@127.0.0.1:{self.sshd.port}/default"
        host_key = (self.lender.folder / "host_key.pub").read_text()
        self.lender.write("known_hosts", f"[127.0.0.1]:{self.sshd.port} {host_key}")
        write_program(sandbox, "bin/ssh",
                      f'exec {shutil.which("ssh")} -F {self.sshd.ssh_config} -i {self.sshd.key} "$@"')
        sandbox.env["PATH"] = f"{sandbox.folder}/bin:{sandbox.env['PATH']}"
        self.before = qemu.settle(domain_xml("vm"), "vm")
        self.uuid = qemu.virsh("domuuid", "vm").strip()

    def start_sshd(self):
        variables = {**self.lender.env, "PATH": f"{self.lender.folder}/bin:/usr/bin:/bin"}
        self.sshd.start("SetEnv " + " ".join(f"{name}={value}" for name, value in variables.items()))

    def borrow(self, *more, memory="64M", **options):
        return self.gpuvm("share", "vm", "--from", self.uri, "--memory", memory, "--pinned", "64M", *more, **options)

    def lent(self):
        """Returns the address and the limit in MiB of each share in the lender's list."""
        return [(gpu["address"], share["memory_bytes"] // MIB) for gpu in self.lender.gpuvm("list").ok().json["gpus"]
                for share in (gpu["sharing"] or {"shares": []})["shares"]]

    def assert_nothing_is_left(self):
        records = [path.name for machine in (self.sandbox, self.lender)
                   for path in machine.folder.glob("var/lib/gpuvm/*.json")
                   if path.name.startswith(("share-", "loan-", "journal"))]
        assert (self.qemu.dump(), records) == (self.before, [])


@pytest.fixture
def hosts(sandbox, qemu):
    both = TwoHosts(sandbox, qemu)
    both.start_sshd()
    try:
        with ShareService(sandbox=both.lender) as both.far_service, \
                ShareService(sandbox=sandbox, real=True) as both.service:
            yield both
    finally:
        both.sshd.stop()


def test_a_borrowed_share_is_made_changed_and_ended_on_both_hosts(hosts):
    hosts.far_service.add(200 * MIB, domain="own")
    made = hosts.borrow("--compute", "40").ok()
    assert made.actions == ["borrow", "write-share", "await-share", "define"]
    assert (made.json["share"]["gpus"], made.json["share"]["from"], made.json["gpus"]) == ([SECOND], hosts.uri, [])
    assert any(f"{FIRST} is excluded" in reason for reason in made.json["reasons"])
    (lent,) = hosts.lender.gpuvm("list").ok().json["gpus"][1]["sharing"]["shares"]
    assert (lent["name"], lent["state"], lent["compute_percent"]) == (LENT_NAME, "lent", 40)

    assert "on 127.0.0.1" in hosts.gpuvm("share", "vm", "--count", "2").fails(4, "gpu-full")["message"]
    assert hosts.gpuvm("share", "vm", "--count", "2", "--memory", "32M").ok().json["share"]["gpus"] == [SECOND, FIRST]
    assert hosts.lent() == [(FIRST, 200), (FIRST, 32), (SECOND, 32)]
    assert hosts.gpuvm("list").ok().json["gpus"][0]["sharing"] is None
    assert f"02:00.0,01:00.0 (share from {hosts.uri}" in hosts.sandbox.text("status").ok().out
    assert hosts.gpuvm("doctor", "vm").ok().codes == []

    assert hosts.gpuvm("detach", "vm").ok().actions == ["define", "remove-share", "give-back"]
    assert hosts.lent() == [(FIRST, 200)]


@pytest.mark.slow
def test_a_dry_run_and_a_repeat_change_nothing_and_detach_takes_one_card(hosts):
    assert hosts.borrow("--dry-run").ok().actions[0] == "borrow"
    hosts.assert_nothing_is_left()
    hosts.borrow(SECOND, FIRST).ok()
    assert not hosts.gpuvm("share", "vm").ok().json["changed"]
    hosts.gpuvm("share", "vm", "--from", "test+ssh://localhost/default").fails(3, "share-unfit")
    assert hosts.gpuvm("detach", "vm", SECOND).ok().json["share"]["gpus"] == [FIRST]
    assert hosts.lent() == [(FIRST, 64)]


@pytest.mark.slow
def test_a_launch_that_fails_gives_its_cards_back(launch_host, hosts):
    image = hosts.sandbox.folder / "blank.raw"
    image.write_bytes(raw_disk())
    options = (*SMALL_SHARE, "--from", hosts.uri, "--count", "2")
    planned = launch(launch_host, "dev", image, *options, "--dry-run").ok().json
    assert (planned["share"]["gpus"], planned["gpus"]) == ([FIRST, SECOND], [])
    launch(launch_host, "dev", image, *options, "--boot-timeout", "1s").fails(7, "guest-no-address")
    assert "dev" in hosts.far_service.log()
    hosts.assert_nothing_is_left()


@pytest.mark.slow
def test_the_lenders_driver_decides_which_toolkit_the_guest_gets(hosts):
    hosts.borrow().ok()
    assert "580.65.06" in hosts.gpuvm("prepare", "vm", "--toolkit", "--dry-run").ok().json["script"]


@pytest.mark.slow
def test_a_failure_on_this_host_is_undone_on_the_lender(hosts):
    assert hosts.borrow("--start", env=faults("start:1:fail")).status == 5
    hosts.assert_nothing_is_left()
    hosts.borrow().ok()
    assert hosts.borrow("--start", memory="96M", env=faults("start:1:fail")).status == 5
    assert hosts.lent() == [(FIRST, 64)]


@pytest.mark.slow
@pytest.mark.parametrize("is_new", [True, False])
def test_after_a_kill_recover_makes_the_lender_agree(hosts, is_new):
    if not is_new:
        hosts.borrow().ok()
    assert hosts.borrow(memory="96M", env=faults("step:2:!kill -KILL $PPID")).status != 0
    assert hosts.lent() == [(FIRST, 96)]
    hosts.gpuvm("recover").ok()
    assert hosts.lent() == ([] if is_new else [(FIRST, 64)])


@pytest.mark.slow
def test_a_share_that_ends_while_the_lender_is_down_is_given_back_later(hosts):
    hosts.borrow().ok()
    hosts.sshd.stop()
    assert hosts.gpuvm("detach", "vm").ok().codes == ["release-pending"]
    (pending,) = [one for one in hosts.gpuvm("doctor").json["findings"] if one["code"] == "release-pending"]
    assert hosts.lent() == [(FIRST, 64)]
    hosts.start_sshd()
    hosts.gpuvm("recover").ok()
    assert "gpuvm recover" in pending["fix"]
    hosts.assert_nothing_is_left()


@pytest.mark.slow
def test_a_new_lender_does_not_replace_the_record_of_a_loan_that_is_still_open(hosts):
    hosts.borrow().ok()
    hosts.sshd.stop()
    hosts.gpuvm("detach", "vm").ok()
    hosts.start_sshd()
    loan = hosts.sandbox.folder / f"var/lib/gpuvm/loan-{hosts.uuid}.json"
    with reserve_port() as silent:
        earlier = loan.read_text().replace(f":{hosts.sshd.port}/", f":{silent.getsockname()[1]}/")
        loan.write_text(earlier)
        assert loan.name in hosts.borrow().fails(3, "share-unfit")["fix"]
    assert loan.read_text() == earlier


@pytest.mark.slow
def test_the_end_of_a_loan_waits_for_a_lend_that_is_still_running(hosts):
    hosts.borrow().ok()
    end = ("lend", hosts.uuid, "--to", socket.gethostname(), "--end")
    with open(hosts.lender.folder / "var/lib/gpuvm/loans.lock", "r+") as running:
        fcntl.lockf(running, fcntl.LOCK_EX)
        hosts.lender.gpuvm("--timeout", "1s", *end).fails(7, "timeout")
        assert hosts.lent() == [(FIRST, 64)]
    hosts.lender.gpuvm(*end).ok()
    assert hosts.lent() == []


@pytest.mark.slow
def test_a_host_with_another_state_folder_does_not_lend(hosts):
    refusal = hosts.lender.gpuvm("--state-dir", hosts.lender.folder / "state", "lend", hosts.uuid, "--domain", "vm",
                                 "--to", "other", "--memory-bytes", 8 * MIB, "--file-bytes", 256 * MIB)
    assert "state_dir" in refusal.fails(3, "share-unfit")["fix"]


@pytest.mark.slow
def test_a_lender_that_cannot_be_used_gets_a_clear_error(hosts):
    hosts.borrow("09:00.0").fails(2, "unknown-device")
    hosts.borrow(memory="1G").fails(3, "share-too-large")
    write_program(hosts.lender, "bin/gpuvm", "echo 'Usage: gpuvm COMMAND'")
    assert "cannot lend" in hosts.borrow().fails(3, "remote-outdated")["message"]
    hosts.lender.write("id.pub", "")
    denied = hosts.borrow().fails(7, "libvirt-unreachable")
    assert "Permission denied" in denied["message"] and "sudo ssh" in denied["fix"]
    hosts.assert_nothing_is_left()


@pytest.mark.slow
def test_the_lenders_administrator_ends_a_share_and_its_recover_does_not(hosts):
    hosts.borrow("--count", "2").ok()
    # With any other state folder than the host's own, recover ends each share whose domain it does not find.
    state = shutil.copytree(hosts.far_service.state_dir, hosts.lender.folder / "state")
    assert hosts.lender.gpuvm("recover", "--state-dir", state).ok().actions == []
    assert "release-pending" not in hosts.lender.gpuvm("doctor", "--state-dir", state).codes
    # Another host can neither change nor end the share, even for a domain with the same UUID.
    other = ("lend", hosts.uuid, "--domain", "copy", "--to", "other")
    hosts.lender.gpuvm(*other, "--memory-bytes", 8 * MIB, "--file-bytes", 256 * MIB).fails(3, "share-unfit")
    assert not hosts.lender.gpuvm(*other, "--end").ok().json["changed"]
    hosts.lender.gpuvm("detach", uuids.uuid4()).fails(2, "unknown-domain")

    with subprocess.Popen([sys.executable, "-c", CLIENT], env=hosts.service.client_env(hosts.uuid), text=True,
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE) as client:
        assert client.stdout.readline().strip() == str([64 * MIB] * 2)
        hosts.far_service.wait_until(lambda: hosts.far_service.status(hosts.uuid)["processes"])
        fix = hosts.lender.gpuvm("detach", LENT_NAME).fails(4, "gpu-busy")["fix"]
        paste(hosts.lender, fix).ok()
    assert hosts.lent() == []
    hosts.service.wait_until(lambda: hosts.service.status(hosts.uuid)["fault"])
    hosts.gpuvm("start", "vm").fails(1, "share-unusable")
    assert hosts.gpuvm("share", "vm").ok().actions[0] == "borrow"
    assert hosts.lent() == [(FIRST, 64), (SECOND, 64)]
