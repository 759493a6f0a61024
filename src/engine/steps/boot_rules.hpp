#pragma once

#include "gpuvm/base/file.hpp"
#include "gpuvm/model/plan.hpp"

/// The files in /etc that put a device on VFIO at boot. Each function has its own, and their names are the record of
/// it: the state folder is not root's alone, so nothing in there may decide what a boot takes from the host.
namespace gpuvm {

/// "10-gpuvm-pci_0000_81_00_0-10de-1bb3-030200.rules"
[[nodiscard]] std::string rule_name(const PciIdentity& device);
/// Empty for any name that `rule_name` does not give.
[[nodiscard]] std::optional<PciIdentity> parse_rule_name(std::string_view name);

[[nodiscard]] BootRules read_boot_rules(const Path& root = "/");
/// Replaces the rule of any other device at that address. `driver` is a VFIO driver's name.
void write_boot_rule(const PciIdentity& device, const std::string& driver, const Path& root = "/");
void remove_boot_rule(PciAddress address, const Path& root = "/");
/// Removes what a killed command left of a rule.
void remove_partial_rules(const Path& root = "/");

} // namespace gpuvm
