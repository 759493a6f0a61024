"""A second fake machine, for tests of commands that gpuvm forwards to another host."""

import subprocess

from support.outcome import BUILD
from support.sandbox import Sandbox
from support.sshd import Sshd


class ClientMachine:
    """A machine where the user types gpuvm.

    Its default connection leads through a real sshd to the host with the cards.
    """

    def __init__(self, job_host):
        self.sandbox = Sandbox(job_host.sandbox.folder / "client")
        self.sandbox.add_device("0000:99:00.0")
        self.bin = job_host.sandbox.folder / "bin"
        self.bin.mkdir()
        (self.bin / "gpuvm").symlink_to(BUILD / "gpuvm")
        self.sshd = Sshd(job_host.sandbox, "host")
        self.sshd.start(f'ForceCommand PATH={self.bin}:/usr/bin:/bin; eval "$SSH_ORIGINAL_COMMAND"')
        self.known_hosts = self.sandbox.folder / "known_hosts"
        self.known_hosts.write_text(f"* {(self.sshd.folder / 'host_key.pub').read_text()}")
        self.uri = (f"test+ssh://root@127.0.0.1:{self.sshd.port}{job_host.sandbox.folder}/node.xml"
                    f"?keyfile={self.sshd.key}&known_hosts={self.known_hosts}")
        self.sandbox.env["LIBVIRT_DEFAULT_URI"] = self.uri

    def gpuvm(self, *arguments, **options):
        """Runs `gpuvm --json` on this machine, and returns its Outcome."""
        return self.sandbox.gpuvm(*arguments, cwd=self.sandbox.folder, **options)

    def start_text(self, *arguments, stdout=subprocess.PIPE, **options):
        """Starts gpuvm on this machine without --json, and returns the running process."""
        return subprocess.Popen(self.sandbox.command(BUILD / "gpuvm", *arguments), env=self.sandbox.env,
                                cwd=self.sandbox.folder,
                                stdout=stdout, stderr=subprocess.PIPE, **options)

    def install(self, script):
        """Replaces the gpuvm program on the remote host with a shell script."""
        (self.bin / "gpuvm").unlink()
        (self.bin / "gpuvm").write_text(f"#!/bin/sh\n{script}\n")
        (self.bin / "gpuvm").chmod(0o755)
