"""What gpuvm gives to monitoring: Prometheus metrics, and entries in the systemd journal."""

import subprocess

import pytest

from support.jobs import CARDS
from support.libvirt import domain_xml, hostdev
from support.sandbox import faults


def test_metrics_pass_promtool_and_agree_with_list(job_host):
    job_host.run("--level", "standard").ok()
    job_host.sandbox.gpuvm("quarantine", "add", CARDS[1]).ok()
    text = job_host.sandbox.text("list", "--format", "prometheus").ok().out
    subprocess.run(["promtool", "check", "metrics"], input=text, text=True, check=True)
    samples = {name: float(value) for name, value in
               (line.rsplit(" ", 1) for line in text.splitlines() if not line.startswith("#"))}
    first, second = (f'address="{card}"' for card in CARDS[:2])
    assert [samples[f"gpuvm_gpu_{name}{{{card}}}"] for card in (first, second) for name in ("free", "quarantined")] == [
        1, 0, 0, 1]
    assert samples[f"gpuvm_gpu_verify_passed{{{first}}}"] == 1
    assert 0 <= samples[f"gpuvm_gpu_verify_age_seconds{{{first}}}"] < 600
    rates = job_host.sandbox.gpuvm("list").json["gpus"][0]["last_verify"]["rates"]
    assert samples[f'gpuvm_gpu_rate_bytes_per_second{{{first},rate="memory.bandwidth_gb_s"}}'] == pytest.approx(
        rates["memory.bandwidth_gb_s"] * 1e9)
    assert f"gpuvm_gpu_verify_passed{{{second}}}" not in samples


def test_a_domains_name_cannot_break_the_metrics(sandbox, qemu):
    sandbox.add_device("0000:01:00.0")
    qemu.define(domain_xml('a"b\\c', devices=hostdev(1)))
    text = sandbox.text("list", "--format", "prometheus").ok().out
    subprocess.run(["promtool", "check", "metrics"], input=text, text=True, check=True)
    assert 'gpuvm_gpu_owner{address="0000:01:00.0",domain="a\\"b\\\\c"} 1' in text
    sandbox.gpuvm("list", "--format", "prometheus").fails(2, "usage")


@pytest.fixture
def journal(journald):
    """Returns a function that reads the action, user and domain of each entry since its last call."""
    return lambda: [(entry["GPUVM_ACTION"], entry["GPUVM_USER"], entry.get("GPUVM_DOMAIN")) for entry in journald()]


def test_each_change_is_logged_with_who_asked(job_host, journal):
    sandbox = job_host.sandbox
    sandbox.gpuvm("attach", "base", "41:00", "--dry-run").ok()
    sandbox.gpuvm("list").ok()
    assert journal() == []
    sandbox.gpuvm("attach", "base", "41:00", "--start", env={"SUDO_UID": "65534"}).ok()
    assert journal() == [("define", "nobody", "base"), ("start", "nobody", "base")]
    sandbox.gpuvm("attach", "base", "41:00", "--start", env=faults("start:1:fail")).fails(5, "start-failed")
    assert [action for action, _, _ in journal()] == ["define", "roll-back"]
    sandbox.gpuvm("quarantine", "add", "42:00", "--reason", "one\nGPUVM_USER=other").ok()
    sandbox.gpuvm("quarantine", "clear", "42:00").ok()
    assert journal() == [("quarantine", "root", None), ("clear-quarantine", "root", None)]
    name = job_host.run("--no-verify").ok().json["domain"]
    assert journal() == [(action, "root", name) for action in ("clone", "define", "start", "discard", "job-passed")]
