#pragma once

#include "shared.hpp"

// The constants and layouts that the arithmetic kernels and the probe share. Every warp computes the same test vector,
// so the CPU computes the expected result only once to check them all.

namespace gpuvm::kernels {

constexpr unsigned warp_lanes = 32;
constexpr unsigned compute_threads = 256;
constexpr unsigned compute_warps = compute_threads / warp_lanes;

/// Where a launch leaves its results: a slot for each block.
struct Slots {
    /// Block b writes to slot (b + rotation) mod blocks. Changing the rotation between launches tells a bad address
    /// from a bad SM.
    Word rotation;
    /// The size of one warp's results. It must be a power of two.
    Word words_per_warp;
};

/// The limit for SM numbers. It is far above any GPU's count of SMs, since the numbers may have gaps.
constexpr unsigned max_sm_numbers = 1024;

/// A Tally, with the SMs that ran and the SMs that wrote a wrong result.
struct SmTally {
    Tally tally;
    /// `ran` and `failed` have a flag of 0 or 1 for each SM number.
    Word ran[max_sm_numbers] = {};
    Word failed[max_sm_numbers] = {};
};

// Scalar arithmetic. A thread has several chains of dependent operations, so that its units never wait.

constexpr unsigned chains = 8;
constexpr unsigned rounds_per_step = 16;

/// x² - 1.9 is chaotic: it stays within ±2, uses every bit, and doubles an error about every other round.
/// A fused multiply-add has one right answer, on a GPU as on a CPU.
constexpr float chaos_float = -1.9F;
constexpr double chaos_double = -1.9;

/// Returns `sum` plus the dot product of the signed bytes of two words.
constexpr Word dot_bytes(Word left, Word right, Word sum) {
    for (unsigned shift = 0; shift < 32; shift += 8) {
        sum += static_cast<Word>(static_cast<signed char>(left >> shift) * static_cast<signed char>(right >> shift));
    }
    return sum;
}

/// Runs one round of the int8 chains. The round is reversible, so an error never disappears from the results.
template <typename Dot>
constexpr void int8_round(Word* values, Dot dot) {
    for (unsigned chain = 0; chain < chains; ++chain) {
        values[chain] = dot(values[(chain + 1) % chains], values[(chain + 2) % chains], values[chain]);
    }
}

// Tensor cores. In a step, each of 2 x 2 tiles of sums gains two products, one for each half of the operands.

enum class Format { fp16, bf16, tf32, int8 };

constexpr unsigned tile_side = 16;
constexpr unsigned tile_sums = tile_side * tile_side;
/// The words reserved for an operand, which is 16 rows of the left matrix or 16 columns of the right one.
constexpr unsigned operand_words = 128;

/// Returns the inner dimension (k) of a tile's matrix product in that format.
constexpr unsigned depth_of(Format format) {
    return format == Format::tf32 ? 8 : 16;
}

/// Returns the offset of an operand in the inputs. Each argument is 0 or 1.
constexpr unsigned operand_at(unsigned is_right, unsigned half, unsigned tile) {
    return ((is_right * 2 + half) * 2 + tile) * operand_words;
}

} // namespace gpuvm::kernels
