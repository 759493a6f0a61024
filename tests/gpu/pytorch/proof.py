"""Proves that a PyTorch process runs on the side that its test or benchmark believes."""

from pathlib import Path

import torch


def require_side(limit, guest_libraries):
    """Requires a share of `limit` bytes and only the guest's libcuda, or NVIDIA's libcuda if `limit` is 0."""
    total = torch.cuda.get_device_properties(0).total_memory
    files = {Path(line.split(maxsplit=5)[-1]) for line in Path("/proc/self/maps").read_text().splitlines()}
    drivers = [file for file in files if file.name.startswith("libcuda.so")]
    are_ours = {file.parent == Path(guest_libraries).resolve() for file in drivers}
    assert are_ours == {bool(limit)}, f"the process has loaded {drivers}"
    assert not limit or total == limit, f"the device has {total} bytes, and the share has {limit}"
