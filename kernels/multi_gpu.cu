#include "device.cuh"
#include "multi_gpu.hpp"

namespace gpuvm::kernels {

// All-reduce. Rank r starts with pattern(seed + r).

/// Adds `parts` arrays of `count` words, which lie one after another, to `sums`.
extern "C" __global__ void add_parts(Word* __restrict__ sums, const Word* __restrict__ received, Index count,
                                     Word parts) {
    for (Index index = thread_index(); index < count; index += thread_count()) {
        Word sum = sums[index];
        for (Word part = 0; part < parts; ++part) {
            sum += received[part * count + index];
        }
        sums[index] = sum;
    }
}

extern "C" __global__ void check_reduced(const Word* sums, Index count, Word seed, Word ranks, Tally* tally) {
    tally_all(count, tally, [=](Index index) {
        Word expected = 0;
        for (Word rank = 0; rank < ranks; ++rank) {
            expected += pattern(seed + rank, index);
        }
        return sums[index] == expected;
    });
}

// Monte Carlo. A point depends only on its number, so the count is the same however the points are shared out.

extern "C" __global__ void count_hits(Index* hits, Index count, Index first, Word seed) {
    Index own = 0;
    for (Index index = thread_index(); index < count; index += thread_count()) {
        const Index point = mix(seed, first + index);
        const Index x = point >> 33U;
        const Index y = point & 0x7fffffffU;
        own += x * x + y * y < Index{1} << 62U ? 1 : 0;
    }
    atomic_add(hits, own);
}

// The quantum Fourier transform of a chirp, which is another chirp.

__device__ inline Amplitude times(Amplitude a, Amplitude b) {
    return {a.real * b.real - a.imaginary * b.imaginary, a.real * b.imaginary + a.imaginary * b.real};
}

/// Returns the root of unity e^(iπt/N), where N is 2^qubits.
__device__ inline Amplitude root(const Amplitude* roots, Word qubits, Index t) {
    t &= (Index{2} << qubits) - 1;
    return times(roots[t % fine_roots], roots[fine_roots + t / fine_roots]);
}

/// Returns the amplitude at `index` after the Hadamard gate on `qubit` and its controlled phases from all lower qubits.
/// `zero` and `one` are the two amplitudes whose indexes differ only in that qubit.
__device__ inline Amplitude after_gates(Amplitude zero, Amplitude one, Index index, Word qubit, Word qubits,
                                        const Amplitude* roots) {
    constexpr float scale = 0.70710678F;
    const Index bit = Index{1} << qubit;
    if ((index & bit) == 0) {
        return {(zero.real + one.real) * scale, (zero.imaginary + one.imaginary) * scale};
    }
    return times({(zero.real - one.real) * scale, (zero.imaginary - one.imaginary) * scale},
                 root(roots, qubits, (index & (bit - 1)) << (qubits - qubit)));
}

extern "C" __global__ void prepare_state(Amplitude* state, Index count, Shard shard, const Amplitude* roots) {
    for (Index index = thread_index(); index < count; index += thread_count()) {
        const Index k = shard.first + index;
        state[index] = root(roots, shard.qubits, k * (k + 2 * Index{shard.shift}));
    }
}

/// Applies the gates of a qubit for which both amplitudes of each pair are in this shard.
extern "C" __global__ void gates_within(Amplitude* state, Index count, Shard shard, const Amplitude* roots,
                                        Word qubit) {
    const Index bit = Index{1} << qubit;
    for (Index pair = thread_index(); pair < count / 2; pair += thread_count()) {
        const Index low = (pair & ~(bit - 1)) * 2 + (pair & (bit - 1));
        const Amplitude zero = state[low];
        const Amplitude one = state[low + bit];
        state[low] = after_gates(zero, one, low, qubit, shard.qubits, roots);
        state[low + bit] = after_gates(zero, one, low + bit, qubit, shard.qubits, roots);
    }
}

/// Applies the gates of a qubit for which the second amplitude of each pair is in `other`, a copy of another rank's
/// shard.
extern "C" __global__ void gates_across(Amplitude* state, Index count, Shard shard, const Amplitude* roots, Word qubit,
                                        const Amplitude* other) {
    const bool is_one = (shard.first >> qubit & 1U) != 0;
    for (Index index = thread_index(); index < count; index += thread_count()) {
        const Amplitude own = state[index];
        const Amplitude remote = other[index];
        state[index] =
            after_gates(is_one ? remote : own, is_one ? own : remote, shard.first + index, qubit, shard.qubits, roots);
    }
}

/// Compares the state with the known answer. By Gauss's sum, output m is e^(iπ/4 - iπ(m + shift)²/N). It lies at the
/// index whose bits are those of m, reversed.
extern "C" __global__ void check_state(const Amplitude* state, Index count, Shard shard, const Amplitude* roots,
                                       StateTally* outcome) {
    constexpr float tolerance = 1e-4F; // Rounding leaves about 2e-6.
    Index checksum = 0;
    tally_all(count, &outcome->tally, [&](Index index) {
        Index m = 0;
        for (Word bit = 0; bit < shard.qubits; ++bit) {
            m = m * 2 + ((shard.first + index) >> bit & 1U);
        }
        m += shard.shift;
        const Amplitude expected = root(roots, shard.qubits, (Index{1} << shard.qubits) / 4 - m * m);
        const Amplitude found = state[index];
        checksum += mix(__builtin_bit_cast(Word, found.real), m) + mix(__builtin_bit_cast(Word, found.imaginary), ~m);
        return __builtin_fabsf(found.real - expected.real) < tolerance &&
               __builtin_fabsf(found.imaginary - expected.imaginary) < tolerance;
    });
    atomic_add(&outcome->checksum, checksum);
}

} // namespace gpuvm::kernels
