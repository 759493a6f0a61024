#pragma once

#include "gpuvm/base/duration.hpp"
#include "gpuvm/engine/observe/observe.hpp"
#include "gpuvm/plan/planners.hpp"
#include "gpuvm/plan/select/gpu_request.hpp"

/// The changing commands from end to end: lock, observe, plan, refuse or execute, and give back what is pending.
namespace gpuvm {

struct ChangeOptions {
    Sources sources;
    bool dry_run = false;
    std::vector<Code> forced = {};
    /// For a busy card, or for a guest to let go of one.
    Duration wait = {};
    /// One that the command has open already.
    std::optional<virt::Connection> connection = {};

    [[nodiscard]] bool is_dry_run() const { return dry_run || sources.host_file.has_value(); }
};

struct ChangeReport {
    bool dry_run = false;
    /// In a dry run: would change.
    bool changed = false;
    bool pending_restart = false;
    bool pending_reboot = false;
    std::optional<std::string> domain = {};
    /// With the drivers as they are afterwards.
    Host host = {};
    std::vector<PciAddress> gpus = {};
    std::vector<Step> steps = {};
    std::vector<Finding> findings = {};
    std::vector<std::string> reasons = {};
    /// Of the definition, in a dry run.
    std::optional<std::string> diff = {};
};

[[nodiscard]] ChangeReport attach(const ChangeOptions& options, const std::string& domain, const Selectors& selectors,
                                  const AttachOptions& attach_options);
/// The same, with further cards of its own choice until the domain has as many as are wanted.
[[nodiscard]] ChangeReport attach(const ChangeOptions& options, const std::string& domain, const Selectors& selectors,
                                  const AttachOptions& attach_options, const GpuRequest& wanted);
[[nodiscard]] ChangeReport detach(const ChangeOptions& options, const std::string& domain, const Selectors& selectors,
                                  When when);
[[nodiscard]] ChangeReport bind(const ChangeOptions& options, const Selectors& selectors, BindTime time);
[[nodiscard]] ChangeReport unbind(const ChangeOptions& options, const Selectors& selectors);
[[nodiscard]] ChangeReport recover(const ChangeOptions& options, bool prune);

class QueueEntry;

/// Chooses a job's cards, and leases them to it unless this is a dry run.
[[nodiscard]] ChangeReport acquire_cards(const ChangeOptions& options, QueueEntry& job);
/// Takes the cards from a job whose domain has gone. With `requeues` it keeps its ticket, and else its lease ends.
[[nodiscard]] ChangeReport release_cards(const ChangeOptions& options, QueueEntry& job, bool requeues);

} // namespace gpuvm
