"""PyTorch's own samples of each operator, in float32, forward and backward."""

import importlib.util
import random
import sys
import types
import unittest
from functools import partial

import torch

import cases

MOST_SAMPLES = 12


def load_operators():
    if not importlib.util.find_spec("expecttest"):
        sys.modules["expecttest"] = types.ModuleType("expecttest")
        sys.modules["expecttest"].TestCase = unittest.TestCase
    from torch.testing._internal.common_methods_invocations import op_db
    return op_db


def differentiable(value):
    return [leaf for _, leaf in cases.leaves(value) if isinstance(leaf, torch.Tensor) and leaf.requires_grad]


def gradients(sample, output):
    inputs = differentiable([sample.input, sample.args, sample.kwargs])
    outputs = differentiable(sample.output_process_fn_grad(output))
    if not inputs or not outputs:
        return []
    return torch.autograd.grad(outputs, inputs, [torch.randn_like(part) for part in outputs], allow_unused=True)


def attempt(work):
    """Returns the result or the error. Some samples fail natively too, and the other samples still count."""
    try:
        return work()
    except Exception as error:
        return error


def results(operator):
    backward = torch.float32 in operator.supported_backward_dtypes("cuda")
    samples = list(operator.sample_inputs("cuda", torch.float32, requires_grad=backward, set_seed=False))
    found = {}
    for number in sorted(random.Random(1).sample(range(len(samples)), min(len(samples), MOST_SAMPLES))):
        sample = samples[number]
        output = found[f"sample {number}"] = attempt(partial(operator, sample.input, *sample.args, **sample.kwargs))
        if backward and not isinstance(output, Exception):
            found[f"gradients {number}"] = attempt(partial(gradients, sample, output))
    return found


# In this mode PyTorch fills the memory of `empty`, and warns of each operator whose results can vary.
torch.use_deterministic_algorithms(True, warn_only=True)
torch.set_warn_always(True)
for operator in load_operators():
    if operator.supports_dtype(torch.float32, "cuda"):
        name = operator.full_name
        while name in cases.CASES:
            name += "+"
        cases.add(name, results, operator)
cases.main()
