#pragma once

#include "gpuvm/nvidia/start_failures.hpp"
#include "gpuvm/protocol/report.hpp"

namespace gpuvm {

/// What the probe found apart from its checks.
struct GuestFacts {
    protocol::System system = {};
    protocol::Management management = {};
    protocol::Cuda cuda = {};
    /// The kernel log's messages from while the checks ran.
    protocol::KernelMessages log_during_checks = {};
    /// The machine is a domain of this host, so gpuvm knows which cards it was given.
    bool is_domain = false;
    /// The domain's name, for the commands in fixes. It is not set for a job, whose domain is gone before a fix is
    /// read.
    std::optional<std::string> domain = {};

    /// Null if the PCI bus does not show it, as in some sandboxes.
    [[nodiscard]] const protocol::GuestDevice* find_on_bus(PciAddress gpu) const;
    /// The PCI ID of that GPU; zero if the bus does not show it.
    [[nodiscard]] PciId id_of(PciAddress gpu) const;
    [[nodiscard]] bool is_vgpu(PciAddress gpu) const;
    /// Why the driver could not start a GPU that CUDA lacks, if the kernel's log says. The finding calls it `name`.
    [[nodiscard]] std::optional<nvidia::Explanation> explain_by_log(PciAddress gpu, const std::string& name) const;
};

} // namespace gpuvm
