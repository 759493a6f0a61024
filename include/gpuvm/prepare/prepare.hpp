#pragma once

#include "gpuvm/engine/observe/observe.hpp"
#include "gpuvm/guest/connect.hpp"
#include "gpuvm/plan/select/selection.hpp"
#include "gpuvm/prepare/driver_requirements.hpp"

/// Installs NVIDIA's driver in a guest.
namespace gpuvm {

/// The options of `gpuvm prepare`.
struct PrepareRequest {
    std::string domain;
    /// Cards that the domain will get later, in addition to those in its definition.
    Selectors selectors;
    bool toolkit = false;
    Repository repository = Repository::automatic;
    bool may_reboot = true;
    bool dry_run = false;
};

/// What `gpuvm prepare` has done in a guest.
struct PrepareReport {
    std::string domain;
    DriverRequirements recipe;
    bool dry_run = false;
    /// A description of each change that was made in the guest.
    std::vector<std::string> steps = {};
    /// The version of the guest's driver.
    std::optional<std::string> driver = {};
    bool rebooted = false;
    bool pending_reboot = false;
    std::vector<Finding> findings = {};
};

/// Installs the driver that the domain's cards need, and reboots the guest if that is needed and allowed.
[[nodiscard]] PrepareReport prepare(const Sources& sources, const PrepareRequest& request,
                                    const ConnectOptions& options);

} // namespace gpuvm
