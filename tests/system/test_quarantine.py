"""Which faults put a card in quarantine, and the `quarantine` command."""

import pytest

from support.jobs import CARDS
from support.sandbox import faults


def quarantined(fleet):
    return [gpu["address"] for gpu in fleet.box.gpuvm("quarantine", "list").ok().json["gpus"]]


@pytest.mark.parametrize("fault, code", [("wrong-sum", "wrong-result"), ("stuck-bit", "memory-corrupt"),
                                         ("ecc-error", "ecc-error")])
def test_a_faulty_card_is_set_aside_and_the_job_moves(fleet, fault, code):
    fleet.box.write(f"faults/{CARDS[0]}", fault)
    outcome = fleet.run("--level", "standard", script="echo once").ok()
    assert outcome.err.splitlines().count("once") == 1 and "quarantined" in outcome.codes
    assert [gpu["address"] for gpu in outcome.json["gpus"]] == [CARDS[1]]
    first, second = fleet.box.gpuvm("list").json["gpus"][:2]
    assert (first["quarantine"]["code"], first["quarantine"]["job"]) == (code, outcome.json["domain"])
    assert first["quarantine"]["evidence"]["check"]
    assert (first["last_verify"]["passed"], second["last_verify"]["passed"]) == (False, True)
    assert fleet.leases() == []


def test_a_card_that_does_not_survive_its_reset(fleet):
    config = fleet.box.folder / "sys/bus/pci/devices" / CARDS[0] / "config"
    (fleet.work / "ones").write_bytes(b"\xff" * 64)
    fleet.box.write(f"faults/{CARDS[0]}", "dead-nvml launch-error")
    outcome = fleet.run("--check-timeout", "2s", env=faults(f"start:1:!cp ones {config}")).ok()
    assert [(gpu["address"], gpu["code"]) for gpu in outcome.json["quarantined"]] == [(CARDS[0], "gpu-dead")]


def test_a_fault_that_follows_the_job_costs_no_card(fleet):
    for card in CARDS:
        fleet.box.write(f"faults/{card}", "wrong-sum")
    outcome = fleet.run(script="touch ran")
    assert "at most one" in outcome.fails(125, "wrong-result")["fix"]
    assert outcome.json["phase"] == "verify" and not (fleet.guest / "ran").exists()
    assert quarantined(fleet) == outcome.json["quarantined"] == []


def test_a_job_sets_aside_at_most_one_card(fleet):
    fleet.box.write(f"faults/{CARDS[0]}", "stuck-bit")
    fleet.box.write(f"faults/{CARDS[1]}", "ecc-error")
    fleet.run("--level", "standard").fails(125, "ecc-error")
    assert quarantined(fleet) == [CARDS[0]]


@pytest.mark.parametrize("fault, code", [("bad-upload", "transfer-corrupt"), ("old-ptx", "driver-too-old"),
                                         ("crash", "worker-crashed")])
def test_links_and_broken_guests_cost_no_card(fleet, fault, code):
    fleet.box.write(f"faults/{CARDS[0]}", fault)
    fleet.run("--level", "standard").fails(125, code)
    assert quarantined(fleet) == []
    assert fleet.run().ok().json["gpus"][0]["address"] == CARDS[1]


def test_no_card_is_called_free_while_a_record_is_unreadable(fleet):
    fleet.box.gpuvm("quarantine", "add", "41:00").ok()
    fleet.box.write("var/lib/gpuvm/state.json", "{")
    (code,) = fleet.box.gpuvm("list").ok().codes
    assert fleet.box.gpuvm("list", "--free").json["error"]["code"] == code


def test_a_card_is_added_and_cleared_by_hand(fleet):
    box = fleet.box
    assert box.gpuvm("quarantine", "add", "41:00", "--reason", "fan noise").ok().json["changed"]
    assert not box.gpuvm("quarantine", "add", "41:00").ok().json["changed"]
    assert "fan noise" in box.text("quarantine", "list").ok().out
    assert "  quarantined  " in box.text("list").ok().out
    assert [gpu["address"] for gpu in box.gpuvm("list", "--free").json["gpus"]] == CARDS[1:]
    assert "fan noise" in box.gpuvm("attach", "base", "41:00").fails(3, "quarantined")["message"]
    box.gpuvm("attach", "base", "41:00", "--force", "quarantined").ok()
    box.gpuvm("attach", "base", "--count", "4").fails(3, "too-few-gpus")

    box.gpuvm("quarantine", "clear", "41:00", "77:00").fails(2, "unknown-device")
    assert quarantined(fleet) == [CARDS[0]]
    assert box.gpuvm("quarantine", "clear", "41:00").ok().json["changed"]
    assert not box.gpuvm("quarantine", "clear", "41:00").ok().json["changed"]
    for arguments in (["add"], ["remove", "41:00"], ["list", "41:00"]):
        box.gpuvm("quarantine", *arguments).fails(2, "usage")
