"""Runs the cases of a PyTorch program, for support/torch_runs.py. The program's argument has the settings, as JSON.

A case is a function that returns tensors, in any nesting. Several processes can work on one program, since each claims
a case before it runs it. So a new process also goes on after the case in which another one has crashed.
"""

import faulthandler
import fnmatch
import json
import os
import pickle
import random
import signal
import sys
import time
import traceback
import warnings
from pathlib import Path

import numpy
import torch

from proof import require_side

# How far rounding may move a value, as a part of the largest value in its tensor.
TOLERANCES = {torch.float64: 1e-9, torch.float32: 1e-4, torch.float16: 5e-3, torch.bfloat16: 3e-2}
CASES = {}


def add(name, function, *arguments, tolerance=None):
    """Adds a case. `tolerance` replaces that of each floating-point type, and 0 asks for the same bits."""
    CASES[name] = (lambda: function(*arguments), tolerance)


def case(function):
    add(function.__name__, function)
    return function


def randn(*shape, dtype=torch.float32, grad=False):
    return torch.randn(shape, dtype=dtype, device="cuda", requires_grad=grad)


def with_gradients(output, *inputs):
    """Returns the output, and the gradient of each input for a random gradient of the output."""
    return {"output": output, "gradients": torch.autograd.grad(output, inputs, torch.randn_like(output))}


def leaves(value, path=""):
    """Yields the path and the value of each thing in nested lists and dictionaries."""
    if isinstance(value, (dict, list, tuple)):
        for key, part in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(part, f"{path}/{key}".lstrip("/"))
    else:
        yield path, value


def as_array(value):
    """Returns a NumPy array that keeps every bit of the value, and the tolerance of its type."""
    if not isinstance(value, torch.Tensor):
        return numpy.array(value if isinstance(value, float) else repr(value)), TOLERANCES[torch.float32]
    value = value.detach().cpu().to_dense().resolve_conj().resolve_neg()
    value = torch.view_as_real(value) if value.is_complex() else value
    is_narrow = value.is_floating_point() and value.element_size() < 4
    return (value.float() if is_narrow else value).numpy(force=True).copy(), TOLERANCES.get(value.dtype, 0)


def described(error):
    """Returns the error's message in one line, and then the places where it was raised."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if Path(frame.filename).parent == Path(__file__).parent]
    places = dict.fromkeys(f"{Path(frame.filename).name}:{frame.lineno}" for frame in [*own[-1:], *frames[-2:]])
    message = " ".join(str(error).split("\nSearch for ")[0].split("\nCUDA kernel errors might")[0].split())
    return f"{type(error).__name__}: {message[:400]}\nat {', '.join(places)}"


def run_once(function, tolerance):
    """Returns the values and the errors of a case by their paths, and whether PyTorch warned of nondeterminism."""
    values, errors = {}, {}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            random.seed(1)
            numpy.random.seed(1)
            torch.manual_seed(1)
            for path, value in leaves(function()):
                if isinstance(value, Exception):
                    errors[path] = described(value)
                else:
                    array, usual = as_array(value)
                    values[path] = (array, usual if tolerance is None else tolerance)
            torch.cuda.synchronize()
        except Exception as error:
            traceback.print_exc()
            errors[""] = described(error)
    return {"values": values, "errors": errors,
            "varies": any("deterministic" in str(warning.message) for warning in caught)}


def gpu_works():
    try:
        return torch.rand(4, device="cuda").sum().item() > 0 and not torch.cuda.is_current_stream_capturing()
    except RuntimeError:
        return False


def claim(file):
    try:
        file.touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def begin(name, seconds):
    """Marks the start of a case in the log. If the case hangs, the process prints its stacks and ends."""
    print(f"\n@@ {name}", file=sys.stderr, flush=True)
    faulthandler.dump_traceback_later(seconds, exit=True)


def main():
    settings = json.loads(sys.argv[1])
    folder = Path(settings["folder"])
    folder.mkdir(exist_ok=True)
    faulthandler.enable()
    torch._C._set_print_stack_traces_on_fatal_signal(True)
    faulthandler.dump_traceback_later(settings["seconds"], exit=True)
    require_side(settings["limit"], settings["guest_libraries"])
    names = [name for name in CASES if any(fnmatch.fnmatchcase(name, pattern) for pattern in settings["patterns"])]
    print(f"\n@@@ {json.dumps(names)}", file=sys.stderr)
    for name in names:
        if not claim(folder / f"{name}.claim"):
            continue
        begin(name, settings["seconds"])
        start = time.monotonic()
        runs = [run_once(*CASES[name])]
        while len(runs) < settings["repeats"] and "" not in runs[-1]["errors"]:
            runs.append(run_once(*CASES[name]))
        (folder / f"{name}.draft").write_bytes(pickle.dumps((runs, time.monotonic() - start)))
        (folder / f"{name}.draft").rename(folder / f"{name}.result")
        if runs[-1]["errors"] and not gpu_works():
            os._exit(1)
        if settings["one_case"]:
            break
    begin("(exit)", 20)
    # Python cancels the timer of faulthandler before the libraries' destructors run.
    signal.alarm(20)
