"""The faults that the health check reads from NVML and the kernel's log, each compared with a healthy card."""

import pytest

from support.guest_cards import A, B, B200, H100_PCIE, H200, add_gpus, add_switches, load_module, xid

QUICK = ["--level", "quick"]
LOADED = "NVRM: loading NVIDIA UNIX Open Kernel Module for x86_64  580.95.05  Release Build"


@pytest.mark.parametrize("fault, twin, code, words", [
    ("remap-failed", "", "remap-failed", "spare row"),
    ("ecc-error", "old-ecc", "ecc-error", "1 since its driver started"),
    ("sram-threshold", "", "memory-worn", "SRAM"),
    ("unrepairable", "", "memory-worn", "cannot be repaired"),
    ("retired=63", "retired=62", "memory-worn", "retired 63 pages"),
    ("bad-inforom", "", "inforom-corrupt", "infoROM"),
    ("recovery=1", "recovery=0", "reset-needed", "'reset'"),
    ("recovery=2", "bare-nvml", "reset-needed", "reboot the tested machine"),
    ("recovery=9", "", "reset-needed", "'9'"),
    ("power-brake", "", "gpu-throttled", "power-brake, both before and after"),
    ("hardware-thermal", "", "gpu-throttled", "hardware-thermal"),
    ("xid=74", "xid=45", "xid-error", "Xid 74: an NVLink"),
])
def test_the_quick_level_fails_a_bad_card_and_not_its_twin(sandbox, fault, twin, code, words):
    outcome = sandbox.verify(*QUICK, gpus=2, faults=f"{twin}@0 {fault}@1")
    assert (outcome.checks("fail"), outcome.codes) == ([("health", B, None, code)], [code])
    assert words in outcome.findings_text


@pytest.mark.parametrize("fault, code", [
    ("brief-brake", "gpu-throttled"), ("xid=63", "remap-pending"), ("xid=63 remap-pending", "remap-pending"),
    ("retired=4 remap-pending", "remap-pending"), ("repair-pending", "remap-pending")])
def test_a_minor_health_problem_is_only_a_warning(sandbox, fault, code):
    assert sandbox.verify(*QUICK, faults=fault).ok().codes == [code]


def test_aggregate_counts_are_reported_and_never_fail_alone(sandbox):
    outcome = sandbox.verify(*QUICK, faults="old-ecc").ok()
    metrics = outcome.check("health")["metrics"]
    assert (metrics["ecc_uncorrected_aggregate"], metrics["remapped_rows_uncorrected"], outcome.codes) == (40, 3, [])
    assert "41 in its life" in sandbox.verify(*QUICK, faults="old-ecc ecc-error").findings_text


@pytest.mark.parametrize("faults", ["", "no-nvml"])
@pytest.mark.parametrize("number", [48, 64, 79, 95, 140])
def test_a_lasting_xid_from_before_the_run_fails(sandbox, number, faults):
    sandbox.log(LOADED, xid(A, 13), xid(A, 45), xid(B, number))
    outcome = sandbox.verify(*QUICK, gpus=2, faults=faults)
    assert outcome.checks("fail") == [("health", B, None, "xid-error")]
    assert f"Xid {number}: " in outcome.findings_text
    assert outcome.check("health", A)["metrics"]["xids_before"] == [13, 45]


@pytest.mark.parametrize("lines", [
    [xid(A, 48), LOADED], [LOADED, xid(A, 119)],
    [xid(A, 48), xid(A, 154, "GPU recovery action changed from 0x1 (GPU Reset Required) to 0x0 (None)")]])
def test_an_earlier_xid_that_a_reset_may_have_cured_warns(sandbox, lines):
    sandbox.log(*lines)
    assert sandbox.verify(*QUICK).ok().warnings == [("health", A, "xid-error")]


@pytest.mark.parametrize("number", [64, 157, 161])
def test_no_reset_cures_a_repair_that_failed(sandbox, number):
    sandbox.log(xid(A, number), LOADED)
    assert sandbox.verify(*QUICK).causes == [("health", A, "xid-error")]


@pytest.mark.parametrize("init, fault, code", [(999, "remap-failed", "remap-failed"), (3, "recovery=1", "reset-needed"),
                                               (100, "sram-threshold", "memory-worn")])
def test_health_is_read_when_cuda_does_not_start(sandbox, init, fault, code):
    add_gpus(sandbox, 2)
    assert sandbox.verify(gpus=2, init=init, faults=f"{fault}@1").causes == [("device-query", B, code)]


def test_a_flood_of_a_programs_xids_hides_no_other(sandbox):
    sandbox.log(xid(A, 48), *(xid(A, 13, f"pid={pid}") for pid in range(3000)))
    assert sandbox.verify(*QUICK).codes == ["xid-error"]


