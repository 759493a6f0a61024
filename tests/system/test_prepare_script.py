"""What the guest's side of prepare decides, against stand-ins for the package managers."""

import shutil

import pytest

from support.fake_guest import CARD, FAMILIES, assert_changes_nothing
from support.prepare import BLACKWELL, HOPPER, KEPLER, PASCAL


@pytest.fixture
def debian(make_guest):
    return make_guest("debian 12")


@pytest.mark.parametrize("release, cards, repository, driver, packages", [
    ("debian 12", KEPLER, "auto", "470.256.02",
     "nvidia-tesla-470-kernel-dkms libnvidia-tesla-470-cuda1 nvidia-tesla-470-smi"),
    ("debian 12", HOPPER, "auto", "535.261.03", "nvidia-kernel-dkms libcuda1 nvidia-smi"),
    ("debian 12", BLACKWELL, "auto", "610.57.04",
     "nvidia-driver-pinning-610 nvidia-kernel-open-dkms nvidia-driver-cuda"),
    ("debian 13", PASCAL, "nvidia", "580.105.08", "nvidia-driver-pinning-580 nvidia-kernel-dkms nvidia-driver-cuda"),
    ("ubuntu 22.04", KEPLER, "auto", "470.256.02", "nvidia-headless-470-server nvidia-utils-470-server"),
    ("ubuntu 24.04", PASCAL, "auto", "580.126.20", "nvidia-headless-580-server nvidia-utils-580-server"),
    ("ubuntu 24.04", HOPPER, "auto", "595.58.03", "nvidia-headless-595-server-open nvidia-utils-595-server"),
    ("ubuntu 24.04", PASCAL, "nvidia", "580.105.08",
     "nvidia-driver-pinning-580 nvidia-dkms-580 libnvidia-compute-580 nvidia-utils-580 nvidia-modprobe"),
    ("ubuntu 24.04", HOPPER, "nvidia", "610.57.04",
     "nvidia-driver-pinning-610 nvidia-dkms-open libnvidia-compute nvidia-modprobe"),
    ("almalinux 8.10", PASCAL, "auto", "580.105.08",
     "kmod-nvidia-latest-dkms-580.105.08 nvidia-driver-cuda-580.105.08"),
    ("centos 10", HOPPER, "auto", "610.57.04", "kmod-nvidia-open-dkms-610.57.04 nvidia-driver-cuda-610.57.04"),
])
def test_chooses_branch_and_flavour_once(make_guest, release, cards, repository, driver, packages):
    guest = make_guest(release)

    answer = guest.prepare(cards, repository=repository).ok()

    assert (answer.driver, answer.warnings, answer.all("reboot")) == (driver, [], [])
    assert [name for name in guest.packages if "nvidia" in name or "cuda" in name] == packages.split()
    assert guest.calls("modprobe nvidia") == ["modprobe nvidia", "modprobe nvidia-uvm"]
    assert_changes_nothing(guest, cards, repository=repository)


@pytest.mark.parametrize("release, cards, settings, words", [
    ("debian 12", BLACKWELL, {"repository": "distribution"}, "distribution has 535 470"),
    ("debian 12", KEPLER, {"toolkit": "yes"}, "with a CUDA toolkit"),
    ("rocky 9.6", KEPLER, {}, "nvidia has 610 595 580 570"),
])
def test_no_suitable_branch(make_guest, release, cards, settings, words):
    guest = make_guest(release)
    error = guest.prepare(cards, **settings).fails("prepare-failed")
    assert words in error["message"] + error["cause"]
    assert not any("dkms" in name or "headers" in name for name in guest.packages)


def test_replaces_a_driver_that_does_not_suit(make_guest):
    guest = make_guest("ubuntu 24.04")
    guest.prepare(HOPPER).ok()
    guest.write("sys/module/nvidia/version", "595.58.03\n")
    answer = guest.prepare(PASCAL).ok()
    assert answer.all("reboot") == ["module 595.58.03 is loaded, and the driver is 580.126.20"]


def test_leaves_a_driver_from_nvidias_installer_alone(debian):
    debian.provide("nvidia-uninstall")
    assert "nvidia-uninstall" in debian.prepare(PASCAL).fails("prepare-failed")["fix"]
    assert debian.calls("apt") == []


def test_enables_components_in_the_distributions_entries_only(debian):
    debian.write("etc/apt/sources.list", "deb http://mirror/main bookworm main contrib # main\n"
                 "#deb http://mirror bookworm main\ndeb http://vendor bookworm main\n")
    debian.prepare(PASCAL).ok()
    assert debian.read("etc/apt/sources.list") == (
        "deb http://mirror/main bookworm main non-free non-free-firmware contrib # main\n"
        "#deb http://mirror bookworm main\ndeb http://vendor bookworm main\n")
    assert debian.read("etc/apt/sources.list.d/own.sources").endswith("Components: main non-free non-free-firmware\n")


