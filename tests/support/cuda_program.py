"""A process that uses CUDA's driver API as a test tells it. cuda_client.py starts it, and calls Program's methods."""

import ctypes
import json
import os
import socket
import sys
import threading
import time

MIB = 1 << 20
# An argument that stands for a pointer to a result of at most 8 bytes.
OUT = "<out>"
# The stand-in runs its own code for each of these kernels.
KERNELS = ("fill_pattern", "print_number", "wait_for_word", "use_local_memory", "count_slowly")
PTX = ".version 6.0\n.target sm_30\n" + "".join(f".entry {name}(\n" for name in KERNELS)


class CudaError(Exception):
    """A call's result that is not success."""


class Program:
    def __init__(self):
        self.cuda = ctypes.CDLL("libcuda.so.1")
        self.libc = ctypes.CDLL(None)
        self.context = None
        self.functions = {}
        self.threads = []
        self.kept = []

    def call(self, name, *arguments):
        """Makes one call, and returns the value of its OUT, or a list if it has several. Raises CudaError."""
        outs = []

        def convert(argument):
            if argument == OUT:
                outs.append(ctypes.c_uint64())
                return ctypes.byref(outs[-1])
            if isinstance(argument, str):
                return argument.encode()
            return ctypes.c_uint64(argument) if isinstance(argument, int) else argument
        library = ctypes.CDLL("libcudart.so.12") if name.startswith("cuda") else self.cuda
        if result := getattr(library, name)(*map(convert, arguments)):
            raise CudaError(result)
        return outs[0].value if len(outs) == 1 else [out.value for out in outs]

    def attempt(self, method, *arguments):
        """Runs a method, and returns CUDA's result and the method's value."""
        try:
            return 0, getattr(self, method)(*arguments)
        except CudaError as error:
            return error.args[0], None

    def start(self, device=0):
        """Makes the device's primary context current."""
        self.call("cuInit", 0)
        self.context = self.call("cuDevicePrimaryCtxRetain", OUT, device)
        self.call("cuCtxSetCurrent", self.context)
        module = self.load()
        self.functions = {name: self.call("cuModuleGetFunction", OUT, module, name) for name in KERNELS}

    @staticmethod
    def set_variable(name, value):
        os.environ[name] = value

    def addresses(self):
        """Returns the PCI address of each device."""
        texts = [ctypes.create_string_buffer(32) for _ in range(self.call("cuDeviceGetCount", OUT))]
        for device, text in enumerate(texts):
            self.call("cuDeviceGetPCIBusId", text, 32, device)
        return [text.value.decode() for text in texts]

    def copy_row_between(self, target, target_device, source, source_device, size):
        """Copies with cudaMemcpy3DPeer."""
        sides = [[0, 0, 0, 0, address, size, size, 1, device]
                 for address, device in ((source, source_device), (target, target_device))]
        self.call("cudaMemcpy3DPeer", (ctypes.c_uint64 * 21)(*sides[0], *sides[1], size, 1, 1))

    def choose_device(self, major, minor):
        properties = (ctypes.c_int * 258)()
        properties[90:92] = major, minor
        return self.call("cudaChooseDevice", OUT, properties)

    def new_pool(self, device):
        return self.call("cuMemPoolCreate", OUT, (ctypes.c_uint32 * 22)(1, 0, 1, device))

    def load(self, padding=0):
        return self.call("cuModuleLoadData", OUT, b"~" * padding + PTX.encode())

    def launch(self, name, arguments, stream=0, threads=1):
        values = [ctypes.c_uint64(argument) for argument in arguments]
        pointers = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
        self.call("cuLaunchKernel", self.functions[name], 1, 1, 1, threads, 1, 1, 0, stream, pointers, 0)

    def allocate(self, size, way="plain", device=0):
        """`device` counts only for the ways "pool" and "physical". The others use the current context."""
        if way == "plain":
            return self.call("cuMemAlloc_v2", OUT, size)
        if way == "pitched":
            return self.call("cuMemAllocPitch_v2", OUT, OUT, 1000, size // 1024, 4)[0]
        if way == "async":
            return self.call("cuMemAllocAsync", OUT, size, 0)
        if way == "pool":
            pool = self.call("cuDeviceGetDefaultMemPool", OUT, device)
            return self.call("cuMemAllocFromPoolAsync", OUT, size, pool, 0)
        if way == "physical":
            pinned_on_device = (ctypes.c_uint32 * 8)(1, 0, 1, device)
            return self.call("cuMemCreate", OUT, size, pinned_on_device, 0)
        assert way == "pinned"
        return self.call("cuMemHostAlloc", OUT, size, 0)

    def exhaust(self, method, *arguments):
        """Runs a method until it fails. Returns CUDA's result, how often it succeeded, and its last value."""
        count, last = 0, None
        while (outcome := self.attempt(method, *arguments))[0] == 0:
            count, last = count + 1, outcome[1]
        return outcome[0], count, last

    def download(self, address, size):
        """Returns the different bytes in that device memory."""
        buffer = ctypes.create_string_buffer(size)
        self.call("cuMemcpyDtoH_v2", buffer, address, size)
        return self.bytes_at(ctypes.addressof(buffer), size)

    def works(self, size=200_000):
        """Tells whether random bytes come back from the GPU unchanged, after a launch has replaced the first four."""
        address, sent, received = self.allocate(size), os.urandom(size), ctypes.create_string_buffer(size)
        self.call("cuMemcpyHtoD_v2", address, b"\0" * 4 + sent[4:], size)
        self.launch("fill_pattern", [address, 1, 7])
        self.call("cuMemcpyDtoH_v2", received, address, size)
        self.call("cuMemFree_v2", address)
        return received.raw[4:] == sent[4:] and received.raw[:4] != b"\0" * 4

    @staticmethod
    def bytes_at(address, size):
        """Returns the different bytes in that memory of this process."""
        data, found = ctypes.string_at(address, size), []
        while data:
            found.append(data[0])
            data = data.replace(data[:1], b"")
        return sorted(found)

    @staticmethod
    def set_bytes(address, value, size):
        ctypes.memset(address, value, size)

    def say(self, line):
        """Prints through the C library, as a C program does."""
        self.libc.puts(line.encode())

    def say_in_stream(self, line):
        self.kept.append(text := ctypes.create_string_buffer(line.encode()))
        self.call("cuLaunchHostFunc", 0, self.libc.puts, text)

    def wait_in_stream(self):
        """Returns CUDA's result for a host function that waits for the GPU."""
        results = []
        wait = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: results.append(self.cuda.cuCtxSynchronize()))
        self.call("cuLaunchHostFunc", 0, wait, 0)
        self.call("cuCtxSynchronize")
        return results[0]

    def upload_after_host_function(self, address):
        """Copies one pageable byte, which a slow host function that comes before the copy sets to 7."""
        source = ctypes.create_string_buffer(1)
        self.kept.append(fill := ctypes.CFUNCTYPE(None)(lambda: (time.sleep(0.1), ctypes.memset(source, 7, 1))))
        self.call("cuLaunchHostFunc", 0, fill, 0)
        self.call("cuMemcpyHtoD_v2", address, source, 1)

    def begin(self, method, *arguments):
        """Runs a method in a new thread, and returns the number that `end` takes."""
        outcome = []

        def run():
            self.attempt("call", "cuCtxSetCurrent", self.context)
            outcome.extend(self.attempt(method, *arguments))
        self.threads.append((threading.Thread(target=run, daemon=True), outcome))
        self.threads[-1][0].start()
        return len(self.threads) - 1

    def has_ended(self, number):
        return not self.threads[number][0].is_alive()

    def end(self, number):
        """Waits for that thread, and returns what `attempt` does."""
        self.threads[number][0].join()
        return self.threads[number][1]

    def fork(self, *calls):
        """Has a child attempt each call, which is a method and its arguments. Returns its ID and the outcomes.

        The child then lives until it is killed, or this process ends.
        """
        own, childs = socket.socketpair()
        if (child := os.fork()) == 0:
            own.close()
            childs.sendall(json.dumps([self.attempt(*call) for call in calls]).encode())
            childs.recv(1)
            os._exit(0)
        childs.close()
        self.kept.append(own)
        return child, json.loads(own.recv(65536))


def main():
    program = Program()
    with socket.socket(fileno=int(sys.argv[1])).makefile("rw") as test:
        while line := test.readline():
            outcome = program.attempt(*json.loads(line))
            program.libc.fflush(None)
            print(json.dumps(outcome), file=test, flush=True)


if __name__ == "__main__":
    main()
