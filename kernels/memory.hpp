#pragma once

#include "shared.hpp"

namespace gpuvm::kernels {

/// The widest load and store that every architecture has.
struct alignas(16) Cell {
    Index low, high;
};

/// A block sweeps this many cells for each of its threads, so that several loads are under way at once. With
/// smaller blocks, their additions to the one counter hold the checking back.
constexpr unsigned cells_per_thread = 4;
constexpr unsigned sweep_threads = 512;
constexpr Index cells_per_block = Index{cells_per_thread} * sweep_threads;

enum class Pattern : Word { address, walking_bit, random };

/// What the memory is to hold.
struct MemoryPattern {
    Pattern pattern = Pattern::address;
    Word seed = 0;
    /// No bit or every bit.
    Index inversion = 0;

    [[nodiscard]] constexpr MemoryPattern inverted() const { return {pattern, seed, ~inversion}; }

    /// `index` counts the cells of the whole tested range.
    [[nodiscard]] constexpr Cell at(Index index) const {
        Cell cell{index * sizeof(Cell), index * sizeof(Cell) + sizeof(Index)};
        if (pattern == Pattern::walking_bit) {
            cell.low = Index{1} << ((index + seed) % 64);
            cell.high = ~cell.low;
        } else if (pattern == Pattern::random) {
            cell.low = mix(seed, index);
            cell.high = (cell.low ^ (cell.low >> 32U)) * 0xd6e8feb86659fd93ULL;
        }
        return {cell.low ^ inversion, cell.high ^ inversion};
    }
};

/// Eight bytes that did not hold what was written.
struct Mismatch {
    Index offset;
    Index expected;
    Index found;
};

constexpr unsigned max_mismatches = 16;

struct MemoryErrors {
    /// In cells.
    Index checked = 0;
    /// In halves of cells.
    Index wrong = 0;
    /// Every bit that was wrong somewhere.
    Index bits = 0;
    Mismatch first[max_mismatches] = {};
};

} // namespace gpuvm::kernels
