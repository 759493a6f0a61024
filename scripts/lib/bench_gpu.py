"""Compares vector-add with PyTorch's add on the first GPU, for scripts/bench. Fails if it is more than 3% slower."""

import json
import statistics
import subprocess
import sys
from typing import Any

import torch

RUNS = 9
ROUNDS = 15  # as in the probe
TARGET = 0.97


def gpuvm_checks(gpuvm: str) -> dict[str, dict[str, Any]]:
    """The metrics of each check on the first GPU."""
    output = subprocess.run([gpuvm, "verify", "--local", "--json"], check=True, stdout=subprocess.PIPE).stdout
    return {check["name"]: check["metrics"] for check in reversed(json.loads(output)["checks"])}


def torch_rate(elements: int) -> float:
    """GB/s, timed as the probe times itself: events between launches that are queued back to back."""
    a, b = (torch.randint(1, 2**23, (elements,), device="cuda", dtype=torch.int32).float() for _ in range(2))
    sums = torch.add(a, b)
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(ROUNDS + 1)]
    marks[0].record()
    for mark in marks[1:]:
        torch.add(a, b, out=sums)
        mark.record()
    torch.cuda.synchronize()
    milliseconds: float = statistics.median(start.elapsed_time(end) for start, end in zip(marks, marks[1:]))
    return 3 * 4 * elements / milliseconds / 1e6


def main(gpuvm: str) -> int:
    ours: list[float] = []
    theirs: list[float] = []
    for _ in range(RUNS):
        checks = gpuvm_checks(gpuvm)
        ours.append(checks["vector-add"]["bandwidth_gb_s"])
        theirs.append(torch_rate(checks["vector-add"]["elements"]))
        torch.cuda.empty_cache()

    peak = checks["vector-add"]["peak_gb_s"]
    print(f"{checks['device-query']['name']}, driver {checks['device-query']['driver_version']}, peak {peak:.0f} GB/s")
    for name, rates in (("vector-add", ours), (f"PyTorch {torch.__version__} add", theirs)):
        median = statistics.median(rates)
        print(f"{name:28} {median:6.0f} GB/s ({min(rates):.0f} to {max(rates):.0f}), {median / peak:.1%} of peak")
    ratio = statistics.median(ours) / statistics.median(theirs)
    print(f"ratio {ratio:.3f} (target {TARGET} or more, medians of {RUNS})")
    return 0 if ratio >= TARGET else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
