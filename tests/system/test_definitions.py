"""Domain definitions through libvirt's real QEMU driver. The fake cards are on VFIO already, so nothing is bound."""

import random
import re
import xml.etree.ElementTree as ElementTree

import pytest

from support.libvirt import domain_xml, hostdev
from support.outcome import TOP
from support.sandbox import faults

CARDS = ["e1:00.0", "e2:00.0", "e3:00.0"]


@pytest.fixture(autouse=True)
def cards(sandbox):
    for group, bus in enumerate(("e1", "e2", "e3")):
        sandbox.add_device(f"0000:{bus}:00.0", "10de:2204", "030000", "vfio-pci", group)
        sandbox.add_device(f"0000:{bus}:00.1", "10de:1aef", "040300", "vfio-pci", group)


def guest_addresses(xml):
    """Maps each hostdev's (bus, function) on the host to its (bus, slot, function) in the guest."""
    def numbers(element, *keys):
        return tuple(int(element.get(key), 0) for key in keys)
    return {numbers(device.find("source/address"), "bus", "function"):
            numbers(device.find("address"), "bus", "slot", "function")
            for device in ElementTree.fromstring(xml).iter("hostdev")}


@pytest.mark.parametrize("machine", ["q35", "pc"])
def test_attach_and_detach_are_exact_and_repeatable(sandbox, qemu, machine):
    before = qemu.settle(domain_xml(machine=machine, extra="<metadata><a:b xmlns:a='urn:other'>c</a:b></metadata>"))
    assert "passwd='secret'" in before

    assert sandbox.gpuvm("attach", "vm", "e1:00", "--dry-run").ok().actions == ["define"]
    assert qemu.dump() == before
    assert sandbox.gpuvm("attach", "vm", "e1:00").ok().json["changed"]
    attached = qemu.dump()
    placed = guest_addresses(attached)
    assert placed[0xe1, 1] == placed[0xe1, 0][:2] + (1,)
    assert attached.count("managed='no'") == 2

    assert not sandbox.gpuvm("attach", "vm", "e1:00.1").ok().json["changed"]
    assert qemu.dump() == attached
    assert sandbox.gpuvm("detach", "vm").ok().actions == ["define"]
    assert qemu.dump() == before
    assert not sandbox.gpuvm("detach", "vm").ok().json["changed"]


def test_detach_changes_no_more_than_redefining_does(sandbox, qemu):
    template = domain_xml(extra="<uuid>11111111-2222-3333-4444-555555555555</uuid>",
                          devices="<channel type='pty'><target type='virtio' name='a'/></channel>")
    settled = qemu.settle(template)
    qemu.define(template)
    sandbox.gpuvm("attach", "vm", "e1:00").ok()
    sandbox.gpuvm("detach", "vm").ok()
    assert qemu.dump() == settled


def test_any_order_of_attaches_and_detaches_restores_the_definition(sandbox, qemu):
    before = qemu.settle(domain_xml())
    rng = random.Random(1)
    inside = set()
    for _ in range(16):
        card = rng.choice(CARDS)
        sandbox.gpuvm("detach" if card in inside else "attach", "vm", card).ok()
        inside ^= {card}
        assert len(guest_addresses(qemu.dump())) == 2 * len(inside)
    sandbox.gpuvm("detach", "vm").ok()
    assert qemu.dump() == before


def test_domain_by_uuid(sandbox, qemu):
    qemu.define(domain_xml())
    assert sandbox.gpuvm("attach", qemu.virsh("domuuid", "vm").strip(), "e1:00").ok().json["domain"] == "vm"


def test_hand_written_hostdev_is_adopted_in_place(sandbox, qemu):
    before = qemu.settle(domain_xml(devices=hostdev(0xe1, inside="<alias name='ua-mine'/><rom bar='off'/>")))
    assert "0000:e1:00.0" in sandbox.gpuvm("detach", "vm").fails(3, "unmanaged-gpus")["fix"]

    sandbox.gpuvm("attach", "vm", "e1:00").ok()
    after = qemu.dump()
    slot = guest_addresses(before)[0xe1, 0]
    assert guest_addresses(after) == {(0xe1, 0): slot, (0xe1, 1): slot[:2] + (1,)}
    assert "ua-mine" in after and "<rom bar='off'/>" in after and "managed='yes'" not in after


def test_named_detach_removes_a_hand_written_gpu(sandbox, qemu):
    qemu.define(domain_xml(devices=hostdev(0xe1) + hostdev(0xe1, 1) + hostdev(0xe2)))
    sandbox.gpuvm("detach", "vm", "e1:00").ok()
    assert list(guest_addresses(qemu.dump())) == [(0xe2, 0)]


def test_a_card_has_one_owner_unless_shared(sandbox, qemu):
    qemu.define(domain_xml())
    qemu.define(domain_xml("other", devices=hostdev(225, 1)))
    assert "'other'" in sandbox.gpuvm("attach", "vm", "e1:00").fails(4, "gpu-taken")["message"]
    sandbox.gpuvm("attach", "vm", "e1:00", "--shared").ok()
    assert sorted(sandbox.gpuvm("show", "e1:00").json["gpus"][0]["domains"]) == ["other", "vm"]


def test_a_clone_inherits_no_ownership(sandbox, qemu):
    qemu.define(domain_xml())
    sandbox.gpuvm("attach", "vm", "e1:00").ok()
    qemu.define(re.sub("<uuid>.*</uuid>", "", qemu.dump()).replace("<name>vm<", "<name>clone<"))
    sandbox.gpuvm("detach", "clone").fails(3, "unmanaged-gpus")


@pytest.mark.parametrize("action", ["fail", "fail-after"])
def test_failed_define_is_rolled_back(sandbox, qemu, action):
    before = qemu.settle(domain_xml())
    sandbox.gpuvm("attach", "vm", "e1:00", env=faults(f"define:1:{action}")).fails(5, "define-failed")
    assert qemu.dump() == before


def test_failed_start_is_rolled_back(sandbox, qemu):
    before = qemu.settle(domain_xml())
    sandbox.gpuvm("attach", "vm", "e1:00", "--start", env=faults("start:1:fail")).fails(5, "start-failed")
    assert qemu.dump() == before


@pytest.mark.parametrize("machine", ["q35", "pc"])
def test_rendering_twice_changes_nothing_and_libvirt_accepts_the_xml(sandbox, qemu, machine):
    def render(xml):
        return sandbox.text("render", "-", "01:00", "81:00", "--host-file", TOP / "configs/host.json",
                            input=xml).ok().out

    rendered = render(domain_xml(machine=machine, extra="<!-- keep me -->"))
    assert "<!-- keep me -->" in rendered
    assert render(rendered) == rendered
    qemu.define(rendered)
    assert guest_addresses(qemu.dump()) == guest_addresses(rendered)
    assert len(guest_addresses(rendered)) == 3
