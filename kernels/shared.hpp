#pragma once

// What the kernels and the probe must agree on. clang compiles constexpr functions for both sides.

namespace gpuvm::kernels {

using Index = unsigned long long;
using Word = unsigned int;

struct alignas(16) Float4 {
    float x, y, z, w;
};

struct alignas(16) Word4 {
    Word x, y, z, w;
};

/// The outcome of a checking kernel. `checked` proves that it ran.
struct Tally {
    Index checked = 0;
    Index wrong = 0;
    Index first_wrong = ~Index{0};
};

/// The counters through which kernels on separate streams wait for each other, in the `concurrency` check.
struct Rendezvous {
    Index arrived = 0;
    Index left = 0;
    /// How many kernels had arrived when the first one left.
    Index at_once = 0;
};

/// Returns a hash (SplitMix64) that depends on every bit of the seed and the index.
constexpr Index mix(Word seed, Index index) {
    Index mixed = index + (Index{seed} + 1) * 0x9e3779b97f4a7c15ULL;
    mixed = (mixed ^ (mixed >> 30U)) * 0xbf58476d1ce4e5b9ULL;
    mixed = (mixed ^ (mixed >> 27U)) * 0x94d049bb133111ebULL;
    return mixed ^ (mixed >> 31U);
}

/// Returns a pseudo-random word that is never zero.
constexpr Word pattern(Word seed, Index index) {
    const auto word = static_cast<Word>(mix(seed, index) >> 32U);
    return word == 0 ? 1 : word;
}

/// Returns a pseudo-random integer from 1 to 2^23. The sum of two such integers is exact in a float, and differs from
/// both.
constexpr Word addend(Word seed, Index index) {
    return (pattern(seed, index) >> 9U) + 1;
}

/// Returns the sum that `vector_add` must give. It is computed in integers, so the check shares no arithmetic with the
/// kernel that it checks.
constexpr float expected_sum(Word seed_a, Word seed_b, Index index) {
    return static_cast<float>(addend(seed_a, index) + addend(seed_b, index));
}

} // namespace gpuvm::kernels
