#pragma once

#include "gpuvm/nvidia/cards.hpp"

namespace gpuvm {

enum class Repository { automatic, distribution, nvidia };

[[nodiscard]] std::string_view name_of(Repository repository);

/// The driver that some cards need. The guest's script finds the packages for it.
struct Recipe {
    nvidia::Flavour flavour = nvidia::Flavour::any;
    int oldest_branch = 0;
    std::optional<int> newest_branch = {};
    /// The guest has NVSwitches, and needs the fabric manager.
    bool fabric = false;
    /// The switches are those of a B200 or B300 board, so the fabric manager needs NVLSM.
    bool subnet_manager = false;
    bool toolkit = false;
    Repository repository = Repository::automatic;

    /// What the guest runs to get the driver.
    [[nodiscard]] std::string script() const;
    /// What it runs if its sshd then refuses new logins.
    [[nodiscard]] std::string repair_script() const;
};

/// Throws `guest-unsupported` if no one driver serves all of NVIDIA's GPUs among them.
[[nodiscard]] Recipe driver_requirements(const std::vector<PciIdentity>& devices);

} // namespace gpuvm
