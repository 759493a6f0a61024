#pragma once

#include "gpuvm/base/file.hpp"

/// `gpuvm-share mps`, the confined process that runs NVIDIA's programs for MPS, and ends them all when one has ended.
namespace gpuvm::service {

/// The first byte of each packet that the process sends. The service sends the pid_t of a client that MPS shall stop.
enum class MpsPacket : char {
    /// MPS has started, or has stopped the client.
    done = 'd',
    /// A sentence follows, and the process ends.
    fault = 'f',
};

/// Runs until MPS or the service ends. The arguments describe a Sandbox.
void run_mps(const std::vector<std::string>& arguments);

} // namespace gpuvm::service
