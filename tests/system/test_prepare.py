"""The host's side of `prepare`. The guest's script is imitated, or runs in a fake guest, but never on this machine."""

import subprocess

import pytest

from support.fake_guest import CARD
from support.libvirt import domain_xml, hostdev, mock_uri
from support.waiting import wait_until

# This script imitates a guest. It reads gpuvm's output delimiter from the first line that it is sent, and prints the
# output of the file answer-BOOT between two delimiters, where BOOT is the current boot ID.
GUEST = r"""
cd; read -r first; read -r second; read -r third
boot=$(cat boot-id)
case $third in
*reboot*) cat next-boot-$boot >boot-id || echo second >boot-id; answer=true ;;
:) answer=true ;;
*) echo >>runs; answer=$(cat answer-$boot) ;;
esac
mark=$(printf %s "$first" | cut -d "<" -f 1 | tail -c 37 | grep -o '[0-9a-f-]\{36\}' | head -n 1)
printf '\001%s<' $mark | tee /dev/stderr
echo gpuvm:boot $boot; (eval "$answer")
printf '\001%s>000' $mark | tee /dev/stderr
# A second script in the same login is the repair of sshd.
mark=$(grep -m 1 '^{ trap' | cut -d "<" -f 1 | tail -c 37)
[ -n "$mark" ] || exit
printf '\001%s<' $mark | tee /dev/stderr
echo >>repairs; (eval "$(cat answer-repair)")
printf '\001%s>000' $mark | tee /dev/stderr
cat >/dev/null
"""
DONE = "echo gpuvm:driver 580.1; echo gpuvm:done"
LOCK_OUT = "echo gpuvm:step install; mv id.pub id.away"
NOT_STARTED = r"printf 'gpuvm:error gpu-start-failed\tnot started\tnvidia-smi fails\tlook\n'"


@pytest.fixture
def prepare(sandbox, sshd):
    """The arguments of a `gpuvm prepare` that reaches the imitated guest."""
    sandbox.add_device("0000:01:00.0")
    sandbox.add_device("0000:02:00.0", "10de:2901")
    uri = mock_uri(sandbox.folder, domain_xml(devices=hostdev(1), kind="test"), domain_xml("bare", kind="test"))
    sandbox.write("guest.sh", GUEST)
    sandbox.write("boot-id", "first\n")
    sshd.start(f"ForceCommand sh {sandbox.folder}/guest.sh")
    return ["prepare", "-c", uri, "--address", "127.0.0.1", *sshd.login]


def test_a_dry_run_prints_the_script_for_the_cards(sandbox, prepare):
    script = sandbox.text(*prepare, "vm", "--dry-run", "--toolkit").ok().out
    assert "\nflavour=closed\noldest_branch=375\nnewest_branch=580\nfabric=no\ntoolkit=yes\n" in script
    subprocess.run(["sh", "-n"], input=script, text=True, check=True)
    assert sandbox.gpuvm(*prepare, "bare", "--gpu", "02:00", "--dry-run").ok().json["recipe"]["flavour"] == "open"
    assert "--gpu" in sandbox.gpuvm(*prepare, "bare").fails(2, "usage")["fix"]
    sandbox.gpuvm(*prepare, "vm", "--gpu", "02:00").fails(3, "guest-unsupported")
    assert not (sandbox.folder / "runs").exists()


def test_the_guest_is_rebooted_and_checked_again(sandbox, prepare):
    sandbox.write("answer-first",
                  f"echo Unpacking; echo gpuvm:step install; echo gpuvm:reboot nouveau is loaded; {DONE}")
    sandbox.write("answer-second", DONE)
    waiting = sandbox.gpuvm(*prepare, "vm", "--no-reboot").ok()
    assert (waiting.json["pending_reboot"], waiting.codes) == (True, ["reboot-needed"])
    report = sandbox.gpuvm(*prepare, "vm").ok().json
    assert (report["changed"], report["rebooted"], report["pending_reboot"]) == (True, True, False)
    assert report["driver"] == "580.1"
    assert sandbox.text(*prepare, "vm").ok().out.startswith("nothing to change")


@pytest.mark.parametrize("answer, status, code", [
    (r"printf 'gpuvm:error needs-root\tno root\t\tuse sudo\n'", 3, "needs-root"),
    (r"printf 'gpuvm:error timeout\tmade up\t\tnone\n'", 1, "prepare-failed"),
    (r"printf 'gpuvm:error nvswitch-missing\tonly ever a warning\t\tnone\n'", 1, "prepare-failed"),
    ("echo 'No space left' >&2", 1, "prepare-failed")])
def test_a_script_that_does_not_finish_is_a_failure(sandbox, prepare, answer, status, code):
    sandbox.write("answer-first", answer)
    sandbox.gpuvm(*prepare, "vm").fails(status, code)


def test_each_new_reason_gets_its_reboot_but_not_for_ever(sandbox, prepare):
    sandbox.write("answer-first", f"echo gpuvm:reboot a new kernel; {DONE}")
    sandbox.write("answer-second", f"echo gpuvm:reboot nouveau is loaded; {DONE}")
    sandbox.write("next-boot-second", "third\n")
    sandbox.write("answer-third", DONE)
    assert not sandbox.gpuvm(*prepare, "vm").ok().json["pending_reboot"]
    sandbox.write("answer-third", f"echo gpuvm:reboot an old module is loaded; {DONE}")
    assert "3 reboots" in sandbox.gpuvm(*prepare, "vm").fails(1, "prepare-failed")["message"]


