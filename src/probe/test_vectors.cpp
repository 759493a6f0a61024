#include "probe/test_vectors.hpp"

#include "probe/modules.hpp"

#include <array>
#include <bit>
#include <cmath>
#include <cstring>

namespace gpuvm::probe {
namespace {

using namespace kernels;

constexpr unsigned values_per_warp = warp_lanes * chains;

template <typename T>
Words as_words(const std::vector<T>& values) {
    Words words(values.size() * sizeof(T) / sizeof(Word));
    std::memcpy(words.data(), values.data(), words.size() * sizeof(Word));
    return words;
}

template <typename Real>
TestVector chaotic_map(Word seed) {
    constexpr Real constant = std::is_same_v<Real, float> ? Real{chaos_float} : static_cast<Real>(chaos_double);
    std::vector<Real> start;
    for (Index index = 0; index < values_per_warp; ++index) {
        start.push_back(static_cast<Real>(std::ldexp(static_cast<double>(mix(seed, index)), -63) - 1));
    }
    const auto expected_results = [start](Index steps) {
        std::vector<Real> values = start;
        for (Index round = 0; round < steps * rounds_per_step; ++round) {
            for (Real& value : values) {
                value = std::fma(value, value, constant);
            }
        }
        return as_words(values);
    };
    return {as_words(start), expected_results};
}

TestVector dot_products(Word seed) {
    Words start;
    for (Index index = 0; index < values_per_warp; ++index) {
        start.push_back(pattern(seed, index));
    }
    const auto expected_results = [start](Index steps) {
        Words values = start;
        for (Index round = 0; round < steps * rounds_per_step; ++round) {
            for (std::size_t lane = 0; lane < warp_lanes; ++lane) {
                int8_round(&values[lane * chains],
                           [](Word left, Word right, Word sum) { return dot_bytes(left, right, sum); });
            }
        }
        return values;
    };
    return {start, expected_results};
}

/// Returns the bits of `value` in a tensor format, which must hold that integer exactly.
Word encode_as(Format format, int value) {
    const auto bits = std::bit_cast<Word>(static_cast<float>(value));
    if (format == Format::fp16 && value != 0) {
        constexpr Word bias_difference = Word{127 - 15} << 10U;
        return (bits >> 16U & 0x8000U) | (((bits & 0x7fffffffU) >> 13U) - bias_difference);
    }
    if (format == Format::int8) {
        return static_cast<Word>(value) & 0xffU;
    }
    return format == Format::tf32 ? bits : bits >> 16U;
}

/// An operand: 16 rows, or 16 columns, of `depth_of` integers each.
using Matrix = std::vector<int>;

void pack(Format format, const Matrix& matrix, Word* target) {
    constexpr std::array<std::size_t, 4> bits_by_format{16, 16, 32, 8};
    const std::size_t bits = bits_by_format.at(static_cast<std::size_t>(format));
    for (std::size_t index = 0; index < matrix.size(); ++index) {
        target[index * bits / 32] |= encode_as(format, matrix[index]) << (index * bits % 32);
    }
}

/// Returns random integers that are as large as possible while every sum stays exact. Such data also draws the most
/// power.
Matrix random_matrix(Format format, Word seed) {
    constexpr std::array<Word, 4> largest_by_format{511, 255, 511, 126};
    const Word largest = largest_by_format.at(static_cast<std::size_t>(format));
    Matrix matrix(std::size_t{tile_side} * depth_of(format));
    for (std::size_t index = 0; index < matrix.size(); ++index) {
        matrix[index] = static_cast<int>(pattern(seed, index) % (2 * largest + 1)) - static_cast<int>(largest);
    }
    return matrix;
}

/// Returns the operand for the second half of a step. Its products cancel nearly all of the first half's, so the sums
/// grow slowly. Each product moves to another multiplier, so that a faulty multiplier does not cancel its own error.
Matrix cancelling_operand(const Matrix& matrix, std::size_t depth, bool is_right) {
    Matrix other(matrix.size());
    for (std::size_t index = 0; index < matrix.size(); ++index) {
        const std::size_t line = index / depth;
        const int moved = matrix[line * depth + (index + 3) % depth];
        other[index] = is_right ? moved : (index % depth == line % depth ? 1 : 0) - moved;
    }
    return other;
}

template <Format Kind>
TestVector tiles(Word seed) {
    constexpr std::size_t depth = depth_of(Kind);
    Words inputs(std::size_t{8} * operand_words);
    std::array<Matrix, 8> operands;
    const auto operand = [&](unsigned is_right, unsigned half, unsigned tile) -> Matrix& {
        return operands.at(operand_at(is_right, half, tile) / operand_words);
    };
    for (unsigned index = 0; index < 4; ++index) {
        const unsigned is_right = index / 2;
        operand(is_right, 0, index % 2) = random_matrix(Kind, seed + index);
        operand(is_right, 1, index % 2) = cancelling_operand(operand(is_right, 0, index % 2), depth, is_right != 0);
    }
    for (std::size_t index = 0; index < operands.size(); ++index) {
        pack(Kind, operands.at(index), &inputs[index * operand_words]);
    }

    std::vector<int> gains(std::size_t{4} * tile_sums);
    for (unsigned index = 0; index < gains.size(); ++index) {
        const unsigned tile = index / tile_sums;
        for (unsigned term = 0; term < 2 * depth; ++term) {
            const unsigned half = term % 2;
            gains[index] += operand(0, half, tile / 2)[index % tile_sums / tile_side * depth + term / 2] *
                            operand(1, half, tile % 2)[index % tile_side * depth + term / 2];
        }
    }
    const auto expected_results = [gains](Index steps) {
        std::vector<std::conditional_t<Kind == Format::int8, int, float>> sums;
        sums.reserve(gains.size());
        for (const int gain : gains) {
            sums.emplace_back(gain * static_cast<int>(steps));
        }
        return as_words(sums);
    };
    return {inputs, expected_results};
}

} // namespace

std::vector<Arithmetic> supported_arithmetic(const protocol::CudaDevice& device) {
    using protocol::Feature;
    constexpr double scalar = 2.0 * values_per_warp * rounds_per_step;
    constexpr double tensor = 2.0 * 8 * tile_sums;
    std::vector<Arithmetic> all{
        {"fp32", metric::fp32_gflops, modules::compute, "run_fp32", scalar, chaotic_map<float>},
        {"fp64", metric::fp64_gflops, modules::compute, "run_fp64", scalar, chaotic_map<double>},
        {"int8", metric::int8_gops, modules::int8, "run_int8", 4 * scalar, dot_products, Feature::int8},
        {"tensor_fp16", metric::tensor_fp16_gflops, modules::tensor_volta, "run_tensor_fp16",
         tensor * depth_of(Format::fp16), tiles<Format::fp16>, Feature::tensor},
        {"tensor_bf16", metric::tensor_bf16_gflops, modules::tensor_ampere, "run_tensor_bf16",
         tensor * depth_of(Format::bf16), tiles<Format::bf16>, Feature::tensor_bf16},
        {"tensor_tf32", metric::tensor_tf32_gflops, modules::tensor_ampere, "run_tensor_tf32",
         tensor * depth_of(Format::tf32), tiles<Format::tf32>, Feature::tensor_tf32},
        {"tensor_int8", metric::tensor_int8_gops, modules::tensor_xavier, "run_tensor_int8",
         tensor * depth_of(Format::int8), tiles<Format::int8>, Feature::tensor_int8}};
    std::erase_if(all, [&](const Arithmetic& one) { return one.needs && !has_feature(device, *one.needs); });
    return all;
}

} // namespace gpuvm::probe
