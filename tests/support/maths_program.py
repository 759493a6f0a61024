"""A process that runs one function with the maths libraries. maths_host.py starts it.

The function gets a Gpu, and may use this module's names.
"""

import ctypes
import json
import sys
from functools import partial
from importlib import import_module

from support.cuda_program import MIB, OUT, CudaError, Program  # noqa: F401
from support.maths_tables import LIBRARIES, library_of

# tests/maths_double/call.hpp says what makes a call of the double fail.
BAD_NUMBER, BAD_SCALAR, REFUSED = 0xbad, b"fail" + bytes(12), 77
# A scalar without a size in the tables has 16 bytes for the double.
ONE, ZERO = b"\0\0\x80\x3f" + bytes(12), bytes(16)
# The values of cudnnBackendAttributeType_t.
HANDLE, INT64, POINTER, DESCRIPTOR = 0, 3, 6, 15


def array(item, *values):
    return (item * len(values))(*values)


ints, longs = partial(array, ctypes.c_int), partial(array, ctypes.c_int64)


class Libraries:
    """Has the functions of the driver, of the runtime and of the maths libraries as its attributes."""

    def __init__(self, cuda_major):
        self.cuda_major = cuda_major

    def __getattr__(self, symbol):
        if library := library_of(symbol):
            file = f"lib{library}.so.{LIBRARIES[library].majors[0 if self.cuda_major == 12 else -1]}"
        else:
            file = f"libcudart.so.{self.cuda_major}" if symbol.startswith("cuda") else "libcuda.so.1"
        setattr(self, symbol, function := getattr(ctypes.CDLL(file), symbol))
        return function


class Gpu(Program):
    """Has a method for each function of CUDA, which works as Program.call does."""

    def __init__(self, cuda_major):
        super().__init__()
        self.cuda = Libraries(cuda_major)
        self.memory = 0

    def __getattr__(self, symbol):
        return partial(self.call, symbol)

    def start(self):
        """Makes a context. `memory` is then the address of a MiB on the device."""
        super().start()
        self.memory = self.allocate(MIB)

    def status(self, symbol, *arguments):
        return self.attempt("call", symbol, *arguments)[0]

    def round_trips(self):
        """Returns how often this process has waited for its worker. It is None without a share."""
        count = getattr(self.cuda, "gpuvm_share_counts", None)
        if count is None:
            return None
        count(counts := longs(0, 0))
        return counts[1]

    def backend(self, kind, *attributes):
        """Returns a finished backend descriptor of cuDNN. An attribute is its number, its type and its elements."""
        descriptor = self.cudnnBackendCreateDescriptor(kind, OUT)
        for number, element_type, *elements in attributes:
            self.cudnnBackendSetAttribute(descriptor, number, element_type, len(elements), longs(*elements))
        self.cudnnBackendFinalize(descriptor)
        return descriptor


def main():
    order = json.load(sys.stdin)
    names = vars(import_module(order["module"])) if order["module"] else dict(globals())
    exec(order["source"], names)
    gpu = Gpu(order["cuda_major"])
    if order["started"]:
        gpu.start()
    value = names[order["name"]](gpu, *order["arguments"])
    gpu.status("cuCtxSynchronize")  # The worker's last lines come with an answer.
    gpu.libc.fflush(None)
    print(json.dumps({"value": value, "memory": gpu.memory}))


if __name__ == "__main__":
    main()
