"""Goes past the limit of a small share, and then goes on. Each case has its own process, so its kernels are new."""

import torch
from torch.nn import functional

import cases
from cases import case

MIB = 1 << 20
LIMIT = torch.cuda.get_device_properties(0).total_memory
WORK = [lambda x: x.sort().values, lambda x: x.cumsum(0).erf(), lambda x: x @ x, torch.fft.rfft2, torch.linalg.inv,
        lambda x: functional.conv2d(x.view(1, 4, 32, 32), x.view(64, 4, 4, 4)), lambda x: x.relu().to_sparse_csr() @ x]


def require_right(work):
    matrix = torch.randn(64, 64, dtype=torch.float64)
    torch.testing.assert_close(work(matrix.to("cuda")).cpu(), work(matrix))


def fill(blocks, size):
    """Adds blocks until PyTorch raises its ordinary error. Each block holds its own number."""
    try:
        while sum(map(len, blocks)) <= LIMIT:
            blocks.append(torch.full((size,), len(blocks) % 256, dtype=torch.uint8, device="cuda"))
    except torch.OutOfMemoryError:
        return
    raise AssertionError("PyTorch has got more memory than the share has")


def release(blocks):
    for number, block in enumerate(blocks):
        assert block[0].item() == block[-1].item() == number % 256
    blocks.clear()
    torch.cuda.empty_cache()


@case
def a_batch_that_is_too_large():
    """Halves the batch until it fits, as training programs do."""
    layer, batch = torch.nn.Conv2d(16, 64, 3, padding=1).to("cuda"), LIMIT // MIB
    while True:
        try:
            layer(cases.randn(batch, 16, 128, 128)).square().mean().backward()
            break
        except torch.OutOfMemoryError:
            batch //= 2
    assert 16 <= batch < LIMIT // MIB and layer.weight.grad.isfinite().all(), batch
    torch.cuda.empty_cache()
    for work in WORK:
        require_right(work)


@case
def a_full_share():
    """While the share is full, a new kernel or library may be refused, as on a full card. It must work afterwards."""
    blocks = []
    for size in (256 * MIB, 16 * MIB):
        fill(blocks, size)
    assert sum(map(len, blocks)) > LIMIT - 1536 * MIB and torch.cuda.mem_get_info()[0] < 256 * MIB
    for work in WORK[:3]:
        try:
            require_right(work)
        except RuntimeError as error:
            assert any(words in str(error) for words in ("out of memory", "ALLOC_FAILED")), error
    release(blocks)
    for work in WORK:
        require_right(work)
    fill(blocks, 256 * MIB)
    assert sum(map(len, blocks)) > LIMIT // 2
    release(blocks)


cases.main()
