"""What a job's clean-up removes and keeps, and what stops a job's guest, under a real libvirt.

Most guests here have no operating system and only hold their cards. Jobs log in to the lab's own sshd instead.
"""

import shlex

import pytest

from support.lab_jobs import as_operator, read_result, job_command_line

IMAGES = "/var/lib/libvirt/images"
SET_UP = f"""
/opt/lab/make-template 01:00.0 02:00.0
grep -qf ~/.ssh/id_ed25519.pub ~/.ssh/authorized_keys || cat ~/.ssh/id_ed25519.pub >>~/.ssh/authorized_keys
virsh -q dominfo bare >/dev/null 2>&1 || virsh -q define /dev/stdin <<END
<domain type='qemu'><name>bare</name><memory unit='MiB'>32</memory><os><type machine='q35'>hvm</type></os><devices>
<disk type='file'><driver type='qcow2'/><source file='{IMAGES}/template.qcow2'/><target dev='vda'/></disk>
<controller type='usb' model='none'/><memballoon model='none'/></devices></domain>
END
"""
LOGIN = "--pool lab --no-verify --address 127.0.0.1 -i /root/.ssh/id_ed25519"
# In a job's command, this expands to the name of the job's guest.
GUEST = "$(virsh -q list --name | grep gpuvm-job)"


@pytest.fixture
def host(lab):
    """The lab with the pool "lab" and the template "bare", which has no operating system."""
    lab.sh(SET_UP)
    return lab


def job(lab, script, options=""):
    """Runs a job on the template "bare" as root, and returns its Outcome."""
    return lab.gpuvm(f"run bare {LOGIN} {options} -- sh -c {shlex.quote(script)}")


def kept_guest(lab):
    """Runs a job that fails and keeps its guest, and returns the name of that guest."""
    return job(lab, "false", "--keep-for 1h").json["domain"]


def find_guest_files(lab, name):
    """Returns the names of the disks, logs and temporary folders that belong to the guest `name`."""
    return sorted(lab.sh(f"find {IMAGES} /tmp /var/log/libvirt -name '{name}*' -printf '%f\\n'").split())


@pytest.mark.slow
def test_recover_removes_a_guest_with_snapshots_and_keeps_copies_of_its_disk(host):
    name = kept_guest(host)
    host.sh(f"""cd {IMAGES}; cp {name}-vda.qcow2 {name}-vda.qcow2.postmortem
        virsh -q 'snapshot-create-as {name} first --disk-only; checkpoint-create-as {name} backup; destroy {name}'
        virsh -q 'pool-refresh default; vol-clone --pool default {name}-vda.qcow2 {name}-vdb.qcow2'""")
    assert {f"{name}-vda.first", f"{name}.log", name} < set(find_guest_files(host, name))
    outcome = host.gpuvm("recover").ok()
    assert (outcome.actions, outcome.codes) == (["reclaim"], [])
    assert find_guest_files(host, name) == [f"{name}-vda.qcow2.postmortem", f"{name}-vdb.qcow2"]
    assert name not in host.sh("virsh list --all")
    host.sh(f"rm {IMAGES}/{name}*; virsh pool-refresh default")


@pytest.mark.slow
def test_a_jobs_guest_that_was_renamed_is_kept(host):
    name = kept_guest(host)
    before = find_guest_files(host, name)
    host.sh(f"virsh -q 'destroy {name}; domrename {name} crash'")
    assert host.gpuvm("recover --dry-run").ok().codes == host.gpuvm("recover").ok().codes == ["guest-adopted"]
    assert find_guest_files(host, name) == before
    card = host.gpuvm("list --all-vendors").json["gpus"][0]
    assert (card["domain"], card["job"]) == ("crash", None)
    host.sh("virsh -q 'start crash --paused; destroy crash'; gpuvm detach crash; virsh undefine crash")
    host.sh(f"rm -r {IMAGES}/{name}* /tmp/{name} /var/log/libvirt/qemu/{name}.log; virsh pool-refresh default")


