"""What the host records about a card from one run of verify to the next."""

import pytest

from support.guest_cards import A, P4, RTX_4060, RTX_5090, add_gpus
from support.jobs import CARDS

QUICK = ["--level", "quick"]
TRANSFER = ["--check", "host-transfer"]


def last_verify(sandbox):
    """Returns the record of the first card's last verification."""
    return sandbox.gpuvm("list").json["gpus"][0]["last_verify"]


def failures(sandbox):
    """Returns (check, code) for each failure in the first card's record."""
    return [(failure["check"], failure["code"]) for failure in last_verify(sandbox)["failures"]]


def test_only_a_pass_of_the_check_that_failed_clears_it(sandbox):
    add_gpus(sandbox, 1)
    assert sandbox.verify(faults="stuck-bit").codes == ["memory-corrupt"]
    quick = sandbox.verify(*QUICK).ok()
    assert quick.codes == ["failed-earlier"] and "memory (memory-corrupt)" in quick.findings_text
    sandbox.verify(faults="in-use").ok()
    assert (last_verify(sandbox)["passed"], failures(sandbox)) == (False, [("memory", "memory-corrupt")])
    assert "memory (memory-corrupt)" in sandbox.text("show", A).ok().out
    assert sandbox.verify("--check", "memory").ok().codes == []
    assert (last_verify(sandbox)["passed"], failures(sandbox)) == (True, [])


@pytest.mark.parametrize("arguments, fault, blindness", [
    (QUICK, "remap-failed", "no-nvml"), (QUICK, "remap-failed", "no-permission"), (QUICK, "remap-failed", "mig"),
    (QUICK, "remap-failed", "bare-nvml"), (QUICK, "ecc-error", "ecc-off"), (TRANSFER, "slow-link", "no-nvml"),
    (["--check", "burn", "--duration", "1s"], "deep-thermal", "no-nvml"),
    (["--check", "p2p"], "lost-ipc", "exclusive"),
])
def test_a_pass_that_could_not_see_the_fault_clears_nothing(sandbox, arguments, fault, blindness):
    add_gpus(sandbox, 2)
    assert sandbox.verify(*arguments, gpus=2, faults=fault).status == 1
    failed = failures(sandbox)
    blind = sandbox.verify(*arguments, gpus=2, faults=blindness).ok()
    assert "failed-earlier" in blind.codes and blind.not_tested and failures(sandbox) == failed != []
    sandbox.verify(*arguments, gpus=2).ok()
    assert failures(sandbox) == []


def test_a_busy_gpu_or_an_unmet_requirement_is_not_recorded_as_a_fault(sandbox):
    add_gpus(sandbox, 1)
    assert sandbox.verify("--check", "vector-add,memory", "--require", "gpus=2", faults="in-use").status == 1
    assert last_verify(sandbox)["passed"]


@pytest.mark.parametrize("fault, words", [
    ("ecc-off", "its ECC mode was 'on', and is 'off'"),
    ("ecc-off-pending", "is 'on, and off after a reset'"),
    ("mig", "its MIG mode was 'off', and is 'on'"),
    ("mig-empty", "its MIG mode was 'off', and is 'on'"),
    ("new-vbios", "its VBIOS version was '00.00.00.00.01', and is '00.00.00.00.02'"),
    ("confidential", "its confidential mode was 'off', and is 'on'"),
])
def test_a_setting_that_has_changed_warns_once(sandbox, fault, words):
    add_gpus(sandbox, 1)
    assert sandbox.verify(*QUICK).ok().codes == []
    assert last_verify(sandbox)["settings"] == {
        "ecc_mode": "on", "mig_mode": "off", "vbios_version": "00.00.00.00.01", "confidential_mode": "off"}
    assert sandbox.verify(*QUICK, faults="no-nvml").ok().codes == ["unchecked"]
    changed = sandbox.verify(*QUICK, faults=fault)
    assert "settings-changed" in changed.codes and words in changed.findings_text
    assert "settings-changed" not in sandbox.verify(*QUICK, faults=fault).codes


