"""gpuvm unloads the guest's driver before it destroys a job's guest. rmmod, systemctl and sudo are stand-ins."""

import time

import pytest

from support.fake_guest import CARD
from support.marked_guest import MarkedGuest

# Like the kernel, this rmmod refuses to unload a module that another module or an open device uses.
RMMOD = r"""#!/bin/sh
[ "$(id -u)" = 0 ] || [ -n "$THROUGH_SUDO" ] || exit 1
[ ! -e /fake/rmmod-hangs ] || sleep 60
[ -d "/sys/module/$1" ] && [ -z "$(ls "/sys/module/$1/holders")" ] || exit 1
[ "$1" != nvidia ] || ! ls -l /proc/[0-9]*/fd | grep -q /dev/nvidia || exit 1
[ "$1" != nvidia_drm ] || ! ls -l /proc/[0-9]*/fd | grep -q '/dev/dri/card1$' || exit 1
rm -rf "/sys/module/$1" /sys/module/*/holders/"$1"
[ "$1" != nvidia ] || rm /sys/bus/pci/devices/*/driver
echo "$1" >>/fake/unloaded
"""
# This script starts processes that hold devices open. Each SSH session has its own PID namespace, so they have to start
# in the session that follows the job's command.
PROCESSES = r"""
start() {
    touch "/dev/$2"
    sh -c "trap '$3' TERM; exec 4</dev/$2; touch /fake/$1; while :; do sleep 0.1 4<&-; done" >/dev/null 2>&1 &
    until [ -e "/fake/$1" ]; do sleep 0.01; done
}
if [ -e gpuvm-job/ran ]; then
    mkdir /dev/dri
    start polite nvidia0 'echo polite >>/fake/signalled; exit'
    start stubborn nvidia-uvm 'echo stubborn >>/fake/signalled'
    start display dri/card1 'echo display >>/fake/signalled; exit'
    start bystander dri/card10 'echo bystander >>/fake/signalled'
fi
"""
USED_BY = {"nvidia": ["nvidia_modeset", "nvidia_uvm"], "nvidia_modeset": ["nvidia_drm"], "nvidia_drm": [],
           "nvidia_uvm": []}


@pytest.fixture
def guest(job_host):
    """A job's guest in which NVIDIA's modules are loaded and the card is bound to them."""
    guest = MarkedGuest(job_host)
    guest.write("usr/bin/rmmod", RMMOD)
    (guest.root / "usr/bin/rmmod").chmod(0o755)
    for path in ("fake/unloaded", "run/systemd/system/unit", f"sys/bus/pci/devices/{CARD}/drm/card1",
                 "sys/bus/pci/drivers/nvidia/unbind", "sys/bus/pci/drivers/nouveau/unbind"):
        guest.write(path, "")
    for module, holders in USED_BY.items():
        (guest.root / f"sys/module/{module}/holders").mkdir(parents=True)
        for holder in holders:
            (guest.root / f"sys/module/{module}/holders/{holder}").symlink_to(f"../../{holder}")
    guest.bind(CARD, "nvidia")
    return guest


def has_driver(guest):
    return (guest.root / f"sys/bus/pci/devices/{CARD}/driver").exists()


def test_the_cards_users_are_ended_and_the_modules_unloaded(job_host, guest):
    guest.write("root/.profile", PROCESSES)
    guest.write("sys/class/vtconsole/vtcon1/name", "(M) frame buffer device\n")
    job_host.run("--no-verify", script="touch ran").ok()
    assert not has_driver(guest) and sorted(guest.read("fake/unloaded").split()) == sorted(USED_BY)
    assert sorted(guest.read("fake/signalled").split()) == ["display", "polite", "stubborn"]
    assert guest.calls(r"systemctl .* stop nvidia-\*\.service \*dcgm\*\.service")
    assert guest.read("sys/class/vtconsole/vtcon1/bind") == "0\n"
    assert guest.read(f"sys/bus/pci/devices/{CARD}/driver_override") == "none\n"
    assert guest.read("sys/bus/pci/drivers/nvidia/unbind") == ""


def test_an_account_that_is_not_root_uses_sudo(job_host, guest):
    guest.log_in_as_user()
    job_host.run("--no-verify").ok()
    assert not has_driver(guest)


def test_a_guest_whose_cards_have_no_driver_needs_no_root(job_host, guest):
    guest.log_in_as_user()
    (guest.root / f"sys/bus/pci/devices/{CARD}/driver").unlink()
    assert "could not unload" not in job_host.run("--no-verify", "-v").ok().err
    assert guest.calls("sudo -n sh") == []


def test_without_sudo_the_driver_stays_and_the_job_passes(job_host, guest):
    guest.log_in_as_user()
    guest.fail("sudo -n sh", "sudo: a password is required")
    assert "unload the guest's driver: sudo: a password is required" in job_host.run("--no-verify", "-v").ok().err
    assert has_driver(guest)


def test_a_machine_without_the_jobs_mark_keeps_its_driver(job_host, guest):
    guest.show_mark("")
    job_host.run("--no-verify").ok()
    assert has_driver(guest) and guest.calls("systemctl .*nvidia") == []


@pytest.mark.slow
def test_another_driver_is_unbound(job_host, guest):
    guest.bind(CARD, "nouveau")
    job_host.run("--no-verify").ok()
    assert guest.read("sys/bus/pci/drivers/nouveau/unbind") == f"{CARD}\n" and guest.read("fake/unloaded") == ""


@pytest.mark.slow
def test_a_driver_that_hangs_does_not_hold_up_the_job(job_host, guest):
    guest.write("fake/rmmod-hangs", "")
    start = time.monotonic()
    assert "could not unload" in job_host.run("--no-verify", "-v").ok().err
    assert time.monotonic() - start < 55
