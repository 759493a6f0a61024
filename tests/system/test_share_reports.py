"""What list, show, status, the metrics and doctor say about shares, and how share chooses among real readings."""

import json
import re
import shutil
import subprocess
import sys

import pytest

from support.libvirt import domain_xml, hostdev
from support.pasting import paste
from support.sandbox import stand_in
from support.share_service import ShareService

FIRST, SECOND = "0000:01:00.0", "0000:02:00.0"
MIB = 1 << 20
# This program holds 10 MiB of the card until its input ends.
HOLDER = """
import ctypes, sys
cuda, context, pointer = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_uint64()
assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == cuda.cuCtxSetCurrent(context) == 0
assert cuda.cuMemAlloc_v2(ctypes.byref(pointer), ctypes.c_size_t(10 << 20)) == 0
sys.stdin.read()
"""


@pytest.fixture
def service(sandbox, qemu):
    """The share service of a host that has no IOMMU, and two cards of which 240 MiB each can be shared."""
    sandbox.set_cpu(46)
    for card in (FIRST, SECOND):
        sandbox.add_device(card)
    sandbox.env.update(stand_in(gpus=2), STANDIN_MEMORY="256", STANDIN_HOST=str(sandbox.folder))
    with ShareService(sandbox=sandbox) as running:
        yield running


@pytest.fixture
def share(sandbox, qemu, service):
    """A function that defines a domain, gives it a share of the first card, and returns its UUID."""
    def give(name, mebibytes, *more):
        qemu.define(domain_xml(name))
        sandbox.gpuvm("share", name, FIRST, "--memory", f"{mebibytes}MiB", "--pinned", "64M", *more).ok()
        return qemu.virsh("domuuid", name).strip()
    return give


def metrics(sandbox):
    text = sandbox.text("list", "--format", "prometheus").ok().out
    subprocess.run(["promtool", "check", "metrics"], input=text, text=True, check=True)
    return {name: float(value) for name, value in re.findall(r"(?m)^gpuvm_(.*) (\S+)$", text)}


def errors(outcome):
    assert outcome.status == (0 if outcome.json["passed"] else 1)
    return [finding for finding in outcome.json["findings"] if finding["severity"] == "error"]


def only_error(sandbox, code, *arguments, **options):
    """Asserts that doctor finds exactly one error, with this code, and returns it."""
    found = errors(sandbox.gpuvm("doctor", *arguments, **options))
    assert [finding["code"] for finding in found] == [code], found
    return found[0]


def mend(sandbox, finding):
    """Pastes the finding's fix, and asserts that doctor passes afterwards."""
    paste(sandbox, finding["fix"]).ok()
    sandbox.gpuvm("doctor").ok()


def test_a_share_is_shown_with_its_use_and_its_card_is_never_free(sandbox, service, share):
    busy = share("busy", 64)
    share('a"b', 32, "--compute", "25")
    with subprocess.Popen([sys.executable, "-c", HOLDER], env=service.client_env(busy), stdin=subprocess.PIPE):
        service.wait_until(lambda: service.status(busy)["used_bytes"] == 11 * MIB)
        # An NVML that cannot be loaded shows that these commands do without it.
        sandbox.env["LD_LIBRARY_PATH"] = ""
        card, other = sandbox.gpuvm("list").ok().json["gpus"]
        use = {"memory_bytes": 64 * MIB, "compute_percent": None, "mps": False, "used_bytes": 11 * MIB, "processes": 1,
               "fault": None}
        idle = {**use, "memory_bytes": 32 * MIB, "compute_percent": 25, "used_bytes": 0, "processes": 0}
        assert card["sharing"] == {"shared_bytes": 96 * MIB, "left_bytes": 144 * MIB, "service_up": True, "shares": [
            {"name": 'a"b', "state": "shut-off", **idle}, {"name": "busy", "state": "shut-off", **use}]}
        assert (card["domain"], card["domains"], other["sharing"]) == ('a"b', ['a"b', "busy"], None)
        assert [gpu["address"] for gpu in sandbox.gpuvm("list", "--free").json["gpus"]] == [SECOND]
        for command in (["list"], ["show", FIRST]):
            text = sandbox.text(*command).ok().out
            assert "shared (96 MiB given, 144 MiB left)" in text
            assert "busy (shut off): 11 MiB of 64 MiB used by 1 process\n" in text
        assert sandbox.gpuvm("status", "busy").ok().json["guests"][0]["share"] == {
            **use, "gpus": [FIRST], "pinned_bytes": 124 * MIB, "from": None}
        assert "01:00.0 (share, 11 MiB of 64 MiB)" in sandbox.text("status").ok().out
        labels, address = f'{{address="{FIRST}",domain="busy"}}', f'{{address="{FIRST}"}}'
        assert metrics(sandbox).items() >= {
            "share_service_up": 1, "gpu_free" + address: 0, "gpu_shared_bytes" + address: 96 * MIB,
            "gpu_unshared_bytes" + address: 144 * MIB, "share_limit_bytes" + labels: 64 * MIB,
            "share_used_bytes" + labels: 11 * MIB, "share_processes" + labels: 1, "share_faulty" + labels: 0,
            "share_mps" + labels: 0, "share_compute_ratio" + labels.replace("busy", r'a\"b'): 0.25}.items()

    service.stop()
    down = metrics(sandbox)
    assert (down["share_service_up"], down["share_faulty" + labels], down["gpu_free" + address]) == (0, 1, 0)
    assert "share_used_bytes" + labels not in down
    assert "busy (shut off): 64 MiB; unusable: the share service is not running" in sandbox.text("list").out
    assert "(unusable share, 64 MiB)" in sandbox.text("status").out

    without_libvirt = sandbox.gpuvm("-c", f"qemu+unix:///system?socket={sandbox.folder}/absent", "list").ok()
    assert [owner["state"] for owner in without_libvirt.json["gpus"][0]["owners"]] == ["recorded"] * 2


