"""`share` and its `detach`, on libvirt's QEMU driver with the real share service and the stand-in."""

import os
import re
import shlex
import signal
import sys
import uuid as uuids
from contextlib import contextmanager
from subprocess import PIPE, Popen

import pytest

from support.libvirt import domain_xml, hostdev, mock_uri
from support.outcome import BUILD
from support.sandbox import faults, finish, stand_in
from support.share_service import ShareService

CARD, OTHER_CARD = "0000:01:00.0", "0000:02:00.0"
MIB = 1 << 20
SMALL_FILE = ("--pinned", "64M")
NEW_SHARE = ["write-share", "await-share", "define"]
CELLS = """<vcpu>2</vcpu><cpu><numa>
  <cell id='0' cpus='0' memory='64' unit='MiB'/><cell id='1' cpus='1' memory='64' unit='MiB'/>
</numa></cpu>"""
SHARED_RAM = "<memoryBacking><source type='memfd'/><access mode='shared'/></memoryBacking>"
# This program takes as many MiB of the card as each line of its input says, and prints CUDA's result.
CLIENT = """
import ctypes, sys
cuda, context, pointer = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_uint64()
assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == cuda.cuCtxSetCurrent(context) == 0
for line in sys.stdin:
    print(cuda.cuMemAlloc_v2(ctypes.byref(pointer), ctypes.c_size_t(int(line) << 20)), flush=True)
"""


class SharingHost:
    """A fake machine with two cards of 256 MiB, whose share service runs by hand."""

    def __init__(self, sandbox, qemu, service):
        self.sandbox, self.qemu, self.service = sandbox, qemu, service
        self.gpuvm = sandbox.gpuvm

    def define(self, name="vm", **options):
        """Defines a domain, and returns its XML."""
        return self.qemu.settle(domain_xml(name, **options), name)

    def uuid(self, name="vm"):
        return self.qemu.virsh("domuuid", name).strip()

    def share(self, name="vm", memory="64M", *more, **options):
        return self.gpuvm("share", name, CARD, "--memory", memory, *SMALL_FILE, *more, **options)

    def records(self):
        return sorted(path.name for path in self.service.state_dir.glob("*.json")
                      if path.name.startswith(("share-", "journal")))

    def monitor(self, command, name="vm"):
        return self.qemu.virsh("qemu-monitor-command", name, "--hmp", command)

    @contextmanager
    def client(self, name="vm"):
        """Yields a function that allocates MiB through the domain's share, and returns CUDA's result."""
        with Popen([sys.executable, "-c", CLIENT], env=self.service.client_env(self.uuid(name)), text=True,
                   stdin=PIPE, stdout=PIPE) as process:
            def allocate(mebibytes):
                print(mebibytes, file=process.stdin, flush=True)
                return int(process.stdout.readline())
            yield allocate


@pytest.fixture
def host(sandbox, qemu):
    sandbox.set_cpu(46)
    for number, card in enumerate((CARD, OTHER_CARD)):
        sandbox.add_device(card, group=number)
    sandbox.env.update(stand_in(gpus=2), STANDIN_MEMORY="256", STANDIN_HOST=str(sandbox.folder))
    with ShareService(sandbox=sandbox) as service:
        try:
            yield SharingHost(sandbox, qemu, service)
        finally:
            for path in sandbox.folder.glob("qemu/run/qemu/*.pid"):
                if path.stem != "driver":
                    os.kill(int(path.read_text()), signal.SIGKILL)


@pytest.mark.parametrize("machine, extra", [
    ("q35", ""),
    ("pc", CELLS + SHARED_RAM),
    *(pytest.param(machine, extra, marks=pytest.mark.slow) for machine, extra in [
        ("pc", ""), ("q35", CELLS), ("q35", SHARED_RAM), ("q35", "<currentMemory unit='MiB'>96</currentMemory>"),
        ("q35", CELLS + "<maxMemory slots='2' unit='GiB'>1</maxMemory>"), ("q35", "<vcpu current='1'>4</vcpu>")])])
def test_a_guest_starts_with_its_share_and_its_own_ram_and_detach_restores_it(host, machine, extra):
    before = host.define(machine=machine, extra=extra)
    shown = host.share("vm", "64M", "--dry-run").ok().json
    assert "+    <memory model=" in shown["diff"] and "secret" not in shown["diff"]
    assert (host.qemu.dump(), host.records()) == (before, [])

    shared = host.share("vm", "64M", "--start").ok()
    assert (shared.actions, shared.codes) == ([*NEW_SHARE, "start"], [])
    assert shared.json["share"] == {"gpus": [CARD], "memory_bytes": 64 * MIB, "pinned_bytes": 124 * MIB,
                                    "compute_percent": None, "mps": False, "from": None}
    assert f"base memory: {128 * MIB}" in host.monitor("info memory_size_summary")
    device = host.monitor("info memory-devices")
    assert "nvdimm" in device and f"size: {256 * MIB}" in device
    # The guest's memory at the device's address must be the very file that the service has made.
    with host.service.memory_file(host.uuid()).open("r+b") as file:
        file.seek(255 * MIB)
        file.write(b"\x5a")
    assert "0x5a" in host.monitor(f"xp/1xb {int(re.search('addr: (.*)', device)[1], 16) + 255 * MIB}")
    assert not host.share("vm", "64M", "--start").ok().json["changed"]

    host.gpuvm("stop", "vm", "--force").ok()
    assert host.gpuvm("detach", "vm", CARD).ok().actions == ["define", "remove-share"]
    assert (host.qemu.dump(), host.records()) == (before, [])
    assert not host.gpuvm("detach", "vm", CARD).ok().json["changed"]


