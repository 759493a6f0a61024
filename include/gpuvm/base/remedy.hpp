#pragma once

#include <string>
#include <variant>
#include <vector>

/// A remedy is the fix of a finding as data, so that a program such as the playbook can apply it without reading prose.
namespace gpuvm::remedy {

/// Change the command line of the host's kernel, and reboot the host.
struct KernelArguments {
    std::vector<std::string> add = {};
    std::vector<std::string> remove = {};

    bool operator==(const KernelArguments&) const = default;
};

/// Turn on a setting in the setup of the host's firmware. Only a person can do that, and a reboot alone does not help.
struct FirmwareSetting {
    /// The setting's usual name, such as "VT-d".
    std::string setting;

    bool operator==(const FirmwareSetting&) const = default;
};

} // namespace gpuvm::remedy

namespace gpuvm {

using Remedy = std::variant<remedy::KernelArguments, remedy::FirmwareSetting>;

} // namespace gpuvm
