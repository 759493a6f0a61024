"""Another program edits, starts or stops the domain while attach or detach runs."""

import pytest

START = "!virsh -q start other --paused >/dev/null"
# libvirt sends an event for a new description, and none for a new size of memory.
DESCRIBE = "!virsh -q desc other --config theirs >/dev/null"
SHRINK = "!virsh -q setmem other 64M --config"


@pytest.fixture(autouse=True)
def blank_domain(lab):
    lab.define_blank()


def stored(lab):
    return lab.sh("virsh dumpxml --inactive other")


def test_an_edit_just_before_the_write_is_restored(lab):
    assert lab.gpuvm("attach other 01:00.0", f"define:1:{SHRINK}").ok().codes == ["edit-merged"]
    assert "<currentMemory unit='KiB'>65536<" in stored(lab) and "<hostdev" in stored(lab)
    assert lab.gpuvm("detach other").ok().codes == []


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["755", "700"])
def test_a_user_who_cannot_read_the_lost_edit_gets_an_error(lab, mode):
    """The user can watch a folder with the mode 755, and has only libvirt's events with 700."""
    lab.gpuvm("bind 01:00.0").ok()
    original = lab.sh(f"stat -c %a /etc/libvirt/qemu; chmod {mode} /etc/libvirt/qemu").strip()
    try:
        rule = "define:1:" + DESCRIBE.replace("virsh", "virsh -c qemu:///system")
        lab.run(f"runuser -u ci -- env LD_PRELOAD=/opt/lab/faults/libvirt-faults.so LIBVIRT_FAULTS='{rule}' "
                "gpuvm --json attach other 01:00.0").fails(5, "edit-lost")
        assert set(lab.gpuvm("attach other 01:00.0", user="ci").ok().codes) <= {"holders-unknown"}
    finally:
        lab.sh(f"chmod {original} /etc/libvirt/qemu")


@pytest.mark.slow
def test_a_stale_write_during_the_release_undoes_the_detach(lab):
    lab.gpuvm("attach other 01:00.0").ok()
    lab.sh("virsh dumpxml --inactive --security-info other >/run/stale.xml")
    lab.gpuvm("detach other", "release:2:!virsh -q define /run/stale.xml").fails(5, "define-failed")
    assert lab.drivers() == ["vfio-pci"] * 2


@pytest.mark.slow
@pytest.mark.parametrize("moment, lacks_card", [("bind:2", True), ("defined:1", False)])
def test_a_domain_that_starts_during_attach(lab, moment, lacks_card):
    assert lab.gpuvm("attach other 01:00.0", f"{moment}:{START}").ok().json["pending_restart"] == lacks_card
    assert ("<hostdev" not in lab.sh("virsh dumpxml other")) == lacks_card


@pytest.mark.slow
def test_a_domain_that_starts_during_detach_keeps_its_card_until_it_stops(lab):
    lab.gpuvm("attach other 01:00.0").ok()
    outcome = lab.gpuvm("detach other", f"define:1:{START}").ok()
    assert outcome.json["pending_restart"] and set(outcome.codes) == {"release-pending"}
    assert lab.drivers() == ["vfio-pci"] * 2 and "<hostdev" not in stored(lab)
    lab.sh("virsh destroy other")
    lab.gpuvm("recover").ok()
    assert "vfio-pci" not in lab.drivers()
