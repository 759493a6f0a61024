"""gpuvm's side of `prepare`. The guest is a stand-in that answers for the script, which never runs here."""

import subprocess

import pytest

from support.libvirt import domain_xml, hostdev, mock_uri

# It learns the marks from the first line, and then has the real shell run the named answer between them.
GUEST = r"""
cd; read -r first; read -r second; read -r third
boot=$(cat boot-id)
case $third in
*reboot*) echo second >boot-id; answer=true ;;
:) answer=true ;;
*) echo >>runs; answer=$(cat answer-$boot) ;;
esac
mark=$(printf %s "$first" | cut -d "<" -f 1 | tail -c 37 | grep -o '[0-9a-f-]\{36\}' | head -n 1)
printf '\001%s<' $mark | tee /dev/stderr
echo gpuvm:boot $boot; (eval "$answer")
printf '\001%s>000' $mark | tee /dev/stderr
cat >/dev/null
"""
DONE = "echo gpuvm:driver 580.1; echo gpuvm:done"


@pytest.fixture
def prepare(box, sshd):
    box.add_device("0000:01:00.0")
    box.add_device("0000:02:00.0", "10de:2901")
    uri = mock_uri(box.folder, domain_xml(devices=hostdev(1), kind="test"), domain_xml("bare", kind="test"))
    box.write("guest.sh", GUEST)
    box.write("boot-id", "first\n")
    sshd.start(f"ForceCommand sh {box.folder}/guest.sh")
    return ["prepare", "-c", uri, "--address", "127.0.0.1", *sshd.login]


def test_a_dry_run_prints_the_script_for_the_cards(box, prepare):
    script = box.text(*prepare, "vm", "--dry-run", "--toolkit").ok().out
    assert "\nflavour=closed\noldest_branch=375\nnewest_branch=580\nfabric=no\ntoolkit=yes\n" in script
    subprocess.run(["sh", "-n"], input=script, text=True, check=True)
    assert box.gpuvm(*prepare, "bare", "--gpu", "02:00", "--dry-run").ok().json["recipe"]["flavour"] == "open"
    assert "--gpu" in box.gpuvm(*prepare, "bare").fails(2, "usage")["fix"]
    box.gpuvm(*prepare, "vm", "--gpu", "02:00").fails(3, "guest-unsupported")
    assert not (box.folder / "runs").exists()


def test_the_guest_is_rebooted_and_looked_at_again(box, prepare):
    box.write("answer-first", f"echo Unpacking; echo gpuvm:step install; echo gpuvm:reboot nouveau is loaded; {DONE}")
    box.write("answer-second", DONE)
    waiting = box.gpuvm(*prepare, "vm", "--no-reboot").ok()
    assert (waiting.json["pending_reboot"], waiting.codes) == (True, ["reboot-needed"])
    report = box.gpuvm(*prepare, "vm").ok().json
    assert (report["changed"], report["rebooted"], report["pending_reboot"]) == (True, True, False)
    assert report["driver"] == "580.1"
    assert box.text(*prepare, "vm").ok().out.startswith("nothing to change")


@pytest.mark.parametrize("answer, status, code", [
    (r"printf 'gpuvm:error needs-root\tno root\t\tuse sudo\n'", 3, "needs-root"),
    (r"printf 'gpuvm:error timeout\tmade up\t\tnone\n'", 1, "prepare-failed"),
    ("echo 'No space left' >&2", 1, "prepare-failed")])
def test_a_script_that_does_not_finish_is_a_failure(box, prepare, answer, status, code):
    box.write("answer-first", answer)
    box.gpuvm(*prepare, "vm").fails(status, code)
