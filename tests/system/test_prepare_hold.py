"""How the guest's side of prepare holds the driver against upgrades, against stand-ins for the package managers."""

import pytest

from support.fake_guest import FAMILIES, assert_changes_nothing
from support.prepare import HOPPER, PASCAL

LOCKS = "etc/dnf/plugins/versionlock.list"


def forget_holds(guest):
    """Removes the package holds, as if somebody else had installed the driver."""
    guest.write("fake/held", "")
    guest.write(LOCKS, "")
    (guest.root / "etc/gpuvm-held-packages").unlink()


@pytest.mark.parametrize("release, names", [
    ("debian 12", "nvidia-kernel-open-dkms nvidia-fabricmanager"),
    ("ubuntu 24.04", "nvidia-headless-595-server-open nvidia-dkms-595-server-open nvidia-utils-595-server "
                     "nvidia-fabricmanager-595"),
    ("rocky 9.6", "kmod-nvidia-open-dkms nvidia-fabricmanager"),
    ("rocky 10.0", "kmod-nvidia-open-dkms nvidia-fabricmanager"),
])
def test_all_of_the_driver_is_held_and_nothing_else(make_guest, release, names):
    guest = make_guest(release)
    guest.prepare(HOPPER, fabric="yes", toolkit="yes").ok()
    assert guest.held == {*names.split(), "libnvidia-ml"} == set(guest.read("etc/gpuvm-held-packages").split())


@pytest.mark.parametrize("release, later", [*zip(FAMILIES, FAMILIES), ("ubuntu 24.04", "ubuntu 20.04")])
def test_a_driver_that_is_kept_is_held_too(make_guest, release, later):
    guest = make_guest(release)
    guest.prepare(HOPPER).ok()
    held = guest.held
    forget_holds(guest)
    guest.set_os_release(later)
    [step] = guest.prepare(HOPPER).ok().all("step")
    assert step.startswith("hold ") and guest.held == held
    assert_changes_nothing(guest, HOPPER)


def test_a_lock_on_the_whole_branch_is_narrowed_to_the_installed_release(make_guest):
    guest = make_guest("rocky 10.0")
    guest.prepare(PASCAL).ok()
    guest.write(LOCKS, guest.read(LOCKS) + "kmod-nvidia-latest-dkms-0:580.95.05-1.*\n")
    guest.prepare(PASCAL).ok()
    assert [line for line in guest.read(LOCKS).split() if "latest-dkms" in line] == [
        "kmod-nvidia-latest-dkms-0:580.105.08-1.*"]


@pytest.mark.parametrize("release", ["rocky 9.6", "rocky 10.0"])
def test_a_driver_without_its_module_is_upgraded_within_its_branch(make_guest, release):
    guest = make_guest(release)
    assert guest.prepare(PASCAL, fabric="yes").ok().driver == "580.95.05"
    guest.write(f"lib/modules/{guest.kernel}/modules.dep", "")
    assert guest.prepare(PASCAL).ok().driver == "580.105.08"


def test_the_list_drops_a_name_that_an_upgrade_has_left_behind(make_guest):
    guest = make_guest("ubuntu 24.04")
    guest.prepare(HOPPER).ok()
    held = guest.held
    guest.write("etc/gpuvm-held-packages", guest.read("etc/gpuvm-held-packages") + "nvidia-firmware-595-595.45.04\n")
    guest.write("fake/held", "libnvidia-ml\n")
    guest.prepare(HOPPER).ok()
    assert set(guest.read("etc/gpuvm-held-packages").split()) == held


@pytest.mark.parametrize("is_signed", [False, True])
def test_other_modules_are_held_only_with_the_kernel(make_guest, is_signed):
    guest = make_guest("ubuntu 24.04")
    others = {"linux-modules-nvidia-fs-generic", "linux-modules-iwlwifi-generic", "linux-image-virtual"}
    guest.write("fake/installed", guest.read("fake/installed") + "linux-modules-nvidia-fs-generic 1\n"
                f"linux-modules-iwlwifi-generic 1\nlinux-modules-extra-{guest.kernel} 1\n")
    if is_signed:
        guest.enable_secure_boot()
    guest.prepare(HOPPER).ok()
    assert guest.held & others == (others if is_signed else set())
    assert f"linux-modules-extra-{guest.kernel}" not in guest.held


@pytest.mark.parametrize("release, kernel", [("ubuntu 24.04", "linux-image-virtual"), ("almalinux 9.6", "kernel-core")])
@pytest.mark.parametrize("is_signed", [False, True])
def test_only_a_signed_module_holds_the_kernel(make_guest, release, kernel, is_signed):
    guest = make_guest(release)
    if is_signed:
        guest.enable_secure_boot()
    guest.prepare(HOPPER).ok()
    assert (kernel in guest.held) == is_signed
    assert {name for name in guest.installed if name.startswith(("linux-modules-nvidia", "kmod-"))} <= guest.held


@pytest.mark.parametrize("release", ["ubuntu 24.04", "rocky 9.6"])
def test_a_later_run_can_change_the_driver_and_keeps_the_users_holds(make_guest, release):
    guest = make_guest(release)
    guest.prepare(HOPPER).ok()
    guest.write("fake/held", guest.read("fake/held") + "ca-certificates\n")
    assert guest.prepare(PASCAL).ok().driver.startswith("580.")
    assert {"ca-certificates", "libnvidia-ml"} <= guest.held


@pytest.mark.parametrize("release", ["ubuntu 24.04", "rocky 9.6"])
def test_a_change_that_fails_leaves_the_old_driver_held(make_guest, release):
    guest = make_guest(release)
    guest.prepare(HOPPER).ok()
    held = guest.held
    guest.fail("(apt-get|dnf) install.*580", "Error: No space left on device")
    guest.prepare(PASCAL).fails("prepare-failed")
    assert guest.held == held


def test_a_working_driver_that_cannot_be_held_is_a_warning(make_guest):
    guest = make_guest("rocky 9.6")
    guest.prepare(HOPPER).ok()
    forget_holds(guest)
    guest.fail("dnf versionlock", "Error: Failed to download metadata")
    [warning] = guest.prepare(HOPPER).ok().findings("warning")
    assert "is not held" in warning["message"] and "metadata" in warning["cause"]
