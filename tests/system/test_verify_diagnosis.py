"""Why CUDA does not start, or does not see a GPU."""

import os
import shutil

import pytest

from support.guest_cards import (A, B, B200, C, H100_PCIE, H200, P100, RTX_5090, add_gpus, add_switches, load_module,
                                 xid)
from support.outcome import BUILD
from support.sandbox import STAND_IN, stand_in

MODULE = {"sys/module/nvidia/version": "580.65.06\n"}
BUILT = {f"var/lib/dkms/nvidia/kernel-{os.uname().release}-x86_64/module": ""}
LOCKDOWN = {"sys/kernel/security/lockdown": "none [integrity] confidentiality\n"}
SECURE_BOOT = {"sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c": "\6\0\0\0\1"}


@pytest.mark.parametrize("driver, files, settings, code, words", [
    ("nvidia", MODULE, {"gpus": 0}, "gpu-missing", "on NVIDIA's driver"),
    (None, {}, {"gpus": 0}, "driver-missing", "not loaded"),
    (None, BUILT, {"init": 999}, "driver-missing", "modprobe nvidia"),
    (None, MODULE, {"gpus": 0}, "driver-missing", "another driver branch"),
    ("nouveau", {}, {"gpus": 0}, "nouveau", "blacklist"),
    ("NovaCore", {}, {"gpus": 0}, "nouveau", "blacklist"),
    (None, BUILT | LOCKDOWN, {"gpus": 0}, "secure-boot", "mokutil"),
    (None, BUILT | SECURE_BOOT, {"init": 999}, "secure-boot", "mokutil"),
    ("nvidia", MODULE, {"init": 34}, "driver-missing", "stub"),
    ("nvidia", MODULE, {"init": 805}, "cuda-error", "MPS daemon"),
    ("nvidia", MODULE, {"init": 46}, "cuda-error", "compute mode"),
    ("nvidia", MODULE, {"init": 803}, "driver-mismatch", "the module is 580.65.06"),
    ("nvidia", MODULE, {"init": 804}, "driver-mismatch", "cuda-compat"),
    ("nvidia", MODULE, {"init": 999}, "uvm-failed", "nvidia-modprobe"),
    ("nvidia", MODULE | {"sys/module/nvidia_uvm/refcnt": ""}, {"init": 3}, "uvm-failed", "uvm_disable_hmm=1"),
    ("nvidia", MODULE, {"init": 999, "faults": "no-nvml"}, "cuda-error", "error 999"),
    ("nvidia", MODULE, {"faults": "mig-empty"}, "mig-no-instance", "-mig 0"),
    ("nvidia", MODULE, {"faults": "mig-empty", "init": 3}, "mig-no-instance", "-mig 0"),
])
def test_cuda_does_not_start(box, driver, files, settings, code, words):
    box.add_device("0000:00:09.0", driver="vfio-pci")
    for address in (A, B):
        box.add_device(address, driver=driver)
    for path, text in files.items():
        box.write(path, text)
    outcome = box.verify(**{"gpus": 2, **settings})
    assert outcome.causes == [("device-query", None, code)]
    (finding,) = outcome.json["findings"]
    assert words in finding["message"] + finding["fix"]


def test_the_library_is_held_against_the_module(box):
    box.add_device(A)
    box.write("sys/module/nvidia/version", "570.86.10\n")
    shutil.copy(STAND_IN / "libcuda.so.1", box.folder / "libcuda.so.580.65.06")
    (box.folder / "libcuda.so.1").symlink_to("libcuda.so.580.65.06")
    outcome = box.gpuvm("verify", "--local", env={**stand_in(init=803), "LD_LIBRARY_PATH": str(box.folder)})
    assert "the module is 570.86.10; the library is 580.65.06" in outcome.json["findings"][0]["message"]


@pytest.mark.parametrize("faults, code", [("", "gpu-missing"), ("mig-empty@1", "mig-no-instance")])
def test_a_gpu_that_cuda_does_not_see(box, faults, code):
    box.add_device(A)
    box.add_device(B)
    box.add_device(C, driver="vfio-pci")
    outcome = box.verify("--level", "quick", gpus=2 if faults else 1, faults=faults)
    assert outcome.checks("fail") == [("device-query", B, None, code)]


def failed_to_start(gpu, status):
    """Returns the line that NVIDIA's driver logs when it cannot start a GPU."""
    return f"NVRM: GPU {gpu}: RmInitAdapter failed! ({status})"


