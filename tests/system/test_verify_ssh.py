"""verify over a real OpenSSH client and server."""

import json
import pwd
import shutil

import pytest

from support.libvirt import domain_xml, hostdev, mock_uri
from support.sandbox import finish
from support.sshd import make_key
from support.waiting import find_probe_processes, wait_until

UUID = "11111111-2222-3333-4444-555555555555"


def by_ssh(sshd, *arguments):
    """Returns the arguments of a `verify --ssh` that logs in to this server."""
    return ["verify", "--ssh", "127.0.0.1", *sshd.login, *arguments]


def scripted_guest(sshd, script):
    """Starts the server so that each login runs `script` instead of a shell."""
    (sshd.folder / "guest").write_text(script)
    sshd.start(f"ForceCommand sh {sshd.folder}/guest")


@pytest.fixture
def domain(sandbox, sshd):
    """The arguments that verify a running domain with the card 01:00.0. The fake machine itself plays the guest."""
    sandbox.add_device("0000:01:00.0")
    uri = mock_uri(sandbox.folder, domain_xml(extra=f"<uuid>{UUID}</uuid>", devices=hostdev(1), kind="test"))
    sshd.start()
    return ["verify", "vm", "-c", uri, "-F", sshd.ssh_config]


def test_passes_and_leaves_nothing(sandbox, sshd):
    sshd.start()
    outcome = sandbox.gpuvm("verify", "--ssh", f"ssh://root@127.0.0.1:{sshd.port}", "-F", sshd.ssh_config, "-i",
                            sshd.key,
                            "-o", "SetEnv=STANDIN_GPUS=2").ok()
    assert len(outcome.checks("pass")) == 2 * 9 + 1
    assert list((sandbox.folder / "tmp").iterdir()) == find_probe_processes(sandbox.folder) == []


def test_through_a_jump_host(sandbox, sshd):
    sshd.start()
    with sshd.ssh_config.open("a") as config:
        config.write(f"IdentityFile {sshd.key}\nStrictHostKeyChecking accept-new\nHost jump\nHostName 127.0.0.1\n")
    sandbox.gpuvm(*by_ssh(sshd, "-J", f"root@jump:{sshd.port}")).ok()
    assert (sandbox.folder / "sshd.log").read_text().count("Accepted publickey") == 2


def test_waits_for_sshd(sandbox, sshd):
    process = sandbox.start(*by_ssh(sshd, "-v"))
    assert any("waiting up to 5m" in line for line in process.stderr)
    sshd.start()
    finish(process).ok()


def test_gives_up_on_sshd(sandbox, sshd):
    error = sandbox.gpuvm(*by_ssh(sshd, "--boot-timeout", "1s")).fails(7, "guest-unreachable")
    assert "Connection refused" in error["message"]
    sandbox.gpuvm(*by_ssh(sshd, "--timeout", "1s")).fails(7, "timeout")


def test_wrong_key(sandbox, sshd):
    sshd.start()
    make_key(sandbox.folder / "other")
    sandbox.gpuvm(*by_ssh(sshd, "-i", sandbox.folder / "other")).fails(7, "ssh-denied")
    sandbox.gpuvm(*by_ssh(sshd, "-i", sandbox.folder / "absent")).fails(2, "unreadable-file")


def test_strict_host_key_checking_is_not_weakened(sandbox, sshd):
    sshd.start()
    with sshd.ssh_config.open("a") as config:
        config.write("StrictHostKeyChecking yes\n")
    sandbox.gpuvm(*by_ssh(sshd)).fails(7, "host-key-changed")


def test_a_lost_connection_leaves_nothing_running(sandbox, sshd):
    sshd.start()
    process = sandbox.start(*by_ssh(sshd, "-o", "SetEnv=STANDIN_FAULTS=hang"))
    # The probe has its main process, two that read NVML, and two that test the GPU.
    wait_until(lambda: len(find_probe_processes(sandbox.folder)) == 5)
    process.kill()
    finish(process)
    wait_until(lambda: not find_probe_processes(sandbox.folder) and not list((sandbox.folder / "tmp").iterdir()))


def test_verify_works_with_a_login_banner_and_a_noexec_tmp(sandbox, sshd):
    (sandbox.folder / "guest").write_text("printf 'Welcome'; exec sh -s")
    sshd.start(f"ForceCommand sh {sandbox.folder}/guest",
               wrapper=["sh", "-c", f'mount -t tmpfs -o noexec none {sandbox.folder}/tmp && exec "$@"', "sh"])
    sandbox.gpuvm(*by_ssh(sshd)).ok()
    assert list((sandbox.folder / "var/tmp").iterdir()) == []


@pytest.mark.parametrize("script", ["echo \"'sh' is not recognized\" >&2; exit 1",
                                    "echo gpuvm:hello FreeBSD amd64; cat"])
def test_a_guest_that_is_not_linux(sandbox, sshd, script):
    scripted_guest(sshd, script)
    sandbox.gpuvm(*by_ssh(sshd)).fails(3, "guest-unsupported")


