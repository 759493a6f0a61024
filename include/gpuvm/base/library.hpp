#pragma once

#include <dlfcn.h>

#include <memory>

/// Loading of shared libraries at run time.
namespace gpuvm {

/// A shared library that is loaded with dlopen. It is never unmapped, because a driver's threads may still run its
/// code.
class Library {
public:
    explicit Library(const char* name) : handle_(dlopen(name, RTLD_NOW | RTLD_NODELETE), dlclose) {}

    /// Returns false if the library could not be loaded. dlerror() then says why.
    explicit operator bool() const { return handle_ != nullptr; }
    [[nodiscard]] void* handle() const { return handle_.get(); }

    /// Returns the function of that name, or null if the library has no such function.
    template <typename Signature>
    [[nodiscard]] Signature* find(const char* name) const {
        return handle_ ? reinterpret_cast<Signature*>(dlsym(handle_.get(), name)) : nullptr;
    }

private:
    std::unique_ptr<void, int (*)(void*)> handle_;
};

} // namespace gpuvm
