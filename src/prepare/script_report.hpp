#pragma once

#include "gpuvm/base/error.hpp"
#include "gpuvm/base/pci.hpp"

namespace gpuvm {

/// What the guest's script has said in one run. Any other line is the chatter of the package manager.
struct ScriptReport {
    std::string boot_id;
    std::vector<std::string> steps;
    std::optional<std::string> driver;
    /// Why the guest needs a reboot.
    std::optional<std::string> reboot;
    Findings findings;
    /// The cards that the driver did not start, by their addresses in the guest.
    std::vector<PciIdentity> failed_gpus;
    /// The lines of the guest's kernel log that may say why.
    std::string kernel_log;
    bool is_done = false;
    std::string last_error;
    /// Set by gpuvm if the guest refuses new logins after the run.
    std::optional<Finding> login_failure;

    /// Takes one line of the script's output.
    void parse_line(std::string_view line);

    /// All findings, the most telling first: a lock-out, why each card did not start, and then the script's own.
    [[nodiscard]] Findings explained_findings() const;
};

} // namespace gpuvm
