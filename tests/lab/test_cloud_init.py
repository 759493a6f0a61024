"""A job's seed and key, under Debian's real cloud-init. That guest boots beside the lab, where it takes a minute."""

import base64
import json
import os
import re
import subprocess

import pytest

from support.sshd import free_port
from support.waiting import wait_until

PACKAGES = "linux-image-cloud-amd64 systemd-sysv udev dbus openssh-server cloud-init netplan.io iproute2 e2fsprogs"
# As in a template that has booted before.
BOOTED = 'echo 0123456789abcdef0123456789abcdef >"$1/etc/machine-id"; echo "/dev/vda / ext4 defaults" >"$1/etc/fstab"'

pytestmark = [pytest.mark.slow, pytest.mark.skipif(os.geteuid() != 0, reason="mmdebstrap needs root")]


@pytest.fixture(scope="module")
def debian(tmp_path_factory):
    folder = tmp_path_factory.mktemp("debian")
    subprocess.run(["unshare", "--mount", "mmdebstrap", "--quiet", "--mode=root", "--variant=apt",
                    f"--include={PACKAGES}", f"--customize-hook={BOOTED}", "bookworm", folder / "root"], check=True)
    subprocess.run(["mke2fs", "-q", "-t", "ext4", "-d", folder / "root", folder / "disk", "2G"], check=True)
    return folder


@pytest.mark.parametrize("user", ["root", "builder"])
def test_cloud_init_takes_the_jobs_key_name_and_network(lab, debian, tmp_path, user):
    lab.sh("/opt/lab/make-template 01:00.0")
    name = lab.gpuvm(f"run blank --pool lab -l {user} --boot-timeout 1s --keep-for 1h -- true").json["domain"]
    mac = re.search("52:54:[0-9a-f:]+", lab.sh(f"virsh domiflist {name}"))[0]
    for file, path in [("seed", f"/var/lib/libvirt/images/{name}-seed.iso"), ("key", f"/tmp/{name}/key")]:
        (tmp_path / file).write_bytes(base64.b64decode(lab.sh(f"base64 {path}")))
        (tmp_path / file).chmod(0o600)
    lab.sh(f"virsh destroy {name}; gpuvm recover")

    port = free_port()
    qemu = subprocess.Popen([
        "qemu-system-x86_64", "-M", "q35", "-cpu", "max", "-m", "1G", "-nodefaults", "-display", "none",
        "-serial", f"file:{tmp_path}/console",
        "-kernel", debian / "root/vmlinuz", "-initrd", debian / "root/initrd.img",
        "-append", "root=/dev/vda rw console=ttyS0 norandmaps",
        "-drive", f"file={debian}/disk,format=raw,if=virtio,snapshot=on",
        "-drive", f"file={tmp_path}/seed,format=raw,if=virtio,readonly=on",
        "-nic", f"user,model=virtio-net-pci,mac={mac},restrict=on,hostfwd=tcp:127.0.0.1:{port}-:22"])

    def ssh(command):
        return subprocess.run(["ssh", "-F", "none", "-i", tmp_path / "key", "-p", str(port), "-o", "BatchMode=yes",
                               "-o", "StrictHostKeyChecking=no", "-o", "UserKnownHostsFile=/dev/null",
                               "-o", "ConnectTimeout=20", f"{user}@127.0.0.1", command], capture_output=True, text=True)

    try:
        wait_until(lambda: ssh("true").returncode == 0, 600)
        assert ssh("id -un; cat /proc/sys/kernel/hostname").stdout.split() == [user, name]
        if user == "root":
            assert "ClientIdentifier=mac" in ssh("cat /run/systemd/network/*.network").stdout
            assert json.loads(ssh("cloud-init status --wait --format json").stdout.lstrip(".\n"))["errors"] == []
    finally:
        qemu.kill()
        qemu.wait()
