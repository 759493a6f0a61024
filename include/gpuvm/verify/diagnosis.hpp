#pragma once

#include "gpuvm/verify/guest_facts.hpp"
#include "gpuvm/verify/verdict.hpp"

/// From a fault that the probe met to a cause and a fix.
namespace gpuvm {

/// `what` is such as "vector-add on 0000:01:00.0".
[[nodiscard]] Finding diagnose_fault(const GuestFacts& facts, const std::string& what, const protocol::Fault& fault);

[[nodiscard]] Finding driver_too_old(const GuestFacts& facts, const std::string& purpose, const std::string& cause);
[[nodiscard]] Finding lost_gpu(const std::string& name, const std::string& cause);

/// Adds the driver's last words about that GPU to the cause, if the log has any.
[[nodiscard]] Finding with_driver_message(Finding finding, const protocol::KernelMessages& log, PciAddress gpu);

inline constexpr const char* retire_card = "take the card out of service";
inline constexpr const char* install_driver = "install NVIDIA's driver there, with 'gpuvm prepare' for a domain or "
                                              "from the distribution's packages, and reboot";
inline constexpr const char* reset_gpu =
    "reset the GPU with 'nvidia-smi -r'; for a guest, shut it down and start it again";

} // namespace gpuvm
