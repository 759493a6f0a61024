"""A change that fails part of the way through is rolled back."""

import pytest

# This command starts a process that keeps a device node open.
HOLD = "exec 3<{} && (sleep 60 >/dev/null 2>&1 </dev/null & echo $! >/run/holder)"
# The process that HOLD starts needs SIGKILL, since it inherits gpuvm's signal mask, which blocks SIGTERM.
END_HOLDER = "pid=$(cat /run/holder); kill -KILL $pid; while [ -e /proc/$pid/fd/3 ]; do sleep 0.1; done"


@pytest.mark.parametrize("faults, code", [
    ("bind:2:fail", "bind-failed"),
    pytest.param("bind:2:fail-after", "bind-failed", marks=pytest.mark.slow),
    pytest.param("bind:1:ignore", "bind-failed", marks=pytest.mark.slow),
    pytest.param("define:1:fail", "define-failed", marks=pytest.mark.slow),
    ("bind:1:!kill -TERM $PPID && sleep 0.5", "interrupted"),
])
def test_attach_is_undone(lab, faults, code):
    before = lab.snapshot()
    lab.gpuvm("attach vm 01:00.0", faults).fails(5, code)
    assert lab.snapshot() == before
    assert not lab.gpuvm("recover --prune").ok().json["changed"]


@pytest.mark.slow
def test_the_boot_rule_of_an_earlier_card_in_that_slot_comes_back(lab):
    name = "10-gpuvm-pci_0000_01_00_0-10de-1bb3-030200"
    drop_ins = "/etc/systemd/system/systemd-modules-load.service.d"
    lab.sh(f"mkdir -p {drop_ins} && touch {drop_ins}/{name}.conf /etc/udev/rules.d/{name}.rules")
    lab.gpuvm("recover").ok()  # This brings the empty rule up to date, and installs the boot unit for it.
    before = lab.snapshot()
    lab.gpuvm("attach vm 01:00.0", "define:1:fail").fails(5, "define-failed")
    assert lab.snapshot() == before


@pytest.mark.slow
def test_a_domain_that_does_not_start(lab):
    lab.sh("sed s,/opt/lab/guest/vmlinux,/absent, /root/vm.xml | virsh define /dev/stdin")
    before = lab.snapshot()
    assert "/absent" in lab.gpuvm("attach vm 01:00.0 --start").fails(5, "start-failed")["message"]
    assert lab.snapshot() == before


def test_a_holder_that_arrives_after_the_checks(lab):
    before = lab.snapshot()
    outcome = lab.gpuvm("attach vm 02:00.0", "bind:1:!" + HOLD.format("/dev/snd/by-path/pci-0000:02:00.1"))
    lab.sh(END_HOLDER)
    outcome.fails(5, "device-in-use")
    assert lab.snapshot() == before


def test_detach_is_undone(lab):
    lab.gpuvm("attach vm 01:00.0").ok()
    attached = lab.snapshot()
    lab.gpuvm("detach vm", "release:2:fail").fails(5, "release-failed")
    assert lab.snapshot() == attached


def test_an_undo_does_not_unbind_a_card_that_the_host_has_begun_to_use(lab):
    before = lab.snapshot()
    lab.gpuvm("attach vm 01:00.0 02:00.0").ok()
    hold = "udevadm settle && " + HOLD.format("/dev/dri/by-path/pci-0000:01:00.0-card")
    outcome = lab.gpuvm("detach vm", f"release:2:!{hold};release:3:fail")
    lab.sh(END_HOLDER)
    assert "held by: sleep" in outcome.fails(6, "rollback-failed")["message"]
    lab.gpuvm("recover").ok()
    assert lab.snapshot() == before


@pytest.mark.slow
def test_an_undo_that_fails_is_left_to_recover(lab):
    before = lab.snapshot()
    lab.gpuvm("attach vm 01:00.0", "define:1:fail;release:1:fail").fails(6, "rollback-failed")
    assert lab.snapshot() != before
    lab.gpuvm("recover").ok()
    assert lab.snapshot() == before


@pytest.mark.slow
def test_somebody_elses_edit_during_the_binding_is_kept(lab):
    assert lab.gpuvm("attach vm 01:00.0", "bind:2:!virsh desc vm --config theirs >/dev/null").ok().codes == [
        "edit-merged"]
    assert "<description>theirs</description>" in lab.definition()


@pytest.mark.slow
def test_a_step_that_does_not_end(lab):
    before = lab.snapshot()
    hang = "exec >/dev/null 2>&1\nkill -TERM $PPID\nuntil [ -e /run/go ]\ndo sleep 0.2\ndone\nrm /run/go"
    try:
        stuck = lab.gpuvm("attach vm 01:00.0", f"bind:2:!{hang}").fails(6, "unbind-stuck")
        assert "0000:01:00.1" in stuck["message"]
        lab.gpuvm("bind 02:00.0").fails(6, "unbind-stuck")
        assert lab.gpuvm("doctor").codes == ["unbind-stuck", "unchecked"]
    finally:
        lab.sh("touch /run/go; flock /run/lock/gpuvm.lock true")
    assert lab.snapshot() == before


@pytest.mark.slow
def test_attach_with_a_read_only_etc_is_refused_unless_forced(lab):
    lab.sh("mount --bind -o ro /etc/udev /etc/udev")
    try:
        before = lab.snapshot()
        lab.gpuvm("bind --next-boot 01:00.0").fails(5, "system-error")
        assert lab.snapshot() == before
        lab.gpuvm("attach vm 01:00.0").fails(5, "not-persistent")
        assert lab.snapshot() == before
        assert lab.gpuvm("attach vm 01:00.0 --force not-persistent").ok().codes == ["not-persistent"] * 2
        doctor = lab.gpuvm("doctor vm")
        assert (doctor.status, doctor.codes) == (1, ["not-persistent"] * 2)
    finally:
        lab.sh("umount /etc/udev")
    assert len(lab.gpuvm("attach vm 01:00.0").ok().json["file_steps"]) == 2
    assert lab.gpuvm("doctor vm").ok().codes == []
