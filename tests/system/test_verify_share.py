"""verify through a share, with the real service and guest libraries on the stand-in."""

import json
from contextlib import contextmanager

import pytest

from support.guest_cards import add_gpus
from support.libvirt import domain_xml, hostdev, mock_uri
from support.outcome import BUILD
from support.share_holder import holding
from support.share_service import SMALLEST_FILE, ShareService

MIB = 1 << 20
CARD = "0000:01:00.0"
UUID = "11111111-2222-3333-4444-555555555555"
QUICK = ["--level", "quick"]


@contextmanager
def serving(sandbox, memory, faults=""):
    """Gives the service, which has a share of the first card for the domain UUID."""
    env = {"STANDIN_MEMORY": "256", "STANDIN_DRIVER": "580.65.06", "STANDIN_HOST": str(sandbox.folder),
           "STANDIN_FAULTS": faults}
    with ShareService(env=env, sandbox=sandbox) as service:
        service.add(memory, uuid=UUID)
        yield service


def guest_env(service):
    return {"GPUVM_SHARE_DEVICE": str(service.memory_file(UUID)), "LD_LIBRARY_PATH": str(BUILD / "guest")}


def verify(sandbox, service, *arguments, **env):
    return sandbox.verify(*arguments, env=guest_env(service) | env)


def shared_domain(memory, has_device=True):
    """Returns the definition of a domain that has a share of the first card."""
    metadata = f"""<uuid>{UUID}</uuid><metadata>
        <g:ownership xmlns:g='urn:gpuvm:domain' version='5' uuid='{UUID.replace('-', '')}'>
          <g:share gpus='{CARD}' memory='{memory}' file='{SMALLEST_FILE}'/></g:ownership></metadata>
        <maxMemory slots='1' unit='GiB'>4</maxMemory>"""
    device = f"""<memory model='nvdimm' access='shared'>
        <source><path>/run/gpuvm-share/memory/{UUID}</path></source>
        <target><size unit='b'>{SMALLEST_FILE}</size></target></memory>"""
    xml = domain_xml(extra=metadata, devices=device if has_device else "", kind="test")
    return xml.replace(">128</memory>", ">512</memory>")


def test_every_level_passes_beside_a_neighbour_on_a_slow_card(sandbox):
    with serving(sandbox, 28 * MIB, "slow slow-copies serial") as service:
        with holding(service, service.add(128 * MIB), 100 * MIB):
            outcome = verify(sandbox, service, "--level", "stress", "--duration", "1s", "--loopback").ok()
        assert "limit" not in service.log()
    assert outcome.json["through_share"] and outcome.codes == []
    assert [(device["gpu"], device["host_gpu"]) for device in outcome.json["devices"]] == [(None, CARD)]
    assert outcome.check("device-query")["metrics"]["memory_bytes"] == 28 * MIB
    assert 20 * MIB <= outcome.check("memory")["metrics"]["bytes"] < 28 * MIB
    assert outcome.check("concurrency")["metrics"]["second_process"] == "shared the GPU"
    assert {name for name, *_ in outcome.checks("skip")} == {"guest-pci", "health", "unified-memory"}
    assert {"overlap of kernels", "p2p from a second process", "the rest of the card"} <= outcome.not_tested.keys()
    assert all("share" in reason for reason in outcome.not_tested.values())


@pytest.mark.slow
def test_a_share_of_two_cards_passes_on_each(sandbox):
    cards = [CARD, "0000:02:00.0"]
    with ShareService(env={"STANDIN_GPUS": "2", "STANDIN_HOST": str(sandbox.folder)}, sandbox=sandbox) as service:
        service.add(28 * MIB, uuid=UUID, gpus=cards)
        outcome = verify(sandbox, service).ok()
    assert (outcome.codes, sorted(device["host_gpu"] for device in outcome.json["devices"])) == ([], cards)
    assert [name for name, *_ in outcome.checks("pass")].count("memory") == 2


