#pragma once

#include "guestlib/preload/text.hpp"

#include <dlfcn.h>
#include <link.h>

/// What the dynamic loader knows about this process.
namespace gpuvm::guestlib::preload {

using Dlopen = void* (*)(const char*, int);

/// Returns the dlopen that a program would call without this library.
[[nodiscard]] Dlopen next_dlopen();

/// Whether a loaded file has this path, or this name if it has no slash.
[[nodiscard]] bool is_loaded(std::string_view name);

/// The program or library that has called dlopen. Most calls need no fact about it, so each is read at its first use.
class Caller {
public:
    explicit Caller(const void* address) : address_(address) {}

    /// Returns the folders that the loader searches for the caller: RPATH, LD_LIBRARY_PATH, RUNPATH and the system's.
    [[nodiscard]] const Dl_serinfo* search_path();
    /// Returns the path of the caller's file, or null.
    [[nodiscard]] Text path() const;

private:
    [[nodiscard]] link_map* file() const;

    const void* address_;
    std::unique_ptr<Dl_serinfo, Free> search_path_;
};

} // namespace gpuvm::guestlib::preload
