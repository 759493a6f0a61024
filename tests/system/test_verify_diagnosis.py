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
def test_cuda_does_not_start(sandbox, driver, files, settings, code, words):
    sandbox.add_device("0000:00:09.0", driver="vfio-pci")
    for address in (A, B):
        sandbox.add_device(address, driver=driver)
    for path, text in files.items():
        sandbox.write(path, text)
    outcome = sandbox.verify(**{"gpus": 2, **settings})
    assert outcome.causes == [("device-query", None, code)]
    (finding,) = outcome.json["findings"]
    assert words in finding["message"] + finding["fix"]


def test_the_librarys_version_is_compared_with_the_modules(sandbox):
    sandbox.add_device(A)
    sandbox.write("sys/module/nvidia/version", "570.86.10\n")
    shutil.copy(STAND_IN / "libcuda.so.1", sandbox.folder / "libcuda.so.580.65.06")
    (sandbox.folder / "libcuda.so.1").symlink_to("libcuda.so.580.65.06")
    outcome = sandbox.gpuvm("verify", "--local", env={**stand_in(init=803), "LD_LIBRARY_PATH": str(sandbox.folder)})
    assert "the module is 570.86.10; the library is 580.65.06" in outcome.json["findings"][0]["message"]


@pytest.mark.parametrize("faults, code", [("", "gpu-missing"), ("mig-empty@1", "mig-no-instance")])
def test_a_gpu_that_cuda_does_not_see(sandbox, faults, code):
    sandbox.add_device(A)
    sandbox.add_device(B)
    sandbox.add_device(C, driver="vfio-pci")
    outcome = sandbox.verify("--level", "quick", gpus=2 if faults else 1, faults=faults)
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
def test_the_kernel_log_explains_a_card_that_does_not_start(sandbox, seen, init, lines, code, words):
    add_gpus(sandbox, 2, H100_PCIE)
    load_module(sandbox)
    sandbox.log(xid(A, 31), *lines)
    outcome = sandbox.verify("--level", "quick", gpus=seen, init=init)
    assert outcome.causes == [("device-query", B, code)]
    assert words in outcome.findings_text and "dmesg" not in outcome.findings_text
    assert sandbox.verify("--check", "device-query", gpus=2).ok().codes == []


def test_two_cards_with_a_cause_each(sandbox):
    add_gpus(sandbox, 2, H100_PCIE)
    sandbox.log(failed_to_start(A, "0x62:0x65:2028"), xid(B, 79, "GPU has fallen off the bus."))
    assert sandbox.verify(gpus=0).causes == [("device-query", A, "gpu-start-failed"), ("device-query", B, "gpu-lost")]


def test_an_unknown_driver_message_is_quoted_safely(sandbox):
    sandbox.add_device(A)
    sandbox.log(f"NVRM: GPU {A}: something new \x1b[2Jhappened")
    assert f'the driver says "NVRM: GPU {A}: something new ?[2Jhappened"' in sandbox.verify(gpus=0).findings_text


def test_an_old_failure_does_not_hide_todays_cause(sandbox):
    sandbox.add_device(A)
    sandbox.log(failed_to_start(A, "0x62:0x65:2028"))
    assert sandbox.verify(init=803).codes == ["driver-mismatch"]


@pytest.mark.parametrize("ids, version, flavour, code, words", [
    (RTX_5090, "580.95.05", "closed", "driver-unsuitable", "with the open kernel module"),
    (P100, "580.95.05", "open", "driver-unsuitable", "closed (proprietary)"),
    (P100, "595.71.05", "closed", "driver-unsuitable", "branch 580 is the last"),
    (RTX_5090, "550.54.15", "open", "driver-too-old", "branch 570 or newer"),
    ("10de:3182", "570.86.10", "open", "driver-too-old", "branch 580 or newer"),
    (RTX_5090, "580.95.05", "open", "gpu-missing", "logged no complaint"),
    (P100, "580.95.05", "closed", "gpu-missing", "logged no complaint"),
])
def test_a_module_that_does_not_support_the_card_is_reported(sandbox, ids, version, flavour, code, words):
    add_gpus(sandbox, 1, ids)
    load_module(sandbox, version, flavour)
    outcome = sandbox.verify(gpus=0)
    assert outcome.codes == [code] and words in outcome.findings_text


def test_no_suggested_fix_breaks_the_card_that_works(sandbox):
    sandbox.add_device(A, RTX_5090)
    sandbox.add_device(B, P100, driver=None)
    load_module(sandbox)
    outcome = sandbox.verify("--level", "quick")
    assert outcome.codes == [
        "driver-unsuitable"] and f"no single driver supports both this card and {A}" in outcome.findings_text


def test_another_programs_library_explains_nothing(sandbox):
    add_gpus(sandbox, 2)
    sandbox.log(
        "NVRM: API mismatch: the client has the version 570.1, but this kernel module has the version 580.95.05.")
    assert sandbox.verify("--level", "quick").codes == ["gpu-missing"]


def test_error_802_in_confidential_mode(sandbox):
    add_gpus(sandbox, 1, H200)
    assert "conf-compute -srs 1" in sandbox.verify("--boot-timeout", "1ms", init=802,
                                                   faults="confidential").findings_text


