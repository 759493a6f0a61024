#pragma once

#include "support/test.hpp"

#include <iterator>
#include <random>

/// Repeatable random test data.
namespace gpuvm::test {

/// Makes random values that are the same on every run and with every standard library. Set GPUVM_SEED to get other
/// values.
class SeededRandom {
public:
    /// Returns the seed. Pass it to CAPTURE, so that a failure shows it.
    [[nodiscard]] std::uint64_t seed() const { return seed_; }

    /// Returns a number from `low` to `high`, both included.
    template <typename T>
    T between(T low, T high) {
        const std::uint64_t span = static_cast<std::uint64_t>(high) - static_cast<std::uint64_t>(low);
        const std::uint64_t offset = span == UINT64_MAX ? engine_() : engine_() % (span + 1);
        return static_cast<T>(static_cast<std::uint64_t>(low) + offset);
    }

    bool one_in(unsigned times) { return between(1U, times) == 1; }

    template <typename Range>
    auto pick(const Range& choices) {
        return *std::next(std::begin(choices), between<std::ptrdiff_t>(0, std::ssize(choices) - 1));
    }
    template <typename T>
    T pick(std::initializer_list<T> choices) {
        return pick<std::initializer_list<T>>(choices);
    }

    /// Returns UTF-8 text that XML can hold, with many characters that shells, JSON, XML and terminals treat specially.
    std::string text(std::size_t most_pieces = 12) {
        static const Strings pieces{"a",      "Z",      "0",      "1.0",    "true",   " ",         "\t",   "\n",
                                    "\r",     "'",      "\"",     "\\",     "$x",     "$(x)",      "`",    "```",
                                    "*",      "~",      "#",      ";",      "|",      "=",         "-",    "%s",
                                    "!",      "<",      ">",      "&",      "&amp;",  "]]>",       ",]",   ",}",
                                    "{",      "//",     "/*",     "*/",     "\u00e9", "\u4e2d",    "\x7f", "\u0085",
                                    "\u009b", "\u00a0", "\u202e", "\u2066", "\ufeff", "\U0001f600"};
        std::string result;
        for (auto left = between<std::size_t>(0, most_pieces); left > 0; --left) {
            result += pick(pieces);
        }
        return result;
    }

    /// Returns random text with arbitrary bytes inserted, which may make it invalid UTF-8. No inserted byte is below
    /// `lowest`.
    std::string bytes(int lowest = 0) {
        std::string result = text();
        for (int left = between(0, 6); left > 0; --left) {
            const auto place = between<std::size_t>(0, result.size());
            result.insert(place, 1, static_cast<char>(between(lowest, 255)));
        }
        return result;
    }

private:
    static std::uint64_t chosen_seed() {
        const char* given = std::getenv("GPUVM_SEED");
        const auto number = parse_number<std::uint64_t>(given != nullptr ? given : "1");
        if (!number) {
            FAIL("GPUVM_SEED is not a whole number");
        }
        return *number;
    }

    std::uint64_t seed_ = chosen_seed();
    std::mt19937_64 engine_{seed_};
};

} // namespace gpuvm::test
