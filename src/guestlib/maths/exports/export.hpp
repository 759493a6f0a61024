#pragma once

#include "guestlib/maths/entry.hpp"

#include <array>
#include <bit>

/// What the exported functions of a maths library, which api/generate_maths.py writes, are made of.
namespace gpuvm::guestlib::maths {

using Word = std::uint64_t;

/// The major version in the name of this library's file.
[[gnu::visibility("hidden")]] extern const unsigned library_major;

inline Word bits_of(Word value) {
    return value;
}
inline Word bits_of(float value) {
    return std::bit_cast<std::uint32_t>(value);
}
inline Word bits_of(double value) {
    return std::bit_cast<Word>(value);
}

template <typename... Args>
Word call(std::uint32_t number, Args... args) {
    const std::array<Word, sizeof...(Args) + 1> words{bits_of(args)...};
    return gpuvm_maths_call(number, library_major, words.data());
}

inline Word refuse(const char* symbol, int status) {
    return gpuvm_maths_refuse(symbol, status);
}

} // namespace gpuvm::guestlib::maths
