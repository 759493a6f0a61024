// libgpuvm-preload.so makes a program that loads a wheel get gpuvm's CUDA libraries instead of the wheel's own. A wheel
// finds NVIDIA's by its RPATH or by their full paths, and no setting of the loader beats those.
//
// /etc/ld.so.preload puts this library into every process of a guest. So it has no constructor, takes no lock, needs
// only the C library, and loads only those of gpuvm's libraries that a program asks for.

#include "guestlib/preload/dependencies.hpp"
#include "guestlib/preload/own_libraries.hpp"

#include <sys/auxv.h>

namespace gpuvm::guestlib::preload {
namespace {

struct Answer {
    /// Whether gpuvm's library has taken the place of the one that was asked for.
    bool is_replaced = false;
    void* handle = nullptr;
};

/// If this were inlined, its variables could prevent dlopen's tail call.
[[gnu::noinline]] Answer before_dlopen(const char* name, int mode, const void* caller) {
    if (name == nullptr || *name == '\0' || getauxval(AT_SECURE) != 0 || is_loaded(name)) {
        return {};
    }
    Text own = find_own_library(name);
    if (!own) {
        Dependencies dependencies(name, caller);
        own = find_own_library(dependencies.soname());
        if (!own && (mode & RTLD_NOLOAD) == 0) {
            dependencies.load_own_libraries();
        }
    }
    return own ? Answer{true, open_own_library(own.get(), mode)} : Answer{};
}

} // namespace
} // namespace gpuvm::guestlib::preload

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" [[gnu::visibility("default")]] void* dlopen(const char* name, int mode) noexcept {
    using namespace gpuvm::guestlib::preload;
    const Answer answer = before_dlopen(name, mode, __builtin_return_address(0));
    if (answer.is_replaced) {
        return answer.handle;
    }
    // This must be a tail call: the loader takes the RPATH and $ORIGIN from the file that has the return address.
    return next_dlopen()(name, mode);
}

/// AddressSanitizer ends a program unless its own library is the first, because an earlier one could hide its malloc.
extern "C" [[gnu::visibility("default")]] const char* sanitizer_options() asm("__asan_default_options");

const char* sanitizer_options() {
    return "verify_asan_link_order=0";
}
