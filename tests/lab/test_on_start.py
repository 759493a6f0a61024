"""`attach --bind on-start`, and the hook that guards it."""

import pytest

from support.libvirt import domain_xml, hostdev

HOST_DRIVERS = ["bochs-drm", "snd_hda_intel"]
CARD = "/dev/dri/by-path/pci-0000:01:00.0-card"
THEIR_HOOK = "/etc/libvirt/hooks/qemu"


@pytest.mark.both_labs
def test_the_first_start_is_guarded(lab):
    lab.define_blank()
    lab.sh("systemctl restart libvirtd; virsh list")  # The new libvirtd has seen no hook.
    with lab.holding(CARD) as pid:
        outcome = lab.run("gpuvm --json attach other 01:00.0 --bind on-start && ! virsh start other >&2").ok()
        assert (outcome.actions, outcome.codes) == (["define"], ["gpu-busy"])
        assert f"held by: sleep (pid {pid}" in outcome.err
        assert lab.drivers() == HOST_DRIVERS
        lab.gpuvm("attach other 01:00.0 --bind on-start --start").fails(4, "gpu-busy")

    assert lab.gpuvm("attach other 01:00.0 --bind on-start --start").ok().actions == ["start"]
    assert lab.drivers() == ["vfio-pci", "vfio-pci"]
    lab.sh("virsh destroy other")
    assert lab.drivers() == HOST_DRIVERS
    assert lab.gpuvm("doctor other").ok().codes == []

    # If the hook cannot find gpuvm, a guarded domain does not start, and any other domain does.
    lab.sh("ln -sf /absent /etc/libvirt/hooks/gpuvm")
    assert lab.gpuvm("doctor other").codes == ["hook-missing"]
    assert "Install gpuvm again" in lab.run("virsh start other").err
    lab.gpuvm("detach other").ok()
    lab.sh("virsh start other")


@pytest.mark.slow
def test_a_program_that_a_reboot_removes_installs_no_hook(lab):
    before = lab.snapshot()
    outcome = lab.run("cp /usr/local/bin/gpuvm /tmp && /tmp/gpuvm --json attach vm 01:00.0 --bind on-start")
    assert "/tmp/gpuvm" in outcome.fails(3, "hook-missing")["message"]
    assert lab.snapshot() == before


@pytest.mark.slow
def test_a_card_that_libvirt_gives_back_at_a_stop_is_taken_again_at_the_next_start(lab):
    lab.sh(f"echo \"{domain_xml('other', devices=hostdev(1) + hostdev(1, 1))}\" | virsh define /dev/stdin")
    lab.sh("virsh start other")
    lab.gpuvm("attach other 01:00.0", user="ci").fails(3, "not-persistent")
    assert lab.gpuvm("attach other 01:00.0").ok().codes == []
    lab.sh("virsh destroy other")
    assert lab.drivers() == HOST_DRIVERS
    assert lab.gpuvm("doctor other").ok().codes == []
    with lab.holding(CARD):
        assert lab.run("virsh start other").status != 0
        assert lab.drivers()[0] == HOST_DRIVERS[0]
    lab.sh("virsh start other")
    assert lab.drivers() == ["vfio-pci", "vfio-pci"]


@pytest.mark.slow
def test_a_start_that_fails_after_the_hook_gives_the_card_back(lab):
    lab.gpuvm("attach vm 01:00.0 --bind on-start").ok()
    lab.sh("printf '#!/bin/sh\\n[ $2 != prepare ]\\n' | install /dev/stdin /etc/libvirt/hooks/qemu.d/zzz-theirs")
    assert "zzz-theirs" in lab.run("virsh start vm").err
    assert lab.drivers() == HOST_DRIVERS


@pytest.mark.slow
def test_switching_between_binding_now_and_on_start(lab):
    lab.sh(f"printf '#!/bin/sh\\n# no virsh here\\n' | install /dev/stdin {THEIR_HOOK}")
    theirs = lab.sh(f"stat -c '%i %Z' {THEIR_HOOK}")
    before = lab.snapshot()
    lab.gpuvm("attach vm 01:00.0").ok()
    attached = lab.snapshot()
    lab.gpuvm("attach vm 01:00.0 --bind on-start", user="ci").fails(3, "needs-root")

    assert lab.gpuvm("attach vm 01:00.0 --bind on-start").ok().actions == ["define", "release", "release"]
    assert lab.drivers() == HOST_DRIVERS and "10-gpuvm" not in lab.snapshot()
    assert lab.gpuvm("attach vm 01:00.0").ok().codes == []
    assert lab.snapshot() == attached
    lab.gpuvm("detach vm").ok()
    assert lab.snapshot() == before
    assert lab.sh(f"stat -c '%i %Z' {THEIR_HOOK}") == theirs
