#include "guestlib/preload/loader.hpp"

#include <atomic>

namespace gpuvm::guestlib::preload {

Dlopen next_dlopen() {
    static constinit std::atomic<void*> next = nullptr;
    if (next == nullptr) {
        next = dlsym(RTLD_NEXT, "dlopen");
    }
    return reinterpret_cast<Dlopen>(next.load());
}

bool is_loaded(std::string_view name) {
    const auto has_name = [](dl_phdr_info* file, std::size_t /*size*/, void* argument) {
        const std::string_view wanted = *static_cast<std::string_view*>(argument);
        const std::string_view path = file->dlpi_name != nullptr ? file->dlpi_name : "";
        return path == wanted || file_name_of(path) == wanted ? 1 : 0;
    };
    return dl_iterate_phdr(has_name, &name) != 0;
}

link_map* Caller::file() const {
    Dl_info symbol{};
    void* found = nullptr;
    // For the loader, code outside every file, such as a JIT compiler's, belongs to the program.
    return dladdr1(address_, &symbol, &found, RTLD_DL_LINKMAP) != 0 ? static_cast<link_map*>(found) : _r_debug.r_map;
}

const Dl_serinfo* Caller::search_path() {
    if (search_path_) {
        return search_path_.get();
    }
    link_map* handle = file();
    Dl_serinfo size{};
    if (dlinfo(handle, RTLD_DI_SERINFOSIZE, &size) != 0) {
        return nullptr;
    }
    search_path_.reset(static_cast<Dl_serinfo*>(std::malloc(std::max(size.dls_size, sizeof size))));
    if (search_path_) {
        *search_path_ = size;
        if (dlinfo(handle, RTLD_DI_SERINFO, search_path_.get()) != 0) {
            search_path_.reset();
        }
    }
    return search_path_.get();
}

Text Caller::path() const {
    const char* name = file()->l_name;
    return *name != '\0' ? concatenate(name) : Text(realpath("/proc/self/exe", nullptr));
}

} // namespace gpuvm::guestlib::preload
