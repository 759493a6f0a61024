"""Commands that are typed on a machine without a GPU, and forwarded through a real sshd to the host with the cards."""

import json
import os
import signal
import time
from pathlib import Path

import pytest

from support.desk import Desk
from support.jobs import CARDS
from support.libvirt import domain_xml
from support.outcome import BUILD, TOP
from support.sandbox import finish
from support.waiting import wait_until


def temporary_folders(fleet):
    """Returns the folders that forwarded commands have made in /tmp, on either machine."""
    tmp = fleet.box.folder / "private-tmp"
    return {*tmp.glob("gpuvm-forwarded.*"), *tmp.glob("gpuvm-ssh.*")}


@pytest.fixture
def desk(fleet):
    """The machine where gpuvm is typed. After the test, gpuvm must have left no temporary folder and no state there."""
    fleet.box.use_private_tmp(fleet.box.folder / "private-tmp")
    desk = Desk(fleet)
    desk.box.use_private_tmp(fleet.box.folder / "private-tmp")
    yield desk
    wait_until(lambda: not temporary_folders(fleet))
    desk.sshd.stop()
    assert not (desk.box.folder / "var/lib/gpuvm").exists()


def test_commands_act_on_that_host(desk, fleet):
    assert [gpu["address"] for gpu in desk.gpuvm("list").ok().json["gpus"]] == CARDS
    assert desk.gpuvm("attach", "base", "41:00").ok().actions == ["define"]
    desk.gpuvm("attach", "base", "99:00").fails(2, "unknown-device")
    desk.gpuvm("quarantine", "add", "42:00", "--reason", "-it's \"$HOME\"; x").ok()
    assert fleet.box.gpuvm("quarantine").json["gpus"][0]["reason"] == "-it's \"$HOME\"; x"


def test_local_files_travel(desk, fleet):
    desk.box.write("pools.json", '{"pools": {"last": ["44:00.0"]}}')
    chosen = desk.gpuvm("--config", "pools.json", "attach", "base", "--pool", "last").ok()
    assert chosen.json["gpus"][0]["address"] == CARDS[3]
    assert "<hostdev" in desk.gpuvm("render", "-", "41:00", input=domain_xml()).ok().json["xml"]
    desk.gpuvm("list", "--state-dir", "state").fails(2, "usage")
    desk.gpuvm("render", "absent.xml", "41:00").fails(2, "unreadable-file")

    desk.gpuvm("verify", "busy", *fleet.login, "--level", "quick", "--junit", "junit.xml").ok()
    assert "vector-add" in (desk.box.folder / "junit.xml").read_text()
    assert json.loads(next(fleet.state.glob("guest-*.json")).read_text()).get("identity") is None


def test_a_job_gets_and_gives_local_files(desk, fleet):
    desk.box.write("in/note", "hello")
    options = ["--copy-in", "in", "--copy-out", "out", "--result", "result.json", "-e", "SECRET", "-e", "UNSET"]
    desk.box.write("out/note", "older")
    desk.gpuvm(*fleet.arguments(["--copy-in", "out", "--copy-out", "out", "--count", "9"], "true")).fails(
        125, "too-few-gpus")
    outcome = desk.gpuvm("-q", *fleet.arguments(options, 'echo $SECRET; cp -r in out; exit 9'),
                         env={"SECRET": "mine"})
    assert (outcome.status, outcome.err) == (9, "mine\n")
    assert (desk.box.folder / "out/note").read_text() == "hello"
    assert json.loads((desk.box.folder / "result.json").read_text()) == outcome.json


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_stop_reaches_that_host(desk, fleet, number):
    job = desk.box.start(*fleet.arguments(["--no-verify"], "touch begun; while echo; do sleep 0.1; done"))
    wait_until((fleet.guest / "begun").exists)
    before = temporary_folders(fleet)
    assert before
    job.send_signal(number)
    outcome = finish(job)
    wait_until(lambda: fleet.leases() == [])
    if number == signal.SIGTERM:
        outcome.fails(125, "interrupted")
    for folder in temporary_folders(fleet) & before:
        if number == signal.SIGKILL and folder.name.startswith("gpuvm-ssh."):
            wait_until(lambda: os.listdir(folder) == [])
            folder.rmdir()


