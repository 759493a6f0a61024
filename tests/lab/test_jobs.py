"""`gpuvm run` on real VFIO, by an operator who is not root."""

import shlex

import pytest

from support.contention import TIMED_SCRIPT, check_contention, mixed_sizes
from support.lab_jobs import as_operator, read_result, job_command_line

# This script prints everything that a job creates, and the state of the templates.
TRACES = """
virsh -q 'list --all --name; vol-list default; dumpxml agent; dumpxml blank'
find /tmp /var/lib/gpuvm /var/lib/libvirt/{images,qemu/nvram} /var/log/libvirt \\
    -name '*gpuvm-job*' -o -name 'lease-*' -o -name 'leftover-*'
sha256sum /var/lib/libvirt/images/template.qcow2 /var/lib/libvirt/qemu/nvram/*
pgrep -u ci -l ssh; ls -d /sys/bus/pci/drivers/*/0000:0[12]:*
"""
JOB = """cat in/note; echo to stderr >&2
head -c 4 /dev/vda; echo scribble >/dev/vda; sync; mkdir out; ls /dev/vd* >out/disks"""


@pytest.fixture
def jobs(lab):
    """The lab with a pool and templates. After the test, the jobs must have left no trace."""
    lab.sh("/opt/lab/make-template 01:00.0 02:00.0")
    lab.sh("cd /home/ci; rm -rf in out *.log *.json; mkdir in; echo hello >in/note")
    before = set(lab.sh(TRACES).splitlines())
    yield lab
    # gpuvm's systemd timer would run `recover` as root, to remove the logs that the operator cannot.
    assert not lab.gpuvm("recover").ok().json["changed"]
    assert set(lab.sh(TRACES).splitlines()) ^ before == set()


@pytest.mark.parametrize("template, status", [pytest.param("seeded", 3, marks=pytest.mark.slow), ("agent", 0)])
def test_output_files_and_status_pass_through_a_guest(jobs, template, status):
    outcome = jobs.run(as_operator(job_command_line(template, "-q --copy-in in --copy-out out",
                                                    f"{JOB}; exit {status}")))
    assert (outcome.status, outcome.out, outcome.err) == (status, "hello\nTTTT", "to stderr\n")
    assert jobs.sh("cat /home/ci/out/disks; stat -c %U /home/ci/out/disks").split() == ["/dev/vda", "/dev/vdb", "ci"]
    verdict = read_result(jobs)["verify"]
    assert verdict["passed"] and verdict["checks"][0]["host_gpu"] == "0000:01:00.0"


def start_background_job(lab, template, options=""):
    """Starts a job in the background, and returns the process ID of its worker.

    It waits until the job's command runs, or until the guest runs if the template has no operating system.
    """
    line = job_command_line(template, f"--no-verify {options}", "echo begun; sleep 3000")
    reached = "virsh -q list | grep -q gpuvm-job" if template == "blank" else "grep -q begun job.log"
    lab.sh(as_operator(f"sh -c {shlex.quote(line + '; echo $? >status.log')} >job.log 2>&1 </dev/null & "
                       f"until {reached} || [ -e status.log ]; do sleep 1; done"))
    return lab.gpuvm("list --all-vendors").json["gpus"][0]["job"]["pid"]


def wait_for_status(lab):
    """Waits for the job in the background, and returns its exit status."""
    return int(lab.sh("cd /home/ci; until [ -s status.log ]; do sleep 0.5; done; cat status.log"))


@pytest.mark.slow
@pytest.mark.parametrize("template", ["blank", "agent"])
def test_sigterm_ends_a_job_cleanly(jobs, template):
    worker = start_background_job(jobs, template, "--keep-for 1h")
    if template == "agent":
        jobs.sh("systemctl restart libvirtd; virsh list")
    jobs.sh(f"kill $(ps -o ppid= {worker})")
    assert (wait_for_status(jobs), read_result(jobs)["error"]["code"]) == (125, "interrupted")


