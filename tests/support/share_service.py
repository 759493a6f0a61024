"""Runs the real service for shared GPUs in temporary folders. This needs root, and no pytest.

    with ShareService() as service:
        share = service.add(memory=64 << 20)
        subprocess.run([program], env=service.client_env(share))
"""

import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import uuid as uuids
from pathlib import Path

BUILD = Path(os.environ.get("GPUVM_BUILD", Path(__file__).resolve().parents[2] / "build"))
SMALLEST_FILE = 256 << 20
# Where the file has the header and its first seat, by include/gpuvm/channel/layout.hpp.
HEADER, FIRST_SEAT = 2 << 20, (2 << 20) + 2048
# The service mounts no tmpfs on a folder that is a mount point. So other mount namespaces see the same files.
KEEP_FOLDER = 'mkdir -p "$1" && mount --bind "$1" "$1" && shift && exec "$@"'


class ShareService:
    """A context manager for `gpuvm-share serve`. A share is named by its domain's UUID.

    The service uses a stand-in of 1 GiB, or with `real=True` this machine's driver. `env` adds variables for the
    service and its workers, such as STANDIN_GPUS. `driver_env` has the variables with which another program, such as
    gpuvm, sees the same cards. With `sandbox`, a support.sandbox.Sandbox, the service runs in that fake machine with
    its default folders, where gpuvm and QEMU find it. `state_dir` names another state folder. `library_dirs`
    are the folders in which the workers look first for NVIDIA's maths libraries.
    """

    def __init__(self, real=False, env=None, sandbox=None, state_dir=None, build=BUILD, library_dirs=()):
        self.library_dirs = list(library_dirs)
        self.build = Path(build).resolve()
        self.sandbox = sandbox
        self.folder = Path(tempfile.mkdtemp(prefix="gpuvm-share.", dir="/dev/shm"))
        self.folder.chmod(0o755)
        stand_in = {"LD_LIBRARY_PATH": str(self.build / "tests/standin"), "STANDIN_HOST": str(self.folder),
                    "STANDIN_MEMORY": "1024", "STANDIN_DRIVER": "580.65.06"}
        if sandbox:
            stand_in |= {name: value for name, value in sandbox.env.items() if name.startswith("STANDIN_")}
        self.driver_env = {**({} if real else stand_in), **(env or {})}
        self.env = {**(sandbox.env if sandbox else os.environ), **self.driver_env}
        top = sandbox.folder if sandbox else self.folder
        self.state_dir = Path(state_dir) if state_dir else top / "var/lib/gpuvm"
        self.run_dir = top / "run/gpuvm-share"
        self.process = None

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        try:
            self.stop()
        finally:
            if not self.sandbox and os.path.ismount(self.run_dir / "memory"):
                subprocess.run(["umount", "--lazy", self.run_dir / "memory"], check=True)
            shutil.rmtree(self.folder)

    def start(self):
        """Starts the service, and waits for the message with which it tells systemd that it is ready."""
        command = [self.build / "gpuvm-share", "serve", "--state-dir", self.state_dir]
        for folder in self.library_dirs:
            command += ["--library-dir", folder]
        if self.sandbox:
            command = self.sandbox.command("sh", "-c", KEEP_FOLDER, "sh", "/run/gpuvm-share/memory", *command)
        else:
            command += ["--run-dir", self.run_dir]
        address = self.folder / "notify"
        address.unlink(missing_ok=True)
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener, (self.folder / "log").open("ab") as log:
            listener.bind(str(address))
            listener.setblocking(False)
            self.process = subprocess.Popen(command, env={**self.env, "NOTIFY_SOCKET": str(address)},
                                            stdin=subprocess.DEVNULL, stdout=log, stderr=log)

            def is_ready():
                try:
                    return listener.recv(100) == b"READY=1"
                except BlockingIOError:
                    return False
            self.wait_until(is_ready)

    def stop(self, number=signal.SIGTERM):
        """Ends the service with that signal, and returns its exit status. start() starts it again."""
        if self.process is None:
            return None
        process, self.process = self.process, None
        process.send_signal(number)
        try:
            return process.wait(60)
        finally:
            process.kill()

    def wait_until(self, condition, seconds=90):
        """Returns the first true value of `condition`. Fails with the service's log if the service ends first."""
        deadline = time.monotonic() + seconds
        while not (value := condition()):
            assert self.process.poll() is None, f"the service ended with {self.process.returncode}:\n{self.log()}"
            assert time.monotonic() < deadline, f"gave up waiting; the status is {self.status()}\n{self.log()}"
            time.sleep(0.02)
        return value

    def log(self):
        return (self.folder / "log").read_text(errors="replace")

    def cards(self):
        """Returns the cards as `gpuvm-share cards` shows them."""
        output = subprocess.run([self.build / "gpuvm-share", "cards"], env=self.env, check=True, stdout=subprocess.PIPE)
        return json.loads(output.stdout)["cards"]

    def record_file(self, share):
        return self.state_dir / f"share-{share}.json"

    def memory_file(self, share):
        return self.run_dir / "memory" / share

    def add(self, memory, gpu=None, file_bytes=SMALLEST_FILE, domain="guest", uuid=None, expect_fault=False, **fields):
        """Stores a share of `memory` bytes, by default on the first card. Returns its UUID once it is served.

        `fields` are other fields of the record, such as `gpus`.
        """
        record = {"version": 1, "uuid": uuid or str(uuids.uuid4()), "domain": domain, "memory_bytes": memory,
                  "gpus": [gpu or self.cards()[0]["address"]], "file_bytes": file_bytes}
        self._store({**record, **fields}, expect_fault)
        return record["uuid"]

    def change(self, share, memory=None, expect_fault=False, **fields):
        """Changes the limit or other fields of a share's record, and waits until the service shows the new limit."""
        record = {**json.loads(self.record_file(share).read_text()), **fields}
        self._store({**record, "memory_bytes": memory or record["memory_bytes"]}, expect_fault)

    def _store(self, record, expect_fault):
        self.state_dir.mkdir(parents=True, exist_ok=True)
        draft = self.state_dir / "draft"
        draft.write_text(json.dumps(record))
        before = self.status().get(record["uuid"], {}).get("fault")
        draft.replace(self.record_file(record["uuid"]))

        def has_followed():
            status = self.status().get(record["uuid"])
            if status and status["fault"]:
                assert expect_fault or status["fault"] == before, status["fault"]
                return expect_fault
            shown = status and ([card["gpu"] for card in status["cards"]], status["memory_bytes"])
            return not expect_fault and shown == (record["gpus"], record["memory_bytes"])
        if self.process:
            self.wait_until(has_followed)

    def remove(self, share):
        """Removes a share's record, and waits until the service has dropped it."""
        self.record_file(share).unlink()
        if self.process:
            self.wait_until(lambda: share not in self.status())

    def status(self, share=None):
        """Returns cards, memory_bytes, used_bytes, processes and fault of one share, or all that by each UUID."""
        path = self.run_dir / "status.json"
        shares = json.loads(path.read_text())["shares"] if path.exists() else {}
        return shares[share] if share else shares

    def children(self, kind, word=""):
        """Returns the IDs of the service's processes of that kind, "worker" or "meter", that have `word` in a part."""
        found = []
        for stat in Path("/proc").glob("[0-9]*/stat"):
            try:
                if int(stat.read_text().rpartition(")")[2].split()[1]) == self.process.pid:
                    command = (stat.parent / "cmdline").read_text()
                    if command.startswith(f"gpuvm-share\0{kind}\0") and word in command:
                        found.append(int(stat.parent.name))
            except OSError:
                pass
        return sorted(found)

    def workers(self, share=""):
        """Returns the process IDs of the workers of one share, or of all."""
        return self.children("worker", share)

    def client_env(self, share, **more):
        """Returns the whole environment for a program of this machine that uses the share as a guest would."""
        return {**os.environ, "GPUVM_SHARE_DEVICE": str(self.memory_file(share)),
                "LD_LIBRARY_PATH": str(self.build / "guest"), **more}
