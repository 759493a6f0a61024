"""How a job ends: output that cannot be written, cancellation, the state of its cards, and its progress lines."""

import json
import os
import re
import shlex
import signal
import subprocess
import time

import pytest

from support.jobs import CARDS, template_xml
from support.libvirt import mock_uri
from support.outcome import BUILD
from support.sandbox import faults, finish
from support.waiting import wait_until

LOOP = "touch begun; while sleep 0.1; do :; done"


def in_shell(job_host, line, *options, script):
    """Runs the bash command `line`, in which "$@" is the job's command line."""
    job = [BUILD / "gpuvm", *job_host.arguments(["--no-verify", *options], script)]
    return job_host.sandbox.run("bash", "-c", line, "bash", *job, cwd=job_host.work)


def read_result(job_host):
    return json.loads((job_host.work / "r.json").read_text())


@pytest.mark.parametrize("redirection, script", [(">/dev/full", "echo out"), ("2>/dev/full", "echo out >&2"),
                                                 ("| head -n 1", "yes"), ("2>&1 | head -n 9", "yes >&2")])
def test_output_that_cannot_be_written_fails_the_job(job_host, redirection, script):
    outcome = in_shell(job_host, f'"$@" {redirection}; exit ${{PIPESTATUS[0]}}', "--result", "r.json", "--copy-out",
                       "log",
                       script=f"touch log; {script}")
    assert (outcome.status, read_result(job_host)["error"]["code"]) == (125, "unwritable-file")
    assert (job_host.work / "log").exists() and job_host.leases() == []


def test_a_report_that_cannot_be_written_fails_a_job_that_passed(job_host):
    assert in_shell(job_host, '"$@" >/dev/full', "--json", script="true").status == 125
    assert in_shell(job_host, '"$@" >/dev/full', script="true").status == 0


def test_a_blocked_standard_error_does_not_keep_the_cards(job_host):
    job = job_host.start_text("--no-verify", "--timeout", "4s", script="touch begun; yes >&2")
    wait_until((job_host.guest / "begun").exists)
    wait_until(lambda: job_host.leases() == [])
    job.communicate(timeout=30)
    assert job.returncode == 124


def start_in_work(job_host, *options, script):
    """Starts a job with --json in the work folder, and returns the running process."""
    command = job_host.sandbox.command("env", "--default-signal=INT", BUILD / "gpuvm", "--json",
                                       *job_host.arguments(["--no-verify", *options], script))
    return subprocess.Popen(command, env=job_host.sandbox.env, cwd=job_host.work, stdout=subprocess.PIPE,
                            stderr=subprocess.PIPE,
                            text=True)


@pytest.mark.parametrize("number, wrapper", [(signal.SIGTERM, ""), (signal.SIGINT, "timeout 60")])
def test_a_cancelled_job_ends_its_command_and_brings_its_results(job_host, number, wrapper):
    script = f"trap 'trap : TERM; echo bye; echo partial >report; exit' TERM; {LOOP}"
    job = start_in_work(job_host, "--copy-out", "report", script=f"exec {wrapper} sh -c {shlex.quote(script)}")
    wait_until((job_host.guest / "begun").exists)
    job.send_signal(number)
    job.send_signal(number)  # timeout(1) also sends its signal twice.
    outcome = finish(job)
    outcome.fails(125, "interrupted")
    assert (job_host.work / "report").read_text() == "partial\n" and "bye\n" in outcome.err
    assert outcome.codes.count("interrupted") == 1 and job_host.leases() == []


def test_a_command_that_ignores_sigterm_is_killed(job_host):
    script = f"trap '' TERM; echo $$ >pid; {LOOP}"
    outcome = job_host.run("--no-verify", "--timeout", "4s", "--copy-out", "pid", script=script)
    outcome.fails(124, "timeout")
    wait_until(lambda: not os.path.exists(f"/proc/{int((job_host.work / 'pid').read_text())}/cwd"))


def pause_copies_out(job_host):
    """Makes the guest's tar create the file "packing" when it starts to pack, and then wait for the file "go"."""
    job_host.sandbox.write("bin/tar", f"""#!/bin/sh
        case " $* " in *" -c"*) touch {job_host.work}/packing ;; esac
        while [ -e {job_host.work}/packing ] && [ ! -e {job_host.work}/go ]; do sleep 0.1; done
        exec /bin/tar "$@"
    """)
    (job_host.sandbox.folder / "bin/tar").chmod(0o755)
    login = job_host.sandbox.folder / "login"
    login.write_text(f"PATH={job_host.sandbox.folder}/bin:$PATH\n{login.read_text()}")


def test_a_job_that_passes_just_before_its_time_out_keeps_its_results(job_host):
    pause_copies_out(job_host)
    began = time.monotonic()
    job = start_in_work(job_host, "--timeout", "4s", "--copy-out", "report", script="echo whole >report")
    wait_until((job_host.work / "packing").exists)
    time.sleep(max(began + 5.5 - time.monotonic(), 0))
    (job_host.work / "go").touch()
    assert finish(job).status == 0 and (job_host.work / "report").read_text() == "whole\n"


@pytest.mark.parametrize("signals", [[signal.SIGTERM], [signal.SIGTERM, signal.SIGTERM], [signal.SIGKILL]])
def test_only_a_second_signal_or_a_kill_ends_the_copy(job_host, signals):
    pause_copies_out(job_host)
    job = start_in_work(job_host, "--copy-out", "report", script="echo whole >report")
    wait_until((job_host.work / "packing").exists)
    for number in signals:
        job.send_signal(number)
        time.sleep(1)
    goes_on = signals == [signal.SIGTERM]
    if not goes_on:
        wait_until(lambda: job_host.leases() == [])
    (job_host.work / "go").touch()
    assert finish(job).json["error"]["code"] == "interrupted"
    assert (job_host.work / "report").exists() == goes_on


