"""The lab of scripts/lab. Everything that binds a device runs in there."""

import os
import shlex
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from support.libvirt import domain_xml
from support.outcome import TOP, Outcome

# The drivers of all cards, their overrides, the definition, and gpuvm's files. No record is the same as an empty one.
SNAPSHOT = """
cd /sys/bus/pci/devices; readlink 0000:0[123]*/driver; cat 0000:0[123]*/driver_override
virsh dumpxml --inactive --security-info vm
find /etc/udev/rules.d /etc/systemd/system /var/lib/gpuvm -name '10-gpuvm*' -o -name journal.json | sort
grep -hs '^      "' /var/lib/gpuvm/state.json
true
"""


class Lab:
    def __init__(self, folder):
        self.env = {**os.environ, "GPUVM_LAB": folder}

    @property
    def qemu_pid(self):
        return int(Path(self.env["GPUVM_LAB"], "pid").read_text())

    def script(self, *arguments):
        return Outcome(subprocess.run([TOP / "scripts/lab", *arguments], env=self.env, stdin=subprocess.DEVNULL,
                                      capture_output=True, text=True, timeout=1200))

    def run(self, command):
        return self.script("ssh", command)

    def sh(self, command):
        return self.run(command).ok().out

    def gpuvm(self, arguments, faults=None, user=None):
        """`faults` are rules for tests/faults/libvirt_faults.cpp."""
        command = f"gpuvm --json {arguments}"
        if faults:
            command = f"LD_PRELOAD=/opt/lab/faults/libvirt-faults.so LIBVIRT_FAULTS={shlex.quote(faults)} {command}"
        return self.run(f"runuser -u {user} -- {command}" if user else command)

    def drivers(self, slot="01:00"):
        return self.sh(f"for device in /sys/bus/pci/devices/0000:{slot}.*; do "
                       "basename $(readlink $device/driver || echo none); done").split()

    def definition(self):
        return self.sh("virsh dumpxml --inactive --security-info vm")

    def snapshot(self):
        return self.sh(SNAPSHOT)

    def define_blank(self, name="other"):
        """A domain with no operating system, which starts in seconds."""
        self.sh(f"echo {shlex.quote(domain_xml(name))} | virsh define /dev/stdin")

    @contextmanager
    def holding(self, node):
        """A process that has this device node open. Yields its id."""
        pid = int(self.sh(f"exec 3<{node} || exit; sleep 600 >/dev/null 2>&1 </dev/null & echo $!"))
        try:
            yield pid
        finally:
            self.run(f"kill {pid}")


@contextmanager
def running_lab(*options):
    folder = tempfile.mkdtemp(prefix="gpuvm-lab.", dir="/tmp")
    lab = Lab(folder)
    try:
        lab.script("up", *options).ok()
        lab.sh("virsh dumpxml --inactive --security-info vm >/root/vm.xml")
        yield lab
    finally:
        lab.script("down")
        shutil.rmtree(folder)
