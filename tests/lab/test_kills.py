"""Changes that are interrupted. After `recover`, everything is wholly as before or wholly as after.

By default each test takes a seeded sample of its cases. `scripts/test slow` runs them all.
"""

import collections
import time

import pytest

from support.libvirt import hostdev

KILL = "kill -KILL $PPID"
FILL = "head -c 1M /dev/zero >/var/lib/gpuvm/ballast 2>/dev/null || true"
# $! is the process that the user started. Its child makes the change, and dies too if a whole cgroup is killed.
VICTIMS = {"the command": "$!", "all its processes": "$! $(cat /proc/$!/task/$!/children 2>/dev/null)"}


class CommandPair:
    """Two gpuvm commands that undo each other, for tests that interrupt them.

    Side 0 is the lab's state before the first command, and side 1 is its state before the second. `boundaries` holds
    the numbers of each command's step boundaries.
    """

    def __init__(self, lab, there="attach vm 01:00.0", back="detach vm", domains="vm"):
        self.lab = lab
        self.domains = domains
        self.commands = (there, back)
        self.states, self.boundaries = [], []
        # One of the first changes in a lab also writes initramfs.cache, and so has one more boundary than later ones.
        if lab.run("test -e /var/lib/gpuvm/initramfs.cache").status != 0:
            for command in self.commands:
                lab.gpuvm(command).ok()
        for command in self.commands:
            self.states.append(lab.snapshot(domains))
            lab.sh(": >/run/changes")
            lab.gpuvm(command, ";".join(f"any:{n}:!echo >>/run/changes" for n in range(1, 40))).ok()
            self.boundaries.append(range(1, int(lab.sh("wc -l </run/changes")) + 1))
        assert lab.snapshot(domains) == self.states[0] != self.states[1]
        self.side = 0

    def go_to(self, side):
        """Brings the lab to that side, and returns the command that leads to the other side."""
        if self.side != side:
            self.lab.gpuvm(self.commands[self.side]).ok()
            self.side = side
        return self.commands[side]

    def judge(self, case):
        """Asserts that the lab is wholly on one side, and returns "before" or "after" the interrupted command."""
        state = self.lab.snapshot(self.domains)
        assert state in self.states, case
        start, self.side = self.side, self.states.index(state)
        return "before" if self.side == start else "after"

    def recover(self, case):
        """Runs `gpuvm recover`, checks the lab's state, and returns a description of the result."""
        recovery = self.lab.gpuvm("recover").ok()
        return self.judge(case) + (", from the journal" if "work-settled" in recovery.codes else "")

    def every_boundary(self):
        """Returns (side, number) for each step boundary of both commands."""
        return [(side, number) for side in (0, 1) for number in self.boundaries[side]]


@pytest.fixture
def result_counts(request):
    """Counts how the cases of a test ended, and prints the counts afterwards."""
    counts = collections.Counter()
    yield counts
    print(f"\n{request.node.name}: {sum(counts.values())} cases, {dict(sorted(counts.items()))}")


@pytest.mark.parametrize("there, back", [
    ("attach vm 01:00.0", "detach vm"), pytest.param("bind 01:00.0", "unbind 01:00.0", marks=pytest.mark.slow)])
def test_a_kill_at_a_step_boundary_is_recovered(lab, sample, result_counts, there, back):
    command_pair = CommandPair(lab, there, back)
    assert min(map(len, command_pair.boundaries)) >= 9
    for side, number in sample(command_pair.every_boundary(), 4):
        lab.gpuvm(command_pair.go_to(side), f"any:{number}:!{KILL}").fails(6, "work-interrupted")
        result_counts[command_pair.recover((side, number))] += 1


@pytest.mark.slow
def test_a_kill_at_each_step_boundary_of_a_move_is_recovered(lab, result_counts):
    lab.define_blank()
    lab.sh("virsh dumpxml --security-info other | virsh define /dev/stdin")
    lab.gpuvm("attach vm 01:00.0").ok()
    command_pair = CommandPair(lab, "move 01:00.0 --to other", "move 01:00.0 --to vm", domains="vm other")
    kernel_log = "dmesg | grep -c 0000:01:00"
    logged = lab.sh(kernel_log)
    for side, number in command_pair.every_boundary():
        lab.gpuvm(command_pair.go_to(side), f"any:{number}:!{KILL}").fails(6, "work-interrupted")
        result_counts[command_pair.recover((side, number))] += 1
    assert {"before, from the journal", "after, from the journal"} <= set(result_counts)
    assert lab.sh(kernel_log) == logged  # A host driver that had taken the card would have logged that.

    lab.gpuvm(command_pair.go_to(0) + " --start").ok()
    assert lab.gpuvm("move 01:00.0 --to vm").ok().json["source"]["pending_restart"]
    lab.gpuvm("move 01:00.0 --to vm --start").fails(4, "gpu-taken")
    lab.sh("virsh destroy other")
    assert (lab.gpuvm("move 01:00.0 --to vm").ok().actions, lab.drivers()) == ([], ["vfio-pci", "vfio-pci"])


