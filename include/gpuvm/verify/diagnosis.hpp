#pragma once

#include "gpuvm/verify/guest_facts.hpp"
#include "gpuvm/verify/verdict.hpp"

/// Turns a fault that the probe reported into a finding with a cause and a fix.
namespace gpuvm {

/// Returns the finding for a fault. `what` names what failed, such as "vector-add on 0000:01:00.0".
[[nodiscard]] Finding diagnose_fault(const GuestFacts& facts, const std::string& what, const protocol::Fault& fault);

/// Returns the finding that the driver is too old for `purpose`.
[[nodiscard]] Finding driver_too_old(const GuestFacts& facts, const std::string& purpose, const std::string& cause);
/// Returns the finding that the GPU called `name` has fallen off the PCI bus.
[[nodiscard]] Finding lost_gpu(const std::string& name, const std::string& cause);

/// Adds the driver's last logged complaint about a GPU to the finding's cause, if the log has one.
[[nodiscard]] Finding with_driver_message(Finding finding, const protocol::KernelMessages& log, PciAddress gpu);

inline constexpr const char* retire_card = "take the card out of service";
/// A fix that ends with a command, so it must come last in a longer fix.
inline constexpr const char* reset_gpu =
    "to reset a guest's GPU, shut the guest down and start it again; to reset a host's GPU, run: nvidia-smi -r";

/// Returns `fix`, followed by the `gpuvm prepare` command that carries it out if the tested machine is a known domain.
[[nodiscard]] std::string with_prepare_command(const GuestFacts& facts, const std::string& fix);
/// Returns the fix for a machine on which NVIDIA's driver is not installed.
[[nodiscard]] std::string install_driver_fix(const GuestFacts& facts);

} // namespace gpuvm
