#pragma once

// What kernels/device.cuh and kernels/wmma.cuh would declare. A launch's threads run one after another, on the CPU
// thread of its stream.

#include "gpu.hpp"
#include "kernels.hpp"
#include "kernels/compute.hpp"

#include <unistd.h>

#include <array>
#include <atomic>
#include <bit>
#include <cmath>
#include <cstring>

#define GPUVM_KERNEL_RUNTIME
#define GPUVM_UNROLL
#define __global__ // NOLINT(bugprone-reserved-identifier)
#define __device__ // NOLINT(bugprone-reserved-identifier)

namespace gpuvm::kernels {

struct Dimension {
    unsigned x;
};

// NOLINTNEXTLINE(readability-identifier-naming): CUDA's names
inline thread_local Dimension gridDim, blockDim, blockIdx, threadIdx;
inline thread_local standin::KernelFaults kernel_faults;

inline Index atomic_add(Index* target, Index value) {
    return std::atomic_ref(*target).fetch_add(value);
}

inline Index atomic_read(Index* source) {
    return std::atomic_ref(*source).load();
}

inline void atomic_or(Index* target, Index value) {
    std::atomic_ref(*target).fetch_or(value);
}

/// This need not be atomic, since no two streams share a tally.
inline void atomic_min(Index* target, Index value) {
    *target = std::min(*target, value);
}

inline Word this_sm() {
    return blockIdx.x % (standin::sm_count - (kernel_faults.idle_sm ? 1 : 0));
}

/// Returns a slow cycle counter. A kernel that waits for others gets many seconds of real time, since the CPU may be
/// busy. With the fault `serial` no other kernel can come, so the counter runs fast.
inline Index cycles() {
    thread_local Index count = 0;
    usleep(500);
    return count += kernel_faults.serial ? Index{1} << 28U : Index{1} << 14U;
}

inline float fused(float left, float right, float addend) {
    const bool errs = kernel_faults.bad_sm && this_sm() == 2 && threadIdx.x == 5;
    return std::bit_cast<float>(std::bit_cast<Word>(std::fma(left, right, addend)) ^ (errs ? 1U : 0U));
}

inline double fused(double left, double right, double addend) {
    return std::fma(left, right, addend);
}

inline Word dp4a(Word left, Word right, Word sum) {
    return dot_bytes(left, right, sum);
}

/// Whether this thread is its warp's first lane, which holds the warp's whole matrices and does all their work.
inline bool leads_warp() {
    return threadIdx.x % warp_lanes == 0;
}

template <Format Kind>
float decode_element(const Word* words, unsigned index) {
    if constexpr (Kind == Format::int8) {
        return static_cast<signed char>(words[index / 4] >> (index % 4 * 8));
    } else if constexpr (Kind == Format::tf32) {
        return std::bit_cast<float>(words[index] & 0xffffe000U);
    } else {
        const Word half = words[index / 2] >> (index % 2 * 16) & 0xffffU;
        if constexpr (Kind == Format::bf16) {
            return std::bit_cast<float>(half << 16U);
        }
        const int exponent = static_cast<int>(half >> 10U & 31U);
        const auto size =
            std::ldexp(static_cast<float>((half & 1023U) + (exponent != 0 ? 1024 : 0)), std::max(exponent, 1) - 25);
        return half >> 15U != 0 ? -size : size;
    }
}

template <Format Kind>
struct Operand { // NOLINT(cppcoreguidelines-pro-type-member-init): only a leading lane uses it
    std::array<float, std::size_t{tile_side} * depth_of(Kind)> elements;

    template <bool IsRight>
    void load(const Word* words) {
        for (unsigned index = 0; leads_warp() && index < elements.size(); ++index) {
            elements[index] = decode_element<Kind>(words, index);
        }
    }
};

template <Format Kind>
struct Sums {
    using Sum = std::conditional_t<Kind == Format::int8, int, float>;
    std::array<Sum, tile_sums> sums = {};

    void add_product(const Operand<Kind>& left, const Operand<Kind>& right) {
        if (!leads_warp()) {
            return;
        }
        constexpr unsigned depth = depth_of(Kind);
        for (unsigned index = 0; index < tile_sums; ++index) {
            const float* row = left.elements.data() + std::size_t{index / tile_side} * depth;
            const float* column = right.elements.data() + std::size_t{index % tile_side} * depth;
            for (unsigned term = 0; term < depth; ++term) {
                sums[index] += static_cast<Sum>(row[term] * column[term]);
            }
        }
        sums[77] += static_cast<Sum>(kernel_faults.bad_tensor && this_sm() == 1 ? 1 : 0);
    }

    void store(Word* words) const {
        if (leads_warp()) {
            std::memcpy(words, sums.data(), sizeof sums);
        }
    }
};

} // namespace gpuvm::kernels
