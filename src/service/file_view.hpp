#pragma once

#include "gpuvm/base/file.hpp"
#include "gpuvm/base/pci.hpp"

#include <set>

/// The files that a worker can see: only what NVIDIA's libraries need.
namespace gpuvm::service {

inline constexpr const char* cache_in_view = "/cache";

/// Makes each folder in LD_LIBRARY_PATH absolute, so that it means the same inside the view. The service calls this
/// before it starts any child.
void anchor_library_path();

struct FileView {
    Path cache;
    std::vector<Path> library_folders = {};
    std::vector<PciAddress> cards = {};
    std::set<Path> device_nodes = {};
};

/// Replaces this process's root by a new one. Throws `system-error`.
void enter_file_view(const FileView& view);

} // namespace gpuvm::service
