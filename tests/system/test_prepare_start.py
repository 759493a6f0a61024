"""The guest's side of prepare succeeds only with a driver that works. The kernel and its programs are stand-ins."""

import pytest

from support.fake_guest import CARD, FAMILIES, assert_changes_nothing
from support.prepare import BLACKWELL, HOPPER, PASCAL

SECOND_CARD = "0000:06:00.0"
B200_BOARD = {"fabric": "yes", "subnet_manager": "yes"}


@pytest.fixture
def debian(make_guest):
    return make_guest("debian 12")


def add_bridge(guest):
    """Adds the ConnectX function through which the fabric manager controls the NVSwitches of a B200 board."""
    guest.add_device("0000:0b:00.0", "15b3", "020700", vpd="\x82\x10\0ConnectX7 mezz\0V1 SMDL=SW_MNG")


def test_every_nvidia_card_is_started_and_no_other_device(debian):
    debian.add_device(SECOND_CARD)
    debian.add_device("0000:05:00.1", pci_class="040300")
    debian.add_device("0000:00:01.0", "1234", "030000")
    assert debian.prepare(PASCAL).ok().warnings == []
    assert [call.split()[1] for call in debian.calls("nvidia-smi")] == [f"--id={CARD}", f"--id={SECOND_CARD}"]


@pytest.mark.parametrize("fault, cards, code, words", [
    ("not-taken", [CARD, SECOND_CARD], "driver-missing", "No such device"),
    ("not-taken", [SECOND_CARD], "gpu-start-failed", "has not bound to"),
    ("not-started", [SECOND_CARD], "gpu-start-failed", "No devices were found"),
])
def test_a_card_that_the_driver_does_not_start_is_an_error_with_the_kernels_log(debian, fault, cards, code, words):
    debian.log_in_as_user()
    debian.add_device(SECOND_CARD)
    debian.write(f"fake/{fault}", " ".join(cards))
    log = [f"[ 0.5] pci {SECOND_CARD}: BAR 1: no space", f"[ 9.1] NVRM: GPU {SECOND_CARD}: RmInitAdapter failed!"]
    debian.write("fake/dmesg", "\n".join(["[ 0.1] Linux version 6.1", *log, ""]))
    answer = debian.prepare(PASCAL)
    assert words in answer.fails(code)["cause"]
    assert (answer.all("gpu"), answer.all("log")) == ([f"{card}\t10de:1bb3" for card in cards], log)


def test_a_card_on_another_driver_is_an_error(debian):
    debian.add_device(SECOND_CARD)
    debian.bind(SECOND_CARD, "vfio-pci")
    assert f"{SECOND_CARD}, which is on vfio-pci" in debian.prepare(PASCAL).fails("gpu-start-failed")["cause"]


def test_a_kept_driver_must_work_too(debian):
    debian.prepare(PASCAL).ok()
    debian.fail("modprobe nvidia-uvm", "could not insert 'nvidia_uvm': Unknown symbol in module")
    assert "nvidia-uvm" in debian.prepare(PASCAL).fails("uvm-failed")["message"]
    debian.fail("nvidia-smi", "Failed to initialize NVML: Unknown Error")
    assert "Unknown Error" in debian.prepare(PASCAL).fails("gpu-start-failed")["cause"]
    debian.prepare(PASCAL).ok()


def test_a_template_passes_only_if_the_missing_card_is_the_cause(debian):
    debian.remove_device(CARD)
    assert debian.prepare(PASCAL).ok().warnings == ["driver-missing"]
    debian.fail("modprobe nvidia", "could not insert 'nvidia': Exec format error")
    assert "Exec format error" in debian.prepare(PASCAL).fails("driver-missing")["cause"]


def test_nouveau_on_one_card_needs_a_reboot(debian):
    driver = debian.prepare(PASCAL).ok().driver
    debian.write("sys/module/nvidia/version", f"{driver}\n")
    debian.write("sys/module/nouveau/refcnt", "0\n")
    assert debian.prepare(PASCAL).ok().all("reboot") == []
    debian.bind(CARD, "nouveau")
    assert debian.prepare(PASCAL).ok().all("reboot") == ["nouveau is loaded"]


