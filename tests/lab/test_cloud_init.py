"""A job in a guest with Debian's real systemd and cloud-init, and no agent."""

import json
import shlex

import pytest

pytestmark = pytest.mark.slow

JOB = "id -un; cat /proc/sys/kernel/hostname /run/cloud-init/result.json"
CHECKSUM = "md5sum /var/lib/libvirt/images/cloud.qcow2"


@pytest.fixture(scope="module")
def cloud(booted_lab):
    booted_lab.script("cloud").ok()
    before = booted_lab.sh(CHECKSUM)
    yield "cloud"
    assert booted_lab.sh(CHECKSUM) == before
    booted_lab.sh("virsh 'undefine cloud; undefine debian'; rm /var/lib/libvirt/images/cloud.*")


@pytest.mark.parametrize("user", ["root", "builder"])
def test_cloud_init_takes_the_jobs_key_name_and_network(lab, cloud, user):
    lab.sh("/opt/lab/make-template 01:00.0")
    outcome = lab.run(f"cd /home/ci; runuser -u ci -- gpuvm -q run {cloud} --pool lab -l {user} --boot-timeout 10m "
                      f"--result cloud.json -- sh -c {shlex.quote(JOB)}").ok()
    result = json.loads(lab.sh("cat /home/ci/cloud.json"))
    assert result["verify"]["passed"]
    account, host_name, cloud_init = outcome.out.split("\n", 2)
    assert (account, host_name, json.loads(cloud_init)["v1"]["errors"]) == (user, result["domain"], [])

    # By default the guest would ask by its machine ID, which all copies share.
    lease = next(lease for lease in json.loads(lab.sh("cat /var/lib/libvirt/dnsmasq/virbr0.status"))
                 if lease.get("hostname") == host_name)
    assert lease["client-id"] == "01:" + lease["mac-address"]
