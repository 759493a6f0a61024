#pragma once

// The part of CUDA C++ that the kernels use, so that they build with clang alone and need no CUDA toolkit.
// The tests' stand-in driver defines GPUVM_KERNEL_RUNTIME and its own versions, to run the same sources on the CPU.

#ifndef GPUVM_KERNEL_RUNTIME

#include <__clang_cuda_builtin_vars.h>

#define __global__ __attribute__((global))
#define __device__ __attribute__((device))

__device__ inline void atomicAdd(unsigned long long* target, unsigned long long value) {
    __nvvm_atom_add_gen_ll(reinterpret_cast<long long*>(target), static_cast<long long>(value));
}

__device__ inline void atomicMin(unsigned long long* target, unsigned long long value) {
    __nvvm_atom_min_gen_ull(target, value);
}

#endif

#include "shared.hpp"

namespace gpuvm::kernels {

__device__ inline Index thread_index() {
    return static_cast<Index>(blockIdx.x) * blockDim.x + threadIdx.x;
}

__device__ inline Index thread_count() {
    return static_cast<Index>(gridDim.x) * blockDim.x;
}

/// Has the grid ask `is_right` about every index below `count`, and adds the outcome to `tally`.
template <typename Predicate>
__device__ void tally_all(Index count, Tally* tally, Predicate is_right) {
    Tally own;
    for (Index index = thread_index(); index < count; index += thread_count()) {
        ++own.checked;
        if (!is_right(index) && own.wrong++ == 0) {
            own.first_wrong = index;
        }
    }
    atomicAdd(&tally->checked, own.checked);
    if (own.wrong != 0) {
        atomicAdd(&tally->wrong, own.wrong);
        atomicMin(&tally->first_wrong, own.first_wrong);
    }
}

} // namespace gpuvm::kernels
