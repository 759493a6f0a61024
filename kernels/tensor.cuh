#pragma once

#include "wmma.cuh"

/// The matrix multiplication that every tensor-core kernel runs.
namespace gpuvm::kernels {

template <Format Kind>
__device__ inline void multiply_tiles(const Word* inputs, Word* results, Index steps) {
    Operand<Kind> left[2][2];
    Operand<Kind> right[2][2];
    GPUVM_UNROLL
    for (unsigned index = 0; index < 4; ++index) {
        const unsigned half = index / 2;
        const unsigned tile = index % 2;
        left[half][tile].template load<false>(inputs + operand_at(0, half, tile));
        right[half][tile].template load<true>(inputs + operand_at(1, half, tile));
    }
    Sums<Kind> sums[4];
    for (auto step = static_cast<Word>(steps); step != 0; --step) {
        GPUVM_UNROLL
        for (unsigned index = 0; index < 8; ++index) {
            const unsigned half = index / 4;
            const unsigned tile = index % 4;
            sums[tile].add_product(left[half][tile / 2], right[half][tile % 2]);
        }
    }
    GPUVM_UNROLL
    for (unsigned tile = 0; tile < 4; ++tile) {
        sums[tile].store(results + Index{tile} * tile_sums);
    }
}

} // namespace gpuvm::kernels
