"""`gpuvm run`: a job's output, files and exit status, and what its failures leave behind."""

import json
import os
import signal
from pathlib import Path

import pytest

from support.jobs import CARDS, template_xml
from support.libvirt import hostdev, mock_uri
from support.sandbox import faults, finish
from support.waiting import wait_until


def left_nothing(job_host, outcome):
    """Returns whether the job's lease and its temporary folder are gone."""
    domain = outcome.json["domain"]
    return job_host.leases() == [] and not (domain and Path("/tmp", domain).exists())


def test_output_files_and_status_pass_through(job_host):
    (job_host.work / "src/deep").mkdir(parents=True)
    (job_host.work / "src/deep/größe *.bin").write_bytes(payload := os.urandom(3 << 20))
    (job_host.work / "src/link").symlink_to("deep")
    (job_host.work / "tool").write_text('#!/bin/sh\nprintf "%s|" "$A" "$B" "${C-unset}"; cat src/link/*; echo bad >&2')
    (job_host.work / "tool").chmod(0o755)
    os.chown(job_host.work / "tool", 1234, 1234)
    job_host.sandbox.env["B"] = "passed on"
    job = job_host.start_text("-q", "--copy-in", ".", "--copy-out", "results/", "--result", "result.json",
                              "-e", "A=it's\n$x", "-e", "B", "-e", "C",
                              script="./tool; mkdir results; cp -a src results; exit 7")
    out, err = job.communicate(timeout=60)
    assert (job.returncode, err) == (7, b"bad\n")
    assert out == b"it's\n$x|passed on|unset|" + payload
    assert (job_host.work / "results/src/link/größe *.bin").read_bytes() == payload
    assert (job_host.guest / "tool").stat().st_uid == 0
    result = json.loads((job_host.work / "result.json").read_text())
    assert (result["status"], result["job_status"], result["phase"], result["error"]) == (7, 7, "done", None)
    assert [check["name"] for check in result["verify"]["checks"] if check["status"] == "pass"] == [
        "guest-pci", "device-query", "vector-add", "health"]
    assert job_host.leases() == []


@pytest.mark.parametrize("script, status", [("exit 255", 255), ("kill -9 $$", 137), ("exec absent", 127), ("cat", 0),
                                            ("sleep 20 & exit 3", 3), ("trap '' TERM; kill 0", 0)])
def test_the_status_is_the_jobs_own(job_host, script, status):
    outcome = job_host.run("-q", "--no-verify", script=f"echo out; {script}")
    assert (outcome.status, outcome.json["error"]) == (status, None)
    assert outcome.err.startswith("out\n") and left_nothing(job_host, outcome)


def test_output_comes_as_it_is_written(job_host):
    job = job_host.start_text("--no-verify", script="printf started; until [ -e go ]; do sleep 0.1; done")
    assert job.stdout.read(7) == b"started"
    (job_host.guest / "go").touch()
    assert job.wait(timeout=30) == 0


def test_arguments_after_two_dashes_belong_to_the_command(job_host):
    command = ["printf", "[%s]", "--json", "", "--", "-q"]
    outcome = job_host.sandbox.text("run", "base", *job_host.login, "--no-verify", "--", *command)
    assert outcome.ok().out == "[--json][][--][-q]"


def test_a_lost_connection_is_gpuvms_failure(job_host):
    outcome = job_host.run("--no-verify", "--copy-out", "log", script="touch log; kill -9 $PPID")
    outcome.fails(125, "guest-unreachable")
    assert (job_host.work / "log").exists()
    assert outcome.json["phase"] == "run" and left_nothing(job_host, outcome)


def test_a_time_out_still_copies_out(job_host):
    outcome = job_host.run("--no-verify", "--timeout", "4s", "--copy-out", "log", "--copy-out", "absent",
                           script="echo so far >log; while echo; do sleep 0.1; done")
    outcome.fails(124, "timeout")
    assert (job_host.work / "log").read_text() == "so far\n"
    assert outcome.codes[-2:] == ["timeout", "result-missing"] and left_nothing(job_host, outcome)


def test_a_reader_that_stalls_does_not_hold_up_the_time_out(job_host):
    job = job_host.start_text("--no-verify", "--timeout", "3s", script="yes")
    assert job.wait(timeout=30) == 124
    assert job_host.leases() == []


def test_a_link_out_of_the_folder_is_left_out(job_host):
    outcome = job_host.run("--no-verify", "--copy-out", "out",
                           script="mkdir out; ln -s /etc out/etc; touch out/fine").ok()
    assert os.listdir(job_host.work / "out") == ["fine"] and "not-copied" in outcome.codes