@pytest.mark.slow
def test_a_job_does_not_get_the_mac_address_of_another_domain(host):
    def mac_of_next_job():
        job(host, f"virsh domiflist {GUEST} | grep -o '52:54:[0-9a-f:]*' >/run/mac").ok()
        return host.sh("cat /run/mac").strip()

    host.sh("virsh attach-interface bare network lab --model virtio --config")
    try:
        first = mac_of_next_job()
        assert mac_of_next_job() == first
        host.define_blank()
        host.sh(f"virsh attach-interface other network lab --mac {first} --config")
        assert mac_of_next_job() != first
    finally:
        host.sh("virsh undefine bare")


@pytest.mark.slow
def test_disks_that_another_domain_uses_stay(host):
    name = kept_guest(host)
    host.sh(f"""virsh -q destroy {name}
        virsh dumpxml bare | sed '/<uuid>/d; s/>bare</>reader</; s/template.qcow2/{name}-vda.qcow2/' |
            virsh define /dev/stdin""")
    assert host.gpuvm("recover").ok().codes == ["guest-adopted"]
    assert find_guest_files(host, name) == [f"{name}-seed.iso", f"{name}-vda.qcow2"]
    host.sh(f"virsh undefine reader; rm {IMAGES}/{name}*; virsh pool-refresh default")


@pytest.mark.slow
def test_a_lease_without_a_list_of_volumes_is_reclaimed_by_its_disks(host):
    name = kept_guest(host)
    host.sh(f"""virsh -q destroy {name}; touch {IMAGES}/{name}-notes; virsh pool-refresh default
        sed -i 's/"volumes"/"unknown"/' /var/lib/gpuvm/lease-*""")
    assert host.gpuvm("recover").ok().actions == ["reclaim"]
    assert find_guest_files(host, name) == [f"{name}-notes"]
    host.sh(f"virsh vol-delete --pool default {name}-notes")


@pytest.mark.slow
def test_root_removes_what_another_user_could_not(host):
    name = kept_guest(host)
    host.sh(f"virsh -q destroy {name}")
    assert host.gpuvm("recover", user="ci").ok().actions == ["reclaim"]
    assert find_guest_files(host, name) == [name, f"{name}.log"]
    host.gpuvm("recover").ok()
    assert find_guest_files(host, name) == [] and host.sh("find /var/lib/gpuvm -name 'le*'") == ""


@pytest.mark.slow
def test_a_job_outlives_a_move_of_the_state_folder(host):
    move = "cd /var/lib; cp -a gpuvm gpuvm.new; rm -r gpuvm; mv gpuvm.new gpuvm"
    outcome = job(host, f"{move}; gpuvm recover; virsh domstate {GUEST} | grep -x running").ok()
    assert find_guest_files(host, outcome.json["domain"]) == []


def test_a_guest_that_stops_is_explained_by_libvirt(host):
    status = f"/run/libvirt/qemu/{GUEST}"
    outcome = job(host, f"grep agentTimeout {status}.xml; kill -9 $(cat {status}.pid); sleep 600")
    assert "<agentTimeout>45<" in outcome.err, "a guest that freezes would hold up its job for ever"
    assert "the guest's QEMU has crashed or was killed" in outcome.fails(125, "guest-unreachable")["message"]
    assert find_guest_files(host, outcome.json["domain"]) == []
    assert "reason=crashed" in host.sh(f"journalctl -t gpuvm GPUVM_DOMAIN={outcome.json['domain']}")


@pytest.fixture
def small_pool(host):
    """The lab with the storage pool "small" of 6 MiB, which must be empty after the test."""
    host.sh("""mkdir -p /srv/small; mount -t tmpfs -o size=6M none /srv/small
        virsh -q 'pool-create-as small dir --target /srv/small'""")
    yield host
    left = host.sh("ls /srv/small; virsh -q pool-destroy small; umount /srv/small")
    assert left == ""


