"""The workloads of tests/bench/share_torch.py. Answers each line of its input with a line of numbers.

The arguments are the share's limit, or 0 for a native run, and the folder of the guest's libraries.
"""

import ctypes
import faulthandler
import sys
import time
import traceback

import torch

import models
from proof import require_side

LIMIT = int(sys.argv[1])
# Each workload's maker, the argument of its step, and how many steps are timed together.
WORKLOADS = {"resnet": (lambda: models.resnet50_training(bf16=True), 128, 10),
             "gpt2": (lambda: models.gpt2_training(bf16=True), 8, 10),
             "decode": (models.gpt2_decoding, 32, 3)}
steps = {}


def counts():
    """Returns the messages and the round trips of this process so far."""
    both = (ctypes.c_uint64 * 2)()
    if LIMIT:
        ctypes.CDLL("libcuda.so.1").gpuvm_share_counts(both)
    return list(both)


def first_result(_):
    matrix = torch.ones(256, 256, device="cuda")
    assert (matrix @ matrix)[0, 0].item() == 256
    return counts()


def prove(_):
    require_side(LIMIT, sys.argv[2])
    return [0]


def prepare(name):
    """Loads the libraries with a small step, so that several processes can do this at a time on one card."""
    steps[name] = WORKLOADS[name][0]()
    steps[name](1)
    torch.cuda.empty_cache()
    return [0]


def warm_up(name):
    for _ in range(1 if name == "decode" else 2):
        steps[name](WORKLOADS[name][1])
    torch.cuda.synchronize()


def measure(name):
    """Returns the seconds, the messages and the round trips of a step. Leaves the card's memory to the next process."""
    _, size, repeats = WORKLOADS[name]
    warm_up(name)
    before, start = counts(), time.perf_counter()
    for _ in range(repeats):
        result = steps[name](size)
    after = counts()
    torch.cuda.synchronize()
    seconds = time.perf_counter() - start
    assert result.isfinite().all()
    torch.cuda.empty_cache()
    return [seconds / repeats, *((new - old) / repeats for old, new in zip(before, after))]


def mark(name):
    print(f"@@ {name}", file=sys.stderr, flush=True)
    return [0]


def trace(name):
    """Runs one warm step between two marks on the standard error."""
    warm_up(name)
    mark(name)
    steps[name](WORKLOADS[name][1])
    return mark("other")


faulthandler.enable()
for line in sys.stdin:
    command, argument = line.split()
    try:
        numbers = {"start": first_result, "prove": prove, "prepare": prepare, "measure": measure,
                   "mark": mark, "trace": trace}[command](argument)
    except Exception:
        traceback.print_exc(limit=-3)
        numbers = [-1]
    print(*(f"{number:.9f}" for number in numbers), flush=True)