def test_a_running_guest_gets_a_new_limit_at_once_and_keeps_its_share_until_it_stops(host):
    host.define()
    host.qemu.virsh("start", "vm")
    text = host.sandbox.text("share", "vm", CARD, "--memory", "32M", *SMALL_FILE).ok().out
    assert "until it is shut down" in text
    assert re.findall(r"(?m)^  gpuvm (\w+) vm", text) == ["stop", "start", "prepare", "verify"]
    host.gpuvm("stop", "vm", "--force").ok()
    assert host.gpuvm("start", "vm").ok().json["gpus"][0]["address"] == CARD

    with host.client() as allocate:
        assert allocate(48) == 2
        raised = host.gpuvm("share", "vm", "--memory", "96M").ok()
        assert (raised.actions, raised.json["pending_restart"]) == (NEW_SHARE, False)
        assert allocate(48) == 0
        host.service.wait_until(lambda: host.service.status(host.uuid())["used_bytes"] >= 48 * MIB)
        host.gpuvm("share", "vm", "--memory", "32M").fails(4, "gpu-busy")
        host.gpuvm("share", "vm", OTHER_CARD).fails(3, "restart-needed")

        detached = host.gpuvm("detach", "vm").ok()
        assert (detached.actions, detached.codes, detached.json["pending_restart"]) == (
            ["define"], ["release-pending"], True)
        assert host.gpuvm("list").ok().json["gpus"][0]["owners"] == [{"name": "vm", "state": "pending-detach"}]
        assert "gpu-shared" in host.gpuvm("bind", CARD).codes
        assert allocate(2) == 0
    assert host.gpuvm("stop", "vm", "--force").ok().actions == ["stop", "remove-share"]
    assert host.records() == []


def test_detach_live_ends_the_share_of_a_running_guest(host):
    host.define()
    host.share("vm", "200M", "--start").ok()
    with host.client() as allocate:
        assert allocate(2) == 0
        assert host.gpuvm("detach", "vm", "--live").ok().actions == ["define", "remove-share"]
        host.service.wait_until(lambda: not host.service.workers())
        assert allocate(2) != 0
    host.share("vm", "200M").fails(3, "restart-needed")


def test_a_share_of_two_cards_keeps_its_terms_and_loses_one_card_by_detach(host):
    before = host.define()
    shared = host.gpuvm("share", "vm", "--count", "2", "--memory", "64M", "--compute", "60%", *SMALL_FILE, "--start")
    assert [gpu["address"] for gpu in shared.ok().json["gpus"]] == [CARD, OTHER_CARD]
    assert "gpu-shared" in host.gpuvm("bind", OTHER_CARD).codes
    raised = host.gpuvm("share", "vm", "--memory", "96M").ok().json["share"]
    assert (raised["gpus"], raised["compute_percent"]) == ([CARD, OTHER_CARD], 60)
    assert "01:00.0,02:00.0 (share, 0 B of 96 MiB, 60% of the time)" in host.sandbox.text("status").ok().out

    host.gpuvm("detach", "vm", CARD).fails(3, "restart-needed")
    assert host.gpuvm("detach", "vm", CARD, "--live").ok().actions == NEW_SHARE
    assert [card["gpu"] for card in host.service.status(host.uuid())["cards"]] == [OTHER_CARD]
    assert [gpu["domain"] for gpu in host.gpuvm("list").ok().json["gpus"]] == [None, "vm"]
    assert host.gpuvm("share", "vm", "--compute", "none").ok().json["share"]["compute_percent"] is None

    host.gpuvm("stop", "vm", "--force").ok()
    host.gpuvm("detach", "vm", OTHER_CARD).ok()
    assert (host.qemu.dump(), host.records()) == (before, [])


def test_commands_that_race_never_share_more_than_the_cards_have(host):
    # The test driver lets the commands overlap. Each command has its own domain, and sees only the others' records.
    racing = []
    for name in ("first", "second", "third"):
        own = host.sandbox.folder / name
        own.mkdir()
        uri = mock_uri(own, domain_xml(name, kind="test", extra=f"<uuid>{uuids.uuid4()}</uuid>"))
        racing.append(host.sandbox.start("-c", uri, "share", name, "--memory", "150M", *SMALL_FILE))
    outcomes = sorted(map(finish, racing), key=lambda outcome: outcome.status)
    assert sorted(outcome.ok().json["share"]["gpus"] for outcome in outcomes[:2]) == [[CARD], [OTHER_CARD]]
    outcomes[2].fails(4, "gpu-full")
    assert sorted(share["cards"][0]["gpu"] for share in host.service.status().values()) == [CARD, OTHER_CARD]


