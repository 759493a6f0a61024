"""How the guest's side of prepare keeps sshd working, against stand-ins for sshd and the package managers."""

import pytest

from support.fake_guest import FAMILIES
from support.prepare import HOPPER


@pytest.fixture
def old_rocky(make_guest):
    """A Rocky Linux guest whose sshd stops working when OpenSSL is upgraded."""
    guest = make_guest("rocky 9.3")
    guest.write("fake/old-sshd", "")
    return guest


def sshd_works(guest):
    return not all((guest.root / "fake" / name).exists() for name in ("old-sshd", "new-openssl"))


def test_openssh_is_upgraded_before_any_other_package(old_rocky):
    old_rocky.prepare(HOPPER).ok()
    assert old_rocky.calls("dnf")[0] == "dnf upgrade --assumeyes openssh openssh-server"
    assert sshd_works(old_rocky) and old_rocky.calls("systemctl restart") == []


def test_nothing_is_installed_if_openssh_cannot_be_upgraded(old_rocky):
    old_rocky.fail("dnf upgrade", "Error: Failed to download packages")
    assert "OpenSSH" in old_rocky.prepare(HOPPER).fails("prepare-failed")["message"]
    assert old_rocky.packages == []


@pytest.mark.parametrize("fails_part_way", [False, True])
def test_an_sshd_that_a_package_has_broken_is_repaired(old_rocky, fails_part_way):
    old_rocky.write("fake/sshd-excluded", "")
    if fails_part_way:
        old_rocky.fail("dnf install.*dkms", "Error: No space left on device")
        assert "No space" in old_rocky.prepare(HOPPER).fails("prepare-failed")["cause"]
    else:
        old_rocky.prepare(HOPPER).ok()
    assert sshd_works(old_rocky) and old_rocky.calls("systemctl restart") == ["systemctl restart sshd"]


@pytest.mark.parametrize("refusal", [
    "Error: No packages marked for upgrade.",
    r"Error:\n Problem: cannot install\n  - package openssh-9.9p1-7.el9.x86_64 is filtered out by exclude filtering"])
def test_an_excluded_openssh_is_not_upgraded_while_sshd_works(make_guest, refusal):
    guest = make_guest("rocky 9.6")
    guest.fail("dnf upgrade", refusal)
    assert guest.prepare(HOPPER).ok().warnings == []
    assert len(guest.calls("dnf upgrade")) == 1


def test_an_sshd_that_stays_broken_is_an_error_and_is_not_restarted(old_rocky):
    old_rocky.write("fake/sshd-excluded", "")
    old_rocky.fail("dnf upgrade.*openssl", "Error: Failed to download packages")
    error = old_rocky.prepare(HOPPER).fails("prepare-failed")
    assert "OpenSSL version mismatch" in error["cause"] and "console" in error["fix"]
    assert old_rocky.calls("systemctl restart") == []


@pytest.mark.parametrize("release", FAMILIES)
def test_a_working_sshd_is_tested_and_left_alone(make_guest, release):
    guest = make_guest(release)
    guest.prepare(HOPPER).ok()
    assert guest.calls("sshd|apt-get|dnf")[-1] == "sshd -t" and guest.calls("systemctl restart") == []


def test_an_sshd_test_that_already_failed_before_prepare_is_ignored(make_guest):
    guest = make_guest("ubuntu 24.04")
    guest.fail("sshd", "Missing privilege separation directory: /run/sshd", times=5)
    guest.prepare(HOPPER).ok()
    assert guest.calls("systemctl restart|apt-get.*openssh") == []


@pytest.mark.parametrize("release, unit, upgrade", [
    ("debian 12", "ssh", "apt-get install.*openssh-server"), ("rocky 9.3", "sshd", "dnf upgrade.*openssh-server")])
@pytest.mark.parametrize("is_broken", [False, True])
def test_the_repair_restarts_sshd_and_upgrades_only_a_broken_one(make_guest, release, unit, upgrade, is_broken):
    guest = make_guest(release)
    guest.fail("sshd -t", "OpenSSL version mismatch", times=is_broken)
    guest.prepare(HOPPER, call="repair_login").ok()
    assert bool(guest.calls(upgrade)) == is_broken
    assert guest.calls("systemctl") == [f"systemctl restart {unit}"]
