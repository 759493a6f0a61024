"""A job in a guest with Debian's real systemd and cloud-init, and no agent."""

import json

import pytest

from support.lab_jobs import as_operator, read_result, job_command_line

pytestmark = pytest.mark.slow

JOB = """id -un; cat /proc/sys/kernel/hostname; sed -n 's/^NETWORK_FILE=//p' /run/systemd/netif/links/2
systemctl show -P ActiveState apt-daily-upgrade.timer; cat /run/cloud-init/result.json"""
CHECKSUM = "md5sum /var/lib/libvirt/images/cloud.qcow2"


@pytest.fixture(scope="module")
def cloud(booted_lab):
    """The name of the Debian template with cloud-init. Its disk must be unchanged after the tests."""
    booted_lab.script("cloud").ok()
    before = booted_lab.sh(CHECKSUM)
    yield "cloud"
    assert booted_lab.sh(CHECKSUM) == before
    booted_lab.sh("virsh 'undefine cloud; undefine debian'; rm /var/lib/libvirt/images/cloud.*")


@pytest.mark.parametrize("user", ["root", "builder"])
def test_cloud_init_takes_the_jobs_key_name_and_network(lab, cloud, user):
    lab.sh("/opt/lab/make-template 01:00.0")
    outcome = lab.run(as_operator(job_command_line(cloud, f"-q -l {user}", JOB))).ok()
    result = read_result(lab)
    assert result["verify"]["passed"]
    account, host_name, network_file, upgrade_timer, cloud_init = outcome.out.split("\n", 4)
    assert upgrade_timer == "inactive"
    assert (account, host_name, json.loads(cloud_init)["v1"]["errors"]) == (user, result["domain"], [])

    # By default the guest would ask DHCP by its machine ID, which all copies share. The image's own network file also
    # asks by MAC address, so the test has to check that the file from the seed disk is the one in use.
    assert network_file == "/run/systemd/network/10-netplan-nic0.network"
    lease = next(lease for lease in json.loads(lab.sh("cat /var/lib/libvirt/dnsmasq/virbr0.status"))
                 if lease.get("hostname") == host_name)
    assert lease["client-id"] == "01:" + lease["mac-address"]
