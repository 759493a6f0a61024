#include "probe/driver.hpp"

#include <link.h>

#include <filesystem>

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

Failure Failure::of(std::size_t device) const {
    protocol::Fault blamed = fault_;
    blamed.device = device;
    return Failure(blamed);
}

std::optional<std::string> driver_file_version() {
    constexpr std::string_view stem = "libcuda.so.";
    link_map* map = nullptr;
    std::error_code error;
    const std::string name = dlinfo(driver().handle(), RTLD_DI_LINKMAP, &map) == 0
                                 ? std::filesystem::canonical(map->l_name, error).filename().string()
                                 : "";
    const bool has_release =
        name.starts_with(stem) && name.find('.', stem.size()) >= stem.size() + 3 && name.size() > stem.size() + 3;
    return has_release ? std::optional(name.substr(stem.size())) : std::nullopt;
}

bool driver_has(const char* name) {
    return dlsym(driver().handle(), name) != nullptr;
}

void* driver_symbol(const char* name) {
    void* symbol = dlsym(driver().handle(), name);
    if (symbol == nullptr) {
        throw Failure(protocol::FaultKind::old_library, std::string("libcuda.so.1 is too old to have ") + name);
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