@pytest.mark.parametrize("taint, reboots", [("POE", True), ("OE", False)])
def test_a_loaded_module_of_the_wrong_flavour_needs_a_reboot(debian, taint, reboots):
    driver = debian.prepare(BLACKWELL).ok().driver
    debian.write("sys/module/nvidia/version", f"{driver}\n")
    debian.write("sys/module/nvidia/taint", f"{taint}\n")
    assert bool(debian.prepare(BLACKWELL).ok().all("reboot")) == reboots


def test_a_newer_kernel_without_the_module_is_a_warning(debian):
    assert debian.prepare(PASCAL).ok().warnings == []
    debian.write("lib/modules/6.12.0-1-cloud-amd64/modules.order", "")
    [warning] = debian.prepare(PASCAL).ok().findings("warning")
    assert "6.12.0-1-cloud-amd64" in warning["message"]


@pytest.mark.parametrize("release, cards, repository, has_card", [
    ("debian 12", PASCAL, "auto", True), ("debian 12", PASCAL, "auto", False), ("rocky 9.6", HOPPER, "auto", True),
    ("almalinux 9.6", PASCAL, "auto", True), ("ubuntu 24.04", HOPPER, "nvidia", True)])
def test_secure_boot_is_an_error_until_the_key_is_enrolled(make_guest, release, cards, repository, has_card):
    guest = make_guest(release)
    guest.enable_secure_boot()
    if not has_card:
        guest.remove_device(CARD)
    error = guest.prepare(cards, repository=repository).fails("secure-boot")
    assert "Key was rejected" in error["cause"] and "mokutil --import /var/lib/dkms/mok.pub" in error["fix"]
    guest.write("fake/key-enrolled", "")
    assert_changes_nothing(guest, cards, repository=repository)


def test_a_refused_signature_is_not_put_off_until_after_nouveaus_reboot(debian):
    debian.enable_secure_boot()
    debian.write("sys/module/nouveau/refcnt", "0\n")
    debian.bind(CARD, "nouveau")
    debian.prepare(PASCAL).fails("secure-boot")
    debian.write("fake/key-enrolled", "")
    assert debian.prepare(PASCAL).ok().all("reboot") == ["nouveau is loaded"]


@pytest.mark.parametrize("lockdown, refusal, code", [
    ("none [integrity] confidentiality", "Operation not permitted", "secure-boot"),
    ("none [integrity] confidentiality", "Exec format error", "driver-missing"),
    ("[none] integrity confidentiality", "Operation not permitted", "driver-missing"),
])
def test_lockdown_is_blamed_only_for_its_own_refusal(debian, lockdown, refusal, code):
    debian.write("sys/kernel/security/lockdown", lockdown)
    debian.fail("modprobe nvidia", f"could not insert 'nvidia': {refusal}")
    assert refusal in debian.prepare(PASCAL).fails(code)["cause"]


def test_under_secure_boot_ubuntu_gets_its_signed_module(make_guest):
    guest = make_guest("ubuntu 24.04")
    guest.enable_secure_boot()
    answer = guest.prepare(HOPPER).ok()
    assert (answer.driver, answer.warnings, answer.all("reboot")) == ("595.58.03", [], [])
    assert guest.packages == [
        "linux-image-virtual", "linux-modules-nvidia-595-server-open-generic",
        f"linux-modules-nvidia-595-server-open-{guest.kernel}", "nvidia-headless-no-dkms-595-server-open",
        "nvidia-utils-595-server"]
    assert_changes_nothing(guest, HOPPER)


@pytest.mark.parametrize("release, cards, driver", [
    ("ubuntu 24.04", PASCAL, "580.126.20"), ("almalinux 9.3", HOPPER, "595.71.05")])