def test_a_query_that_the_card_lacks_is_named_and_is_no_warning(sandbox):
    outcome = sandbox.verify(*QUICK, faults="bare-nvml").ok()
    assert outcome.codes == []
    assert {"ecc_uncorrected", "sram_threshold_exceeded", "retired_pages", "recovery_action", "nvlinks"} <= set(
        outcome.check("health")["metrics"]["skipped"])
    assert set(outcome.not_tested) == {"p2p", "guest-pci", "ECC errors", "replaced memory", "PCIe replays"}
    assert set(sandbox.verify(*QUICK).ok().not_tested) == {"p2p", "guest-pci"}


@pytest.mark.parametrize("fault, status, words", [
    ("no-nvml", "skip", "NVML does not start: error 9"),
    ("no-permission", "pass", "sram_threshold_exceeded (error 4, Insufficient Permissions)")])
def test_a_failed_read_warns(sandbox, fault, status, words):
    outcome = sandbox.verify(*QUICK, faults=fault).ok()
    assert (outcome.check("health")["status"], outcome.warnings) == (status, [("health", A, "unchecked")])
    assert words in outcome.findings_text


def test_links_to_the_machines_own_switches(sandbox):
    add_gpus(sandbox, 2, H200)
    assert sandbox.verify(*QUICK, faults="nvlinks=0", env={"CUDA_VISIBLE_DEVICES": "0"}).ok().codes == ["nvlink-down"]
    assert sandbox.verify(*QUICK, gpus=2, faults="nvlinks=18@0 nvlinks=17@1").ok().codes == ["nvlink-down"]
    add_switches(sandbox)
    assert sandbox.verify(*QUICK, gpus=2, faults="nvlinks=18").ok().codes == []
    outcome = sandbox.verify(*QUICK, gpus=2, faults="nvlinks=18@0 nvlinks=17@1")
    assert outcome.causes == [("health", B, "nvlink-down")] and "1 of the 18 NVLinks" in outcome.findings_text
    assert sandbox.verify(*QUICK, gpus=2, faults="nvlinks=18@0 nvlinks=0@1").causes == [("health", B, "nvlink-down")]
    load_module(sandbox, parameters="NvLinkDisable: 1")
    assert sandbox.verify(*QUICK, gpus=2, faults="nvlinks=0").ok().codes == []


def test_mig_on_one_card_does_not_hide_another_cards_nvlink_fault(sandbox):
    add_gpus(sandbox, 2, H200)
    add_switches(sandbox)
    assert sandbox.verify(*QUICK, gpus=2,
                          faults="nvlinks=18@0 mig@0 nvlinks=0@1").causes == [("health", B, "nvlink-down")]


def test_links_on_a_blackwell_board(sandbox):
    add_gpus(sandbox, 2, B200)
    sandbox.add_device("0000:20:00.0", "15b3:1021", "020700", driver="mlx5_core")
    assert sandbox.verify(*QUICK, gpus=2, faults="nvlinks=18").ok().codes == []
    assert sandbox.verify(*QUICK, gpus=2, faults="nvlinks=0@0 nvlinks=18@1").causes == [("health", A, "nvlink-down")]


def test_links_to_a_part_of_the_boards_switches(sandbox):
    add_gpus(sandbox, 2, "10de:20b2")
    sandbox.add_device("0000:20:00.0", "10de:1af1", "068000", driver="nvidia-nvswitch")
    assert sandbox.verify(*QUICK, gpus=2, faults="nvlinks=3").ok().codes == []
    assert sandbox.verify(*QUICK, gpus=2, faults="nvlinks=3@0 nvlinks=2@1").causes == [("health", B, "nvlink-down")]


@pytest.mark.parametrize("gpus, faults, failing", [
    (2, "bridge=0", []), (2, "bridge=12", []), (1, "bridge=11", []), (2, "bridge=12 mig", []),
    (2, "bridge=11", [A, B])])
def test_links_of_bridged_and_unbridged_cards(sandbox, gpus, faults, failing):
    add_gpus(sandbox, gpus, H100_PCIE)
    outcome = sandbox.verify("--check", "device-query,health", gpus=gpus, faults=faults, capability=90)
    assert outcome.causes == [("health", gpu, "nvlink-down") for gpu in failing]
    assert len(outcome.codes) == len(failing)


def test_a_vgpu_is_checked_for_its_licence_and_not_for_speed(sandbox):
    add_gpus(sandbox, 1)
    outcome = sandbox.verify(faults="vgpu slow slow-copies").ok()
    assert outcome.codes == []
    assert outcome.check("device-query")["metrics"]["virtualization"] == "vgpu"
    assert outcome.check("health")["metrics"]["licensed"] is True
    assert "percent_of_peak" not in outcome.check("memory")["metrics"]
    assert outcome.not_tested["the rest of the card"] == "this is a vGPU"
    assert sandbox.verify(*QUICK, faults="vgpu unlicensed").causes == [("health", A, "vgpu-unlicensed")]
    assert sandbox.verify(*QUICK, faults="unlicensed").ok().codes == []
