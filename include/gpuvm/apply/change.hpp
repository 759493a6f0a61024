#pragma once

#include "gpuvm/apply/observe.hpp"
#include "gpuvm/plan/planners.hpp"

/// The changing commands from end to end: lock, observe, plan, refuse or execute, and give back what is pending.
namespace gpuvm {

struct ChangeOptions {
    Sources sources;
    /// Implied by a host dump.
    bool dry_run = false;
    std::vector<Code> forced = {};
};

struct ChangeReport {
    bool dry_run = false;
    /// In a dry run: would change.
    bool changed = false;
    bool pending_restart = false;
    std::optional<std::string> domain = {};
    /// With the drivers as they are afterwards.
    Host host = {};
    std::vector<PciAddress> gpus = {};
    std::vector<Step> steps = {};
    std::vector<Finding> findings = {};
};

[[nodiscard]] ChangeReport attach(const ChangeOptions& options, const std::string& domain, const Selectors& selectors,
                                  AttachOptions attach_options);
[[nodiscard]] ChangeReport detach(const ChangeOptions& options, const std::string& domain, const Selectors& selectors);
[[nodiscard]] ChangeReport bind(const ChangeOptions& options, const Selectors& selectors);
[[nodiscard]] ChangeReport unbind(const ChangeOptions& options, const Selectors& selectors);
[[nodiscard]] ChangeReport recover(const ChangeOptions& options, bool prune);

} // namespace gpuvm
