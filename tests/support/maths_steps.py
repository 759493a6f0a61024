"""Programs for maths_host.py that make the sequences of calls which PyTorch makes in each step of a model.

Each function sets its work up, and returns the step. A step gets an address that differs from step to step.
"""

import ctypes

from support.maths_program import DESCRIPTOR, HANDLE, INT64, ONE, OUT, POINTER, ZERO, ints, longs

WORKSPACE_BYTES = 1 << 16


def gemm(gpu, stream):
    handle = gpu.cublasCreate_v2(OUT)

    def step(at):
        gpu.cublasSetStream_v2(handle, stream)
        gpu.cublasSetWorkspace_v2(handle, gpu.memory, WORKSPACE_BYTES)
        gpu.cublasSetMathMode(handle, 0)
        gpu.cublasSgemm_v2(handle, 1, 0, 8, 16, 32, ONE, at, 32, at + 512, 32, ZERO, at + 1024, 8)
        gpu.cublasSetMathMode(handle, 16)
        gpu.cublasGemmStridedBatchedEx(handle, 0, 0, 8, 8, 8, ONE, at, 14, 8, 64, at + 512, 14, 8, 64, ZERO, at + 1024,
                                       14, 8, 64, 4, 68, 99)
        gpu.cublasSetMathMode(handle, 0)
        return gpu.cublasGetPointerMode_v2(handle, OUT)
    return step


def linear(gpu, stream):
    """PyTorch gives cuBLASLt the handle of cuBLAS."""
    handle = gpu.cublasCreate_v2(OUT)

    def step(at):
        gpu.cublasSetStream_v2(handle, stream)
        matmul = gpu.cublasLtMatmulDescCreate(OUT, 68, 0)
        for attribute, value in (3, ints(1)), (4, ints(0)), (7, ints(4)), (8, longs(at + 1536)):
            gpu.cublasLtMatmulDescSetAttribute(matmul, attribute, value, ctypes.sizeof(value))
        a, b, c = (gpu.cublasLtMatrixLayoutCreate(OUT, 14, rows, 8, rows) for rows in (16, 32, 64))
        preference = gpu.cublasLtMatmulPreferenceCreate(OUT)
        gpu.cublasLtMatmulPreferenceSetAttribute(preference, 1, longs(WORKSPACE_BYTES), 8)
        for alignment in range(5, 9):
            gpu.cublasLtMatmulPreferenceSetAttribute(preference, alignment, ints(256), 4)
        heuristic = ctypes.create_string_buffer(96)
        count = gpu.cublasLtMatmulAlgoGetHeuristic(handle, matmul, a, b, c, c, preference, 1, heuristic, OUT)
        gpu.cublasLtMatmul(handle, matmul, ONE, at, a, at + 512, b, ZERO, at + 1024, c, at + 1024, c, heuristic,
                           gpu.memory, WORKSPACE_BYTES, stream)
        gpu.cublasLtMatmulPreferenceDestroy(preference)
        for layout in c, b, a:
            gpu.cublasLtMatrixLayoutDestroy(layout)
        gpu.cublasLtMatmulDescDestroy(matmul)
        return count, heuristic.raw.hex()
    return step


def attention(gpu, stream):
    """The plan is kept. The variant pack is new in each step, and so is its scale, which cuDNN takes by value."""
    handle = gpu.cudnnCreate(OUT)
    engine = gpu.backend(3, (300, INT64, 7))
    plan = gpu.backend(5, (400, HANDLE, handle), (401, DESCRIPTOR, engine))

    def step(at):
        gpu.cudnnSetStream(handle, stream)
        scale = ctypes.c_float(at - gpu.memory)
        pack = gpu.backend(16, (1001, POINTER, at, ctypes.addressof(scale), at + 512), (1000, INT64, 1, 100, 2),
                           (1003, POINTER, gpu.memory))
        gpu.cudnnBackendExecute(handle, plan, pack)
        scale.value = -1
        gpu.cudnnBackendDestroyDescriptor(pack)
        return gpu.cudnnGetProperty(0, OUT)
    return step


