"""Programs that use a share of the stand-in through the real service and gpuvm's libcuda.so.1, as a guest's would."""

import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress

from support import cuda_program
from support.cuda_program import MIB, OUT
from support.share_service import ShareService

INVALID_VALUE, OUT_OF_MEMORY, NOT_INITIALIZED, UNAVAILABLE, INVALID_HANDLE = 1, 2, 3, 46, 400
NOT_READY, ILLEGAL_ADDRESS, NOT_PERMITTED, NOT_SUPPORTED, UNKNOWN = 600, 700, 800, 801, 999
NON_BLOCKING = 1
PATIENCE_SECONDS = 120


class Client:
    """Runs cuda_program.py. Each method of its Program is a method here, which fails the test on a CUDA error."""

    def __init__(self, service, share, name, env):
        self.service = service
        self.files = {stream: service.folder / f"{name}.{stream}" for stream in ("out", "err")}
        own, programs = socket.socketpair()
        with own, programs, self.files["out"].open("w") as out, self.files["err"].open("w") as err:
            self.process = subprocess.Popen([sys.executable, "-IS", cuda_program.__file__, str(programs.fileno())],
                                            env=service.client_env(share, **env), pass_fds=[programs.fileno()],
                                            stdout=out, stderr=err, start_new_session=True)
            own.settimeout(PATIENCE_SECONDS)
            self.channel = own.makefile("rw")

    def attempt(self, method, *arguments):
        """Returns CUDA's result, and the method's value."""
        print(json.dumps([method, *arguments]), file=self.channel, flush=True)
        line = self.channel.readline()
        assert line, f"the program ended:\n{self.errors()}"
        return json.loads(line)

    def result(self, method, *arguments):
        return self.attempt(method, *arguments)[0]

    def __getattr__(self, method):
        def run(*arguments):
            result, value = self.attempt(method, *arguments)
            assert result == 0, f"{method}{arguments} gave {result}:\n{self.errors()}\n{self.service.log()}"
            return value
        return run

    def output(self):
        return self.files["out"].read_text()

    def errors(self):
        return self.files["err"].read_text(errors="replace")

    def occupy(self, stream=0):
        """Starts a kernel that runs until the returned function is called."""
        words = self.allocate(8, "pinned")
        self.set_bytes(words, 0, 8)
        self.launch("wait_for_word", [words], stream)
        self.service.wait_until(lambda: self.bytes_at(words + 4, 1) == [1])
        return lambda: self.set_bytes(words, 1, 1)

    def new_stream(self):
        return self.call("cuStreamCreate", OUT, NON_BLOCKING)

    def kill(self):
        """Ends the program and its children."""
        if self.process.returncode is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
        with suppress(OSError):
            self.channel.close()


class SharedCard:
    """A service with a stand-in of 1 GiB, and the programs that use it. `share` is a first share, of 64 MiB."""

    def __init__(self, service, stack):
        self.service = service
        self.stack = stack
        self.clients = 0
        self.share = service.add(64 * MIB)

    def client(self, share=None, started=True, **env):
        """Returns a new program with these variables, which has a context unless `started` is false."""
        self.clients += 1
        client = Client(self.service, share or self.share, f"client-{self.clients}", env)
        self.stack.callback(client.kill)
        if started:
            client.start()
        return client

    def end_clients(self):
        self.stack.close()

    def wait_for_status(self, **wanted):
        self.service.wait_until(lambda: wanted.items() <= self.service.status(self.share).items())


@contextmanager
def shared_card(**env):
    """Gives a SharedCard on a stand-in with these variables, and ends its service and its programs afterwards."""
    with ShareService(env=env) as service, ExitStack() as stack:
        yield SharedCard(service, stack)
