"""Choosing checks, the criteria for CI, and what verify prints."""

import json
import os
import signal
from xml.etree import ElementTree

import pytest

from support.outcome import BUILD, TOP
from support.sandbox import finish, stand_in
from support.waiting import find_probe_processes, wait_until

A, B = "0000:01:00.0", "0000:02:00.0"
QUICK = ["guest-pci", "device-query", "vector-add", "p2p", "health"]
STANDARD = [*QUICK, "memory", "host-transfer", "compute", "concurrency", "unified-memory", "multi-gpu"]


@pytest.mark.parametrize("arguments, names", [
    ([], STANDARD),
    (["--level", "quick"], QUICK),
    (["--level", "Stress"], [*STANDARD, "burn"]),
    (["--check", "memory, health", "--check", "p2p"], ["p2p", "health", "memory"]),
    (["--level", "quick", "--check", "memory", "--skip", "p2p,burn"], [*QUICK[:3], "health", "memory"]),
    (["--level", "quick", "--require", "check=compute"], [*QUICK, "compute"]),
])
def test_the_choice_of_checks(sandbox, arguments, names):
    listed = sandbox.gpuvm("verify", "--list-checks", *arguments).ok().json["checks"]
    assert [check["name"] for check in listed if check["selected"]] == names


def test_every_check_is_documented(sandbox):
    manual = (TOP / "docs/reference/checks.md").read_text()
    for check in sandbox.gpuvm("verify", "--list-checks").json["checks"]:
        assert f"\n## {check['name']}\n" in manual


def test_a_check_that_is_left_out_says_so(sandbox):
    outcome = sandbox.verify("--level", "quick", "--skip", "vector-add", faults="wrong-sum").ok()
    assert outcome.check("vector-add")["reason"] == "left out by --skip"


@pytest.mark.parametrize("arguments, fix", [
    (["--level", "fast"], "quick, standard, stress"),
    (["--check", "memroy"], "did you mean 'memory'"),
    (["--skip", "p2p,"], "--list-checks"),
    (["--check", "p2p", "--skip", "p2p"], "--list-checks"),
    (["--duration", "5m"], "--level stress"),
    (["--check", "burn", "--duration", "0"], "30s"),
    (["--require", "memory=80"], "memory=80G"),
    (["--require", "gpus<=2"], "gpus=2"),
    (["--require", "gpus>2"], "gpus=2"),
    (["--require", "feature=p2p"], "tensor-int8"),
    (["--require", "health", "--skip", "health"], "leave one out"),
    (["--tolerance", "5"], "report"),
    (["--force", "gpu-busy"], "gpu-in-use"),
])
def test_bad_options(sandbox, arguments, fix):
    assert fix in sandbox.gpuvm("verify", "--local", *arguments).fails(2, "usage")["fix"]


@pytest.mark.parametrize("met, unmet, code", [
    ("gpus=2", "gpus>=3", "requirement-unmet"),
    ("memory=6MiB", "memory=6.3MB", "requirement-unmet"),
    ("capability=6.1", "capability=7", "requirement-unmet"),
    ("cuda=12.4", "cuda=12.10", "driver-too-old"),
    ("feature=int8", "tensor", "requirement-unmet"),
    ("check=vector-add", "check=p2p", "requirement-unmet"),
])
def test_requirements(sandbox, met, unmet, code):
    outcome = sandbox.verify("--level", "quick", "--require", f"{met},{unmet}", gpus=2, faults="no-peers@1")
    assert [(check["metrics"]["requirement"], check["code"]) for check in outcome.json["checks"][-2:]] == [
        (met, None), (unmet, code)]
    assert outcome.codes == [code]


def test_requirements_add_nothing_to_a_missing_driver(sandbox):
    assert sandbox.verify("--require", "gpus=2,cuda=13", init=803).codes == ["driver-mismatch"]


def test_loopback_meets_no_requirement(sandbox):
    assert sandbox.verify("--check", "p2p", "--loopback", "--require", "check=p2p").codes == ["requirement-unmet"]


def test_a_run_with_only_skipped_checks_fails(sandbox):
    assert sandbox.verify("--check", "p2p").codes == ["nothing-proved"]


@pytest.fixture
def baseline(sandbox):
    """The options that compare a run with the report of two healthy GPUs."""
    sandbox.write("baseline.json", sandbox.verify(gpus=2).ok().out)
    return ["--baseline", sandbox.folder / "baseline.json"]


def test_a_slowdown_past_the_tolerance(sandbox, baseline):
    assert sandbox.verify(*baseline, gpus=2).ok().check("baseline")["metrics"]["rates"] == 2 * 9 + 1
    arguments = [*baseline, "--check", "compute"]
    slower = sandbox.verify(*arguments, gpus=2, faults="slow-compute@1")
    assert slower.causes == [("compute", B, "slower-than-baseline")]
    assert "fp32_gflops is 0.2294, 30% below 0.3277" in slower.json["findings"][0]["message"]
    sandbox.verify(*arguments, "--tolerance", "31%", faults="slow-compute").ok()
    assert sandbox.verify(*arguments, faults="slow-compute in-use").ok().check("baseline")["status"] == "skip"


def test_lost_peer_access_is_a_slowdown(sandbox, baseline):
    assert sandbox.verify(*baseline, "--level", "quick", gpus=2, faults="no-peers@1").causes == [
        ("p2p", B, "slower-than-baseline")]


