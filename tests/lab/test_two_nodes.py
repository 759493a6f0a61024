"""NUMA placement and hot-plug, in a lab with two nodes.

The tests share one Linux guest, which takes minutes to boot.
"""

import re

import pytest

pytestmark = pytest.mark.slow

SSH = "ssh -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null"
HOST_DRIVERS = ["bochs-drm", "snd_hda_intel"]
# In the guest, this script prints the NUMA node of each display device.
CARDS = "for d in /sys/bus/pci/devices/*; do ! grep -q 0x1111 $d/device || cat $d/numa_node; done"


@pytest.fixture(scope="module")
def guest(two_nodes):
    """A function that runs a command in the guest, which has a card from each node."""
    lab = two_nodes
    lab.sh("virsh 'setvcpus vm 2 --maximum --config; setvcpus vm 2 --config'")
    lab.define_blank()
    lab.sh("virsh vcpupin other 0 2 --config")
    plan = lab.gpuvm("attach vm 41:00.0 81:00.0 --numa --hotpluggable --reserve-ports 1 --start").ok()
    assert plan.codes == []
    assert "vCPUs 0 on CPUs 1" in plan.json["reasons"][0] and "vCPUs 1 on CPUs 3" in plan.json["reasons"][1]
    verdict = lab.gpuvm("verify vm --level quick --boot-timeout 18m -o ConnectTimeout=180").ok()
    return lambda command: lab.sh(f"{SSH} {verdict.json['address']} '{command}'")


def test_the_guest_sees_each_card_on_its_node(two_nodes, guest):
    assert [gpu["numa_node"] for gpu in two_nodes.gpuvm("topology --all-vendors").json["gpus"][-2:]] == [0, 1]
    # Linux numbers the expanders' buses from the top, so the second node's card comes first.
    assert guest(CARDS).split() == ["1", "0"]
    # Only the card of the host's node 1 has a larger frame buffer.
    first = guest("for d in /sys/bus/pci/devices/*; do ! grep -q 0x1111 $d/device || head -n 1 $d/resource; done")
    assert [int(end, 16) - int(start, 16) + 1 for start, end, _ in map(str.split, first.splitlines())] == [
        32 << 20, 16 << 20]


def test_threads_and_memory_are_where_the_plan_said(two_nodes, guest):
    process = "/proc/$(cat /run/libvirt/qemu/vm.pid)"
    allowed = {name: cpus for name, cpus in re.findall(r"Name:\t(.*)\nCpus_allowed_list:\t(.*)", two_nodes.sh(
        f"grep -hE '^(Name|Cpus_allowed_list):' {process}/task/*/status"))}
    assert (allowed.pop("CPU 0/TCG"), allowed.pop("CPU 1/TCG")) == ("1", "3")
    assert set(allowed.values()) == {"1,3"}
    # VFIO has pinned all of the guest's memory: 192 MiB on each node.
    maps = two_nodes.sh(f"cat {process}/numa_maps")
    assert sorted(re.findall(r" bind:(\d) .*anon=49152 .*\bN(\d)=49152 ", maps)) == [("0", "0"), ("1", "1")]


def test_a_card_is_plugged_in_unplugged_and_given_back(two_nodes, guest):
    lab = two_nodes
    before = lab.definition()
    assert lab.gpuvm("attach vm 01:00.0 --live").ok().actions == ["bind", "bind", "define", "plug"]
    guest(f"until [ $({CARDS} | wc -l) = 3 ]; do sleep 1; done")
    # The guest has three cards of one model, two of them behind expanders. verify tells them apart by their PCI paths.
    cards = {check["host_gpu"]: check["gpu"] for check in lab.gpuvm("verify vm --level quick").ok().json["checks"]
             if check["name"] == "guest-pci"}
    assert {host: guest(f"cat /sys/bus/pci/devices/{gpu}/numa_node").strip() for host, gpu in cards.items()} == {
        "0000:01:00.0": "-1", "0000:41:00.0": "0", "0000:81:00.0": "1"}

    assert lab.gpuvm("detach vm 01:00.0 --live --wait 5m").ok().actions == ["unplug", "define", "release", "release"]
    assert len(guest(CARDS).split()) == 2
    assert (lab.drivers(), lab.definition()) == (HOST_DRIVERS, before)


def test_a_card_that_the_guest_started_with_is_unplugged(two_nodes, guest):
    outcome = two_nodes.gpuvm("detach vm 81:00.0 --live --wait 5m").ok()
    assert outcome.actions == ["unplug", "unplug", "define", "release", "release"]
    assert (guest(CARDS).split(), two_nodes.drivers("81:00")) == (["0"], HOST_DRIVERS)
