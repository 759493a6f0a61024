#pragma once

#include "gpuvm/base/error.hpp"

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <initializer_list>
#include <iostream>
#include <optional>
#include <string_view>

/// What all fuzz targets share. Include this header in one source file of a target, and define `test_input` there.
namespace gpuvm::fuzz {

/// Tests one input. An exception that escapes from it counts as a crash.
void test_input(std::string_view input);

inline void require(bool holds, std::string_view property) {
    if (!holds) {
        std::cerr << "broken property: " << property << '\n';
        std::abort();
    }
}

/// Returns the result of `action`, or nothing if it throws an Error with one of the `expected` codes.
template <typename Action>
auto unless_refused(std::initializer_list<Code> expected, Action action) -> std::optional<decltype(action())> {
    try {
        return action();
    } catch (const Error& error) {
        const Finding& finding = error.finding();
        require(std::find(expected.begin(), expected.end(), finding.code) != expected.end(), "the code is expected");
        require(!finding.message.empty() && !finding.fix.empty(), "a refusal has a message and a fix");
        return std::nullopt;
    }
}

} // namespace gpuvm::fuzz

// NOLINTNEXTLINE(readability-identifier-naming,misc-definitions-in-headers): libFuzzer's entry point
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
    gpuvm::fuzz::test_input({reinterpret_cast<const char*>(data), size});
    return 0;
}
