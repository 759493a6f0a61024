#pragma once

#include "gpuvm/engine/change.hpp"
#include "gpuvm/engine/store/lock.hpp"

#include <functional>

namespace gpuvm {

/// One changing command, under the lock: settle interrupted work, reclaim ended jobs, observe, and then refuse or
/// execute a plan.
class Transaction {
public:
    /// With `selectors`, the devices that they name are inspected for a move. Interrupted work that gets settled is put
    /// in `settled`, which outlives a refusal, and is reported from there.
    Transaction(const ChangeOptions& options, std::optional<Plan>& settled,
                const std::optional<std::string>& domain_name, const Selectors* selectors = nullptr);

    [[nodiscard]] const World& world() const { return world_; }
    [[nodiscard]] const DomainState& domain() const { return domain_state_; }
    [[nodiscard]] const Selection& selection() const { return selection_; }
    /// Reads the usage of further devices.
    void inspect(const std::vector<PciAddress>& functions);
    /// That, their condition, and the layout of every GPU.
    void examine(const std::vector<PciAddress>& functions);
    void recall_measurements();
    /// Puts other devices in place of those that were named.
    void reselect(const Selectors& selectors) { observe(domain_state_.uuid, &selectors); }

    /// Runs the planner, and once more if the plan depends on facts that were not worth asking for until then.
    [[nodiscard]] Plan plan(const std::function<Plan()>& planner);
    /// `handled` are the functions that the plan has dealt with. Others that are release pending go back afterwards.
    [[nodiscard]] ChangeReport finish(Plan plan, const std::vector<PciAddress>& handled);

private:
    std::optional<Plan> settle_interrupted_work();
    void reclaim_ended_jobs(std::optional<Plan>& settled);
    const virt::Connection& connect();
    void observe(const std::optional<std::string>& domain_name, const Selectors* selectors);
    void assume_groundwork();
    void assume_jobs_have_let_go();
    [[nodiscard]] std::string diff_of(const Edit& edit) const;
    void carry_out(const Plan& plan);
    void give_back_pending(const std::vector<PciAddress>& handled);

    const ChangeOptions& options_;
    ChangeReport report_;
    std::optional<HostLock> lock_;
    std::optional<virt::Connection> connection_;
    std::optional<virt::Domain> domain_;
    DomainState domain_state_;
    Selection selection_;
    UsageReader usage_;
    World world_;
    // What a dry run has only said that it would settle and reclaim. It plans as if that had happened.
    std::optional<Plan> as_settled_;
    Leases as_reclaimed_;
};

} // namespace gpuvm
