"""A job stops its guest's timers for unattended upgrades. The guest's systemctl, sudo and id are stand-ins."""

from fnmatch import fnmatch

import pytest

TIMERS = ["apt-daily.timer", "apt-daily-upgrade.timer", "dnf-automatic.timer", "dnf-automatic-install.timer",
          "dnf5-automatic.timer", "dnf-makecache.timer"]
OTHER_UNITS = ["apt-daily-upgrade.service", "unattended-upgrades.service", "dnf-automatic.service", "fstrim.timer"]


@pytest.fixture
def provide(sandbox, job_host):
    """A function that installs a shell script as a program in the guest. systemctl and sudo are installed already."""
    def write_program(name, text):
        sandbox.write(f"bin/{name}", f"#!/bin/sh\n{text}\n")
        (sandbox.folder / "bin" / name).chmod(0o755)

    sandbox.write("login", f"PATH={sandbox.folder}/bin:$PATH\n" + (sandbox.folder / "login").read_text())
    (sandbox.folder / "run/systemd/system").mkdir(parents=True)
    write_program("systemctl", 'echo "$*" >>~/systemctl-calls')
    write_program("sudo", 'echo "option $1" >~/sudo-option; shift; exec "$@"')
    return write_program


@pytest.mark.parametrize("user_id", [0, 1000])
def test_the_timers_are_stopped_before_the_job_and_no_service_is(sandbox, job_host, provide, user_id):
    provide("id", f"echo {user_id}")
    assert job_host.run("--no-verify", script="cp ~/systemctl-calls seen").status == 0
    verb, *patterns = [word for word in (job_host.guest / "seen").read_text().split() if not word.startswith("--")]
    stopped = [unit for unit in TIMERS + OTHER_UNITS if any(fnmatch(unit, pattern) for pattern in patterns)]
    assert (verb, stopped) == ("stop", TIMERS)
    assert [path.read_text() for path in sandbox.folder.glob("sudo-option")] == ["option -n\n"] * bool(user_id)


@pytest.mark.parametrize("program", ["sudo", "systemctl"])
def test_timers_that_cannot_be_stopped_do_not_fail_the_job(job_host, provide, program):
    provide("id", "echo 1000")
    provide(program, "echo refused >&2; exit 1")
    outcome = job_host.run("--no-verify")
    assert outcome.status == 0 and "refused" not in outcome.err


def test_a_guest_without_systemd_is_left_alone(sandbox, job_host, provide):
    (sandbox.folder / "run/systemd/system").rmdir()
    assert job_host.run("--no-verify").status == 0
    assert not (sandbox.folder / "systemctl-calls").exists()
