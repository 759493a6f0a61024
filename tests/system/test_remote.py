"""Two sandboxes: one without a GPU, where gpuvm is typed, and a host that it reaches through a real sshd."""

import json
import os
import signal
from pathlib import Path

import pytest

from support.jobs import CARDS
from support.libvirt import domain_xml
from support.outcome import BUILD, TOP
from support.sandbox import Sandbox, finish
from support.sshd import Sshd
from support.waiting import wait_until


class Desk:
    def __init__(self, fleet):
        self.box = Sandbox(fleet.box.folder / "desk")
        self.box.add_device("0000:99:00.0")
        self.bin = fleet.box.folder / "bin"
        self.bin.mkdir()
        (self.bin / "gpuvm").symlink_to(BUILD / "gpuvm")
        self.sshd = Sshd(fleet.box, "host")
        self.sshd.start(f'ForceCommand PATH={self.bin}:/usr/bin:/bin; eval "$SSH_ORIGINAL_COMMAND"')
        self.uri = (f"test+ssh://root@127.0.0.1:{self.sshd.port}{fleet.box.folder}/node.xml"
                    f"?keyfile={self.sshd.key}&known_hosts={self.box.folder}/known_hosts")
        self.box.env["LIBVIRT_DEFAULT_URI"] = self.uri

    def gpuvm(self, *arguments, **options):
        return self.box.gpuvm(*arguments, cwd=self.box.folder, **options)

    def install(self, script):
        (self.bin / "gpuvm").unlink()
        (self.bin / "gpuvm").write_text(f"#!/bin/sh\n{script}\n")
        (self.bin / "gpuvm").chmod(0o755)


def travelling_folders():
    return {*Path("/tmp").glob("gpuvm-forwarded.*"), *Path("/tmp").glob("gpuvm-ssh.*")}


@pytest.fixture
def desk(fleet):
    before = travelling_folders()
    desk = Desk(fleet)
    yield desk
    wait_until(lambda: travelling_folders() <= before)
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
    assert (desk.box.folder / "out/note").stat().st_mtime_ns % 10**9 != 0
    outcome = desk.gpuvm(*fleet.arguments(options, 'echo $SECRET; cp -r in out; exit 9'), env={"SECRET": "mine"})
    assert (outcome.status, outcome.err) == (9, "mine\n")
    assert (desk.box.folder / "out/note").read_text() == "hello"
    assert json.loads((desk.box.folder / "result.json").read_text()) == outcome.json


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_stop_reaches_that_host(desk, fleet, number):
    job = desk.box.start(*fleet.arguments(["--no-verify"], "touch begun; while echo; do sleep 0.1; done"))
    wait_until((fleet.guest / "begun").exists)
    before = travelling_folders()
    job.send_signal(number)
    outcome = finish(job)
    wait_until(lambda: fleet.leases() == [])
    if number == signal.SIGTERM:
        outcome.fails(125, "interrupted")
    for folder in travelling_folders() & before:
        if number == signal.SIGKILL and folder.name.startswith("gpuvm-ssh."):
            wait_until(lambda: os.listdir(folder) == [])
            folder.rmdir()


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
