"""How jobs log in to copies of ordinary templates: Debian's real systemd, sshd, netplan, cloud-init and guest agent."""

import shlex

import pytest

from support.lab_jobs import as_operator, read_result, job_command_line

pytestmark = pytest.mark.slow

IMAGES = "/var/lib/libvirt/images"
# With this kernel option the guest ignores gpuvm's systemd credential, as systemd before 252 does.
OLD_SYSTEMD = "systemd.import_credentials=no"
WITHOUT_DMI = "initcall_blacklist=dmi_id_init"
NETPLAN = """rm etc/systemd/network/99-dhcp.network; umask 077
echo 'network: {version: 2, ethernets: {enp1s0: {dhcp4: true, match: %s}}}' >etc/netplan/50-cloud-init.yaml"""
BY_TEMPLATES_MAC = NETPLAN % '{macaddress: "52:54:00:00:00:01"}'
BY_NAME = NETPLAN % '{name: "en*"}'
# Debian has no FIPS mode, so this script limits sshd to the key types that RHEL's FIPS policy allows.
FIPS = """for setting in HostKeyAlgorithms PubkeyAcceptedAlgorithms; do
    echo $setting ecdsa-sha2-nistp256,rsa-sha2-256 >>etc/ssh/sshd_config.d/fips.conf
done"""
IDENTITY = "-i /home/ci/lab-key"


@pytest.fixture(scope="module")
def debian(booted_lab):
    """Adds the Debian domains to the lab for the tests of this file."""
    booted_lab.script("cloud").ok()
    booted_lab.sh("modprobe nbd; install -o ci -m 600 /root/.ssh/id_ed25519 /home/ci/lab-key")
    yield
    booted_lab.sh(f"virsh 'undefine cloud; undefine debian'; rm {IMAGES}/cloud.* /home/ci/lab-key")


@pytest.fixture
def make_template(lab, debian):
    """A function that defines "changed", a copy of the domain `base`, and runs the script `changes` in its disk."""
    def make(base, changes, kernel_options=""):
        lab.sh(f"""set -e
            qemu-img create -q -f qcow2 -F qcow2 -b {IMAGES}/cloud.qcow2 {IMAGES}/changed.qcow2
            qemu-nbd --connect /dev/nbd0 {IMAGES}/changed.qcow2; udevadm settle; mount /dev/nbd0 /mnt
            (cd /mnt; {changes})
            umount /mnt; qemu-nbd --disconnect /dev/nbd0
            virsh dumpxml {base} | sed -e '/<uuid>/d; s,<name>{base}<,<name>changed<,; s,cloud.qcow2,changed.qcow2,' \
                -e 's,<cmdline>,&{kernel_options} ,' | virsh define /dev/stdin""")
        return "changed"

    lab.sh("/opt/lab/make-template 01:00.0 02:00.0")
    yield make
    lab.sh(f"virsh undefine changed; rm {IMAGES}/changed.qcow2")


def test_a_template_from_virt_install_works_without_cloud_init_or_an_agent(lab, make_template):
    template = make_template("cloud", f"""touch etc/cloud/cloud-init.disabled; {FIPS}
        useradd --root /mnt --create-home --home-dir /srv/builder builder; {BY_TEMPLATES_MAC}""")
    job = "id -un; cat /sys/class/dmi/id/chassis_version"
    account, mark = lab.run(as_operator(job_command_line(template, "-q --no-verify -l builder", job))).ok().out.split()
    assert account == "builder" and mark.startswith(read_result(lab)["domain"])


def test_cloud_init_leaves_apt_alone_in_a_guest_with_fips_keys_and_no_dmi(lab, make_template):
    files = "etc/apt/apt.conf.d/90cloud-init-aptproxy etc/apt/sources.list"
    template = make_template("cloud", f"""{FIPS}; sed -i /preserve_sources_list/s/true/false/ etc/cloud/cloud.cfg
        echo '# from the template' | tee {files}""", f"{OLD_SYSTEMD} {WITHOUT_DMI}")
    job = f"cd /; cat {files} && ! ls /sys/class/dmi/id /etc/ssh/gpuvm-job.keys"
    assert lab.run(as_operator(job_command_line(template, "-q --no-verify",
                                                job))).ok().out == "# from the template\n" * 2


def test_a_copy_without_cloud_init_asks_dhcp_by_its_mac_address(lab, make_template):
    job = "cat /sys/class/net/en*/address | tr -d :; grep ^CLIENTID= /run/systemd/netif/leases/2"
    template = make_template("debian", BY_NAME)
    mac, client_id = lab.run(as_operator(job_command_line(template, "-q --no-verify", job))).ok().out.split()
    assert client_id.endswith(mac)


def test_the_agent_shows_that_the_network_file_does_not_match(lab, make_template):
    template = make_template("debian", BY_TEMPLATES_MAC, OLD_SYSTEMD)
    assert lab.run(as_operator(job_command_line(template, "--no-verify", "true"))).status == 125
    error = read_result(lab)["error"]
    assert error["code"] == "guest-no-address" and "without a network" in error["message"]


def test_the_agents_own_error_is_the_cause_of_a_refused_login(lab, make_template):
    template = make_template("debian", "true")
    assert lab.run(as_operator(job_command_line(template, "--no-verify -l absent", "true"))).status == 125
    error = read_result(lab)["error"]
    assert error["code"] == "ssh-denied" and "failed to lookup user 'absent'" in error["message"]


def test_a_job_waits_while_another_jobs_guest_has_its_address(lab, make_template):
    template = make_template("debian", BY_NAME, OLD_SYSTEMD)

    def start(name, script, awaited):
        line = job_command_line(template, f"-v --no-verify {IDENTITY}", script) + f"; echo $? >{name}.status"
        lab.sh(as_operator(f"sh -c {shlex.quote(line)} >{name}.out 2>{name}.err </dev/null & "
                           f"until grep -qs '{awaited}' {name}.out {name}.err || [ -s {name}.status ]; "
                           "do sleep 1; done"))

    def wait_for(name):
        return int(lab.sh(f"cd /home/ci; until [ -s {name}.status ]; do sleep 1; done; cat {name}.status"))

    introduce = "echo $(cat /sys/class/net/en*/address) $SSH_CONNECTION"
    lab.sh("rm -f /home/ci/*.status")
    start("first", f"{introduce}; until [ -e /run/end ]; do sleep 1; done", "^52:54")
    first_mac, _, _, address, _ = lab.sh("cat /home/ci/first.out").split()
    # Both guests will answer ARP for the address, and dnsmasq sets that entry too. This loop lets the first guest win.
    pin = f"ip neighbour replace {address} lladdr {first_mac} dev virbr0"
    pinner = int(lab.sh(f"while {pin}; do sleep 0.5; done >/dev/null 2>&1 </dev/null & echo $!"))
    try:
        start("second", introduce, "is not this job.s guest")
        assert lab.sh("cat /home/ci/second.out") == ""
        lab.sh(f"ssh -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null {address} touch /run/end")
        assert wait_for("first") == 0
    finally:
        lab.sh(f"kill {pinner}; sleep 1; ip neighbour delete {address} dev virbr0")
    assert wait_for("second") == 0
    second_mac, _, _, second_address, _ = lab.sh("cat /home/ci/second.out").split()
    assert second_mac != first_mac and second_address == address
