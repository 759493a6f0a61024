"""verify over a real OpenSSH client and server."""

import json
import pwd
import shutil

import pytest

from support.libvirt import domain_xml, hostdev, mock_uri
from support.sandbox import finish
from support.sshd import make_key
from support.waiting import probes_under, wait_until

UUID = "11111111-2222-3333-4444-555555555555"


def by_ssh(sshd, *arguments):
    """Returns the arguments of a `verify --ssh` that logs in to this server."""
    return ["verify", "--ssh", "127.0.0.1", *sshd.login, *arguments]


def scripted_guest(sshd, script):
    """Starts the server so that each login runs `script` instead of a shell."""
    (sshd.folder / "guest").write_text(script)
    sshd.start(f"ForceCommand sh {sshd.folder}/guest")


@pytest.fixture
def domain(box, sshd):
    """The arguments that verify a running domain with the card 01:00.0. The fake machine itself plays the guest."""
    box.add_device("0000:01:00.0")
    uri = mock_uri(box.folder, domain_xml(extra=f"<uuid>{UUID}</uuid>", devices=hostdev(1), kind="test"))
    sshd.start()
    return ["verify", "vm", "-c", uri, "-F", sshd.ssh_config]


def test_passes_and_leaves_nothing(box, sshd):
    sshd.start()
    outcome = box.gpuvm("verify", "--ssh", f"ssh://root@127.0.0.1:{sshd.port}", "-F", sshd.ssh_config, "-i", sshd.key,
                        "-o", "SetEnv=STANDIN_GPUS=2").ok()
    assert len(outcome.checks("pass")) == 2 * 9 + 1
    assert list((box.folder / "tmp").iterdir()) == probes_under(box.folder) == []


def test_through_a_jump_host(box, sshd):
    sshd.start()
    with sshd.ssh_config.open("a") as config:
        config.write(f"IdentityFile {sshd.key}\nStrictHostKeyChecking accept-new\nHost jump\nHostName 127.0.0.1\n")
    box.gpuvm(*by_ssh(sshd, "-J", f"root@jump:{sshd.port}")).ok()
    assert (box.folder / "sshd.log").read_text().count("Accepted publickey") == 2


def test_waits_for_sshd(box, sshd):
    process = box.start(*by_ssh(sshd, "-v"))
    assert any("waiting up to 5m" in line for line in process.stderr)
    sshd.start()
    finish(process).ok()


def test_gives_up_on_sshd(box, sshd):
    error = box.gpuvm(*by_ssh(sshd, "--boot-timeout", "1s")).fails(7, "guest-unreachable")
    assert "Connection refused" in error["message"]
    box.gpuvm(*by_ssh(sshd, "--timeout", "1s")).fails(7, "timeout")


def test_wrong_key(box, sshd):
    sshd.start()
    make_key(box.folder / "other")
    box.gpuvm(*by_ssh(sshd, "-i", box.folder / "other")).fails(7, "ssh-denied")
    box.gpuvm(*by_ssh(sshd, "-i", box.folder / "absent")).fails(2, "unreadable-file")


def test_strict_host_key_checking_is_not_weakened(box, sshd):
    sshd.start()
    with sshd.ssh_config.open("a") as config:
        config.write("StrictHostKeyChecking yes\n")
    box.gpuvm(*by_ssh(sshd)).fails(7, "host-key-changed")


def test_a_lost_connection_leaves_nothing_running(box, sshd):
    sshd.start()
    process = box.start(*by_ssh(sshd, "-o", "SetEnv=STANDIN_FAULTS=hang"))
    # The probe has its main process, two that read NVML, and two that test the GPU.
    wait_until(lambda: len(probes_under(box.folder)) == 5)
    process.kill()
    finish(process)
    wait_until(lambda: not probes_under(box.folder) and not list((box.folder / "tmp").iterdir()))


def test_a_talkative_login_and_a_noexec_tmp(box, sshd):
    (box.folder / "guest").write_text("printf 'Welcome'; exec sh -s")
    sshd.start(f"ForceCommand sh {box.folder}/guest",
               wrapper=["sh", "-c", f'mount -t tmpfs -o noexec none {box.folder}/tmp && exec "$@"', "sh"])
    box.gpuvm(*by_ssh(sshd)).ok()
    assert list((box.folder / "var/tmp").iterdir()) == []


@pytest.mark.parametrize("script", ["echo \"'sh' is not recognized\" >&2; exit 1",
                                    "echo gpuvm:hello FreeBSD amd64; cat"])
def test_a_guest_that_is_not_linux(box, sshd, script):
    scripted_guest(sshd, script)
    box.gpuvm(*by_ssh(sshd)).fails(3, "guest-unsupported")