def test_apt_keeps_upgrades_within_the_last_branch_until_the_cards_change(debian):
    limit = debian.root / "etc/apt/preferences.d/gpuvm-newest-branch"
    debian.prepare(PASCAL).ok()
    assert "Pin: version /^(59|60|" in limit.read_text()
    debian.prepare(BLACKWELL).ok()
    assert not limit.exists()


@pytest.mark.parametrize("release, cards, fabric, commands", [
    ("rhel 9.6", PASCAL, "no", ["module enable --assumeyes nvidia-driver:580-dkms"]),
    ("rocky 9.6", HOPPER, "yes", ["module enable --assumeyes nvidia-driver:595-open",
                                  "versionlock add *nvidia*595.71.05*"]),
    ("rocky 10.0", PASCAL, "no", ["versionlock add *nvidia*580.105.08*"]),
])
def test_dnf_keeps_upgrades_within_the_branch(make_guest, release, cards, fabric, commands):
    guest = make_guest(release)
    guest.prepare(cards, fabric=fabric).ok()
    assert guest.calls(r"dnf (module enable|versionlock add \*)") == [f"dnf {command}" for command in commands]
    assert any("epel-release" in name for name in guest.packages) and guest.calls("crb enable")


@pytest.mark.parametrize("release, cards, driver, package", [
    ("debian 12", PASCAL, "580.95.05", "nvidia-fabricmanager=580.95.05-1"),
    ("ubuntu 24.04", HOPPER, "595.58.03", "nvidia-fabricmanager-595=595.58.03-0ubuntu1"),
    ("rocky 9.6", HOPPER, "595.71.05", "nvidia-fabricmanager-595.71.05"),
    ("rocky 9.6", {**HOPPER, "newest_branch": 570}, "570.172.08", "nvidia-fabric-manager-570.172.08"),
])
def test_the_fabric_manager_has_the_drivers_version(make_guest, release, cards, driver, package):
    guest = make_guest(release)
    guest.add_switch()
    assert guest.prepare(cards, fabric="yes").ok().driver == driver
    assert package in guest.packages
    assert len(guest.calls("systemctl (enable|start) nvidia-fabricmanager")) == 2
    assert_changes_nothing(guest, cards, fabric="yes")


def test_an_installed_driver_without_a_fabric_manager_is_kept(debian):
    debian.prepare(HOPPER).ok()
    assert "535.261.03" in debian.prepare(HOPPER, fabric="yes").fails("prepare-failed")["message"]
    assert debian.packages == []
    assert "Pin-Priority: 50" in debian.read("etc/apt/preferences.d/gpuvm-keep-driver")


@pytest.mark.parametrize("release, cards, package", [
    ("debian 12", HOPPER, "nvidia-cuda-toolkit"),
    ("ubuntu 24.04", BLACKWELL, "cuda-toolkit-13-2"),
    ("ubuntu 24.04", HOPPER, "cuda-toolkit-13-2"),
    ("ubuntu 24.04", PASCAL, "cuda-toolkit-12-9"),
    ("rocky 9.6", PASCAL, "cuda-toolkit-12-9"),
    ("rocky 9.6", {**HOPPER, "newest_branch": 580}, "cuda-toolkit-13-0"),
])
def test_the_toolkit_suits_the_branch_and_the_card(make_guest, release, cards, package):
    guest = make_guest(release)
    guest.prepare(cards, toolkit="yes").ok()
    assert [name for name in guest.packages if "toolkit" in name] == [package]
    assert_changes_nothing(guest, cards, toolkit="yes")


@pytest.mark.parametrize("release, repository, package", [
    ("ubuntu 24.04", "auto", "cuda-toolkit-13-2"), ("debian 12", "nvidia", "cuda-toolkit-13-3")])
def test_adds_only_the_newest_toolkit_to_a_suitable_driver(make_guest, release, repository, package):
    guest = make_guest(release)
    driver = guest.prepare(HOPPER, repository=repository).ok().driver
    assert guest.prepare(HOPPER, toolkit="yes").ok().driver == driver
    assert guest.packages == [package]


def test_nvidias_toolkit_goes_with_ubuntus_driver(make_guest):
    guest = make_guest("ubuntu 24.04")
    assert guest.prepare(HOPPER, toolkit="yes").ok().driver == "595.58.03"
    assert "Pin-Priority: 50" in guest.read("etc/apt/preferences.d/gpuvm-keep-driver")


