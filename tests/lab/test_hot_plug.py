"""Hot-plug with a guest that has no operating system, and so never releases a card.

test_two_nodes.py tests hot-plug with a Linux guest.
"""

HOST_DRIVERS = ["bochs-drm", "snd_hda_intel"]
VFIO = ["vfio-pci", "vfio-pci"]


def cards_in_guest(lab):
    """Returns how many of the host's PCI functions QEMU has in the domain "other"."""
    return lab.sh("virsh qemu-monitor-command other --hmp info qtree").count('host = "0000:0')


def test_a_guest_that_ignores_the_request_keeps_its_card(lab):
    lab.define_blank()
    lab.sh("virsh dumpxml --security-info other | virsh define /dev/stdin")
    before = lab.sh("virsh dumpxml other")
    lab.gpuvm("attach other --reserve-ports 1 --start").ok()

    lab.gpuvm("attach other 01:00.0 --live", "plug:1:fail").fails(5, "plug-failed")
    assert lab.drivers() == HOST_DRIVERS
    plugged = lab.gpuvm("attach other 01:00.0 --live").ok()
    assert (plugged.actions, plugged.codes) == (["bind", "bind", "define", "plug"], [])
    assert "0000:01:00.1 stays on VFIO" in plugged.json["steps"][-1]["description"]
    assert (cards_in_guest(lab), lab.drivers(), plugged.json["pending_restart"]) == (1, VFIO, False)
    assert not lab.gpuvm("attach other 01:00.0 --live").ok().json["changed"]

    attached = lab.sh("virsh dumpxml --inactive other")
    lab.gpuvm("detach other --live --wait 1s").fails(4, "unplug-refused")
    assert (cards_in_guest(lab), lab.drivers(), lab.sh("virsh dumpxml --inactive other")) == (1, VFIO, attached)

    lab.sh("virsh destroy other")
    lab.gpuvm("detach other").ok()
    assert (lab.drivers(), lab.sh("virsh dumpxml other")) == (HOST_DRIVERS, before)
