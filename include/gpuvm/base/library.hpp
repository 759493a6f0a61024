#pragma once

#include <dlfcn.h>

#include <memory>

namespace gpuvm {

/// A shared library that is loaded at run time. It is never unmapped, since a driver's threads may still be in it.
class Library {
public:
    explicit Library(const char* name) : handle_(dlopen(name, RTLD_NOW | RTLD_NODELETE), dlclose) {}

    /// False if it could not be loaded; dlerror() says why.
    explicit operator bool() const { return handle_ != nullptr; }
    [[nodiscard]] void* handle() const { return handle_.get(); }

    /// Null if there is no such function.
    template <typename Signature>
    [[nodiscard]] Signature* find(const char* name) const {
        return handle_ ? reinterpret_cast<Signature*>(dlsym(handle_.get(), name)) : nullptr;
    }

private:
    std::unique_ptr<void, int (*)(void*)> handle_;
};

} // namespace gpuvm