@pytest.mark.parametrize("ids, status", [(P4, 1), (RTX_4060, 0), (RTX_5090, 0)])
def test_only_a_data_centre_card_fails_for_lanes_that_it_never_had(sandbox, ids, status):
    add_gpus(sandbox, 1, ids)
    first = sandbox.verify(*TRANSFER, faults="half-link")
    assert (first.status, first.codes) == (status, ["link-degraded"])
    assert sandbox.verify(*TRANSFER, faults="half-link").codes == ["link-degraded"] * status


def test_any_card_fails_for_lanes_that_it_has_lost(sandbox):
    add_gpus(sandbox, 1, RTX_5090)
    assert sandbox.verify(*TRANSFER).ok().codes == []
    for _ in range(2):
        outcome = sandbox.verify(*TRANSFER, faults="half-link")
        assert outcome.causes == [("host-transfer", A,
                                   "link-degraded")] and "it had 16 in this slot" in outcome.findings_text
    sandbox.verify(*TRANSFER, "--force", "link-degraded", faults="half-link").ok()
    assert sandbox.verify(*TRANSFER, faults="half-link").ok().codes == []


def test_lanes_that_a_guests_bus_reset_may_have_cost_only_warn(sandbox):
    add_gpus(sandbox, 1, RTX_5090)
    sandbox.add_device("0000:01:00.1", "10de:22e8", "040300", driver="snd_hda_intel")
    sandbox.verify(*TRANSFER).ok()
    assert "leave the audio function out" in sandbox.verify(*TRANSFER, faults="half-link").ok().findings_text


def test_a_job_is_warned_of_settings_that_the_last_job_changed(job_host):
    job_host.run().ok()
    job_host.sandbox.write(f"faults/{CARDS[0]}", "ecc-off")
    outcome = job_host.run().ok()
    assert "settings-changed" in outcome.codes and CARDS[0] in outcome.findings_text


def test_a_default_job_quarantines_a_card_with_a_failed_remap(job_host):
    job_host.sandbox.write(f"faults/{CARDS[0]}", "remap-failed")
    outcome = job_host.run().ok()
    assert [(gpu["address"], gpu["code"]) for gpu in outcome.json["quarantined"]] == [(CARDS[0], "remap-failed")]


def test_a_job_waits_for_the_fabric(job_host):
    job_host.sandbox.write(f"faults/{CARDS[0]}", "late-fabric")
    assert job_host.run().ok().json["verify"]["passed"]
    assert (job_host.sandbox.folder / "stand-in-fabric").is_symlink()


def break_card(fault):
    """Returns a command with which a job gives its own card this fault."""
    return f"mkdir -p ~/faults; echo {fault} >~/faults/{CARDS[0]}"


def test_a_job_reads_health_again_after_a_failed_command(job_host):
    outcome = job_host.run(script=f"{break_card('ecc-error')}; exit 3")
    assert (outcome.status, outcome.json["error"], outcome.json["quarantined"]) == (3, None, [])
    assert [(check["name"], check["code"]) for check in outcome.json["health_after"]] == [("health", "ecc-error")]
    assert "after the command failed, " in outcome.findings_text and "ecc-error" in outcome.codes
    assert failures(job_host.sandbox) == [("health", "ecc-error")]
    assert job_host.run().ok().json["gpus"][0]["address"] == CARDS[1]


def test_a_job_reads_health_again_after_a_time_out(job_host):
    outcome = job_host.run("--timeout", "15s", script=f"{break_card('lost')}; sleep 20")
    assert (outcome.status, [check["code"] for check in outcome.json["health_after"]]) == (124, ["gpu-lost"])


@pytest.mark.parametrize("options, script, is_read", [
    ([], "exit 3", True),
    ([], f"{break_card('no-nvml mig-empty')}; exit 3", True),
    ([], break_card("ecc-error"), False),
    (["--skip", "health"], f"{break_card('ecc-error')}; exit 3", False),
])
def test_a_commands_own_failure_is_not_recorded_against_the_card(job_host, options, script, is_read):
    outcome = job_host.run(*options, script=script)
    assert outcome.json["error"] is None and (outcome.json["health_after"] is not None) == is_read
    assert last_verify(job_host.sandbox)["passed"]
