"""Refusals on a real kernel. Each leaves the lab as it was."""

import pytest


@pytest.fixture(autouse=True)
def unchanged(lab):
    """Asserts that each test leaves the lab as it found it."""
    before = lab.snapshot()
    yield
    assert lab.snapshot() == before


def test_a_process_holds_the_card(lab):
    with lab.holding("/dev/dri/by-path/pci-0000:01:00.0-card") as pid:
        assert f"sleep (pid {pid}" in lab.gpuvm("attach vm 01:00.0").fails(4, "gpu-busy")["message"]
        lab.gpuvm("attach vm 01:00.0 --wait 2s").fails(4, "gpu-busy")
        assert lab.gpuvm("doctor --gpu 01:00.0").codes == ["gpu-busy"]
        assert lab.gpuvm("doctor vm --gpu 02:00.0").ok().codes == []


@pytest.mark.slow
def test_a_holder_under_another_path(lab):
    lab.sh("rm -f /dev/elsewhere; cp -aL /dev/dri/by-path/pci-0000:01:00.0-card /dev/elsewhere")
    with lab.holding("/dev/elsewhere"):
        lab.gpuvm("bind 01:00.0").fails(4, "gpu-busy")


def test_a_container_cannot_see_the_holders(lab):
    lab.run("unshare --pid --fork --mount-proc gpuvm --json bind 01:00.0").fails(3, "holders-unknown")


def test_a_process_holds_the_sound_function(lab):
    with lab.holding("/dev/snd/by-path/pci-0000:02:00.1"):
        assert "0000:02:00.1" in lab.gpuvm("attach vm 02:00.0").fails(3, "device-in-use")["message"]


@pytest.mark.parametrize("address, use", [("00:02.0", "vda is mounted on /"), ("00:03.0", "is up")])
@pytest.mark.parametrize("command", ["attach vm", pytest.param("attach vm --bind on-start", marks=pytest.mark.slow),
                                     pytest.param("bind --next-boot", marks=pytest.mark.slow)])
def test_the_root_disk_and_the_uplink(lab, command, address, use):
    assert use in lab.gpuvm(f"{command} 01:00.0 --with {address}").fails(3, "device-in-use")["message"]


def test_a_guest_that_is_larger_than_the_host(lab):
    lab.define_blank()
    lab.sh("virsh setmaxmem other 8G --config")
    lab.gpuvm("attach other 01:00.0 --start").fails(3, "memory-short")
    lab.gpuvm("attach other 01:00.0 --dry-run").fails(3, "memory-short")
