#include "sharing/library_folder.hpp"

#include "gpuvm/base/text.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include <algorithm>
#include <array>
#include <set>

namespace gpuvm::sharing {
namespace {

struct LibraryKind {
    std::string_view name;
    /// The SONAME without its number.
    std::string_view prefix;
    unsigned major_in_cuda_12;
    unsigned major_in_cuda_13;
};

constexpr std::array<LibraryKind, 7> library_kinds{{{"cuBLAS", "libcublas.so.", 12, 13},
                                                    {"cuBLASLt", "libcublasLt.so.", 12, 13},
                                                    {"cuDNN", "libcudnn.so.", 9, 9},
                                                    {"cuFFT", "libcufft.so.", 11, 12},
                                                    {"cuRAND", "libcurand.so.", 10, 10},
                                                    {"cuSPARSE", "libcusparse.so.", 12, 12},
                                                    {"cuSOLVER", "libcusolver.so.", 11, 12}}};

bool is_loaded_by_maths_library(std::string_view name) {
    return contains(name, ".so.") &&
           (name.starts_with("libcudnn_") || name.starts_with("libnvrtc") || name.starts_with("libnvJitLink"));
}

/// Returns the major version of CUDA that all of a folder's libraries were built for, if the folder says it.
std::optional<unsigned> cuda_major_of(const Path& folder) {
    const Path wheel = folder.parent_path();
    std::set<unsigned> majors;
    for (const unsigned major : {11U, 12U, 13U}) {
        // A wheel's files are in site-packages/nvidia/NAME/lib, and its record in site-packages/nvidia_NAME_cu12-*.
        const std::string record = fmt::format("nvidia_{}_cu{}-", wheel.filename().string(), major);
        if (is_present(folder / fmt::format("libcublas.so.{}", major)) ||
            (wheel.parent_path().filename() == "nvidia" &&
             !entries_starting_with(wheel.parent_path().parent_path(), record).empty())) {
            majors.insert(major);
        }
    }
    return majors.size() == 1 ? std::optional(*majors.begin()) : std::nullopt;
}

/// Reads cuDNN's version from its header, since a wheel's library has only the major in its name.
std::string read_cudnn_version(const Path& folder, unsigned major) {
    // Any account may still be the owner here, and could make the header a pipe or a device without an end.
    constexpr std::size_t most_bytes = 65536;
    const Path path = folder.parent_path() / "include/cudnn_version.h";
    const std::string header =
        read_all(Fd::open(path, O_RDONLY | O_NONBLOCK | O_NOFOLLOW).get(), most_bytes).value_or("");
    std::vector<std::string> numbers;
    for (const std::string_view part : {"CUDNN_MAJOR", "CUDNN_MINOR", "CUDNN_PATCHLEVEL"}) {
        for (const std::string_view line : split(header, '\n')) {
            const auto fields = words(line);
            if (fields.size() == 3 && fields[0] == "#define" && fields[1] == part &&
                parse_number<unsigned>(fields[2])) {
                numbers.emplace_back(fields[2]);
            }
        }
    }
    return numbers.size() == 3 && numbers[0] == std::to_string(major) ? join(numbers, ".") : "";
}

HostLibrary describe_library(const LibraryKind& kind, unsigned major, const Path& path, const Path& real_file) {
    HostLibrary library{std::string(kind.name), path, major};
    if (const std::string name = real_file.filename(); name.starts_with(path.filename().string() + ".")) {
        library.version = name.substr(kind.prefix.size());
    } else if (kind.name == "cuDNN") {
        library.version = read_cudnn_version(path.parent_path(), major);
    }
    library.cuda_major = cuda_major_of(path.parent_path());
    const bool is_in_12 = major == kind.major_in_cuda_12;
    const bool is_in_13 = major == kind.major_in_cuda_13;
    // CUDA 11 has some of the SONAMEs of CUDA 12, with fewer functions.
    library.is_supported = (is_in_12 || is_in_13) && library.cuda_major != 11U;
    if (library.is_supported && is_in_12 != is_in_13) {
        library.cuda_major = is_in_12 ? 12 : 13;
    }
    return library;
}

/// Whether an account other than root can change a file, or replace what root has put into a folder.
bool has_other_writer(const Path& path, bool holds_libraries) {
    struct stat status {};
    if (stat(path.c_str(), &status) != 0 || status.st_uid != 0) {
        return true;
    }
    // In a sticky folder such as /tmp, others can only add files.
    if (S_ISDIR(status.st_mode) && (status.st_mode & S_ISVTX) != 0 && !holds_libraries) {
        return false;
    }
    // With an access list, the group's bits are the most that the list can give.
    return (status.st_mode & S_IWOTH) != 0 ||
           ((status.st_mode & S_IWGRP) != 0 &&
            (status.st_gid != 0 || getxattr(path.c_str(), "system.posix_acl_access", nullptr, 0) > 0));
}

bool is_open_to_all(const Path& path, mode_t rights) {
    struct stat status {};
    return stat(path.c_str(), &status) == 0 && (status.st_mode & rights) == rights;
}

} // namespace

std::vector<std::string> library_names() {
    std::vector<std::string> names;
    std::ranges::transform(library_kinds, std::back_inserter(names), [](auto kind) { return std::string(kind.name); });
    return names;
}

std::vector<Path> entries_starting_with(const Path& folder, std::string_view prefix) {
    std::vector<Path> paths;
    for (const std::string& name : list_folder(folder)) {
        if (name.starts_with(prefix)) {
            paths.push_back(folder / name);
        }
    }
    return paths;
}

std::optional<LibraryFolder> LibraryFolder::read(const Path& folder) {
    std::error_code error;
    LibraryFolder found{std::filesystem::canonical(folder, error), {}, {}};
    for (const std::string& name : error ? std::vector<std::string>() : list_folder(found.path)) {
        const auto* kind =
            std::ranges::find_if(library_kinds, [&](const auto& one) { return name.starts_with(one.prefix); });
        const auto major =
            kind != library_kinds.end() ? parse_number<unsigned>(name.substr(kind->prefix.size())) : std::nullopt;
        if (!major && !is_loaded_by_maths_library(name)) {
            continue;
        }
        const Path real_file = std::filesystem::canonical(found.path / name, error);
        if (std::filesystem::is_regular_file(real_file, error)) {
            found.real_files.push_back(real_file);
            if (major) {
                found.libraries.push_back(describe_library(*kind, *major, found.path / name, real_file));
            }
        }
    }
    return found.real_files.empty() ? std::nullopt : std::optional(std::move(found));
}

std::optional<UnusedPlace> LibraryFolder::find_fault(const Path& place) const {
    const std::string name_another = "name a toolkit or an environment with NVIDIA's own libraries";
    for (const Path& file : real_files) {
        if (file.parent_path().filename() == "stubs") {
            return UnusedPlace{place, file.string() + " is a stub, which serves only for linking", name_another};
        }
        if (is_present(file.parent_path() / "libgpuvm-preload.so")) {
            return UnusedPlace{place, file.string() + " is one of gpuvm's libraries for guests", name_another};
        }
        for (const Path& needed : {path, file.parent_path(), file}) {
            if (!is_open_to_all(needed, needed == file ? S_IROTH : S_IROTH | S_IXOTH)) {
                return UnusedPlace{place, "the workers have their own accounts, which may not read " + needed.string(),
                                   "let every account read those libraries and their folders, with chmod a+rX"};
            }
        }
    }
    return std::nullopt;
}

std::optional<UnusedPlace> LibraryFolder::find_other_writer(const Path& place) const {
    std::set<Path> holders{path};
    std::set<Path> paths;
    for (const Path& file : real_files) {
        holders.insert(file.parent_path());
        paths.insert(file);
    }
    for (Path folder : holders) {
        while (paths.insert(folder).second) {
            folder = folder.parent_path();
        }
    }
    for (const Path& one : paths) {
        if (has_other_writer(one, holders.contains(one))) {
            return UnusedPlace{place,
                               fmt::format("an account other than root can change {}, and so could run code in the "
                                           "worker of every guest",
                                           one.string()),
                               "install the libraries as root, in a folder such as /opt/gpuvm-libraries"};
        }
    }
    return std::nullopt;
}

} // namespace gpuvm::sharing
