#pragma once

#include "shared.hpp"

/// The types that the quantum Fourier transform's kernels and the probe share.
namespace gpuvm::kernels {

struct alignas(8) Amplitude {
    float real, imaginary;
};

/// One rank's part of a quantum state of 2^qubits amplitudes, which are scaled to magnitude 1.
struct Shard {
    Word qubits;
    /// The input's frequency offset, which moves the whole output.
    Word shift;
    /// The index of this shard's first amplitude in the whole state.
    Index first;
};

/// The kernels have no sine function, so they use a table. With N amplitudes, it holds e^(iπt/N) for each t below
/// 2^fine_bits, and then for each multiple of 2^fine_bits below 2N.
constexpr unsigned fine_bits = 12;
constexpr Index fine_roots = Index{1} << fine_bits;

struct StateTally {
    Tally tally;
    /// A checksum of every amplitude's bits and index. The checksums of the shards add up to that of the whole state.
    Index checksum = 0;
};

} // namespace gpuvm::kernels
