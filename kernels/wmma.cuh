#pragma once

// A warp's matrix operations. Unlike `mma.sync`, these leave the layout of the registers to the driver, and so one
// source serves every architecture. The tests' stand-in driver has its own version of this file's contents.

#include "compute.cuh"

#ifndef GPUVM_KERNEL_RUNTIME

namespace gpuvm::kernels {

template <Format Kind>
struct Operand {
    int registers[8];

    /// The left operand is stored by rows, and the right one by columns.
    template <bool IsRight>
    __device__ void load(const Word* words) {
        const auto* source = reinterpret_cast<const int*>(words);
        constexpr unsigned stride = depth_of(Kind);
        if constexpr (Kind == Format::fp16) {
            IsRight ? __hmma_m16n16k16_ld_b(registers, source, stride, 1)
                    : __hmma_m16n16k16_ld_a(registers, source, stride, 0);
        } else if constexpr (Kind == Format::bf16) {
            IsRight ? __mma_bf16_m16n16k16_ld_b(registers, source, stride, 1)
                    : __mma_bf16_m16n16k16_ld_a(registers, source, stride, 0);
        } else if constexpr (Kind == Format::tf32) {
            IsRight ? __mma_tf32_m16n16k8_ld_b(registers, source, stride, 1)
                    : __mma_tf32_m16n16k8_ld_a(registers, source, stride, 0);
        } else {
            IsRight ? __imma_m16n16k16_ld_b_s8(registers, source, stride, 1)
                    : __imma_m16n16k16_ld_a_s8(registers, source, stride, 0);
        }
    }
};

constexpr int rows_by_columns = 1;

template <Format Kind>
struct Sums {
    float registers[8] = {};

    __device__ void add_product(const Operand<Kind>& left, const Operand<Kind>& right) {
        if constexpr (Kind == Format::fp16) {
            __hmma_m16n16k16_mma_f32f32(registers, left.registers, right.registers, registers, rows_by_columns, 0);
        } else if constexpr (Kind == Format::bf16) {
            __mma_bf16_m16n16k16_mma_f32(registers, left.registers, right.registers, registers, rows_by_columns, 0);
        } else {
            __mma_tf32_m16n16k8_mma_f32(registers, left.registers, right.registers, registers, rows_by_columns, 0);
        }
    }

    __device__ void store(Word* words) {
        if constexpr (Kind == Format::tf32) {
            __mma_m16n16k8_st_c_f32(reinterpret_cast<float*>(words), registers, tile_side, 0);
        } else {
            __hmma_m16n16k16_st_c_f32(reinterpret_cast<float*>(words), registers, tile_side, 0);
        }
    }
};

template <>
struct Sums<Format::int8> {
    int registers[8] = {};

    __device__ void add_product(const Operand<Format::int8>& left, const Operand<Format::int8>& right) {
        __imma_m16n16k16_mma_s8(registers, left.registers, right.registers, registers, rows_by_columns, 0);
    }

    __device__ void store(Word* words) {
        __imma_m16n16k16_st_c_i32(reinterpret_cast<int*>(words), registers, tile_side, 0);
    }
};

} // namespace gpuvm::kernels

#endif
