"""The real probe and kernels against the stand-in driver."""

import signal

import pytest

from support.guest_cards import A, B, C, GB10, add_gpus
from support.sandbox import finish, stand_in
from support.waiting import find_probe_processes, wait_until


def test_one_healthy_gpu(sandbox):
    add_gpus(sandbox, 1)
    outcome = sandbox.verify().ok()
    query, addition, p2p = outcome.json["checks"][:3]
    assert query["metrics"] == {
        "name": "CPU stand-in (not a GPU)", "uuid": "GPU-a0a0a0a0-a0a0-a0a0-a0a0-a0a0a0a0a0a0",
        "compute_capability": "6.1", "sms": 4, "cuda_cores": 512, "memory_bytes": 6 << 20,
        "driver_version": "0.0-stand-in", "cuda_version": "12.4", "compute_mode": "default", "mps": False, "mig": False,
        "ecc_mode": "on", "mig_mode": "off", "vbios_version": "00.00.00.00.01", "confidential_mode": "off",
        "virtualization": "passthrough", "integrated": False,
        "features": ["int8", "concurrent-kernels", "hyper-q", "dynamic-parallelism", "unified-memory", "ecc"]}
    assert addition["metrics"] == {"elements": 262144, "bandwidth_gb_s": 9, "peak_gb_s": 10, "percent_of_peak": 90}
    assert (p2p["status"], p2p["reason"]) == ("skip", "there is only one GPU")
    assert outcome.check("guest-pci")["metrics"] == {"id": "10de:1bb3", "bars": 1, "driver": "nvidia"}
    assert outcome.check("memory")["metrics"]["percent_of_memory"] > 99
    assert outcome.check("memory")["metrics"]["bandwidth_gb_s"] == 9
    transfer = outcome.check("host-transfer")["metrics"]
    assert (transfer["to_gpu_gb_s"], transfer["from_gpu_gb_s"], transfer["link_gb_s"]) == (12, 12, 15.75)
    # A block does 256 threads x 8 chains x 16 rounds x 2 operations in a step, which the model makes 0.2 ms.
    assert outcome.check("compute")["metrics"] == {
        "sms_tested": 4, "fp32_gflops": 0.3277, "fp64_gflops": 0.1638, "int8_gops": 0.6554}
    assert outcome.check("concurrency")["metrics"] == {
        "streams": 8, "kernels_at_once": 8, "second_process": "shared the GPU"}


@pytest.mark.parametrize("gpus, capability", [(1, 30), (1, 70), (2, 75), (3, 61), (8, 90)])
def test_healthy_gpus_give_no_finding(sandbox, gpus, capability):
    add_gpus(sandbox, gpus)
    outcome = sandbox.verify("--loopback", gpus=gpus, capability=capability).ok()
    assert outcome.codes == outcome.checks("skip") == []
    pairs = [(gpu, peer) for name, gpu, peer, _ in outcome.checks("pass") if name == "p2p" and gpu != peer]
    assert len(set(pairs)) == len(pairs) == gpus * (gpus - 1)
    rates = {name for name in outcome.check("compute")["metrics"] if name != "sms_tested"}
    assert len(rates) == {30: 2, 61: 3, 70: 4, 75: 5, 90: 7}[capability]
    joint = outcome.check("multi-gpu")["metrics"]
    assert (joint["ranks"], joint["qft_ranks"]) == {1: (4, 4), 2: (2, 2), 3: (3, 2), 8: (8, 8)}[gpus]
    assert joint["monte_carlo_speedup"] == joint["ranks"]
    assert find_probe_processes(sandbox.folder) == []


