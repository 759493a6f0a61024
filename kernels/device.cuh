#pragma once

// The part of CUDA C++ that the kernels use, so that they build with clang alone and need no CUDA toolkit.
// The tests' stand-in driver defines GPUVM_KERNEL_RUNTIME and its own versions, to run the same sources on the CPU.

#include "shared.hpp"

#ifndef GPUVM_KERNEL_RUNTIME

#include <__clang_cuda_builtin_vars.h>

#define __global__ __attribute__((global))
#define __device__ __attribute__((device, always_inline))
#define GPUVM_UNROLL _Pragma("unroll")

namespace gpuvm::kernels {

/// Adds `value` to `target` atomically, and returns the old value.
__device__ inline Index atomic_add(Index* target, Index value) {
    return static_cast<Index>(
        __nvvm_atom_add_gen_ll(reinterpret_cast<long long*>(target), static_cast<long long>(value)));
}

/// Reads a value that other threads change. An atomic addition of zero would not do: clang turns it into an atomic OR,
/// which capability 3.0 lacks.
__device__ inline Index atomic_read(Index* source) {
    return *static_cast<volatile Index*>(source);
}

/// Changes a value with compare-and-swap, since capability 3.0 has no 64-bit atomic OR or minimum. This is slow, but
/// runs only after an error.
template <typename Change>
__device__ inline void atomic_change(Index* target, Change change) {
    for (Index seen = atomic_read(target); change(seen) != seen;) {
        const Index assumed = seen;
        seen = static_cast<Index>(__nvvm_atom_cas_gen_ll(reinterpret_cast<long long*>(target),
                                                         static_cast<long long>(assumed),
                                                         static_cast<long long>(change(assumed))));
        if (seen == assumed) {
            return;
        }
    }
}

__device__ inline void atomic_or(Index* target, Index value) {
    atomic_change(target, [=](Index old) { return old | value; });
}

__device__ inline void atomic_min(Index* target, Index value) {
    atomic_change(target, [=](Index old) { return old < value ? old : value; });
}

__device__ inline float fused(float left, float right, float addend) {
    return __builtin_fmaf(left, right, addend);
}

__device__ inline double fused(double left, double right, double addend) {
    return __builtin_fma(left, right, addend);
}

__device__ inline Word this_sm() {
    return static_cast<Word>(__nvvm_read_ptx_sreg_smid());
}

__device__ inline Index cycles() {
    Index count = 0;
    asm volatile("mov.u64 %0, %%clock64;" : "=l"(count));
    return count;
}

/// Computes `dot_bytes` in one instruction, which needs capability 6.1.
__device__ inline Word dp4a(Word left, Word right, Word sum) {
    asm("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(left), "r"(right));
    return sum;
}

} // namespace gpuvm::kernels

#endif

namespace gpuvm::kernels {

__device__ inline Index thread_index() {
    return static_cast<Index>(blockIdx.x) * blockDim.x + threadIdx.x;
}

__device__ inline Index thread_count() {
    return static_cast<Index>(gridDim.x) * blockDim.x;
}

/// Calls `is_right` for every index below `count`, spread over the grid's threads, and adds the outcome to `tally`.
template <typename Predicate>
__device__ inline void tally_all(Index count, Tally* tally, Predicate is_right) {
    Tally own;
    for (Index index = thread_index(); index < count; index += thread_count()) {
        ++own.checked;
        if (!is_right(index) && own.wrong++ == 0) {
            own.first_wrong = index;
        }
    }
    atomic_add(&tally->checked, own.checked);
    if (own.wrong != 0) {
        atomic_add(&tally->wrong, own.wrong);
        atomic_min(&tally->first_wrong, own.first_wrong);
    }
}

} // namespace gpuvm::kernels
