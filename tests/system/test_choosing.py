"""How attach chooses cards by count, model, memory, feature and pool."""

import pytest

from support.libvirt import domain_xml


@pytest.fixture
def host(sandbox, qemu):
    """A host with a P4, two T4s and an AMD card, and the domain "vm"."""
    for number, ids in enumerate(["10de:1bb3", "10de:1eb8", "10de:1eb8", "1002:740f"]):
        sandbox.add_device(f"0000:4{number}:00.0", ids, driver="vfio-pci", group=number, node=number // 2)
    sandbox.write("etc/gpuvm/config.json", '{"pools": {"amd": ["43:00.0"]}}')
    qemu.define(domain_xml())
    return sandbox


def buses(outcome):
    """Returns the PCI bus of each GPU that the command chose."""
    return [gpu["address"][5:7] for gpu in outcome.ok().json["gpus"]]


def test_count_adds_only_the_cards_that_a_domain_lacks(host, qemu):
    assert buses(host.gpuvm("attach", "vm", "--count", "1")) == ["40"]
    assert buses(host.gpuvm("attach", "vm", "--count", "2")) == ["40", "41"]
    again = host.gpuvm("attach", "vm", "--count", "2")
    assert buses(again) == ["40", "41"] and not again.json["changed"]
    assert qemu.dump().count("<hostdev") == 2

    qemu.define(domain_xml("other"))
    assert "attached to domain 'vm'" in host.gpuvm("attach", "other", "--count", "2").fails(4, "none-free")["message"]
    host.gpuvm("attach", "other", "--count", "4").fails(3, "too-few-gpus")
    assert "<hostdev" not in qemu.dump("other")


@pytest.mark.parametrize("options, expected", [
    (["--model", "t4"], ["41"]), (["--min-memory", "10G", "--count", "2"], ["41", "42"]), (["--pool", "amd"], ["43"]),
    (["--needs", "int8,tensor"], ["41"]), (["42:00", "--count", "2"], ["40", "42"])])
def test_a_dry_run_explains_its_choice(host, options, expected):
    outcome = host.gpuvm("attach", "vm", "--dry-run", *options)
    assert buses(outcome) == expected
    assert outcome.json["reasons"][0].startswith("chose 0000:4")


def test_cards_are_chosen_from_a_dump_on_standard_input(host):
    dump = host.text("dump-host").ok().out
    assert buses(host.gpuvm("attach", "vm", "--model", "t4", "--host-file", "-", "-c", host.env["LIBVIRT_DEFAULT_URI"],
                            input=dump)) == ["41"]


@pytest.mark.parametrize("options, hint", [
    (["--count", "0"], "from 1"), (["--count", "-1"], "from 1"), (["--min-memory", "40"], "unit"),
    (["--needs", "tenser"], "'tensor'"), (["--model=", "--dry-run"], "a value"), (["--pool", "amb"], "'amd'")])
def test_a_bad_selection_option_is_explained(host, options, hint):
    assert hint in host.gpuvm("attach", "vm", *options).fails(2, "usage")["fix"]


@pytest.mark.parametrize("pools", ['["43:00.0"]', '{"a": "43:00.0"}', '{"a": ["card"]}', '{"a": ["10de:1bb3"]}'])
def test_a_bad_pool_is_refused(sandbox, pools):
    sandbox.write("etc/gpuvm/config.json", f'{{"pools": {pools}}}')
    sandbox.gpuvm("list").fails(2, "bad-config")