def test_a_host_dump_shows_limits_but_not_this_machines_service(sandbox, service, share):
    share("vm", 64)
    sandbox.write("host.json", sandbox.text("dump-host").ok().out)
    dump = ("--host-file", sandbox.folder / "host.json")
    assert sandbox.gpuvm(*dump, "list").ok().json["gpus"][0]["sharing"] is None
    dump += ("--state-dir", service.state_dir, "--connect", sandbox.env["LIBVIRT_DEFAULT_URI"])
    sharing = sandbox.gpuvm(*dump, "list").ok().json["gpus"][0]["sharing"]
    assert (sharing["shared_bytes"], sharing["service_up"], sharing["shares"][0]["fault"]) == (64 * MIB, None, None)
    assert "could not check the share service" in sandbox.gpuvm(*dump, "doctor").ok().findings_text


def test_status_shows_a_share_that_waits_for_a_restart_but_no_change_of_memory(sandbox, qemu, service):
    qemu.define(domain_xml())
    qemu.virsh("start", "vm")
    try:
        sandbox.gpuvm("share", "vm", FIRST, "--memory", "64M", "--pinned", "64M").ok()
        guest = sandbox.gpuvm("status").ok().json["guests"][0]
        assert (guest["share"], guest["pending"]["settings"]) == (None, ["share"])
        assert sandbox.gpuvm("list").json["gpus"][0]["owners"] == [{"name": "vm", "state": "pending-attach"}]
    finally:
        sandbox.gpuvm("stop", "vm", "--force").ok()


def test_share_chooses_by_the_readings_of_nvml_and_explains_it(sandbox, qemu, service):
    def choose(name, *more, faults=""):
        return sandbox.gpuvm("share", name, "--memory", "64MiB", "--pinned", "64M", *more,
                             env={"STANDIN_FAULTS": faults})

    def outcomes(*more, **options):
        candidates = choose("one", "--dry-run", *more, **options).ok().json["share_choice"]["candidates"]
        return [(card["address"], card["outcome"]) for card in candidates]

    for name in ("one", "two"):
        qemu.define(domain_xml(name))
    assert outcomes(faults="load=60@0") == [(SECOND, "chosen"), (FIRST, "outranked")]
    assert outcomes(faults="used=200@0") == [(SECOND, "chosen"), (FIRST, "excluded")]
    assert outcomes("--task", "memory", faults="cores=4096@0 bus-bits=4096@1")[0] == (SECOND, "chosen")
    assert "--memory 64MiB fits on " + SECOND in sandbox.gpuvm(
        "share", "one", "--memory", "200MiB", env={"STANDIN_FAULTS": "used=200@0 used=160@1"}
    ).fails(4, "gpu-full")["fix"]
    text = sandbox.text("share", "one", "--memory", "64M", "--dry-run").ok().out
    assert f"why: {FIRST} is chosen for a compute-bound task: expect " in text and "(estimated)" in text
    assert [choose(name).ok().json["share"]["gpus"] for name in ("one", "two")] == [[FIRST], [SECOND]]


def test_doctor_asks_no_iommu_of_a_host_that_only_shares(sandbox, qemu, service, share):
    assert {finding["code"] for finding in errors(sandbox.gpuvm("doctor"))} == {"iommu-off"}
    share("vm", 64)
    whole = sandbox.gpuvm("doctor").ok()
    assert "iommu-off" in whole.codes and FIRST not in whole.findings_text
    of_domain = sandbox.gpuvm("doctor", "vm").ok()
    assert set(of_domain.codes) <= {"library-missing"}
    assert [gpu["address"] for gpu in of_domain.json["gpus"]] == [FIRST]
    only_error(sandbox, "gpu-shared", "--gpu", FIRST)
    qemu.define(domain_xml("whole", devices=hostdev(1)))
    assert {finding["code"] for finding in errors(sandbox.gpuvm("doctor"))} >= {"iommu-off", "gpu-shared"}