def test_a_variable_that_is_unset_here_is_not_taken_from_that_host(desk, fleet):
    desk.install(f'THEIRS=secret exec {BUILD}/gpuvm "$@"')
    outcome = desk.gpuvm(*fleet.arguments(["--no-verify", "-e", "THEIRS"], 'echo "[${THEIRS-unset}]"')).ok()
    assert "[unset]" in outcome.err and "env-unset" in outcome.codes


def test_a_failed_last_hop_is_in_the_outcome(desk, fleet):
    desk.box.write("out/clash/older", "")
    options = ["--no-verify", "--copy-out", "out", "--result", "result.json"]
    outcome = desk.gpuvm(*fleet.arguments(options, "mkdir -p out; touch out/clash out/fine"))
    assert "out/clash" in outcome.fails(125, "copy-failed")["message"]
    assert (outcome.json["status"], outcome.json["job_status"], outcome.json["phase"]) == (125, 0, "copy-out")
    assert json.loads((desk.box.folder / "result.json").read_text()) == outcome.json
    assert (desk.box.folder / "out/fine").exists()
    text = desk.box.text(*fleet.arguments(options, "true"), cwd=desk.box.folder)
    assert text.status == 125 and "out/clash" in text.err


def test_a_report_that_does_not_come_back_is_a_failure(desk):
    desk.install(f'case $1 in --version) exec {BUILD}/gpuvm "$@";; esac; echo "{{}}"')
    desk.gpuvm("verify", "busy", "--junit", "junit.xml").fails(2, "unwritable-file")
    desk.gpuvm("run", "base", "--", "true").fails(125, "work-interrupted")


def test_a_closed_pipe_ends_the_job_there(desk, fleet):
    options = ["--no-verify", "--copy-out", "log", "--result", "result.json"]
    job = desk.start_text(*fleet.arguments(options, "touch log; yes"))
    assert job.stdout.readline() == b"y\n"
    job.stdout.close()
    assert job.wait(timeout=60) == 125 and b"closed the pipe" in job.stderr.read()
    assert json.loads((desk.box.folder / "result.json").read_text())["error"]["code"] == "unwritable-file"
    assert fleet.leases() == [] and (desk.box.folder / "log").exists()


def test_output_that_cannot_be_written_is_a_failure(desk, fleet):
    with open("/dev/full", "w") as full:
        assert desk.start_text(*fleet.arguments(["--no-verify"], "echo lost"), stdout=full).wait(timeout=60) == 125
        assert desk.start_text("--json", *fleet.arguments(["--no-verify"], "true"), stdout=full).wait(timeout=60) == 125
        assert desk.start_text("list", stdout=full).wait(timeout=60) != 0
    listing = desk.start_text("list")
    listing.stdout.close()
    assert listing.wait(timeout=60) == 0


@pytest.mark.slow
def test_a_reader_that_stalls_does_not_hold_up_the_time_out(desk, fleet):
    assert desk.start_text(*fleet.arguments(["--no-verify", "--timeout", "3s"], "yes")).wait(timeout=60) == 124


def test_a_cancelled_jobs_results_come_home(desk, fleet):
    arguments = fleet.arguments(["--no-verify", "--copy-out", "log"], "echo so far >log; sleep 60")
    job = desk.start_text("--json", *arguments, text=True)
    wait_until((fleet.guest / "log").exists)
    job.terminate()
    outcome = finish(job)
    outcome.fails(125, "interrupted")
    assert (desk.box.folder / "log").read_text() == "so far\n" and outcome.codes.count("interrupted") == 1


