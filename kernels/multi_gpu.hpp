#pragma once

#include "shared.hpp"

namespace gpuvm::kernels {

struct alignas(8) Amplitude {
    float real, imaginary;
};

/// A quantum state of 2^qubits amplitudes, scaled so that each has magnitude 1, and the part of it that a rank holds.
struct Shard {
    Word qubits;
    /// The input's frequency offset, which moves the whole output.
    Word shift;
    Index first;
};

/// There is no sine on the device. With N amplitudes, a table holds e^(iπt/N) for each t below 2^fine_bits, and then
/// for each multiple of that below 2N.
constexpr unsigned fine_bits = 12;
constexpr Index fine_roots = Index{1} << fine_bits;

struct StateTally {
    Tally tally;
    /// Of every amplitude's bits and index. The shards' add up to the whole state's.
    Index checksum = 0;
};

} // namespace gpuvm::kernels