def test_doctor_asks_for_libraries_and_mps_only_where_shares_need_them(sandbox, qemu, service, share):
    (sandbox.folder / "empty").mkdir()
    sandbox.write("etc/gpuvm/config.json", json.dumps({"cuda_libraries": [str(sandbox.folder / "empty")]}))
    assert "library-missing" not in sandbox.gpuvm("doctor").codes
    uuid = share("vm", 64)
    assert f"no libraries from {sandbox.folder}/empty" in sandbox.gpuvm("doctor", "vm").ok().findings_text

    if shutil.which("nvidia-cuda-mps-control", path=f"{sandbox.env['PATH']}:/usr/bin:/usr/sbin"):
        pytest.skip("the rest needs a machine without MPS")
    refused = sandbox.gpuvm("share", "vm", "--mps", env={"STANDIN_CAPABILITY": "90"}).fails(3, "not-shareable")
    assert "nvidia-cuda-mps-control" in refused["message"]
    # The host has lost MPS after the share was made.
    service.change(uuid, mps=True, expect_fault=True)
    qemu.define(qemu.dump().replace("<gpuvm:share ", '<gpuvm:share mps="yes" '))
    assert "nvidia-cuda-mps-control" in only_error(sandbox, "share-unusable", "vm")["message"]
    sandbox.gpuvm("share", "vm", "--no-mps").ok()
    sandbox.gpuvm("doctor", "vm").ok()


def test_doctor_finds_records_and_definitions_that_disagree_and_its_fixes_work(sandbox, qemu, service, share):
    uuid = share("vm", 64)
    service.remove(uuid)
    mend(sandbox, only_error(sandbox, "share-unfit"))

    qemu.define(re.sub(r"<uuid>.*</uuid>", "", qemu.dump()).replace("<name>vm<", "<name>clone<"))
    sandbox.gpuvm("doctor", "vm").ok()
    assert only_error(sandbox, "share-unfit", "clone") == (clone := only_error(sandbox, "share-unfit"))
    assert uuid in clone["message"]
    mend(sandbox, clone)

    # Only the system's libvirt can tell that a share in the host's own state folder has no domain.
    qemu.virsh("undefine", "vm")
    assert "release-pending" not in sandbox.gpuvm("doctor").codes
    state = sandbox.folder / "state"
    service.state_dir.rename(state)
    found = sandbox.gpuvm("--state-dir", state, "doctor").ok().json["findings"]
    paste(sandbox, next(finding["fix"] for finding in found if finding["code"] == "release-pending")).ok()
    assert sandbox.gpuvm("--state-dir", state, "list").json["gpus"][0]["sharing"] is None


def test_doctor_finds_what_has_happened_to_a_shared_card(sandbox, service, share):
    share("large", 128)
    share("small", 64)
    old = only_error(sandbox, "not-shareable", env={"STANDIN_DRIVER": "535.104.05", "STANDIN_CUDA": "12020"})
    assert "535.104.05" in old["message"] and "550" in old["fix"]
    assert "-c DEFAULT" in only_error(sandbox, "not-shareable", env={"STANDIN_FAULTS": "exclusive"})["fix"]
    assert "gpu-full" in sandbox.gpuvm("doctor", "small", env={"STANDIN_FAULTS": "used=100"}).ok().codes

    driver = sandbox.folder / "sys/bus/pci/devices" / FIRST / "driver"
    fixes = {"vfio-pci": f"unbind {FIRST}", "nouveau": "install NVIDIA's driver", "nvidia": "nvidia-smi"}
    for name, fix in fixes.items():
        driver.unlink()
        driver.symlink_to(f"../../drivers/{name}")
        assert fix in only_error(sandbox, "share-unusable", "small", env={"STANDIN_BUSES": "02,03"})["fix"]

    sandbox.env["STANDIN_MEMORY"] = "128"
    too_large = only_error(sandbox, "share-too-large")
    assert "share large --memory 56MiB" in too_large["fix"]
    mend(sandbox, too_large)


def test_doctor_finds_a_service_that_is_down_disabled_or_reports_a_fault(sandbox, service, share):
    uuid = share("one", 64)
    share("two", 64)
    sandbox.write("run/systemd/system/unit", "")
    sandbox.write("bin/systemctl", '#!/bin/sh\n[ "$*" = "is-enabled gpuvm-share.service" ] && echo "$UNIT_STATE"\n')
    (sandbox.folder / "bin/systemctl").chmod(0o755)
    sandbox.env.update(PATH=f"{sandbox.folder}/bin:{sandbox.env['PATH']}", UNIT_STATE="enabled")
    sandbox.gpuvm("doctor", "one").ok()
    disabled = only_error(sandbox, "not-persistent", env={"UNIT_STATE": "disabled"})
    assert disabled["remedy"] == {"kind": "enable-units", "units": ["gpuvm-share.service"]}
    service.stop()
    assert "systemctl enable --now gpuvm-share.service" in only_error(sandbox, "share-service-down")["fix"]

    # This service sees a card on which only the older share fits, while doctor's own NVML sees nothing wrong.
    service.env["STANDIN_MEMORY"] = "96"
    service.start()
    service.wait_until(lambda: len(service.status()) == 2 and any(one["fault"] for one in service.status().values()))
    assert not service.status(uuid)["fault"]
    assert "domain 'two'" in only_error(sandbox, "share-unusable")["message"]
