#include "gpuvm/base/text.hpp"
#include "gpuvm/plan/share_doctor.hpp"
#include "gpuvm/sharing/library_places.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace gpuvm {
namespace {

std::string how_to_get_libraries(const std::string& what) {
    return fmt::format("as root, install {} from NVIDIA's packages, or with conda or pip (the wheels that torch brings "
                       "will do), and name the environment's folder under \"{}\" in {}",
                       what, sharing::libraries_key, sharing::system_config_path);
}

std::string why_library_is_unusable(const sharing::HostLibrary& library, unsigned driver_cuda) {
    const std::string file = library.path.string() + (library.version.empty() ? "" : " (" + library.version + ")");
    return library.is_supported && library.cuda_major
               ? fmt::format("{} is for CUDA {}, and the host's driver runs only CUDA {}", file, *library.cuda_major,
                             driver_cuda)
               : file + " belongs to neither CUDA 12 nor CUDA 13";
}

} // namespace

Findings check_maths_libraries(const sharing::HostLibraries& found, std::string_view driver_version) {
    const unsigned driver_cuda = sharing::newest_cuda_major(driver_version);
    Findings findings;
    std::vector<std::string> missing;
    for (const std::string& name : sharing::library_names()) {
        const std::vector<sharing::HostLibrary> files = found.named(name);
        if (files.empty()) {
            missing.push_back(name);
        } else if (std::ranges::none_of(files, [&](const auto& file) { return file.is_usable(driver_cuda); })) {
            std::vector<std::string> causes;
            causes.reserve(files.size());
            for (const sharing::HostLibrary& file : files) {
                causes.push_back(why_library_is_unusable(file, driver_cuda));
            }
            findings.push_back({codes::library_missing, fmt::format("the host's {} has the wrong major version", name),
                                join(causes, "; "), how_to_get_libraries("a " + name + " that suits the driver")});
        }
    }
    if (!missing.empty()) {
        findings.insert(findings.begin(),
                        {codes::library_missing, "the host has no " + join(missing),
                         "a guest with a share runs the host's maths libraries, and PyTorch needs them",
                         how_to_get_libraries(missing.size() == 1 ? "it" : "them")});
    }
    for (const sharing::UnusedPlace& place : found.unused) {
        findings.push_back(
            {codes::library_missing, "shares get no libraries from " + place.path.string(), place.cause, place.fix});
    }
    return as_warnings(std::move(findings));
}

} // namespace gpuvm