@pytest.mark.parametrize("template", ["blank", pytest.param("agent", marks=pytest.mark.slow)])
def test_sigkill_and_recover(jobs, template):
    worker = start_background_job(jobs, template)
    jobs.sh(f"kill -STOP {worker}; kill -KILL $(ps -o ppid= {worker}) {worker}")
    assert wait_for_status(jobs) == 137
    left = jobs.sh(TRACES)
    assert "-vda.qcow2" in left and "-seed.iso" in left
    assert "reclaim" in jobs.gpuvm("recover", user="ci").ok().actions


@pytest.mark.slow
def test_a_time_out_in_the_job(jobs):
    outcome = jobs.run(as_operator(job_command_line("agent", "--timeout 5m --copy-out out", "date >out; sleep 3000")))
    assert (outcome.status, read_result(jobs)["phase"]) == (124, "run")
    assert jobs.sh("cat /home/ci/out")


@pytest.mark.slow
def test_a_time_out_and_a_guest_that_is_kept(jobs):
    assert jobs.run(as_operator(job_command_line("blank", "--timeout 25s --keep-for 1h", "true"))).status == 124
    result = read_result(jobs)
    name = result["domain"]
    assert result["phase"] == "boot" and result["kept"]["until"]
    assert not jobs.gpuvm("recover").ok().json["changed"]
    copy, template = jobs.sh(f"virsh dumpxml {name}"), jobs.sh("virsh dumpxml blank")
    assert f"blank_VARS.fd'>/var/lib/libvirt/qemu/nvram/{name}_VARS.fd<" in copy
    assert next(line for line in template.splitlines() if "<mac " in line) not in copy
    jobs.sh(f"virsh destroy {name}")
    assert jobs.gpuvm("recover").ok().actions == ["reclaim"]


def test_cards_that_root_took_for_a_job_go_back(lab):
    lab.sh("/opt/lab/make-template 01:00.0; gpuvm unbind 01:00.0")
    before = lab.snapshot()
    lab.gpuvm("run blank --pool lab --boot-timeout 1s -- true").fails(125, "guest-no-address")
    assert lab.snapshot() == before


@pytest.mark.slow
def test_twenty_jobs_contend_for_four_cards(two_nodes, rng):
    """Each guest only holds its cards, and the jobs log in to the lab's own sshd."""
    lab = two_nodes
    lab.sh("/opt/lab/make-template 01:00.0 02:00.0 41:00.0 81:00.0")
    lab.define_blank("tiny")
    lab.sh(as_operator("sh -c \"ssh-keygen -q -t ed25519 -N '' -f key; mkdir .ssh; cp key.pub .ssh/authorized_keys\""))
    sizes = mixed_sizes(20, rng)
    for number, size in enumerate(sizes):
        line = (f"gpuvm run tiny --json --pool lab --count {size} --wait 1h --no-verify --address 127.0.0.1 -l ci "
                f"-i key -- sh -c {shlex.quote(TIMED_SCRIPT.replace('0.3', '3'))} >{number}.json 2>{number}.log")
        lab.sh(as_operator(f"sh -c {shlex.quote(line)} >/dev/null 2>&1 </dev/null & "
                           f"until [ -s {number}.json ] || grep -qs \"$(pgrep -nu ci gpuvm),\" /var/lib/gpuvm/lease-*; "
                           "do sleep 0.5; done"))
    lab.sh("while pgrep -u ci gpuvm >/dev/null; do sleep 5; done")
    outcomes = [lab.run(f"cd /home/ci; cat {number}.json; cat {number}.log >&2") for number in range(len(sizes))]
    assert [outcome.json["status"] for outcome in outcomes] == [0] * len(sizes), outcomes
    order = check_contention(outcomes, sizes)
    print("sizes as they arrived:", sizes, "and as they ran:", order)
    assert order.index(4) == sizes.index(4)
    assert lab.sh("virsh -q list --all --name | grep job; ls /var/lib/gpuvm | grep lease; true") == ""
