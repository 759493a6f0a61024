"""list, show and dump-host, on a made-up sysfs."""

import shutil

import pytest

from support.libvirt import domain_xml, hostdev, mock_uri
from support.outcome import BUILD


@pytest.fixture
def server(box):
    p4 = box.add_device("0000:81:00.0", group=42)
    for name, value in {"numa_node": "1", "current_link_speed": "8.0 GT/s PCIe", "current_link_width": "8",
                        "max_link_speed": "16.0 GT/s PCIe", "max_link_width": "16"}.items():
        (p4 / name).write_text(value + "\n")
    box.add_device("0000:02:00.0", "10de:2204", "030000", "vfio-pci", group=7)
    box.add_device("0000:02:00.1", "10de:1aef", "040300", "vfio-pci", group=7)
    box.add_device("0000:03:00.0", "1a03:2000", "030000", "ast", group=8)
    box.add_device("0000:04:00.0", "10de:05b1", "060400", "pcieport")
    box.add_device("0000:05:00.0", "10de:1af1", "068000", "nvidia-nvswitch", group=9)
    box.add_device("10000:e1:00.0", "144d:a808", "010802", "nvme", group=10)
    (box.add_device("0000:06:00.0") / "vendor").unlink()
    return box


def addresses(outcome):
    return [gpu["address"] for gpu in outcome.ok().json["gpus"]]


def test_list(server):
    listing = server.gpuvm("list")
    assert addresses(listing) == ["0000:02:00.0", "0000:81:00.0"]
    assert listing.codes == ["device-unreadable"]
    assert listing.json["gpus"][0]["functions"] == ["0000:02:00.0", "0000:02:00.1"]
    assert listing.json["gpus"][1] == {
        "address": "0000:81:00.0", "vendor_id": "10de", "device_id": "1bb3", "class": "030200", "model": "Tesla P4",
        "driver": "nvidia", "iommu_group": 42, "numa_node": 1, "functions": ["0000:81:00.0"], "domain": None,
        "domains": [], "owner_known": True, "pinned": False, "release_pending": False,
        "job": None, "quarantine": None, "last_verify": None,
        "link": {"speed_gt_s": 8, "width": 8, "max_speed_gt_s": 16, "max_width": 16, "slot_width": None,
                 "slot_speed_gt_s": None}}
    assert addresses(server.gpuvm("list", "--all-vendors")) == ["0000:02:00.0", "0000:03:00.0", "0000:81:00.0"]


def test_list_as_text(server):
    assert server.text("list").ok().out == (
        "ADDRESS       ID         MODEL             DRIVER    GROUP  NUMA  LINK     OWNER\n"
        "0000:02:00.0  10de:2204  GeForce RTX 3090  vfio-pci  7      -     -        -\n"
        "0000:81:00.0  10de:1bb3  Tesla P4          nvidia    42     1     Gen3 x8  -\n")


def test_owner_comes_from_libvirt(server):
    uri = mock_uri(server.folder, domain_xml("trainer", devices=hostdev(129), kind="test"))
    assert [gpu["domain"] for gpu in server.gpuvm("list", "-c", uri).ok().json["gpus"]] == [None, "trainer"]
    assert addresses(server.gpuvm("list", "--free", "-c", uri)) == ["0000:02:00.0"]


def test_list_needs_no_root(server):
    program = shutil.copy(BUILD / "gpuvm", server.folder)
    outcome = server.run("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", program, "list")
    assert "Tesla P4" in outcome.ok().out


@pytest.mark.parametrize("name", ["02:00.0", "0000:02:00.1", "02:00", "PCI_0000_02_00_1", "00000000:02:00.0",
                                  "10DE:2204"])
def test_show_takes_every_spelling(server, name):
    assert addresses(server.gpuvm("show", name)) == ["0000:02:00.0"]


@pytest.mark.parametrize("name, code", [("gpu0", "bad-address"), ("99:00.0", "unknown-device"),
                                        ("04:00.0", "wrong-device"), ("05:00.0", "wrong-device"),
                                        ("10000:e1:00.0", "wrong-device")])
def test_show_rejects(server, name, code):
    server.gpuvm("show", name).fails(2, code)


def test_show_as_text(server):
    shown = server.text("show", "02:00").ok().out
    assert "function   0000:02:00.1  10de:1aef  class 040300  group 7  vfio-pci\n" in shown
    assert "BAR 0      16 MiB, 32-bit\n" in shown


def test_a_dump_stands_for_the_host(server):
    (server.folder / "sys/bus/pci/devices/0000:81:00.0/driver").unlink()  # so that no real nvidia-smi is asked
    dump = server.folder / "host.json"
    dump.write_text(server.text("dump-host").ok().out)
    for command in (["list", "--all-vendors"], ["show", "81:00"], ["doctor"]):
        planned = server.gpuvm(*command, "--host-file", dump, "-c", "test:///default")
        assert planned.json == server.gpuvm(*command).json and planned.json["gpus"]
    assert server.text("dump-host", "--host-file", dump).out == dump.read_text()
    plan = server.gpuvm("bind", "81:00", "--host-file", dump).ok()
    assert plan.json["dry_run"] and plan.actions == ["bind"]
    assert list((server.folder / "var/lib").iterdir()) == list((server.folder / "run/lock").iterdir()) == []