def test_a_baseline_that_compares_nothing_fails(sandbox, baseline):
    sandbox.write("baseline.json", (sandbox.folder / "baseline.json").read_text().replace("CPU stand-in", "Other card"))
    assert sandbox.verify(*baseline).codes == ["baseline-mismatch"]


def test_a_baseline_of_the_first_release(sandbox):
    outcome = sandbox.verify("--baseline", TOP / "tests/stored/version-1/report.json", "--level", "quick",
                             faults="slow")
    assert outcome.causes == [("vector-add", A, "slower-than-baseline")]


@pytest.mark.parametrize("text, status, code", [
    ("PASS: 3 passed", 2, "bad-baseline"),
    (json.dumps({"schema": 1, "error": {}}), 2, "bad-baseline"),
    (json.dumps({"schema": 1, "checks": []}), 2, "bad-baseline"),
    (json.dumps({"schema": 1, "checks": [], "devices": [{"in_use": True}]}), 2, "bad-baseline"),
    (json.dumps({"schema": 2, "checks": []}), 3, "format-newer"),
])
def test_an_invalid_baseline_is_refused(sandbox, text, status, code):
    sandbox.write("report", text)
    sandbox.gpuvm("verify", "--local", "--baseline", sandbox.folder / "report").fails(status, code)


def test_junit(sandbox):
    path = sandbox.folder / "junit.xml"
    outcome = sandbox.verify("--junit", path, "--require", "gpus=1", faults="stuck-bit thermal")
    (suite,) = ElementTree.parse(path).getroot()
    assert [suite.get(name) for name in ("tests", "failures", "errors", "skipped")] == ["12", "1", "0", "3"]
    assert [case.get("classname") for case in suite] == [f"gpuvm.{check['name']}" for check in outcome.json["checks"]]
    (failed,) = suite.findall("testcase[failure]")
    assert (failed.get("name"), failed[0].get("type")) == (f"memory on {A}", "memory-corrupt")
    assert "fix: take the card out" in failed[0].text
    assert "[gpu-throttled]" in suite.find("testcase/system-err").text


def test_junit_has_errors_and_any_text(sandbox):
    path = sandbox.folder / "junit.xml"
    sandbox.gpuvm("verify", "<&\x1b\uffff>", "--junit", path).fails(2, "unknown-domain")
    assert "<&\\x1b?>" in ElementTree.parse(path).find("testsuite/testcase/error").get("message")
    sandbox.gpuvm("verify", "--local", "--junit", sandbox.folder / "absent/junit.xml").fails(2, "unwritable-file")


def test_a_kill_leaves_no_old_junit(sandbox):
    path = sandbox.folder / "junit.xml"
    sandbox.verify("--level", "quick", "--junit", path).ok()
    process = sandbox.start("verify", "--local", "--junit", path, env=stand_in(faults="hang"))
    wait_until(lambda: find_probe_processes(sandbox.folder))
    process.send_signal(signal.SIGKILL)
    finish(process)
    assert ElementTree.parse(path).getroot().get("errors") == "1"
    wait_until(lambda: not find_probe_processes(sandbox.folder) and not list((sandbox.folder / "tmp").iterdir()))


def test_junit_into_a_pipe(sandbox):
    path = sandbox.folder / "pipe"
    os.mkfifo(path)
    process = sandbox.start("verify", "--local", "--level", "quick", "--junit", path, env=stand_in())
    assert ElementTree.fromstring(path.read_bytes()).get("failures") == "0"
    finish(process).ok()
    assert path.is_fifo()


def test_summary_for_people(sandbox):
    outcome = sandbox.text("verify", "--local", "--check", "vector-add,memory,p2p",
                           env=stand_in(3, "stuck-byte@1 nvlink"))
    assert outcome.out.splitlines() == [
        "pass  vector-add  0000:01:00.0  262144 sums, 9 GB/s, 90% of peak",
        "fail  vector-add  0000:02:00.0  wrong-result; see memory on 0000:02:00.0",
        "pass  vector-add  0000:03:00.0  262144 sums, 9 GB/s, 90% of peak",
        "pass  memory      0000:01:00.0  6.0 MiB, 99.5% of the card, 9 GB/s, 90% of peak",
        "fail  memory      0000:02:00.0  memory-corrupt",
        "pass  memory      0000:03:00.0  6.0 MiB, 99.5% of the card, 9 GB/s, 90% of peak",
        "",
        "p2p: GB/s, us, link  to 0      to 1  to 2",
        "0 0000:01:00.0       -         fail  2 1.0 NV",
        "1 0000:02:00.0       fail      -     fail",
        "2 0000:03:00.0       2 1.0 NV  fail  -",
        "",
        "not tested: guest-pci, device-query, health, host-transfer, compute, concurrency, unified-memory, multi-gpu, "
        "burn: not asked for",
        "",
        "FAIL: 6 passed, 6 failed, 0 skipped"]
    assert outcome.err.startswith(f"error: memory on {B} found memory that does not hold its data [memory-corrupt]\n")
    assert outcome.err.count("error:") == 1


def test_progress_is_one_line_and_only_on_a_terminal(sandbox):
    command = f"{BUILD / 'gpuvm'} verify --local --level quick >/dev/null"
    shown = sandbox.run("script", "-qec", command, "/dev/null", env=stand_in()).ok().out.splitlines()
    assert any("[#####-----" in line and "[1/4] vector-add" in line for line in shown) and shown[-1].strip() == ""
    assert sandbox.run("sh", "-c", command, env=stand_in()).ok().err == ""
