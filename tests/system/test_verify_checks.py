"""The real probe and kernels against the stand-in driver."""

import signal

import pytest

from support.sandbox import finish, stand_in
from support.waiting import probes_under, wait_until

A, B, C = "0000:01:00.0", "0000:02:00.0", "0000:03:00.0"


def verify(box, *arguments, **settings):
    outcome = box.gpuvm("verify", "--local", *arguments, env=stand_in(**settings))
    assert outcome.status == (0 if outcome.json["passed"] else 1)
    assert list((box.folder / "tmp").iterdir()) == []
    return outcome


def test_one_healthy_gpu(box):
    box.add_device(A)
    outcome = verify(box).ok()
    query, addition, p2p = outcome.json["checks"]
    assert query["metrics"] == {
        "name": "CPU stand-in (not a GPU)", "uuid": "GPU-a0a0a0a0-a0a0-a0a0-a0a0-a0a0a0a0a0a0",
        "compute_capability": "6.1", "sms": 2, "cuda_cores": 256, "memory_bytes": 6 << 20,
        "driver_version": "0.0-stand-in", "cuda_version": "12.4"}
    assert addition["metrics"] == {"elements": 262144, "bandwidth_gb_s": 9, "peak_gb_s": 10, "percent_of_peak": 90}
    assert (p2p["status"], p2p["reason"]) == ("skip", "there is only one GPU")
    assert outcome.codes == []


def test_every_ordered_pair(box):
    pairs = [(gpu, peer) for name, gpu, peer, _ in verify(box, gpus=8).ok().checks("pass") if name == "p2p"]
    assert len(set(pairs)) == len(pairs) == 8 * 7


@pytest.mark.parametrize("fault, code", [
    ("wrong-sum", "wrong-result"),
    ("flaky-sum", "wrong-result"),
    ("idle-add", "wrong-result"),
    ("bad-download", "wrong-result"),
    ("launch-error", "cuda-error"),
    ("crash", "worker-crashed"),
    ("hang", "check-timeout"),
])
def test_a_fault_costs_one_check_on_one_gpu(box, fault, code):
    outcome = verify(box, "--check-timeout", "3s" if fault == "hang" else "1m", gpus=2, faults=f"{fault}@1")
    assert outcome.checks("fail") == [("vector-add", B, None, code)]
    assert len(outcome.checks("pass")) == 5
    assert probes_under(box.folder) == []


def test_the_wrong_sum_is_located(box):
    assert "1 of 262144, the first at index 131072" in verify(box, faults="wrong-sum").json["checks"][1]["message"]


def test_a_checker_that_does_not_run_passes_nothing(box):
    assert "covered 0 of 262144" in verify(box, faults="idle-kernels").json["checks"][1]["message"]


@pytest.mark.parametrize("fault, way", [("lost-copy", "peer copy"), ("lost-store", "kernel stores")])
def test_a_peer_write_that_never_arrives(box, fault, way):
    outcome = verify(box, gpus=3, faults=f"{fault}@1")
    assert outcome.checks("fail") == [("p2p", A, B, "p2p-corrupt"), ("p2p", C, B, "p2p-corrupt")]
    assert way in outcome.json["findings"][0]["message"]


def test_no_peer_access_is_a_skip(box):
    outcome = verify(box, gpus=2, faults="no-peers@0").ok()
    assert outcome.checks("skip") == [("p2p", A, B, None)]


def test_a_gpu_that_cuda_does_not_see(box):
    box.add_device(A)
    box.add_device(B)
    box.add_device(C, driver="vfio-pci")
    assert verify(box).checks("fail") == [("device-query", B, None, "gpu-missing")]


@pytest.mark.parametrize("driver, settings, code", [
    ("nvidia", {"gpus": 0}, "gpu-missing"),
    (None, {"gpus": 0}, "driver-missing"),
    ("nouveau", {"gpus": 0}, "nouveau"),
    ("nvidia", {"init": 34}, "driver-missing"),
    ("nvidia", {"init": 802}, "fabric-not-ready"),
    ("nvidia", {"init": 803}, "driver-mismatch"),
    ("nvidia", {"init": 999}, "cuda-error"),
])
def test_cuda_does_not_start(box, driver, settings, code):
    box.add_device(A, driver=driver)
    outcome = verify(box, **settings)
    assert outcome.checks("fail") == [("device-query", None, None, code)]
    assert outcome.codes == [code]


def test_a_driver_that_does_not_load(box):
    box.add_device(A, driver=None)
    (box.folder / "libcuda.so.1").write_text("")  # It hides any real driver that this machine has.
    outcome = box.gpuvm("verify", "--local", env={"LD_LIBRARY_PATH": str(box.folder)})
    assert (outcome.status, outcome.codes) == (1, ["driver-missing"])
    assert "install NVIDIA's driver" in outcome.json["findings"][0]["fix"]


def test_no_gpu_at_all(box):
    assert verify(box, gpus=0).codes == ["gpu-missing"]


def test_a_probe_that_dies_mid_report(box):
    outcome = verify(box, faults="kill-parent")
    assert [code for _, _, _, code in outcome.checks("fail")] == ["probe-died"]
    assert "signal 9" in outcome.json["findings"][0]["message"]


@pytest.mark.parametrize("faults, codes", [("slow", ["bandwidth-low"]), ("slow in-use", ["gpu-in-use"]),
                                           ("no-nvml", [])])
def test_warnings_stand_beside_a_pass(box, faults, codes):
    assert verify(box, faults=faults).ok().codes == codes


def test_an_interrupt_leaves_nothing_behind(box):
    process = box.start("verify", "--local", env=stand_in(faults="hang"))
    wait_until(lambda: len(probes_under(box.folder)) == 2)
    process.send_signal(signal.SIGINT)
    finish(process).fails(5, "interrupted")
    wait_until(lambda: not probes_under(box.folder) and not list((box.folder / "tmp").iterdir()))


def test_summary_for_people(box):
    outcome = box.text("verify", "--local", env=stand_in(faults="wrong-sum"))
    assert outcome.out.splitlines()[1:] == ["fail  vector-add    0000:01:00.0  wrong-result",
                                            "skip  p2p           0000:01:00.0  there is only one GPU",
                                            "FAIL: 1 passed, 1 failed, 1 skipped"]
    assert outcome.err.startswith("error: vector-add on 0000:01:00.0 gave a wrong result [wrong-result]\n")
