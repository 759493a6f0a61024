"""A job's guest that can show the job's mark, which is the DMI value by which gpuvm recognises its own guest.

gpuvm ends processes and unloads modules in a guest that has shown the job's mark. So each SSH session here runs in its
own root folder and PID namespace, where it can reach neither this machine's processes nor its kernel.
"""

import shlex
from pathlib import Path

from support.chroot import command_in
from support.fake_guest import ISOLATION, FakeGuest
from support.jobs import template_xml
from support.libvirt import mock_uri

OTHER_JOB = "11111111-2222-4333-8444-555555555555"
INTERFACE = "<interface type='ethernet'/>"
# This login script shows the mark of the only job that has a lease, unless the file "mark" holds another mark.
LOGIN = """cd; echo "$SSH_CONNECTION" >>sessions
uuid=$(basename /var/lib/gpuvm/lease-*.json .json)
{{ cat mark 2>/dev/null || echo "gpuvm-job-${{uuid#lease-}}"; }} >{root}/sys/class/dmi/id/chassis_version
{enter} "$SSH_ORIGINAL_COMMAND"
"""


class MarkedGuest(FakeGuest):
    """Replaces the guest of a job host with an isolated one that shows the running job's mark."""

    def __init__(self, job_host):
        super().__init__(job_host.sandbox.folder / "marked", "debian", "12")
        self.job_host = job_host
        self.work = self.root / "root/gpuvm-job"
        (self.root / "usr/bin/sleep").unlink()
        for tool in ("ls", "sleep", "tar", "cp", "find", "stat"):
            (self.root / "usr/bin" / tool).symlink_to(f"/host{Path('/usr/bin', tool).resolve()}")
        for path in ("root/.profile", "fake/calls", "sys/class/dmi/id/chassis_version"):
            self.write(path, "")
        enter = command_in(self.root, "sh", "-c", 'cd; . ./.profile; sh -c "$0"', **ISOLATION)
        job_host.sandbox.write("login", LOGIN.format(root=self.root, enter=shlex.join(enter)))
        mock_uri(job_host.sandbox.folder, template_xml(devices=INTERFACE))

    def show_mark(self, mark):
        """Makes the guest show `mark` instead of the running job's mark. None restores the job's mark."""
        if mark is None:
            (self.job_host.sandbox.folder / "mark").unlink()
        else:
            self.job_host.sandbox.write("mark", mark)

    def use_address_from_libvirt(self):
        """Makes later jobs ask libvirt for the guest's address instead of passing --address.

        libvirt's test driver invents an address, so an SSH option sends the connection to loopback.
        """
        self.job_host.login[:2] = ["-o", "HostName=127.0.0.1"]

    @property
    def sessions(self):
        """The SSH connection that each command in the guest came through, in order."""
        log = self.job_host.sandbox.folder / "sessions"
        return log.read_text().splitlines() if log.exists() else []