def test_a_guest_that_accepts_a_new_login_is_not_repaired(sandbox, prepare, sshd):
    sandbox.write("answer-first", f"echo gpuvm:step install; {DONE}")
    sandbox.gpuvm(*prepare, "vm").ok()
    assert (sandbox.folder / "sshd.log").read_text().count("Accepted publickey") == 2
    assert not (sandbox.folder / "repairs").exists()


@pytest.mark.parametrize("ending", [DONE, r"printf 'gpuvm:error prepare-failed\tno space\t\tfree some\n'"],
                         ids=["done", "failed"])
def test_the_old_login_repairs_a_guest_that_refuses_a_new_one(sandbox, prepare, ending):
    sandbox.write("answer-first", f"{LOCK_OUT}; {ending}")
    sandbox.write("answer-repair", "echo gpuvm:step restart sshd; mv id.away id.pub; echo gpuvm:done")
    outcome = sandbox.gpuvm(*prepare, "vm")
    assert (sandbox.folder / "id.pub").exists()
    if ending == DONE:
        assert [step["description"] for step in outcome.ok().json["steps"]] == ["install", "restart sshd"]
    else:
        assert outcome.fails(1, "prepare-failed")["message"].startswith("no space")


def test_a_broken_login_is_reported_despite_a_shared_ssh_connection(sandbox, prepare, sshd):
    sandbox.write("answer-first", f"{LOCK_OUT}; {DONE}")
    sandbox.write("answer-repair", r"printf 'gpuvm:error prepare-failed\tno sshd\tOpenSSL version mismatch\tupgrade\n'")
    sharing = f"ControlPath={sandbox.folder}/shared"
    master = subprocess.Popen(["ssh", "-MN", "-o", sharing, "-o", "StrictHostKeyChecking=no", *map(str, sshd.login),
                               "127.0.0.1"], stderr=subprocess.DEVNULL)
    try:
        wait_until((sandbox.folder / "shared").exists)
        error = sandbox.gpuvm(*prepare, "vm", "-o", sharing).fails(1, "prepare-failed")
    finally:
        master.terminate()
        master.wait()
    assert all(words in str(error) for words in ("no new login", "Permission denied", "OpenSSL", " console vm"))


@pytest.mark.parametrize("card, log, code, words", [
    ("1bb3", ["NVRM: Xid (PCI:0000:05:00): 79, GPU has fallen off the bus."], "gpu-lost", "fallen off the bus"),
    ("2330", ["NVRM: GPU 0000:05:00.0: RmInitAdapter failed! (0x62:0x65:2028)"], "gpu-start-failed", "0x62:0x65"),
    ("102d", [], "driver-unsuitable", "470"),
    ("1bb3", ["NVRM: GPU 0000:05:00.0: something new has failed"], "gpu-start-failed", "something new"),
    ("1bb3", ["NVRM: Xid (PCI:0000:06:00): 79, GPU has fallen off the bus.", "Loading of unsigned module is rejected"],
     "gpu-start-failed", "nvidia-smi fails"),
], ids=["lost", "init", "old-card", "unknown", "not-about-it"])
def test_a_card_that_does_not_start_is_explained_from_the_kernels_log(sandbox, prepare, card, log, code, words):
    sandbox.write("log", "".join(f"gpuvm:log [    9.100000] {line}\n" for line in log))
    sandbox.write("answer-first",
                  rf"echo gpuvm:driver 580.1; printf 'gpuvm:gpu 0000:05:00.0\t10de:{card}\n'; cat log; {NOT_STARTED}")
    assert words in str(sandbox.gpuvm(*prepare, "vm").fails(1, code))


def test_a_b200_board_gets_the_subnet_manager_and_a_lone_card_does_not(sandbox, prepare):
    sandbox.add_device("0000:03:00.0", "10de:2901")
    for gpus, word in ((["02:00"], "no"), (["02:00", "03:00"], "yes")):
        report = sandbox.gpuvm(*prepare, "bare", *(f"--gpu={gpu}" for gpu in gpus), "--dry-run").ok().json
        assert report["recipe"]["fabric_manager"] == report["recipe"]["subnet_manager"] == (word == "yes")
        assert f"\nfabric={word}\n" in report["script"] and f"\nsubnet_manager={word}\n" in report["script"]


def test_the_real_script_repairs_sshd_through_the_old_login(sandbox, prepare, make_guest):
    guest = make_guest("rocky 9.3")
    down = guest.root / "fake/sshd-is-down"
    sandbox.write("guest.sh", f"cd; [ ! -e {down} ] || exit 255\n! mkdir entered || touch {down}\nexec {guest.shell}")
    report = sandbox.gpuvm(*prepare, "vm").ok().json
    assert (report["driver"], report["steps"][-1]["description"]) == ("580.105.08", "restart sshd")
    assert not sandbox.gpuvm(*prepare, "vm").ok().json["changed"]


def test_the_real_script_reports_what_explains_a_card_that_does_not_start(sandbox, prepare, make_guest):
    guest = make_guest("ubuntu 24.04")
    sandbox.write("guest.sh", f"exec {guest.shell}")
    guest.write("fake/not-taken", CARD)
    guest.write("fake/dmesg", f"""[    0.512000] pci {CARD}: BAR 1 [mem size 0x10000000 64bit pref]: failed to assign
[    9.100000] nvidia-nvlink: Nvlink Core is being initialized, major device number 235
[    9.100100] NVRM: This PCI I/O region assigned to your NVIDIA device is invalid:
               NVRM: BAR1 is 0M @ 0x0 (PCI:{CARD})
[    9.100200] nvidia: probe of {CARD} failed with error -1
""")
    assert "BAR1 is 0M" in str(sandbox.gpuvm(*prepare, "vm").fails(1, "bar-unassigned"))
    (guest.root / "fake/not-taken").unlink()
    assert sandbox.gpuvm(*prepare, "vm").ok().codes == []
