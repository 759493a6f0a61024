"""Which faults put a card in quarantine, and the `quarantine` command."""

import pytest

from support.jobs import CARDS
from support.sandbox import faults


def quarantined(job_host):
    return [gpu["address"] for gpu in job_host.sandbox.gpuvm("quarantine", "list").ok().json["gpus"]]


@pytest.mark.parametrize("fault, code", [("wrong-sum", "wrong-result"), ("stuck-bit", "memory-corrupt"),
                                         ("ecc-error", "ecc-error")])
def test_a_faulty_card_is_quarantined_and_the_job_moves(job_host, fault, code):
    job_host.sandbox.write(f"faults/{CARDS[0]}", fault)
    outcome = job_host.run("--level", "standard", script="echo once").ok()
    assert outcome.err.splitlines().count("once") == 1 and "quarantined" in outcome.codes
    assert [gpu["address"] for gpu in outcome.json["gpus"]] == [CARDS[1]]
    first, second = job_host.sandbox.gpuvm("list").json["gpus"][:2]
    assert (first["quarantine"]["code"], first["quarantine"]["job"]) == (code, outcome.json["domain"])
    assert first["quarantine"]["evidence"]["check"]
    assert (first["last_verify"]["passed"], second["last_verify"]["passed"]) == (False, True)
    assert job_host.leases() == []


def test_a_card_that_does_not_survive_its_reset_is_quarantined(job_host):
    config = job_host.sandbox.folder / "sys/bus/pci/devices" / CARDS[0] / "config"
    (job_host.work / "ones").write_bytes(b"\xff" * 64)
    job_host.sandbox.write(f"faults/{CARDS[0]}", "dead-nvml launch-error")
    outcome = job_host.run("--check-timeout", "2s", env=faults(f"start:1:!cp ones {config}")).ok()
    assert [(gpu["address"], gpu["code"]) for gpu in outcome.json["quarantined"]] == [(CARDS[0], "gpu-dead")]


def test_a_fault_that_repeats_on_the_next_card_quarantines_none(job_host):
    for card in CARDS:
        job_host.sandbox.write(f"faults/{card}", "wrong-sum")
    outcome = job_host.run(script="touch ran")
    assert "at most one" in outcome.fails(125, "wrong-result")["fix"]
    assert outcome.json["phase"] == "verify" and not (job_host.guest / "ran").exists()
    assert quarantined(job_host) == outcome.json["quarantined"] == []


def test_a_job_quarantines_at_most_one_card(job_host):
    job_host.sandbox.write(f"faults/{CARDS[0]}", "stuck-bit")
    job_host.sandbox.write(f"faults/{CARDS[1]}", "ecc-error")
    job_host.run("--level", "standard").fails(125, "ecc-error")
    assert quarantined(job_host) == [CARDS[0]]


@pytest.mark.parametrize("fault, code", [("bad-upload", "transfer-corrupt"), ("old-ptx", "driver-too-old"),
                                         ("crash", "worker-crashed")])
def test_a_fault_of_the_link_or_the_guest_quarantines_no_card(job_host, fault, code):
    job_host.sandbox.write(f"faults/{CARDS[0]}", fault)
    job_host.run("--level", "standard").fails(125, code)
    assert quarantined(job_host) == []
    assert job_host.run().ok().json["gpus"][0]["address"] == CARDS[1]


def test_no_card_is_called_free_while_a_record_is_unreadable(job_host):
    job_host.sandbox.gpuvm("quarantine", "add", "41:00").ok()
    job_host.sandbox.write("var/lib/gpuvm/state.json", "{")
    (code,) = job_host.sandbox.gpuvm("list").ok().codes
    assert job_host.sandbox.gpuvm("list", "--free").json["error"]["code"] == code


def test_a_card_is_added_and_cleared_by_hand(job_host):
    sandbox = job_host.sandbox
    assert sandbox.gpuvm("quarantine", "add", "41:00", "--reason", "fan noise").ok().json["changed"]
    assert not sandbox.gpuvm("quarantine", "add", "41:00").ok().json["changed"]
    assert "fan noise" in sandbox.text("quarantine", "list").ok().out
    assert "  quarantined  " in sandbox.text("list").ok().out
    assert [gpu["address"] for gpu in sandbox.gpuvm("list", "--free").json["gpus"]] == CARDS[1:]
    assert "fan noise" in sandbox.gpuvm("attach", "base", "41:00").fails(3, "quarantined")["message"]
    sandbox.gpuvm("attach", "base", "41:00", "--force", "quarantined").ok()
    sandbox.gpuvm("attach", "base", "--count", "4").fails(3, "too-few-gpus")

    sandbox.gpuvm("quarantine", "clear", "41:00", "77:00").fails(2, "unknown-device")
    assert quarantined(job_host) == [CARDS[0]]
    assert sandbox.gpuvm("quarantine", "clear", "41:00").ok().json["changed"]
    assert not sandbox.gpuvm("quarantine", "clear", "41:00").ok().json["changed"]
    for arguments in (["add"], ["remove", "41:00"], ["list", "41:00"]):
        sandbox.gpuvm("quarantine", *arguments).fails(2, "usage")
