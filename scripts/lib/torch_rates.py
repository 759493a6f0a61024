"""Prints PyTorch's bandwidths for vector-add and host-transfer as JSON. Usage: torch_rates.py ELEMENTS BYTES

This is a separate process, since gpuvm does not test the memory of a GPU on which anybody else has a context.
"""

import json
import statistics
import sys
from collections.abc import Callable

import torch

ROUNDS = 15  # The probe uses the same number.


def rate(size: int, work: Callable[[], object]) -> float:
    """Returns the GB/s of `work`, timed as the probe does it: with events between rounds that are queued back to back.
    """
    work()
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(ROUNDS + 1)]
    marks[0].record()
    for mark in marks[1:]:
        work()
        mark.record()
    torch.cuda.synchronize()
    milliseconds: float = statistics.median(start.elapsed_time(end) for start, end in zip(marks, marks[1:]))
    return size / milliseconds / 1e6


def main(elements: int, copied: int) -> None:
    a, b, sums = (torch.randint(1, 2**23, (elements,), device="cuda", dtype=torch.int32).float() for _ in range(3))
    host = torch.randint(0, 256, (copied,), dtype=torch.uint8).pin_memory()
    device = host.cuda()
    print(json.dumps({"version": torch.__version__,
                      "bandwidth_gb_s": rate(3 * 4 * elements, lambda: torch.add(a, b, out=sums)),
                      "to_gpu_gb_s": rate(copied, lambda: device.copy_(host, non_blocking=True)),
                      "from_gpu_gb_s": rate(copied, lambda: host.copy_(device, non_blocking=True))}))


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]))