def test_a_signed_module_for_the_newest_kernel_needs_a_reboot(make_guest, release, cards, driver):
    guest = make_guest(release)
    guest.enable_secure_boot()
    [reason] = guest.prepare(cards).ok().all("reboot")
    assert guest.newest_kernel in reason
    guest.boot(guest.newest_kernel)
    assert guest.prepare(cards).ok().driver == driver
    assert guest.calls("nvidia-smi")


@pytest.mark.parametrize("release", ["ubuntu 24.04", "almalinux 9.6"])
def test_a_signed_module_replaces_only_one_that_the_kernel_refuses(make_guest, release):
    guest = make_guest(release)
    guest.prepare(HOPPER).ok()
    assert not any("linux-modules-nvidia" in name or "almalinux" in name for name in guest.installed)
    guest.enable_secure_boot()
    guest.write("fake/key-enrolled", "")
    assert_changes_nothing(guest, HOPPER)

    (guest.root / "fake/key-enrolled").unlink()
    guest.prepare(HOPPER).ok()
    assert [name for name in guest.installed if "dkms" in name.replace("no-dkms", "")] == []
    guest.boot(guest.newest_kernel)
    assert_changes_nothing(guest, HOPPER)


def test_a_fabric_manager_that_does_not_start_is_reported_with_its_log(debian):
    debian.add_switch()
    debian.fail("systemctl start", "Job for nvidia-fabricmanager.service failed")
    debian.write("fake/journalctl", "failed to open the topology file\nnvidia-fabricmanager.service: Failed\n")
    assert debian.prepare(HOPPER, fabric="yes").fails("fabric-not-ready")["cause"] == "failed to open the topology file"
    assert debian.prepare(HOPPER, fabric="yes").ok().warnings == []


@pytest.mark.parametrize("release", FAMILIES)
def test_a_b200_board_gets_all_that_its_fabric_manager_needs(make_guest, release):
    guest = make_guest(release)
    add_bridge(guest)
    assert guest.prepare(BLACKWELL, **B200_BOARD).ok().warnings == []
    assert {"nvlsm", "infiniband-diags"} <= guest.installed and "nvlsm" in guest.held
    assert guest.read("etc/modules-load.d/gpuvm-nvlink.conf").endswith("\nib_umad\nmlx5_ib\n")
    assert guest.calls("modprobe (ib|mlx)|systemctl start") == [
        "modprobe ib_umad", "modprobe mlx5_ib", "systemctl start nvidia-fabricmanager"]
    assert_changes_nothing(guest, BLACKWELL, **B200_BOARD)


def test_ubuntu_keeps_its_driver_on_a_b200_board_and_gains_the_extra_modules(make_guest):
    guest = make_guest("ubuntu 24.04")
    add_bridge(guest)
    driver = guest.prepare(BLACKWELL).ok().driver
    assert not any("extra" in name or name == "nvlsm" for name in guest.installed)
    assert guest.prepare(BLACKWELL, **B200_BOARD).ok().driver == driver
    assert guest.packages == ["nvidia-fabricmanager-595=595.58.03-0ubuntu1", "nvlsm", "infiniband-diags", "libibumad3",
                              f"linux-modules-extra-{guest.kernel}"]


def test_a_b200_board_fails_without_nvlsm_or_the_infiniband_modules(debian):
    add_bridge(debian)
    assert "nvlsm" in debian.prepare(BLACKWELL, repository="distribution", **B200_BOARD).fails("prepare-failed")[
        "message"]
    debian.write(f"lib/modules/{debian.kernel}/modules.dep", "")
    assert "ib_umad" in debian.prepare(BLACKWELL, **B200_BOARD).fails("prepare-failed")["message"]


@pytest.mark.parametrize("settings", [B200_BOARD, {"fabric": "yes"}], ids=["b200", "h100"])
def test_without_its_switches_the_fabric_manager_is_not_started(debian, settings):
    debian.add_device("0000:0c:00.0", "15b3", "020700", vpd="ConnectX-7 network card")
    assert debian.prepare(BLACKWELL, **settings).ok().warnings == ["nvswitch-missing"]
    assert debian.calls("systemctl (enable|start)") == ["systemctl enable nvidia-fabricmanager"]
