#pragma once

#include "shared.hpp"

/// The patterns and results that the memory test's kernels and the probe share.
namespace gpuvm::kernels {

/// The unit of the memory test: 16 bytes, which is the widest load and store that every architecture has.
struct alignas(16) Cell {
    Index low, high;
};

/// Each thread handles this many cells, so that several loads are in flight at once. With smaller blocks, their atomic
/// additions to the one counter would slow the test down.
constexpr unsigned cells_per_thread = 4;
constexpr unsigned sweep_threads = 512;
constexpr Index cells_per_block = Index{cells_per_thread} * sweep_threads;

enum class Pattern : Word { address, walking_bit, random };

/// The data that the tested memory should hold.
struct MemoryPattern {
    Pattern pattern = Pattern::address;
    Word seed = 0;
    /// A mask that is XORed into the pattern. It has either no bit or every bit set.
    Index inversion = 0;

    [[nodiscard]] constexpr MemoryPattern inverted() const { return {pattern, seed, ~inversion}; }

    /// Returns the data for the cell at `index`, counted from the start of the whole tested range.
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

/// What the checking kernels found in the tested memory.
struct MemoryErrors {
    /// The number of cells that were checked.
    Index checked = 0;
    /// The number of 8-byte half cells that were wrong.
    Index wrong = 0;
    /// A mask of every bit position that was wrong in some half cell.
    Index bits = 0;
    Mismatch first[max_mismatches] = {};
};

} // namespace gpuvm::kernels
