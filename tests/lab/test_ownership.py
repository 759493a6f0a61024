"""Which domain owns a card, and when the card goes back to the host."""

import pytest

HOST_DRIVERS = ["bochs-drm", "snd_hda_intel"]
VFIO = ["vfio-pci", "vfio-pci"]


@pytest.mark.slow
def test_dry_run_changes_nothing(lab):
    before = lab.snapshot()
    assert lab.gpuvm("attach vm 01:00.0 --start --dry-run").ok().actions == ["bind", "bind", "define", "start"]
    assert lab.snapshot() == before


def test_bind_outlasts_a_detach_and_lets_the_group_work_without_root(lab):
    before = lab.snapshot()
    lab.gpuvm("attach vm 01:00.0", user="ci").fails(3, "needs-root")
    assert lab.gpuvm("bind 01:00.1").ok().actions == ["bind", "bind"]
    assert not lab.gpuvm("bind 01:00.0").ok().json["changed"]

    assert lab.gpuvm("attach vm 01:00.0", user="ci").ok().actions == ["define"]
    lab.gpuvm("unbind 01:00.0").fails(4, "gpu-taken")
    assert lab.gpuvm("detach vm", user="ci").ok().actions == ["define"]
    assert lab.drivers() == VFIO

    assert lab.gpuvm("unbind 01:00.0").ok().actions == ["release", "release"]
    assert not lab.gpuvm("unbind 01:00.0").ok().json["changed"]
    assert lab.snapshot() == before


@pytest.mark.slow
def test_a_card_that_was_on_vfio_stays_there(lab):
    lab.sh("virsh 'nodedev-detach pci_0000_01_00_0; nodedev-detach pci_0000_01_00_1'")
    lab.gpuvm("attach vm 01:00.0").ok()
    lab.gpuvm("detach vm").ok()
    assert lab.drivers() == VFIO
    lab.gpuvm("unbind 01:00.0").ok()
    assert lab.drivers() == HOST_DRIVERS


def test_a_running_domain_keeps_its_cards(lab):
    before = lab.snapshot()
    lab.gpuvm("attach vm 01:00.0 --start").ok()
    lab.gpuvm("attach vm 02:00.0 --start").fails(3, "restart-needed")

    detached = lab.gpuvm("detach vm").ok()
    assert detached.json["pending_restart"] and detached.codes == ["release-pending"]
    assert lab.drivers() == VFIO
    card = lab.gpuvm("show 01:00.0").json["gpus"][0]
    assert (card["domain"], card["release_pending"]) == ("vm", True)

    lab.sh("virsh destroy vm")
    assert lab.gpuvm("unbind 02:00.0").ok().actions == ["release", "release"]  # Any changing command releases.
    assert lab.snapshot() == before


@pytest.mark.slow
def test_a_shared_card_goes_back_with_its_last_domain(lab):
    lab.define_blank()
    lab.gpuvm("attach vm 01:00.0").ok()
    lab.gpuvm("attach other 01:00.0").fails(4, "gpu-taken")
    lab.gpuvm("attach other 01:00.0 --shared").ok()
    lab.sh("virsh start other")
    assert (lab.gpuvm("doctor vm").codes, lab.gpuvm("doctor other").codes) == (["gpu-taken"], [])
    lab.sh("virsh destroy other")
    lab.gpuvm("detach vm").ok()
    assert lab.drivers() == VFIO
    lab.gpuvm("detach other").ok()
    assert lab.drivers() == HOST_DRIVERS


@pytest.mark.slow
def test_only_prune_frees_the_card_of_a_vanished_domain(lab):
    lab.define_blank()
    lab.gpuvm("attach other 01:00.0").ok()
    lab.gpuvm("attach vm 02:00.0").ok()
    lab.sh("virsh undefine other")
    assert not lab.gpuvm("recover").ok().json["changed"]
    lab.gpuvm("recover --prune").ok()
    assert (lab.drivers(), lab.drivers("02:00")) == (HOST_DRIVERS, VFIO)


@pytest.mark.slow
def test_a_member_of_the_group_without_a_driver_stays_with_the_host(lab):
    before = lab.snapshot()
    lab.define_blank()
    assert lab.gpuvm("attach other 03:01.0 --start").ok().codes == []
    assert lab.sh("find /sys/bus/pci/devices/0000:03:02.0/ -maxdepth 1 -name driver") == ""
    lab.gpuvm("doctor other").ok()
    lab.sh("virsh destroy other")
    lab.gpuvm("detach other 03:01.0").ok()
    lab.sh("virsh undefine other")
    assert lab.snapshot() == before


@pytest.mark.slow
def test_a_member_that_was_unbound_by_hand_is_refused(lab):
    lab.sh("echo 0000:03:01.0 >/sys/bus/pci/drivers/bochs-drm/unbind")
    try:
        error = lab.gpuvm("bind 01:00.0 --with 03:02.0").fails(3, "group-shared")
        assert "bochs takes at the next boot" in error["message"]
    finally:
        lab.sh("echo 0000:03:01.0 >/sys/bus/pci/drivers_probe")


def test_a_group_moves_when_all_of_it_is_named(lab):
    before = lab.snapshot()
    lab.gpuvm("attach vm 03:01.0 --with 03:02.0").ok()
    assert lab.drivers("03:0?") == VFIO
    lab.gpuvm("detach vm 03:01.0").ok()
    assert lab.snapshot() == before


@pytest.mark.slow
def test_wait_goes_ahead_once_the_holder_has_ended(lab):
    with lab.holding("/dev/dri/by-path/pci-0000:01:00.0-card") as pid:
        # Another command gets the lock meanwhile, and only then is the holder ended.
        outcome = lab.run(f"""
            gpuvm --json -v attach vm 01:00.0 --wait 5m 2>/run/waiting &
            until grep -q 'waiting: .*pid {pid}' /run/waiting; do sleep 0.1; kill -0 $! || exit 9; done
            gpuvm bind 02:00.0 >/dev/null && kill {pid} && wait $!""")
    assert outcome.ok().actions == ["bind", "bind", "define"]
    assert lab.drivers() == VFIO
