#pragma once

#include "gpuvm/verify/verdict.hpp"

/// From what the probe saw to a cause and a fix.
namespace gpuvm {

/// What the probe found before it ran any check.
struct Survey {
    protocol::System system = {};
    protocol::Management management = {};
    protocol::Cuda cuda = {};

    [[nodiscard]] bool cuda_sees(PciAddress gpu) const;
};

/// Why an NVIDIA GPU is not on NVIDIA's driver, if it is not. `name` is what to call it.
[[nodiscard]] std::optional<Finding> diagnose_binding(const Survey& survey, const protocol::GuestDevice& gpu,
                                                      const std::string& name);
/// Why CUDA does not see a GPU that is on the PCI bus.
[[nodiscard]] Finding diagnose_unseen(const Survey& survey, const protocol::GuestDevice& gpu, const std::string& name);
/// Why CUDA has no device at all. `names` is by guest address.
[[nodiscard]] Finding diagnose_no_cuda(const Survey& survey, const std::map<PciAddress, GpuName>& names);

/// `what` is such as "vector-add on 0000:01:00.0".
[[nodiscard]] Finding diagnose_fault(const Survey& survey, const std::string& what, const protocol::Fault& fault);

[[nodiscard]] Finding no_instance(const std::string& name);
[[nodiscard]] Finding unassigned_bar(const std::string& gpu, const Bar& bar);
[[nodiscard]] Finding driver_too_old(const Survey& survey, const std::string& purpose, const std::string& cause);

inline constexpr const char* retire_card = "take the card out of service";

} // namespace gpuvm