@pytest.mark.parametrize("seen, init", [(0, 100), (0, 999), (1, 0)])
@pytest.mark.parametrize("lines, code, words", [
    ([xid(B, 119, "Timeout after 6s of waiting for RPC response from GPU0 GSP!"), failed_to_start(B, "0x62:0x65:2028")],
     "gpu-start-failed", "Timeout after 6s of waiting"),
    ([xid(B, 79, "GPU has fallen off the bus.")], "gpu-lost", "79, GPU has fallen off the bus"),
    ([f"NVRM: GPU {B}: GPU does not have the necessary power cables connected.", failed_to_start(B, "0x24:0x1c:1436")],
     "gpu-start-failed", "connect all of the card's power cables"),
    ([failed_to_start(B, "0x25:0x40:1236")], "gpu-start-failed", "starting the card's engines"),
])
def test_the_drivers_own_words_about_that_card(box, seen, init, lines, code, words):
    add_gpus(box, 2, H100_PCIE)
    load_module(box)
    box.log(xid(A, 31), *lines)
    outcome = box.verify("--level", "quick", gpus=seen, init=init)
    assert outcome.causes == [("device-query", B, code)]
    assert words in outcome.advice and "dmesg" not in outcome.advice
    assert box.verify("--check", "device-query", gpus=2).ok().codes == []


def test_two_cards_with_a_cause_each(box):
    add_gpus(box, 2, H100_PCIE)
    box.log(failed_to_start(A, "0x62:0x65:2028"), xid(B, 79, "GPU has fallen off the bus."))
    assert box.verify(gpus=0).causes == [("device-query", A, "gpu-start-failed"), ("device-query", B, "gpu-lost")]


def test_words_that_the_table_lacks_are_quoted_as_text(box):
    box.add_device(A)
    box.log(f"NVRM: GPU {A}: something new \x1b[2Jhappened")
    assert f'the driver says "NVRM: GPU {A}: something new ?[2Jhappened"' in box.verify(gpus=0).advice


def test_an_old_failure_does_not_hide_todays_cause(box):
    box.add_device(A)
    box.log(failed_to_start(A, "0x62:0x65:2028"))
    assert box.verify(init=803).codes == ["driver-mismatch"]


@pytest.mark.parametrize("ids, version, flavour, code, words", [
    (RTX_5090, "580.95.05", "closed", "driver-unsuitable", "with the open kernel module"),
    (P100, "580.95.05", "open", "driver-unsuitable", "closed (proprietary)"),
    (P100, "595.71.05", "closed", "driver-unsuitable", "branch 580 is the last"),
    (RTX_5090, "550.54.15", "open", "driver-too-old", "branch 570 or newer"),
    ("10de:3182", "570.86.10", "open", "driver-too-old", "branch 580 or newer"),
    (RTX_5090, "580.95.05", "open", "gpu-missing", "logged no complaint"),
    (P100, "580.95.05", "closed", "gpu-missing", "logged no complaint"),
])
def test_the_module_is_held_against_the_card(box, ids, version, flavour, code, words):
    add_gpus(box, 1, ids)
    load_module(box, version, flavour)
    outcome = box.verify(gpus=0)
    assert outcome.codes == [code] and words in outcome.advice


def test_no_advice_breaks_the_card_that_works(box):
    box.add_device(A, RTX_5090)
    box.add_device(B, P100, driver=None)
    load_module(box)
    outcome = box.verify("--level", "quick")
    assert outcome.codes == ["driver-unsuitable"] and f"no single driver supports both this card and {A}" in outcome.advice


def test_another_programs_library_explains_nothing(box):
    add_gpus(box, 2)
    box.log("NVRM: API mismatch: the client has the version 570.1, but this kernel module has the version 580.95.05.")
    assert box.verify("--level", "quick").codes == ["gpu-missing"]


def test_error_802_in_confidential_mode(box):
    add_gpus(box, 1, H200)
    assert "conf-compute -srs 1" in box.verify("--boot-timeout", "1ms", init=802, faults="confidential").advice


@pytest.mark.parametrize("version, code", [("595.71.05", "driver-unsuitable"), ("580.95.05", "driver-missing")])
def test_a_module_that_is_built_and_not_loaded(box, version, code):
    add_gpus(box, 1, P100, driver=None)
    release = os.uname().release
    box.write(f"var/lib/dkms/nvidia/{version}/{release}/x86_64/module/nvidia.ko", "")
    (box.folder / f"var/lib/dkms/nvidia/kernel-{release}-x86_64").symlink_to(f"{version}/{release}/x86_64")
    box.log("NVRM: No NVIDIA GPU found.")
    outcome = box.verify(gpus=0)
    assert outcome.codes == [code] and "No NVIDIA GPU found" in outcome.advice