def batch_norm(gpu, stream):
    handle = gpu.cudnnCreate(OUT)

    def step(at):
        gpu.cudnnSetStream(handle, stream)
        data, scale = gpu.cudnnCreateTensorDescriptor(OUT), gpu.cudnnCreateTensorDescriptor(OUT)
        gpu.cudnnSetTensorNdDescriptor(data, 0, 4, ints(2, 3, 4, 4), ints(48, 16, 4, 1))
        gpu.cudnnSetTensorNdDescriptor(scale, 0, 4, ints(1, 3, 1, 1), ints(3, 1, 1, 1))
        sizes = (gpu.cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize(handle, 1, 0, data, data, data, scale, 0,
                                                                              OUT),
                 gpu.cudnnGetBatchNormalizationTrainingExReserveSpaceSize(handle, 1, 0, 0, data, OUT))
        gpu.cudnnBatchNormalizationForwardTrainingEx(
            handle, 1, 0, ONE, ZERO, data, at, 0, 0, data, at + 512, scale, at + 1024, at + 1536, ctypes.c_double(0.1),
            at + 2048, at + 2560, ctypes.c_double(1e-5), at + 3072, at + 3584, 0, gpu.memory, sizes[0], 0, sizes[1])
        gpu.cudnnDestroyTensorDescriptor(scale)
        gpu.cudnnDestroyTensorDescriptor(data)
        return sizes
    return step


def fft(gpu, stream):
    plan = gpu.cufftCreate(OUT)
    gpu.cufftSetAutoAllocation(plan, 0)
    gpu.cufftXtMakePlanMany(plan, 1, longs(64), 0, 1, 1, 4, 0, 1, 1, 4, 8, OUT, 4)

    def step(at):
        gpu.cufftSetStream(plan, stream)
        gpu.cufftSetWorkArea(plan, at + 1024)
        gpu.cufftXtExec(plan, at, at + 512, -1)
    return step


def kernel(gpu, stream):
    """The runtime takes a kernel of a library in place of one that a program has registered."""
    library = gpu.cuLibraryLoadData(OUT, b".target sm_30\n.entry fill_pattern(\n", 0, 0, 0, 0, 0, 0)
    entry = gpu.cuLibraryGetKernel(OUT, library, "fill_pattern")

    def step(at):
        device = gpu.cudaGetDevice(OUT)
        is_active = gpu.cuDevicePrimaryCtxGetState(device, OUT, OUT)[1]
        multiprocessors = gpu.cudaDeviceGetAttribute(OUT, 16, device)
        gpu.cudaFuncSetAttribute(entry, 8, 80 << 10)
        blocks = gpu.cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(OUT, entry, 32, 64 << 10, 0)
        values = longs(at, 1, 7)
        pointers = longs(*(ctypes.addressof(values) + 8 * index for index in range(3)))
        # A dim3 takes two registers.
        gpu.cudaLaunchKernel(entry, 1 << 32 | (at - gpu.memory) // 4096, 1, 1 << 32 | 1, 1, pointers, 0, stream)
        gpu.cudaGetLastError()
        return is_active, multiprocessors, blocks
    return step


SEQUENCES = (gemm, linear, attention, batch_norm, fft, kernel)


def repeat_steps(gpu, names):
    """Returns what each of four steps gives, and its round trips. Each step makes all the sequences with those names.

    A handle's settings settle in the first two steps.
    """
    stream = gpu.cuStreamCreate(OUT, 1)
    sequences = [globals()[name](gpu, stream) for name in names]
    given, round_trips = [], []
    for number in range(1, 5):
        before = gpu.round_trips()
        given.append([step(gpu.memory + 4096 * number) for step in sequences])
        round_trips.append(before and gpu.round_trips() - before)
    return given, round_trips