def test_files_that_cannot_be_copied_fail_a_job_that_passed(job_host):
    (job_host.work / "out").touch()
    options = ["--no-verify", "--copy-out", "out/a"]
    outcome = job_host.run(*options, script="mkdir -p out; touch out/a")
    outcome.fails(125, "copy-failed")
    assert (outcome.json["phase"], outcome.json["job_status"]) == ("copy-out", 0)
    assert job_host.run(*options, script="exit 2").status == 2

    (job_host.work / "large").write_bytes(bytes(1 << 20))
    (job_host.guest / "large/folder").mkdir(parents=True)
    assert "large" in job_host.run("--no-verify", "--copy-in", "large").fails(125, "copy-failed")["message"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_signal_ends_the_job_and_leaves_nothing(job_host, number):
    job = job_host.start("--keep-for", "1h", script="touch begun; while echo; do sleep 0.1; done")
    wait_until((job_host.guest / "begun").exists)
    job.send_signal(number)
    outcome = finish(job)
    assert outcome.status == (125 if number == signal.SIGTERM else -number)
    assert outcome.json["error"]["code"] == "interrupted" and left_nothing(job_host, outcome)


def test_a_job_that_was_killed_outright_is_reclaimed(job_host):
    result = job_host.work / "result.json"
    result.write_text("an earlier pass")
    job = job_host.start("--result", result, script="touch begun; while echo; do sleep 0.1; done")
    wait_until((job_host.guest / "begun").exists)
    assert not job_host.sandbox.gpuvm("recover").ok().json["changed"]
    held = job_host.sandbox.gpuvm("list").json["gpus"][0]
    assert (held["job"]["state"], held["job"]["user"], held["job"]["for"]) == ("running", "root", "base")
    assert held["domain"] in job_host.sandbox.gpuvm("attach", "base", CARDS[0]).fails(4, "gpu-taken")["message"]

    os.kill(held["job"]["pid"], signal.SIGKILL)
    finish(job).fails(125, "work-interrupted")
    assert json.loads(result.read_text())["status"] == 125
    assert job_host.sandbox.gpuvm("list").json["gpus"][0]["job"]["state"] == "ended"
    assert job_host.sandbox.gpuvm("recover", "-c", "test:///default").ok().codes == ["cleanup-failed"]
    assert job_host.sandbox.gpuvm("recover", "--dry-run").ok().actions == ["reclaim"] and len(job_host.leases()) == 1
    for choice in (CARDS, ["--count", "4"]):
        assert job_host.sandbox.gpuvm("attach", "base", *choice, "--dry-run").ok().actions[0] == "reclaim"
    assert job_host.sandbox.gpuvm("recover").ok().actions == ["reclaim"]
    assert job_host.leases() == [] and not Path("/tmp", held["domain"]).exists()


@pytest.mark.parametrize("rule, phase, code", [("define:1:fail", "clone", "define-failed"),
                                               ("define:2:fail", "boot", "define-failed"),
                                               ("start:1:fail", "boot", "start-failed")])
def test_a_failure_on_the_way_leaves_nothing(job_host, rule, phase, code):
    outcome = job_host.run(env=faults(rule))
    outcome.fails(125, code)
    assert outcome.json["phase"] == phase and left_nothing(job_host, outcome)


@pytest.mark.parametrize("options, code", [
    (["--count", "5"], "too-few-gpus"), (["--count", "none"], "usage"), (["--bogus"], "usage"),
    (["--env", "1=2"], "usage"), (["--copy-in", "absent"], "unreadable-file"), (["--copy-out", "/"], "usage"),
    (["--no-verify", "--level", "stress"], "usage"), (["--config", "absent"], "unreadable-file"),
    (["-c", "test:///default"], "unknown-domain")])
def test_every_failure_of_gpuvms_is_125_and_in_the_result(job_host, options, code):
    job_host.run("--result", "result.json", *options).fails(125, code)
    assert json.loads((job_host.work / "result.json").read_text())["error"]["code"] == code
    assert not job_host.guest.exists()


def test_a_result_that_cannot_be_written_is_known_before_the_job(job_host):
    job_host.run("--result", "absent/result.json").fails(125, "unwritable-file")
    assert not job_host.guest.exists()


def test_a_template_must_be_fit_to_copy(job_host):
    job_host.sandbox.gpuvm("run", "busy", "--", "true").fails(125, "template-unfit")
    assert "pool-define-as" in job_host.sandbox.gpuvm("run", "base", "--", "true").fails(125, "no-storage-pool")["fix"]
    mock_uri(job_host.sandbox.folder, template_xml(devices=hostdev(0x41)))
    assert "gpuvm detach base" in job_host.run().fails(125, "template-unfit")["fix"]


def test_a_dry_run_explains_the_choice(job_host):
    outcome = job_host.sandbox.text("run", "base", *job_host.login, "--count", "2", "--dry-run").ok()
    assert f"with {CARDS[0]}, {CARDS[1]}" in outcome.out and "why: " in outcome.out
    assert not job_host.state.exists()
