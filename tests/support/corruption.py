"""Cases in which tests/faults/corrupting_cuda.cpp flips one bit in device memory, one for each comparison of data."""

import os

from support.outcome import BUILD

# Each case has a check, a value for the variable CORRUPT, and the finding code that the check must report. The case for
# `unified-memory` is kept separate, since managed memory is not allowed on every machine.
CASES = [
    ("vector-add", "vector_add:2:70001", "wrong-result"),
    ("vector-add", "fill_addends:0:70001:1:22", "wrong-result"),
    ("p2p", "peer:0:7001", "p2p-corrupt"),
    ("p2p", "store_to_peer:1:7001", "p2p-corrupt"),
    ("p2p", "chase_in_peer:3:0", "p2p-corrupt"),
    *[("memory", f"write_cells:0:700001:{time}", "memory-corrupt") for time in range(1, 6)],
    *[("memory", f"invert_cells:0:700001:{time}", "memory-corrupt") for time in (1, 2)],
    ("host-transfer", "upload:0:70001", "transfer-corrupt"),
    ("host-transfer", "download:0:70001", "transfer-corrupt"),
    *[("compute", f"run_{kind}:1:3001", "wrong-result")
      for kind in ("fp32", "fp64", "int8", "tensor_fp16", "tensor_bf16", "tensor_tf32", "tensor_int8")],
    ("concurrency", "fill_pattern:0:7001", "wrong-result"),
    ("concurrency", "meet:0:0:8", "wrong-result"),
    ("multi-gpu", "count_hits:0:0:2", "wrong-result"),
    ("multi-gpu", "add_parts:0:1001", "p2p-corrupt"),
    ("multi-gpu", "peer:0:1001", "p2p-corrupt"),
    # Between two quantum gates, many amplitudes are zero, where only the exponent matters.
    ("multi-gpu", "gates_within:0:1001:1:30", "wrong-result"),
    ("multi-gpu", "gates_across:0:1001:1:30", "wrong-result"),
    ("burn", "run_tensor_fp16:1:3001:40", "wrong-result"),
    ("burn", "invert_cells:0:70001:20", "memory-corrupt"),
]
MANAGED_CASE = ("unified-memory", "add_in_place:1:70001", "wrong-result")


def options(check):
    """Returns the options of `verify` that run only this check."""
    return ["--check", check, "--loopback", *(["--duration", "20s"] if check == "burn" else [])]


def corrupting_environment(driver, folder, rule):
    """Returns the environment that loads the corrupting library in front of `driver`, a libcuda.so.1."""
    (folder / "libcuda-real.so.1").symlink_to(driver)
    folders = [BUILD / "tests/faults", folder, driver.parent, os.environ.get("LD_LIBRARY_PATH")]
    return {"LD_LIBRARY_PATH": ":".join(str(one) for one in folders if one), "CORRUPT": rule}