@pytest.mark.parametrize("fault, check, code, words", [
    ("wrong-sum", "vector-add", "wrong-result", "1 of 262144, the first at index 131072"),
    ("flaky-sum", "vector-add", "wrong-result", "1 of 262144"),
    ("idle-add", "vector-add", "wrong-result", "262144 of 262144"),
    ("launch-error", "vector-add", "cuda-error", "CUDA_ERROR_LAUNCH_FAILED"),
    ("crash", "vector-add", "worker-crashed", "signal 11"),
    ("hang", "vector-add", "check-timeout", "within 8s"),
    ("stuck-bit", "memory", "memory-corrupt", "only bit 5 was wrong"),
    ("alias", "memory", "memory-corrupt", "may be aliases"),
    ("bad-sm", "compute", "sm-faulty", "fp32 results: "),
    ("bad-tensor", "compute", "sm-faulty", "from SM 1, and from no other"),
    ("half-link", "host-transfer", "link-degraded", "8 of its 16 PCIe lanes"),
    ("serial", "concurrency", "no-overlap", "one after another"),
    ("leaky-exclusive", "concurrency", "sharing-failed", "exclusive mode"),
    ("stale-managed", "unified-memory", "wrong-result", "managed memory"),
    ("ecc-error", "health", "ecc-error", "1 of them during this run"),
    ("remap-failed", "health", "remap-failed", "spare row"),
    ("xid", "health", "xid-error", "Xid 119"),
    ("program-xid", "health", "xid-error", "Xid 31"),
    ("hot", "health", "gpu-hot", "92 C"),
    ("lost", "health", "gpu-lost", "off the bus"),
])
def test_a_fault_fails_one_check_on_one_gpu(sandbox, fault, check, code, words):
    add_gpus(sandbox, 2)
    outcome = sandbox.verify("--check-timeout", "8s" if fault == "hang" else "1m", gpus=2, faults=f"{fault}@1",
                             capability=70 if fault == "bad-tensor" else 61)
    assert outcome.checks("fail") == [(check, B, None, code)]
    assert outcome.codes == [code]
    assert B in outcome.check(check, B)["message"] and words in outcome.check(check, B)["message"]
    assert len(outcome.checks("pass")) == 2 * 10
    assert find_probe_processes(sandbox.folder) == []


def test_faults_are_located(sandbox):
    assert sandbox.verify("--check", "compute", faults="bad-sm").check("compute")["metrics"]["faulty_sms"] == [2]
    stuck = sandbox.verify("--check", "memory", faults="stuck-bit").check("memory")["metrics"]
    # The tested range starts 512 bytes into the memory, after the kernel's error counters.
    assert (stuck["failing_offsets"], stuck["failing_bits"]) == ([hex((11 << 19) - 512)], "0x0000000000000020")


def test_bad_memory_is_not_blamed_on_an_sm(sandbox):
    assert sandbox.verify("--check", "compute", faults="stuck-byte").codes == ["wrong-result"]


@pytest.mark.parametrize("fault, check, code, failures", [
    ("stuck-byte", "memory", "memory-corrupt", 6),
    ("idle-kernels", "vector-add", "wrong-result", 9),
    ("bad-upload", "host-transfer", "transfer-corrupt", 2),
    ("bad-download", "host-transfer", "transfer-corrupt", 2),
    ("one-process", "concurrency", "sharing-failed", 2),
    ("old-ptx", "device-query", "driver-too-old", 1),
    ("prohibited", "device-query", "cuda-error", 1),
])
def test_a_root_cause_is_given_once(sandbox, fault, check, code, failures):
    outcome = sandbox.verify(gpus=2, faults=f"{fault}@1")
    assert (outcome.causes, outcome.codes) == ([(check, B, code)], [code])
    assert len(outcome.checks("fail")) >= failures
    assert outcome.check("compute", A)["status"] == "pass"


def test_a_gpu_that_keeps_hanging_is_given_up(sandbox):
    outcome = sandbox.verify("--check", "vector-add,memory,compute,concurrency,health", "--check-timeout", "2s",
                             faults="dead")
    assert [name for name, *_ in outcome.checks("fail")] == ["vector-add", "memory", "compute"]
    assert outcome.codes == ["check-timeout"]
    assert (outcome.check("concurrency")["status"], outcome.check("health")["status"]) == ("skip", "pass")


def test_a_hung_nvml_fails_only_that_gpus_health_check(sandbox):
    outcome = sandbox.verify("--check", "device-query,memory,health", "--check-timeout", "3s", gpus=2,
                             faults="hung-nvml@1 ecc-corrected@0")
    assert (outcome.causes, outcome.warnings) == ([("health", B, "check-timeout")], [("health", A, "ecc-corrected")])
    assert outcome.check("memory", B)["status"] == "pass"


def test_a_lost_gpu_is_not_confused_with_the_next_one(sandbox):
    outcome = sandbox.verify(gpus=3, faults="falls-off@1")
    assert outcome.causes == [("memory", B, "gpu-lost")]
    assert [(gpu, peer) for name, gpu, peer, _ in outcome.checks("pass") if name == "p2p"] == [(A, C), (C, A)]