@pytest.mark.parametrize("folder, is_added", [("ubuntu2404", False), ("ubuntu2204", True)])
def test_nvidias_repository_is_not_added_twice(make_guest, folder, is_added):
    guest = make_guest("ubuntu 24.04")
    guest.write("etc/apt/sources.list",
                f"deb https://developer.download.nvidia.com/compute/cuda/repos/{folder}/x86_64/ /\n")
    if not is_added:
        guest.write("fake/has-nvidia", "")
    guest.prepare(HOPPER, toolkit="yes").ok()
    assert "cuda-toolkit-13-2" in guest.packages and ("cuda-keyring" in guest.installed) == is_added
    assert "Pin-Priority: 50" in guest.read("etc/apt/preferences.d/gpuvm-keep-driver")


@pytest.mark.parametrize("release, repository", [("ubuntu 24.04", "distribution"), ("debian 12", "auto")])
def test_the_distributions_toolkit_needs_no_other_repository(make_guest, release, repository):
    guest = make_guest(release)
    assert guest.prepare(HOPPER, toolkit="yes", repository=repository).ok().warnings == []
    assert "nvidia-cuda-toolkit" in guest.packages and guest.calls("curl") == []


def test_a_guest_that_cannot_reach_nvidia_gets_ubuntus_toolkit_and_a_warning(make_guest):
    guest = make_guest("ubuntu 24.04")
    guest.fail("curl", "curl: (6) Could not resolve host")
    [warning] = guest.prepare(HOPPER, toolkit="yes").ok().findings("warning")
    assert "CUDA 12.0" in warning["message"] and "Could not resolve" in warning["cause"]
    assert "nvidia-cuda-toolkit" in guest.packages


@pytest.mark.parametrize("release", FAMILIES)
def test_without_headers_the_newest_kernel_comes_with_one_reboot(make_guest, release):
    guest = make_guest(release, old_headers=False)

    [reason] = guest.prepare(PASCAL).ok().all("reboot")
    assert guest.newest_kernel in reason and guest.calls("modprobe nvidia") == []
    again = guest.prepare(PASCAL).ok()
    assert (again.all("step"), again.all("reboot")) == ([], [reason])

    guest.boot(guest.newest_kernel)
    rebooted = guest.prepare(PASCAL).ok()
    assert (rebooted.all("step"), rebooted.all("reboot")) == ([], [])
    assert list((guest.root / "var/lib").glob("gpuvm*")) == []


@pytest.mark.parametrize("release", FAMILIES)
def test_a_kernel_that_waits_for_the_next_boot_gets_its_headers(make_guest, release):
    guest = make_guest(release)
    guest.write(f"lib/modules/{guest.newest_kernel}/modules.order", "")
    assert guest.prepare(PASCAL).ok().all("reboot") == []
    assert any(name.endswith(guest.newest_kernel) for name in guest.packages)


@pytest.mark.parametrize("older, newer", [
    ("5.14.0-570.el9_6.x86_64", "5.14.0-570.12.1.el9_6.x86_64"),
    ("5.14.0-570.12.1.el9_6.x86_64", "5.14.0-570.12.1.el9_6.0.1.x86_64")])
def test_an_update_of_a_kernel_is_newer_than_that_kernel(make_guest, older, newer):
    guest = make_guest("rocky 9.6", old_headers=False)
    kernels = "".join(f"rocky {name} {one}\n" for name in ("kernel", "kernel-devel") for one in (older, newer))
    guest.write("fake/offers", guest.read("fake/offers") + kernels)
    guest.write(f"lib/modules/{older}/modules.order", "")
    assert newer in guest.prepare(PASCAL).ok().all("reboot")[0]
    guest.boot(newer)
    assert guest.prepare(PASCAL).ok().warnings == []


def test_a_reboot_into_the_old_kernel_is_an_error(make_guest):
    guest = make_guest("debian 12", old_headers=False)
    guest.prepare(PASCAL).ok()
    guest.boot(guest.kernel)
    assert "default kernel" in guest.prepare(PASCAL).fails("prepare-failed")["fix"]


@pytest.mark.parametrize("release, rebuild", [("debian 12", "update-initramfs -u"), ("rocky 9.6", "dracut --force")])
def test_nouveau_is_disabled_with_one_reboot(make_guest, release, rebuild):
    guest = make_guest(release)
    guest.write("sys/module/nouveau/refcnt", "0\n")

    assert guest.prepare(PASCAL).ok().all("reboot") == ["nouveau is loaded"]
    assert "blacklist nouveau\n" in guest.read("etc/modprobe.d/gpuvm-nouveau.conf") and guest.calls(rebuild)

    guest.boot(guest.kernel)
    assert guest.prepare(PASCAL).fails("prepare-failed")["cause"] == "nouveau is loaded"
    shutil.rmtree(guest.root / "sys/module")
    assert guest.prepare(PASCAL).ok().all("reboot") == []


