// A libcuda.so.1 that forwards to a real one, and flips one bit of one word in device memory. CORRUPT says where:
//
//   KERNEL:ARGUMENT:WORD   after that kernel's first launch, in the memory that this argument, from 0, points to
//   upload:0:WORD          after the first queued copy to the GPU, in its target
//   download:0:WORD        before the first queued copy from the GPU, in its source
//   peer:0:WORD            after the first peer copy, in its target
//
// Append ":N" to corrupt the Nth launch or copy instead of the first, or ":N:BIT" to also flip another bit than the
// lowest. Each process counts its own launches and copies.

#include <dlfcn.h>

#include <cstdlib>
#include <map>
#include <sstream>
#include <string>

namespace {

using Pointer = unsigned long long;

/// Calls the function with this name in the real driver.
template <typename... Args>
int forward(const char* name, Args... args) {
    static void* const driver = dlopen("libcuda-real.so.1", RTLD_NOW);
    return reinterpret_cast<int (*)(Args...)>(dlsym(driver, name))(args...);
}

/// The parsed value of CORRUPT.
struct Rule {
    /// A kernel's name, or "upload", "download" or "peer".
    std::string operation;
    std::size_t argument = 0;
    Pointer word = 0;
    /// The bit is flipped when this many more of the operations have happened.
    int countdown = 1;
    unsigned bit = 0;
};

Rule& rule() {
    static Rule parsed = [] {
        const char* text = std::getenv("CORRUPT");
        std::istringstream fields(text != nullptr ? text : "");
        Rule read;
        char colon = 0;
        std::getline(fields, read.operation, ':');
        fields >> read.argument >> colon >> read.word >> colon >> read.countdown >> colon >> read.bit;
        return read;
    }();
    return parsed;
}

/// Counts one operation, and returns whether it is the one to corrupt.
bool is_due(const std::string& operation) {
    return operation == rule().operation && --rule().countdown == 0;
}

/// Flips the rule's bit in the device memory that starts at this address.
void corrupt(Pointer memory) {
    const Pointer address = memory + rule().word * sizeof(unsigned);
    unsigned word = 0;
    int failed = forward("cuCtxSynchronize") | forward("cuMemcpyDtoH_v2", &word, address, sizeof word);
    word ^= 1U << rule().bit;
    failed |= forward("cuMemcpyHtoD_v2", address, &word, sizeof word);
    if ((failed | forward("cuCtxSynchronize")) != 0) {
        std::abort();
    }
}

std::map<void*, std::string> kernel_names;

} // namespace

// NOLINTBEGIN(readability-identifier-naming): CUDA's names
extern "C" {

int cuModuleGetFunction(void** function, void* module, const char* name) {
    const int result = forward(__func__, function, module, name);
    kernel_names[*function] = name;
    return result;
}

int cuLaunchKernel(void* function, unsigned blocks_x, unsigned blocks_y, unsigned blocks_z, unsigned threads_x,
                   unsigned threads_y, unsigned threads_z, unsigned shared, void* stream, void** arguments,
                   void** extra) {
    const int result = forward(__func__, function, blocks_x, blocks_y, blocks_z, threads_x, threads_y, threads_z,
                               shared, stream, arguments, extra);
    if (is_due(kernel_names[function])) {
        corrupt(*static_cast<Pointer*>(arguments[rule().argument]));
    }
    return result;
}

int cuMemcpyHtoDAsync_v2(Pointer target, const void* source, std::size_t bytes, void* stream) {
    const int result = forward(__func__, target, source, bytes, stream);
    if (is_due("upload")) {
        corrupt(target);
    }
    return result;
}

int cuMemcpyDtoHAsync_v2(void* target, Pointer source, std::size_t bytes, void* stream) {
    if (is_due("download")) {
        corrupt(source);
    }
    return forward(__func__, target, source, bytes, stream);
}

int cuMemcpyPeerAsync(Pointer target, void* receiver, Pointer source, void* sender, std::size_t bytes, void* stream) {
    const int result = forward(__func__, target, receiver, source, sender, bytes, stream);
    if (is_due("peer")) {
        corrupt(target);
    }
    return result;
}
}
// NOLINTEND(readability-identifier-naming)