def test_a_gpu_that_hangs_does_not_hold_up_other_pairs(sandbox):
    outcome = sandbox.verify("--check", "p2p", "--check-timeout", "2s", gpus=3, faults="dead@0")
    assert [(gpu, peer) for _, gpu, peer, _ in outcome.checks("pass")] == [(B, C), (C, B)]


@pytest.mark.parametrize("fault, way", [("lost-copy", "peer copy"), ("lost-store", "kernel stores"),
                                        ("lost-ipc", "IPC")])
def test_a_peer_write_that_never_arrives(sandbox, fault, way):
    outcome = sandbox.verify("--level", "quick", gpus=3, faults=f"{fault}@1")
    assert outcome.checks("fail") == [("p2p", A, B, "p2p-corrupt"), ("p2p", C, B, "p2p-corrupt")]
    (finding,) = outcome.json["findings"]
    assert way in finding["message"] and f"every failing pair has {B}" in finding["message"]


@pytest.mark.parametrize("fault, code", [("lost-copy", "p2p-corrupt"), ("idle-kernels", "wrong-result")])
def test_multi_gpu_names_the_gpu(sandbox, fault, code):
    assert sandbox.verify("--check", "multi-gpu", gpus=4, faults=f"{fault}@2").causes == [("multi-gpu", C, code)]


def test_links_between_gpus(sandbox):
    outcome = sandbox.verify("--check", "p2p,multi-gpu", gpus=3, faults="nvlink@0 nvlink@1 no-peers@2 no-ipc@0").ok()
    links = {(check["gpu"], check["peer"]): (check["metrics"].get("link"), check["metrics"].get("ipc", "")[:7])
             for check in outcome.json["checks"] if check["name"] == "p2p"}
    assert links == {(A, B): ("NVLink", "checked"), (B, A): ("NVLink", "skipped"), (A, C): ("PCIe", "checked"),
                     (B, C): ("PCIe", "checked"), (C, A): (None, ""), (C, B): (None, "")}
    assert [gpu for _, gpu, _, _ in outcome.checks("skip")] == [C, C]
    pair = outcome.check("p2p")["metrics"]
    assert (pair["copy_gb_s"], pair["store_gb_s"], pair["latency_us"]) == (2, 2, 1)
    assert outcome.check("multi-gpu")["metrics"]["transport"] == "mixed"


def test_without_peer_access_copies_are_staged(sandbox):
    outcome = sandbox.verify("--check", "multi-gpu", gpus=2, faults="no-peers lost-copy").ok()
    assert outcome.check("multi-gpu")["metrics"]["transport"] == "staged"


def test_loopback_is_labelled(sandbox):
    checks = sandbox.verify("--check", "p2p,multi-gpu", "--loopback").ok().json["checks"]
    assert [(check["name"], check["gpu"], check["peer"], check["loopback"]) for check in checks] == [
        ("p2p", A, A, True), ("multi-gpu", A, A, True)]


def test_exclusive_mode(sandbox):
    outcome = sandbox.verify("--level", "stress", "--duration", "1s", gpus=2, faults="exclusive").ok()
    assert outcome.check("concurrency")["metrics"]["second_process"].startswith("refused")
    assert outcome.check("p2p")["metrics"]["ipc"] == "skipped: exclusive mode"
    assert outcome.check("burn", B)["status"] == "pass"


@pytest.mark.parametrize("fault, check, code", [
    ("slow", "vector-add", "bandwidth-low"),
    ("slow-compute", "compute", "behind-twins"),
    ("slow-copies", "host-transfer", "link-degraded"),
    ("half-link", "host-transfer", "link-degraded"),  # Only a warning, since the slot's width is unknown.
    ("idle-sm", "compute", "unchecked"),
    ("ecc-corrected", "health", "ecc-corrected"),
    ("remap-pending", "health", "remap-pending"),
    ("replays", "health", "pcie-replays"),
    ("thermal", "health", "gpu-throttled"),
])
def test_a_minor_fault_passes_with_a_warning(sandbox, fault, check, code):
    outcome = sandbox.verify(gpus=2, faults=f"{fault}@1").ok()
    assert (outcome.warnings, outcome.codes) == ([(check, B, code)], [code])