@pytest.mark.parametrize("rest, code", [
    ("echo 'No space left' >&2; exit 1", "probe-not-started"),
    ("echo gpuvm:report; echo '{\"type\": \"end\"}'", "report-invalid"),
    ("echo gpuvm:report; head -c 20000000 /dev/zero", "report-invalid"),
    ("echo gpuvm:report; echo '{\"type\": \"start\"}'; printf '{\"type\": \"sy'", "probe-died"),
])
def test_an_incomplete_report_fails(sandbox, sshd, rest, code):
    scripted_guest(sshd, f"echo gpuvm:hello $(uname -sm); {rest}")
    outcome = sandbox.gpuvm(*by_ssh(sshd))
    assert (outcome.status, outcome.codes) == (1, [code])


def test_the_guests_terminal_escapes_are_not_passed_on(sandbox, sshd):
    scripted_guest(sshd, "echo gpuvm:hello $(uname -sm); printf '\\033[2Jgone' >&2; exit 1")
    assert "\\x1b[2Jgone" in sandbox.text(*by_ssh(sshd)).err


def test_the_guests_gpus_are_compared_with_the_attached_cards(sandbox, sshd, domain):
    outcome = sandbox.gpuvm(*domain, "--address", "127.0.0.1", *sshd.login).ok()
    assert [(check["name"], check["host_gpu"]) for check in outcome.json["checks"][:2]] == \
        [("guest-pci", "0000:01:00.0"), ("device-query", "0000:01:00.0")]
    assert sandbox.gpuvm(*domain, "-o", "SetEnv=STANDIN_GPUS=2").ok().codes == ["extra-gpu"]
    missing = sandbox.gpuvm(*domain, "-o", "SetEnv=STANDIN_GPUS=0")
    assert (missing.status, missing.codes) == (1, ["gpu-missing"])


def test_the_link_is_the_one_that_the_host_sees(sandbox, sshd, domain):
    host = sandbox.gpuvm("dump-host").json
    host["devices"][0]["link"] = {"speed_gt_s": 2.5, "width": 8, "max_speed_gt_s": 8, "max_width": 16, "slot_width": 16}
    sandbox.write("host.json", json.dumps(host))
    arguments = [*domain, "--address", "127.0.0.1", *sshd.login, "--host-file", sandbox.folder / "host.json",
                 "--check", "host-transfer"]
    halved = sandbox.gpuvm(*arguments, "-o", 'SetEnv=STANDIN_FAULTS="half-link no-nvml"')
    assert (halved.status, halved.codes) == (1, ["link-degraded"])
    assert "0000:01:00.0 (host 0000:01:00.0) has 8 of its 16 PCIe lanes" in halved.check("host-transfer")["message"]
    # If the copies are faster than eight lanes allow, the link was narrow only because it was saving power.
    assert sandbox.gpuvm(*arguments, "-o", "SetEnv=STANDIN_FAULTS=no-nvml").ok().codes == []


def test_login_and_host_key_are_remembered(sandbox, sshd, domain):
    sandbox.gpuvm(*domain, "--address", "127.0.0.1", *sshd.login).ok()
    assert sandbox.gpuvm(*domain).ok().json["address_source"] == "remembered"
    assert not (sandbox.folder / "known_hosts").exists()

    sshd.stop()
    sshd.new_host_key()
    sshd.start()
    sandbox.gpuvm(*domain).fails(7, "host-key-changed")
    sandbox.gpuvm(*domain, "--reset-host-key", "--boot-timeout", "0").fails(7, "guest-no-address")
    sandbox.gpuvm(*domain, "--reset-host-key", "--address", "127.0.0.1").ok()
    sandbox.gpuvm(*domain).ok()


def test_a_remembered_login_is_untrusted(sandbox, domain):
    state = sandbox.folder / "var/lib/gpuvm"
    state.mkdir()
    (state / f"guest-{UUID}.json").write_text(json.dumps({"version": 1, "host_keys": "", "jump": "$(id)"}))
    sandbox.gpuvm(*domain).fails(3, "state-damaged")


def test_under_sudo_ssh_runs_as_the_caller(sandbox, sshd, domain):
    nobody = pwd.getpwnam("nobody")
    arguments = [*domain, "--address", "127.0.0.1", *sshd.login]
    sudo = {"SUDO_UID": str(nobody.pw_uid)}
    sandbox.gpuvm(*arguments, env=sudo).fails(7, "ssh-denied")  # Only root can read the key.
    shutil.chown(sshd.key, "nobody")
    sandbox.gpuvm(*arguments, env=sudo).ok()
    assert "ssh-ed25519" in (sandbox.folder / f"var/lib/gpuvm/guest-{UUID}.json").read_text()


def test_a_domain_that_cannot_be_verified(sandbox, qemu):
    qemu.define(domain_xml())
    sandbox.gpuvm("verify", "vm").fails(7, "domain-not-running")
    qemu.define(domain_xml("windows", extra="""<metadata>
        <libosinfo:libosinfo xmlns:libosinfo='http://libosinfo.org/xmlns/libvirt/domain/1.0'>
        <libosinfo:os id='http://microsoft.com/win/11'/></libosinfo:libosinfo></metadata>"""))
    sandbox.gpuvm("verify", "windows").fails(3, "guest-unsupported")


def test_a_domain_without_an_address(sandbox):
    uri = mock_uri(sandbox.folder, domain_xml(kind="test"))
    sandbox.gpuvm("verify", "vm", "-c", uri, "--boot-timeout", "0").fails(7, "guest-no-address")
