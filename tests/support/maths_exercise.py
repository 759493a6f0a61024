"""A program for maths_host.py that calls every forwarded function of the maths libraries with distinctive values."""

import ctypes
import random

from support.maths_program import INT64, OUT, ints
from support.maths_tables import LIBRARIES, RESULT_BYTES, functions_of

RESULTS = {"status": ctypes.c_int, "number": ctypes.c_size_t, "text": ctypes.c_char_p}
FOLLOW_THE_MODE = ("scalar", "beta", "result")
# An attribute of a matmul descriptor that is neither an address nor the pointer mode.
PLAIN_ATTRIBUTE = 3
# Each buffer has this many bytes more than its argument promises. They must not change.
GUARD_BYTES = 24


def forwarded_functions(library):
    return [one for one in functions_of(library).values() if one.way != "no" and not one.is_own]


def has_mode(function):
    """Whether the function has a scalar, and a handle whose pointer mode says where that is."""
    return (any(one.kind in FOLLOW_THE_MODE for one in function.arguments)
            and any(one.type in ("blas", "sparse", "matmul") for one in function.arguments))


def must_wait(function, mode, nulls):
    """Whether api/maths.txt says that even a known call waits."""
    outputs = ("out", "get") if mode else ("out", "get", "result")
    has_output = not nulls and any(one.kind in outputs for one in function.arguments)
    return function.way in ("open", "wait") or function.way == "run" and has_output


class Exercise:
    """With `nulls`, each pointer to data is null."""

    def __init__(self, gpu, mode, nulls):
        self.gpu = gpu
        self.mode = mode
        self.nulls = nulls
        self.streams = [0, *(gpu.cuStreamCreate(OUT, 1) for _ in range(3))]
        self.objects = {}
        # Gives what may change while a call stays known: scalars, addresses, and the unused half of an int's register.
        self.varying = random.Random(1)

    def new_object(self, library, kind):
        maker = next(one for one in forwarded_functions(library) if f"new:{kind}" in (a.word for a in one.arguments))
        handle = self.call(maker)[1]
        if (library, kind) == ("cublas", "blas"):
            self.gpu.cublasSetPointerMode_v2(handle, self.mode)
        elif kind == "sparse":
            self.gpu.cusparseSetPointerMode(handle, self.mode)
        elif kind == "matmul":
            self.gpu.cublasLtMatmulDescSetAttribute(handle, 2, ints(self.mode), 4)
        return handle

    def object_for(self, function, at):
        """Each position has its own object, so that the double shows two that have changed places."""
        argument = function.arguments[at]
        if argument.kind == "end":
            return self.new_object(function.library, argument.type)
        if (key := (function.library, argument.type, at)) not in self.objects:
            self.objects[key] = self.new_object(function.library, argument.type)
        return self.objects[key]

    def numbers_for(self, function, steady):
        """Returns the integers that a call does not take at random, by their positions."""
        numbers = {}
        for at, one in enumerate(function.arguments):
            if one.other is not None:
                numbers[one.other] = steady.choice(list(RESULT_BYTES) if one.kind == "result" else (2, 3, 5))
            numbers |= {"mode": {at: self.mode}, "elements": {2: INT64},
                        "matmul_value": {1: PLAIN_ATTRIBUTE}}.get(one.kind, {})
        return numbers

    @staticmethod
    def bytes_for(argument, numbers):
        if argument.other is None:
            return argument.size or 16
        count = numbers[argument.other]
        return RESULT_BYTES[count] if argument.kind == "result" else count * (
            8 if argument.kind == "elements" else argument.size or 1)

    def value_for(self, function, at, numbers, steady):
        argument = function.arguments[at]
        if argument.kind in ("int", "key", "mode"):
            return numbers.get(at, steady.getrandbits(32)) | self.varying.getrandbits(32) << 32
        if argument.kind == "long":
            return numbers.get(at, steady.getrandbits(64))
        if argument.kind in ("float", "double"):
            return getattr(ctypes, f"c_{argument.kind}")(steady.uniform(-1000, 1000))
        if argument.kind == "stream":
            return steady.choice(self.streams[1:])
        if argument.kind == "new":
            return ctypes.c_int.from_buffer(bytearray(8)) if argument.type == "plan" else ctypes.c_uint64()
        if argument.type and argument.kind != "get":
            return self.object_for(function, at)
        if self.nulls:
            return 0
        if argument.kind == "get":
            return ctypes.c_uint64()
        if argument.kind == "device" or argument.kind in FOLLOW_THE_MODE and self.mode and has_mode(function):
            return self.gpu.memory + 256 * self.varying.randrange(4000) + steady.choice((0, 4, 16))
        source = steady if argument.kind in ("in", "elements", "matmul_value") else self.varying
        return bytearray(source.randbytes(self.bytes_for(argument, numbers)) + self.varying.randbytes(GUARD_BYTES))

    def call(self, function):
        """Returns whether the call has waited, the object that it has made, and all that it has given."""
        steady = random.Random(function.symbol)
        numbers = self.numbers_for(function, steady)
        values = [self.value_for(function, at, numbers, steady) for at in range(len(function.arguments))]
        passed = [ctypes.c_uint64(value) if isinstance(value, int)
                  else ctypes.byref(ctypes.c_char.from_buffer(value)) if isinstance(value, bytearray)
                  else ctypes.byref(value) if argument.kind in ("new", "get") else value
                  for argument, value in zip(function.arguments, values)]
        entry = getattr(self.gpu.cuda, function.symbol)
        entry.restype = RESULTS[function.returns]
        before = self.gpu.round_trips()
        given = [str(entry(*passed))]
        has_waited = self.gpu.round_trips() != before
        assert function.returns != "status" or given == ["0"], f"{function.symbol} gave {given[0]}"
        made = None
        for argument, value in zip(function.arguments, values):
            if isinstance(value, bytearray) and argument.kind != "scratch":
                given.append(value.hex())
            elif argument.kind == "get" and value != 0:
                given.append(f"stream {self.streams.index(value.value)}")
            elif argument.kind == "new":
                made = value.value
        return has_waited, made, " ".join([function.symbol, *given])


def call_everything(gpu, mode, nulls):
    """Returns what each call has given, and the functions whose last call has waited.

    Each function is called until it is known. A setting is known only for an object that had it before.
    """
    exercise = Exercise(gpu, mode, nulls)
    given, waiting = [], []
    for library in LIBRARIES:
        # The settings come first, so that the other calls have some to depend on.
        for function in sorted(forwarded_functions(library), key=lambda one: one.way != "set"):
            if mode == 0 or has_mode(function):
                outcomes = [exercise.call(function) for _ in range(3 if function.way == "set" else 2)]
                given += [text for _, _, text in outcomes]
                waiting += [function.symbol] * outcomes[-1][0]
    return given, waiting