@pytest.mark.parametrize("rest, code", [
    ("echo 'No space left' >&2; exit 1", "probe-not-started"),
    ("echo gpuvm:report; echo '{\"type\": \"end\"}'", "report-invalid"),
    ("echo gpuvm:report; head -c 20000000 /dev/zero", "report-invalid"),
    ("echo gpuvm:report; echo '{\"type\": \"start\"}'; printf '{\"type\": \"sy'", "probe-died"),
])
def test_a_report_that_is_not_whole_is_no_pass(box, sshd, rest, code):
    scripted_guest(sshd, f"echo gpuvm:hello $(uname -sm); {rest}")
    outcome = box.gpuvm(*by_ssh(sshd))
    assert (outcome.status, outcome.codes) == (1, [code])


def test_the_guest_cannot_steer_the_terminal(box, sshd):
    scripted_guest(sshd, "echo gpuvm:hello $(uname -sm); printf '\\033[2Jgone' >&2; exit 1")
    assert "\\x1b[2Jgone" in box.text(*by_ssh(sshd)).err


def test_a_domain_is_held_against_what_it_was_given(box, sshd, domain):
    outcome = box.gpuvm(*domain, "--address", "127.0.0.1", *sshd.login).ok()
    assert [(check["name"], check["host_gpu"]) for check in outcome.json["checks"][:2]] == \
        [("guest-pci", "0000:01:00.0"), ("device-query", "0000:01:00.0")]
    assert box.gpuvm(*domain, "-o", "SetEnv=STANDIN_GPUS=2").ok().codes == ["extra-gpu"]
    missing = box.gpuvm(*domain, "-o", "SetEnv=STANDIN_GPUS=0")
    assert (missing.status, missing.codes) == (1, ["gpu-missing"])


def test_the_link_is_the_one_that_the_host_sees(box, sshd, domain):
    host = box.gpuvm("dump-host").json
    host["devices"][0]["link"] = {"speed_gt_s": 2.5, "width": 8, "max_speed_gt_s": 8, "max_width": 16, "slot_width": 16}
    box.write("host.json", json.dumps(host))
    arguments = [*domain, "--address", "127.0.0.1", *sshd.login, "--host-file", box.folder / "host.json",
                 "--check", "host-transfer"]
    halved = box.gpuvm(*arguments, "-o", 'SetEnv=STANDIN_FAULTS="half-link no-nvml"')
    assert (halved.status, halved.codes) == (1, ["link-degraded"])
    assert "0000:01:00.0 (host 0000:01:00.0) has 8 of its 16 PCIe lanes" in halved.check("host-transfer")["message"]
    # If the copies are faster than eight lanes allow, the link was narrow only because it was saving power.
    assert box.gpuvm(*arguments, "-o", "SetEnv=STANDIN_FAULTS=no-nvml").ok().codes == []


def test_login_and_host_key_are_remembered(box, sshd, domain):
    box.gpuvm(*domain, "--address", "127.0.0.1", *sshd.login).ok()
    assert box.gpuvm(*domain).ok().json["address_source"] == "remembered"
    assert not (box.folder / "known_hosts").exists()

    sshd.stop()
    sshd.new_host_key()
    sshd.start()
    box.gpuvm(*domain).fails(7, "host-key-changed")
    box.gpuvm(*domain, "--reset-host-key", "--boot-timeout", "0").fails(7, "guest-no-address")
    box.gpuvm(*domain, "--reset-host-key", "--address", "127.0.0.1").ok()
    box.gpuvm(*domain).ok()


def test_a_remembered_login_is_untrusted(box, domain):
    state = box.folder / "var/lib/gpuvm"
    state.mkdir()
    (state / f"guest-{UUID}.json").write_text(json.dumps({"version": 1, "host_keys": "", "jump": "$(id)"}))
    box.gpuvm(*domain).fails(3, "state-damaged")


def test_under_sudo_ssh_runs_as_the_caller(box, sshd, domain):
    nobody = pwd.getpwnam("nobody")
    arguments = [*domain, "--address", "127.0.0.1", *sshd.login]
    sudo = {"SUDO_UID": str(nobody.pw_uid)}
    box.gpuvm(*arguments, env=sudo).fails(7, "ssh-denied")  # Only root can read the key.
    shutil.chown(sshd.key, "nobody")
    box.gpuvm(*arguments, env=sudo).ok()
    assert "ssh-ed25519" in (box.folder / f"var/lib/gpuvm/guest-{UUID}.json").read_text()


def test_a_domain_that_cannot_be_verified(box, qemu):
    qemu.define(domain_xml())
    box.gpuvm("verify", "vm").fails(7, "domain-not-running")
    qemu.define(domain_xml("windows", extra="""<metadata>
        <libosinfo:libosinfo xmlns:libosinfo='http://libosinfo.org/xmlns/libvirt/domain/1.0'>
        <libosinfo:os id='http://microsoft.com/win/11'/></libosinfo:libosinfo></metadata>"""))
    box.gpuvm("verify", "windows").fails(3, "guest-unsupported")


def test_a_domain_without_an_address(box):
    uri = mock_uri(box.folder, domain_xml(kind="test"))
    box.gpuvm("verify", "vm", "-c", uri, "--boot-timeout", "0").fails(7, "guest-no-address")
