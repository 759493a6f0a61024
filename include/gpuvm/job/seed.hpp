#pragma once

#include "gpuvm/base/job_id.hpp"

namespace gpuvm {

/// What cloud-init is told in a job's guest.
struct Seed {
    JobId id;
    std::string user;
    /// Without one, the guest's accounts stay as they are.
    std::optional<std::string> public_key;
    std::vector<std::string> macs;
};

/// The ISO image for its NoCloud source.
[[nodiscard]] std::string seed_image(const Seed& seed);

} // namespace gpuvm
