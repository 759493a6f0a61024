"""Why CUDA does not start, or does not see a GPU."""

import os
import shutil

import pytest

from support.sandbox import STAND_IN, stand_in

A, B, C = "0000:01:00.0", "0000:02:00.0", "0000:03:00.0"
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
    ("nvidia", MODULE, {"init": 802}, "fabric-not-ready", "own version, 580.65.06"),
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


def test_a_gpu_that_the_environment_hides(box):
    box.add_device(A)
    box.add_device(B)
    outcome = box.gpuvm("verify", "--local", env={**stand_in(gpus=2), "CUDA_VISIBLE_DEVICES": "GPU-a1a1"})
    assert outcome.causes == [("device-query", A, "gpu-missing")]
    assert "CUDA_VISIBLE_DEVICES is 'GPU-a1a1'" in outcome.json["findings"][0]["message"]


def test_a_bar_without_an_address(box):
    box.add_device(A)
    (box.add_device(B, driver=None) / "resource").write_text("0x0 0xffffff 0x20040200\n")
    outcome = box.verify("--level", "quick")
    assert outcome.checks("fail") == [("device-query", B, None, "bar-unassigned"),
                                      ("guest-pci", B, None, "bar-unassigned")]
    assert outcome.codes == ["bar-unassigned"]


def test_a_driver_that_does_not_load(box):
    box.add_device(A, driver=None)
    (box.folder / "libcuda.so.1").write_text("")  # It hides any real driver that this machine has.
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
