#pragma once

#include "gpuvm/base/file.hpp"
#include "gpuvm/base/pci.hpp"

#include <set>

/// The files that a worker can see: only what NVIDIA's libraries need.
namespace gpuvm::service {

inline constexpr const char* cache_in_view = "/cache";
inline constexpr const char* mps_pipes_in_view = "/mps";
inline constexpr const char* mps_logs_in_view = "/tmp";

/// Makes each folder in LD_LIBRARY_PATH absolute, so that it means the same inside the view. The service calls this
/// before it starts any child.
void anchor_library_path();

struct FileView {
    Path cache;
    std::vector<Path> library_folders = {};
    /// The view has this folder as that of MPS's pipes, and as /dev/shm. It is empty without MPS.
    Path mps_folder = {};
    std::vector<Path> programs = {};
    std::vector<PciAddress> cards = {};
    std::set<Path> device_nodes = {};
};

/// Replaces this process's root by a new one. Throws `system-error`.
void enter_file_view(const FileView& view);

} // namespace gpuvm::service