def test_no_health_is_read_after_a_signal_that_follows_a_time_out(job_host):
    pause_copies_out(job_host)
    command = job_host.arguments(["--json", "--timeout", "4s", "--copy-out", "begun"], LOOP)
    job = subprocess.Popen(job_host.sandbox.command(BUILD / "gpuvm", *command), env=job_host.sandbox.env,
                           cwd=job_host.work,
                           stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    wait_until((job_host.work / "packing").exists)
    job.terminate()
    time.sleep(0.5)
    (job_host.work / "go").touch()
    outcome = finish(job)
    outcome.fails(124, "timeout")
    assert outcome.json["health_after"] is None and (job_host.work / "begun").exists()


def test_each_phase_has_a_line_without_a_terminal(job_host):
    first = job_host.start("--count", "4", script="touch begun; until [ -e go ]; do sleep 0.1; done")
    wait_until((job_host.guest / "begun").exists)
    (job_host.work / "in").touch()
    job = job_host.start_text("--wait", "1m", "--copy-in", "in", "--copy-out", "out",
                              script="touch out; printf 'no end of line' >&2; exit 3")
    queued = job.stderr.readline().decode()
    (job_host.guest / "go").touch()
    holder = finish(first).json["domain"]
    assert re.fullmatch(rf"gpuvm: queued as \S+, first in line, behind {holder} \(root\)\n", queued)
    out, err = job.communicate(timeout=60)
    assert out == b"" and re.fullmatch(
        rf"gpuvm: {queued.split()[3].rstrip(',')} has {CARDS[0]}; booting a copy of 'base'\n"
        r"gpuvm: booted in \S+ s, at 127.0.0.1\n"
        rf"gpuvm: verified {CARDS[0]} in \S+ s\n"
        r"gpuvm: copying files in\n"
        r"gpuvm: running the command\n"
        r"no end of line\n"
        r"gpuvm: the command exited with 3 after \S+ s\n"
        r"gpuvm: copying results out\n"
        r"gpuvm: finished with status 3\n", err.decode()), err
    assert in_shell(job_host, '"$@"', "-q", script="true").ok().err == ""


def test_a_variable_that_is_not_set_is_named(job_host):
    outcome = job_host.run("--no-verify", "-e", "SET", "-e", "UNSET", "-e", "EMPTY=", env={"SET": ""}).ok()
    assert [finding["message"] for finding in outcome.json["findings"] if finding["code"] == "env-unset"] == [
        "--env UNSET passes nothing on; no variable of that name is set"]


def first_card_config_path(job_host):
    """Returns the path of the first card's PCI configuration space."""
    return job_host.sandbox.folder / "sys/bus/pci/devices" / CARDS[0] / "config"


@pytest.mark.parametrize("command_register, calls", [(0x07, "shutdown\ndestroy\n"), (0x03, "destroy\n")])
def test_a_guest_whose_driver_has_the_card_is_asked_to_shut_down_first(job_host, command_register, calls):
    first_card_config_path(job_host).write_bytes(bytes([0, 0, 0, 0, command_register]) + bytes(59))
    rules = "shutdown:1:!echo shutdown >>calls;destroy:1:!echo destroy >>calls"
    assert job_host.run("--no-verify", env=faults(rules)).ok().json["quarantined"] == []
    assert (job_host.work / "calls").read_text() == calls


def test_a_card_that_does_not_answer_after_the_job_is_quarantined(job_host):
    (job_host.work / "ones").write_bytes(b"\xff" * 64)
    outcome = job_host.run("--no-verify", env=faults(f"destroy:1:!cp ones {first_card_config_path(job_host)}")).ok()
    assert [(card["address"], card["code"]) for card in outcome.json["quarantined"]] == [(CARDS[0], "gpu-dead")]
    assert "quarantined" in outcome.codes and job_host.leases() == []
    assert [card["address"] for card in job_host.sandbox.gpuvm("quarantine", "list").json["gpus"]] == [CARDS[0]]


def test_a_card_that_died_under_a_killed_job_is_quarantined(job_host):
    job = job_host.start(script="touch begun; while echo; do sleep 0.1; done")
    wait_until((job_host.guest / "begun").exists)
    os.kill(job_host.leases()[0]["pid"], signal.SIGKILL)
    finish(job)
    first_card_config_path(job_host).write_bytes(b"\xff" * 64)
    assert job_host.sandbox.gpuvm("recover").ok().codes == ["quarantined"]


def test_a_storage_pool_with_too_little_space_takes_no_job(job_host):
    pool = job_host.sandbox.folder / "pool"
    pool.mkdir()
    mock_uri(job_host.sandbox.folder, template_xml(),
             f"<pool type='dir'><name>default</name><target><path>{pool}</path></target></pool>")
    fill = f'mount -t tmpfs -o size=10M none {pool} && fallocate -l {{}}K {pool}/guest.img && "$@"'
    error = in_shell(job_host, fill.format(9800), "--json", script="true").fails(125, "pool-full")
    assert "440 KiB free, and jobs leave 512 KiB" in error["message"] and job_host.leases() == []
    in_shell(job_host, fill.format(9700), "--json", "--dry-run", script="true").ok()
    in_shell(job_host, fill.format(9800), "--json", "--dry-run", "--min-free", "0", script="true").ok()
    in_shell(job_host, fill.format(1), "--json", "--min-free", "1G", script="true").fails(125, "pool-full")
    job_host.run("--min-free", "10").fails(125, "usage")
