#pragma once

#include "gpuvm/engine/observe/observe.hpp"
#include "gpuvm/guest/connect.hpp"
#include "gpuvm/plan/select/selection.hpp"
#include "gpuvm/prepare/recipe.hpp"

/// Installs NVIDIA's driver in a guest.
namespace gpuvm {

struct PrepareRequest {
    std::string domain;
    /// Cards that it will have, beside those of its definition.
    Selectors selectors;
    bool toolkit = false;
    Repository repository = Repository::automatic;
    bool may_reboot = true;
    bool dry_run = false;
};

struct Preparation {
    std::string domain;
    Recipe recipe;
    bool dry_run = false;
    /// What was changed in the guest.
    std::vector<std::string> steps = {};
    std::optional<std::string> driver = {};
    bool rebooted = false;
    bool pending_reboot = false;
    std::vector<Finding> findings = {};
};

[[nodiscard]] Preparation prepare(const Sources& sources, const PrepareRequest& request, const ConnectOptions& options);

} // namespace gpuvm
