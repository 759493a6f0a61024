#include "gpuvm/probe/driver.hpp"

namespace gpuvm::probe {
namespace {

const Library& driver() {
    static const Library library = [] {
        Library loaded("libcuda.so.1");
        if (!loaded) {
            throw Failure(protocol::FaultKind::no_library, dlerror());
        }
        return loaded;
    }();
    return library;
}

} // namespace

void* driver_symbol(const char* name) {
    void* symbol = dlsym(driver().handle(), name);
    if (symbol == nullptr) {
        throw Failure(protocol::FaultKind::no_library, std::string("libcuda.so.1 is too old to have ") + name);
    }
    return symbol;
}

void throw_cuda_error(const char* function, int result) {
    std::string message = std::string(function) + " failed with error " + std::to_string(result);
    const char* name = nullptr;
    auto* error_name = driver().find<int(int, const char**)>("cuGetErrorName");
    if (error_name != nullptr && error_name(result, &name) == 0 && name != nullptr) {
        message += std::string(" (") + name + ")";
    }
    throw Failure(protocol::FaultKind::cuda_error, message, result);
}

} // namespace gpuvm::probe
