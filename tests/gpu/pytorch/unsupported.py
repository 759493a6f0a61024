"""Features that need more than a share gives. A case returns whether its feature has worked, or raises an error."""

import torch
from torch import distributed, profiler
from torch.multiprocessing.reductions import reduce_tensor

import cases
from cases import case, randn


@case
def profiling_of_kernels():
    with profiler.profile(activities=[profiler.ProfilerActivity.CPU, profiler.ProfilerActivity.CUDA]) as profile:
        randn(1000).sum().item()
    return any(event.device_type == profiler.DeviceType.CUDA for event in profile.events())


@case
def nccl():
    distributed.init_process_group("nccl", store=distributed.HashStore(), rank=0, world_size=1)
    try:
        values = torch.ones(4, device="cuda")
        distributed.all_reduce(values)
        return values.sum().item() == 4
    finally:
        distributed.destroy_process_group()


@case
def cuda_ipc():
    return bool(reduce_tensor(randn(1000)))


@case
def cusparselt():
    weight = torch.tensor([0, 0, 1, 1], dtype=torch.float16, device="cuda").tile(128, 32)
    return torch.equal(torch.mm(torch.sparse.to_sparse_semi_structured(weight), weight), weight @ weight)


cases.main()
