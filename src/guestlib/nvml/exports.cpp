#include "guestlib/common/notice.hpp"
#include "guestlib/nvml/calls.hpp"

#include <algorithm>
#include <bit>
#include <type_traits>

// The symbols that the library exports. Every argument of NVML is an integer or a pointer, and so arrives as one word.
namespace gpuvm::guestlib::nvml {
namespace {

using Word = std::uintptr_t;

template <typename Parameter>
bool is_valid(Word word) {
    if constexpr (std::is_same_v<Parameter, Device>) {
        return std::ranges::any_of(the_share().listed_cards(),
                                   [&](Device card) { return std::bit_cast<Handle>(word) == &card; });
    } else {
        return word != 0 || !std::is_reference_v<Parameter>;
    }
}

template <typename Parameter>
Parameter from_word(Word word) {
    if constexpr (std::is_reference_v<Parameter>) {
        return *std::bit_cast<std::remove_reference_t<Parameter>*>(word);
    } else if constexpr (std::is_pointer_v<Parameter>) {
        return std::bit_cast<Parameter>(word);
    } else {
        return static_cast<Parameter>(word);
    }
}

template <typename... Parameters, typename... Words>
Result call(Result (*function)(Parameters...), Words... words) noexcept {
    try {
        return (is_valid<Parameters>(words) && ...) ? function(from_word<Parameters>(words)...)
                                                    : Result::invalid_argument;
    } catch (...) {
        return Result::unknown;
    }
}

const char* call(const char* (*function)(int), Word word) noexcept {
    return function(from_word<int>(word));
}

template <typename Function, typename... Words>
Result call_after_init(Function function, Words... words) noexcept {
    const Result result = readiness();
    return result == Result::success ? call(function, words...) : result;
}

Result refuse() noexcept {
    return readiness() == Result::uninitialized ? Result::uninitialized : Result::not_supported;
}

Result refuse(const char* symbol, const char* reason) noexcept {
    notice_unsupported(symbol, reason);
    return refuse();
}

} // namespace

#define GPUVM_EXPORT extern "C" [[gnu::visibility("default")]] auto
#include <generated/nvml_exports.inc>
#undef GPUVM_EXPORT

} // namespace gpuvm::guestlib::nvml
