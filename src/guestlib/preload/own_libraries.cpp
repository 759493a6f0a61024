#include "guestlib/preload/own_libraries.hpp"

#include "guestlib/preload/library_file.hpp"
#include "guestlib/preload/loader.hpp"

#include <unistd.h>

namespace gpuvm::guestlib::preload {
namespace {

/// Returns the real path of the libcuda.so.1 beside this library. `prepare` puts a link there.
Text find_own_driver() {
    Dl_info self{};
    if (dladdr(reinterpret_cast<void*>(&find_own_driver), &self) == 0) {
        return nullptr;
    }
    const Text link = concatenate(folder_of(self.dli_fname), "/libcuda.so.1");
    return Text(link ? realpath(link.get(), nullptr) : nullptr);
}

/// Returns the SONAME that NVIDIA gave a library, or null if the name is none of CUDA's.
Text original_soname(std::string_view name) {
    if (name == "libnvidia-ml.so.1") {
        return concatenate(name);
    }
    constexpr std::string_view suffix = ".so.";
    const std::size_t position = name.find(suffix);
    if (!name.starts_with("libcu") || position == std::string_view::npos || file_name_of(name) != name) {
        return nullptr;
    }
    const std::string_view stem = before(name, name.find_first_of(".-"));
    const std::string_view hash = after(before(name, position), stem.size() + 1);
    if (hash.find_first_not_of("0123456789abcdef") != std::string_view::npos) {
        return nullptr;
    }
    const std::string_view version = after(name, position + suffix.size());
    return concatenate(stem, suffix, before(version, version.find('.')));
}

} // namespace

Text find_own_library(std::string_view soname) {
    const Text name = original_soname(soname);
    const Text driver = name ? find_own_driver() : nullptr;
    Text path = driver ? concatenate(folder_of(driver.get()), "/", name.get()) : nullptr;
    return path && access(path.get(), F_OK) == 0 ? std::move(path) : nullptr;
}

void* open_own_library(const char* path, int mode) { // NOLINT(misc-no-recursion): gpuvm's libraries form no cycle
    if ((mode & RTLD_NOLOAD) == 0 && !is_loaded(path)) {
        const LibraryFile file(path);
        for (const ElfW(Dyn) & entry : file.entries()) {
            if (const Text needed = entry.d_tag == DT_NEEDED ? find_own_library(file.text_of(entry)) : nullptr) {
                open_own_library(needed.get(), RTLD_LAZY);
            }
        }
    }
    return next_dlopen()(path, mode);
}

} // namespace gpuvm::guestlib::preload
