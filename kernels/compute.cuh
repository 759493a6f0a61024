#pragma once

#include "compute.hpp"
#include "device.cuh"

/// The device functions that the arithmetic kernels share.
namespace gpuvm::kernels {

/// Records which SM runs this block, and returns where this warp must write its results.
__device__ inline Word* claim_slot(Word* results, Word* sm_of_slot, Slots slots) {
    const Index slot = (blockIdx.x + slots.rotation) % gridDim.x;
    if (threadIdx.x == 0) {
        sm_of_slot[slot] = this_sm();
    }
    return results + (slot * compute_warps + threadIdx.x / warp_lanes) * slots.words_per_warp;
}

/// Loads this thread's start values, applies `round` to them `steps` * `rounds_per_step` times, and stores the results.
template <typename Value, typename Round>
__device__ inline void run_chains(const Word* inputs, Word* results, Index steps, Round round) {
    const unsigned start = threadIdx.x % warp_lanes * chains;
    Value values[chains];
    for (unsigned chain = 0; chain < chains; ++chain) {
        values[chain] = reinterpret_cast<const Value*>(inputs)[start + chain];
    }
    for (auto step = static_cast<Word>(steps); step != 0; --step) {
        GPUVM_UNROLL
        for (unsigned turn = 0; turn < rounds_per_step; ++turn) {
            round(values);
        }
    }
    for (unsigned chain = 0; chain < chains; ++chain) {
        reinterpret_cast<Value*>(results)[start + chain] = values[chain];
    }
}

} // namespace gpuvm::kernels
