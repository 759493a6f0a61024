#include "device.cuh"

// The kernels of `vector-add` and `unified-memory`.
namespace gpuvm::kernels {

extern "C" __global__ void fill_addends(float* values, Index count, Word seed) {
    for (Index index = thread_index(); index < count; index += thread_count()) {
        values[index] = static_cast<float>(addend(seed, index));
    }
}

/// Adds two arrays. Each thread takes one 16-byte element, the widest load and store that every architecture has.
extern "C" __global__ void vector_add(const Float4* __restrict__ a, const Float4* __restrict__ b,
                                      Float4* __restrict__ sum, Index count) {
    const Index index = thread_index();
    if (index < count) {
        const Float4 left = a[index];
        const Float4 right = b[index];
        sum[index] = {left.x + right.x, left.y + right.y, left.z + right.z, left.w + right.w};
    }
}

extern "C" __global__ void add_in_place(const float* x, float* y, Index count) {
    for (Index index = thread_index(); index < count; index += thread_count()) {
        y[index] += x[index];
    }
}

extern "C" __global__ void check_sums(const float* sums, Index count, Word seed_a, Word seed_b, Tally* tally) {
    tally_all(count, tally, [=](Index index) { return sums[index] == expected_sum(seed_a, seed_b, index); });
}

} // namespace gpuvm::kernels
