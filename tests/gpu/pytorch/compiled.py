"""Kernels that are compiled while the program runs."""

import torch
import triton
import triton.language as tl
from torch import nn
from torch._dynamo.utils import counters
from torch._inductor import config, metrics

import cases
from cases import case, randn

# Each process times several forms of a kernel and keeps the fastest, and the forms round differently. This setting
# stops that only for some kernels, so two native processes can still differ by rounding.
config.triton.autotune_pointwise = False


@triton.jit
def product_kernel(left, right, output, SIZE: tl.constexpr):
    places = tl.arange(0, SIZE)[:, None] * SIZE + tl.arange(0, SIZE)[None, :]
    tl.store(output + places, tl.dot(tl.load(left + places), tl.load(right + places)))


@case
def triton_kernel():
    """The operands need more shared memory than a kernel gets without asking."""
    output = randn(128, 128)
    product_kernel[(1,)](randn(128, 128).half(), randn(128, 128).half(), output, SIZE=128)
    return output


@case
def jiterator():
    code = "template <typename T> T mix(T x, T y) { return x * y + T(2); }"
    return torch.cuda.jiterator._create_jit_fn(code)(randn(1000), randn(1000)), torch.special.i1(randn(1000))


def compiled_training(mode):
    model = nn.Sequential(nn.Linear(64, 256), nn.GELU(), nn.LayerNorm(256), nn.Linear(256, 10)).to("cuda")
    loss_of = torch.compile(lambda inputs: model(inputs).square().mean(), mode=mode, fullgraph=True)
    losses = []
    for _ in range(5):
        torch.compiler.cudagraph_mark_step_begin()
        loss = loss_of(randn(32, 64))
        loss.backward()
        losses.append(loss.item())
        with torch.no_grad():
            for weight in model.parameters():
                weight -= 0.1 * weight.grad
        model.zero_grad()
    assert metrics.generated_kernel_count > 0 and not counters["inductor"]["cudagraph_skips"], counters
    return losses, list(model.parameters())


cases.add("compile", compiled_training, "default")
cases.add("compile_reduce_overhead", compiled_training, "reduce-overhead")
cases.main()
