#pragma once

#include "gpuvm/protocol/checks.hpp"
#include "kernels/compute.hpp"

#include <functional>

/// The arithmetic of `compute` and `burn`: inputs for one warp, and the CPU's own answer to them.
namespace gpuvm::probe {

using Words = std::vector<kernels::Word>;

struct TestVector {
    Words inputs;
    /// What a warp must hold after that many steps.
    std::function<Words(kernels::Index steps)> expected_results;
};

/// The sums of the tensor problems stay exact up to here.
inline constexpr kernels::Index max_steps = 8192;

struct Arithmetic {
    /// Such as "tensor_fp16".
    std::string_view name;
    /// The metric of `compute` that holds the rate of this arithmetic.
    metric::Real rate;
    std::string_view (*module)();
    const char* kernel;
    /// Of one warp in one step. A multiply-add counts as two.
    double operations;
    TestVector (*make_test_vector)(kernels::Word seed);
    std::optional<protocol::Feature> needs = {};
};

/// Those that the device has, with FP32 first.
[[nodiscard]] std::vector<Arithmetic> supported_arithmetic(const protocol::CudaDevice& device);

} // namespace gpuvm::probe
