#include "gpuvm/sharing/mps_programs.hpp"

#include "gpuvm/base/error.hpp"
#include "gpuvm/base/text.hpp"

#include <fmt/core.h>
#include <unistd.h>

namespace gpuvm::sharing {
namespace {

Path find_mps_program(const std::string& name) {
    const char* variable = std::getenv("PATH");
    const std::string folders = fmt::format("{}:/usr/bin:/usr/sbin", variable != nullptr ? variable : "");
    for (const std::string_view folder : split(folders, ':')) {
        if (const Path path = Path(folder) / name; path.is_absolute() && access(path.c_str(), X_OK) == 0) {
            return path.lexically_normal();
        }
    }
    throw Error(codes::not_shareable, "the host has no " + name, "a share with --mps needs it",
                "install NVIDIA's programs for MPS, which Debian has in nvidia-cuda-mps, or share without --mps");
}

} // namespace

std::vector<Path> find_mps_programs() {
    return {find_mps_program("nvidia-cuda-mps-control"), find_mps_program("nvidia-cuda-mps-server")};
}

} // namespace gpuvm::sharing