def test_a_link_that_stays_slow_under_load(sandbox):
    arguments = ["--check", "host-transfer"]
    unknown_slot = sandbox.verify(*arguments, faults="slow-link").ok()
    assert unknown_slot.codes == ["link-degraded"]
    add_gpus(sandbox, 1)
    assert sandbox.verify(*arguments).ok().codes == []
    slow = sandbox.verify(*arguments, faults="slow-link")
    assert slow.causes == [("host-transfer", A, "link-degraded")] and "generation 1 under load" in slow.findings_text
    sandbox.write("sys/devices/pci0000:00/0000:00:01.0/max_link_speed", "2.5 GT/s PCIe\n")
    assert sandbox.verify(*arguments, faults="slow-link").ok().codes == []


def test_an_integrated_gpu_raises_no_alarm(sandbox):
    add_gpus(sandbox, 1, GB10)
    outcome = sandbox.verify(faults="integrated", capability=121).ok()
    assert outcome.codes == []
    memory = outcome.check("memory")["metrics"]
    assert 45 < memory["percent_of_memory"] <= 50 and "peak_gb_s" not in memory
    assert outcome.not_tested["half of the free memory"] == "it is also the system's memory"
    assert sandbox.verify(faults="integrated wrong-sum", capability=121).codes == ["wrong-result"]


def test_a_narrow_slot_and_a_forced_link(sandbox):
    add_gpus(sandbox, 1)
    arguments = ["--check", "host-transfer"]
    assert sandbox.verify(*arguments, "--force", "link-degraded", faults="half-link").ok().codes == ["link-degraded"]
    sandbox.write("sys/devices/pci0000:00/0000:00:01.0/vendor", "0x1b36\n")  # A QEMU port hides the real slot's width.
    assert sandbox.verify(*arguments, faults="half-link").ok().codes == ["link-degraded"]
    sandbox.write("sys/devices/pci0000:00/0000:00:01.0/vendor", "0x8086\n")
    sandbox.write("sys/devices/pci0000:00/0000:00:01.0/max_link_width", "8\n")
    assert sandbox.verify(*arguments, faults="half-link").ok().codes == []


def test_checks_that_the_machine_cannot_run_are_skipped(sandbox):
    outcome = sandbox.verify(faults="no-nvml no-managed fragmented").ok()
    assert [name for name, *_ in outcome.checks("skip")] == [
        "p2p", "health", "unified-memory", "multi-gpu", "guest-pci"]
    assert outcome.check("memory")["metrics"]["percent_of_memory"] > 99


def test_burn_reports_samples_over_time(sandbox):
    burn = sandbox.verify("--check", "burn", "--duration", "3s", capability=70).ok().check("burn")
    assert (burn["metrics"]["load"], burn["metrics"]["percent_of_power_limit"]) == ("tensor_fp16", 80)
    assert burn["samples"][-1]["seconds"] >= 3 and len(burn["samples"]) <= 3
    assert {(s["power_w"], s["sm_mhz"], s["temperature_c"], *s["throttling"]) for s in burn["samples"]} == {
        (60, 1000, 40, "power-cap")}


@pytest.mark.parametrize("fault, code, status", [
    ("bad-sm", "sm-faulty", 1), ("power-brake", "gpu-throttled", 1), ("deep-thermal", "gpu-throttled", 1),
    ("thermal", "gpu-throttled", 0)])
def test_burn_finds_faulty_sms_and_throttling(sandbox, fault, code, status):
    outcome = sandbox.verify("--check", "burn", "--duration", "1s", faults=fault)
    assert (outcome.status, outcome.codes) == (status, [code])


def test_a_probe_that_dies_mid_report(sandbox):
    outcome = sandbox.verify(faults="kill-parent")
    assert outcome.checks("fail") == [("vector-add", A, None, "probe-died")]
    assert "signal 9" in outcome.json["findings"][0]["message"]
    wait_until(lambda: not find_probe_processes(sandbox.folder))


@pytest.mark.parametrize("arguments, faults", [([], "hang"), (["--check", "concurrency,burn", "--duration", "1h"], "")])
def test_an_interrupt_leaves_nothing_behind(sandbox, arguments, faults):
    process = sandbox.start("verify", "--local", "-v", *arguments, env=stand_in(faults=faults))
    assert any(line.endswith(("] vector-add\n", "] burn\n")) for line in process.stderr)
    # The probe has its main process, one that reads NVML, and two that test the GPU.
    assert len(find_probe_processes(sandbox.folder)) >= 4
    process.send_signal(signal.SIGINT)
    finish(process).fails(5, "interrupted")
    wait_until(lambda: not find_probe_processes(sandbox.folder) and not list((sandbox.folder / "tmp").iterdir()))