def test_a_failed_initramfs_is_rebuilt_by_the_next_run(debian):
    debian.fail("update-initramfs", "No space left on device")
    assert "No space" in debian.prepare(PASCAL).fails("prepare-failed")["cause"]
    assert debian.prepare(PASCAL).ok().all("step")[-1] == "rebuild the initramfs"


@pytest.mark.parametrize("release", FAMILIES)
def test_a_module_that_does_not_build_and_then_does(make_guest, release):
    guest = make_guest(release)
    guest.write("fake/build-fails", "")
    assert "make.log" in guest.prepare(PASCAL).fails("prepare-failed")["fix"]
    (guest.root / "fake/build-fails").unlink()
    guest.prepare(PASCAL).ok()


@pytest.mark.parametrize("release, command, line", [
    ("debian 12", "apt-get update", "E: Failed to fetch"),
    ("debian 12", "apt-get install.*dkms", "E: Unable to correct problems"),
    ("rocky 9.6", "dnf install.*dkms", "Error: Unable to find a match"),
])
def test_a_failing_package_command(make_guest, release, command, line):
    guest = make_guest(release)
    guest.fail(command, rf"chatter\n{line}\nmore chatter")
    assert guest.prepare(PASCAL).fails("prepare-failed")["cause"] == line


def test_waits_for_cloud_init_and_locks_and_finishes_dpkgs_work(debian):
    debian.write("run/cloud-init/status.json", "")
    debian.write("fake/audit", "half configured")
    debian.fail("apt-get update", "E: Could not get lock /var/lib/apt/lists/lock", times=2)
    debian.prepare(PASCAL).ok()
    assert [" ".join(call.split()[:2]) for call in debian.calls("cloud-init|sleep|dpkg --conf|apt-get update")[:7]] == [
        "cloud-init status", "dpkg --configure", *["apt-get update", "sleep 5"] * 2, "apt-get update"]


@pytest.mark.parametrize("release", ["debian 12", "rocky 9.6"])
def test_a_user_goes_through_sudo(make_guest, release):
    guest = make_guest(release)
    guest.log_in_as_user()
    guest.add_switch()
    assert guest.prepare(HOPPER, fabric="yes").ok().warnings == []
    assert guest.calls("sudo -n .* install -D .*gpuvm-nouveau.conf")


def test_a_user_without_sudo(debian):
    debian.log_in_as_user()
    debian.fail("sudo", "sudo: a password is required")
    assert debian.prepare(PASCAL).fails("needs-root")["cause"] == "sudo: a password is required"
    (debian.root / "usr/bin/sudo").unlink()
    assert debian.prepare(PASCAL).fails("needs-root")["message"].startswith("ci cannot")


@pytest.mark.parametrize("release, repository", [
    ("fedora 42", "auto"), ("debian 11", "auto"), ("ubuntu 20.04", "auto"), ("centos 7", "auto"),
    ("rocky 9.6", "distribution"),
])
def test_unsupported_guests(make_guest, release, repository):
    answer = make_guest(release).prepare(PASCAL, repository=repository)
    assert release in answer.fails("guest-unsupported")["message"] and answer.all("step") == []


@pytest.mark.parametrize("first, release", [
    ("rocky 9.6", "fedora 42"), ("debian 12", "debian 11"), ("ubuntu 24.04", "ubuntu 20.04")])
def test_a_working_driver_is_accepted_on_an_unsupported_distribution(make_guest, first, release):
    guest = make_guest(first)
    driver = guest.prepare(PASCAL).ok().driver
    guest.set_os_release(release)
    (guest.root / "etc/modprobe.d/gpuvm-nouveau.conf").unlink()

    answer = guest.prepare(PASCAL).ok()
    assert (answer.driver, answer.all("step")) == (driver, [])
    assert ["is not held" in warning["message"] for warning in answer.findings("warning")] == [True] * (
        release == "fedora 42")
    assert "a CUDA toolkit" in guest.prepare(PASCAL, toolkit="yes").fails("guest-unsupported")["message"]
    guest.prepare(BLACKWELL).fails("guest-unsupported")
    guest.write("fake/not-started", CARD)
    guest.prepare(PASCAL).fails("gpu-start-failed")


def test_an_unsupported_distribution_passes_with_a_loaded_module(debian):
    driver = debian.prepare(PASCAL).ok().driver
    debian.set_os_release("nixos 25.05")
    shutil.rmtree(debian.root / "lib/modules")
    debian.prepare(PASCAL).fails("guest-unsupported")
    debian.write("sys/module/nvidia/version", f"{driver}\n")
    assert debian.prepare(PASCAL).ok().driver == driver


def test_a_working_driver_needs_no_repository(make_guest):
    guest = make_guest("rocky 9.6")
    guest.prepare(PASCAL).ok()
    assert_changes_nothing(guest, PASCAL, repository="distribution")
