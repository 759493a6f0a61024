#pragma once

#include "gpuvm/protocol/checks.hpp"
#include "kernels/compute.hpp"

#include <functional>

/// The arithmetic of `compute` and `burn`: inputs for one warp, and the CPU's own answer to them.
namespace gpuvm::probe {

using Words = std::vector<kernels::Word>;

/// The inputs for one warp, and the results that they must give.
struct TestVector {
    Words inputs;
    /// Computes on the CPU the results that a warp must have after that many steps.
    std::function<Words(kernels::Index steps)> expected_results;
};

/// The maximum number of steps in a launch. Up to this number, the tensor sums stay exact.
inline constexpr kernels::Index max_steps = 8192;

/// One kind of arithmetic, with its kernel and its test vector.
struct Arithmetic {
    /// The name in messages, such as "tensor_fp16".
    std::string_view name;
    /// The metric of `compute` that holds the rate of this arithmetic.
    metric::Real rate;
    std::string_view (*module)();
    const char* kernel;
    /// The operations that one warp does in one step. A multiply-add counts as two.
    double operations;
    TestVector (*make_test_vector)(kernels::Word seed);
    std::optional<protocol::Feature> needs = {};
};

/// Returns the kinds of arithmetic that the device supports, with FP32 first.
[[nodiscard]] std::vector<Arithmetic> supported_arithmetic(const protocol::CudaDevice& device);

} // namespace gpuvm::probe