@pytest.mark.slow
def test_a_kill_at_a_random_moment_is_recovered(lab, rng, result_counts):
    command_pair = CommandPair(lab)
    seconds = []
    for command in command_pair.commands:
        start = time.monotonic()
        lab.gpuvm(command).ok()
        seconds.append(time.monotonic() - start)
    # A command spends the first fifth of its time being loaded, so no kill comes that early.
    moments = [(side, rng.uniform(0.2, 1) * seconds[side], rng.choice(list(VICTIMS)))
               for _ in range(100) for side in (0, 1)]
    for side, delay, victims in moments:
        status = lab.run(f"gpuvm {command_pair.go_to(side)} >/dev/null 2>&1 & sleep {delay:.3f}; "
                         f"kill -KILL {VICTIMS[victims]}; wait $!").status
        result_counts[command_pair.recover((side, delay, victims)) + ("" if status else ", not killed in time")] += 1
    assert sum(count for result, count in result_counts.items() if "in time" not in result) >= 100
    assert sum(count for result, count in result_counts.items() if "journal" in result) >= 10


@pytest.mark.slow
def test_a_kill_during_a_slow_libvirt_call_is_recovered(lab, sample, result_counts):
    """strace holds libvirtd's worker for 5 s before it first touches the second function. The daemon still answers."""
    command_pair = CommandPair(lab)
    for side, victims in sample([(side, victims) for side in (0, 1) for victims in VICTIMS], 2):
        outcome = lab.run(f"""
            rm -f /run/trace /run/strace.log
            strace -f -p $(cat /run/libvirtd.pid) -o /run/trace -P /sys/bus/pci/devices/0000:01:00.1/driver_override \
                -e trace=openat -e inject=openat:delay_enter=5s 2>/run/strace.log </dev/null >/dev/null &
            tracer=$!
            trap 'kill $tracer' EXIT
            until grep -qs attached /run/strace.log; do sleep 0.1; kill -0 $tracer || exit; done
            gpuvm {command_pair.go_to(side)} >/dev/null 2>&1 &
            until grep -q driver_override /run/trace; do sleep 0.05; kill -0 $! || exit; done
            kill -KILL {VICTIMS[victims]}
            gpuvm --json recover && sleep 2""").ok()
        assert ("work-settled" in outcome.codes) == (victims == "all its processes")
        result_counts[command_pair.judge((side, victims))] += 1


def test_a_restart_of_libvirtd_during_a_change_is_recovered(lab, sample, result_counts):
    command_pair = CommandPair(lab)
    restarts = ["systemctl restart libvirtd",
                "(sleep 0.05 && kill -KILL $(cat /run/libvirtd.pid)) >/dev/null 2>&1 &"]  # kills it during the call
    calls = [(0, "bind:1"), (0, "bind:2"), (0, "define:1"), (1, "define:1"), (1, "release:1"), (1, "release:2")]
    for (side, call), restart in sample([(call, restart) for call in calls for restart in restarts], 1):
        status = lab.gpuvm(command_pair.go_to(side), f"{call}:!{restart}").status
        lab.sh("sleep 0.5; systemctl reset-failed libvirtd; systemctl start libvirtd")
        result = command_pair.recover((call, restart))
        assert status == 6 or result == {0: "after", 5: "before"}[status]
        result_counts[f"exit {status}, {result}"] += 1


@pytest.fixture
def small_disk(lab):
    """Puts gpuvm's state folder on a file system of 64 KiB."""
    lab.sh("mkdir -p /var/lib/gpuvm && mount -t tmpfs -o size=64k none /var/lib/gpuvm")
    lab.gpuvm("bind --next-boot 02:00.0").ok()  # Gives state.json a record that could be lost.
    yield
    lab.sh("umount /var/lib/gpuvm")


def test_the_state_folder_fills_up(lab, small_disk, sample, result_counts):
    command_pair = CommandPair(lab)
    for side in (0, 1):
        command = command_pair.go_to(side)
        lab.sh(FILL)
        assert "No space left" in lab.gpuvm(command).fails(3, "system-error")["message"]
        assert command_pair.judge(command) == "before"
        lab.sh("rm /var/lib/gpuvm/ballast")

    cases = [(side, number, kill) for side, number in command_pair.every_boundary() for kill in (False, True)]
    for side, number, kill in sample(cases, 1):
        status = lab.gpuvm(command_pair.go_to(side), f"any:{number}:!{FILL}" + (f"\n{KILL}" if kill else "")).status
        assert status in ((6,) if kill else (0, 5))
        # `recover` repairs the host while the disk is still full. Only saving the state file may have to wait.
        recovery = lab.gpuvm("recover")
        assert recovery.status == 0 or recovery.fails(6, "work-interrupted")
        host = lab.snapshot().partition("</domain>")[0]
        lab.sh("rm /var/lib/gpuvm/ballast")
        result_counts[f"exit {status}, {command_pair.recover((side, number, kill))}"] += 1
        assert command_pair.states[command_pair.side].startswith(host)


@pytest.mark.slow
def test_a_killed_adoption_gives_back_a_card_that_the_definition_names(lab):
    lab.sh(f"echo \"{hostdev(1)}\" | virsh attach-device vm /dev/stdin --config")
    before = lab.snapshot()
    lab.gpuvm("attach vm 01:00.0", f"bind:2:!{KILL}").fails(6, "work-interrupted")
    assert "work-interrupted" in lab.gpuvm("doctor").codes
    assert lab.gpuvm("recover --dry-run").ok().actions == ["release"]
    assert lab.gpuvm("unbind 02:00.0").ok().codes == ["work-settled"]  # Any changing command recovers.
    assert lab.snapshot() == before
