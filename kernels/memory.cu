#include "device.cuh"
#include "memory.hpp"

// The kernels of the memory test. Each takes a whole number of blocks of cells, and `first` is the index of its first
// cell in the whole tested range.

namespace gpuvm::kernels {

__device__ inline Index own_cell(unsigned turn) {
    return blockIdx.x * cells_per_block + Index{turn} * sweep_threads + threadIdx.x;
}

__device__ inline void compare_half(Index offset, Index expected, Index found, MemoryErrors* errors) {
    if (found != expected) {
        atomic_or(&errors->bits, found ^ expected);
        const Index place = atomic_add(&errors->wrong, 1);
        if (place < max_mismatches) {
            errors->first[place] = {offset, expected, found};
        }
    }
}

template <bool Invert>
__device__ inline void sweep(Cell* __restrict__ cells, Index first, MemoryPattern contents, MemoryErrors* errors) {
    Cell found[cells_per_thread];
    GPUVM_UNROLL
    for (unsigned turn = 0; turn < cells_per_thread; ++turn) {
        const Cell cell = cells[own_cell(turn)];
        found[turn] = {cell.low, cell.high};
    }
    GPUVM_UNROLL
    for (unsigned turn = 0; turn < cells_per_thread; ++turn) {
        const Index index = first + own_cell(turn);
        const Cell expected = contents.at(index);
        if (Invert) {
            cells[own_cell(turn)] = {~expected.low, ~expected.high};
        }
        if (((found[turn].low ^ expected.low) | (found[turn].high ^ expected.high)) != 0) {
            compare_half(index * sizeof(Cell), expected.low, found[turn].low, errors);
            compare_half(index * sizeof(Cell) + sizeof(Index), expected.high, found[turn].high, errors);
        }
    }
    if (threadIdx.x == 0) {
        atomic_add(&errors->checked, cells_per_block);
    }
}

extern "C" __global__ void write_cells(Cell* __restrict__ cells, Index first, MemoryPattern contents) {
    for (unsigned turn = 0; turn < cells_per_thread; ++turn) {
        const Cell cell = contents.at(first + own_cell(turn));
        cells[own_cell(turn)] = {cell.low, cell.high};
    }
}

extern "C" __global__ void check_cells(Cell* __restrict__ cells, Index first, MemoryPattern contents,
                                       MemoryErrors* errors) {
    sweep<false>(cells, first, contents, errors);
}

/// Checks each cell and at once writes its complement, while other cells still hold the old pattern.
extern "C" __global__ void invert_cells(Cell* __restrict__ cells, Index first, MemoryPattern contents,
                                        MemoryErrors* errors) {
    sweep<true>(cells, first, contents, errors);
}

} // namespace gpuvm::kernels