@pytest.mark.parametrize("version, code", [("595.71.05", "driver-unsuitable"), ("580.95.05", "driver-missing")])
def test_a_module_that_is_built_and_not_loaded(sandbox, version, code):
    add_gpus(sandbox, 1, P100, driver=None)
    release = os.uname().release
    sandbox.write(f"var/lib/dkms/nvidia/{version}/{release}/x86_64/module/nvidia.ko", "")
    (sandbox.folder / f"var/lib/dkms/nvidia/kernel-{release}-x86_64").symlink_to(f"{version}/{release}/x86_64")
    sandbox.log("NVRM: No NVIDIA GPU found.")
    outcome = sandbox.verify(gpus=0)
    assert outcome.codes == [code] and "No NVIDIA GPU found" in outcome.findings_text


def test_evidence_without_the_kernels_log(sandbox):
    add_gpus(sandbox, 2)
    assert "power cables" in sandbox.verify("--level", "quick", gpus=2, faults="no-power@1").findings_text
    config = sandbox.folder / "sys/bus/pci/devices" / B / "config"
    config.write_bytes(b"\xff" * 4 + bytes(60))  # A healthy virtual function's IDs are all ones too.
    assert sandbox.verify("--level", "quick").causes == [("device-query", B, "gpu-missing")]
    config.write_bytes(b"\xff" * 64)
    assert sandbox.verify("--level", "quick").causes == [("device-query", B, "gpu-lost")]


@pytest.mark.parametrize("journal, words", [("", "verify again as root"), (xid(A, 119), "GSP firmware")])
def test_a_user_who_may_not_read_the_kernels_log(sandbox, journal, words):
    sandbox.add_device(A)
    sandbox.log(xid(A, 79))
    (sandbox.folder / "kmsg").chmod(0o600)
    sandbox.write("bin/journalctl", f"#!/bin/sh\nprintf '{journal}'\n")
    (sandbox.folder / "bin/journalctl").chmod(0o755)
    (sandbox.folder / "tmp").chmod(0o1777)
    for file in (BUILD / "gpuvm", *STAND_IN.iterdir()):
        shutil.copy(file, sandbox.folder / "bin")
    folder = sandbox.folder / "bin"
    env = {**stand_in(gpus=0), "LD_LIBRARY_PATH": str(folder), "PATH": f"{folder}:/usr/bin:/bin"}
    outcome = sandbox.run("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", folder / "gpuvm", "--json",
                          "verify", "--local", env=env)
    assert outcome.status == 1 and words in outcome.findings_text


@pytest.mark.parametrize("ids, gpus, switches, words, not_words", [
    (H200, 1, False, "NVreg_NvLinkDisable=1", "fabricmanager"),
    (H200, 8, True, "nvidia-fabricmanager in the driver's own version, 580.95.05", "NvLinkDisable"),
    (H200, 2, False, "all GPUs and NVSwitches of the board", "gpuvm attach"),
    (B200, 8, False, "ConnectX management functions", "NVSwitches on"),
])
def test_the_fix_for_error_802_fits_the_board(sandbox, ids, gpus, switches, words, not_words):
    add_gpus(sandbox, gpus, ids)
    load_module(sandbox)
    if switches:
        add_switches(sandbox)
    outcome = sandbox.verify("--boot-timeout", "1ms", gpus=gpus, init=802)
    assert outcome.codes == [
        "fabric-not-ready"] and words in outcome.findings_text and not_words not in outcome.findings_text


@pytest.mark.parametrize("ids", [H200, B200])
def test_verify_waits_for_the_fabric(sandbox, ids):
    add_gpus(sandbox, 1, ids)
    assert sandbox.verify("--level", "quick", faults="late-fabric").ok().codes == []
    assert (sandbox.folder / "stand-in-fabric").is_symlink()


def test_a_bar_without_an_address(sandbox):
    sandbox.add_device(A)
    (sandbox.add_device(B, driver=None) / "resource").write_text("0x0 0xffffff 0x20040200\n")
    outcome = sandbox.verify("--level", "quick")
    assert outcome.checks("fail") == [("device-query", B, None, "bar-unassigned"),
                                      ("guest-pci", B, None, "bar-unassigned")]
    assert outcome.codes == ["bar-unassigned"]
    assert "Above 4G Decoding" in outcome.findings_text and "gpuvm attach" not in outcome.findings_text


def test_a_driver_that_does_not_load(sandbox):
    sandbox.add_device(A, driver=None)
    (sandbox.folder / "libcuda.so.1").write_text("")  # This empty file hides this machine's real driver.
    outcome = sandbox.gpuvm("verify", "--local", env={"LD_LIBRARY_PATH": str(sandbox.folder)})
    assert (outcome.status, outcome.codes) == (1, ["driver-missing"])
    assert "install NVIDIA's driver" in outcome.json["findings"][0]["fix"]


def test_a_library_without_cudas_functions_is_too_old(sandbox):
    (sandbox.folder / "libcuda.so.1").symlink_to(STAND_IN / "libnvidia-ml.so.1")
    assert sandbox.gpuvm("verify", "--local", env={"LD_LIBRARY_PATH": str(sandbox.folder)}).codes == ["driver-too-old"]


def test_no_gpu_at_all(sandbox):
    assert sandbox.verify(gpus=0).codes == ["gpu-missing"]


def test_guest_pci_runs_without_cuda_and_cannot_pass_alone(sandbox):
    sandbox.add_device(A)
    outcome = sandbox.verify("--check", "guest-pci", init=999)
    assert (outcome.checks("pass"), outcome.codes) == ([("guest-pci", A, None, None)], ["nothing-proved"])