def test_evidence_without_the_kernels_log(box):
    add_gpus(box, 2)
    assert "power cables" in box.verify("--level", "quick", gpus=2, faults="no-power@1").advice
    config = box.folder / "sys/bus/pci/devices" / B / "config"
    config.write_bytes(b"\xff" * 4 + bytes(60))  # A healthy virtual function's IDs are all ones too.
    assert box.verify("--level", "quick").causes == [("device-query", B, "gpu-missing")]
    config.write_bytes(b"\xff" * 64)
    assert box.verify("--level", "quick").causes == [("device-query", B, "gpu-lost")]


@pytest.mark.parametrize("journal, words", [("", "verify again as root"), (xid(A, 119), "GSP firmware")])
def test_a_user_who_may_not_read_the_kernels_log(box, journal, words):
    box.add_device(A)
    box.log(xid(A, 79))
    (box.folder / "kmsg").chmod(0o600)
    box.write("bin/journalctl", f"#!/bin/sh\nprintf '{journal}'\n")
    (box.folder / "bin/journalctl").chmod(0o755)
    (box.folder / "tmp").chmod(0o1777)
    for file in (BUILD / "gpuvm", *STAND_IN.iterdir()):
        shutil.copy(file, box.folder / "bin")
    folder = box.folder / "bin"
    env = {**stand_in(gpus=0), "LD_LIBRARY_PATH": str(folder), "PATH": f"{folder}:/usr/bin:/bin"}
    outcome = box.run("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", folder / "gpuvm", "--json",
                      "verify", "--local", env=env)
    assert outcome.status == 1 and words in outcome.advice


@pytest.mark.parametrize("ids, gpus, switches, words, not_words", [
    (H200, 1, False, "NVreg_NvLinkDisable=1", "fabricmanager"),
    (H200, 8, True, "nvidia-fabricmanager in the driver's own version, 580.95.05", "NvLinkDisable"),
    (H200, 2, False, "all GPUs and NVSwitches of the board", "gpuvm attach"),
    (B200, 8, False, "ConnectX management functions", "NVSwitches on"),
])
def test_advice_on_error_802_fits_the_board(box, ids, gpus, switches, words, not_words):
    add_gpus(box, gpus, ids)
    load_module(box)
    if switches:
        add_switches(box)
    outcome = box.verify("--boot-timeout", "1ms", gpus=gpus, init=802)
    assert outcome.codes == ["fabric-not-ready"] and words in outcome.advice and not_words not in outcome.advice


@pytest.mark.parametrize("ids", [H200, B200])
def test_verify_waits_for_the_fabric(box, ids):
    add_gpus(box, 1, ids)
    assert box.verify("--level", "quick", faults="late-fabric").ok().codes == []
    assert (box.folder / "stand-in-fabric").is_symlink()


def test_a_bar_without_an_address(box):
    box.add_device(A)
    (box.add_device(B, driver=None) / "resource").write_text("0x0 0xffffff 0x20040200\n")
    outcome = box.verify("--level", "quick")
    assert outcome.checks("fail") == [("device-query", B, None, "bar-unassigned"),
                                      ("guest-pci", B, None, "bar-unassigned")]
    assert outcome.codes == ["bar-unassigned"]
    assert "Above 4G Decoding" in outcome.advice and "gpuvm attach" not in outcome.advice


def test_a_driver_that_does_not_load(box):
    box.add_device(A, driver=None)
    (box.folder / "libcuda.so.1").write_text("")  # This empty file hides this machine's real driver.
    outcome = box.gpuvm("verify", "--local", env={"LD_LIBRARY_PATH": str(box.folder)})
    assert (outcome.status, outcome.codes) == (1, ["driver-missing"])
    assert "install NVIDIA's driver" in outcome.json["findings"][0]["fix"]


def test_a_library_without_the_calls(box):
    (box.folder / "libcuda.so.1").symlink_to(STAND_IN / "libnvidia-ml.so.1")
    assert box.gpuvm("verify", "--local", env={"LD_LIBRARY_PATH": str(box.folder)}).codes == ["driver-too-old"]


def test_no_gpu_at_all(box):
    assert box.verify(gpus=0).codes == ["gpu-missing"]


def test_guest_pci_needs_no_cuda_and_proves_none(box):
    box.add_device(A)
    outcome = box.verify("--check", "guest-pci", init=999)
    assert (outcome.checks("pass"), outcome.codes) == ([("guest-pci", A, None, None)], ["nothing-proved"])
