"""A real sshd that listens on loopback, inside a fake machine."""

import socket
import subprocess

from support.sandbox import STAND_IN
from support.waiting import wait_until


def reserve_port():
    """Returns a socket that keeps a loopback port from other tests. It does not listen, so sshd can still bind it."""
    reservation = socket.socket()
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reservation.bind(("127.0.0.1", 0))
    return reservation


def make_key(path):
    """Writes a new SSH key pair without a passphrase to `path` and `path`.pub."""
    path.unlink(missing_ok=True)
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", path], check=True)


class Sshd:
    """An SSH server with its own keys and port. Its sessions load the stand-in driver."""

    def __init__(self, sandbox, subfolder=""):
        self.sandbox = sandbox
        self.folder = sandbox.folder / subfolder
        self.folder.mkdir(exist_ok=True)
        self.reservation = reserve_port()
        self.port = self.reservation.getsockname()[1]
        self.key = self.folder / "id"
        self.process = None
        make_key(self.key)
        self.new_host_key()
        # With -F, ssh reads neither the user's nor the system's configuration.
        self.ssh_config = self.folder / "ssh_config"
        self.ssh_config.write_text(f"UserKnownHostsFile {self.folder}/known_hosts\nIdentitiesOnly yes\n")

    def new_host_key(self):
        make_key(self.folder / "host_key")

    def start(self, settings="", wrapper=()):
        """Starts the server. `settings` go first into its configuration, and the command `wrapper` runs it."""
        (self.folder / "sshd_config").write_text(f"""
            {settings}
            ListenAddress 127.0.0.1:{self.port}
            HostKey {self.folder}/host_key
            AuthorizedKeysFile {self.key}.pub
            KexAlgorithms curve25519-sha256
            PidFile none
            StrictModes no
            PasswordAuthentication no
            KbdInteractiveAuthentication no
            UsePAM yes
            AcceptEnv STANDIN_*
            SetEnv LD_LIBRARY_PATH={STAND_IN} TMPDIR={self.sandbox.folder}/tmp HOME={self.sandbox.folder}
        """)
        log = self.folder / "sshd.log"
        with log.open("w") as errors:
            self.process = subprocess.Popen(
                self.sandbox.command(*wrapper, "/usr/sbin/sshd", "-D", "-e", "-f", self.folder / "sshd_config"),
                stderr=errors)
        wait_until(lambda: "Server listening" in log.read_text())

    def stop(self):
        if self.process:
            self.process.terminate()
            self.process.wait()

    @property
    def login(self):
        """The options with which gpuvm or ssh logs in to this server as root."""
        return ["-F", self.ssh_config, "-i", self.key, "-p", self.port, "-l", "root"]
