// The exported symbols, which api/generate_driver.py writes, and the calls that search them.

#include "guestlib/common/notice.hpp"
#include "guestlib/driver/contexts.hpp"
#include "guestlib/driver/own_calls.hpp"

#include <dlfcn.h>

#include <cstring>

namespace gpuvm::guestlib::driver {
namespace {

struct Export {
    /// The symbol without its version.
    const char* name;
    int version;
    void* function;
    void* per_thread_function;
};

struct ErrorText {
    Result result;
    const char* name;
    const char* text;
};

bool is_initialized() {
    return process.connection.load(std::memory_order_relaxed) != nullptr;
}

template <typename... Parameters, typename... Words>
Result run_own(Result (*function)(Parameters...), Words... words) noexcept {
    try {
        return function(from_word<Parameters>(words)...);
    } catch (...) {
        return result_of_exception();
    }
}

template <typename... Parameters, typename... Words>
Result run_own_after_init(Result (*function)(Parameters...), Words... words) noexcept {
    return is_initialized() ? run_own(function, words...) : cuda::not_initialized;
}

[[gnu::noinline]] Result run_forwarded(Call call, const channel::Words& arguments) noexcept {
    try {
        return is_initialized() ? forward(call, arguments) : cuda::not_initialized;
    } catch (...) {
        return result_of_exception();
    }
}

/// NVIDIA's compilers try calls that a share refuses, and work without them. A line about that would be a false alarm.
bool is_in_compiler(const void* address) {
    Dl_info library{};
    const std::string_view path = dladdr(address, &library) != 0 ? library.dli_fname : "";
    const std::string_view file = path.substr(path.rfind('/') + 1);
    return file.starts_with("libnvrtc") || file.starts_with("libnvJitLink");
}

Result unsupported(const char* symbol, const char* reason, const void* caller) noexcept {
    if (!is_in_compiler(caller)) {
        notice_unsupported(symbol, reason);
    }
    return cuda::not_supported;
}

} // namespace

#include "generated/driver_exports.inc"

namespace {

Result find_error(Result result, const char** text, const char* ErrorText::*member) {
    const auto* found = std::ranges::find(all_errors, result, &ErrorText::result);
    required(text) = found != std::end(all_errors) ? found->*member : nullptr;
    return *text != nullptr ? cuda::success : cuda::invalid_value;
}

} // namespace

Result own::cuGetErrorName(Result result, const char** name) {
    return find_error(result, name, &ErrorText::name);
}

Result own::cuGetErrorString(Result result, const char** text) {
    return find_error(result, text, &ErrorText::text);
}

Result own::cuGetProcAddress(const char* name, void** function, int version, Word flags) {
    return cuGetProcAddress_v2(name, function, version, flags, nullptr);
}

Result own::cuGetProcAddress_v2(const char* name, void** function, int version, Word flags, int* status) {
    constexpr Word per_thread_flag = 2;
    enum Status : int { found, no_such_symbol, version_too_low };
    check(name != nullptr && flags <= per_thread_flag ? cuda::success : cuda::invalid_value);
    const Export* best = nullptr;
    Status outcome = no_such_symbol;
    for (const Export& candidate : all_exports) {
        if (std::strcmp(candidate.name, name) == 0) {
            const bool is_better =
                candidate.version <= version && (best == nullptr || candidate.version > best->version);
            best = is_better ? &candidate : best;
            outcome = best != nullptr ? found : version_too_low;
        }
    }
    required(function) = best == nullptr            ? nullptr
                         : flags == per_thread_flag ? best->per_thread_function
                                                    : best->function;
    store_if_wanted(status, outcome);
    return cuda::success;
}

} // namespace gpuvm::guestlib::driver
