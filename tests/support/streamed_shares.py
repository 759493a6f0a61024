"""A second service that plays the guest's host, and borrows its cards from a first one. This needs root, and no pytest.

    with RealShares(card) as lender, Borrower(lender) as borrower, borrower.one(8 << 30) as share:
        subprocess.run([program], env=share.env)
"""

import json
import os
import shlex
import shutil
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

from support.sandbox import Sandbox
from support.share_service import SMALLEST_FILE, ShareService
from support.sshd import Sshd
from support.waiting import processes

HAS_SSHD = Path("/usr/sbin/sshd").exists()
# Like ssh, this runs its last argument in a shell whose input and output are pipes. Each cat stands for one hop.
PIPES_IN_PLACE_OF_SSH = 'for command; do :; done\ncat | PATH={folder}:$PATH sh -c "$command" | cat'


def write_script(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


class Borrower(ShareService):
    """A service that has no driver, and reaches the running service `lender` through ssh and an sshd on loopback.

    Without `use_sshd`, a stand-in for ssh runs the lender's command through pipes. `path` says which it is.
    """

    def __init__(self, lender, use_sshd=HAS_SSHD):
        super().__init__(real=True, build=lender.build)
        self.lender = lender
        self.path = "ssh over loopback" if use_sshd else "pipes in place of ssh"
        self.env["PATH"] = f"{self.folder}/bin:{os.environ['PATH']}"
        self.host_folder = self.folder / "lender"
        self.sshd = Sshd(Sandbox(self.host_folder)) if use_sshd else None
        self.uri = f"qemu+ssh://root@127.0.0.1{f':{self.sshd.port}' if self.sshd else ''}/system"
        self.set_lenders_program()
        if self.sshd:
            self.trust_host_key()
            ssh = f'exec {shutil.which("ssh")} -F {self.sshd.ssh_config} -i {self.sshd.key} "$@"'
        else:
            ssh = PIPES_IN_PLACE_OF_SSH.format(folder=self.host_folder)
        write_script(self.folder / "bin/ssh", ssh)

    def __enter__(self):
        if self.sshd:
            self.start_sshd()
        return super().__enter__()

    def __exit__(self, *exception):
        if self.sshd:
            self.sshd.stop()
        super().__exit__(*exception)

    def start_sshd(self):
        self.sshd.start(f"SetEnv PATH={self.host_folder}:/usr/bin:/bin HOME={self.host_folder}")

    def trust_host_key(self):
        key = (self.host_folder / "host_key.pub").read_text()
        (self.host_folder / "known_hosts").write_text(f"[127.0.0.1]:{self.sshd.port} {key}")

    def set_lenders_program(self, first=""):
        """Writes the gpuvm-share that a login finds. It runs the shell commands `first`, and then the real one."""
        program = shlex.quote(str(self.build / "gpuvm-share"))
        folders = shlex.join(["--state-dir", str(self.lender.state_dir), "--run-dir", str(self.lender.run_dir)])
        write_script(self.host_folder / "gpuvm-share", f'{first}\nexec {program} "$@" {folders}')

    def lend(self, memory, **fields):
        """Stores only the lender's record, with the arguments of `add`. Returns its UUID."""
        return self.lender.add(memory, **{"lent_to": "guests-host", **fields})

    def borrow(self, share, uri=None, expect_fault=False):
        """Stores this host's record for a share of the lender, and waits for the first login. Returns the UUID."""
        record = json.loads(self.lender.record_file(share).read_text())
        self._store({**record, "lent_to": "", "from": uri or self.uri}, expect_fault)
        return share

    def add(self, memory, **fields):
        return self.borrow(self.lend(memory, **fields))

    @contextmanager
    def one(self, memory, file_bytes=2 * SMALLEST_FILE):
        """Does what RealShares.one does. The lender must be a RealShares."""
        share = self.add(memory, gpu=self.lender.card.address, file_bytes=file_bytes)
        libraries = ":".join(filter(None, [str(self.build / "guest"), os.environ.get("LD_LIBRARY_PATH")]))
        try:
            yield SimpleNamespace(file=self.memory_file(share), env=self.client_env(share, LD_LIBRARY_PATH=libraries))
        finally:
            self.remove(share)
            self.lender.remove(share)

    def logins(self):
        """Returns the process IDs of this service's ssh clients."""
        return processes(lambda folder: (folder / "comm").read_text() == "ssh\n"
                         and f"\nPPid:\t{self.process.pid}\n" in (folder / "status").read_text())

    def seat_holders(self):
        """Returns the IDs of the processes on the lender that hold a seat for a guest process."""
        return processes(lambda folder: (folder / "comm").read_text() == "gpuvm-stream\n"
                         and f"\0{self.lender.run_dir}\0" in (folder / "cmdline").read_text()
                         and "\nUid:\t0\t" not in (folder / "status").read_text())
