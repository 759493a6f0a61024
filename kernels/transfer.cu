#include "device.cuh"

// The kernels that write, move and check the data of `host-transfer` and `p2p`.
namespace gpuvm::kernels {

extern "C" __global__ void fill_pattern(Word* words, Index count, Word seed) {
    for (Index index = thread_index(); index < count; index += thread_count()) {
        words[index] = pattern(seed, index);
    }
}

/// Copies `source` to `target`, which is in a peer's memory, so that every store crosses the link.
extern "C" __global__ void store_to_peer(const Word4* __restrict__ source, Word4* __restrict__ target, Index count) {
    const Index index = thread_index();
    if (index < count) {
        const Word4 value = source[index];
        target[index] = {value.x, value.y, value.z, value.w};
    }
}

/// Measures latency with one thread, each of whose loads depends on the load before. `words` is `mask` + 1 words of a
/// pattern in a peer's memory.
extern "C" __global__ void chase_in_peer(const volatile Word* words, Word mask, Index hops, Word* checksum) {
    Word sum = 0;
    for (Index hop = 0; hop < hops; ++hop) {
        sum += words[sum & mask];
    }
    *checksum = sum;
}

extern "C" __global__ void check_pattern(const Word* words, Index count, Word seed, Tally* tally) {
    tally_all(count, tally, [=](Index index) { return words[index] == pattern(seed, index); });
}

} // namespace gpuvm::kernels