def test_bad_requests_change_nothing(host):
    before = host.define()
    host.share("vm", "1G").fails(3, "share-too-large")
    host.share("vm", "2M").fails(3, "share-unfit")
    for arguments in ("", "--memory 8", "--memory 64M --pinned 2T", "--memory 64M --needs p2p"):
        host.gpuvm("share", "vm", *arguments.split()).fails(2, "usage")
    for arguments in ("--compute 0", "--compute 101", "--mps --no-mps", "--count 9", "01:00.0 02:00.0 --count 1",
                      "--from gpu7"):
        host.gpuvm("share", "vm", "--memory", "64M", *arguments.split()).fails(2, "usage")
    host.gpuvm("share", "vm", "09:00.0", "--memory", "64M").fails(2, "unknown-device")
    host.gpuvm("share", "vm", "--memory", "64M", "--model", "H200").fails(3, "not-shareable")
    host.service.stop()
    host.share().fails(3, "share-service-down")
    assert (host.qemu.dump(), host.records()) == (before, [])


def test_a_failed_start_undoes_the_share(host):
    before = host.define()
    assert host.share("vm", "64M", "--start", env=faults("start:1:fail")).status == 5
    assert (host.qemu.dump(), host.records()) == (before, [])


@pytest.mark.parametrize("moment", [3, *(pytest.param(other, marks=pytest.mark.slow) for other in (1, 2, 4))])
@pytest.mark.parametrize("command", ["share", "resize", "detach"])
def test_after_a_kill_the_record_and_the_definition_agree(host, command, moment):
    host.define()
    if command != "share":
        host.share().ok()
    kill = faults(f"step:{moment}:!kill -KILL $PPID")
    killed = host.gpuvm("detach", "vm", env=kill) if command == "detach" else host.share("vm", "96M", env=kill)
    assert killed.status != 0
    host.gpuvm("recover").ok()
    limits = [int(limit) for limit in re.findall(r'<gpuvm:share .*memory="(\d+)"', host.qemu.dump())]
    assert host.records() == [f"share-{host.uuid()}.json"] * len(limits)
    host.service.wait_until(lambda: [share["memory_bytes"] for share in host.service.status().values()] == limits)


def test_recover_ends_the_share_of_a_domain_that_was_undefined(host):
    host.define()
    host.define("next")
    host.share("vm", "200M").ok()
    host.qemu.virsh("undefine", "vm")
    host.share("next", "200M").fails(4, "gpu-full")
    # This machine's own state folder belongs to the system's libvirt, whose domains no other connection sees.
    assert host.gpuvm("recover").ok().actions == []
    elsewhere = host.service.state_dir.rename(host.sandbox.folder / "state")
    assert host.gpuvm("recover", "--state-dir", elsewhere).ok().actions == ["remove-share"]
    elsewhere.rename(host.service.state_dir)
    host.share("next", "200M").ok()


def test_a_clone_does_not_start_with_the_share_of_its_original(host):
    host.define()
    host.share().ok()
    original = host.uuid()
    host.qemu.define(re.sub(r"<uuid>.*</uuid>", "", host.qemu.dump()).replace("<name>vm<", "<name>clone<"))
    assert original in host.gpuvm("start", "clone").fails(3, "share-unfit")["message"]
    host.share("clone").ok()
    assert original not in host.qemu.dump("clone")
    assert sorted(host.service.status()) == sorted([original, host.uuid("clone")])
    host.service.stop()
    host.gpuvm("start", "clone").fails(3, "share-service-down")


def test_a_shared_card_is_refused_by_attach_and_by_the_hook_until_the_fix_has_run(host):
    host.define()
    host.define("whole")
    host.share().ok()
    # A card without a driver has no holders, so this machine's own processes do not matter.
    for card in (CARD, OTHER_CARD):
        (host.sandbox.folder / "sys/bus/pci/devices" / card / "driver").unlink()
    host.gpuvm("attach", "vm", OTHER_CARD, "--dry-run").fails(3, "share-unfit")
    host.gpuvm("guard", "prepare", input=domain_xml(devices=hostdev(1))).fails(4, "gpu-shared")
    damaged = host.service.record_file(uuids.uuid4())
    damaged.write_text("{")
    host.gpuvm("guard", "prepare", input=domain_xml(devices=hostdev(1))).fails(4, "gpu-shared")
    damaged.unlink()
    host.gpuvm("move", CARD, "--to", "whole", "--dry-run").fails(4, "gpu-shared")
    assert host.gpuvm("attach", "whole", "--count", "1", "--dry-run").ok().json["gpus"][0]["address"] == OTHER_CARD
    fix = host.gpuvm("attach", "whole", CARD, "--dry-run").fails(4, "gpu-shared")["fix"]
    host.sandbox.run(BUILD / "gpuvm", *shlex.split(fix.split("run: ")[1])[1:]).ok()
    host.gpuvm("attach", "whole", CARD, "--dry-run").ok()