def test_a_small_share_passes_and_leaves_the_cards_record_alone(sandbox):
    add_gpus(sandbox, 1)
    assert sandbox.verify("--check", "memory", faults="stuck-bit").codes == ["memory-corrupt"]
    record = sandbox.folder / f"var/lib/gpuvm/verified-{CARD}.json"
    before = json.loads(record.read_text())
    with serving(sandbox, 8 * MIB) as service:
        outcome = verify(sandbox, service).ok()
        assert sandbox.text("verify", "--local", *QUICK, env=guest_env(service)).out.endswith(", through a share\n")
    assert outcome.check("memory")["status"] == "pass"
    assert "too little free memory" in outcome.not_tested["a second process"]
    assert json.loads(record.read_text()) == before
    sandbox.write("shared.json", outcome.out)
    refused = sandbox.gpuvm("verify", "--local", "--baseline", sandbox.folder / "shared.json")
    assert refused.status == 2 and "through a share" in refused.json["error"]["message"]


def test_the_guests_own_programs_leave_less_to_test(sandbox):
    checks = ["--check", "device-query,host-transfer"]
    with serving(sandbox, 64 * MIB) as service:
        with holding(service, UUID, 2 * MIB, pinned_bytes=122 * MIB):
            outcome = verify(sandbox, service, *checks).ok()
            assert outcome.check("host-transfer")["metrics"]["bytes"] <= 2 * MIB and outcome.codes == ["gpu-in-use"]
        service.wait_until(lambda: service.status(UUID)["processes"] == 0)
        with holding(service, UUID, 2 * MIB, pinned_bytes=124 * MIB):
            assert "pinned memory" in verify(sandbox, service, *checks).ok().not_tested["host-transfer"]


def test_wrong_results_fail(sandbox):
    with serving(sandbox, 8 * MIB, "wrong-sum") as service:
        outcome = verify(sandbox, service, *QUICK)
    assert outcome.codes == ["wrong-result"] and "on the host, run: gpuvm verify --local" in outcome.findings_text


def test_each_fault_of_the_setup_is_named(sandbox):
    def finding(**env):
        (only,) = verify(sandbox, service, *QUICK, **env).json["findings"]
        return f"{only['code']}: {only['message']}"

    with serving(sandbox, 8 * MIB) as service:
        assert "driver-missing: the guest loads NVIDIA's" in finding(LD_LIBRARY_PATH=str(BUILD / "tests/standin"))
        assert "is missing" in finding(GPUVM_SHARE_DEVICE="/run/absent")
        assert "is not the device of a share" in finding(GPUVM_SHARE_DEVICE=str(sandbox.folder / "kmsg"))
        service.change(UUID, MIB // 2)
        assert "too little free memory in the share" in finding()
        service.stop()
        assert "share-unusable: the guest cannot use its share; the host's service is down" in finding()
        with service.memory_file(UUID).open("r+b") as memory:
            memory.seek(2 * MIB + 16)
            memory.write(b"\xff")
        assert "another version of gpuvm" in finding()


def test_a_domain_is_held_against_its_definition(sandbox, sshd):
    def verify_domain(xml):
        return sandbox.gpuvm("verify", "vm", "-c", mock_uri(sandbox.folder, xml), *sshd.login, "--address", "127.0.0.1",
                             *QUICK)

    add_gpus(sandbox, 1)
    with serving(sandbox, 8 * MIB) as service:
        sshd.start("SetEnv " + " ".join(f"{name}={value}" for name, value in guest_env(service).items()))
        assert verify_domain(shared_domain(8 * MIB)).ok().json["through_share"]
        assert "sees another share" in verify_domain(shared_domain(16 * MIB)).findings_text
        assert "start it again" in verify_domain(shared_domain(8 * MIB, has_device=False)).findings_text
        attached = verify_domain(domain_xml(extra=f"<uuid>{UUID}</uuid>", devices=hostdev(1), kind="test"))
    assert (attached.status, attached.codes, attached.json["through_share"]) == (1, ["driver-missing"], False)
