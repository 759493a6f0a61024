#pragma once

#include "gpuvm/sharing/host_libraries.hpp"

namespace gpuvm::sharing {

/// Returns the sorted paths in a folder whose names start with `prefix`.
[[nodiscard]] std::vector<Path> entries_starting_with(const Path& folder, std::string_view prefix);

/// One folder with NVIDIA's maths libraries, or with those that they load, such as NVRTC.
struct LibraryFolder {
    /// The folder's real path.
    Path path;
    std::vector<HostLibrary> libraries;
    /// The real paths of the libraries of both kinds.
    std::vector<Path> real_files;

    /// Returns nothing if the folder has no library of either kind.
    [[nodiscard]] static std::optional<LibraryFolder> read(const Path& folder);

    /// Says why a worker could not run these libraries. `place` is the toolkit or environment that has the folder.
    [[nodiscard]] std::optional<UnusedPlace> find_fault(const Path& place) const;
    /// Says why an account other than root could replace one of these libraries.
    [[nodiscard]] std::optional<UnusedPlace> find_other_writer(const Path& place) const;
};

} // namespace gpuvm::sharing
