#pragma once

#include "gpuvm/base/file.hpp"

/// Where the host has NVIDIA's maths libraries, which the workers of a share run.
namespace gpuvm::sharing {

inline constexpr const char* system_config_path = "/etc/gpuvm/config.json";

/// The file that a worker loads for one SONAME.
struct HostLibrary {
    /// NVIDIA's name for the library, such as "cuDNN".
    std::string name;
    /// The folder and the SONAME, such as /usr/lib64/libcudnn.so.9.
    Path path;
    /// The number in the SONAME.
    unsigned major = 0;
    /// The full version, such as "9.19.0", or empty if the installation does not say it.
    std::string version = {};
    /// The major version of CUDA that the library was built for, if the installation says it.
    std::optional<unsigned> cuda_major = {};
    /// False for a major that neither CUDA 12 nor CUDA 13 has, such as cuDNN 8.
    bool is_supported = true;

    /// Whether guests can use it on a driver that runs CUDA up to this major version.
    [[nodiscard]] bool is_usable(unsigned driver_cuda_major) const;
    bool operator==(const HostLibrary&) const = default;
};

/// A place that gpuvm was told to use, or that has libraries, and that the workers do not get.
struct UnusedPlace {
    Path path;
    std::string cause;
    std::string fix;

    bool operator==(const UnusedPlace&) const = default;
};

struct HostLibraries {
    /// The real paths of the folders that a worker needs. It takes each library from the first one that has it.
    std::vector<Path> folders;
    /// One entry for each SONAME in those folders, in the order of `library_names`, with the newest major first.
    std::vector<HostLibrary> libraries;
    std::vector<UnusedPlace> unused;

    /// Returns the libraries with this one of `library_names`.
    [[nodiscard]] std::vector<HostLibrary> named(std::string_view name) const;
    bool operator==(const HostLibraries&) const = default;
};

/// Returns cuBLAS, cuBLASLt, cuDNN, cuFFT, cuRAND, cuSPARSE and cuSOLVER.
[[nodiscard]] std::vector<std::string> library_names();

/// Returns the newest major version of CUDA that a driver such as "580.95.05" runs. An unknown driver runs every one.
[[nodiscard]] unsigned newest_cuda_major(std::string_view driver_version);

/// Searches the places in `given`, then those of the system's configuration, and then the usual places of toolkits and
/// packages. Folders for a CUDA that the host's driver cannot run come last. It loads no library, and needs no root.
///
/// A library's code runs in the worker of every guest. So only root may be able to change it, unless its place is in
/// `given`. `root` is the folder that has the host's /etc, /sys, /usr and /opt.
[[nodiscard]] HostLibraries find_host_libraries(const std::vector<Path>& given = {}, const Path& root = "/");

} // namespace gpuvm::sharing
