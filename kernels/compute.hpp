#pragma once

#include "shared.hpp"

// Every warp works out the same problem, so the CPU needs to solve it only once to check them all.

namespace gpuvm::kernels {

constexpr unsigned warp_lanes = 32;
constexpr unsigned compute_threads = 256;
constexpr unsigned compute_warps = compute_threads / warp_lanes;

/// Where a launch leaves its results: a slot for each block.
struct Slots {
    /// Block b has slot (b + rotation) mod blocks. A bad address then meets other SMs, and a bad SM other addresses.
    Word rotation;
    /// A power of two.
    Word words_per_warp;
};

/// SMs need not be numbered without gaps.
constexpr unsigned max_sm_numbers = 1024;

struct SmTally {
    Tally tally;
    /// By SM number, and 0 or 1.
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

/// `sum` plus the dot product of two words' signed bytes.
constexpr Word dot_bytes(Word left, Word right, Word sum) {
    for (unsigned shift = 0; shift < 32; shift += 8) {
        sum += static_cast<Word>(static_cast<signed char>(left >> shift) * static_cast<signed char>(right >> shift));
    }
    return sum;
}

/// One round of the int8 chains. It can be undone, so an error never fades.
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
/// The room for an operand: 16 rows of the left one, or 16 columns of the right one.
constexpr unsigned operand_words = 128;

constexpr unsigned depth_of(Format format) {
    return format == Format::tf32 ? 8 : 16;
}

/// Where an operand starts among the inputs. Each argument is 0 or 1.
constexpr unsigned operand_at(unsigned is_right, unsigned half, unsigned tile) {
    return ((is_right * 2 + half) * 2 + tile) * operand_words;
}

} // namespace gpuvm::kernels
