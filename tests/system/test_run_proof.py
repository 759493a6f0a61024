"""A job sends nothing to a machine until that machine has shown the job's mark, which proves that it is the guest."""

import os
import signal
import subprocess

import pytest

from support.marked_guest import OTHER_JOB, MarkedGuest
from support.sandbox import finish
from support.waiting import processes, wait_until

OTHER_MARK = f"gpuvm-job-{OTHER_JOB}"
WAIT_FOR_GO = "echo result >out; until [ -e go ]; do echo; sleep 0.1; done"


@pytest.fixture
def guest(job_host):
    return MarkedGuest(job_host)


def test_the_jobs_own_guest_is_used_through_one_connection(job_host, guest):
    guest.use_address_from_libvirt()
    job_host.run("--no-verify", "--copy-out", "out", script="touch out").ok()
    assert len(guest.sessions) > 1 and len(set(guest.sessions)) == 1


@pytest.mark.parametrize("mark, is_named, cause", [(OTHER_MARK, False, "another job"), ("pc-q35-7.2", False, "no job"),
                                                   (OTHER_MARK, True, "another job")])
def test_a_machine_without_the_jobs_mark_is_left_untouched(job_host, guest, mark, is_named, cause):
    guest.show_mark(mark)
    guest.write("root/.profile", 'tee -a /fake/heard | sh -c "$0"; exit')
    if not is_named:
        guest.use_address_from_libvirt()
    (job_host.work / "file").touch()
    outcome = job_host.run("--no-verify", "--boot-timeout", "1ms", "--copy-in", "file", "-e", "TOKEN=secret")
    assert cause in outcome.fails(125, "wrong-guest")["message"] and "waiting for the right machine" in outcome.err
    heard = guest.read("fake/heard")
    assert "chassis_version" in heard
    assert not [word for word in ("secret", "mkdir", "systemctl", "rmmod", outcome.json["domain"]) if word in heard]
    assert not guest.work.exists()


def test_the_job_waits_for_its_own_guest_and_forgets_the_other_machines_host_key(job_host, guest, sshd):
    guest.show_mark(OTHER_MARK)
    guest.use_address_from_libvirt()
    job = job_host.start(script="touch ran")
    wait_until(lambda: guest.read("sys/class/dmi/id/chassis_version") == OTHER_MARK)
    sshd.new_host_key()  # sshd reads its host key again for each connection.
    guest.show_mark(None)
    finish(job).ok()
    assert (guest.work / "ran").exists()


def kill_master(job_host):
    """Kills the ssh process that holds the job's shared connection."""
    folder = f"ControlPath=/tmp/gpuvm-job-{next(job_host.state.glob('lease-*.json')).stem[len('lease-'):][:13]}/ssh"
    [master] = processes(lambda process: {folder, "ControlMaster=yes"} <= set(
        (process / "cmdline").read_text().split("\0")))
    os.kill(master, signal.SIGKILL)


@pytest.mark.parametrize("mark, is_copied", [(None, True), (OTHER_MARK, False), ("", False)])
def test_after_a_lost_connection_the_guest_shows_its_mark_again(job_host, guest, mark, is_copied):
    job = job_host.start_text("--no-verify", "--copy-out", "out", script=WAIT_FOR_GO)
    wait_until((guest.work / "out").exists)
    if mark is not None:
        guest.show_mark(mark)
    kill_master(job_host)
    try:
        job.communicate(timeout=60)
    finally:
        (guest.work / "go").touch()
    assert (job.returncode, (job_host.work / "out").exists()) == (125, is_copied)
    assert len(set(guest.sessions)) >= 2


def test_a_step_that_cannot_use_the_shared_connection_opens_none_of_its_own(job_host, guest, sshd):
    config = sshd.folder / "sshd_config"
    sshd.stop()
    sshd.start("MaxSessions 1\n" + config.read_text().strip().splitlines()[0])
    assert "MaxSessions" in job_host.run("--no-verify", script="touch ran").fails(125, "guest-unreachable")["message"]
    assert len(guest.sessions) == 1 and not (guest.work / "ran").exists()


@pytest.mark.parametrize("options", [["ControlPath=none"], ["ControlPath={}", "ControlMaster=auto"]])
def test_ssh_options_cannot_bypass_the_checked_connection(sandbox, job_host, guest, sshd, options):
    socket = sandbox.folder / "users-socket"
    with subprocess.Popen(["ssh", *map(str, sshd.login), "-o", "StrictHostKeyChecking=no", "-NMS", socket,
                           "127.0.0.1"], stderr=subprocess.DEVNULL) as users_master:
        try:
            wait_until(socket.exists)
            job_host.run("--no-verify", *(f"--ssh-option={option.format(socket)}" for option in options)).ok()
        finally:
            users_master.terminate()
    assert len(set(guest.sessions)) == 1
    assert (sshd.folder / "sshd.log").read_text().count("Accepted publickey") == 2


@pytest.mark.parametrize("option", ["--jump=", "--ssh-option=ProxyJump="])
def test_the_steps_follow_the_login_through_a_jump_host(job_host, guest, sshd, option):
    with sshd.ssh_config.open("a") as config:
        config.write(f"Host jump\nHostName localhost\nIdentityFile {sshd.key}\nStrictHostKeyChecking accept-new\n")
    job_host.run("--no-verify", f"{option}root@jump:{sshd.port}").ok()
    assert len(set(guest.sessions)) == 1