def test_a_second_signal_ends_the_copy_there(desk, fleet):
    endless_tar = (f'#!/bin/sh\n[ "$1" = -c ] || exec /bin/tar "$@"\ntouch {fleet.work}/copying\n'
                   "while echo >&2; do sleep 0.1; done")
    fleet.box.write("slow/tar", endless_tar)
    (fleet.box.folder / "slow/tar").chmod(0o755)
    fleet.box.write("login", f"PATH={fleet.box.folder}/slow:$PATH\n" + (fleet.box.folder / "login").read_text())
    job = desk.start_text("--json", *fleet.arguments(["--no-verify", "--copy-out", "log"], "touch log; sleep 60"),
                          text=True)
    wait_until((fleet.guest / "log").exists)
    job.terminate()
    wait_until((fleet.work / "copying").exists)
    time.sleep(0.5)
    assert job.poll() is None
    job.terminate()
    finish(job).fails(125, "interrupted")
    wait_until(lambda: fleet.leases() == [], seconds=20)


def test_a_host_whose_key_is_not_known_gets_nothing(desk, fleet):
    desk.known_hosts.unlink()
    error = desk.gpuvm(*fleet.arguments(["-e", "HOME"], "true")).fails(125, "libvirt-unreachable")
    assert "is not known" in error["message"] and f"ssh -p {desk.sshd.port} 127.0.0.1" in error["fix"]
    assert not desk.known_hosts.exists() and "Accepted" not in (desk.sshd.folder / "sshd.log").read_text()

    desk.known_hosts.write_text(f"* {(fleet.box.folder / 'host_key.pub').read_text()}")
    assert "not the known one" in desk.gpuvm("list").fails(7, "libvirt-unreachable")["message"]


def test_the_users_own_host_key_checking_applies(desk):
    desk.known_hosts.unlink()
    desk.gpuvm("list", "-c", desk.uri + "&no_verify=1").ok()
    desk.known_hosts.unlink()
    (desk.box.folder / "etc/ssh").unlink()
    desk.box.write("etc/ssh/ssh_config", "StrictHostKeyChecking accept-new\n")
    desk.gpuvm("list").ok()
    assert desk.known_hosts.exists()


def test_a_missing_or_older_gpuvm_is_said_plainly(desk):
    desk.install("echo gpuvm 0.1.0")
    assert "0.1.0, which is older" in desk.gpuvm("list").fails(3, "remote-outdated")["message"]
    desk.install("echo 'libvirt.so.0: no such file' >&2; exit 127")
    assert "libvirt.so.0" in desk.gpuvm("list").fails(3, "remote-outdated")["message"]
    if not any(Path(folder, "gpuvm").exists() for folder in ("/usr/bin", "/usr/local/bin")):
        (desk.bin / "gpuvm").unlink()
        assert "has no gpuvm" in desk.gpuvm("list").fails(3, "remote-outdated")["message"]


def test_a_host_that_is_out_of_reach(desk):
    desk.sshd.stop()
    assert "refused" in desk.gpuvm("list").fails(7, "libvirt-unreachable")["message"]
    desk.gpuvm("run", "base", "--result", "result.json", "--", "true").fails(125, "libvirt-unreachable")
    assert json.loads((desk.box.folder / "result.json").read_text())["status"] == 125
    desk.gpuvm("verify", "busy", "--junit", "junit.xml").fails(7, "libvirt-unreachable")
    assert "did not finish" in (desk.box.folder / "junit.xml").read_text()
    desk.gpuvm("list", "--host-file", TOP / "configs/host.json").fails(3, "remote-unsupported")
    desk.gpuvm("render", "-", "81:00", "--host-file", TOP / "configs/host.json", input=domain_xml()).ok()
    desk.gpuvm("verify", "--local", "-c", "qemu+tcp://127.0.0.1:1/system").fails(3, "remote-unsupported")
    desk.gpuvm("list", "-c", "qemu+ssh://-oProxyCommand=x/system").fails(2, "usage")
    desk.gpuvm("list", "-c", desk.uri + "&command=x").fails(3, "remote-unsupported")