@pytest.mark.slow
def test_a_job_ends_before_it_fills_its_pool(small_pool):
    write = f"virsh qemu-monitor-command --hmp {GUEST} 'qemu-io -d /machine/peripheral/virtio-disk0/virtio-backend"
    outcome = job(small_pool, f"date >log; {write} \"write 2M 3M\"'; sleep 600",
                  "--storage-pool small --min-free 4MiB --copy-out log")
    assert "jobs leave 4 MiB" in outcome.fails(125, "pool-full")["message"]
    assert outcome.json["phase"] == "run" and small_pool.sh("cat log; rm log")


@pytest.mark.slow
def test_a_guest_that_libvirt_pauses_for_a_full_pool_says_so(small_pool):
    line = job_command_line("agent", "--no-verify --storage-pool small --min-free 0",
                            "dd if=/dev/urandom of=/dev/vda bs=1M count=10 conv=fsync")
    assert small_pool.run(as_operator(line)).status == 125
    error = read_result(small_pool)["error"]
    assert error["code"] == "pool-full" and "its disk vda cannot grow" in error["message"]


@pytest.mark.slow
def test_the_host_sees_whether_a_guest_has_made_its_card_a_bus_master(host):
    """gpuvm takes the bus master bit to mean that a driver uses the card. This guest ignores its power button."""
    card = "$(dirname $(grep -l 0x03 /sys/bus/pci/devices/*/class))"
    line = job_command_line("agent", "-v --no-verify", f"printf '\\007' | dd of={card}/config bs=1 seek=4")
    assert "to shut down" in host.run(as_operator(line)).ok().err
    assert "to shut down" not in job(host, "true", "-v").ok().err


@pytest.mark.slow
def test_a_failed_boot_shows_the_end_of_the_console(host):
    host.sh("""virsh dumpxml bare | sed '/<uuid>/d; s/>bare</>empty</
        s,</os>,<bios useserial="yes" rebootTimeout="0"/>&,
        s,</devices>,<serial type="null"/>&,' | virsh define /dev/stdin""")
    outcome = host.gpuvm("run empty --pool lab --boot-timeout 10s -- true", user="ci")
    host.sh("virsh undefine empty; gpuvm recover")
    message = outcome.fails(125, "guest-no-address")["message"]
    assert "the guest's console ended with: " in message and "No bootable device" in message


@pytest.mark.slow
def test_a_kernel_panic_is_quoted_in_the_error(host):
    host.sh("""virsh dumpxml agent | sed '/<uuid>/d; /<initrd>/d; /<mac /d; s/>agent</>broken</; s/ quiet / panic=-1 /
        s/<on_reboot>restart/<on_reboot>destroy/' | virsh define /dev/stdin""")
    outcome = host.gpuvm("run broken --pool lab --boot-timeout 15m -- true", user="ci")
    host.sh("virsh undefine broken")
    message = outcome.fails(125, "domain-not-running")["message"]
    assert "the guest has shut down; the guest's console ended with: " in message and "Kernel Offset" in message


@pytest.mark.slow
def test_a_queue_outlasts_an_update_of_its_template(host):
    host.define_blank("owner")
    host.gpuvm("attach owner 01:00.0 02:00.0").ok()
    outcome = host.run(f"""
        for number in 1 2 3; do gpuvm run bare {LOGIN} --wait 10m -- true 2>$number.log & jobs="$jobs $!"; done
        until [ $(cat [123].log | grep -c queued) -ge 3 ]; do sleep 1; done
        virsh -q start bare --paused; gpuvm -q detach owner
        until grep -q 'is not shut off' [123].log; do sleep 1; done
        virsh -q 'destroy bare; undefine owner'
        for job in $jobs; do wait $job || exit; done""")
    assert outcome.status == 0, host.sh("cat [123].log")
