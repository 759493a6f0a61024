#pragma once

#include <cstddef>
#include <functional>
#include <string>

namespace standin {

struct Launch {
    unsigned blocks;
    unsigned threads;
    void** arguments;
    /// Gives the memory that the launching GPU reaches through a pointer argument.
    std::function<void*(void*)> translate;
};

/// A kernel from kernels/, compiled for the CPU.
struct Kernel {
    std::string name;
    /// Copies the arguments now, as the driver does, and returns the work for later.
    std::function<std::function<void()>(const Launch&)> prepare;
};

/// Null if there is none of that name.
const Kernel* find_kernel(const std::string& name);

} // namespace standin
